"""A slice of a static size whose start is computed, and its transpose.

Both take a 0-d int64 start for each of `axes`. A start out of range is clamped, so memory is always
safe; the ops that users call check it first.
"""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.sizes import Shape, taken_as_at_most
from slope._base.values import Value
from slope._primitives.elementwise import maximum, minimum, size_as
from slope._primitives.families import (
    Axes,
    check_axes,
    check_kind,
    check_same_dtype,
    inverse,
    others,
    shifted,
)
from slope._primitives.indexing import Update, gather, scatter
from slope._primitives.shape import all_batched, broadcast, or_zeros, permuted, positions
from slope.errors import ShapeError


def _shape(op: Primitive, x: Value, starts: Values, axes: Axes, sizes: Shape) -> Shape:
    check_axes(op, axes, x.ndim)
    if not axes or [start.spec for start in starts] != [((), dtypes.int64)] * len(axes):
        raise ShapeError(f"{op}: needs one 0-d int64 start for each axis of {axes}.")
    taken = dict(zip(axes, sizes, strict=True))
    if not all(
        taken_as_at_most(0, n) and taken_as_at_most(n, x.shape[a]) for a, n in taken.items()
    ):
        raise ShapeError(f"{op}: the sizes {sizes} do not fit the axes {axes} of shape {x.shape}.")
    return tuple(taken.get(axis, size) for axis, size in enumerate(x.shape))


def _indices(x: Shape, starts: Values, axes: Axes, sizes: Shape) -> list[Value]:
    """The places of the slice's elements along each of its axes, for any batch of starts."""
    lead, found = starts[0].ndim, []
    shape = (*starts[0].shape, *sizes)
    for i, (start, axis, size) in enumerate(zip(starts, axes, sizes, strict=True)):
        first = minimum(maximum(start, 0), size_as(x[axis] - size, dtypes.int64))
        spread = broadcast(first, shape=shape, axes=tuple(range(lead)))
        found.append(spread + positions(shape, lead + i))
    return found


def _order(axes: Axes, ndim: int) -> Axes:
    """The axes as a gather leaves them."""
    return (*axes, *others(axes, ndim))


def _gathered(x: Value, *starts: Value, axes: Axes, sizes: Shape) -> Value:
    out = gather(x, *_indices(x.shape, starts, axes, sizes), axes=axes)
    return permuted(out, inverse(_order(axes, x.ndim)))


def _scattered(x: Value, update: Value, *starts: Value, axes: Axes) -> Value:
    indices = _indices(x.shape, starts, axes, tuple(update.shape[axis] for axis in axes))
    return scatter(x, permuted(update, _order(axes, x.ndim)), *indices, axes=axes, mode="add")


class MovingSlice(Primitive):
    """`moving_slice(x, *starts, axes, sizes)`."""

    def infer(self, x: Value, *starts: Value, axes: Axes, sizes: Shape) -> Any:
        return _shape(self, x, starts, axes, sizes), x.dtype

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        assert tangents[0] is not None
        return self.bind(args, params), self(tangents[0], *args[1:], **params)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        spec, starts = args[0].spec, args[1:]

        def pullback(ct: Value) -> Tangents:
            grad = moving_add(or_zeros(None, spec), ct, *starts, axes=params["axes"])
            return [grad, *[None] * len(starts)]

        return self.bind(args, params), pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        x, axes, sizes = args[0], params["axes"], params["sizes"]
        if not any(batched[1:]):
            return self(*args, axes=shifted(axes), sizes=sizes)
        shape = x.shape[batched[0] :]
        indices = _indices(shape, all_batched(args[1:], batched[1:]), axes, sizes)
        out = gather.batch([x, *indices], [batched[0], *[True] * len(axes)], {"axes": axes})
        return permuted(out, (0, *shifted(inverse(_order(axes, len(shape))))))


class MovingAdd(Update):
    """`moving_add(x, update, *starts, axes)` adds `update` to a slice of `x`."""

    def infer(self, x: Value, update: Value, *starts: Value, axes: Axes) -> Any:
        check_kind(self, x, "uifc")
        check_same_dtype(self, x, update)
        sizes = tuple(n for axis, n in enumerate(update.shape) if axis in axes)
        if update.ndim != x.ndim or update.shape != _shape(self, x, starts, axes, sizes):
            raise ShapeError(f"{self}: shape {update.shape} is no slice of {x.shape} along {axes}.")
        return x.shape, x.dtype

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        moved = self(*map(or_zeros, tangents[:2], args), *args[2:], **params)
        return self.bind(args, params), moved

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        starts, axes = args[2:], params["axes"]
        sizes = tuple(args[1].shape[axis] for axis in axes)

        def pullback(ct: Value) -> Tangents:
            part = moving_slice(ct, *starts, axes=axes, sizes=sizes) if wanted[1] else None
            return [ct if wanted[0] else None, part, *[None] * len(starts)]

        return self.bind(args, params), pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        (x, update, *starts), axes = all_batched(args, batched), params["axes"]
        if not any(batched[2:]):
            return self(x, update, *args[2:], axes=shifted(axes))
        indices = _indices(x.shape[1:], starts, axes, tuple(update.shape[a + 1] for a in axes))
        update = permuted(update, (0, *shifted(_order(axes, x.ndim - 1))))
        return scatter.batch([x, update, *indices], [True] * len(args), {**params, "mode": "add"})


moving_slice = MovingSlice("slope.moving_slice", _gathered)
moving_add = MovingAdd("slope.moving_add", _scattered)

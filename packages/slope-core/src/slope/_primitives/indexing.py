"""Reading and writing at computed positions.

Both primitives take one int64 index array per entry of `axes`, all of one shape. The elements
read or written have that shape followed by the remaining axes. An index out of range is clamped,
so memory is always safe; the ops that users call check it first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.sizes import Shape, numel, typical_of
from slope._base.traits import Traits
from slope._base.values import Literal, Value
from slope._primitives.elementwise import add, eq, maximum, minimum, mul, ne, select, to_dtype
from slope._primitives.families import (
    Axes,
    check_axes,
    check_kind,
    check_same_dtype,
    others,
    shifted,
    total,
)
from slope._primitives.shape import (
    all_batched,
    broadcast,
    full,
    iota,
    move_axis,
    or_zeros,
    positions,
    reshaped,
)
from slope._program.staging import Staged, made_by
from slope.errors import ShapeError


def _selected(op: Primitive, x: Value, indices: Values, axes: Axes) -> Shape:
    check_axes(op, axes, len(x.shape))
    if not axes or [i.spec for i in indices] != [(indices[0].shape, dtypes.int64)] * len(axes):
        raise ShapeError(f"{op}: needs one int64 index per axis of {axes}, all of one shape.")
    if 0 not in indices[0].shape and any(x.shape[axis] == 0 for axis in axes):
        raise IndexError(f"{op}: cannot index an empty dim of shape {x.shape}.")
    return indices[0].shape + tuple([x.shape[axis] for axis in others(axes, len(x.shape))])


def _per_example(indices: Values, axes: Axes) -> tuple[list[Value], Axes]:
    """Batched indices, joined by one that keeps each example within its own operand."""
    return [positions(indices[0].shape, 0), *indices], (0, *shifted(axes))


class Gather(Primitive):
    """`gather(x, *indices, axes)`."""

    traits = Traits(cost=3)

    def infer(self, x: Value, *indices: Value, axes: Axes) -> Any:
        return _selected(self, x, indices, axes), x.dtype

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        assert tangents[0] is not None
        return self.bind(args, params), self(tangents[0], *args[1:], **params)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        spec, indices = args[0].spec, args[1:]

        def pullback(ct: Value) -> Tangents:
            grad = scatter(or_zeros(None, spec), ct, *indices, **params, mode="add")
            return [grad, *[None] * len(indices)]

        return self.bind(args, params), pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        x, axes = args[0], params["axes"]
        if not any(batched[1:]):
            return move_axis(self(*args, axes=shifted(axes)), args[1].ndim, 0)
        indices = all_batched(args[1:], batched[1:])
        if batched[0]:
            indices, axes = _per_example(indices, axes)
        return self(x, *indices, axes=axes)


Scaling = Callable[[Value], Value]


class Update(Primitive):
    """Changes some elements of its first operand by its second."""

    def adds_little(self, args: Values, params: Params) -> bool:
        """Whether it adds, and to so few elements that a pass over all would cost more."""
        return True

    def added_to(self, other: Value, part: Value) -> Value | None:
        """One of its results plus another gradient, with no pass over the zeros it began as."""
        updates = []
        while isinstance(part, Staged) and part.origin and isinstance(part.origin[0], Update):
            if not part.origin[0].adds_little(*part.origin[1:]):
                return None
            updates.append(part.origin)
            part = part.origin[1][0]
        zeros = made_by(part, broadcast)
        if not (zeros and isinstance(zero := zeros[0][0], Literal) and zero.number == 0):
            return None
        for primitive, args, params in reversed(updates):
            other = primitive(other, *args[1:], **params)
        return other


class Scatter(Update):
    """`scatter(x, updates, *indices, axes, mode)` combines each update with its element of `x`.

    `mode` is "set", "add", "mul", "min" or "max". With "set", the last write to an element wins.
    """

    # The op that combines an element with an update, for each mode but "set".
    combiners: Mapping[str, Primitive] = {"add": add, "mul": mul, "min": minimum, "max": maximum}

    def infer(self, x: Value, updates: Value, *indices: Value, axes: Axes, mode: str) -> Any:
        check_same_dtype(self, x, updates)
        check_kind(self, x, {"set": "buifc", "add": "uifc", "mul": "uifc"}.get(mode, "buif"))
        if updates.shape != (shape := _selected(self, x, indices, axes)):
            raise ShapeError(f"scatter: the updates have shape {updates.shape}, not {shape}.")
        return x.shape, x.dtype

    def adds_little(self, args: Values, params: Params) -> bool:
        whole, part = (typical_of(numel(x.shape)) for x in args[:2])
        return params["mode"] == "add" and 4 * part <= whole

    def _scalings(self, out: Value, args: Values, axes: Axes, mode: str) -> tuple[Scaling, Scaling]:
        """Functions that multiply by the partial derivatives for `x` and for the updates."""
        x, updates, *indices = args

        def write(target: Value, values: Value, mode: str) -> Value:
            return self(target, values, *indices, axes=axes, mode=mode)

        def read(source: Value) -> Value:
            return gather(source, *indices, axes=axes)

        def count(target: Value, flags: Value) -> Value:
            return write(target, to_dtype(flags, x.dtype), "add")

        if mode == "add":
            return lambda t: t, lambda t: t
        if mode == "set":
            return (
                lambda t: write(t, or_zeros(None, updates), "set"),
                lambda t: _last_writes_only(t, x.shape, indices, axes),
            )
        if mode == "mul":
            # The product of the other factors, without dividing by a zero. Zeros enter through
            # their sum, which keeps the second derivative right as well.
            zero, zeros, ones = eq(updates, 0), or_zeros(None, x), full(x.shape, 1, x.dtype)
            safe = select(zero, 1, updates)
            other_zeros = read(count(zeros, zero)) - to_dtype(zero, x.dtype)
            lone = read(write(zeros, select(zero, updates, 0), "add")) - select(zero, updates, 0)
            factor = select(eq(other_zeros, 0), 1, select(eq(other_zeros, 1), lone, 0))
            rest = read(write(x, safe, "mul")) / safe * factor
            return lambda t: t * write(ones, updates, "mul"), lambda t: t * rest
        stays, wins = eq(x, out) | ne(x, x), eq(updates, read(out)) | ne(updates, updates)
        ties = count(to_dtype(stays, x.dtype), wins)
        return lambda t: select(stays, t / ties, 0), lambda t: select(wins, t / read(ties), 0)

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        out, (dx, du) = self.bind(args, params), tangents[:2]
        if params["mode"] in ("set", "add"):
            return out, self(or_zeros(dx, args[0]), or_zeros(du, args[1]), *args[2:], **params)
        for_x, for_updates = self._scalings(out, args, **params)
        kept = None if dx is None else for_x(dx)
        if du is None:
            return out, kept
        added = {**params, "mode": "add"}
        return out, total([kept, self(or_zeros(None, out), for_updates(du), *args[2:], **added)])

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        out = self.bind(args, params)

        def pullback(ct: Value) -> Tangents:
            for_x, for_updates = self._scalings(out, args, **params)
            du = for_updates(gather(ct, *args[2:], axes=params["axes"])) if wanted[1] else None
            return [for_x(ct) if wanted[0] else None, du, *[None] * len(args[2:])]

        return out, pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        axes, mode = params["axes"], params["mode"]
        if not any(batched[2:]):
            x, updates = all_batched(args[:2], batched[:2])
            updates = move_axis(updates, 0, args[2].ndim)
            return self(x, updates, *args[2:], axes=shifted(axes), mode=mode)
        x, updates, *indices = all_batched(args, batched)
        indices, axes = _per_example(indices, axes)
        return self(x, updates, *indices, axes=axes, mode=mode)


def _last_writes_only(t: Value, target: Shape, indices: Values, axes: Axes) -> Value:
    shape = indices[0].shape
    if numel(shape) in (0, 1):
        return t
    order = reshaped(iota(size=numel(shape), dtype=dtypes.int64), shape)
    table = full(tuple(target[axis] for axis in axes), 0, dtypes.int64)
    every = tuple(range(len(axes)))
    last = gather(scatter(table, order, *indices, axes=every, mode="max"), *indices, axes=every)
    return select(broadcast(eq(last, order), shape=t.shape, axes=tuple(range(len(shape)))), t, 0)


gather = Gather("gather")
scatter = Scatter("scatter")

"""Reductions other than `sum`, running totals, and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.sizes import Extent, is_static, may_equal, numel, taken_as_at_most
from slope._base.traits import Traits
from slope._base.values import Literal, TensorSpec, Value
from slope._primitives.elementwise import add, eq, maximum, minimum, mul, ne, select, to_dtype
from slope._primitives.families import (
    Axes,
    Constant,
    Linear,
    check_axes,
    check_kind,
    in_table,
    inverse,
    others,
    shifted,
)
from slope._primitives.shape import (
    flip,
    padded,
    permuted,
    positions,
    reduce_sum,
    reshaped,
    restore,
)
from slope.errors import ShapeError


def _reduced(op: Primitive, x: Value, axes: Axes, *, needs_element: bool) -> tuple[Extent, ...]:
    check_axes(op, axes, len(x.shape))
    if needs_element and any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(
            f"{op}: shape {x.shape} has no elements along the dims {axes}, so there is no answer. "
            "Handle the empty case before calling it."
        )
    return tuple([size for axis, size in enumerate(x.shape) if axis not in axes])


def never_empty(x: Value, axes: Axes, *, greatest: bool) -> Value:
    """`x`, with an element at the end of each of `axes` that may be empty.

    That element changes no search for the greatest value, or for the least if not `greatest`.
    """
    short = [axis for axis in axes if may_equal(x.shape[axis], 0)]
    if not short:
        return x
    widths = [(0, int(axis in short)) for axis in range(x.ndim)]
    return padded(x, widths, dtypes.limits(x.dtype)[0 if greatest else 1])


class Reduction(Primitive):
    """Reduces over `axes`. `scale(t, x, result, axes)` multiplies by each element's partial."""

    def __init__(
        self,
        name: str,
        kinds: str,
        scale: Callable[[Value, Value, Value, Axes], Value],
        decompose: Callable[..., Value] | None = None,
    ) -> None:
        super().__init__(name, decompose)
        self.kinds, self._scale = kinds, scale

    def infer(self, x: Value, *, axes: Axes) -> Any:
        check_kind(self, x, self.kinds)
        return _reduced(self, x, axes, needs_element=self is not reduce_prod), x.dtype

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        out, axes = self.bind(args, params), params["axes"]
        assert tangents[0] is not None
        return out, reduce_sum(self._scale(tangents[0], args[0], out, axes), axes=axes)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        (x,), out, axes = args, self.bind(args, params), params["axes"]
        return out, lambda ct: [self._scale(restore(ct, x.shape, axes), x, out, axes)]

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self(*args, axes=shifted(params["axes"]))

    def simplify(self, args: Values, params: Params) -> Any:
        (x,), axes = args, params["axes"]
        if self is not reduce_prod and not is_static(x.shape):
            # Compiled code runs on after a failed check, so it must get through an empty axis.
            filled = never_empty(x, axes, greatest=self is not reduce_min)
            if filled is not x:
                return self(filled, axes=axes)
        return reduce_sum.simplify(args, params) if x.dtype.kind != "b" else None


def _rows(x: Value, axes: Axes, fn: Callable[[Value], Value]) -> Value:
    """Apply a shape-preserving `fn` with `axes` flattened into the last axis."""
    kept = others(axes, x.ndim)
    moved = permuted(x, kept + axes)
    rows = reshaped(moved, (*moved.shape[: len(kept)], numel(moved.shape[len(kept) :])))
    return permuted(reshaped(fn(rows), moved.shape), inverse(kept + axes))


def _shared_by_ties(t: Value, x: Value, out: Value, axes: Axes) -> Value:
    wins = eq(x, restore(out, x.shape, axes)) | ne(x, x)
    counting = dtypes.promote_types(x.dtype, dtypes.float32)
    ties = to_dtype(reduce_sum(to_dtype(wins, counting), axes=axes), x.dtype)
    return select(wins, t / restore(ties, x.shape, axes), 0)


def _first_takes_all(t: Value, x: Value, out: Value, axes: Axes) -> Value:
    def is_first(rows: Value) -> Value:
        last = rows.ndim - 1
        winner = restore(argmax(rows, axis=last), rows.shape, (last,))
        return eq(positions(rows.shape, last), winner)

    return select(_rows(x, axes, is_first), t, 0)


def _times_the_others(t: Value, x: Value, out: Value, axes: Axes) -> Value:
    # Dividing the product by each element would fail at zeros.
    def before(rows: Value) -> Value:
        return cumprod(padded(rows, [(1, -1)], fill=1), axis=rows.ndim - 1)

    def around(rows: Value) -> Value:
        last = (rows.ndim - 1,)
        return before(rows) * flip(before(flip(rows, axes=last)), axes=last)

    return t * _rows(x, axes, around)


class ArgReduction(Constant):
    """The index of the first extreme along `axis`. NaN is the most extreme."""

    def infer(self, x: Value, *, axis: int) -> Any:
        check_kind(self, x, "buif")
        return _reduced(self, x, (axis,), needs_element=True), dtypes.int64

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self(*args, axis=params["axis"] + 1)

    def simplify(self, args: Values, params: Params) -> Any:
        filled = never_empty(args[0], (params["axis"],), greatest=self is argmax)  # see Reduction
        return None if filled is args[0] else self(filled, **params)


class Cumsum(Linear):
    """Running sums along `axis`."""

    def infer(self, x: Value, *, axis: int) -> Any:
        check_kind(self, x, "uifc")
        check_axes(self, (axis,), len(x.shape))
        return x.shape, x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, axis: int) -> Value:
        return flip(self(flip(ct, axes=(axis,)), axis=axis), axes=(axis,))

    def for_batch(self, size: Extent, *, axis: int) -> Params:
        return {"axis": axis + 1}


class Cumprod(Primitive):
    """Running products along `axis`.

    It is differentiated through its decomposition, which never divides and so is right at zeros.
    """

    def infer(self, x: Value, *, axis: int) -> Any:
        return cumsum.infer(x, axis=axis)

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self(*args, axis=params["axis"] + 1)


class Argsort(Constant):
    """The first `count` indices of a stable sort of the last axis. NaN is the largest."""

    def infer(self, x: Value, *, count: Extent, descending: bool) -> Any:
        check_kind(self, x, "buif")
        if not x.shape or not (taken_as_at_most(0, count) and taken_as_at_most(count, x.shape[-1])):
            raise ShapeError(f"argsort: cannot take {count} from the last axis of {x.shape}.")
        return (*x.shape[:-1], count), dtypes.int64

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(args, params)


reduce_prod = Reduction("prod", "uifc", _times_the_others)
reduce_max = Reduction("max", "buif", _shared_by_ties)
reduce_min = Reduction("min", "buif", _shared_by_ties)
# The value of `max`, but the first winner gets the whole gradient, as in PyTorch's pooling.
first_max = Reduction("first_max", "buif", _first_takes_all, decompose=reduce_max)
argmax = ArgReduction("argmax", in_table)
argmin = ArgReduction("argmin", in_table)
argsort = Argsort("argsort", in_table)
cumsum = Cumsum("cumsum", in_table)
cumprod = Cumprod("cumprod", in_table)

reduce_prod.traits = Traits(combiner=mul)
reduce_max.traits, reduce_min.traits = Traits(combiner=maximum), Traits(combiner=minimum)
cumsum.traits = Traits(combiner=add, running=True)
cumprod.traits = Traits(combiner=mul, running=True)


def any_true(flags: Value) -> Value:
    """Whether any element is true."""
    if 0 in flags.shape:
        return Literal(False, dtypes.bool_)
    axes = tuple(range(flags.ndim))
    return reduce_max(never_empty(flags, axes, greatest=True), axes=axes)

"""Primitives that move elements about, and `sum`, which is the transpose of `broadcast`."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.dtypes import DType
from slope._base.sizes import (
    Extent,
    Shape,
    Size,
    numel,
    surely_at_most,
    sym_max,
    taken_as_at_most,
    taken_as_equal,
)
from slope._base.traits import Strides
from slope._base.values import Literal, TensorSpec, Value
from slope._primitives.families import (
    Axes,
    Linear,
    View,
    check_axes,
    check_kind,
    check_same_dtype,
    inverse,
    others,
    row_major,
    shifted,
)
from slope._program.staging import made_by
from slope.errors import ShapeError


class Broadcast(View):
    """Repeats `x` to `shape`. Its own axes become `axes`, in order and with unchanged sizes."""

    def strides(self, x: Shape, out: Shape, *, shape: Shape, axes: Axes) -> Strides:
        kept = dict(zip(axes, row_major(x), strict=True))
        return Strides(0, tuple(kept.get(axis, 0) for axis in range(len(out))))

    def infer(self, x: Value, *, shape: Shape, axes: Axes) -> Any:
        check_axes(self, axes, len(shape))
        if x.shape != tuple([shape[axis] for axis in axes]):
            raise ShapeError(f"broadcast: shape {x.shape} is not the axes {axes} of {shape}.")
        return shape, x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, shape: Shape, axes: Axes) -> Value:
        return reduce_sum(ct, axes=others(axes, len(shape)))

    def for_batch(self, size: Extent, *, shape: Shape, axes: Axes) -> Params:
        return {"shape": (size, *shape), "axes": (0, *shifted(axes))}

    def simplify(self, args: Values, params: Params) -> Any:
        if args[0].shape == params["shape"]:
            return args[0]
        if inner := made_by(args[0], self):
            axes = tuple(params["axes"][axis] for axis in inner[1]["axes"])
            return self(*inner[0], shape=params["shape"], axes=axes)
        return None


class Sum(Linear):
    """Adds over `axes`. Halves accumulate in float32."""

    def infer(self, x: Value, *, axes: Axes) -> Any:
        check_kind(self, x, "uifc")
        check_axes(self, axes, len(x.shape))
        return tuple([size for axis, size in enumerate(x.shape) if axis not in axes]), x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, axes: Axes) -> Value:
        return restore(ct, x.shape, axes)

    def for_batch(self, size: Extent, *, axes: Axes) -> Params:
        return {"axes": shifted(axes)}

    def simplify(self, args: Values, params: Params) -> Any:
        if all(args[0].shape[axis] == 1 for axis in params["axes"]):
            return reshape(args[0], shape=self.infer(*args, **params)[0])
        return None


class Reshape(View):
    """The same elements, in row-major order, with another shape."""

    def strides(self, x: Shape, out: Shape, *, shape: Shape) -> Strides:
        return Strides(0, row_major(out))

    def infer(self, x: Value, *, shape: Shape) -> Any:
        if not taken_as_equal(numel(shape), numel(x.shape)):
            raise ShapeError(
                f"reshape: shape {x.shape} has {numel(x.shape)} elements, but {shape} has "
                f"{numel(shape)}. Change a size, or give -1 for one of them."
            )
        return shape, x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, shape: Shape) -> Value:
        return self(ct, shape=x.shape)

    def for_batch(self, size: Extent, *, shape: Shape) -> Params:
        return {"shape": (size, *shape)}

    def simplify(self, args: Values, params: Params) -> Any:
        (x,), shape = args, params["shape"]
        if x.shape == shape:
            return x
        if inner := made_by(x, self):
            return self(*inner[0], shape=shape)
        spread = made_by(x, broadcast)
        if spread and not spread[0][0].shape:
            return expand_scalar(spread[0][0], shape)
        if spread and numel(spread[0][0].shape) == numel(shape):
            return self(*spread[0], shape=shape)
        # Adding axes of size 1 is a broadcast, which merges with its neighbours.
        axes = tuple(axis for axis, size in enumerate(shape) if size != 1)
        if x.shape == tuple(shape[axis] for axis in axes):
            return broadcast(x, shape=shape, axes=axes)
        return None


class Transpose(View):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    def strides(self, x: Shape, out: Shape, *, order: Axes) -> Strides:
        return Strides(0, tuple(map(row_major(x).__getitem__, order)))

    def infer(self, x: Value, *, order: Axes) -> Any:
        if sorted(order) != list(range(len(x.shape))):
            raise ShapeError(f"transpose: {order} is no ordering of the axes of shape {x.shape}.")
        return tuple([x.shape[axis] for axis in order]), x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, order: Axes) -> Value:
        return self(ct, order=inverse(order))

    def for_batch(self, size: Extent, *, order: Axes) -> Params:
        return {"order": (0, *shifted(order))}

    def simplify(self, args: Values, params: Params) -> Any:
        (x,), order = args, params["order"]
        if order == tuple(range(x.ndim)):
            return x
        if inner := made_by(x, self):
            return self(*inner[0], order=tuple(inner[1]["order"][axis] for axis in order))
        if spread := made_by(x, broadcast):
            axes = spread[1]["axes"]
            source = permuted(spread[0][0], [axes.index(axis) for axis in order if axis in axes])
            kept = tuple(i for i, axis in enumerate(order) if axis in axes)
            return broadcast(source, shape=self.infer(x, order=order)[0], axes=kept)
        return None


def _fits(start: Extent, count: Extent, step: int, size: Extent) -> bool:
    """Whether `count` elements that are `step` apart lie within `size`. No elements always do."""
    if step < 1 or not (taken_as_at_most(0, start) and taken_as_at_most(0, count)):
        return False
    return count == 0 or taken_as_at_most(start + (count - 1) * step + 1, size) or count <= 0


class Slice(View):
    """Takes `shape` elements along each axis, from `starts`, at positive `steps`."""

    def strides(self, x: Shape, out: Shape, *, starts: Shape, steps: Axes, **_: Any) -> Strides:
        whole = row_major(x)
        return Strides(sum(map(mul, whole, starts)), tuple(map(mul, whole, steps)))

    def infer(self, x: Value, *, starts: Shape, shape: Shape, steps: Axes) -> Any:
        if not len(x.shape) == len(starts) == len(shape) == len(steps) or not all(
            _fits(start, count, step, size)
            for size, start, count, step in zip(x.shape, starts, shape, steps, strict=True)
        ):
            raise ShapeError(
                f"slice: {shape} elements from {starts} in steps of {steps} do not fit in "
                f"shape {x.shape}."
            )
        return shape, x.dtype

    def transpose(
        self, ct: Value, x: TensorSpec, *, starts: Shape, shape: Shape, steps: Axes
    ) -> Value:
        return pad(ct, starts=starts, shape=x.shape, steps=steps, fill=0)

    def for_batch(self, size: Extent, *, starts: Shape, shape: Shape, steps: Axes) -> Params:
        return {"starts": (0, *starts), "shape": (size, *shape), "steps": (1, *steps)}

    def simplify(self, args: Values, params: Params) -> Any:
        if args[0].shape == params["shape"]:
            return args[0]
        if (spread := made_by(args[0], broadcast)) and not spread[0][0].shape:
            return expand_scalar(spread[0][0], params["shape"])
        return None


class Pad(Linear):
    """The inverse of `slice`: places `x` in an array of `shape` that holds `fill` elsewhere."""

    def infer(self, x: Value, *, starts: Shape, shape: Shape, steps: Axes, fill: Any) -> Any:
        whole: Any = TensorSpec(shape, x.dtype)
        strided_slice.infer(whole, starts=starts, shape=x.shape, steps=steps)
        return shape, x.dtype

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        assert tangents[0] is not None
        return self.bind(args, params), self(tangents[0], **{**params, "fill": 0})

    def transpose(self, ct: Value, x: TensorSpec, *, starts: Shape, steps: Axes, **_: Any) -> Value:
        return strided_slice(ct, starts=starts, shape=x.shape, steps=steps)

    def for_batch(self, size: Extent, *, fill: Any, **window: Any) -> Params:
        return {**strided_slice.for_batch(size, **window), "fill": fill}

    def simplify(self, args: Values, params: Params) -> Any:
        return args[0] if args[0].shape == params["shape"] else None


class Flip(View):
    """Reverses `axes`."""

    def strides(self, x: Shape, out: Shape, *, axes: Axes) -> Strides:
        whole = row_major(x)
        steps = (-step if axis in axes else step for axis, step in enumerate(whole))
        return Strides(sum((x[axis] - 1) * whole[axis] for axis in axes), tuple(steps))

    def infer(self, x: Value, *, axes: Axes) -> Any:
        check_axes(self, axes, len(x.shape))
        return x.shape, x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, axes: Axes) -> Value:
        return self(ct, axes=axes)

    def for_batch(self, size: Extent, *, axes: Axes) -> Params:
        return {"axes": shifted(axes)}

    def simplify(self, args: Values, params: Params) -> Any:
        return args[0] if all(args[0].shape[axis] == 1 for axis in params["axes"]) else None


class Concatenate(Primitive):
    """Joins its operands along `axis`."""

    def infer(self, first: Value, *rest: Value, axis: int) -> Any:
        check_axes(self, (axis,), len(first.shape))
        size = first.shape[axis]
        for x in rest:
            check_same_dtype(self, first, x)
            if x.ndim != first.ndim or replaced(x.shape, axis, 0) != replaced(first.shape, axis, 0):
                raise ShapeError(
                    f"cat: the shapes {first.shape} and {x.shape} may differ only in dim {axis}."
                )
            size += x.shape[axis]
        return replaced(first.shape, axis, size), first.dtype

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), self.bind(list(map(or_zeros, tangents, args)), params)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        axis = params["axis"]
        sizes = [x.shape[axis] for x in args]

        def pullback(ct: Value) -> Tangents:
            parts, start = [], 0
            for size, want in zip(sizes, wanted, strict=True):
                parts.append(narrow(ct, axis, start, size) if want else None)
                start += size
            return parts

        return self.bind(args, params), pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self(*all_batched(args, batched), axis=params["axis"] + 1)

    def simplify(self, args: Values, params: Params) -> Any:
        parts = [x for x in args if x.shape[params["axis"]] != 0] or args[:1]
        if len(parts) == 1:
            return parts[0]
        return self.bind(parts, params) if len(parts) < len(args) else None


class Iota(Primitive):
    """The integers from 0 up to `size`."""

    def infer(self, *, size: Extent, dtype: DType) -> Any:
        if dtype.kind not in "ui" or not taken_as_at_most(0, size):
            raise ShapeError(f"iota: cannot count to {size} in {dtype}.")
        return (size,), dtype


class SizeOf(Primitive):
    """A symbolic size as an int64 scalar."""

    def infer(self, *, size: Extent) -> Any:
        return (), dtypes.int64

    def bind(self, args: Values, params: Params) -> Any:
        if isinstance(params["size"], Size):
            return super().bind(args, params)
        return Literal(params["size"], dtypes.int64)

    def run(self, args: Values, params: Params) -> Any:
        return int(params["size"])  # raises: a symbol has no value outside its trace


broadcast = Broadcast("broadcast")
reduce_sum = Sum("sum")
reshape = Reshape("reshape")
transpose = Transpose("transpose")
strided_slice = Slice("slice")
pad = Pad("pad")
flip = Flip("flip")
concatenate = Concatenate("concatenate")
iota = Iota("iota")
size_of = SizeOf("size_of")


def replaced(shape: Shape, axis: int, size: Extent) -> Shape:
    """`shape` with another size at `axis`."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def expand_scalar(x: Value, shape: Shape) -> Value:
    """`x`, which is 0-d or has that shape already, in `shape`."""
    return x if x.shape == shape else broadcast(x, shape=shape, axes=())


def full(shape: Shape, number: Any, dtype: DType) -> Value:
    """One number, repeated."""
    return expand_scalar(Literal(number, dtype), shape)


def or_zeros(tangent: Value | None, like: Any) -> Value:
    """The tangent, or zeros of the type of `like` if it is symbolic."""
    return full(like.shape, 0, like.dtype) if tangent is None else tangent


def restore(x: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """Undo the loss of `axes` in a reduction of an array of `shape`, by repeating."""
    return broadcast(x, shape=shape, axes=others(axes, len(shape))) if axes else x


def positions(shape: Shape, axis: int, dtype: DType = dtypes.int64) -> Value:
    """Each element's index along `axis`."""
    line = iota(size=shape[axis], dtype=dtype)
    return line if len(shape) == 1 else broadcast(line, shape=shape, axes=(axis,))


def reshaped(x: Value, shape: Sequence[Extent]) -> Value:
    """`reshape`, skipped if it would change nothing."""
    return x if x.shape == tuple(shape) else reshape(x, shape=tuple(shape))


def permuted(x: Value, order: Sequence[int]) -> Value:
    """`transpose`, skipped if it would change nothing."""
    return x if list(order) == list(range(len(x.shape))) else transpose(x, order=tuple(order))


def move_axis(x: Value, source: int, target: int) -> Value:
    """Move one axis and keep the order of the others."""
    order = list(others((source,), len(x.shape)))
    order.insert(target, source)
    return permuted(x, order)


def narrow(x: Value, axis: int, start: Extent, count: Extent, step: int = 1) -> Value:
    """A slice along one axis."""
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return strided_slice(x, starts=starts, shape=replaced(x.shape, axis, count), steps=steps)


def place(x: Value, axis: int, start: Extent, size: Extent, step: int = 1, fill: Any = 0) -> Value:
    """The inverse of `narrow`: pad one axis to `size`."""
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return pad(x, starts=starts, shape=replaced(x.shape, axis, size), steps=steps, fill=fill)


def _added(width: Extent) -> Extent:
    """How many elements a width adds, which is none if it crops."""
    return (
        width if surely_at_most(0, width) else 0 if surely_at_most(width, 0) else sym_max(width, 0)
    )


def padded(x: Value, widths: Sequence[tuple[Extent, Extent]], fill: Any = 0) -> Value:
    """Add `(before, after)` elements to each of the last axes. Negative widths crop."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    grow = [[_added(width) for width in pair] for pair in widths]
    steps = (1,) * x.ndim
    final = tuple(lo + size + hi for size, (lo, hi) in zip(x.shape, widths, strict=True))
    grown = tuple(lo + size + hi for size, (lo, hi) in zip(x.shape, grow, strict=True))
    if grown != x.shape:
        x = pad(x, starts=tuple(lo for lo, _ in grow), shape=grown, steps=steps, fill=fill)
    if final != grown:
        starts = tuple(added[0] - asked[0] for added, asked in zip(grow, widths, strict=True))
        x = strided_slice(x, starts=starts, shape=final, steps=steps)
    return x


def repeated(x: Value, size: Extent) -> Value:
    """`x` with a new first axis."""
    return broadcast(x, shape=(size, *x.shape), axes=tuple(range(1, len(x.shape) + 1)))


def batch_size(args: Values, batched: Flags) -> Extent:
    """The size of the batch in a batching rule."""
    return args[list(batched).index(True)].shape[0]


def all_batched(args: Values, batched: Flags) -> list[Value]:
    """The operands, with a batch axis given to those that lack one."""
    size = batch_size(args, batched)
    return [x if has else repeated(x, size) for x, has in zip(args, batched, strict=True)]

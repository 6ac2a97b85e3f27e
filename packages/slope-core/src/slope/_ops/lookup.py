"""Ops that read and write through tensors of indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slope._base import dtypes, hosts
from slope._base.dispatch import Values
from slope._base.dtypes import int64
from slope._base.placement import following
from slope._base.sizes import Extent, Shape, may_equal, numel
from slope._base.values import Value
from slope._operands.arguments import as_axis, as_extent, as_int, as_shape, one_of
from slope._operands.conversion import TensorLike, broadcast_to, scalar_of, value_of, weak, wrap
from slope._operands.override import overridable
from slope._primitives import indexing as p
from slope._primitives.elementwise import clamped, eq, le, minimum, select, size_as, to_dtype
from slope._primitives.families import Axes
from slope._primitives.markers import check
from slope._primitives.shape import (
    broadcast,
    expand_scalar,
    full,
    narrow,
    permuted,
    place,
    positions,
    reshaped,
    restore,
    strided_slice,
)
from slope.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def as_index(op: str, index: TensorLike) -> Value:
    """An integer tensor as int64. An empty list counts as one."""
    x = index if isinstance(index, Value) else value_of(op, index)
    if x.dtype.kind not in "ui" and not (isinstance(index, list | tuple) and 0 in x.shape):
        raise DTypeError(f"{op}: indices must be integers, not {x.dtype}. Cast them with .long().")
    return to_dtype(minimum(x, 2**63 - 1) if x.dtype is dtypes.uint64 else x, int64)


def checked(op: str, index: Value, size: Extent, *, negative: bool = False) -> Value:
    """Raise IndexError, in compiled code too, for an index outside a dim of `size`.

    With `negative`, indices may count from the end, and the result has them counted from 0.
    """
    if index.trace is None and isinstance(size, int) and 0 not in index.shape:
        # Constant indices that need no work leave nothing in a Program, and are quicker eagerly.
        known = hosts.get().to_array(index)
        if known.min() >= 0 and known.max() < size:
            return index
    limit = size_as(size, int64)
    bad = (index >= limit) | (index < size_as(-size if negative else 0, int64))
    message = f"{op}: the index {{}} is out of range for a size of {size}."
    check.bind([bad, index], {"error": IndexError, "message": message})
    return select(index < 0, index + limit, index) if negative else index


def as_updates(op: str, updates: TensorLike, x: Value, mode: str) -> Value:
    """What is to be written into `x`, in its dtype. Only "set" may drop a fraction."""
    if mode != "set" and x.dtype.kind in "bui":
        scalar = weak(updates)
        given = scalar[1] if scalar else value_of(op, updates).dtype
        if given.kind == "f":
            raise DTypeError(
                f"{op}: combining {given} into {x.dtype} would drop its fraction. Cast one of them."
            )
    return value_of(op, updates, x.dtype)


def scatter_mode(mode: str, x: Value) -> str:
    """The mode for updating `x`, in which bools add as logical or and multiply as logical and."""
    return {"add": "max", "mul": "min"}.get(mode, mode) if x.dtype.kind == "b" else mode


def combined(x: Value, updates: Value, indices: Values, axes: Axes, mode: str) -> Value:
    """`scatter`, for bools too."""
    return p.scatter(x, updates, *indices, axes=axes, mode=scatter_mode(mode, x))


def _every_axis(index: Value, axis: int) -> list[Value]:
    return [index if i == axis else positions(index.shape, i) for i in range(index.ndim)]


def along(x: Value, index: Value, axis: int) -> Value:
    """`gather` for indices that are known to be in range."""
    return p.gather(x, *_every_axis(index, axis), axes=tuple(range(x.ndim)))


def refuse(bad: Value, message: str) -> None:
    """Raise a ValueError if any is true, in compiled code too."""
    check.bind([bad, to_dtype(bad, int64)], {"error": ValueError, "message": message})


def _elementwise_index(op: str, x: Value, dim: int, index: TensorLike) -> tuple[Value, Value, int]:
    at, axis = as_index(op, index), as_axis(op, dim, x.ndim)
    x, at = (reshaped(v, v.shape or (1,)) for v in (x, at))
    if at.ndim != x.ndim or any(i != axis and at.shape[i] > x.shape[i] for i in range(x.ndim)):
        raise ShapeError(
            f"{op}: an index of shape {at.shape} must have as many dims as the input's shape "
            f"{x.shape}, and be no larger in any dim but {dim}."
        )
    return x, checked(op, at, x.shape[axis]), axis


@overridable
def gather(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """For `dim` 1, `result[i, j] = input[i, index[i, j]]`, and likewise for other dims."""
    x, at = value_of("gather", input), value_of("gather", index)
    shape = at.shape
    if 0 in shape and x.ndim != at.ndim:  # as in PyTorch, an empty index suits any input
        as_axis("gather", dim, x.ndim)
        x, dim, index = reshaped(x, (numel(x.shape),)), 0, wrap(reshaped(at, (0,)))
    return wrap(reshaped(along(*_elementwise_index("gather", x, dim, index)), shape))


def scatter_along(
    op: str, input: TensorLike, dim: int, index: TensorLike, src: Any, mode: str
) -> Tensor:
    """`scatter`, in any of the primitive's modes."""
    whole = value_of(op, input)
    x, at, axis = _elementwise_index(op, whole, dim, index)
    updates = as_updates(op, src, x, mode)
    if not updates.shape:
        updates = expand_scalar(updates, at.shape)
    elif updates.ndim != at.ndim or any(
        a > b for a, b in zip(at.shape, updates.shape, strict=True)
    ):
        raise ShapeError(f"{op}: the source {updates.shape} must cover the index {at.shape}.")
    updates = strided_slice(updates, starts=(0,) * at.ndim, shape=at.shape, steps=(1,) * at.ndim)
    out = combined(x, updates, _every_axis(at, axis), tuple(range(x.ndim)), mode)
    return wrap(reshaped(out, whole.shape))


@overridable
def scatter(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    src: TensorLike = None,
    *,
    value: TensorLike = None,
    reduce: str | None = None,
) -> Tensor:
    """The inverse of `gather`: write `src` at `index`. The last write to an element wins."""
    one_of("scatter", "reduce", reduce, (None, "add", "multiply"))
    if (src is None) == (value is None):
        raise TypeError("scatter: give either src or value.")
    mode = {None: "set", "add": "add", "multiply": "mul"}[reduce]
    return scatter_along("scatter", input, dim, index, value if src is None else src, mode)


@overridable
def scatter_add(input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """Like `scatter`, but adds."""
    return scatter_along("scatter_add", input, dim, index, src, "add")


def unravelled(flat: Value, shape: Shape) -> list[Value]:
    """The coordinates of row-major positions in a shape, one value per dim."""
    coordinates = []
    for size in reversed(shape[1:]):
        rest = flat / size_as(size, int64)
        coordinates.append(flat - rest * size_as(size, int64))
        flat = rest
    return [flat, *reversed(coordinates)]


def rows_at(x: Value, at: Value, axis: int) -> Value:
    """Index one axis, and put the index's axes in its place."""
    out, n = p.gather(x, at, axes=(axis,)), at.ndim
    return permuted(out, [*range(n, n + axis), *range(n), *range(n + axis, out.ndim)])


@overridable
def take(
    input: TensorLike,
    index: TensorLike,
    dim: int | None = None,
    *,
    mode: str = "raise",
    fill_value: TensorLike = 0,
) -> Tensor:
    """Index along `dim`, or in the flattened tensor.

    An index out of range raises IndexError. With `mode="clip"` it moves to the nearest end, so
    any negative one means 0; with `mode="fill"` it gives `fill_value`.
    """
    one_of("take", "mode", mode, ("raise", "clip", "fill"))
    x, at = value_of("take", input), as_index("take", index)
    axis, x = 0 if dim is None else as_axis("take", dim, x.ndim), reshaped(x, x.shape or (1,))
    sizes = (numel(x.shape),) if dim is None else x.shape
    size = size_as(sizes[axis], int64)
    if mode == "clip" and may_equal(sizes[axis], 0):  # an empty dim has no nearest end
        checked("take", full(at.shape, 0, int64), sizes[axis])
    elif mode == "fill" and may_equal(sizes[axis], 0):  # something to read, which is not chosen
        x = place(reshaped(x, sizes), axis, 0, sizes[axis] + 1)

    def read(at: Value) -> Value:
        if dim is not None:
            return rows_at(x, at, axis)
        # Flattening `x` instead would copy all of it, if it is a transpose or a slice.
        return p.gather(x, *unravelled(at, x.shape), axes=tuple(range(x.ndim)))

    if mode == "raise":
        return wrap(read(checked("take", at, sizes[axis], negative=True)))
    if mode == "clip":
        return wrap(read(clamped(at, 0, size - 1)))
    fill = scalar_of("take", "fill_value", fill_value, x.dtype)
    shape = (*sizes[:axis], *at.shape, *sizes[axis + 1 :])
    inside = broadcast(
        (at >= -size) & (at < size), shape=shape, axes=tuple(range(axis, axis + at.ndim))
    )
    return wrap(select(inside, read(select(at < 0, at + size, at)), fill))


@overridable
def index_select(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """The slices along `dim` at a 1-d index."""
    x, at = value_of("index_select", input), as_index("index_select", index)
    if at.ndim > 1 or (not x.shape and at.shape not in ((), (1,))):
        raise ShapeError(
            f"index_select: needs an input with a dim and a 1-d index, not the shapes {x.shape} "
            f"and {at.shape}. Use take for those."
        )
    line = reshaped(x, x.shape or (1,))
    axis = as_axis("index_select", dim, line.ndim)
    at = checked("index_select", reshaped(at, at.shape or (1,)), line.shape[axis])
    out = rows_at(line, at, axis)
    return wrap(out if x.shape else reshaped(out, ()))


@overridable
def one_hot(input: TensorLike, num_classes: int = -1) -> Tensor:
    """A new last dim with 1 at each index, in int64. `num_classes` is needed under jit."""
    at, count = as_index("one_hot", input), as_extent("one_hot", num_classes)
    if count == -1:
        if 0 in at.shape:
            raise ShapeError(f"one_hot: shape {at.shape} has no largest index. Pass num_classes.")
        count = wrap(at).max()._only_element("one_hot", "Pass num_classes.") + 1
        count = max(count, 0)
    shape = (*at.shape, *as_shape("one_hot", count))
    hot = eq(restore(checked("one_hot", at, count), shape, (at.ndim,)), positions(shape, at.ndim))
    return wrap(to_dtype(hot, int64))


def _coordinates(op: str, at: Value, sizes: tuple[Extent, ...]) -> list[Value]:
    if not at.shape or not 1 <= at.shape[-1] <= len(sizes):
        raise ShapeError(
            f"{op}: the last dim of the indices {at.shape} must hold from 1 to {len(sizes)} "
            "coordinates."
        )
    parts = (reshaped(narrow(at, at.ndim - 1, i, 1), at.shape[:-1]) for i in range(at.shape[-1]))
    return [
        checked(op, part, size, negative=True) for part, size in zip(parts, sizes, strict=False)
    ]


@overridable
def gather_nd(input: TensorLike, indices: TensorLike, batch_dims: int = 0) -> Tensor:
    """ONNX's GatherND: the last dim of `indices` holds coordinates that follow the batch dims."""
    x, at = value_of("gather_nd", input), as_index("gather_nd", indices)
    n = as_int("gather_nd", "batch_dims", batch_dims)
    if not 0 <= n < min(x.ndim, at.ndim) or x.shape[:n] != at.shape[:n]:
        raise ShapeError(
            f"gather_nd: the shapes {x.shape} and {at.shape} must agree in their first {n} dims "
            "and each have one more."
        )
    parts = [positions(at.shape[:-1], i) for i in range(n)] + _coordinates(
        "gather_nd", at, x.shape[n:]
    )
    return wrap(p.gather(x, *parts, axes=tuple(range(len(parts)))))


@overridable
def scatter_nd(input: TensorLike, indices: TensorLike, updates: TensorLike) -> Tensor:
    """Add `updates` at the coordinates in the last dim of `indices`."""
    x = value_of("scatter_nd", input)
    parts = _coordinates("scatter_nd", as_index("scatter_nd", indices), x.shape)
    shape = parts[0].shape + x.shape[len(parts) :]
    added = broadcast_to("scatter_nd", as_updates("scatter_nd", updates, x, "add"), shape)
    return wrap(combined(x, added, parts, tuple(range(len(parts))), "add"))


def count_not_above(bounds: Value, values: Value, counts: Callable[..., Value] = le) -> Value:
    """How many of each ascending row of `bounds` are at most each value of the matching row.

    `counts(bound, value)` may give another meaning to "at most".
    """
    length, last = bounds.shape[-1], bounds.ndim - 1
    found = following(full(values.shape, 0, int64), bounds)
    if not isinstance(length, int) and may_equal(length, 0):  # something to read, never counted
        bounds = place(bounds, last, 0, length + 1)
    for level in reversed(range(length.bit_length() if isinstance(length, int) else 40)):
        further = found + 2**level
        fits = counts(along(bounds, further - 1, last), values)
        found = select(fits & (further <= size_as(length, int64)), further, found)
    return found


@overridable
def repeat_interleave(
    input: TensorLike,
    repeats: TensorLike = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim`, or each element. Under jit, a tensor needs `output_size`.

    A single argument holds the repeats, and what is repeated is each one's position.
    """
    op = "repeat_interleave"
    x = value_of(op, input)
    if repeats is None:
        x, repeats = positions((numel(x.shape),), 0), wrap(x)
    axis = 0 if dim is None else as_axis(op, dim, x.ndim)
    x = reshaped(x, (numel(x.shape),)) if dim is None or not x.shape else x
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if weak(repeats):
        (count,) = as_shape(op, repeats)
        if output_size is not None and as_extent(op, output_size) != size * count:
            raise ValueError(
                f"{op}: the repeats add up to {size * count}, but output_size is {output_size}."
            )
        spread = restore(x, (*before, size, count, *after), (axis + 1,))
        return wrap(reshaped(spread, (*before, size * count, *after)))
    counts = broadcast_to(op, as_index(op, repeats), (size,))
    check.bind([counts < 0, counts], {"error": ValueError, "message": f"{op}: {{}} is negative."})
    total = wrap(counts).sum()
    if output_size is None:
        output_size = total._only_element(op, "Pass output_size.")
    (length,) = as_shape(op, [output_size])
    message = f"{op}: the repeats add up to {{}}, but output_size is {length}."
    check.bind([(total != length)._value, total._value], {"error": ValueError, "message": message})
    ends = wrap(counts).cumsum(0)._value
    return wrap(rows_at(x, count_not_above(ends, positions((length,), 0)), axis))

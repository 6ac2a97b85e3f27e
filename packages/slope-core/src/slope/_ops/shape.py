"""Ops that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slope._base.sizes import Extent, Size, numel, pinned, taken_as_equal
from slope._base.values import Value
from slope._operands.arguments import (
    Dims,
    as_axes,
    as_axis,
    as_extent,
    as_int,
    as_shape,
    listed,
    unpacked,
)
from slope._operands.conversion import (
    TensorLike,
    broadcast_to,
    promoted,
    reconciled,
    scalar_of,
    value_of,
    wrap,
)
from slope._operands.origins import viewing
from slope._operands.override import overridable
from slope._ops.offsets import is_traced, traced_start
from slope._primitives import shape as p
from slope._primitives.elementwise import remainder, select, size_as, to_dtype
from slope._primitives.families import check_kind
from slope._primitives.indexing import gather
from slope._primitives.moving import moving_slice
from slope._primitives.shape import move_axis, permuted, positions, reshaped
from slope._primitives.shape import narrow as cut
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def _resolved(op: str, sizes: Sequence[Any], total: Extent) -> list[Extent]:
    """The sizes, with -1 replaced by what makes their product `total`."""
    shape = [as_extent(op, size) for size in sizes]
    known = as_shape(op, [size for size in shape if size != -1])
    if len(known) == len(shape):
        return shape
    part = numel(known)
    if len(known) < len(shape) - 1 or part == 0 or not taken_as_equal(total // part * part, total):
        raise ShapeError(
            f"{op}: cannot arrange {total} elements as {tuple(shape)}. Use -1 at most once, with "
            "other sizes that divide the total."
        )
    return [total // part if size == -1 else size for size in shape]


def _needs_dims(op: str, x: Value, count: int) -> Value:
    if x.ndim < count:
        raise ShapeError(f"{op}: needs at least {count} dim(s), but the shape is {x.shape}.")
    return x


@overridable
def reshape(input: TensorLike, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    x, wanted = value_of("reshape", input), listed("reshape", sizes, shape)
    return viewing(
        input, wrap(reshaped(x, _resolved("reshape", wanted, numel(x.shape)))), "reshaped"
    )


@overridable
def expand(input: TensorLike, *sizes: Any, size: Any = None) -> Tensor:
    """Broadcast to a shape, in which -1 keeps a size."""
    x = value_of("expand", input)
    wanted = [as_extent("expand", n) for n in listed("expand", sizes, size)]
    for back in range(1, min(x.ndim, len(wanted)) + 1):
        wanted[-back] = x.shape[-back] if wanted[-back] == -1 else wanted[-back]
    return viewing(input, wrap(broadcast_to("expand", x, as_shape("expand", wanted))), "reordered")


@overridable
def permute(input: TensorLike, *order: Any, dims: Any = None) -> Tensor:
    """Reorder all the dims."""
    x = value_of("permute", input)
    axes = as_axes("permute", listed("permute", order, dims), x.ndim)
    if len(axes) != x.ndim:
        raise ShapeError(f"permute: {axes} must name every dim of shape {x.shape}.")
    return viewing(input, wrap(permuted(x, axes)), "reordered")


@overridable
def transpose(input: TensorLike, dim0: int, dim1: int) -> Tensor:
    """Swap two dims."""
    x = value_of("transpose", input)
    a, b = as_axis("transpose", dim0, x.ndim), as_axis("transpose", dim1, x.ndim)
    return viewing(
        input,
        wrap(permuted(x, [b if i == a else a if i == b else i for i in range(x.ndim)])),
        "reordered",
    )


@overridable
def movedim(input: TensorLike, source: Dims, destination: Dims) -> Tensor:
    """Move dims to new places, keeping the order of the others."""
    x = value_of("movedim", input)
    sources, targets = as_axes("movedim", source, x.ndim), as_axes("movedim", destination, x.ndim)
    if len(sources) != len(targets):
        raise ShapeError(f"movedim: {source} and {destination} must name as many dims.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return viewing(input, wrap(permuted(x, order)), "reordered")


@overridable
def flatten(input: TensorLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dims from `start_dim` to `end_dim`, both included."""
    x = value_of("flatten", input)
    a, b = as_axis("flatten", start_dim, x.ndim), as_axis("flatten", end_dim, x.ndim) + 1
    if a >= b:
        raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}.")
    return viewing(
        input, wrap(reshaped(x, (*x.shape[:a], numel(x.shape[a:b]), *x.shape[b:]))), "reshaped"
    )


@overridable
def unflatten(input: TensorLike, dim: int, sizes: Sequence[Any]) -> Tensor:
    """Split one dim into several, of which one size may be -1."""
    x = _needs_dims("unflatten", value_of("unflatten", input), 1)
    axis = as_axis("unflatten", dim, x.ndim)
    parts = _resolved("unflatten", sizes, x.shape[axis])
    if not taken_as_equal(numel(parts), x.shape[axis]):
        raise ShapeError(f"unflatten: {sizes} do not multiply to dim {dim} of shape {x.shape}.")
    return viewing(
        input, wrap(reshaped(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))), "same"
    )


@overridable
def squeeze(input: TensorLike, dim: Dims = None) -> Tensor:
    """Remove dims of size 1: those named, or all."""
    x = value_of("squeeze", input)
    axes = as_axes("squeeze", dim, x.ndim)
    # Two orderings rather than ==, so that a dynamic size, which might be 1, gets a bound.
    return viewing(
        input,
        wrap(reshaped(x, [n for i, n in enumerate(x.shape) if i not in axes or not 1 <= n <= 1])),
        "same",
    )


@overridable
def unsqueeze(input: TensorLike, dim: int) -> Tensor:
    """Insert a dim of size 1."""
    x = value_of("unsqueeze", input)
    axis = as_axis("unsqueeze", dim, x.ndim + 1)
    return viewing(input, wrap(reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))), "same")


def require_list(op: str, tensors: Sequence[TensorLike]) -> Sequence[TensorLike]:
    """The tensors that are to be joined, of which there must be some."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{op}: pass the tensors as a list or a tuple, as in {op}([a, b]).")
    if not tensors:
        raise ShapeError(f"{op}: needs at least one tensor.")
    return tensors


def _parts(op: str, tensors: Sequence[TensorLike]) -> list[Value]:
    return promoted(op, *require_list(op, tensors))


@overridable
def cat(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    """Join tensors along an existing dim."""
    parts = _parts("cat", tensors)
    if any(x.ndim != 1 for x in parts):
        parts = [x for x in parts if x.shape != (0,)]  # as in PyTorch, [] joins anything
    axis = as_axis("cat", dim, _needs_dims("cat", parts[0], 1).ndim)
    return wrap(p.concatenate(*reconciled(parts, but=axis), axis=axis))


@overridable
def stack(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dim."""
    parts = reconciled(_parts("stack", tensors))
    shape, axis = parts[0].shape, as_axis("stack", dim, parts[0].ndim + 1)
    for x in parts:
        if x.shape != shape:
            raise ShapeError(
                f"stack: the shapes {shape} and {x.shape} differ. Pad them, or use cat."
            )
    rows = (reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in parts)
    return wrap(p.concatenate(*rows, axis=axis))


def _axis(op: str, input: TensorLike, dim: int) -> tuple[Value, int, Extent]:
    x = _needs_dims(op, value_of(op, input), 1)
    axis = as_axis(op, dim, x.ndim)
    return x, axis, x.shape[axis]


@overridable
def narrow(input: TensorLike, dim: int, start: TensorLike, length: int) -> Tensor:
    """`length` elements along `dim`, from `start`, which may be traced."""
    (x, axis, size), count = _axis("narrow", input, dim), as_extent("narrow", length)
    if is_traced(start):
        if not 0 <= count <= size:
            raise ShapeError(
                f"narrow: {length} elements do not fit in dim {dim} of shape {x.shape}."
            )
        moved = traced_start("narrow", start, count, size)
        return viewing(input, wrap(moving_slice(x, moved, axes=(axis,), sizes=(count,))), "part")
    first = as_extent("narrow", start)
    first = first + size if first < 0 else first
    if first < 0 or count < 0 or first + count > size:
        raise ShapeError(
            f"narrow: {length} elements from {start} do not fit in dim {dim} of shape {x.shape}."
        )
    return viewing(input, wrap(cut(x, axis, first, count)), "part")


@overridable
def split(input: TensorLike, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into pieces of one size (the last may be smaller) or of the listed sizes."""
    x, axis, length = _axis("split", input, dim)
    sizes = as_shape("split", split_size_or_sections)
    if not isinstance(split_size_or_sections, list | tuple) and sizes[0] != 0:
        whole = max(pinned((length - 1) // sizes[0]), 0)
        sizes = (*sizes * whole, length - sizes[0] * whole)
    if not length <= sum(sizes) <= length:
        raise ShapeError(f"split: the sizes {sizes} must add up to dim {dim} of shape {x.shape}.")
    pieces, start = [], 0
    for size in sizes:
        pieces.append(viewing(input, wrap(cut(x, axis, start, size)), "part"))
        start += size
    return tuple(pieces)


@overridable
def chunk(input: TensorLike, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into at most `chunks` pieces of one size; the last may be smaller."""
    length = _axis("chunk", input, dim)[2]
    if as_int("chunk", "chunks", chunks) < 1:
        raise ValueError(f"chunk: chunks must be positive, not {chunks}.")
    return split(input, (length + chunks - 1) // chunks if length else [0] * chunks, dim)


@overridable
def unbind(input: TensorLike, dim: int = 0) -> tuple[Tensor, ...]:
    """The slices along `dim`, without that dim."""
    x, axis, length = _axis("unbind", input, dim)
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    slices = (wrap(reshaped(cut(x, axis, i, 1), shape)) for i in range(length))
    return tuple(viewing(input, each, "part") for each in slices)


@overridable
def repeat(input: TensorLike, *sizes: Any, repeats: Any = None) -> Tensor:
    """Tile the whole tensor so many times along each dim."""
    x, counts = value_of("repeat", input), as_shape("repeat", listed("repeat", sizes, repeats))
    if len(counts) < x.ndim:
        raise ShapeError(f"repeat: needs a count for each dim of shape {x.shape}, not {counts}.")
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip(counts, shape, strict=True))
    spread = p.restore(reshaped(x, shape), sum(pairs, ()), range(0, 2 * len(pairs), 2))
    return wrap(reshaped(spread, [count * size for count, size in pairs]))


@overridable
def flip(input: TensorLike, *axes: Any, dims: Any = None) -> Tensor:
    """Reverse the order along `dims`."""
    if not axes and dims is None:
        raise TypeError("flip: name the dims to reverse, as in flip(x, 0).")
    x = value_of("flip", input)
    return wrap(p.flip(x, axes=tuple(sorted(as_axes("flip", listed("flip", axes, dims), x.ndim)))))


@overridable
def roll(input: TensorLike, shifts: Any, dims: Dims = None) -> Tensor:
    """Shift elements round along `dims`, or in the flattened tensor."""
    x = value_of("roll", input)
    if dims is None:
        return wrap(reshaped(roll(flatten(input), shifts, 0)._value, x.shape))
    amounts, axes = unpacked([shifts]), unpacked([dims])
    if len(amounts) != len(axes):
        raise ShapeError(f"roll: the shifts {shifts} and the dims {dims} must be as many.")
    for amount, dim in zip(amounts, axes, strict=True):
        _, axis, length = _axis("roll", input, dim)
        if isinstance(length, Size) or not isinstance(amount, int):
            line, shift = positions((length,), 0), scalar_of("roll", "a shift", amount)
            check_kind("roll", shift, "ui")
            source = remainder(line - to_dtype(shift, line.dtype), size_as(length, line.dtype))
            x = move_axis(gather(x, source, axes=(axis,)), 0, axis)
        elif length and (tail := amount % length):
            head = length - tail
            x = p.concatenate(cut(x, axis, head, tail), cut(x, axis, 0, head), axis=axis)
    return wrap(x)


def _triangle(op: str, input: TensorLike, diagonal: int) -> Tensor:
    x = _needs_dims(op, value_of(op, input), 2)
    offset = positions(x.shape[-2:], 1) - positions(x.shape[-2:], 0)
    limit = scalar_of(op, "the diagonal", as_extent(op, diagonal), offset.dtype)
    keep = offset >= limit if op == "triu" else offset <= limit
    return wrap(select(broadcast_to(op, keep, x.shape), x, 0))


@overridable
def triu(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal of the last two dims."""
    return _triangle("triu", input, diagonal)


@overridable
def tril(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal of the last two dims."""
    return _triangle("tril", input, diagonal)


@overridable
def diagonal(input: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of two dims, which becomes the last dim."""
    x = _needs_dims("diagonal", value_of("diagonal", input), 2)
    a, b = as_axes("diagonal", (dim1, dim2), x.ndim)
    offset = as_int("diagonal", "offset", offset)
    starts = {a: max(-offset, 0), b: max(offset, 0)}
    count = max(min(x.shape[a] - starts[a], x.shape[b] - starts[b]), 0)
    line, axes = positions((count,), 0), tuple(sorted(starts))
    out = gather(x, *(line + starts[axis] for axis in axes), axes=axes)
    return viewing(input, wrap(move_axis(out, 0, out.ndim - 1)), "part")


@overridable
def slice(
    input: TensorLike,
    starts: Sequence[int],
    limits: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Tensor:
    """`input[start:limit:stride]` along every dim. The bounds must lie within the tensor."""
    x = value_of("slice", input)
    first, last = as_shape("slice", starts), as_shape("slice", limits)
    steps = (1,) * x.ndim if strides is None else as_shape("slice", strides)
    if not x.ndim == len(first) == len(last) == len(steps) or not all(
        a <= b <= size and step > 0
        for a, b, step, size in zip(first, last, steps, x.shape, strict=True)
    ):
        raise ShapeError(
            f"slice: the starts {first}, limits {last} and strides {steps} do not fit shape "
            f"{x.shape}. Use padslice for a window that reaches outside."
        )
    shape = tuple((b - a + step - 1) // step for a, b, step in zip(first, last, steps, strict=True))
    return wrap(p.strided_slice(x, starts=first, shape=shape, steps=steps))

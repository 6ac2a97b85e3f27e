"""Ops that join, cut and rearrange, written in those of `shape`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slope._base import dtypes
from slope._operands.arguments import (
    as_axes,
    as_axis,
    as_extent,
    as_int,
    as_shape,
    listed,
    one_of,
    unpacked,
)
from slope._operands.conversion import (
    TensorLike,
    broadcast_to,
    common_shape,
    promoted,
    tensor_of,
    value_of,
    weak,
    wrap,
)
from slope._operands.origins import viewing
from slope._operands.override import overridable
from slope._ops import shape as shapes
from slope._ops.creation import arange
from slope._ops.indexing import at_dim
from slope._ops.padding import pad
from slope._ops.shape import cat, stack
from slope._primitives import windows
from slope._primitives.elementwise import bitcast
from slope._primitives.shape import move_axis, replaced, reshaped
from slope.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def _rank(op: str, input: TensorLike, least: int = 0) -> int:
    shape = value_of(op, input).shape
    if len(shape) < least:
        raise ShapeError(f"{op}: needs at least {least} dim(s), but the shape is {shape}.")
    return len(shape)


def _reinterpreted(x: Tensor, dtype: dtypes.DType) -> Tensor:
    if x.dtype.kind == "c" or dtype.kind in "bc":
        raise DTypeError(f"view: cannot read {x.dtype} as {dtype}. Use real numbers on both sides.")
    old, new = (dtypes.of_kind("u", each.bits) for each in (x.dtype, dtype))
    bits = x.to(old) if x.dtype.kind == "b" else wrap(bitcast(x._value, dtype=old))
    if new.bits != old.bits:
        if not x.shape or x.shape[-1] * old.bits % new.bits:
            raise ShapeError(
                f"view: the last dim of {x.dtype}{list(x.shape)} is no whole number of {dtype}."
            )
        narrow, wide = sorted([old, new], key=lambda each: each.bits)
        shifts = arange(0, wide.bits, narrow.bits, device=x.device).to(wide)
        if new is narrow:
            bits = (bits.unsqueeze(-1) >> shifts).to(new).flatten(-2)
        else:
            pieces = bits.unflatten(-1, (x.shape[-1] // len(shifts), len(shifts)))
            bits = (pieces.to(new) << shifts).sum(-1, dtype=new)
    return wrap(bitcast(bits._value, dtype=dtype))


@overridable
def view(input: TensorLike, *sizes: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """`reshape`; or with a dtype, the same bytes read as that, which may resize the last dim."""
    if len(sizes) == 1 and isinstance(sizes[0], dtypes.DType):
        dtype, sizes = sizes[0], ()
    if dtype is None:
        return shapes.reshape(input, *sizes, shape=shape)
    x, wanted = tensor_of("view", input), dtypes.as_dtype(dtype)
    return viewing(input, x if wanted is x.dtype else _reinterpreted(x, wanted), "same")


@overridable
def t(input: TensorLike) -> Tensor:
    """The transpose of a matrix. A vector or a scalar stays as it is."""
    if (rank := _rank("t", input)) > 2:
        raise ShapeError(f"t: takes at most 2 dims, not {rank}. Use transpose or .mT.")
    return shapes.transpose(input, 0, -1)


@overridable
def swapaxes(input: TensorLike, axis0: int, axis1: int) -> Tensor:
    """`transpose`."""
    return shapes.transpose(input, axis0, axis1)


@overridable
def adjoint(input: TensorLike) -> Tensor:
    """The conjugate transpose of the last two dims."""
    _rank("adjoint", input, 2)
    return shapes.transpose(input, -2, -1).conj()


@overridable
def ravel(input: TensorLike) -> Tensor:
    """All the elements in one dim."""
    return shapes.flatten(input)


@overridable
def select(input: TensorLike, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dim."""
    axis = as_axis("select", dim, _rank("select", input, 1))
    return viewing(input, wrap(tensor_of("select", input)[at_dim(axis, index)]._value), "part")


@overridable
def unfold(input: TensorLike, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` along a dim, `step` apart. Their elements make a new last dim."""
    x = value_of("unfold", input)
    axis, size = as_axis("unfold", dimension, x.ndim), as_extent("unfold", size)
    if not x.shape:
        return unfold(wrap(reshaped(x, (1,))), 0, size, step)[0].clone()
    if size == 0:
        count = x.shape[axis] // as_int("unfold", "step", step) + 1
        return wrap(x).new_zeros(*replaced(x.shape, axis, count), 0)
    out = windows.unfold(x, axis=axis, size=size, step=as_int("unfold", "step", step), dilation=1)
    return viewing(input, wrap(move_axis(out, 0, x.ndim)), "reordered")


@overridable
def tile(input: TensorLike, *counts: Any, dims: Any = None) -> Tensor:
    """`repeat`, with counts for as many of the last dims as you give."""
    repeats = as_shape("tile", listed("tile", counts, dims))
    return shapes.repeat(input, (1,) * (_rank("tile", input) - len(repeats)) + repeats)


@overridable
def fliplr(input: TensorLike) -> Tensor:
    """`flip` along dim 1."""
    _rank("fliplr", input, 2)
    return shapes.flip(input, 1)


@overridable
def flipud(input: TensorLike) -> Tensor:
    """`flip` along dim 0."""
    _rank("flipud", input, 1)
    return shapes.flip(input, 0)


@overridable
def rot90(input: TensorLike, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """`k` quarter turns from the first of two dims towards the second."""
    x, axes = tensor_of("rot90", input), as_axes("rot90", dims, _rank("rot90", input, 2))
    if len(axes) != 2:
        raise ShapeError(f"rot90: needs two dims, not {dims}.")
    for _ in range(as_int("rot90", "k", k) % 4):
        x = x.flip(axes[1]).transpose(*axes)
    return x


@overridable
def sum_to_size(input: TensorLike, *size: Any) -> Tensor:
    """Sum over the dims along which a tensor of this shape would broadcast to `input`."""
    x, shape = tensor_of("sum_to_size", input), as_shape("sum_to_size", unpacked(size))
    if common_shape("sum_to_size", [shape, x._value.shape]) != x._value.shape:
        raise ShapeError(f"sum_to_size: {shape} does not broadcast to {x.shape}.")
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, n in enumerate(padded) if n != x._value.shape[axis]]
    return x.sum(axes).reshape(shape) if axes or not shape else x.reshape(shape)


def _at_least(op: str, tensors: Sequence[Any], rank: int) -> Any:
    def raised(x: TensorLike) -> Tensor:
        shape = value_of(op, x).shape
        shape = (1,) * (min(rank, 2) - len(shape)) + shape
        return shapes.reshape(x, shape + (1,) * (rank - len(shape)))

    if len(tensors) == 1 and not isinstance(tensors[0], list | tuple):
        return raised(tensors[0])
    return tuple(map(raised, unpacked(tensors)))


@overridable
def atleast_1d(*tensors: TensorLike) -> Any:
    """Each tensor, with a scalar made a vector."""
    return _at_least("atleast_1d", tensors, 1)


@overridable
def atleast_2d(*tensors: TensorLike) -> Any:
    """Each tensor, with a scalar or a vector made one row."""
    return _at_least("atleast_2d", tensors, 2)


@overridable
def atleast_3d(*tensors: TensorLike) -> Any:
    """`atleast_2d`, and then a last dim of size 1 for what has only two."""
    return _at_least("atleast_3d", tensors, 3)


@overridable
def hstack(tensors: Sequence[TensorLike]) -> Tensor:
    """`cat` along dim 1, or for vectors, along their only dim."""
    parts = _at_least("hstack", [shapes.require_list("hstack", tensors)], 1)
    return cat(parts, min(parts[0].ndim - 1, 1))


@overridable
def vstack(tensors: Sequence[TensorLike]) -> Tensor:
    """`cat` along dim 0, with vectors as rows."""
    return cat(_at_least("vstack", [shapes.require_list("vstack", tensors)], 2))


@overridable
def dstack(tensors: Sequence[TensorLike]) -> Tensor:
    """`cat` along dim 2, after `atleast_3d`."""
    return cat(_at_least("dstack", [shapes.require_list("dstack", tensors)], 3), 2)


@overridable
def column_stack(tensors: Sequence[TensorLike]) -> Tensor:
    """`cat` along dim 1, with vectors as columns."""
    parts = [tensor_of("column_stack", x) for x in shapes.require_list("column_stack", tensors)]
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in parts], 1)


@overridable
def tensor_split(input: TensorLike, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into so many nearly equal pieces, or before each of the listed places."""
    op, where = "tensor_split", indices_or_sections
    axis = as_axis(op, dim, _rank(op, input, 1))
    length = value_of(op, input).shape[axis]
    where = where.tolist() if hasattr(where, "tolist") else where
    if not isinstance(where, list | tuple | range):
        if (count := as_int(op, "the number of pieces", where)) < 1:
            raise ValueError(f"{op}: the number of pieces must be positive, not {count}.")
        return shapes.split(input, [(length + count - 1 - i) // count for i in range(count)], axis)
    x, spans = tensor_of(op, input), itertools.pairwise([None, *where, None])
    return tuple(viewing(input, wrap(x[at_dim(axis, slice(*s))]._value), "part") for s in spans)


def _even_split(op: str, input: TensorLike, where: Any, axis: int) -> tuple[Tensor, ...]:
    _rank(op, input, axis + 1)
    length = value_of(op, input).shape[axis]
    if weak(where) and where > 0 and length % where:
        raise ShapeError(f"{op}: {length} does not divide into {where} pieces. Use tensor_split.")
    return tensor_split(input, where, axis)


@overridable
def hsplit(input: TensorLike, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 1, or that of a vector. Pieces that are counted must be equal."""
    return _even_split("hsplit", input, indices_or_sections, min(_rank("hsplit", input, 1) - 1, 1))


@overridable
def vsplit(input: TensorLike, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 0. Pieces that are counted must be equal."""
    _rank("vsplit", input, 2)
    return _even_split("vsplit", input, indices_or_sections, 0)


@overridable
def dsplit(input: TensorLike, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 2. Pieces that are counted must be equal."""
    return _even_split("dsplit", input, indices_or_sections, 2)


@overridable
def split_with_sizes(input: TensorLike, split_sizes: Sequence[int], dim: int = 0) -> Any:
    """`split` into pieces of the listed sizes."""
    return shapes.split(input, list(split_sizes), dim)


@overridable
def broadcast_tensors(*tensors: TensorLike) -> tuple[Tensor, ...]:
    """Each tensor, expanded to the shape that they all broadcast to."""
    values = [value_of("broadcast_tensors", x) for x in tensors]
    shape = common_shape("broadcast_tensors", [x.shape for x in values])
    return tuple(wrap(broadcast_to("broadcast_tensors", x, shape)) for x in values)


@overridable
def meshgrid(*tensors: TensorLike, indexing: str | None = None) -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector. With `indexing="xy"`, the first two dims swap."""
    one_of("meshgrid", "indexing", indexing, (None, "ij", "xy"))
    lines = [value_of("meshgrid", x) for x in unpacked(tensors)]
    if any(line.ndim > 1 for line in lines):
        raise ShapeError(f"meshgrid: takes vectors, not the shapes {[x.shape for x in lines]}.")
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    pairs = zip(lines, axes, strict=True)
    spread = (reshaped(x, (*(x.shape or (1,)), *[1] * (len(axes) - 1 - at))) for x, at in pairs)
    return broadcast_tensors(*map(wrap, spread))


@overridable
def cartesian_prod(*tensors: TensorLike) -> Tensor:
    """A row for each way to take one element from each vector. One vector is returned as it is."""
    columns = [grid.flatten() for grid in meshgrid(*tensors)]
    return columns[0] if len(columns) == 1 else stack(columns, 1)


@overridable
def combinations(input: TensorLike, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector."""
    x = tensor_of("combinations", input)
    if x.ndim != 1 or as_int("combinations", "r", r) < 0:
        raise ShapeError(f"combinations: cannot choose {r} from shape {x.shape}. Pass a vector.")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = [i for choice in choose(range(len(x)), r) for i in choice]
    return x[chosen].reshape(len(chosen) // r, r) if r else x[:0].clone()


@overridable
def block_diag(*tensors: TensorLike) -> Tensor:
    """Matrices along the diagonal of a larger one, with zeros elsewhere. Vectors count as rows."""
    blocks = _at_least("block_diag", [list(map(wrap, promoted("block_diag", *tensors)))], 2)
    if not blocks or any(block.ndim > 2 for block in blocks):
        raise ShapeError(f"block_diag: takes matrices, not the shapes {[x.shape for x in blocks]}.")
    starts: list[Any] = [0, *itertools.accumulate(block.shape[1] for block in blocks)]
    edges = zip(blocks, itertools.pairwise(starts), strict=True)
    return cat([pad(block, (start, starts[-1] - end)) for block, (start, end) in edges])

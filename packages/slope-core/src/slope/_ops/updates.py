"""Ops that return their input with some of its elements replaced or combined with others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from slope._base import dtypes
from slope._base.values import Value
from slope._operands.arguments import as_axes, as_axis, as_int, one_of
from slope._operands.conversion import (
    TensorLike,
    broadcast_to,
    common_shape,
    scalar_of,
    tensor_of,
    value_of,
    wrap,
)
from slope._operands.override import overridable
from slope._ops.creation import arange
from slope._ops.elementwise import as_mask, where
from slope._ops.indexing import assigned, at_dim
from slope._ops.lookup import as_index, as_updates, checked, combined, scatter_along
from slope._primitives.markers import check
from slope._primitives.shape import expand_scalar, move_axis, replaced, reshaped
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

_REDUCTIONS = {"sum": "add", "prod": "mul", "mean": "add", "amax": "max", "amin": "min"}
# Combines a source into a tensor at places that it knows, by one of `scatter`'s modes.
_Writer = Callable[[TensorLike, TensorLike, str], "Tensor"]


@overridable
def fill(input: TensorLike, value: TensorLike) -> Tensor:
    """One value in the place of every element."""
    x = value_of("fill", input)
    return assigned(wrap(x), ..., wrap(scalar_of("fill", "the value", value, x.dtype)), "set")


def _slices(op: str, dim: int, index: TensorLike, negative: bool = False) -> _Writer:
    """Writes the slices of a source, or one scalar, at a 1-d index along `dim`."""
    at = as_index(op, index)
    if at.ndim > 1:
        raise ShapeError(f"{op}: the index must be a vector, but has shape {at.shape}.")
    at = reshaped(at, at.shape or (1,))

    def write(input: TensorLike, source: TensorLike, mode: str) -> Tensor:
        whole = value_of(op, input)
        x, axis = reshaped(whole, whole.shape or (1,)), as_axis(op, dim, whole.ndim)
        new: Value = as_updates(op, source, x, mode)
        shape = replaced(x.shape, axis, at.shape[0])
        if new.shape and new.shape != shape:
            raise ShapeError(f"{op}: the source has shape {new.shape}, but must have {shape}.")
        rows = move_axis(new if new.shape else expand_scalar(new, shape), axis, 0)
        places = checked(op, at, x.shape[axis], negative=negative)
        return wrap(reshaped(combined(x, rows, [places], (axis,), mode), whole.shape))

    return write


@overridable
def index_add(
    input: TensorLike, dim: int, index: TensorLike, source: TensorLike, *, alpha: TensorLike = None
) -> Tensor:
    """Add `alpha` times each slice of `source` to the slice at its index along `dim`."""
    if alpha is not None:
        source = tensor_of("index_add", source)
        source = source * (alpha if source.dtype.kind in "fc" else source.new_tensor(alpha))
    return _slices("index_add", dim, index)(input, source, "add")


@overridable
def index_copy(input: TensorLike, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    """Put each slice of `source` at its index along `dim`. The last write to a slice wins."""
    return _slices("index_copy", dim, index)(input, source, "set")


@overridable
def index_fill(input: TensorLike, dim: int, index: TensorLike, value: TensorLike) -> Tensor:
    """Fill the slices at `index` along `dim` with one value."""
    scalar = scalar_of("index_fill", "the value", value, value_of("index_fill", input).dtype)
    return _slices("index_fill", dim, index, negative=True)(input, wrap(scalar), "set")


@overridable
def index_put(
    input: TensorLike, indices: Sequence[TensorLike], values: TensorLike, accumulate: bool = False
) -> Tensor:
    """`input.at[indices].set(values)`, or with `accumulate`, `.add(values)`."""
    if not isinstance(indices, list | tuple):
        raise TypeError("index_put: pass a tuple with an index for each dim, as in (rows,).")
    return assigned(input, tuple(indices), values, "add" if accumulate else "set")


@overridable
def put(
    input: TensorLike, index: TensorLike, source: TensorLike, accumulate: bool = False
) -> Tensor:
    """`index_put` into the flattened tensor: the inverse of `take`."""
    x, at, new = tensor_of("put", input), wrap(as_index("put", index)), tensor_of("put", source)
    write = _slices("put", 0, at.flatten(), negative=True)
    return write(x.flatten(), new.flatten(), "add" if accumulate else "set").reshape(x.shape)


def _reduced_into(
    op: str, write: _Writer, input: TensorLike, source: TensorLike, reduce: str, include_self: bool
) -> Tensor:
    one_of(op, "reduce", reduce, list(_REDUCTIONS))
    x, mode = tensor_of(op, input), _REDUCTIONS[reduce]
    if not include_self:
        least, greatest = dtypes.limits(x.dtype)
        x = write(x, {"add": 0, "mul": 1, "max": least, "min": greatest}[mode], "set")
    out = write(x, source, mode)
    if reduce != "mean":
        return out
    counts = write(x.full_like(int(include_self), dtype=dtypes.int64), 1, "add").clamp(min=1)
    return out / counts.to(out.dtype) if out.dtype.kind in "fc" else (out // counts).to(out.dtype)


@overridable
def scatter_reduce(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    src: TensorLike,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter`, combining by "sum", "prod", "mean", "amax" or "amin".

    Without `include_self`, an element that gets any value does not count its old one.
    """

    def write(x: TensorLike, source: TensorLike, mode: str) -> Tensor:
        return scatter_along("scatter_reduce", x, dim, index, source, mode)

    return _reduced_into("scatter_reduce", write, input, src, reduce, include_self)


@overridable
def index_reduce(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    source: TensorLike,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter_reduce` of whole slices, at a 1-d index along `dim`."""
    write = _slices("index_reduce", dim, index)
    return _reduced_into("index_reduce", write, input, source, reduce, include_self)


@overridable
def masked_scatter(input: TensorLike, mask: TensorLike, source: TensorLike) -> Tensor:
    """Put the elements of `source`, in order, where the mask holds. It works under `jit`."""
    op = "masked_scatter"
    x, chosen = value_of(op, input), as_mask(op, mask)
    shape = common_shape(op, [x.shape, chosen.shape])
    flags, new = wrap(broadcast_to(op, chosen, shape)).flatten(), tensor_of(op, source, x.dtype)
    needed = flags.sum()
    message = f"{op}: the mask picks {{}} elements, but the source has only {new.numel()}."
    check.bind(
        [(needed > new.numel())._value, needed._value], {"error": ShapeError, "message": message}
    )
    taken = new.flatten().take(flags.cumsum(0) - 1, mode="fill")
    return where(flags.reshape(shape), taken.reshape(shape), wrap(x))


def _replacing(op: str, x: Tensor, index: Any, src: TensorLike) -> Tensor:
    new, shape = tensor_of(op, src), x[index].shape
    if new.shape != shape:
        raise ShapeError(f"{op}: the source has shape {new.shape}, but must have {shape}.")
    return assigned(x, index, new, "set")


@overridable
def select_scatter(input: TensorLike, src: TensorLike, dim: int, index: int) -> Tensor:
    """`src` in the place of `select(input, dim, index)`."""
    x = tensor_of("select_scatter", input)
    return _replacing(
        "select_scatter", x, at_dim(as_axis("select_scatter", dim, x.ndim), index), src
    )


@overridable
def slice_scatter(
    input: TensorLike,
    src: TensorLike,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """`src` in the place of the slice `start:end:step` along `dim`."""
    x = tensor_of("slice_scatter", input)
    index = at_dim(as_axis("slice_scatter", dim, x.ndim), slice(start, end, step))
    return _replacing("slice_scatter", x, index, src)


@overridable
def diagonal_scatter(
    input: TensorLike, src: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`src` in the place of `diagonal(input, offset, dim1, dim2)`."""
    op = "diagonal_scatter"
    x, offset = tensor_of(op, input), as_int(op, "offset", offset)
    line = arange(x.diagonal(offset, dim1, dim2).shape[-1], device=x.device)
    index, axes = (
        (..., line + max(-offset, 0), line + max(offset, 0)),
        as_axes(op, (dim1, dim2), x.ndim),
    )
    return _replacing(op, x.movedim(axes, (-2, -1)), index, src).movedim((-2, -1), axes)

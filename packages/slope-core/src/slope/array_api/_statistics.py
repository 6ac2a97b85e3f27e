"""Reductions, running totals and differences."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from slope._base import dtypes
from slope._base.dtypes import DType
from slope._operands.conversion import TensorLike, floating, value_of, wrap
from slope._ops import elementwise as ops
from slope._ops import reductions, sequences
from slope._ops.shape import cat
from slope._primitives.shape import full
from slope._tensor.tensor import Tensor
from slope.array_api._array import Array
from slope.array_api._axes import Axes, with_axes, with_axis


def _reduced(
    op: Callable[..., Tensor], x: TensorLike, axis: Axes, keepdims: bool, **options: Any
) -> Array:
    tensor, axes = with_axes(op.__name__, x, axis)
    if not axes:  # to a tensor, no dims would mean all of them
        return Array(op(tensor.unsqueeze(0), 0, **options))
    return Array(op(tensor, axes, keepdim=bool(keepdims), **options))


def _accumulator(op: str, x: Array, dtype: DType | None) -> DType | None:
    """Unsigned integers add up in uint64, where a tensor's add up in int64."""
    return dtypes.uint64 if dtype is None and value_of(op, x).dtype.kind == "u" else dtype


def sum(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The sum over some axes, or of everything. Integers give int64 or uint64."""
    return _reduced(reductions.sum, x, axis, keepdims, dtype=_accumulator("sum", x, dtype))


def prod(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The product over some axes, or of everything. Integers give int64 or uint64."""
    return _reduced(reductions.prod, x, axis, keepdims, dtype=_accumulator("prod", x, dtype))


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The greatest value over some axes, or of everything. Ties share the gradient equally."""
    return _reduced(reductions.amax, x, axis, keepdims)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The least value over some axes, or of everything. Ties share the gradient equally."""
    return _reduced(reductions.amin, x, axis, keepdims)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean over some axes, or of everything. Integers give float32."""
    return _reduced(reductions.mean, wrap(floating("mean", x)), axis, keepdims)


def _spread(
    op: Callable[..., Tensor], x: Array, axis: Axes, correction: float, keepdims: bool
) -> Array:
    tensor, axes = with_axes(op.__name__, wrap(floating(op.__name__, x)), axis)
    out = _reduced(op, tensor, axes, keepdims, correction=correction)
    count = math.prod(tensor.shape[i] for i in axes)
    return Array(ops.where(ops.gt(count, correction), out, math.nan))


def var(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The variance, dividing by the count less `correction`; NaN unless that is positive."""
    return _spread(reductions.var, x, axis, correction, keepdims)


def std(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The square root of `var`."""
    return _spread(reductions.std, x, axis, correction, keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element is nonzero."""
    return _reduced(reductions.all, x, axis, keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether any element is nonzero."""
    return _reduced(reductions.any, x, axis, keepdims)


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements are nonzero."""
    return _reduced(reductions.sum, ops.cast(x, dtypes.bool_), axis, keepdims)


def _starting_with(x: Tensor, axis: int, initial: int) -> Tensor:
    """`x` after one slice of `initial`."""
    shape = x._value.shape
    return cat([wrap(full((*shape[:axis], 1, *shape[axis + 1 :]), initial, x.dtype)), x], axis)


def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running sums along an axis, with `include_initial` from 0."""
    tensor, axis = with_axis("cumulative_sum", x, axis)
    out = tensor.cumsum(axis, dtype=_accumulator("cumulative_sum", x, dtype))
    return Array(_starting_with(out, axis, 0) if include_initial else out)


def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running products along an axis, with `include_initial` from 1."""
    tensor, axis = with_axis("cumulative_prod", x, axis)
    out = tensor.cumprod(axis, dtype=_accumulator("cumulative_prod", x, dtype))
    return Array(_starting_with(out, axis, 1) if include_initial else out)


def diff(
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """Each element less the one before it, `n` times over, once the ends have been joined on."""
    tensor, axis = with_axis("diff", x, axis)
    joined = cat([part for part in (prepend, tensor, append) if part is not None], axis)
    return Array(sequences.diff(joined, n, axis))

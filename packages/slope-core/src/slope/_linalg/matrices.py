"""Arithmetic on stacks of matrices, for rules and decompositions. Stacks have one shape."""

from __future__ import annotations

from slope._base import dtypes
from slope._base.dtypes import DType
from slope._base.sizes import Extent, Shape, sym_min
from slope._base.values import Value
from slope._primitives.elementwise import conjugate, eq, imag, real, select, to_dtype
from slope._primitives.indexing import gather
from slope._primitives.products import dot_general
from slope._primitives.reductions import never_empty, reduce_max, reduce_min
from slope._primitives.shape import (
    iota,
    move_axis,
    narrow,
    positions,
    reduce_sum,
    reshaped,
    restore,
)


def epsilon(dtype: DType) -> float:
    """The gap between 1 and the next float."""
    return 2.0 ** -dtypes.fraction_bits(dtypes.real_part(dtype))


def real_part(x: Value) -> Value:
    """`real`, for real numbers too."""
    return real(x) if x.dtype.is_complex else x


def squared_size(x: Value) -> Value:
    """The square of `abs`."""
    return real(x) * real(x) + imag(x) * imag(x) if x.dtype.is_complex else x * x


def scaled(x: Value, factor: Value) -> Value:
    """`x` times factors of its shape, which may be real."""
    return x * to_dtype(factor, x.dtype)


def nonzero(x: Value) -> Value:
    """`x` as a divisor: 1 where it is 0."""
    return select(eq(x, 0), 1, x)


def transposed(x: Value) -> Value:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def adjoint(x: Value) -> Value:
    return conjugate(transposed(x))


def symmetrised(x: Value) -> Value:
    """The Hermitian part."""
    return (x + adjoint(x)) * 0.5


def matmul(a: Value, b: Value) -> Value:
    stack = tuple(range(a.ndim - 2))
    return dot_general(a, b, contract=((a.ndim - 1,), (a.ndim - 2,)), batch=(stack, stack))


def combined_rows(weights: Value, x: Value) -> Value:
    """The product of a vector and a matrix."""
    return reduce_sum(per_row(weights, x.shape) * x, axes=(x.ndim - 2,))


def indices(shape: Shape) -> tuple[Value, Value]:
    """Each element's row and column."""
    return positions(shape, len(shape) - 2), positions(shape, len(shape) - 1)


def identity(shape: Shape, dtype: DType) -> Value:
    return to_dtype(eq(*indices(shape)), dtype)


def triangle(x: Value, lower: bool, strict: bool = False) -> Value:
    """`x`, with zeros in the other triangle, and if `strict` on the diagonal too."""
    i, j = indices(x.shape) if lower else indices(x.shape)[::-1]
    return select(j < i if strict else j <= i, x, 0)


def hermitian(x: Value) -> Value:
    """The Hermitian matrix that has the lower triangle of `x`."""
    i, j = indices(x.shape)
    return select(j < i, x, select(i < j, adjoint(x), to_dtype(real_part(x), x.dtype)))


def corner(x: Value, rows: Extent, columns: Extent) -> Value:
    """The first rows and columns."""
    return narrow(narrow(x, x.ndim - 2, 0, rows), x.ndim - 1, 0, columns)


def diagonal(x: Value) -> Value:
    *stack, m, n = x.shape
    if isinstance(m, int) and isinstance(n, int):
        return narrow(reshaped(x, (*stack, m * n)), len(stack), 0, min(m, n), n + 1)
    line = iota(size=sym_min(m, n), dtype=dtypes.int64)
    return move_axis(gather(x, line, line, axes=(x.ndim - 2, x.ndim - 1)), 0, len(stack))


def per_row(v: Value, shape: Shape) -> Value:
    """Matrices that have element `i` of a vector all along row `i`."""
    return restore(v, shape, (len(shape) - 1,))


def per_column(v: Value, shape: Shape) -> Value:
    return restore(v, shape, (len(shape) - 2,))


def per_matrix(x: Value, shape: Shape) -> Value:
    """One number for each of a stack, repeated over the remaining axes of `shape`."""
    return restore(x, shape, range(x.ndim, len(shape)))


def last_sum(x: Value, count: int = 1) -> Value:
    """The sum over the last axes."""
    return reduce_sum(x, axes=tuple(range(x.ndim - count, x.ndim)))


def last_max(x: Value, count: int = 1) -> Value:
    """The maximum over the last axes, which may be empty."""
    axes = tuple(range(x.ndim - count, x.ndim))
    return reduce_max(never_empty(x, axes, greatest=True), axes=axes)


def rows_at(x: Value, at: Value) -> Value:
    """From each of a stack, what lies at some places along the first axis after the stack's."""
    stack = range(at.ndim - 1)
    return gather(x, *(positions(at.shape, i) for i in stack), at, axes=tuple(range(at.ndim)))


def first_place(flags: Value) -> Value:
    """Where the first true flag along the last axis is, from 1; or 0 if none is. It is int32."""
    last, none = flags.ndim - 1, 2**31 - 1
    places = select(flags, positions(flags.shape, last, dtypes.int32) + 1, none)
    first = reduce_min(never_empty(places, (last,), greatest=False), axes=(last,))
    return select(eq(first, none), 0, first)

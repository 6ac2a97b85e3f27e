"""Factorisations of small matrices, written out element by element.

Each element is an array over the stack. So the code has no loops, fuses with its neighbours, and
is vectorised across the matrices.
"""

from __future__ import annotations

from functools import reduce

from slope._base import dtypes
from slope._base.dispatch import Values
from slope._base.values import Value
from slope._linalg.matrices import nonzero, per_matrix, real_part, squared_size
from slope._primitives import elementwise as p
from slope._primitives.elementwise import conjugate, eq, select, to_dtype
from slope._primitives.shape import concatenate, full, move_axis, narrow, reshaped

Rows = list[list[Value]]
_LARGEST = 6  # rows or columns


def is_small(a: Value) -> bool:
    """Whether a stack of matrices is written out."""
    return all(isinstance(n, int) and n <= _LARGEST for n in a.shape[-2:])


def pivot_size(x: Value) -> Value:
    """What LAPACK compares to choose a pivot."""
    return abs(p.real(x)) + abs(p.imag(x)) if x.dtype.is_complex else abs(x)


def _unstacked(x: Value, axis: int) -> list[Value]:
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    return [reshaped(narrow(x, axis, i, 1), rest) for i in range(x.shape[axis])]


def _stacked(parts: Values, axis: int) -> Value:
    return move_axis(concatenate(*(reshaped(x, (1, *x.shape)) for x in parts), axis=0), 0, axis)


def _elements(a: Value) -> Rows:
    return [_unstacked(row, a.ndim - 2) for row in _unstacked(a, a.ndim - 2)]


def _matrix(rows: Rows, like: Value) -> Value:
    return reshaped(_stacked([x for row in rows for x in row], like.ndim - 2), like.shape)


def _less(x: Value, factor: Value, y: Value) -> Value:
    """`x - factor * y`, for elements or for rows of right-hand sides."""
    return x - per_matrix(factor, y.shape) * y


def cholesky(a: Value) -> Values:
    rows = _elements(a)
    for j, row in enumerate(rows):
        root = p.sqrt(reduce(p.sub, map(squared_size, row[:j]), real_part(row[j])))
        row[j:] = [to_dtype(root, a.dtype), *[full(root.shape, 0, a.dtype)] * len(row[j + 1 :])]
        for lower in rows[j + 1 :]:
            terms = (x * conjugate(y) for x, y in zip(lower, row[:j], strict=False))
            lower[j] = reduce(p.sub, terms, lower[j]) / row[j]
    return [_matrix(rows, a)]


def _substituted(rows: Rows, b: list[Value], lower: bool, unit: bool) -> list[Value]:
    order = list(range(len(rows)))[:: 1 if lower else -1]
    for done, i in enumerate(order):
        for j in order[:done]:
            b[i] = _less(b[i], rows[i][j], b[j])
        b[i] = b[i] if unit else b[i] / per_matrix(rows[i][i], b[i].shape)
    return b


def triangular_solve(a: Value, b: Value, lower: bool, unit: bool) -> Value:
    axis = a.ndim - 2
    return _stacked(_substituted(_elements(a), _unstacked(b, axis), lower, unit), axis)


def _eliminate(rows: Rows, columns: int) -> list[Value]:
    """Factor the first columns in place, and return the pivots. Later entries of a row follow."""
    pivots = []
    for j in range(min(len(rows), columns)):
        best, at = pivot_size(rows[j][j]), full(rows[j][j].shape, j, dtypes.int32)
        for i in range(j + 1, len(rows)):
            size = pivot_size(rows[i][j])
            best, at = select(size > best, size, best), select(size > best, i, at)
        old = rows[j]
        for i in range(j + 1, len(rows)):
            flags = [per_matrix(eq(at, i), x.shape) for x in old]
            rows[j] = list(map(select, flags, rows[i], rows[j]))
            rows[i] = list(map(select, flags, old, rows[i]))
        for row in rows[j + 1 :]:
            row[j] = row[j] / nonzero(rows[j][j])
            row[j + 1 :] = [_less(x, row[j], rows[j][k]) for k, x in enumerate(row) if k > j]
        pivots.append(at)
    return pivots


def lu(a: Value) -> Values:
    rows = _elements(a)
    pivots = _eliminate(rows, a.shape[-1])
    return [_matrix(rows, a), _stacked(pivots, a.ndim - 2)]


def solve(a: Value, b: Value) -> Values:
    axis, n = a.ndim - 2, a.shape[-1]
    sides = _unstacked(reshaped(b, b.shape[:-1]) if b.shape[-1] == 1 else b, axis)
    rows = [[*row, side] for row, side in zip(_elements(a), sides, strict=True)]
    _eliminate(rows, n)
    info = full(a.shape[:-2], 0, dtypes.int32)
    for j in reversed(range(n)):
        info = select(eq(rows[j][j], 0), j + 1, info)
    x = _substituted(rows, [row[n] for row in rows], lower=False, unit=False)
    return [reshaped(_stacked(x, axis), b.shape), info]

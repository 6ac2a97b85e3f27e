"""Solving and factoring in loops whose steps have one shape, since masks pick out what is left."""

from __future__ import annotations

from collections.abc import Callable

from slope._base import dtypes
from slope._base.dispatch import Values
from slope._base.sizes import Extent, sym_min
from slope._base.values import Value
from slope._control.loops import scan_over
from slope._decompositions import unrolled
from slope._linalg import matrices
from slope._linalg import triangular as primitives
from slope._linalg.matrices import (
    combined_rows,
    corner,
    diagonal,
    first_place,
    identity,
    indices,
    last_max,
    last_sum,
    nonzero,
    per_column,
    per_matrix,
    per_row,
    real_part,
    rows_at,
    squared_size,
    triangle,
)
from slope._linalg.triangular import reflected
from slope._primitives import elementwise as p
from slope._primitives.elementwise import conjugate, eq, select, to_dtype
from slope._primitives.indexing import gather, scatter
from slope._primitives.reductions import argmax
from slope._primitives.shape import iota, move_axis, or_zeros, positions, reshaped


def _for_each(
    count: Extent, step: Callable[..., Values], start: Value, *xs: Value, reverse: bool = False
) -> Values:
    """Run `x, *ys = step(j, x, *rows)`, and return the last `x` and each of the `ys` stacked."""

    def body(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        outs = step(rows[0], *carry, *rows[1:])
        return outs[:1], outs[1:]

    carry, ys = scan_over(
        body, [start], [iota(size=count, dtype=dtypes.int64), *xs], count, reverse
    )
    return carry + ys


def _row(a: Value, i: Value) -> Value:
    return gather(a, i, axes=(a.ndim - 2,))


def _last(x: Value, j: Value) -> Value:
    """A column of matrices, or an element of vectors."""
    return gather(x, j, axes=(x.ndim - 1,))


def _with_row(a: Value, i: Value, row: Value) -> Value:
    return scatter(a, row, i, axes=(a.ndim - 2,), mode="set")


def _places(v: Value) -> Value:
    return positions(v.shape, v.ndim - 1)


def cholesky(a: Value) -> Values:
    if unrolled.is_small(a):
        return unrolled.cholesky(a)

    def step(j: Value, done: Value) -> Values:
        """The columns of the factor are the rows of `done`."""
        column = _last(a, j) - combined_rows(conjugate(_last(done, j)), done)
        root = per_matrix(to_dtype(p.sqrt(real_part(_last(column, j))), a.dtype), column.shape)
        i = _places(column)
        return [_with_row(done, j, select(j < i, column / root, select(eq(i, j), root, 0)))]

    return [matrices.transposed(_for_each(a.shape[-1], step, or_zeros(None, a))[0])]


def triangular_solve(a: Value, b: Value, *, lower: bool, transposed: bool, unit: bool) -> Values:
    if transposed:
        a, lower = matrices.transposed(a), not lower
    if unrolled.is_small(a):
        return [unrolled.triangular_solve(a, b, lower, unit)]
    others = triangle(a, lower, strict=True)

    def step(i: Value, x: Value) -> Values:
        rest = _row(b, i) - combined_rows(_row(others, i), x)
        return [
            _with_row(x, i, rest if unit else rest / per_matrix(_last(_row(a, i), i), rest.shape))
        ]

    return _for_each(a.shape[-1], step, or_zeros(None, b), reverse=not lower)


def lu(a: Value) -> Values:
    if unrolled.is_small(a):
        return unrolled.lu(a)

    def step(j: Value, a: Value) -> Values:
        column, (i, k) = _last(a, j), indices(a.shape)
        sizes = select(j <= _places(column), unrolled.pivot_size(column), -1)
        at = argmax(sizes, axis=a.ndim - 2)
        old = _row(a, j)
        new = reshaped(rows_at(a, reshaped(at, (*at.shape, 1))), old.shape)
        moved = eq(_places(column), per_matrix(at, column.shape))
        column = select(moved, per_matrix(_last(old, j), column.shape), column)
        factors = per_row(column / per_matrix(nonzero(_last(new, j)), column.shape), a.shape)
        a, new = (
            select(per_row(moved, a.shape), per_column(old, a.shape), a),
            per_column(new, a.shape),
        )
        below = select(j < k, a - factors * new, select(eq(k, j), factors, a))
        return [select(j < i, below, select(eq(i, j), new, a)), to_dtype(at, dtypes.int32)]

    packed, pivots = _for_each(sym_min(*a.shape[-2:]), step, a)
    return [packed, move_axis(pivots, 0, a.ndim - 2)]


def row_order(pivots: Value, *, size: Extent) -> Value:
    def step(j: Value, order: Value, pivot: Value) -> Values:
        i = _places(order)
        chosen = eq(i, per_matrix(to_dtype(pivot, i.dtype), i.shape))
        new, old = (
            per_matrix(x, i.shape) for x in (last_sum(select(chosen, order, 0)), _last(order, j))
        )
        return [select(eq(i, j), new, select(chosen, old, order))]

    start = positions((*pivots.shape[:-1], size), pivots.ndim - 1)
    if 0 in start.shape:
        return start
    return _for_each(pivots.shape[-1], step, start, move_axis(pivots, pivots.ndim - 1, 0))[0]


def solve(a: Value, b: Value, *, transposed: bool) -> Values:
    if unrolled.is_small(a):
        return unrolled.solve(matrices.transposed(a) if transposed else a, b)
    packed, pivots = primitives.lu.bind([a], {})
    return [
        primitives.lu_solved(packed, pivots, b, transposed),
        first_place(eq(diagonal(packed), 0)),
    ]


def qr(a: Value, *, full: bool) -> Values:
    *stack, m, n = a.shape

    def step(j: Value, a: Value) -> Values:
        column = _last(a, j)
        i, head = _places(column), _last(column, j)
        tail = select(j < i, column, 0)
        scale = nonzero(p.maximum(last_max(abs(tail)), abs(head)))
        rest = last_sum(squared_size(tail / per_matrix(to_dtype(scale, a.dtype), tail.shape)))
        norm = p.hypot(abs(head), p.sqrt(rest) * scale)
        is_done = eq(rest, 0) & eq(head, to_dtype(real_part(head), a.dtype))
        image = to_dtype(select(real_part(head) < 0, norm, -norm), a.dtype)
        tau = select(is_done, 0, (image - head) / image)
        v = select(eq(i, j), 1, tail / per_matrix(select(is_done, 1, head - image), tail.shape))
        return [reflected(a, v, conjugate(tau)), v, tau]

    count, k = sym_min(m, n), m if full else sym_min(m, n)
    r, *reflections = _for_each(count, step, a)
    start = identity((*stack, m, k), a.dtype)
    (q,) = _for_each(count, lambda _, *xs: [reflected(*xs)], start, *reflections, reverse=True)
    return [q, triangle(corner(r, k, n), False)]

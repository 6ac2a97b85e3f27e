"""Solving, and the factorisations that have a triangular factor."""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Flags, Params, Tangents, Values
from slope._base.sizes import Extent, sym_min
from slope._base.values import Value
from slope._linalg.families import Factorisation
from slope._linalg.matrices import (
    adjoint,
    combined_rows,
    corner,
    identity,
    indices,
    matmul,
    per_column,
    per_matrix,
    per_row,
    real_part,
    rows_at,
    symmetrised,
    transposed,
    triangle,
)
from slope._primitives.elementwise import conjugate, eq, select, size_as, to_dtype
from slope._primitives.families import Constant, check_same_dtype, in_table, total
from slope._primitives.indexing import scatter
from slope._primitives.shape import move_axis, padded, positions, reshaped
from slope.errors import ShapeError, TransformError


class _Solver(Factorisation):
    """Its first result is the `x` for which `a @ x` is `b`, or with `transposed`, `a.mT @ x`."""

    square = True

    def part_read(self, a: Value, params: Params) -> Value:
        """`a`, with zeros where it is not read."""
        return a

    def result_types(self, a: Value, b: Value, **params: Any) -> Any:
        check_same_dtype(self, a, b)
        if a.shape[:-1] != b.shape[:-1]:
            raise ShapeError(f"{self}: the shapes {a.shape} and {b.shape} may differ only last.")
        return [b.spec]

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        outs, (da, db) = self.bind(args, params), tangents
        if da is not None:
            da = self.part_read(da, params)
            db = total([db, -matmul(transposed(da) if params["transposed"] else da, outs[0])])
        assert db is not None
        return outs, [self.bind([args[0], db], params)[0], *[None] * len(outs[1:])]

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        a, outs, flipped = args[0], self.bind(args, params), params["transposed"]

        def pullback(cts: Tangents) -> Tangents:
            assert cts[0] is not None
            db = self.bind([a, cts[0]], {**params, "transposed": not flipped})[0]
            if not wanted[0]:
                return [None, db]
            left, right = (outs[0], db) if flipped else (db, outs[0])
            return [self.part_read(-matmul(left, transposed(right)), params), db]

        return outs, pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        if batched[0]:
            return super().batch(args, batched, params)
        # With the examples as more columns, the matrix is factored once.
        sides = move_axis(args[1], 0, args[1].ndim - 2)
        flat = reshaped(sides, (*sides.shape[:-2], sides.shape[-2] * sides.shape[-1]))
        x, *info = self.bind([args[0], flat], params)
        x = move_axis(reshaped(x, sides.shape), sides.ndim - 2, 0)
        return [x, *info], [True, *[False] * len(info)]


class TriangularSolve(_Solver):
    """`triangular_solve(a, b, lower, transposed, unit)` reads one triangle of `a`.

    With `unit`, it takes the diagonal to hold ones.
    """

    def part_read(self, a: Value, params: Params) -> Value:
        return triangle(a, params["lower"], strict=params["unit"])


class Solve(_Solver):
    """`solve(a, b, transposed)` also gives the int32 place of the first zero pivot, or 0."""

    def result_types(self, a: Value, b: Value, **params: Any) -> Any:
        return [*super().result_types(a, b), (a.shape[:-2], dtypes.int32)]


def left_divided(a: Value, b: Value, lower: bool, unit: bool = False) -> Value:
    """The inverse of a triangular `a`, times `b`."""
    x: Value = triangular_solve.bind([a, b], {"lower": lower, "transposed": False, "unit": unit})[0]
    return x


def right_divided(b: Value, a: Value, lower: bool, unit: bool = False) -> Value:
    """`b` times the inverse of a triangular `a`."""
    params = {"lower": lower, "transposed": True, "unit": unit}
    return transposed(triangular_solve.bind([a, transposed(b)], params)[0])


def solved(a: Value, b: Value) -> Value:
    """The inverse of `a`, times `b`."""
    x: Value = solve.bind([a, b], {"transposed": False})[0]
    return x


def lu_solved(packed: Value, pivots: Value, b: Value, flipped: bool = False) -> Value:
    """`solved`, from the results of `lu`. If `flipped`, it is for the matrix's transpose."""
    order = row_order(pivots, size=packed.shape[-1])
    x = b if flipped else rows_at(b, order)
    for lower in (not flipped, flipped):
        params = {"lower": lower, "transposed": flipped, "unit": lower}
        (x,) = triangular_solve.bind([packed, x], params)
    return rows_at(x, inverted(order)) if flipped else x


def inverted(order: Value) -> Value:
    """The permutations that undo these."""
    places = [positions(order.shape, axis) for axis in range(order.ndim)]
    axes = tuple(range(order.ndim))
    return scatter(order, places[-1], *places[:-1], order, axes=axes, mode="set")


def reflected(x: Value, v: Value, tau: Value) -> Value:
    """Matrices after Householder's reflection `I - tau v v^H`."""
    weights = combined_rows(conjugate(v), x)
    return x - per_row(v * per_matrix(tau, v.shape), x.shape) * per_column(weights, x.shape)


class Cholesky(Factorisation):
    """The lower factor of the Hermitian matrix that has the operand's lower triangle.

    If that is not positive definite, an element of the factor's diagonal is not positive, and what
    follows the first such is arbitrary.
    """

    square = True

    def result_types(self, a: Value) -> Any:
        return [a.spec]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        (factor,), (i, j) = outs, indices(a.shape)
        inner = left_divided(factor, adjoint(left_divided(factor, symmetrised(da), True)), True)
        return [matmul(factor, select(j < i, inner, select(eq(i, j), inner * 0.5, 0)))]


def _with_identity(x: Value, size: Extent) -> Value:
    """`x` in the corner of an identity matrix."""
    m, n = x.shape[-2:]
    whole = padded(x, [(0, size - m), (0, size - n)])
    i, j = indices(whole.shape)
    return select(eq(i, j) & (i >= size_as(sym_min(m, n), i.dtype)), 1, whole) if m != n else whole


class Lu(Factorisation):
    """Both factors in one matrix, by partial pivoting; and the row that each was exchanged with.

    Those rows are int32, and count from 0. Under a zero pivot, the lower factor has zeros.
    """

    def result_types(self, a: Value) -> Any:
        return [a.spec, ((*a.shape[:-2], sym_min(*a.shape[-2:])), dtypes.int32)]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        (packed, pivots), (m, n) = outs, a.shape[-2:]
        k = sym_min(m, n)
        low = padded(triangle(corner(packed, m, k), True, strict=True), [(0, m - k)])
        low += identity(low.shape, low.dtype)
        up = _with_identity(triangle(corner(packed, k, n), False), n)
        inner = left_divided(low, rows_at(da, row_order(pivots, size=m)), True, unit=True)
        inner = right_divided(inner, up, False)
        below, above = triangle(inner, True, strict=True), triangle(inner, False)
        return [matmul(low, below) + matmul(above, up), None]


class RowOrder(Constant):
    """`row_order(pivots, size)`: the int64 rows of a matrix in the order that `lu` has them."""

    def infer(self, pivots: Value, *, size: Extent) -> Any:
        if not pivots.shape or pivots.dtype is not dtypes.int32:
            raise ShapeError(f"{self}: takes vectors of int32, not {pivots.spec}.")
        return (*pivots.shape[:-1], size), dtypes.int64

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(args, params)


class Qr(Factorisation):
    """`qr(a, full)` by Householder's reflections, with LAPACK's signs. If `full`, Q is square."""

    def result_types(self, a: Value, *, full: bool) -> Any:
        *stack, m, n = a.shape
        k = m if full else sym_min(m, n)
        return [((*stack, m, k), a.dtype), ((*stack, k, n), a.dtype)]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        (q, r), (m, n) = outs, a.shape[-2:]
        if (k := q.shape[-1]) > n:
            raise TransformError(
                'qr: with mode="complete", the last columns of a tall matrix\'s Q are arbitrary '
                'and have no derivative. Use mode="reduced".'
            )
        moved = right_divided(corner(da, m, k), corner(r, k, k), False)
        inner = matmul(adjoint(q), moved)
        turn = triangle(inner, True, strict=True)
        turn -= adjoint(turn)
        if a.dtype.is_complex:  # the diagonal of R stays real
            turn += select(eq(*indices(turn.shape)), inner - to_dtype(real_part(inner), a.dtype), 0)
        dr = triangle(matmul(adjoint(q), da) - matmul(turn, r), False)
        return [moved + matmul(q, turn - inner), dr]


triangular_solve = TriangularSolve("slope.triangular_solve", in_table)
solve = Solve("slope.solve", in_table)
cholesky = Cholesky("slope.cholesky", in_table)
lu = Lu("slope.lu", in_table)
row_order = RowOrder("slope.row_order", in_table)
qr = Qr("slope.qr", in_table)

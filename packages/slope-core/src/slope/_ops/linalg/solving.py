"""Cholesky, LU and QR factors, and what they solve."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from slope._base import dtypes
from slope._base.dispatch import Values
from slope._base.sizes import sym_min
from slope._base.values import Value
from slope._control.loops import scan_over
from slope._linalg import functions, triangular
from slope._linalg import matrices as m
from slope._operands.arguments import one_of
from slope._operands.conversion import TensorLike, value_of, wrap
from slope._ops.linalg.operands import against, matrices, matrix_op, refuse
from slope._ops.lookup import refuse as refuse_value
from slope._primitives.elementwise import conjugate, eq, select, size_as, to_dtype
from slope._primitives.families import check_kind
from slope._primitives.shape import full, move_axis, narrow, positions, reshaped
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

_SINGULAR = "the matrix is singular, as pivot {} is 0. Use lstsq or pinv, or the _ex form."
_INDEFINITE = (
    "the matrix is not positive definite, as its leading minor of order {} is not. Add a little to "
    "its diagonal, or use cholesky_ex."
)


class CholeskyEx(NamedTuple):
    """`info` is the order of the first leading minor that is not positive definite, or 0."""

    L: Tensor
    info: Tensor


class SolveEx(NamedTuple):
    """`info` is the place of the first zero pivot, from 1, or else 0."""

    result: Tensor
    info: Tensor


class InvEx(NamedTuple):
    """As `SolveEx`."""

    inverse: Tensor
    info: Tensor


class LuFactor(NamedTuple):
    """Both factors in one matrix, and the row that each was exchanged with, from 1."""

    LU: Tensor
    pivots: Tensor


class LuFactorEx(NamedTuple):
    """`LuFactor`, with the `info` of `SolveEx`."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class Plu(NamedTuple):
    """The matrix is `P @ L @ U`."""

    P: Tensor
    L: Tensor
    U: Tensor


class Qr(NamedTuple):
    """The matrix is `Q @ R`."""

    Q: Tensor
    R: Tensor


class SignAndLog(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def _cholesky(op: str, A: TensorLike, upper: bool, checked: bool) -> CholeskyEx:
    (a,) = matrices(op, A, square=True)
    (factor,) = triangular.cholesky.bind([m.adjoint(a) if upper else a], {})
    info = m.first_place(~(m.real_part(m.diagonal(factor)) > 0))
    if checked:
        refuse(op, info, _INDEFINITE)
    else:
        factor = select(m.per_matrix(info > 0, a.shape), math.nan, factor)
    return CholeskyEx(wrap(m.adjoint(factor) if upper else factor), wrap(info))


@matrix_op
def cholesky(A: TensorLike, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which `L @ L.mH` is `A`, or with `upper`, its adjoint.

    It reads only that triangle of `A`, and raises a LinAlgError unless `A` is positive definite.
    """
    return _cholesky("cholesky", A, upper, True).L


@matrix_op
def cholesky_ex(A: TensorLike, *, upper: bool = False, check_errors: bool = False) -> CholeskyEx:
    """`cholesky` with a status in the place of an error. A factor that fails is all NaN."""
    return _cholesky("cholesky_ex", A, upper, check_errors)


def _divided(
    op: str, a: Value, b: Value, lower: bool, transposed: bool = False, unit: bool = False
) -> Value:
    params = {"lower": lower, "transposed": transposed, "unit": unit}
    return against(op, a, b, lambda x: triangular.triangular_solve.bind([a, x], params)[0])


def _turned_if(op: str, turn: bool, b: Value) -> Value:
    if b.ndim < 2:
        raise ShapeError(f"{op}: the right-hand side must be a matrix, not shape {b.shape}.")
    return m.transposed(b) if turn else b


@matrix_op
def solve_triangular(
    A: TensorLike, B: TensorLike, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The `X` for which `A @ X` is `B`, or unless `left`, `X @ A`. It reads one triangle of `A`.

    As in PyTorch, a zero on the diagonal gives infinities or NaN, and no error.
    """
    op = "solve_triangular"
    a, b = matrices(op, A, B, square=True)
    x = _divided(op, a, _turned_if(op, not left, b), not upper, not left, bool(unitriangular))
    return wrap(_turned_if(op, not left, x))


@matrix_op
def cholesky_solve(input: TensorLike, input2: TensorLike, upper: bool = False) -> Tensor:
    """`solve` for the right-hand side `input`, given the Cholesky factor `input2`."""
    op = "cholesky_solve"
    factor, b = matrices(op, input2, input, square=True)
    factor = m.adjoint(factor) if upper else factor
    return wrap(_divided(op, conjugate(factor), _divided(op, factor, b, True), True, True))


@matrix_op
def cholesky_inverse(input: TensorLike, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor this is."""
    (factor,) = matrices("cholesky_inverse", input, square=True)
    refuse("cholesky_inverse", m.first_place(eq(m.diagonal(factor), 0)), _SINGULAR)
    return cholesky_solve(wrap(m.identity(factor.shape, factor.dtype)), wrap(factor), upper)


def _solve(op: str, a: Value, b: Value, left: bool, checked: bool) -> SolveEx:
    is_vector = left and (b.ndim == 1 or b.shape == a.shape[:-1])
    b, infos = reshaped(b, (*b.shape, 1)) if is_vector else _turned_if(op, not left, b), []

    def solver(sides: Value) -> Value:
        results: Values = triangular.solve.bind([a, sides], {"transposed": not left})
        infos.append(results[1])
        return results[0]

    x = _turned_if(op, not left, against(op, a, b, solver))
    if checked:
        refuse(op, infos[0], _SINGULAR)
    return SolveEx(wrap(reshaped(x, x.shape[:-1]) if is_vector else x), wrap(infos[0]))


@matrix_op
def solve(A: TensorLike, B: TensorLike, *, left: bool = True) -> Tensor:
    """The `X` for which `A @ X` is `B`, or unless `left`, `X @ A`. `B` may hold vectors.

    It raises a LinAlgError if `A` is singular.
    """
    a, b = matrices("solve", A, B, square=True)
    return _solve("solve", a, b, left, True).result


@matrix_op
def solve_ex(
    A: TensorLike, B: TensorLike, *, left: bool = True, check_errors: bool = False
) -> SolveEx:
    """`solve` with a status in the place of an error."""
    a, b = matrices("solve_ex", A, B, square=True)
    return _solve("solve_ex", a, b, left, check_errors)


def inverted(op: str, A: TensorLike, checked: bool) -> InvEx:
    """The inverse, for any op."""
    (a,) = matrices(op, A, square=True)
    return InvEx(*_solve(op, a, m.identity(a.shape, a.dtype), True, checked))


@matrix_op
def inv(A: TensorLike) -> Tensor:
    """The inverse. It raises a LinAlgError if `A` is singular. `solve` is quicker and exacter."""
    return inverted("inv", A, True).inverse


@matrix_op
def inv_ex(A: TensorLike, *, check_errors: bool = False) -> InvEx:
    """`inv` with a status in the place of an error."""
    return inverted("inv_ex", A, check_errors)


def _lu_factor(op: str, A: TensorLike, pivot: bool, checked: bool) -> LuFactorEx:
    one_of(op, "pivot", pivot, (True,))
    packed, pivots = triangular.lu.bind(matrices(op, A), {})
    info = m.first_place(eq(m.diagonal(packed), 0))
    if checked:
        refuse(op, info, _SINGULAR)
    return LuFactorEx(wrap(packed), wrap(pivots + 1), wrap(info))


@matrix_op
def lu_factor(A: TensorLike, *, pivot: bool = True) -> LuFactor:
    """The factors for `lu_solve`. It raises a LinAlgError if a pivot is 0."""
    return LuFactor(*_lu_factor("lu_factor", A, pivot, True)[:2])


@matrix_op
def lu_factor_ex(A: TensorLike, *, pivot: bool = True, check_errors: bool = False) -> LuFactorEx:
    """`lu_factor` with a status in the place of an error."""
    return _lu_factor("lu_factor_ex", A, pivot, check_errors)


def _pivots(op: str, packed: Value, given: TensorLike) -> Value:
    """Users' pivots as the primitives take them."""
    check_kind(op, pivots := value_of(op, given), "i")
    if pivots.shape != (shape := (*packed.shape[:-2], sym_min(*packed.shape[-2:]))):
        raise ShapeError(f"{op}: the pivots must have the shape {shape}, not {pivots.shape}.")
    outside = (pivots < 1) | (pivots > size_as(packed.shape[-2], pivots.dtype))
    refuse_value(outside, f"{op}: pivots are rows that count from 1, as lu_factor gives them.")
    return to_dtype(pivots, dtypes.int32) - 1


@matrix_op
def lu_unpack(
    LU_data: TensorLike,
    LU_pivots: TensorLike,
    unpack_data: bool = True,
    unpack_pivots: bool = True,
) -> Plu:
    """The results of `lu_factor` as those of `lu`. What is not to be unpacked is empty."""
    (packed,) = matrices("lu_unpack", LU_data)
    (*stack, rows, columns), k = packed.shape, sym_min(*packed.shape[-2:])
    p = low = up = full((0,), 0, packed.dtype)
    if unpack_pivots:
        order = triangular.row_order(_pivots("lu_unpack", packed, LU_pivots), size=rows)
        square = (*stack, rows, rows)
        p = to_dtype(eq(m.per_column(order, square), positions(square, len(stack))), packed.dtype)
    if unpack_data:
        low = m.triangle(m.corner(packed, rows, k), True, strict=True)
        low += m.identity(low.shape, low.dtype)
        up = m.triangle(m.corner(packed, k, columns), False)
    return Plu(wrap(p), wrap(low), wrap(up))


@matrix_op
def lu(A: TensorLike, *, pivot: bool = True) -> Plu:
    """A permutation, a lower triangle with ones on its diagonal, and an upper triangle."""
    return lu_unpack(*_lu_factor("lu", A, pivot, False)[:2])


@matrix_op
def lu_solve(
    LU: TensorLike, pivots: TensorLike, B: TensorLike, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve`, given the results of `lu_factor`. With `adjoint`, it is for `A.mH`."""
    op = "lu_solve"
    packed, b = matrices(op, LU, B, square=True)
    swaps, flipped = _pivots(op, packed, pivots), bool(left) == bool(adjoint)
    packed, b = conjugate(packed) if adjoint else packed, _turned_if(op, not left, b)
    x = against(op, packed, b, lambda sides: triangular.lu_solved(packed, swaps, sides, flipped))
    return wrap(_turned_if(op, not left, x))


@matrix_op
def qr(A: TensorLike, mode: str = "reduced") -> Qr:
    """Orthonormal columns and an upper triangle. "complete" makes `Q` square, and "r" empty."""
    one_of("qr", "mode", mode, ("reduced", "complete", "r"))
    q, r = triangular.qr.bind(matrices("qr", A), {"full": mode == "complete"})
    return Qr(wrap(full((0,), 0, q.dtype) if mode == "r" else q), wrap(r))


@matrix_op
def householder_product(A: TensorLike, tau: TensorLike) -> Tensor:
    """The first columns of the product of the reflections that LAPACK keeps below a diagonal."""
    op = "householder_product"
    a, taus = matrices(op, A, tau)
    is_stacked_alike = taus.shape and taus.shape[:-1] == a.shape[:-2]
    if not (is_stacked_alike and taus.shape[-1] <= a.shape[-1] <= a.shape[-2]):
        raise ShapeError(
            f"{op}: needs no more factors than columns, nor columns than rows, in stacks of one "
            f"shape, but the shapes are {a.shape} and {taus.shape}."
        )
    count, start = taus.shape[-1], m.identity(a.shape, a.dtype)
    vectors = narrow(m.triangle(a, True, strict=True) + start, a.ndim - 1, 0, count)
    rows = [move_axis(x, x.ndim - 1, 0) for x in (vectors, taus)]

    def step(carry: list[Value], row: list[Value]) -> tuple[Values, Values]:
        return [triangular.reflected(*carry, *row)], []

    return wrap(scan_over(step, [start], rows, count, reverse=True)[0][0])


def _expanded(a: Value, rows: list[int], columns: list[int]) -> Value:
    """A minor, by cofactors."""
    if not rows:
        return full(a.shape[:-2], 1, a.dtype)
    row, terms = narrow(a, a.ndim - 2, rows[0], 1), []
    for i, j in enumerate(columns):
        element = reshaped(narrow(row, a.ndim - 1, j, 1), a.shape[:-2])
        term = element * _expanded(a, rows[1:], columns[:i] + columns[i + 1 :])
        terms.append(-term if i % 2 else term)
    return sum(terms[1:], terms[0])


@matrix_op
def det(A: TensorLike) -> Tensor:
    """The determinant."""
    (a,) = matrices("det", A, square=True)
    if isinstance(n := a.shape[-1], int) and n <= 3:
        return wrap(_expanded(a, list(range(n)), list(range(n))))
    return wrap(functions.determinant.bind([a], {})[0])


@matrix_op
def slogdet(A: TensorLike) -> SignAndLog:
    """The sign of the determinant and the logarithm of its size, which cannot overflow."""
    results = functions.log_determinant.bind(matrices("slogdet", A, square=True), {})
    return SignAndLog(*map(wrap, results))

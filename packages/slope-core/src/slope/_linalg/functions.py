"""Functions of matrices that are made of the factorisations, but have better derivatives.

No backend sees them: each is its decomposition.
"""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Flags, Params, Tangents, Values
from slope._base.values import Value
from slope._control.loops import repeat_while
from slope._linalg.families import OfMatrices
from slope._linalg.matrices import (
    adjoint,
    corner,
    diagonal,
    epsilon,
    identity,
    last_max,
    last_sum,
    matmul,
    nonzero,
    per_column,
    per_matrix,
    real_part,
    rows_at,
    scaled,
    symmetrised,
    transposed,
    triangle,
)
from slope._linalg.spectral import eigh, svd
from slope._linalg.triangular import inverted, lu, row_order, solved
from slope._primitives import elementwise as p
from slope._primitives.elementwise import eq, ne, select, to_dtype
from slope._primitives.markers import stop_gradient
from slope._primitives.reductions import any_true, reduce_prod
from slope._primitives.shape import concatenate, narrow, or_zeros, positions


def _inverse(a: Value) -> Value:
    return solved(a, identity(a.shape, a.dtype))


def _pivots_and_parity(a: Value) -> tuple[Value, Value]:
    packed, swaps = lu.bind([a], {})
    moved = to_dtype(ne(swaps, positions(swaps.shape, swaps.ndim - 1, swaps.dtype)), swaps.dtype)
    return diagonal(packed), to_dtype(1 - (last_sum(moved) & 1) * 2, a.dtype)


def _determinant(a: Value) -> Values:
    pivots, parity = _pivots_and_parity(a)
    return [reduce_prod(pivots, axes=(a.ndim - 2,)) * parity]


def _nudged(a: Value) -> Value:
    """`a`, or if it is singular, a matrix so near it that half of their adjugates' digits agree."""
    fixed = stop_gradient(a)
    packed, swaps = lu.bind([fixed], {})
    step = nonzero(last_max(abs(fixed), 2)) * epsilon(a.dtype) ** 0.5
    added = select(eq(diagonal(packed), 0), per_matrix(step, a.shape[:-1]), 0)
    low = triangle(packed, True, strict=True) + identity(a.shape, a.dtype)
    back = inverted(row_order(swaps, size=a.shape[-1]))
    return a + rows_at(scaled(low, per_column(added, a.shape)), back)


class Determinant(OfMatrices):
    """Its derivative holds at singular matrices too."""

    square = True

    def result_types(self, a: Value) -> Any:
        return [(a.shape[:-2], a.dtype)]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        regular = _nudged(a)
        adjugate = _inverse(regular) * per_matrix(self.bind([regular], {})[0], a.shape)
        return [last_sum(transposed(adjugate) * da, 2)]


def _log_determinant(a: Value) -> Values:
    pivots, parity = _pivots_and_parity(a)
    sign = reduce_prod(p.sign(pivots), axes=(a.ndim - 2,)) * parity
    return [sign, last_sum(p.log(abs(pivots)))]


class LogDeterminant(OfMatrices):
    """The sign of the determinant, and the logarithm of its size."""

    square = True

    def result_types(self, a: Value) -> Any:
        return [(a.shape[:-2], a.dtype), (a.shape[:-2], dtypes.real_part(a.dtype))]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        change = last_sum(transposed(_inverse(a)) * da, 2)
        return [outs[0] * (change - to_dtype(real_part(change), a.dtype)), real_part(change)]


def above_cut(sizes: Value, atol: Value, rtol: Value) -> Value:
    """Which singular values count towards the rank, given two tolerances for each matrix."""
    return sizes > per_matrix(p.maximum(atol, rtol * last_max(sizes)), sizes.shape)


def _pseudo_inverse(a: Value, atol: Value, rtol: Value, *, hermitian: bool) -> Values:
    if hermitian:
        s, u = eigh.bind([a], {"vectors": True})
        v = u
    else:
        s, u, vh = svd.bind([a], {"full": False, "vectors": True})
        v = adjoint(vh)
    kept = above_cut(abs(s), atol, rtol)
    inverse = select(kept | ne(s, s), 1 / s, 0)
    rank = last_sum(to_dtype(kept, dtypes.int64))
    return [matmul(scaled(v, per_column(inverse, v.shape)), adjoint(u)), rank]


class PseudoInverse(OfMatrices):
    """`pseudo_inverse(a, atol, rtol, hermitian)` gives the rank too, which is taken as constant."""

    def result_types(self, a: Value, atol: Value, rtol: Value, *, hermitian: bool) -> Any:
        return [((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype), (a.shape[:-2], dtypes.int64)]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        x, turned = outs[0], adjoint(symmetrised(da) if params["hermitian"] else da)
        if a.shape[-2] < a.shape[-1]:  # so that the squares below are the small ones
            (change, _) = self.tangents(adjoint(a), [adjoint(x)], turned, params)
            return [change and adjoint(change), None]
        left = matmul(matmul(x, adjoint(x)), turned)
        right = matmul(matmul(turned, adjoint(x)), x)
        inner = matmul(x, adjoint(turned)) + matmul(left, a)
        return [left + right - matmul(inner, x) - matmul(matmul(x, a), right), None]


# Of the numerator of the Padé approximant of degree 13, and the norm up to which that is exact in
# float64. Both are from Higham's "The scaling and squaring method for the matrix exponential
# revisited".
_PADE = [1.0]
for _k in range(13):
    _PADE.append(_PADE[-1] * (13 - _k) / ((26 - _k) * (_k + 1)))
_PADE_NORM = 5.37


def _exponential(a: Value) -> Values:
    norm = last_max(last_sum(abs(a)))
    halvings = select(norm < float("inf"), p.ceil(p.log2(p.maximum(norm / _PADE_NORM, 1))), 0)
    x = scaled(a, per_matrix(p.power(2, -halvings), a.shape))
    powers = [identity(a.shape, a.dtype), matmul(x, x)]
    powers += [fourth := matmul(powers[1], powers[1]), matmul(fourth, powers[1])]

    def polynomial(c: list[float]) -> Value:
        """In the square of `x`."""
        high = powers[1] * c[4] + powers[2] * c[5] + powers[3] * c[6]
        return sum((y * k for y, k in zip(powers, c, strict=False)), matmul(powers[3], high))

    def step(_: Value, left: Value, y: Value) -> Values:
        return [
            any_true(left > 1),
            left - 1,
            select(per_matrix(left > 0, y.shape), matmul(y, y), y),
        ]

    even, odd = polynomial(_PADE[::2]), matmul(x, polynomial(_PADE[1::2]))
    return repeat_while(step, [any_true(halvings > 0), halvings, solved(even - odd, even + odd)])[
        2:
    ]


class Exponential(OfMatrices):
    """Its derivative is a corner of the exponential of a matrix that is twice as large."""

    square = True

    def result_types(self, a: Value) -> Any:
        return [a.spec]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        n, last = a.shape[-1], a.ndim - 1
        size = per_matrix(nonzero(last_max(abs(stop_gradient(da)), 2)), a.shape)
        top = concatenate(a, da / to_dtype(size, a.dtype), axis=last)
        block = concatenate(top, concatenate(or_zeros(None, a), a, axis=last), axis=last - 1)
        return [scaled(narrow(corner(self.bind([block], {})[0], n, 2 * n), last, n, n), size)]

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        return self.bind(args, {}), lambda cts: self.tangents(transposed(args[0]), [], cts[0], {})


determinant = Determinant("slope.determinant", _determinant)
log_determinant = LogDeterminant("slope.log_determinant", _log_determinant)
pseudo_inverse = PseudoInverse("slope.pseudo_inverse", _pseudo_inverse)
exponential = Exponential("slope.matrix_exp", _exponential)

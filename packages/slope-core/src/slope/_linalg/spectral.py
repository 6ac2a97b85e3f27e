"""Eigenvalues and singular values. Operands must be finite. If a method fails, it gives NaN.

With `vectors`, each also gives vectors of length 1, whose signs or phases are arbitrary.
"""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Params, Tangents, Values
from slope._base.sizes import sym_min
from slope._base.values import Value
from slope._linalg.families import Factorisation
from slope._linalg.matrices import (
    adjoint,
    corner,
    diagonal,
    epsilon,
    indices,
    last_max,
    last_sum,
    matmul,
    per_column,
    per_matrix,
    per_row,
    real_part,
    scaled,
    symmetrised,
)
from slope._linalg.triangular import solved
from slope._primitives.elementwise import eq, maximum, minimum, select, sqrt, to_dtype
from slope._primitives.families import in_table
from slope._primitives.markers import stop_gradient
from slope._primitives.shape import concatenate, narrow
from slope.errors import BackendError

_NOISE = 64  # units in the last place of the largest value, within which two count as one


def _pairs(w: Value) -> tuple[Value, Value]:
    """The values down the rows of a square, and along its columns."""
    shape = (*w.shape, w.shape[-1])
    return per_row(w, shape), per_column(w, shape)


def _noise(w: Value, shape: Any) -> Value:
    return per_matrix(last_max(abs(w)), shape) * (_NOISE * epsilon(w.dtype))


def _spread(w: Value, direction: int) -> Value:
    """The values, with those that repeat moved apart by about half of their digits.

    The vectors of a repeated value have no derivative, though a function such as a matrix's square
    root has. It comes from a divided difference, which then takes the place of 0 / 0.
    """
    fixed, eps = stop_gradient(w), epsilon(w.dtype)
    down, along = _pairs(fixed)
    same = abs(along - down) <= minimum(_noise(fixed, down.shape), abs(down) * (eps**0.5 / 2))
    i, j = indices(same.shape)
    count, before = (last_sum(to_dtype(x, abs(fixed).dtype)) for x in (same, same & (j < i)))
    shift = (before - (count - 1) * 0.5) * sqrt(eps / maximum(count, 1)) * abs(fixed)
    return w + to_dtype(shift * direction, w.dtype)


def _inverse_unless(unknown: Value, x: Value) -> Value:
    unknown |= eq(x, 0)
    return select(unknown, 0, 1 / select(unknown, 1, x))


def _over(w: Value, sign: int = -1) -> Value:
    """`1 / (w[j] + sign * w[i])`; but 0 for a divisor of 0, and where both values are noise."""
    down, along = _pairs(w)
    is_noise = maximum(abs(down), abs(along)) <= _noise(w, down.shape)
    return _inverse_unless(is_noise, along + down * sign)


class _Spectrum(Factorisation):
    direction = 1  # in which the values are ordered

    def primals(self, args: Values, params: Params) -> Values:
        w, *vectors = self.bind(args, {**params, "vectors": True})
        return [_spread(w, self.direction) if params["vectors"] else w, *vectors]


class Eigh(_Spectrum):
    """`eigh(a, vectors)` of the Hermitian matrix with the lower triangle of `a`. Values ascend."""

    square = True

    def result_types(self, a: Value, *, vectors: bool) -> Any:
        return [(a.shape[:-1], dtypes.real_part(a.dtype)), *[a.spec] * vectors]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        w, v = outs
        inner = matmul(adjoint(v), matmul(symmetrised(da), v))
        dw = real_part(diagonal(inner))
        return [dw, matmul(v, scaled(inner, _over(w)))] if params["vectors"] else [dw]


class Eig(_Spectrum):
    """`eig(a, vectors)` of any square matrix. Its results are complex."""

    square = True

    def result_types(self, a: Value, *, vectors: bool) -> Any:
        dtype = dtypes.complex_of(a.dtype)
        return [(a.shape[:-1], dtype), *[(a.shape, dtype)] * vectors]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        w, v = outs
        inner = solved(v, matmul(to_dtype(da, v.dtype), v))
        if not params["vectors"]:
            return [diagonal(inner)]
        dv = matmul(v, inner * _over(w))
        growth = real_part(diagonal(matmul(adjoint(v), dv)))
        return [diagonal(inner), dv - scaled(v, per_column(growth, v.shape))]

    def unsupported(self, backend: str) -> BackendError:
        return BackendError(
            f"eig: it needs LAPACK, which the {backend} backend cannot call here. Run it eagerly "
            "or on halide or numpy, export it with numpy, or for a symmetric matrix use eigh."
        )


def _completed(d: Value, basis: Value) -> Value:
    """The tangent of a square basis, from that of its first columns. The rest stay orthogonal."""
    (m, k), last = d.shape[-2:], d.ndim - 1
    if basis.shape[-1] == k:
        return d
    rest = narrow(basis, last, k, m - k)
    return concatenate(d, -matmul(corner(basis, m, k), matmul(adjoint(d), rest)), axis=last)


class Svd(_Spectrum):
    """`svd(a, full, vectors)` gives the values, which descend, then U and the adjoint of V."""

    direction = -1

    def result_types(self, a: Value, *, full: bool, vectors: bool) -> Any:
        *stack, m, n = a.shape
        k = sym_min(m, n)
        sides = [((*stack, m, m if full else k), a.dtype), ((*stack, n if full else k, n), a.dtype)]
        return [((*stack, k), dtypes.real_part(a.dtype)), *sides * vectors]

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        (s, left, right), (m, n) = outs, a.shape[-2:]
        k = s.shape[-1]
        u, v = corner(left, m, k), adjoint(corner(right, k, n))
        inner = matmul(adjoint(u), moved := matmul(da, v))
        if not params["vectors"]:
            return [real_part(diagonal(inner))]
        together = scaled(symmetrised(inner), _over(s))
        apart = scaled(inner - symmetrised(inner), _over(s, 1))
        du, dv = matmul(u, together + apart), matmul(v, together - apart)
        inverse = _inverse_unless(s <= _noise(s, s.shape), s)
        if m != k:
            du += scaled(moved - matmul(u, inner), per_column(inverse, u.shape))
        if n != k:
            outside = matmul(adjoint(da), u) - matmul(v, adjoint(inner))
            dv += scaled(outside, per_column(inverse, v.shape))
        dv = adjoint(_completed(dv, adjoint(right)))
        return [real_part(diagonal(inner)), _completed(du, left), dv]


eigh = Eigh("slope.eigh", in_table)
eig = Eig("slope.eig")
svd = Svd("slope.svd", in_table)

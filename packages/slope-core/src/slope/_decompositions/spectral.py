"""Eigenvalues and singular values by the one-sided method of Jacobi and Hestenes.

It turns pairs of vectors until all are orthogonal. Half of the vectors each meet one of the other
half in a step, as in a round-robin tournament, so every step is a few passes over whole arrays.
"""

from __future__ import annotations

import math

from slope._base import dtypes
from slope._base.dispatch import Values
from slope._base.sizes import numel
from slope._base.values import Literal, Value
from slope._control.loops import repeat_while, scan_over
from slope._linalg import spectral
from slope._linalg.matrices import (
    adjoint,
    corner,
    diagonal,
    epsilon,
    hermitian,
    identity,
    last_max,
    last_sum,
    matmul,
    nonzero,
    per_column,
    per_matrix,
    per_row,
    real_part,
    rows_at,
    scaled,
    squared_size,
    transposed,
)
from slope._linalg.triangular import qr
from slope._primitives import elementwise as p
from slope._primitives.elementwise import conjugate, select, to_dtype
from slope._primitives.reductions import any_true, argsort, reduce_max
from slope._primitives.shape import (
    concatenate,
    full,
    move_axis,
    narrow,
    padded,
    reduce_sum,
    reshaped,
    restore,
)

_MOST_SWEEPS = 60  # about ten are usual


def _turned(top: Value, bottom: Value, length: int) -> tuple[Value, Value, Value]:
    """Pairs of vectors made orthogonal, and the cosine that each had. Axes are (pair, term, stack).

    Only the first `length` terms count. The rest follow along.
    """
    a, b = narrow(top, 1, 0, length), narrow(bottom, 1, 0, length)
    aa, bb, ab = (reduce_sum(x, axes=(1,)) for x in (*map(squared_size, (a, b)), conjugate(a) * b))
    eps = epsilon(top.dtype)
    is_lost = p.minimum(aa, bb) < eps**4  # beside the largest element, which is about 1
    cosine = select(is_lost, 0, abs(ab) / (p.sqrt(aa) * p.sqrt(bb)))
    gap, twice = bb - aa, abs(ab) * 2
    slope = select(cosine > eps / 4, 2 / (abs(gap) + p.hypot(gap, twice)), 0)
    tangent = scaled(ab, select(gap < 0, -slope, slope))
    c = 1 / p.sqrt(squared_size(tangent) + 1)
    c, s = (restore(x, top.shape, (1,)) for x in (to_dtype(c, top.dtype), scaled(tangent, c)))
    return c * top - conjugate(s) * bottom, s * top + c * bottom, cosine


def _orthogonalised(rows: Value, length: int) -> Value:
    """Rows that span the same space and are orthogonal in their first `length` terms, or NaN."""
    *stack, n, width = rows.shape
    half, count = (int(n) + 1) // 2, numel(stack)
    flat = move_axis(padded(reshaped(rows, (count, n, width)), [(0, n % 2), (0, 0)]), 0, 2)
    calm = full((count,), 0, dtypes.real_part(rows.dtype))
    tolerance = 2 * math.sqrt(length) * epsilon(rows.dtype)

    def one_round(carry: list[Value], _: list[Value]) -> tuple[Values, Values]:
        top, bottom, cosine = _turned(carry[0], carry[1], length)
        if half > 1:  # the first stays, and the others move on by one seat
            first, last = narrow(bottom, 0, 0, 1), narrow(top, 0, half - 1, 1)
            top = concatenate(narrow(top, 0, 0, 1), first, narrow(top, 0, 1, half - 2), axis=0)
            bottom = concatenate(narrow(bottom, 0, 1, half - 1), last, axis=0)
        return [top, bottom, p.maximum(carry[2], reduce_max(cosine, axes=(0,)))], []

    def sweep(_: Value, done: Value, top: Value, bottom: Value, worst: Value) -> Values:
        top, bottom, worst = scan_over(one_round, [top, bottom, calm], [], 2 * half - 1)[0]
        return [any_true(worst > tolerance) & (done < _MOST_SWEEPS), done + 1, top, bottom, worst]

    start = [Literal(True, dtypes.bool_), Literal(1, dtypes.int32)]
    *_, top, bottom, worst = repeat_while(
        sweep, [*start, narrow(flat, 0, 0, half), narrow(flat, 0, half, half), calm]
    )
    out = reshaped(move_axis(narrow(concatenate(top, bottom, axis=0), 0, 0, n), 2, 0), rows.shape)
    return select(per_matrix(reshaped(worst, stack) > 8 * tolerance, out.shape), math.nan, out)


def _normalised(a: Value) -> tuple[Value, Value]:
    """Matrices whose largest element has the size 1, and what each was divided by."""
    scale = nonzero(last_max(abs(a), 2))
    return a / to_dtype(per_matrix(scale, a.shape), a.dtype), scale


def eigh(a: Value, *, vectors: bool) -> Values:
    (a, scale), n = _normalised(hermitian(a)), int(a.shape[-1])
    # With this shift it is positive definite, so its singular vectors are its eigenvectors.
    bound = p.minimum(last_max(last_sum(abs(a))), p.sqrt(last_sum(squared_size(a), 2)))
    shift = scaled(identity(a.shape, a.dtype), per_matrix(nonzero(bound) * 1.125, a.shape))
    rows = _orthogonalised(transposed(a + shift), n)
    rows = scaled(rows, per_row(1 / p.sqrt(last_sum(squared_size(rows))), rows.shape))
    w = real_part(last_sum(matmul(conjugate(rows), a) * rows))
    order = argsort(w, count=n, descending=False)
    w = rows_at(w, order) * per_matrix(scale, w.shape)
    return [w, transposed(rows_at(rows, order))] if vectors else [w]


def svd(a: Value, *, full: bool, vectors: bool) -> Values:
    *stack, m, n = a.shape
    if m < n:
        s, *sides = spectral.svd.bind([adjoint(a)], {"full": full, "vectors": vectors})
        return [s, *map(adjoint, reversed(sides))]
    (a, scale), last = _normalised(a), a.ndim - 1
    rows = transposed(a)
    if vectors:
        rows = concatenate(rows, identity((*stack, n, n), a.dtype), axis=last)
    rows = _orthogonalised(rows, int(m))
    s = p.sqrt(last_sum(squared_size(narrow(rows, last, 0, m))))
    order = argsort(s, count=n, descending=True)
    s = rows_at(s, order) * per_matrix(scale, s.shape)
    if not vectors:
        return [s]
    # The columns are orthogonal already. This gives them length 1, and replaces those of length 0.
    rows = rows_at(rows, order)
    u, r = qr.bind([transposed(corner(rows, n, m))], {"full": full})
    signs = padded(nonzero(p.sign(diagonal(r))), [(0, u.shape[-1] - n)], fill=1)
    return [s, u * per_column(signs, u.shape), conjugate(narrow(rows, last, m, n))]

"""The kernels of linear algebra and of Fourier transforms. Like `kernels`, they need only NumPy.

NumPy's LAPACK serves where it is exposed. It raises if any matrix of a stack fails, and then the
recursions below find out which.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

# fmt: off
__all__ = [
    "cholesky", "eig", "eigh", "fft", "irfft", "lu", "qr", "rfft", "row_order", "solve", "svd",
    "triangular_solve",
]
# fmt: on

Array = Any


def fft(x: Array, axis: int, inverse: bool) -> Array:
    """The transform, not divided by its length."""
    return np.fft.ifft(x, axis=axis, norm="forward") if inverse else np.fft.fft(x, axis=axis)


def rfft(x: Array, axis: int) -> Array:
    """The first half of the transform of real numbers."""
    return np.fft.rfft(x, axis=axis)


def irfft(x: Array, axis: int, length: int) -> Array:
    """The inverse of `rfft`, times the length."""
    return np.fft.irfft(x, length, axis, norm="forward")


def _substitute(a: Array, b: Array, unit: bool) -> None:
    """Divide `b` in place by a lower triangle, in halves so that products do most of the work."""
    if half := a.shape[-1] // 2:
        _substitute(a[..., :half, :half], b[..., :half, :], unit)
        b[..., half:, :] -= a[..., half:, :half] @ b[..., :half, :]
        _substitute(a[..., half:, half:], b[..., half:, :], unit)
    elif not unit:
        b /= a


def triangular_solve(a: Array, b: Array, lower: bool, transposed: bool, unit: bool) -> list[Array]:
    """The solution, from one triangle of `a`."""
    a, step = a.mT if transposed else a, 1 if lower != transposed else -1
    x = np.array(b[..., ::step, :], order="C")
    _substitute(a if step > 0 else np.ascontiguousarray(a[..., ::-1, ::-1]), x, unit)
    return [x[..., ::step, :]]


def _eliminate(a: Array, pivots: Array, start: int, stop: int) -> None:
    """Factor some columns of each of a flat stack in place. Whole rows are exchanged."""
    if stop - start > 1:
        middle = (start + stop) // 2
        left, right = slice(start, middle), slice(middle, stop)
        _eliminate(a, pivots, start, middle)
        _substitute(a[:, left, left], a[:, left, right], unit=True)
        a[:, middle:, right] -= a[:, middle:, left] @ a[:, left, right]
        _eliminate(a, pivots, middle, stop)
        return
    column, each = a[:, start:, start], np.arange(len(a))
    pivots[:, start] = at = start + (abs(column.real) + abs(column.imag)).argmax(1)
    a[each, at], a[:, start] = a[:, start].copy(), a[each, at]
    column[:, 1:] /= np.where(column[:, :1] == 0, 1, column[:, :1])


def lu(a: Array) -> list[Array]:
    """Both factors in one matrix, and the pivots."""
    *stack, m, n = a.shape
    packed, k = np.array(a, order="C").reshape(-1, m, n), min(m, n)
    pivots = np.empty((len(packed), k), np.int32)
    _eliminate(packed, pivots, 0, k)
    _substitute(packed[:, :k, :k], packed[:, :k, k:], unit=True)
    return [packed.reshape(a.shape), pivots.reshape(*stack, k)]


def row_order(pivots: Array, size: int) -> Array:
    """The rows in the order that these exchanges leave."""
    order = np.broadcast_to(np.arange(size), (*pivots.shape[:-1], size)).copy()
    if order.size:
        flat = order.reshape(-1, size)
        each = np.arange(len(flat))
        for j, at in enumerate(pivots.reshape(len(flat), -1).T.clip(0, size - 1)):
            flat[each, at], flat[:, j] = flat[:, j].copy(), flat[each, at]
    return order


def solve(a: Array, b: Array, transposed: bool) -> list[Array]:
    """The solution, and the place of the first zero pivot."""
    a = a.mT if transposed else a
    with contextlib.suppress(np.linalg.LinAlgError):
        if b.size:
            return [np.linalg.solve(a, b), np.zeros(a.shape[:-2], np.int32)]
    packed, pivots = lu(a)
    x = np.take_along_axis(b, row_order(pivots, a.shape[-1])[..., None], -2)
    _substitute(packed, x, unit=True)
    zeros = np.linalg.diagonal(packed) == 0
    info = np.where(zeros.any(-1), zeros.argmax(-1) + 1, 0).astype(np.int32)
    return [*triangular_solve(packed, x, False, False, False), info]


def _factor(a: Array) -> None:
    """Cholesky's factor in place, with arbitrary numbers above it."""
    if half := a.shape[-1] // 2:
        below = a[..., half:, :half]
        _factor(a[..., :half, :half])
        _substitute(a[..., :half, :half].conj(), below.mT, unit=False)
        a[..., half:, half:] -= below @ below.mT.conj()
        _factor(a[..., half:, half:])
    else:
        a[...] = np.sqrt(a.real)


def cholesky(a: Array) -> list[Array]:
    """The lower factor."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return [np.linalg.cholesky(a)]
    _factor(factor := np.array(a, order="C"))
    return [np.tril(factor)]


def qr(a: Array, full: bool) -> list[Array]:
    """Q and R."""
    return list(np.linalg.qr(a, "complete" if full else "reduced"))


def eigh(a: Array, vectors: bool) -> list[Array]:
    """The eigenvalues of a Hermitian matrix, and perhaps its vectors."""
    return list(np.linalg.eigh(a)) if vectors else [np.linalg.eigvalsh(a)]


def eig(a: Array, vectors: bool) -> list[Array]:
    """The complex eigenvalues, and perhaps the vectors."""
    found = np.linalg.eig(a) if vectors else [np.linalg.eigvals(a)]
    return [x.astype(np.promote_types(a.dtype, np.complex64), copy=False) for x in found]


def svd(a: Array, full: bool, vectors: bool) -> list[Array]:
    """The singular values, and perhaps U and the adjoint of V."""
    if not vectors:
        return [np.linalg.svdvals(a)]
    u, s, vh = np.linalg.svd(a, full)
    return [s, u, vh]

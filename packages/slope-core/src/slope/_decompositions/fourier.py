"""Fourier transforms as small matrix products, which take O(n log n) at any length."""

from __future__ import annotations

import math

from slope._base import dtypes
from slope._base.dtypes import DType
from slope._base.sizes import Extent
from slope._base.values import Value
from slope._primitives import elementwise as p
from slope._primitives import fourier
from slope._primitives.elementwise import select, to_dtype
from slope._primitives.products import dot_general
from slope._primitives.shape import (
    broadcast,
    concatenate,
    flip,
    iota,
    move_axis,
    narrow,
    padded,
    positions,
    reshaped,
)

_LONGEST_PRODUCT = 32  # a longer transform is split,
_LONGEST_PRIME = 128  # and a longer one that cannot be becomes a convolution


def _roots(k: Value, n: int, sign: int, dtype: DType) -> Value:
    """`exp(sign * 2 pi i k / n)`. The integers are reduced first, so no angle loses digits."""
    k -= k / n * n
    angle = to_dtype(select(k * 2 > n, k - n, k), dtypes.real_part(dtype)) * (2 * math.pi / n)
    return p.make_complex(p.cos(angle), p.sin(angle) * sign)


def _table(rows: int, columns: int, n: int, sign: int, dtype: DType) -> Value:
    return _roots(positions((rows, columns), 0) * positions((rows, columns), 1), n, sign, dtype)


def _times(x: Value, factors: Value) -> Value:
    """`x` times factors that have the shape of its last axes."""
    return x * broadcast(factors, shape=x.shape, axes=tuple(range(x.ndim - factors.ndim, x.ndim)))


def _along_last(x: Value, sign: int) -> Value:
    *stack, n = x.shape
    n, last = int(n), len(stack)
    factors = [k for k in range(2, math.isqrt(n) + 1) if n % k == 0]
    if n <= _LONGEST_PRODUCT or (n <= _LONGEST_PRIME and not factors):
        matrix = _table(n, n, n, sign, x.dtype)
        return dot_general(x, matrix, contract=((last,), (0,)), batch=((), ()))
    if not factors:
        return _as_convolution(x, n, sign)
    # Cooley and Tukey: transform the columns of a matrix, turn each element, and then do the rows.
    a = max(k for k in factors if k <= max(_LONGEST_PRODUCT, factors[0]))
    columns = _along_last(move_axis(reshaped(x, (*stack, a, n // a)), last, last + 1), sign)
    turned = _times(columns, _table(n // a, a, n, sign, x.dtype))
    rows = _along_last(move_axis(turned, last, last + 1), sign)
    return reshaped(move_axis(rows, last, last + 1), x.shape)


def _as_convolution(x: Value, n: int, sign: int) -> Value:
    """Bluestein's method."""
    size, k = 1 << (2 * n - 2).bit_length(), iota(size=n, dtype=dtypes.int64)
    chirp = _roots(k * k, 2 * n, sign, x.dtype)
    mirrored = flip(narrow(chirp, 0, 1, n - 1), axes=(0,))
    kernel = p.conj(concatenate(padded(chirp, [(0, size - 2 * n + 1)]), mirrored, axis=0))
    spectrum = _along_last(padded(_times(x, chirp), [(0, size - n)]), -1)
    convolved = _along_last(_times(spectrum, _along_last(kernel, -1)), 1)
    return _times(narrow(convolved, x.ndim - 1, 0, n), chirp * (1 / size))


def fft(x: Value, *, axis: int, inverse: bool) -> Value:
    last = x.ndim - 1
    return move_axis(_along_last(move_axis(x, axis, last), 1 if inverse else -1), last, axis)


def rfft(x: Value, *, axis: int) -> Value:
    whole = fourier.fft(to_dtype(x, dtypes.complex_of(x.dtype)), axis=axis, inverse=False)
    return narrow(whole, axis, 0, x.shape[axis] // 2 + 1)


def irfft(x: Value, *, axis: int, length: Extent) -> Value:
    return p.real(fourier.fft(fourier.mirrored(x, axis, length), axis=axis, inverse=True))

"""The trigonometric functions and their inverses, accurate for arguments of any size."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from slope._base import dtypes
from slope._base.dtypes import int32, uint32, uint64
from slope._base.values import Literal, Value
from slope._decompositions.floats import (
    bias,
    fit,
    horner,
    is_nan,
    is_negative,
    pick,
    series,
    to_bits,
    widened,
    with_sign_of,
)
from slope._primitives import elementwise as p
from slope._primitives.elementwise import eq, ne, select, to_dtype

# What follows the leading terms of each series, in the square of the argument.
_SIN_TAIL = series(lambda n: Fraction((-1) ** (n + 1), math.factorial(2 * n + 3)))
_COS_TAIL = series(lambda n: Fraction((-1) ** (n + 1), math.factorial(2 * n + 2)))
_ATAN_TAIL = series(lambda n: Fraction((-1) ** (n + 1), 2 * n + 3), terms=60)


@functools.cache
def _two_over_pi(bits: int) -> int:
    """2 / π times 2 ** bits, from π / 4 = 4 atan(1/5) - atan(1/239)."""
    one = 1 << (bits + 64)

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(bits // 4))

    result: int = (one << bits) // (2 * (4 * arccot(5) - arccot(239)))
    return result


def _window(offset: Value, table: list[int], count: int, reach: int) -> list[Value]:
    """`count` 32-bit words of a table of words, from a bit `offset` that is at most `reach`."""
    words: list[Value] = [Literal(word, uint32) for word in table]
    for level in reversed(range((reach // 32).bit_length())):
        skip, far = 1 << level, ne(offset & (32 << level), 0)
        words = [
            select(far, words[i + skip], words[i]) if i + skip < len(words) else words[i]
            for i in range(min(count + skip, len(words)))
        ]
    shift = offset & 31
    return [(words[i] << shift) | (words[i + 1] >> 1 >> (31 - shift)) for i in range(count)]


def _quarter_turns(size: Value) -> tuple[Value, Value]:
    """A uint32 q and a float r within π/4 of 0 such that `size` is q π/2 + r, modulo 2π.

    The significand, as an integer, is multiplied by just those bits of 2/π that decide the
    product modulo 4 (the method of Payne and Hanek). That is exact for every finite float.
    """
    dtype, count = size.dtype, pick(size, 3, 6)
    fraction, reach = dtypes.fraction_bits(dtype), bias(dtype) + 2
    bits = to_bits(p.maximum(size, 0.5))
    # For 0.5, the window begins this many bits above the binary point of 2/π.
    lead, length = fraction + 3, reach // 32 + count + 1
    digits = _two_over_pi(32 * length - lead)
    table = [digits >> (32 * i) & 0xFFFFFFFF for i in reversed(range(length))]
    offset = to_dtype((bits >> fraction) - (bias(dtype) - 1), uint32)
    window = [to_dtype(word, uint64) for word in reversed(_window(offset, table, count, reach))]

    significand = (bits & (2**fraction - 1)) | 2**fraction
    limbs: list[Value] = [Literal(0, uint64)] * count  # the product, lowest word first
    for i in range(dtype.bits // 32):
        factor = to_dtype(to_dtype(significand >> 32 * i, uint32), uint64)
        carry: Value = Literal(0, uint64)
        for j in range(count - i):
            carry = (carry >> 32) + window[j] * factor + limbs[i + j]
            limbs[i + j] = carry & 0xFFFFFFFF
    words = [to_dtype(limb, uint32) for limb in limbs]

    # The top two bits count quarter turns. Past half of one, round up and measure backwards.
    backwards = to_dtype(words[-1] << 2, int32) >> 31
    turns = (words[-1] + 2**29) >> 30
    pieces = [word ^ to_dtype(backwards, uint32) for word in words]
    pieces[-1] &= 2**30 - 1
    total: Value = Literal(0, dtype)
    for piece in pieces:
        # Signed conversions are the fast ones, so the last bit is converted apart.
        upper, last = (to_dtype(to_dtype(part, int32), dtype) for part in (piece >> 1, piece & 1))
        total = upper * 2 + (last + total * 2.0**-32)
    r = total * (math.pi / 2 * 2.0**-30)
    near = size < math.pi / 4
    # Adding 0 * size makes the result NaN for an argument that is not finite.
    return select(near, 0, turns), select(near, size, select(backwards < 0, -r, r) + size * 0)


def _sin_and_cos(x: Value) -> tuple[Value, Value, Value]:
    turns, r = _quarter_turns(abs(x))
    square = r * r
    sine = r + r * square * horner(square, fit(_SIN_TAIL, 0, 0.62, pick(x, 3, 7)))
    return turns, sine, square * horner(square, fit(_COS_TAIL, 0, 0.62, pick(x, 4, 7))) + 1


def _turned(turns: Value, sine: Value, cosine: Value) -> Value:
    value = select(eq(turns & 1, 0), sine, cosine)
    return select(eq(turns & 2, 0), value, -value)


@widened
def sin(x: Value) -> Value:
    return with_sign_of(_turned(*_sin_and_cos(x)), x)


@widened
def cos(x: Value) -> Value:
    turns, sine, cosine = _sin_and_cos(x)
    return _turned(turns + 1, sine, cosine)


@widened
def tan(x: Value) -> Value:
    turns, sine, cosine = _sin_and_cos(x)
    even = eq(turns & 1, 0)
    return with_sign_of(select(even, sine, -cosine) / select(even, cosine, sine), x)


@widened
def atan2(y: Value, x: Value) -> Value:
    low, high = p.minimum(abs(y), abs(x)), p.maximum(abs(y), abs(x))
    ratio = select(eq(high, 0), 0, select(eq(low, high), 1, low / high))
    upper = ratio > math.tan(math.pi / 8)
    t = select(upper, (ratio - 1) / (ratio + 1), ratio)
    angle = t + t * (t * t) * horner(t * t, fit(_ATAN_TAIL, 0, 0.172, pick(x, 5, 11)))
    angle = select(upper, angle + math.pi / 4, angle)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = select(is_negative(x), math.pi - angle, angle)
    return select(is_nan(x) | is_nan(y), math.nan, with_sign_of(angle, y))


@widened
def atan(x: Value) -> Value:
    return p.atan2(x, 1)


@widened
def asin(x: Value) -> Value:
    return p.atan2(x, p.sqrt((1 - x) * (1 + x)))


@widened
def acos(x: Value) -> Value:
    return p.atan2(p.sqrt((1 - x) * (1 + x)), x)

"""The exponential and logarithm families, to a few units in the last place."""

from __future__ import annotations

import math
from decimal import Context, Decimal
from fractions import Fraction

from slope._base import dtypes
from slope._base.values import Literal, Value
from slope._decompositions.floats import (
    bias,
    exact_product,
    exact_sum,
    fit,
    from_bits,
    horner,
    is_infinite,
    is_negative,
    leading_half,
    pick,
    series,
    to_bits,
    two_to_the,
    widened,
    with_sign_of,
)
from slope._primitives import elementwise as p
from slope._primitives.elementwise import clamped, eq, ne, select, to_dtype

_LN2, _LN10 = (Fraction(Decimal(n).ln(Context(prec=40))) for n in (2, 10))

_EXP_TAIL = series(lambda n: Fraction(1, math.factorial(n + 2)))  # (e^r - 1 - r) / r^2
_LOG_TAIL = series(lambda n: Fraction(2, 2 * n + 3))  # (2 atanh(s) - 2s) / s^3, in s^2
_LOG_FAR_TAIL = series(lambda n: Fraction(2, 2 * n + 5))  # the same without its first term
# erf(x) / x - 1, in x^2
_ERF_NEAR = series(
    lambda n: (
        Fraction(2 / math.sqrt(math.pi)) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) - (n == 0)
    )
)


def _parts(constant: Fraction, x: Value) -> tuple[float, float]:
    """A constant below 1 as a short float, whose product with an exponent is exact, and a rest."""
    scale = 2 ** pick(x, 14, 40)
    head = Fraction(round(constant * scale), scale)
    return float(head), float(constant - head)


def _reduced(x: Value, extra: Value | None = None) -> tuple[Value, Value]:
    """Integers n and small floats q such that exp(x + extra) is 2^n (1 + q)."""
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    shifter = Literal(1.5 * 2 ** dtypes.fraction_bits(x.dtype), x.dtype)
    shifted = x * float(1 / _LN2) + shifter
    n, (head, rest) = shifted - shifter, _parts(_LN2, x)
    r = (x - n * head) - (n * rest if extra is None else n * rest - extra)
    tail = horner(r, fit(_EXP_TAIL, -0.35, 0.35, pick(x, 5, 11)))
    return to_bits(shifted) - to_bits(shifter), r + r * r * tail


def _exp(x: Value, extra: Value | None = None) -> Value:
    n, q = _reduced(clamped(x, *pick(x, (-105, 90), (-750, 711))), extra)
    # Scaling in two steps reaches both the subnormals and the largest floats.
    return (q + 1) * two_to_the(n >> 1) * two_to_the(n - (n >> 1))


exp = widened(_exp)


@widened
def expm1(x: Value) -> Value:
    n, q = _reduced(clamped(x, -40, pick(x, 89, 710)))
    half = two_to_the(n - 1)
    return select(eq(n, 0), select(eq(x, 0), x, q), (half * q + (half - 0.5)) * 2)


def _split(x: Value) -> tuple[Value, Value]:
    """Floats k and f such that a positive x is 2^k (1 + f), with 1 + f between √½ and √2."""
    fraction = dtypes.fraction_bits(x.dtype)
    subnormal = x < 2.0 ** (1 - bias(x.dtype))
    bits = to_bits(select(subnormal, x * 2.0**fraction, x))
    k = (bits - to_bits(Literal(math.sqrt(0.5), x.dtype))) >> fraction
    exponent = to_dtype(to_dtype(k, dtypes.int32), x.dtype)
    return select(subnormal, exponent - fraction, exponent), from_bits(bits - (k << fraction)) - 1


def _shortfall(f: Value) -> Value:
    """f - log(1 + f), from log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    s = f / (f + 2)
    return s * (f - s * s * horner(s * s, fit(_LOG_TAIL, 0, 0.03, pick(f, 3, 7))))


def _log_edges(x: Value, result: Value) -> Value:
    edge = select(eq(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, edge)


@widened
def log(x: Value) -> Value:
    (k, f), (head, rest) = _split(x), _parts(_LN2, x)
    return _log_edges(x, k * head + (f - (_shortfall(f) - k * rest)))


@widened
def log2(x: Value) -> Value:
    k, f = _split(x)
    return _log_edges(x, k + (f - _shortfall(f)) * float(1 / _LN2))


@widened
def log10(x: Value) -> Value:
    # In extra precision, so that powers of ten give whole numbers.
    wide = to_dtype(x, dtypes.float64)
    if x.dtype is dtypes.float32:
        return to_dtype(p.log(wide) * float(1 / _LN10), x.dtype)
    (high, low), scale = _long_log(x), Literal(float(1 / _LN10), x.dtype)
    head, rest = exact_product(high, scale)
    missing = float(1 / _LN10 - Fraction(scale.number))
    return _log_edges(x, head + (rest + (low * scale + high * missing)))


@widened
def log1p(x: Value) -> Value:
    u = x + 1
    lost = (x - (u - 1)) / u  # what rounding took from 1 + x
    return select(eq(u, 1), x, p.log(u) + select((u > 0) & (u < math.inf), lost, 0))


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive float64, as the sum of two floats, to about 64 bits."""
    (k, f), (ln2_head, ln2_rest) = _split(x), _parts(_LN2, x)
    # s = f / (2 + f) is a + b, where a has so few bits that its cube is exact.
    s = f / (f + 2)
    a, f1 = from_bits(to_bits(s) & -(1 << 36)), leading_half(f)
    b = (((f - a * 2) - a * f1) - a * (f - f1)) / (f + 2)
    cube, two_thirds = a * a * a, Literal(2 / 3, x.dtype)
    third, third_rest = exact_product(cube, two_thirds)
    small = third_rest + cube * float(Fraction(2, 3) - Fraction(2 / 3))
    small += b * (a * s + b * b / 3) * 2
    small += s * s * s * s * s * horner(s * s, fit(_LOG_FAR_TAIL, 0, 0.03, 8))
    high, low = a * 2, small + k * ln2_rest
    for term in (b * 2, third, k * ln2_head):
        high, error = exact_sum(high, term)
        low += error
    return exact_sum(high, low)


def _integer_pow(x: Value, y: Value) -> Value:
    # 1 / x ** n truncates to 0, except for 1 and -1, whose powers the loop gets right.
    result: Value = Literal(1, x.dtype)
    square, bits = x, x.dtype.bits
    for bit in range(max(y.number, 1).bit_length() if isinstance(y, Literal) else bits):
        result = select(eq((y >> bit) & 1, 1), result * square, result)
        square = square * square
    return select((y < 0) & ne(abs(x), 1), 0, result) if x.dtype.kind == "i" else result


_MOST_FACTORS = 16  # each may add a unit in the last place of a float64


def _multiplied(x: Value, n: int) -> Value:
    """`x ** n` by squaring, for a whole `n` other than 0."""
    if n < 0:
        return 1 / _multiplied(x, -n)
    if n == 1:
        return x
    root = _multiplied(x, n // 2)
    return root * root * x if n % 2 else root * root


@widened
def pow(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return _integer_pow(x, y)
    wide = dtypes.float64
    if isinstance(y, Literal) and 0 < abs(y.number) <= _MOST_FACTORS and y.number % 1 == 0:
        return to_dtype(_multiplied(to_dtype(x, wide), int(y.number)), x.dtype)
    size = abs(x)
    if x.dtype is wide:
        high, low = _long_log(size)
        high = _log_edges(size, high)
        head, rest = exact_product(high, y)
        head, rest = exact_sum(head, rest + low * y)
        tame = abs(high * y) < 750
        result = _exp(select(tame, head, high * y), select(tame, rest, 0))
    else:
        result = to_dtype(p.exp(p.log(to_dtype(size, wide)) * to_dtype(y, wide)), x.dtype)
    whole = eq(p.floor(y), y)
    odd = whole & ne(p.floor(y * 0.5), y * 0.5)
    result = select(is_negative(x) & odd, -result, result)
    result = select((x < 0) & ~whole & ~is_infinite(x), math.nan, result)
    return select(eq(y, 0) | eq(x, 1) | (eq(size, 1) & is_infinite(y)), 1, result)


@widened
def sigmoid(x: Value) -> Value:
    small = p.exp(-abs(x))
    return select(x < 0, small, 1) / (small + 1)


@widened
def logaddexp(x: Value, y: Value) -> Value:
    gap = select(eq(x, y), 0, x - y)  # equal infinities have no difference
    return p.maximum(x, y) + p.log1p(p.exp(-abs(gap)))


_ERF_MIDDLE = 0.25


def _erf_far(t: Fraction) -> float:
    x = 1 / (float(t) + _ERF_MIDDLE) - 2
    return math.erfc(x) * math.exp(x * x)


@widened
def erf(x: Value) -> Value:
    near = x + x * horner(x * x, fit(_ERF_NEAR, 0, 1, pick(x, 7, 13)))
    # Further out, erfc(x) exp(x^2) is a smooth function of 1 / (x + 2).
    limit = pick(x, 4, 6)
    size = p.minimum(abs(x), limit)
    ends = (1 / (end + 2) - _ERF_MIDDLE for end in (limit, 1))
    scaled = horner(1 / (size + 2) - _ERF_MIDDLE, fit(_erf_far, *ends, pick(x, 6, 15)))
    far = with_sign_of(1 - scaled * p.exp(-(size * size)), x)
    return select(size < 1, near, far)

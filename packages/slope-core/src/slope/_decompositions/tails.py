"""Functions that keep their digits where the plain ones underflow or overflow.

Those are the complement of the error function, the inverses, and the scaled Bessel functions. Each
is a polynomial that is fitted, when first needed, to a slow but sure formula.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import partial
from statistics import NormalDist

from slope._base.values import Value
from slope._decompositions.floats import fit, horner, in_float64, leading_half, with_sign_of
from slope._primitives import elementwise as p
from slope._primitives.elementwise import eq, select

_ROOT_PI = math.sqrt(math.pi)
_PIVOT = 3.75  # of the map from the positive numbers to the range from -1 to 1


def _slow_erfcx(t: Fraction) -> float:
    """`(1 + 2x) erfcx(x)`, for `t = (x - _PIVOT) / (x + _PIVOT)`."""
    x = denominator = float(Fraction(_PIVOT) * (1 + t) / (1 - t))
    if x < 1:
        return (1 + 2 * x) * math.erfc(x) * math.exp(x * x)
    for k in range(400, 0, -1):  # Laplace's continued fraction
        denominator = x + k / 2 / denominator
    return (1 + 2 * x) / denominator / _ROOT_PI


def _erfcx(size: Value) -> Value:
    return (
        horner(1 - 2 * _PIVOT / (size + _PIVOT), fit(_slow_erfcx, -1, 1, 25)) * 0.5 / (size + 0.5)
    )


def _exp_of_square(size: Value, sign: int) -> Value:
    """The square is taken in two parts, since `exp` would magnify its rounding."""
    size = p.minimum(size, 28)
    head = leading_half(size)
    return p.exp(head * head * sign) * horner(
        (size - head) * (size + head) * sign, [1, 1, 0.5, 1 / 6]
    )


@in_float64
def erfc(x: Value) -> Value:
    tail = _erfcx(abs(x)) * _exp_of_square(abs(x), -1)
    return select(eq(x, 0), 1, select(x < 0, 2 - tail, tail))


@in_float64
def erfcx(x: Value) -> Value:
    scaled = _erfcx(abs(x))
    return select(eq(x, 0), 1, select(x < 0, _exp_of_square(abs(x), 1) * 2 - scaled, scaled))


def _slow_erfinv(square: Fraction) -> float:
    """`erfinv(x) / x`."""
    x = y = math.sqrt(square)
    for _ in range(8):
        y -= (math.erf(y) - x) * math.exp(y * y) * _ROOT_PI / 2
    return y / x


def _slow_erfcinv(t: Fraction) -> float:
    """`erfcinv(c) / w`, for `c = exp(-w^2)` and `t = log(w) - 1.5`."""
    w = math.exp(t + 1.5)
    return -NormalDist().inv_cdf(math.exp(-w * w) / 2) / math.sqrt(2) / w


def _inverse_error(x: Value, complement: Value) -> Value:
    """`erfinv(x)`, given `1 - abs(x)` too, which in a tail has more of the digits."""
    middle = x * horner(x * x, fit(_slow_erfinv, 0, 0.25, 14))
    depth = -p.log(complement)
    y = p.sqrt(depth) * horner(p.log(depth) * 0.5 - 1.5, fit(_slow_erfcinv, -1.7, 1.78, 18))
    scaled = _erfcx(y)  # for a step of Newton's method on the logarithm
    y += (p.log(scaled) + (depth - y * y)) * scaled * (_ROOT_PI / 2)
    return select(complement > 0.5, middle, with_sign_of(select(eq(complement, 0), math.inf, y), x))


@in_float64
def erfinv(x: Value) -> Value:
    return _inverse_error(x, 1 - abs(x))


@in_float64
def ndtri(x: Value) -> Value:
    return _inverse_error(x * 2 - 1, p.minimum(x, 1 - x) * 2) * math.sqrt(2)


def _slow_bessel(order: int, x: Fraction) -> float:
    """The modified Bessel function of the first kind, times `exp(-x)`."""
    x = Fraction(float(x))
    if x < 25:
        terms = (
            (x / 2) ** (2 * k + order) / math.factorial(k) / math.factorial(k + order)
            for k in range(60)
        )
        return math.fsum(map(float, terms)) * math.exp(-x)
    far = [1.0]
    for k in range(1, 30):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * float(x)))
    return math.fsum(far) / math.sqrt(2 * math.pi * x)


def _near_bessel(order: int, t: Fraction) -> float:
    return _slow_bessel(order, 4 * t + 4) / float(4 * t + 4) ** order


def _far_bessel(order: int, t: Fraction) -> float:
    return _slow_bessel(order, 16 / (t + 1)) * math.sqrt(16 / (t + 1))


_BESSEL = [(partial(_near_bessel, order), partial(_far_bessel, order)) for order in (0, 1)]


def _bessel(order: int, x: Value) -> Value:
    size, (near, far) = abs(x), _BESSEL[order]
    inside = horner(size * 0.25 - 1, fit(near, -1, 1, 30))
    outside = horner(16 / size - 1, fit(far, -1, 1, 24)) / p.sqrt(size)
    if order:
        return select(size <= 8, inside * x, with_sign_of(outside, x))
    return select(eq(x, 0), 1, select(size <= 8, inside, outside))


i0e, i1e = (in_float64(partial(_bessel, order)) for order in (0, 1))

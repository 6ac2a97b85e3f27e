"""The hyperbolic functions and their inverses, arranged so that nothing cancels or overflows."""

from __future__ import annotations

import math

from slope._base.values import Value
from slope._decompositions.floats import widened, with_sign_of
from slope._primitives.elementwise import exp, expm1, log1p, minimum, select, sqrt

_LARGE = 2.0**28  # beyond this, x^2 + 1 rounds to x^2 in float64


def _half_exp(size: Value) -> Value:
    root = exp(size * 0.5)
    return root * 0.5 * root


@widened
def sinh(x: Value) -> Value:
    t = expm1(abs(x))
    return with_sign_of(select(abs(x) < 80, (t + t / (t + 1)) * 0.5, _half_exp(abs(x))), x)


@widened
def cosh(x: Value) -> Value:
    e = exp(abs(x))
    return select(abs(x) < 80, (e + 1 / e) * 0.5, _half_exp(abs(x)))


@widened
def tanh(x: Value) -> Value:
    t = expm1(minimum(abs(x), 20) * 2)
    return with_sign_of(t / (t + 2), x)


def _log_of_double_if(large: Value, size: Value, small: Value) -> Value:
    """log(2 size) where `large`, and log(1 + small) elsewhere."""
    result = log1p(select(large, size - 1, small))
    return select(large, result + math.log(2), result)


@widened
def asinh(x: Value) -> Value:
    size = abs(x)
    small = size + size * size / (sqrt(size * size + 1) + 1)
    return with_sign_of(_log_of_double_if(size > _LARGE, size, small), x)


@widened
def acosh(x: Value) -> Value:
    t = select(x < 1, math.nan, x - 1)
    return _log_of_double_if(x > _LARGE, x, t + sqrt(t * (t + 2)))


@widened
def atanh(x: Value) -> Value:
    size = select(abs(x) > 1, math.nan, abs(x))
    return with_sign_of(log1p(size * 2 / (1 - size)) * 0.5, x)

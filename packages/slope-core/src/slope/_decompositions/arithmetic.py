"""Division with rounding down, and other arithmetic that instruction sets lack."""

from __future__ import annotations

import math

from slope._base import dtypes
from slope._base.dispatch import Values
from slope._base.values import Value
from slope._control.loops import repeat_while
from slope._decompositions.floats import (
    bias,
    is_infinite,
    is_nan,
    to_bits,
    two_to_the,
    widened,
    with_sign_of,
)
from slope._primitives import elementwise as p
from slope._primitives.elementwise import eq, ne, select, to_dtype
from slope._primitives.reductions import any_true
from slope._primitives.shape import expand_scalar


def _truncated_remainder(x: Value, y: Value) -> Value:
    """C's `%` and `fmod`: exact, with the sign of `x`."""
    if x.dtype.kind != "f":
        return select(eq(y, 0), 0, x - x / y * y)
    shape, fraction = x.shape or y.shape, dtypes.fraction_bits(x.dtype)

    def significand_and_exponent(size: Value) -> tuple[Value, Value]:
        bits = to_dtype(to_bits(size), dtypes.int64)
        exponent = p.maximum(bits >> fraction, 1)
        return bits - ((exponent - 1) << fraction), exponent

    ordinary = (abs(x) >= abs(y)) & ne(y, 0) & ~is_infinite(x)
    (a, a_exponent), (b, b_exponent) = (significand_and_exponent(abs(v)) for v in (x, y))

    def step(_: Value, rest: Value, gap: Value) -> Values:
        """Shift in as many of the dividend's trailing zeros as 63 bits can hold."""
        shift = p.minimum(gap, 62 - fraction)
        return [any_true(gap > shift), _truncated_remainder(rest << shift, b), gap - shift]

    gap = select(ordinary, a_exponent - b_exponent, 0)
    rest = repeat_while(step, step(a, expand_scalar(a, shape), gap))[1]
    scale = to_dtype(b_exponent - bias(x.dtype) - fraction, to_bits(x).dtype)
    size = to_dtype(rest, x.dtype) * two_to_the(scale >> 1) * two_to_the(scale - (scale >> 1))
    return select(ordinary, with_sign_of(size, x), select(abs(x) < abs(y), x, math.nan))


def _wrong_side(rest: Value, y: Value) -> Value:
    return ne(rest, 0) & ne(rest < 0, y < 0)


@widened
def remainder(x: Value, y: Value) -> Value:
    rest = _truncated_remainder(x, y)
    result = select(_wrong_side(rest, y), rest + y, rest)
    return (
        select(eq(rest, 0), with_sign_of(abs(rest), y), result) if x.dtype.kind == "f" else result
    )


@widened
def floor_div(x: Value, y: Value) -> Value:
    rest = _truncated_remainder(x, y)
    lower = to_dtype(_wrong_side(rest, y), x.dtype)
    if x.dtype.kind != "f":
        return x / y - lower
    near = (x - rest) / y - lower  # a whole number, but for rounding
    whole = p.floor(near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    return select(eq(y, 0), x / y, select(eq(near, 0), with_sign_of(abs(near), x / y), whole))


@widened
def sign(x: Value) -> Value:
    result = to_dtype(x > 0, x.dtype) - to_dtype(x < 0, x.dtype)
    return select(is_nan(x), x, result) if x.dtype.kind == "f" else result


@widened
def hypot(x: Value, y: Value) -> Value:
    # Scaling by a power of two is exact, and keeps the squares in range.
    high, edge = p.maximum(abs(x), abs(y)), 2.0 ** (bias(x.dtype) // 3)
    step = 2.0 ** (bias(x.dtype) * 3 // 4)
    one = to_dtype(high > -1, x.dtype)
    scale = select(high > edge, 1 / step, select(high < 1 / edge, step, one))
    a, b = x * scale, y * scale
    return select(is_infinite(x) | is_infinite(y), math.inf, p.sqrt(a * a + b * b) / scale)

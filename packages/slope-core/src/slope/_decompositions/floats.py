"""Tools for taking float32 and float64 apart, and for polynomials over them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from slope._base import dtypes
from slope._base.dtypes import DType
from slope._base.values import Value
from slope._primitives.elementwise import bitcast, eq, mul_add, ne, select, to_dtype

Function = Callable[..., Value]


def is_half(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.kind == "f" and dtype.bits == 16


def widened(fn: Function) -> Function:
    """Make a function of floats compute halves in float32."""

    @functools.wraps(fn)
    def wrapper(*args: Value, **params: Any) -> Value:
        dtype = args[0].dtype
        if not is_half(dtype):
            return fn(*args, **params)
        out = fn(*(to_dtype(x, dtypes.float32) for x in args), **params)
        return to_dtype(out, dtype) if out.dtype.kind == "f" else out

    return wrapper


def in_float64(fn: Function) -> Function:
    """Make a function of floats compute in float64, and round once."""

    def wrapper(*args: Value) -> Value:
        return to_dtype(fn(*(to_dtype(x, dtypes.float64) for x in args)), args[0].dtype)

    return wrapper


def pick(x: Value, single: Any, double: Any) -> Any:
    """The choice for the precision of `x`."""
    return double if x.dtype is dtypes.float64 else single


def bias(dtype: DType) -> int:
    """What is added to an exponent when it is stored."""
    return int(2 ** (dtype.bits - dtypes.fraction_bits(dtype) - 2) - 1)


def to_bits(x: Value) -> Value:
    """The bits of a float, as a signed integer."""
    return bitcast(x, dtype=dtypes.of_kind("i", x.dtype.bits))


def from_bits(bits: Value) -> Value:
    """The float32 or float64 with these bits."""
    return bitcast(bits, dtype=dtypes.of_kind("f", bits.dtype.bits))


def is_nan(x: Value) -> Value:
    """Where `x` is NaN."""
    return ne(x, x)


def is_infinite(x: Value) -> Value:
    """Where `x` is infinite."""
    return eq(abs(x), math.inf)


def is_negative(x: Value) -> Value:
    """Where the sign bit is set, as it is for -0."""
    return to_bits(x) < 0


def with_sign_of(magnitude: Value, x: Value) -> Value:
    """A non-negative `magnitude` with the sign of `x`."""
    return select(is_negative(x), -magnitude, magnitude)


def two_to_the(n: Value) -> Value:
    """2 ** n for integers in the range of normal floats of the same width."""
    dtype = dtypes.of_kind("f", n.dtype.bits)
    return from_bits((n + bias(dtype)) << dtypes.fraction_bits(dtype))


def leading_half(x: Value) -> Value:
    """`x` with so few bits that the product of two such numbers is exact."""
    return from_bits(to_bits(x) & -(1 << (dtypes.fraction_bits(x.dtype) // 2 + 1)))


def exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """Two floats whose sum is `a * b` to about 1.5 times the precision; the first is exact."""
    a1, b1 = leading_half(a), leading_half(b)
    return a1 * b1, a1 * (b - b1) + (a - a1) * b


def exact_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """`a + b` rounded, and the rounding error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial with these coefficients, the constant first."""
    result = mul_add(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = mul_add(result, x, coefficient)
    return result


@functools.cache
def fit(fn: Callable[[Fraction], Any], low: float, high: float, terms: int) -> list[float]:
    """The polynomial that meets `fn` at the Chebyshev points of a range, which is near the best."""
    angles = (math.pi * (i + 0.5) / terms for i in range(terms))
    points = [Fraction((high + low + (high - low) * math.cos(angle)) / 2) for angle in angles]
    differences = [Fraction(fn(point)) for point in points]
    for order in range(1, terms):
        for i in reversed(range(order, terms)):
            step = points[i] - points[i - order]
            differences[i] = (differences[i] - differences[i - 1]) / step
    result: list[Any] = []
    for point, difference in zip(reversed(points), reversed(differences), strict=True):
        result = [a - point * b for a, b in zip([difference, *result], [*result, 0], strict=True)]
    return [float(coefficient) for coefficient in result]


def series(coefficient: Callable[[int], Fraction], terms: int = 30) -> Callable[[Fraction], Any]:
    """A power series as a function for `fit`, which shortens it."""

    def evaluate(x: Fraction) -> Fraction:
        # Exact, but rounded to 100 bits so that the fractions stay small.
        return Fraction(round(sum(coefficient(n) * x**n for n in range(terms)) * 2**100), 2**100)

    return evaluate

"""Elementwise functions. Operands are promoted to one dtype and broadcast to one shape."""

from __future__ import annotations

from slope._base.dtypes import RANK
from slope._operands.conversion import value_of
from slope._ops import elementwise as ops
from slope._ops.arithmetic import nextafter as nextafter_of
from slope.array_api import _arithmetic
from slope.array_api._array import Array, Operand, bare


def clip(x: Array, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    """`x` limited to a range. It keeps its dtype, unless it is an integer and a bound a float."""
    if min is None and max is None:
        return Array(x)
    out, dtype = ops.clamp(x, min, max), value_of("clip", x).dtype
    return Array(out if RANK[out.dtype.kind] > RANK[dtype.kind] else out.cast(dtype))


def abs(x: Array, /) -> Array:
    """The absolute value; its gradient at 0 is 0."""
    return Array(ops.abs(bare(x)))


def acos(x: Array, /) -> Array:
    """The inverse cosine."""
    return Array(ops.acos(bare(x)))


def acosh(x: Array, /) -> Array:
    """The inverse hyperbolic cosine."""
    return Array(ops.acosh(bare(x)))


def asin(x: Array, /) -> Array:
    """The inverse sine."""
    return Array(ops.asin(bare(x)))


def asinh(x: Array, /) -> Array:
    """The inverse hyperbolic sine."""
    return Array(ops.asinh(bare(x)))


def atan(x: Array, /) -> Array:
    """The inverse tangent."""
    return Array(ops.atan(bare(x)))


def atanh(x: Array, /) -> Array:
    """The inverse hyperbolic tangent."""
    return Array(ops.atanh(bare(x)))


def bitwise_invert(x: Array, /) -> Array:
    """`~x`, for bools and integers."""
    return Array(ops.bitwise_not(bare(x)))


def ceil(x: Array, /) -> Array:
    """The least whole number that is not below `x`."""
    return Array(ops.ceil(bare(x)))


def conj(x: Array, /) -> Array:
    """The complex conjugate."""
    return Array(ops.conj(bare(x)))


def cos(x: Array, /) -> Array:
    """The cosine of radians."""
    return Array(ops.cos(bare(x)))


def cosh(x: Array, /) -> Array:
    """The hyperbolic cosine."""
    return Array(ops.cosh(bare(x)))


def exp(x: Array, /) -> Array:
    """`e ** x`."""
    return Array(ops.exp(bare(x)))


def expm1(x: Array, /) -> Array:
    """`exp(x) - 1`, accurate near 0."""
    return Array(ops.expm1(bare(x)))


def floor(x: Array, /) -> Array:
    """The greatest whole number that is not above `x`."""
    return Array(ops.floor(bare(x)))


def imag(x: Array, /) -> Array:
    """The imaginary part of a complex array."""
    return Array(ops.imag(bare(x)))


def isfinite(x: Array, /) -> Array:
    """Where `x` is neither infinite nor NaN."""
    return Array(ops.isfinite(bare(x)))


def isinf(x: Array, /) -> Array:
    """Where `x` is infinite."""
    return Array(ops.isinf(bare(x)))


def isnan(x: Array, /) -> Array:
    """Where `x` is NaN."""
    return Array(ops.isnan(bare(x)))


def log(x: Array, /) -> Array:
    """The natural logarithm."""
    return Array(ops.log(bare(x)))


def log10(x: Array, /) -> Array:
    """The logarithm to base 10."""
    return Array(ops.log10(bare(x)))


def log1p(x: Array, /) -> Array:
    """`log(1 + x)`, accurate near 0."""
    return Array(ops.log1p(bare(x)))


def log2(x: Array, /) -> Array:
    """The logarithm to base 2."""
    return Array(ops.log2(bare(x)))


def logical_not(x: Array, /) -> Array:
    """Where `x` is zero."""
    return Array(ops.logical_not(bare(x)))


def negative(x: Array, /) -> Array:
    """`-x`."""
    return Array(ops.neg(bare(x)))


def positive(x: Array, /) -> Array:
    """`+x`."""
    return Array(ops.clone(bare(x)))


def real(x: Array, /) -> Array:
    """The real part."""
    return Array(ops.real(bare(x)))


def reciprocal(x: Array, /) -> Array:
    """`1 / x`."""
    return Array(ops.reciprocal(bare(x)))


def round(x: Array, /) -> Array:
    """The nearest whole number. Ties go to the even one."""
    return Array(ops.round(bare(x)))


def sign(x: Array, /) -> Array:
    """-1, 0 or 1, and for a complex number `x / abs(x)`; NaN stays NaN."""
    return Array(ops.sign(bare(x)))


def signbit(x: Array, /) -> Array:
    """Where the sign bit is set, as it is for -0.0."""
    return Array(ops.signbit(bare(x)))


def sin(x: Array, /) -> Array:
    """The sine of radians."""
    return Array(ops.sin(bare(x)))


def sinh(x: Array, /) -> Array:
    """The hyperbolic sine."""
    return Array(ops.sinh(bare(x)))


def sqrt(x: Array, /) -> Array:
    """The square root."""
    return Array(ops.sqrt(bare(x)))


def square(x: Array, /) -> Array:
    """`x * x`."""
    return Array(ops.square(bare(x)))


def tan(x: Array, /) -> Array:
    """The tangent of radians."""
    return Array(ops.tan(bare(x)))


def tanh(x: Array, /) -> Array:
    """The hyperbolic tangent."""
    return Array(_arithmetic.tanh(bare(x)))


def trunc(x: Array, /) -> Array:
    """`x` rounded towards 0."""
    return Array(ops.trunc(bare(x)))


def add(x1: Operand, x2: Operand, /) -> Array:
    """`x1 + x2`."""
    return Array(ops.add(bare(x1), bare(x2)))


def atan2(x1: Operand, x2: Operand, /) -> Array:
    """The angle of the point with y = `x1` and x = `x2`."""
    return Array(ops.atan2(bare(x1), bare(x2)))


def bitwise_and(x1: Operand, x2: Operand, /) -> Array:
    """`x1 & x2`, for bools and integers."""
    return Array(ops.bitwise_and(bare(x1), bare(x2)))


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Array:
    """`x1 << x2`. A count outside the dtype's width shifts every bit out."""
    return Array(ops.bitwise_left_shift(bare(x1), bare(x2)))


def bitwise_or(x1: Operand, x2: Operand, /) -> Array:
    """`x1 | x2`, for bools and integers."""
    return Array(ops.bitwise_or(bare(x1), bare(x2)))


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Array:
    """`x1 >> x2`, keeping the sign."""
    return Array(ops.bitwise_right_shift(bare(x1), bare(x2)))


def bitwise_xor(x1: Operand, x2: Operand, /) -> Array:
    """`x1 ^ x2`, for bools and integers."""
    return Array(ops.bitwise_xor(bare(x1), bare(x2)))


def copysign(x1: Operand, x2: Operand, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    return Array(ops.copysign(bare(x1), bare(x2)))


def divide(x1: Operand, x2: Operand, /) -> Array:
    """`x1 / x2`. Integers give float32."""
    return Array(ops.div(bare(x1), bare(x2)))


def equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 == x2`, element by element."""
    return Array(ops.eq(bare(x1), bare(x2)))


def floor_divide(x1: Operand, x2: Operand, /) -> Array:
    """`x1 // x2`. For integers, division by 0 gives 0."""
    return Array(_arithmetic.floor_divide(bare(x1), bare(x2)))


def greater(x1: Operand, x2: Operand, /) -> Array:
    """`x1 > x2`, element by element."""
    return Array(ops.gt(bare(x1), bare(x2)))


def greater_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 >= x2`, element by element."""
    return Array(ops.ge(bare(x1), bare(x2)))


def hypot(x1: Operand, x2: Operand, /) -> Array:
    """`sqrt(x1 ** 2 + x2 ** 2)`, without overflow."""
    return Array(ops.hypot(bare(x1), bare(x2)))


def less(x1: Operand, x2: Operand, /) -> Array:
    """`x1 < x2`, element by element."""
    return Array(ops.lt(bare(x1), bare(x2)))


def less_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 <= x2`, element by element."""
    return Array(ops.le(bare(x1), bare(x2)))


def logaddexp(x1: Operand, x2: Operand, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return Array(ops.logaddexp(bare(x1), bare(x2)))


def logical_and(x1: Operand, x2: Operand, /) -> Array:
    """The logical and, where anything but zero is true."""
    return Array(ops.logical_and(bare(x1), bare(x2)))


def logical_or(x1: Operand, x2: Operand, /) -> Array:
    """The logical or, where anything but zero is true."""
    return Array(ops.logical_or(bare(x1), bare(x2)))


def logical_xor(x1: Operand, x2: Operand, /) -> Array:
    """The logical xor, where anything but zero is true."""
    return Array(ops.logical_xor(bare(x1), bare(x2)))


def maximum(x1: Operand, x2: Operand, /) -> Array:
    """The larger of the two, or NaN if either is. Ties share the gradient."""
    return Array(ops.maximum(bare(x1), bare(x2)))


def minimum(x1: Operand, x2: Operand, /) -> Array:
    """The smaller of the two, or NaN if either is. Ties share the gradient."""
    return Array(ops.minimum(bare(x1), bare(x2)))


def multiply(x1: Operand, x2: Operand, /) -> Array:
    """`x1 * x2`."""
    return Array(ops.mul(bare(x1), bare(x2)))


def nextafter(x1: Operand, x2: Operand, /) -> Array:
    """The float next to `x1` on the side of `x2`."""
    return Array(nextafter_of(bare(x1), bare(x2)))


def not_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 != x2`, element by element."""
    return Array(ops.ne(bare(x1), bare(x2)))


def pow(x1: Operand, x2: Operand, /) -> Array:
    """`x1 ** x2`."""
    return Array(_arithmetic.power(bare(x1), bare(x2)))


def remainder(x1: Operand, x2: Operand, /) -> Array:
    """`x1 % x2`, which has the sign of `x2`. For integers, `% 0` gives 0."""
    return Array(ops.remainder(bare(x1), bare(x2)))


def subtract(x1: Operand, x2: Operand, /) -> Array:
    """`x1 - x2`."""
    return Array(ops.sub(bare(x1), bare(x2)))

"""Slope's scalar semantics as Halide expressions, for generated source to call.

Integers are held unsigned, since signed overflow is undefined in Halide, and are read as signed
only where the sign matters. float16 and bfloat16 are held as their bits.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

import halide as hl

Expr = Any


def expression(x: Any) -> Expr:
    """A variable or a call of a Func as an Expr."""
    return x if isinstance(x, hl.Expr) else hl.Expr(x)


def _bits_of(dtype: str) -> int:
    return 8 if dtype == "bool" else int(dtype.lstrip("bfloatuin"))


def stored_type(dtype: str) -> Any:
    """How an array's elements are declared to Halide."""
    return (hl.Float if dtype in ("float32", "float64") else hl.UInt)(_bits_of(dtype))


def bits(x: Expr) -> Expr:
    return hl.reinterpret(hl.UInt(x.type().bits()), x)


def signed(x: Expr) -> Expr:
    return hl.reinterpret(hl.Int(x.type().bits()), x)


def as_float(x: Expr) -> Expr:
    return hl.reinterpret(hl.Float(x.type().bits()), x)


def _unsigned(width: int, number: int) -> Expr:
    return hl.cast(hl.UInt(width), hl.i64((number + 2**63) % 2**64 - 2**63))


def constant(dtype: str, number: float | str) -> Expr:
    """A number of that dtype. Text stands for "inf", "-inf" or "nan"."""
    if dtype == "bool":
        return hl.Expr(bool(number))
    if "float" not in dtype:
        return _unsigned(_bits_of(dtype), int(number))
    number = float(number)
    packed = struct.pack({"float16": "<e", "float64": "<d"}.get(dtype, "<f"), number)
    raw = _unsigned(_bits_of(dtype), int.from_bytes(packed[-_bits_of(dtype) // 8 :], "little"))
    if "16" in dtype:
        return raw
    # Halide's simplifier takes float constants to be finite, and the two zeros to be one.
    ordinary = math.isfinite(number) and (number != 0 or not any(packed))
    return hl.cast(stored_type(dtype), hl.f64(number)) if ordinary else as_float(raw)


def _like(x: Expr, number: float) -> Expr:
    return constant(str(x.type()), number)


def negate(x: Expr) -> Expr:
    return as_float(bits(x) ^ _unsigned(x.type().bits(), 1 << x.type().bits() - 1))


def magnitude(x: Expr) -> Expr:
    return as_float(bits(x) & _unsigned(x.type().bits(), (1 << x.type().bits() - 1) - 1))


def is_nan(x: Expr) -> Expr:
    """Halide's own takes time in proportion to the paths through `x`, which can be billions."""
    return hl.logical_not(x == x)


def at_most(a: Expr, b: Expr) -> Expr:
    """`a <= b`, which Halide would turn into `not b < a` and so make true for NaN."""
    return (a < b) | (a == b)


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    """Floats are chosen by their bits, or Halide may tell LLVM that both are finite."""
    if a.type().is_float():
        return as_float(hl.select(condition, bits(a), bits(b)))
    return hl.select(condition, a, b)


def _nan_if(condition: Expr, x: Expr) -> Expr:
    """Setting every bit makes a NaN, and takes less time than a second select."""
    width = x.type().bits()
    return as_float(bits(x) | hl.select(condition, _unsigned(width, -1), _unsigned(width, 0)))


def maximum(a: Expr, b: Expr) -> Expr:
    return _nan_if(is_nan(b), hl.select(a < b, b, a))


def minimum(a: Expr, b: Expr) -> Expr:
    return _nan_if(is_nan(b), hl.select(b < a, b, a))


def signed_abs(x: Expr) -> Expr:
    return hl.select(signed(x) < 0, 0 - x, x)


def signed_divide(a: Expr, b: Expr) -> Expr:
    """Truncates. Halide's own division gives 0 for a divisor of 0."""
    quotient = signed_abs(a) // signed_abs(b)
    return hl.select(signed(a ^ b) < 0, 0 - quotient, quotient)


def shift_left(x: Expr, count: Expr) -> Expr:
    width = x.type().bits()
    return hl.select(count < width, x << (count & width - 1), _unsigned(width, 0))


def shift_right(x: Expr, count: Expr) -> Expr:
    width = x.type().bits()
    return hl.select(count < width, x >> (count & width - 1), _unsigned(width, 0))


def signed_shift_right(x: Expr, count: Expr) -> Expr:
    width = x.type().bits()
    return bits(signed(x) >> hl.min(count, _unsigned(width, width - 1)))


def _saturated(x: Expr, dtype: str) -> Expr:
    width = _bits_of(dtype)
    low, end = (0, 2**width) if dtype[0] == "u" else (-(2 ** (width - 1)), 2 ** (width - 1))
    inside = hl.select((_like(x, low) < x) & (x < _like(x, end)), x, _like(x, 0))
    # Halide would make a signed cast of this an unsigned one, so the sign goes separately.
    whole = hl.cast(hl.UInt(width), magnitude(inside))
    whole = hl.select(x < _like(x, 0), 0 - whole, whole)
    whole = hl.select(at_most(x, _like(x, low)), _unsigned(width, low), whole)
    return hl.select(at_most(_like(x, end), x), _unsigned(width, end - 1), whole)


# Polynomials in float32, the constant first. The quotients are minimax fits of f(x) / x in x^2.
_EXP_TAIL = 0.5, 0.16666576, 0.041666556, 0.008363178, 0.0013926182  # (e^r - 1 - r) / r^2
_LOG_TAIL = (  # (log(1 + f) - f) / f^2
    *(-0.5, 0.33333322, -0.25000012, 0.2000145, -0.16667546),
    *(0.14232244, -0.12420562, 0.118125245, -0.11559264, 0.06770598),
)
_TANH = (
    (1.0, 0.1338398, 0.0034989961, 2.0661262e-05, 1.3419823e-08),
    (1.0, 0.467173, 0.025890207, 0.00032910384, 7.8047293e-07),
)
_ERF = (
    (1.1283792, 0.18916045, 0.052601818, 0.0037165782, 0.00028456422, 2.0704094e-06),
    (1.0, 0.50097203, 0.113610126, 0.0148710525, 0.0011520608, 3.8284415e-05),
)
_LN2_HEAD = 0.693145751953125  # so short that its product with an exponent is exact
_LN2_REST = math.log(2) - _LN2_HEAD


def _f32(number: float) -> Expr:
    return constant("float32", number)


class Scope:
    """The variables that expressions range over, innermost first.

    Everything is computed in strict IEEE arithmetic, except for polynomials of finite arguments,
    which may use fused multiply-adds. `zero` is an integer that only the caller knows to be 0.
    """

    def __init__(self, zero: Expr, *variables: Any) -> None:
        self._zero, self.variables = zero, list(variables)

    def _function(self, name: str, *values: Expr) -> Any:
        function = hl.Func(name)
        function[self.variables] = values if len(values) > 1 else values[0]
        return function

    def _strict(self, value: Expr) -> Expr:
        # Defining a Func names its shared subexpressions. strict_float would visit each use.
        return hl.strict_float(self._function("shared", value).value())

    def define(self, name: str, *values: Expr) -> Any:
        """A Func with these values."""
        return self._function(name, *map(self._strict, values))

    def _polynomial(self, x: Expr, coefficients: Sequence[float]) -> Expr:
        x, result = self._strict(x), _f32(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result * x + _f32(coefficient)
        return expression(self._function("polynomial", result)[self.variables])

    def exp(self, x: Expr) -> Expr:
        # What rounds to 0, such as a masked score, is kept from the slow arithmetic of underflow.
        kept = hl.select(_f32(-104) < x, _unsigned(32, -1), _unsigned(32, 0))
        safe = as_float(bits(x) & kept)
        safe = hl.select(safe < _f32(90), safe, _f32(90))
        # Adding this rounds to an integer, and leaves that integer plus 254 in the low bits.
        shifter = 1.5 * 2**23 + 254
        shifted = self._polynomial(safe, (shifter, 1 / math.log(2)))
        n = shifted - _f32(shifter)
        r = (safe - n * _f32(_LN2_HEAD)) - n * _f32(_LN2_REST)
        near_one = self._polynomial(r, (1, 1, *_EXP_TAIL))
        # Scaling in two steps reaches both the subnormals and the largest floats.
        power, half = bits(shifted), bits(shifted) >> 1
        scaled = as_float(bits(near_one) + ((half - 127) << 23)) * as_float((power - half) << 23)
        return _nan_if(is_nan(x), as_float(bits(scaled) & kept))

    def log(self, x: Expr) -> Expr:
        subnormal = x < _f32(2.0**-126)
        raw = bits(hl.select(subnormal, x * _f32(2.0**23), x))
        exponent = signed(raw - bits(_f32(math.sqrt(0.5)))) >> 23
        f = as_float(raw - (bits(exponent) << 23)) - _f32(1)
        k = hl.f32(exponent) - hl.select(subnormal, _f32(23), _f32(0))
        small = f * f * self._polynomial(f, _LOG_TAIL) + k * _f32(_LN2_REST)
        edge = hl.select(x == _f32(0), _f32(-math.inf), hl.select(x < _f32(0), _f32(math.nan), x))
        ordinary = (_f32(0) < x) & (x < _f32(math.inf))
        return hl.select(ordinary, k * _f32(_LN2_HEAD) + (f + small), edge)

    def _odd_and_levelling(self, x: Expr, end: float, quotient: Sequence[Sequence[float]]) -> Expr:
        """A function that is 1 from `end` on. There the quotient stays put while x grows."""
        square = hl.select(x * x < _f32(end * end), x * x, _f32(end * end))
        above, below = (self._polynomial(square, part) for part in quotient)
        y = x * (above / below)
        y = hl.select(_f32(1) < y, _f32(1), y)
        return hl.select(y < _f32(-1), _f32(-1), y)

    def tanh(self, x: Expr) -> Expr:
        return self._odd_and_levelling(x, 9, _TANH)

    def erf(self, x: Expr) -> Expr:
        return self._odd_and_levelling(x, 3.9, _ERF)

    def after(self, old: Expr, new: Expr) -> Expr:
        """`new`, made to depend on `old`.

        Halide takes arrays not to overlap, so only this stops LLVM from overwriting an element
        before it has loaded it.
        """
        nothing = bits(old) & hl.cast(hl.UInt(old.type().bits()), self._zero)
        return hl.reinterpret(new.type(), bits(new) ^ nothing)

    def hidden(self, x: Expr) -> Expr:
        """The same value, in a form that no compiler can see through."""
        if x.type().is_bool():
            return x != (self._zero != 0)
        return hl.reinterpret(x.type(), bits(x) ^ hl.cast(hl.UInt(x.type().bits()), self._zero))

    def _resized(self, x: Expr, width: int) -> Expr:
        # strict_float does not cover casts, which LLVM then assumes to be finite and exact.
        # It cannot act on that if it sees neither where the value comes from nor where it goes.
        return self.hidden(hl.cast(hl.Float(width), self.hidden(x)))

    def cast(self, x: Expr, source: str, target: str) -> Expr:
        """Convert. The halves convert only to and from float32, and float16 from float64."""
        if source == "bfloat16":
            return as_float(hl.u32(x) << 16)
        if source == "float16":
            return self._resized(as_float(x), 32)
        if target == "bfloat16":
            rounded = (bits(x) + 0x7FFF + (bits(x) >> 16 & 1)) >> 16
            return hl.u16(hl.select(is_nan(x), bits(x) >> 16 | 0x40, rounded))
        if target == "float16":
            return bits(self._resized(self._rounded_to_odd(x) if source == "float64" else x, 16))
        if target == "bool":
            return hl.logical_not(x == constant(source, 0))
        if source == "bool":
            return hl.select(x, constant(target, 1), constant(target, 0))
        if "float" in source:
            return (
                self._resized(x, _bits_of(target)) if "float" in target else _saturated(x, target)
            )
        return hl.cast(stored_type(target), signed(x) if source[0] == "i" else x)

    def _rounded_to_odd(self, x: Expr) -> Expr:
        """A float32 from which rounding again gives what rounding the float64 once would."""
        dropped = _unsigned(64, 2**29 - 1)
        sticky = hl.select((bits(x) & dropped) == 0, hl.u64(0), hl.u64(2**29))
        return self._resized(as_float(bits(x) & ~dropped | sticky), 32)


def combine(op: str, dtype: str, a: Expr, b: Expr) -> Expr:
    """One step of a reduction or an update, on stored values."""
    a, b = expression(a), expression(b)
    if op == "set":
        return b
    if op in ("add", "mul"):
        return hl.strict_float(a + b if op == "add" else a * b)
    if "float" in dtype:
        return hl.strict_float((maximum if op == "maximum" else minimum)(a, b))
    extreme = hl.max if op == "maximum" else hl.min
    return bits(extreme(signed(a), signed(b))) if dtype[0] == "i" else extreme(a, b)


def identity(op: str, dtype: str) -> Expr:
    """The stored value that `combine` leaves others unchanged by."""
    dtype = "uint8" if dtype == "bool" else dtype
    if op in ("add", "mul"):
        return constant(dtype, int(op == "mul"))
    if "float" in dtype:
        return constant(dtype, -math.inf if op == "maximum" else math.inf)
    lowest = -(2 ** (_bits_of(dtype) - 1)) if dtype[0] == "i" else 0
    return constant(dtype, lowest if op == "maximum" else lowest - 1)

"""Elementwise primitives as scalar ops, with Slope's answer wherever MLIR leaves one undefined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Atom, Literal, Primitive, limits
from slope_iree._builder import Writer, vector_type
from slope_loops.nests import Constant, Node

# The op for floats, for signed integers, and for unsigned integers and bools.
_DIRECT: dict[Primitive, tuple[str, str, str]] = {
    p.add: ("arith.addf", "arith.addi", "arith.addi"),
    p.sub: ("arith.subf", "arith.subi", "arith.subi"),
    p.mul: ("arith.mulf", "arith.muli", "arith.muli"),
    p.div: ("arith.divf", "", ""),
    p.neg: ("arith.negf", "", ""),
    p.absolute: ("math.absf", "math.absi", ""),
    p.maximum: ("", "arith.maxsi", "arith.maxui"),
    p.minimum: ("", "arith.minsi", "arith.minui"),
    p.bit_and: ("", "arith.andi", "arith.andi"),
    p.bit_or: ("", "arith.ori", "arith.ori"),
    p.bit_xor: ("", "arith.xori", "arith.xori"),
    p.floor: ("math.floor", "", ""),
    p.ceil: ("math.ceil", "", ""),
    p.round_even: ("math.roundeven", "", ""),
    p.sqrt: ("math.sqrt", "", ""),
    p.eq: ("arith.cmpf oeq,", "arith.cmpi eq,", "arith.cmpi eq,"),
    p.ne: ("arith.cmpf une,", "arith.cmpi ne,", "arith.cmpi ne,"),
    p.lt: ("arith.cmpf olt,", "arith.cmpi slt,", "arith.cmpi ult,"),
    p.le: ("arith.cmpf ole,", "arith.cmpi sle,", "arith.cmpi ule,"),
}
SUPPORTED = {
    *(*_DIRECT, p.mul_add, p.bit_not, p.shift_left, p.shift_right),
    *(p.select, p.cast, p.bitcast),
}


def identity_of(combiner: Primitive, dtype: slope.DType) -> Any:
    """The result of a reduction of no terms."""
    assert combiner.traits.identity is not None
    return combiner.traits.identity(dtype)


def _truth_types(lanes: int) -> tuple[str, str]:
    return vector_type(slope.bool, lanes), f"vector<{lanes}xi1>" if lanes else "i1"


def truth(writer: Writer, flag: str, lanes: int = 0) -> str:
    """A bool as the i1 that MLIR chooses by."""
    byte, bit = _truth_types(lanes)
    return writer.let(f"arith.trunci {flag} : {byte} to {bit}")


class Scalars:
    """Writes ops on scalars of one dtype, or on vectors with some `lanes` of them."""

    def __init__(self, writer: Writer, dtype: slope.DType, lanes: int = 0) -> None:
        self._b, self._dtype, self._lanes = writer, dtype, lanes
        self._type = vector_type(dtype, lanes)

    def _op(self, op: str, *args: str) -> str:
        byte, bit = _truth_types(self._lanes)
        kinds = f"{bit}, {self._type}" if op == "arith.select" else self._type
        result = self._b.let(f"{op} {', '.join(args)} : {kinds}")
        return self._b.let(f"arith.extui {result} : {bit} to {byte}") if "cmp" in op else result

    def _number(self, number: float) -> str:
        return self._b.constant(number, self._dtype, self._lanes)

    def apply(self, primitive: Primitive, *args: str) -> str:
        """Any supported primitive but the casts."""
        kind = self._dtype.kind
        if primitive is p.mul and kind == "f" and self._b.cpu:
            # IREE lets LLVM fuse any `mulf` into an addition, so that one value could be rounded in
            # two ways. This becomes a plain product only after that leave has been given.
            return self._op("math.fma", *args, self._number(-0.0))
        if primitive is p.mul_add:
            product = self._op("arith.mulf" if kind == "f" else "arith.muli", *args[:2])
            return self.apply(p.add, product, args[2])
        if primitive in _DIRECT and (op := _DIRECT[primitive][{"f": 0, "i": 1}.get(kind, 2)]):
            return self._op(op, *args)
        if primitive is p.select:
            return self._op("arith.select", truth(self._b, args[0], self._lanes), *args[1:])
        if primitive is p.absolute:
            return args[0]
        if primitive is p.neg:
            return self.apply(p.sub, self._number(0), *args)
        if primitive is p.bit_not:
            return self.apply(p.bit_xor, *args, self._number(1 if kind == "b" else -1))
        if primitive is p.div:
            return self._divide(*args)
        if primitive in (p.shift_left, p.shift_right):
            return self._shift(primitive, *args)
        x, y = args
        return self.apply(p.select, self.apply(p.ne, y, y), y, self.bounded(primitive, x, y))

    def bounded(self, primitive: Primitive, x: str, bound: str) -> str:
        """`maximum` or `minimum` with a bound that is not NaN, which is one instruction."""
        beyond = (
            self.apply(p.lt, x, bound) if primitive is p.maximum else self.apply(p.lt, bound, x)
        )
        return self.apply(p.select, beyond, bound, x)

    def _divide(self, x: str, y: str) -> str:
        # The processor traps on x / 0, and on the least integer over -1.
        zero, one = self._number(0), self._number(1)
        by_zero = self.apply(p.eq, y, zero)
        safe = self.apply(p.select, by_zero, one, y)
        if self._dtype.kind == "u":
            quotient = self._op("arith.divui", x, safe)
        else:
            negates = self.apply(p.eq, y, self._number(-1))
            quotient = self._op("arith.divsi", x, self.apply(p.select, negates, one, safe))
            quotient = self.apply(p.select, negates, self.apply(p.neg, x), quotient)
        return self.apply(p.select, by_zero, zero, quotient)

    def _shift(self, primitive: Primitive, x: str, count: str) -> str:
        most = self._number(self._dtype.bits - 1)
        limited = self._op("arith.minui", count, most)
        if primitive is p.shift_right and self._dtype.kind == "i":
            return self._op("arith.shrsi", x, limited)
        moved = self._op("arith.shli" if primitive is p.shift_left else "arith.shrui", x, limited)
        return self.apply(
            p.select, self._op("arith.cmpi ule,", count, most), moved, self._number(0)
        )

    def convert(self, op: str, x: str, target: slope.DType) -> str:
        """One conversion op, or nothing if MLIR has the same type for both dtypes."""
        to = vector_type(target, self._lanes)
        return x if to == self._type else self._b.let(f"arith.{op} {x} : {self._type} to {to}")

    def cast(self, x: str, target: slope.DType) -> str:
        """The `cast` primitive."""
        source = self._dtype
        sign, grows = (
            "s" if source.kind == "i" else "u",
            source.kind == "b" or target.bits > source.bits,
        )
        if target.kind == "b":
            return self.apply(p.ne, x, self._number(0))
        if source.kind != "f":
            op = f"{sign}itofp" if target.kind == "f" else f"ext{sign}i" if grows else "trunci"
            return self.convert(op, x, target)
        if target.kind == "f":
            return self.convert("extf" if grows else "truncf", x, target)
        (low, high), whole = limits(target), Scalars(self._b, target, self._lanes)
        above = self.apply(p.le, self._number(high + 1), x)
        inside = self.apply(p.select, self.apply(p.eq, x, x), x, self._number(0))
        inside = self.apply(
            p.select, above, self._number(0), self.bounded(p.maximum, inside, self._number(low))
        )
        converted = self.convert("fptosi" if target.kind == "i" else "fptoui", inside, target)
        return whole.apply(p.select, above, whole._number(high), converted)


def scalar_op(
    writer: Writer,
    primitive: Primitive,
    operands: Sequence[Atom | Node],
    args: Sequence[str],
    dtype: slope.DType,
    lanes: int = 0,
) -> str:
    """Write an elementwise op that gives `dtype`, for one element or one vector."""
    last = operands[-1]
    scalars = Scalars(writer, last.dtype, lanes)
    if primitive is p.cast:
        return scalars.cast(args[0], dtype)
    if primitive is p.bitcast:
        return scalars.convert("bitcast", args[0], dtype)
    is_bound = (
        isinstance(last, Literal | Constant) and dtype.kind == "f" and not math.isnan(last.number)
    )
    if primitive in (p.maximum, p.minimum) and is_bound:
        return scalars.bounded(primitive, *args)
    return scalars.apply(primitive, *args)

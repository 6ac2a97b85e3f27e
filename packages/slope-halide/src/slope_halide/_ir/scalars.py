"""Slope's scalar semantics in LLVM IR, for every dtype but the halves."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any

import slope
from slope import DType
from slope import primitives as p
from slope.backend import (
    Atom,
    Equation,
    Literal,
    Params,
    Primitive,
    Program,
    Values,
    Var,
    rewrite,
)
from slope_halide._angles import C_NAMES
from slope_halide._codegen.source import FORMS, SPECIAL
from slope_halide._ir.code import Code

# For floats, for signed integers, and for the others.
_INSTRUCTIONS = {
    p.add: ("fadd", "add", "add"),
    p.sub: ("fsub", "sub", "sub"),
    p.mul: ("fmul", "mul", "mul"),
    p.eq: ("fcmp oeq", "icmp eq", "icmp eq"),
    p.ne: ("fcmp une", "icmp ne", "icmp ne"),
    p.lt: ("fcmp olt", "icmp slt", "icmp ult"),
    p.le: ("fcmp ole", "icmp sle", "icmp ule"),
    p.bit_and: ("and",) * 3,
    p.bit_or: ("or",) * 3,
    p.bit_xor: ("xor",) * 3,
}
_INTRINSICS = {
    p.absolute: "fabs",
    p.sqrt: "sqrt",
    p.floor: "floor",
    p.ceil: "ceil",
    p.trunc: "trunc",
    p.round_even: "rint",
    **C_NAMES,
}


def is_half(dtype: DType) -> bool:
    return dtype.kind == "f" and dtype.bits == 16


def type_of(dtype: DType) -> str:
    """In a register. A bool is stored as a byte."""
    if dtype.kind == "f":
        return "float" if dtype.bits == 32 else "double"
    return "i1" if dtype.kind == "b" else f"i{dtype.bits}"


def constant(dtype: DType, number: Any) -> str:
    if dtype.kind == "f":  # LLVM writes either width as the bits of a double
        return f"0x{struct.pack('>d', number).hex()}"
    return str(bool(number)).lower() if dtype.kind == "b" else str(int(number))


def load(code: Code, array: str, index: str | int, dtype: DType) -> str:
    if dtype.kind == "b":
        return code.op("icmp ne", code.load(code.at(array, index), "i8"), 0, "i8")
    return code.load(code.at(array, index, type_of(dtype)), type_of(dtype))


def store(code: Code, array: str, index: str | int, value: str, dtype: DType) -> None:
    if dtype.kind == "b":
        value, dtype = cast(code, value, dtype, slope.uint8), slope.uint8
    code.store(code.at(array, index, type_of(dtype)), value, type_of(dtype))


def cast(code: Code, x: str | int, source: DType, target: DType) -> str:
    old, new, sign = type_of(source), type_of(target), "s" if source.kind == "i" else "u"
    if old == new:
        return str(x)
    if target.kind == "b":
        return apply(code, p.ne, source, [str(x), constant(source, 0)])
    if source.kind == "f" and target.kind != "f":
        return code.intrinsic(f"fpto{'s' if target.kind == 'i' else 'u'}i.sat", new, old, x)
    if source.kind == "f":
        how = "fpext" if source.bits < target.bits else "fptrunc"
    elif target.kind == "f":
        how = f"{sign}itofp"
    else:
        how = "trunc" if source.bits > target.bits else "sext" if sign == "s" else "zext"
    return code.convert(how, x, old, new)


def _quotient(code: Code, dtype: DType, a: str, b: str) -> str:
    """LLVM's division is undefined by 0, and of the least integer by -1."""
    kind = type_of(dtype)
    is_zero = is_odd = code.op("icmp eq", b, 0, kind)
    if dtype.kind == "i":
        is_odd = code.op("or", is_zero, code.op("icmp eq", b, -1, kind), "i1")
    how = "sdiv" if dtype.kind == "i" else "udiv"
    quotient = code.op(how, a, code.select(is_odd, 1, b, kind), kind)
    return code.select(is_odd, code.op("mul", a, b, kind), quotient, kind)


def _shifted(code: Code, primitive: Primitive, dtype: DType, x: str, count: str) -> str:
    kind = type_of(dtype)
    fits = code.op("icmp ult", count, dtype.bits, kind)
    if primitive is p.shift_right and dtype.kind == "i":
        return code.op("ashr", x, code.select(fits, count, dtype.bits - 1, kind), kind)
    moved = code.op("shl" if primitive is p.shift_left else "lshr", x, count, kind)
    return code.select(fits, moved, 0, kind)


@functools.cache
def _decomposed(primitive: Primitive, dtype: DType) -> Program:
    def rule(primitive: Primitive, args: Values, params: Params) -> Any:
        if primitive in FORMS and primitive not in SPECIAL:
            return None
        assert primitive.decompose is not None
        return primitive.decompose(*args, **params)

    x, y = Var((), dtype), Var((), dtype)
    return rewrite(Program([x], [Equation(primitive, (x,), {}, (y,))], [y]), rule)


def _written_out(code: Code, program: Program, given: Sequence[str]) -> str:
    names: dict[Atom, str] = dict(zip(program.inputs, given, strict=True))
    for op, inputs, _, (out,), _ in program.equations:
        args = [constant(y.dtype, y.number) if isinstance(y, Literal) else names[y] for y in inputs]
        names[out] = apply(code, op, inputs[-1].dtype, args, out.dtype)
    return names[program.outputs[0]]


def call(code: Code, function: Program, args: Sequence[str]) -> str:
    """The result of a Program on scalars, whose code all kernels share."""
    kinds, result = [type_of(x.dtype) for x in function.inputs], type_of(function.outputs[0].dtype)

    def source() -> str:
        own, names = Code(), [f"%x{i}" for i in range(len(args))]
        with own.in_lanes(code.lanes):
            value = _written_out(own, function, names)
            return own.function(list(zip(names, kinds, strict=True)), value, result)

    text = function.derived(("LLVM IR", code.lanes), source)
    return code.call(text, result, list(zip(args, kinds, strict=True)))


def select_by_mask(code: Code, dtype: DType, flag: str, a: str, b: str) -> str:
    """A choice of floats that x86 would make by a jump. The fence keeps LLVM from seeing it."""
    kind, whole = type_of(dtype), f"i{dtype.bits}"
    mask = code.convert("bitcast", code.convert("sext", flag, "i1", whole), whole, kind)
    fenced = code.intrinsic("arithmetic.fence", kind, kind, mask)
    mask, a, b = (code.convert("bitcast", x, kind, whole) for x in (fenced, a, b))
    bits = code.op("xor", b, code.op("and", code.op("xor", a, b, whole), mask, whole), whole)
    return code.convert("bitcast", bits, whole, kind)


def apply(
    code: Code, primitive: Primitive, dtype: DType, args: Sequence[str], result: DType | None = None
) -> str:
    """One of the ops that kernels have. `dtype` is that of its last operand."""
    kind, a, b, is_float = type_of(dtype), args[0], args[-1], dtype.kind == "f"
    if primitive in _INSTRUCTIONS:
        return code.op(_INSTRUCTIONS[primitive][{"f": 0, "i": 1}.get(dtype.kind, 2)], a, b, kind)
    if primitive in _INTRINSICS and is_float:
        return code.intrinsic(_INTRINSICS[primitive], kind, kind, a)
    match primitive:
        case p.select:
            return code.select(a, args[1], b, kind)
        case p.cast:
            return cast(code, a, dtype, result or dtype)
        case p.bitcast:
            return code.convert("bitcast", a, kind, type_of(result or dtype))
        case p.div:
            return code.op("fdiv", a, b, kind) if is_float else _quotient(code, dtype, a, b)
        case p.neg if is_float:
            return code.let(f"fneg {code.typed(a, kind)}")
        case p.neg:
            return code.op("sub", 0, a, kind)
        case p.bit_not:
            return code.op("xor", a, "true" if dtype.kind == "b" else -1, kind)
        case p.absolute:
            negated = apply(code, p.neg, dtype, args)
            return code.select(apply(code, p.lt, dtype, [a, "0"]), negated, a, kind)
        case p.maximum | p.minimum:
            wins = apply(code, p.lt, dtype, [a, b] if primitive is p.maximum else [b, a])
            wins = code.op("or", wins, code.op("fcmp uno", b, b, kind), "i1") if is_float else wins
            return code.select(wins, b, a, kind)
        case p.shift_left | p.shift_right:
            return _shifted(code, primitive, dtype, a, b)
    return _written_out(code, _decomposed(primitive, dtype), [a])

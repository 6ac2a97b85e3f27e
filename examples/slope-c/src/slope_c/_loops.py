"""The C loops of each primitive, which fill `out` from `x0`, `x1`, ... All are row-major."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

import slope
from slope import primitives as p
from slope.backend import Atom, Primitive, Shape, limits, numel
from slope.errors import BackendError
from slope_numpy import numpy_dtype

Axes = Sequence[int]

PRELUDE = """#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#define FOR(i, n) for (int64_t i = 0; i < n; i++)
#define CLAMP(i, n) (i < 0 ? 0 : i < n ? i : n - 1)
typedef union { float number; uint32_t bits; } word;
static float from_bfloat(uint16_t x) { return (word){.bits = (uint32_t)x << 16}.number; }
static uint16_t to_bfloat(float x) {
  uint32_t bits = (word){x}.bits;
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
"""
_FLOATS = {"float16": "_Float16", "bfloat16": "uint16_t", "float32": "float", "float64": "double"}


def ctype(dtype: slope.DType) -> str:
    if dtype.kind == "c":
        raise BackendError(f"c: {dtype} is not supported. Use the numpy backend.")
    return "bool" if dtype.kind == "b" else _FLOATS.get(dtype.name, f"{dtype.name}_t")


def at(name: str, x: Atom, index: Iterable[str]) -> str:
    """An element of an array, given an expression for each axis."""
    terms = [f"({i}) * {numel(x.shape[axis + 1 :])}" for axis, i in enumerate(index)]
    return f"{name}[{' + '.join(terms) or 0}]"


def loop(shape: Shape, statement: Callable[[list[str]], str]) -> str:
    """A statement for every index of a shape."""
    index = [f"i{axis}" for axis in range(len(shape))]
    heads = "".join(f"FOR({i}, {size}) " for i, size in zip(index, shape, strict=True))
    return f"  {heads}{statement(index)};\n"


def filled(out: Atom, number: Any) -> str:
    text = "".join(f"\\x{b:02x}" for b in np.array(number, numpy_dtype(out.dtype)).tobytes())
    return f'  FOR(i, {numel(out.shape)}) memcpy(out + i, "{text}", sizeof *out);\n'


_LIBM = (
    *(p.floor, p.ceil, p.trunc, p.sqrt, p.erf, p.exp, p.expm1, p.log, p.log1p, p.log2, p.log10),
    *(p.sin, p.cos, p.tan, p.asin, p.acos, p.atan, p.sinh, p.cosh, p.tanh),
)
_OPERATORS = {p.add: "+", p.sub: "-", p.mul: "*", p.eq: "==", p.ne: "!=", p.lt: "<", p.le: "<="}
_OPERATORS |= {p.bit_and: "&", p.bit_or: "|", p.bit_xor: "^"}
# An element of the result, by the kind of the first operand; "" stands for the other kinds.
_FORMULAS: dict[Primitive, dict[str, str]] = {
    **{primitive: {"": f"{primitive.name}({{0}})"} for primitive in _LIBM},
    **{primitive: {"": f"{{0}} {sign} {{1}}"} for primitive, sign in _OPERATORS.items()},
    p.select: {"": "{0} ? {1} : {2}"},
    p.neg: {"": "-{0}"},
    p.round_even: {"": "rint({0})"},
    p.bit_not: {"b": "!{0}", "": "~{0}"},
    p.absolute: {"f": "fabs({0})", "": "{0} < 0 ? -{0} : {0}"},
    p.maximum: {"": "{0} > {1} || {0} != {0} ? {0} : {1}"},
    p.minimum: {"": "{0} < {1} || {0} != {0} ? {0} : {1}"},
    p.shift_left: {"": "(uint64_t){1} < 8 * sizeof *out ? (uint64_t){0} << {1} : 0"},
    p.shift_right: {"": "(uint64_t){1} < 8 * sizeof *out ? {0} >> {1} : -({0} < 0)"},
    p.div: {
        "f": "{0} / {1}",
        "u": "{1} ? {0} / {1} : 0",
        "i": "{1} == -1 ? -{0} : {1} ? {0} / {1} : 0",  # the lowest int over -1 would trap
    },
}


def formula(primitive: Primitive, like: Atom, *operands: str) -> str:
    forms = _FORMULAS[primitive]
    return (forms.get(like.dtype.kind) or forms[""]).format(*operands)


def elementwise(primitive: Primitive, out: Atom, *args: Atom) -> str:
    operands = [f"x{n}[{'i' if x.shape else 0}]" for n, x in enumerate(args)]
    return f"  FOR(i, {numel(out.shape)}) out[i] = {formula(primitive, args[0], *operands)};\n"


def cast(out: Atom, x: Atom, dtype: slope.DType) -> str:
    value = "from_bfloat(x0[i])" if x.dtype is slope.bfloat16 else "x0[i]"
    if dtype is slope.bfloat16:
        value = f"to_bfloat({value})"
    elif x.dtype.kind == "f" and dtype.kind in "ui":  # it saturates, and NaN gives 0
        high = f"{dtype.name.upper()}_MAX"
        low = f"{dtype.name.upper()}_MIN" if dtype.kind == "i" else "0"
        inside = f"{value} == {value} ? ({ctype(dtype)}){value} : 0"
        value = f"{value} <= {low} ? {low} : {value} >= {high} ? {high} : {inside}"
    return f"  FOR(i, {numel(out.shape)}) out[i] = {value};\n"


def reading(out: Atom, x: Atom, source: Callable[[list[str]], Iterable[str]]) -> str:
    """Each element of `out` comes from the index of `x` that `source` gives for its own."""
    return loop(out.shape, lambda i: f"{at('out', out, i)} = {at('x0', x, source(i))}")


def strided(index: list[str], starts: Shape, steps: Axes) -> list[str]:
    return [f"{a} + {b} * {i}" for i, a, b in zip(index, starts, steps, strict=True)]


def placed(out: Atom, name: str, x: Atom, starts: Shape, steps: Axes) -> str:
    return loop(
        x.shape, lambda i: f"{at('out', out, strided(i, starts, steps))} = {at(name, x, i)}"
    )


def concatenate(out: Atom, *parts: Atom, axis: int) -> str:
    text, starts = "", [0] * out.ndim
    for n, x in enumerate(parts):
        text += placed(out, f"x{n}", x, tuple(starts), [1] * out.ndim)
        starts[axis] += x.shape[axis]
    return text


def reduction(combine: Primitive, out: Atom, x: Atom, axes: Axes) -> str:
    def statement(index: list[str]) -> str:
        total = at("out", out, [i for axis, i in enumerate(index) if axis not in axes])
        return f"{total} = {formula(combine, x, total, at('x0', x, index))}"

    low, high = limits(x.dtype)
    starts: dict[Primitive, Any] = {p.add: 0, p.mul: 1, p.maximum: low, p.minimum: high}
    return filled(out, starts[combine]) + loop(x.shape, statement)


def looked_up(x: Atom, indices: Sequence[Atom], first: int, axes: Axes, i: list[str]) -> list[str]:
    """The index of `x` for the index `i` of a gather's result. `indices` start at `x{first}`."""
    leading, rest = i[: indices[0].ndim], iter(i[indices[0].ndim :])
    found = {axis: at(f"x{first + n}", indices[n], leading) for n, axis in enumerate(axes)}
    return [f"CLAMP({found[a]}, {n})" if a in found else next(rest) for a, n in enumerate(x.shape)]


def scatter(out: Atom, x: Atom, updates: Atom, *indices: Atom, axes: Axes, mode: str) -> str:
    def statement(index: list[str]) -> str:
        old, new = at("out", out, looked_up(x, indices, 2, axes, index)), at("x1", updates, index)
        combine = {"add": p.add, "mul": p.mul, "min": p.minimum, "max": p.maximum}.get(mode)
        return f"{old} = {formula(combine, x, old, new) if combine else new}"

    return f"  memcpy(out, x0, {numel(x.shape)} * sizeof *out);\n" + loop(updates.shape, statement)


# Each takes the result, the operands and the equation's parameters.
LOOPS: dict[Primitive, Callable[..., str]] = {
    **{primitive: partial(elementwise, primitive) for primitive in _FORMULAS},
    p.cast: cast,
    p.iota: lambda out, size, dtype: f"  FOR(i, {size}) out[i] = i;\n",
    p.broadcast: lambda out, x, shape, axes: reading(out, x, lambda i: [i[a] for a in axes]),
    p.transpose: lambda out, x, order: reading(
        out, x, lambda i: [i[order.index(a)] for a in range(x.ndim)]
    ),
    p.flip: lambda out, x, axes: reading(
        out,
        x,
        lambda i: [f"{n - 1} - {i[a]}" if a in axes else i[a] for a, n in enumerate(x.shape)],
    ),
    p.strided_slice: lambda out, x, starts, shape, steps: reading(
        out, x, lambda i: strided(i, starts, steps)
    ),
    p.pad: lambda out, x, starts, shape, steps, fill: (
        filled(out, fill) + placed(out, "x0", x, starts, steps)
    ),
    p.concatenate: concatenate,
    p.reduce_sum: partial(reduction, p.add),
    p.reduce_prod: partial(reduction, p.mul),
    p.reduce_max: partial(reduction, p.maximum),
    p.reduce_min: partial(reduction, p.minimum),
    p.gather: lambda out, x, *indices, axes: reading(
        out, x, partial(looked_up, x, indices, 1, axes)
    ),
    p.scatter: scatter,
}

"""Arithmetic on tensors for which Slope has no op, or one with other special cases."""

from __future__ import annotations

import math

from slope._base import dtypes
from slope._operands.conversion import TensorLike, paired, wrap
from slope._ops import elementwise as ops
from slope._primitives import elementwise as p
from slope._primitives.elementwise import select, to_dtype
from slope._primitives.families import check_kind
from slope._primitives.markers import stop_gradient
from slope._tensor.tensor import Tensor


def floor_divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """As in Python, except that with an infinite operand it is the floor of the quotient."""
    x, y = paired("floor_divide", x1, x2)
    whole = p.floor_div(x, y)
    if x.dtype.kind != "f":
        return wrap(whole)
    return wrap(select(p.eq(p.maximum(abs(x), abs(y)), math.inf), p.floor(x / y), whole))


def power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`pow`, which never takes a power of 0.5 as `sqrt`: the two differ at -0 and -inf."""
    if type(x2) in (int, float) and x2 != 0.5:
        return ops.pow(x1, x2)
    return wrap(p.power(*paired("pow", x1, x2)))


def tanh(x: TensorLike) -> Tensor:
    """For an infinite real part, the imaginary zero keeps its operand's sign, unlike in C."""
    out = ops.tanh(x)
    if out.dtype.kind != "c":
        return out
    turned = ops.isinf(ops.real(x)) & (out.imag.signbit() != ops.imag(x).signbit())
    return ops.where(turned, out.conj(), out)


def nextafter(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The neighbour of `x1` on the side of `x2`. It has the derivative of `x1`."""
    x, y = paired("nextafter", x1, x2, "f")
    check_kind("nextafter", x, "f")
    whole = dtypes.of_kind("i", x.dtype.bits)
    sign, largest = dtypes.limits(whole)

    # Floats are in the order of their bits, read as a sign and a magnitude.
    x_bits, y_bits = (p.bitcast(v, dtype=whole) for v in (x, y))
    start, goal = (select(v < 0, -(v & largest), v) for v in (x_bits, y_bits))
    place = start + to_dtype(start < goal, whole) - to_dtype(start > goal, whole)
    bits = select(p.minimum(start, place) < 0, -place | sign, place)
    out = p.bitcast(select(p.eq(start, goal), y_bits, bits), dtype=x.dtype)

    finite = select(abs(x) < math.inf, x, 0)
    out = out - (stop_gradient(finite) - finite)
    return wrap(select(p.ne(x, x) | p.ne(y, y), math.nan, out))

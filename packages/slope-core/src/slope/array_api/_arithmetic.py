"""Arithmetic on tensors for which Slope has no op, or one with other special cases."""

from __future__ import annotations

import math

from slope._operands.conversion import TensorLike, paired, wrap
from slope._ops import elementwise as ops
from slope._primitives import elementwise as p
from slope._primitives.elementwise import select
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

"""What the kernels can compute, on a CPU and on a GPU alike."""

from __future__ import annotations

import math

import slope
from slope import primitives as p
from slope.backend import Elementwise, Literal, Params, Primitive, Value, Values
from slope_halide._codegen.source import FORMS, SPECIAL
from slope_loops.fusion import can_nest
from slope_loops.rewrites import BARRIERS


def has_kernel(primitive: Primitive) -> bool:
    """Whether kernels, or the steps around them, can express it."""
    if isinstance(primitive, Elementwise):
        return primitive in FORMS
    return can_nest(primitive) or primitive in (*BARRIERS, p.cond, p.while_loop)


def suits_kernel(primitive: Primitive, args: Values, params: Params) -> bool:
    """Whether they can for these operands. The special functions' own forms are for float32."""
    too_wide = primitive in SPECIAL and args[0].dtype is slope.float64
    return has_kernel(primitive) and not too_wide and "accumulator" not in params


def worked_round(primitive: Primitive, args: Values, params: Params) -> Value | None:
    """The first rewrite."""
    divisor = args[-1] if primitive is p.div else None
    if isinstance(divisor, Literal) and divisor.dtype.kind == "f" and divisor.number == 0:
        # Halide refuses to divide by a constant zero. This product has the same value.
        return args[0] * math.copysign(math.inf, divisor.number)
    return None

"""How each primitive is written in NumPy. Eager ops and generated source share this one table."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from slope import primitives as p
from slope.backend import Primitive
from slope_numpy import kernels, matrix_kernels

NAMESPACE: dict[str, Any] = {
    "np": np,
    "ml_dtypes": ml_dtypes,
    "kernels": kernels,
    "matrix_kernels": matrix_kernels,
}

OPERATORS = {
    p.add: "{} + {}",
    p.sub: "{} - {}",
    p.mul: "{} * {}",
    p.neg: "-{}",
    p.eq: "{} == {}",
    p.ne: "{} != {}",
    p.lt: "{} < {}",
    p.le: "{} <= {}",
    p.bit_and: "{} & {}",
    p.bit_or: "{} | {}",
    p.bit_xor: "{} ^ {}",
    p.bit_not: "~{}",
}

_SAME_NAME = (
    *(p.maximum, p.minimum, p.remainder, p.floor, p.ceil, p.trunc, p.sqrt, p.hypot, p.conj),
    *(p.exp, p.expm1, p.log, p.log1p, p.log2, p.log10),
    *(p.sin, p.cos, p.tan, p.asin, p.acos, p.atan, p.atan2),
    *(p.sinh, p.cosh, p.tanh, p.asinh, p.acosh, p.atanh),
)
UFUNCS: dict[Primitive, str] = {
    **{primitive: primitive.name for primitive in _SAME_NAME},
    p.add: "add",
    p.sub: "subtract",
    p.mul: "multiply",
    p.neg: "negative",
    p.eq: "equal",
    p.ne: "not_equal",
    p.lt: "less",
    p.le: "less_equal",
    p.bit_and: "bitwise_and",
    p.bit_or: "bitwise_or",
    p.bit_xor: "bitwise_xor",
    p.bit_not: "invert",
    p.absolute: "abs",
    p.round_even: "rint",
    p.floor_div: "floor_divide",
    p.shift_left: "left_shift",
    p.shift_right: "right_shift",
}

# Functions of the operands, and then of the parameters in order, by position.
FUNCTIONS: dict[Primitive, str] = {
    **{primitive: f"np.{name}" for primitive, name in UFUNCS.items()},
    p.real: "np.real",
    p.imag: "np.imag",
    p.reshape: "np.reshape",
    p.transpose: "np.transpose",
    p.flip: "np.flip",
    p.argmax: "np.argmax",
    p.argmin: "np.argmin",
    p.size_of: "np.int64",
}

# Slope's own functions, which take the parameters by keyword.
KERNELS: dict[Primitive, str] = {
    **{getattr(p, name): f"kernels.{name}" for name in kernels.__all__ if hasattr(p, name)},
    **{getattr(p, name): f"matrix_kernels.{name}" for name in matrix_kernels.__all__},
    p.div: "kernels.divide",
}

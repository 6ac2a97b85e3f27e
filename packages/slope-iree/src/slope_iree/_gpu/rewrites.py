"""What IREE compiles for a CPU, but not, or not correctly, for a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import slope
from slope import primitives as p
from slope.backend import (
    Literal,
    Params,
    Primitive,
    Value,
    Values,
    halves_in_float32,
    is_static,
    made_by,
    without_empty_arrays,
)
from slope_iree import _rewrites
from slope_iree._arrays import stored
from slope_iree._gpu import stages
from slope_iree._targets import Target
from slope_loops.access import is_reduction
from slope_loops.rewrites.products import split_depth
from slope_loops.rewrites.reductions import in_stages


def _zero_if_finite(x: Value, zero: Value | float) -> Value:
    return p.select(abs(x) < math.inf, zero, math.nan)


def _cancellations(primitive: Primitive, args: Values, params: Params) -> Any:
    """A shader compiler may take `x * 0` and `x - x` for 0, although `x` may not be finite."""
    if primitive not in (p.mul, p.sub) or args[0].dtype not in (slope.float32, slope.float64):
        return None
    x, y = sorted(args, key=lambda value: isinstance(value, Literal))
    if isinstance(x, Literal):
        return None
    if primitive is p.sub:
        return _zero_if_finite(x, Literal(0, x.dtype)) if x is y else None
    if not (isinstance(y, Literal) and y.number == 0):
        return None
    bits = slope.int32 if x.dtype is slope.float32 else slope.int64
    zero, opposite = y, Literal(-y.number, y.dtype)
    return _zero_if_finite(x, p.select(p.bitcast(x, dtype=bits) < 0, opposite, zero))


def _sort_of_one(primitive: Primitive, args: Values, params: Params) -> Any:
    """The sorting network would be a kernel that does nothing, which IREE fails on for CUDA."""
    if primitive is not p.argsort or args[0].shape[-1] != 1:
        return None
    return p.full(primitive.infer(*args, **params)[0], 0, slope.int64)


def _stored_operands(primitive: Primitive, args: Values, params: Params) -> Any:
    """Keep producers out of a kernel whose threads read each other's elements.

    IREE would stage what they make in shared memory, with no barrier before it is read. It does
    that with anything before a product or a reduction, and copies a cast into any consumer.
    """
    if primitive is p.broadcast:
        loose = [x for x in args if x.shape and made_by(x, p.cast)]
    elif primitive is p.dot_general or is_reduction(primitive):
        loose = [x for x in args if x.shape and not made_by(x, stored)]
    else:
        return None
    return primitive(*(stored(x) if x in loose else x for x in args), **params) if loose else None


def _in_stages(primitive: Primitive, args: Values, params: Params) -> Any:
    """A length must be known to be shared between threads."""
    if is_reduction(primitive) and is_static(tuple(args[0].shape[a] for a in params["axes"])):
        return in_stages(primitive, args, params, stages.POLICY)
    return None


# Halves come before the stages, which would round each partial result.
_RULES: tuple[Callable[[Primitive, Values, Params], Any], ...] = (
    *(without_empty_arrays, halves_in_float32, _sort_of_one),
    *(_in_stages, partial(split_depth, policy=stages.POLICY), stages.scatters),
)


def rewrite(primitive: Primitive, args: Values, params: Params, target: Target) -> Any:
    """The replacement for one application, or None."""
    for rule in _RULES if target.driver == "cuda" else (*_RULES, _cancellations):
        if (result := rule(primitive, args, params)) is not None:
            return result
    result = _rewrites.rewrite(primitive, args, params, None)
    return _stored_operands(primitive, args, params) if result is None else result

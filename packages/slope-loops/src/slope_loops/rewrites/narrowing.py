"""Products whose operands were widened, for a backend that widens as it multiplies."""

from __future__ import annotations

from typing import Any

import slope
from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values, made_by
from slope_loops.extents import is_dynamic
from slope_loops.policy import Policy

_SUMS = {slope.bfloat16: slope.float32} | dict.fromkeys(
    (slope.int8, slope.uint8, slope.int16), slope.int32
)
_MOVES = p.transpose, p.reshape, p.strided_slice, p.broadcast, p.flip


def _before_widening(x: Value, policy: Policy) -> Value | None:
    """The same elements in the narrow dtype that they were cast from, if they were."""
    if made := made_by(x, p.cast):
        (source,), _ = made
        return source if source.dtype in policy.narrow and _SUMS[source.dtype] is x.dtype else None
    for move in _MOVES:
        if (made := made_by(x, move)) and (inner := _before_widening(made[0][0], policy)):
            return move(inner, **made[1])
    return None


def narrowed(args: Values, params: Params, policy: Policy) -> tuple[Values, Params]:
    """A product's operands and parameters, with an `accumulator` in the place of their casts."""
    a, b = (_before_widening(x, policy) for x in args)
    if a is None or b is None:
        return args, params
    dtype = a.dtype if a.dtype is b.dtype else slope.int16
    if dtype not in policy.narrow:
        return args, params
    return [p.to_dtype(x, dtype) for x in (a, b)], {**params, "accumulator": args[0].dtype}


def _in_whole_groups(args: Values, params: Params, policy: Policy) -> Value | None:
    """Zeros fill up a long depth once, which spares the kernel a test of each element."""
    axes, group = [axes[-1:] for axes in params["contract"]], 4 // args[0].dtype.itemsize
    depth = args[0].shape[axes[0][0]] if axes[0] else 0
    if is_dynamic(depth) or depth < policy.wide or depth % group == 0:
        return None
    pairs = zip(args, axes, strict=True)
    filled = (p.padded(x, [(0, -depth % group), *[(0, 0)] * (x.ndim - 1 - i)]) for x, (i,) in pairs)
    return p.dot_general(*filled, **params)


def narrow_products(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Give `dot_general` its narrow operands. A sum of narrow integers wraps round at the end."""
    if primitive is not p.dot_general:
        return None
    if "accumulator" in params:
        return _in_whole_groups(args, params, policy)
    if (dtype := args[0].dtype) in policy.narrow:
        return p.to_dtype(p.dot_general(*args, **params, accumulator=_SUMS[dtype]), dtype)
    operands, params = narrowed(args, params, policy)
    return None if operands is args else p.dot_general(*operands, **params)

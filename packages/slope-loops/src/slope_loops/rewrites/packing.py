"""Weights in the layout that a product reads, which a backend can keep from call to call."""

from __future__ import annotations

import math
from typing import Any

from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values, is_lasting, is_static
from slope_loops.access import other_axes
from slope_loops.policy import Policy

# A barrier behind which weights are stored in that layout.
packed = type(p.barrier)("slope.packed")


def stored(x: Value, barrier: Primitive = p.barrier) -> Value:
    result: Value = barrier.bind([x], {})[0]
    return result


def in_panels(w: Value, policy: Policy) -> Value:
    """The same (groups, depth, columns), as a view of panels of adjacent columns."""
    groups, depth, columns = w.shape
    width = policy.panel_width(columns, w.dtype.itemsize)
    count = -(-columns // width)
    w = p.reshaped(p.padded(w, [(0, count * width - columns)]), (groups, depth, count, width))
    w = p.permuted(stored(p.permuted(w, (0, 2, 1, 3)), packed), (0, 2, 1, 3))
    return p.narrow(p.reshaped(w, (groups, depth, count * width)), 2, 0, columns)


def lasting_weights(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Pack a product's right operand ahead of it, if later calls will pass the same one."""
    if primitive is not p.dot_general or not policy.keeps_packed or params["batch"][0]:
        return None
    (x, w), (left, right) = args, params["contract"]
    if not (is_lasting(w) and is_static(w.shape)) or "accumulator" in params:
        return None
    free = other_axes(w, right)
    depth, columns = ([w.shape[axis] for axis in axes] for axes in (right, free))
    matrix = p.reshaped(p.permuted(w, (*right, *free)), (1, math.prod(depth), math.prod(columns)))
    w = p.reshaped(in_panels(matrix, policy), (*depth, *columns))
    return p.dot_general(x, w, contract=(left, tuple(range(len(depth)))), batch=((), ()))

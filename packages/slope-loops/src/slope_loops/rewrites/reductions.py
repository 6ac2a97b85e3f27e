"""Long sums in stages, for accuracy and for threads."""

from __future__ import annotations

import math
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values
from slope_loops.access import is_reduction, shape_of
from slope_loops.policy import Policy


def cut(x: Value, axis: int, size: int) -> tuple[Value, Value | None]:
    """The whole pieces along an axis, which becomes two, and what is left over."""
    count, rest = divmod(shape_of(x)[axis], size)
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    pieces = p.reshaped(p.narrow(x, axis, 0, count * size), shape)
    return pieces, p.narrow(x, axis, count * size, rest) if rest else None


def _divisor_near(length: int, wanted: int, lanes: int) -> int:
    """A divisor of `length` within a factor of 2 of `wanted`, or else `wanted`."""
    divisors = [n for n in range(wanted // 2 + 1, 2 * wanted) if length % n == 0]
    return min(divisors, key=lambda n: (n % lanes > 0, abs(n - wanted)), default=wanted)


def in_stages(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Reduce long or leading axes to partial results first.

    That bounds the rounding error, gives threads separate rows to work on, and lets the first
    stage run along with whatever else walks those rows.
    """
    if not is_reduction(primitive):
        return None
    (x,), axes = args, params["axes"]
    shape, size = shape_of(x), math.prod(shape_of(x))
    length = math.prod(shape[axis] for axis in axes)
    if length <= (
        policy.longest_column if size < policy.shared_reduction else policy.shortest_column
    ):
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes and shape[axis] > 1]
    last = max(axis for axis in axes if shape[axis] > 1)
    first = max((axis + 1 for axis in kept if axis < last), default=0)
    result = tuple(n for axis, n in enumerate(shape) if axis not in axes)
    run, inner = math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])
    rows = p.reshaped(x, (*shape[:first], run, inner))
    if run < length:  # the reduced axes are not all adjacent
        earlier = tuple(axis for axis in axes if axis < first)
        return p.reshaped(primitive(primitive(rows, axes=(first,)), axes=earlier), result)
    half = policy.longest_column // 2
    if inner == 1 and run > policy.longest_row:
        wanted = policy.longest_row // 4
    elif inner > 1 and (run > policy.longest_column or (size == run * inner and run >= half)):
        least = max(policy.shortest_column, run // half, policy.column_block // inner)
        wanted = min(least, half, run // 4)
    else:
        return None
    blocks, rest = cut(rows, first, _divisor_near(run, wanted, policy.shortest_run))
    out = primitive(primitive(blocks, axes=(first + 1,)), axes=(first,))
    if rest is not None:
        assert primitive.traits.combiner is not None
        out = primitive.traits.combiner(out, primitive(rest, axes=(first,)))
    return p.reshaped(out, result)


def wide_running_sums(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Terms are added one after another, so a long float32 running sum is kept in float64."""
    if not primitive.traits.running:
        return None
    (x,), length = args, shape_of(args[0])[params["axis"]]
    if length == 1:
        return x
    if primitive is p.cumsum and x.dtype is slope.float32 and length > policy.longest_running_sum:
        return p.to_dtype(p.cumsum(p.to_dtype(x, slope.float64), **params), x.dtype)
    return None

"""Long sums in stages, for accuracy and for threads."""

from __future__ import annotations

import math
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Extent, Params, Primitive, Value, Values, made_by, surely_at_most
from slope_loops.access import is_reduction
from slope_loops.extents import is_dynamic, may_exceed, typical
from slope_loops.policy import Policy


def cut(x: Value, axis: int, size: int) -> tuple[Value, Value | None]:
    """The whole pieces along an axis, which becomes two, and what is left over."""
    count, rest = divmod(x.shape[axis], size)
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    pieces = p.reshaped(p.narrow(x, axis, 0, count * size), shape)
    return pieces, p.narrow(x, axis, count * size, rest) if rest != 0 else None


def _divisor_near(length: int, wanted: int, lanes: int) -> int:
    """A divisor of `length` within a factor of 2 of `wanted`, or else `wanted`."""
    divisors = [n for n in range(wanted // 2 + 1, 2 * wanted) if length % n == 0]
    return min(divisors, key=lambda n: (n % lanes > 0, abs(n - wanted)), default=wanted)


def _piece(run: Extent, inner: Extent, policy: Policy) -> int:
    """How many terms should make each partial result."""
    if inner == 1:
        return policy.longest_row // 4
    half, length = policy.longest_column // 2, typical(run)
    least = max(policy.shortest_column, length // half, policy.column_block // typical(inner))
    return min(least, half, half if is_dynamic(run) else length // 4)


def _in_pieces(primitive: Primitive, rows: Value, axis: int, piece: int) -> Value:
    blocks, rest = cut(rows, axis, piece)
    out = primitive(primitive(blocks, axes=(axis + 1,)), axes=(axis,))
    assert primitive.traits.combiner is not None
    return out if rest is None else primitive.traits.combiner(out, primitive(rest, axes=(axis,)))


def _is_partial(x: Value, primitive: Primitive) -> bool:
    """Whether it is the result of such a reduction, in any dtype or shape."""
    while made := made_by(x, p.cast) or made_by(x, p.reshape):
        x = made[0][0]
    return made_by(x, primitive) is not None


def _of_any_length(primitive: Primitive, x: Value, first: int, last: int, policy: Policy) -> Any:
    """For the adjacent axes from `first` to `last`, of which one is symbolic."""
    shape, axes = x.shape, tuple(range(first, last + 1))
    run, inner = math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])
    if surely_at_most(run, policy.longest_row if inner == 1 else policy.longest_column):
        return None
    if math.prod(shape[:first]) == 1 and not _is_partial(x, primitive):  # the threads have no rows
        lead = next(axis for axis in axes if shape[axis] != 1)
        if typical(math.prod(shape[lead + 1 : last + 1])) >= policy.shortest_column:
            rows = primitive(x, axes=tuple(range(lead + 1, last + 1)))
            return primitive(rows, axes=tuple(range(first, lead + 1)))
        if primitive is p.reduce_sum:  # which has a result for no pieces, or for nothing left over
            return _in_pieces(primitive, p.reshaped(x, (run, inner)), 0, _piece(run, inner, policy))
    if primitive is p.reduce_sum and x.dtype is slope.float32:  # precision stands in for stages
        return p.to_dtype(primitive(p.to_dtype(x, slope.float64), axes=axes), x.dtype)
    return None


def in_stages(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Reduce long or leading axes to partial results first.

    That bounds the rounding error, gives threads separate rows to work on, and lets the first
    stage run along with whatever else walks those rows.
    """
    if not is_reduction(primitive):
        return None
    (x,), axes = args, params["axes"]
    shape, size = x.shape, math.prod(x.shape)
    length, is_large = (
        math.prod(shape[a] for a in axes),
        may_exceed(size, policy.shared_reduction - 1),
    )
    if surely_at_most(length, policy.shortest_column if is_large else policy.longest_column):
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes and shape[axis] != 1]
    last = max(axis for axis in axes if shape[axis] != 1)
    first = max((axis + 1 for axis in kept if axis < last), default=0)
    result = tuple(n for axis, n in enumerate(shape) if axis not in axes)
    run, inner = math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])
    rows = p.reshaped(x, (*shape[:first], run, inner))
    if run != length:  # the reduced axes are not all adjacent
        earlier = tuple(axis for axis in axes if axis < first)
        return p.reshaped(primitive(primitive(rows, axes=(first,)), axes=earlier), result)
    if is_dynamic(run):
        out = _of_any_length(primitive, x, first, last, policy)
        return out and p.reshaped(out, result)
    alone = size == run * inner and run >= policy.longest_column // 2
    if not (run > policy.longest_row if inner == 1 else run > policy.longest_column or alone):
        return None
    piece = _divisor_near(run, _piece(run, inner, policy), policy.shortest_run)
    return p.reshaped(_in_pieces(primitive, rows, first, piece), result)


def wide_running_sums(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Terms are added one after another, so a long float32 running sum is kept in float64."""
    if not primitive.traits.running:
        return None
    (x,), length = args, args[0].shape[params["axis"]]
    if length == 1:
        return x
    is_long = may_exceed(length, policy.longest_running_sum)
    if primitive is p.cumsum and x.dtype is slope.float32 and is_long:
        return p.to_dtype(p.cumsum(p.to_dtype(x, slope.float64), **params), x.dtype)
    return None

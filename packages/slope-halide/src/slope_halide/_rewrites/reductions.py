"""Long sums in stages, for accuracy and for threads."""

from __future__ import annotations

import math
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Params, Primitive, Values
from slope_halide._partition.access import REDUCTIONS, shape_of

_COMBINE = {p.reduce_sum: p.add, p.reduce_prod: p.mul, p.reduce_max: p.maximum}
_COMBINE[p.reduce_min] = p.minimum
_LARGE = 1 << 16  # elements; a reduction of fewer is not worth sharing between threads
_LONGEST_ROW = 1 << 14  # terms that one set of vector accumulators adds accurately
_LONGEST_COLUMN = 512  # likewise for a single accumulator


def _divisor_near(length: int, wanted: int) -> int:
    """A divisor of `length` within a factor of 2 of `wanted`, or else `wanted`."""
    divisors = [n for n in range(wanted // 2 + 1, 2 * wanted) if length % n == 0]
    return min(divisors, key=lambda n: (n % 8 > 0, abs(n - wanted)), default=wanted)


def in_stages(primitive: Primitive, args: Values, params: Params) -> Any:
    """Reduce long or leading axes to partial results first.

    That bounds the rounding error, gives threads separate rows to work on, and lets the first
    stage run along with whatever else walks those rows.
    """
    if primitive not in REDUCTIONS:
        return None
    (x,), axes = args, params["axes"]
    shape, size = shape_of(x), math.prod(shape_of(x))
    length = math.prod(shape[axis] for axis in axes)
    if length <= 32 or (length <= _LONGEST_COLUMN and size < _LARGE):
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
    if inner == 1 and run > _LONGEST_ROW:
        chunk = _divisor_near(run, _LONGEST_ROW // 4)
    elif inner > 1 and (run > _LONGEST_COLUMN or (size == run * inner and run >= 256)):
        chunk = _divisor_near(run, min(max(32, run // 256, 4096 // inner), 256, run // 4))
    else:
        return None
    count, rest = divmod(run, chunk)
    blocks = p.reshaped(p.narrow(rows, first, 0, run - rest), (*shape[:first], count, chunk, inner))
    out = primitive(primitive(blocks, axes=(first + 1,)), axes=(first,))
    if rest:
        tail = primitive(p.narrow(rows, first, run - rest, rest), axes=(first,))
        out = _COMBINE[primitive](out, tail)
    return p.reshaped(out, result)


def wide_running_sums(primitive: Primitive, args: Values, params: Params) -> Any:
    """Terms are added one after another, so a long float32 running sum is kept in float64."""
    if primitive not in (p.cumsum, p.cumprod):
        return None
    (x,), length = args, shape_of(args[0])[params["axis"]]
    if length == 1:
        return x
    if primitive is p.cumsum and x.dtype is slope.float32 and length > 64:
        return p.to_dtype(p.cumsum(p.to_dtype(x, slope.float64), **params), x.dtype)
    return None

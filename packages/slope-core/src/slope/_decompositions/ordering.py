"""The positions of extremes, and sorting."""

from __future__ import annotations

from slope._base import dtypes
from slope._base.dispatch import Primitive, Values
from slope._base.dtypes import int64
from slope._base.sizes import Extent
from slope._base.values import Literal, Value
from slope._control.loops import repeat_while, scan_over
from slope._decompositions.floats import is_nan, to_bits
from slope._primitives.elementwise import eq, select, size_as, to_dtype
from slope._primitives.indexing import gather
from slope._primitives.reductions import reduce_max, reduce_min
from slope._primitives.shape import full, move_axis, narrow, positions, restore

_FEW = 32  # up to this many, picking the least repeatedly beats sorting


def _first_true(flags: Value, axis: int) -> Value:
    length = flags.shape[axis]
    dtype = dtypes.int32 if isinstance(length, int) and length < 2**31 else int64
    places = select(flags, positions(flags.shape, axis, dtype), dtypes.limits(dtype)[1])
    return to_dtype(reduce_min(places, axes=(axis,)), int64)


def _first_extreme(extreme: Primitive, x: Value, axis: int) -> Value:
    wins = eq(x, restore(extreme(x, axes=(axis,)), x.shape, (axis,)))
    return _first_true(wins | is_nan(x) if x.dtype.kind == "f" else wins, axis)


def argmax(x: Value, *, axis: int) -> Value:
    return _first_extreme(reduce_max, x, axis)


def argmin(x: Value, *, axis: int) -> Value:
    return _first_extreme(reduce_min, x, axis)


def _keys(x: Value) -> Value:
    """Integers in the order of `x`, with both zeros equal and NaN last."""
    if x.dtype.kind != "f":
        return to_dtype(x, dtypes.int8) if x.dtype.kind == "b" else x
    x = to_dtype(x, dtypes.promote_types(x.dtype, dtypes.float32))
    bits = to_bits(x)
    highest = dtypes.limits(bits.dtype)[1]
    return select(is_nan(x), highest, select(bits < 0, -(bits & highest), bits))


def argsort(x: Value, *, count: Extent, descending: bool) -> Value:
    last, length = x.ndim - 1, x.shape[-1]
    if 0 in x.shape or count == 0:
        return full((*x.shape[:-1], count), 0, int64)
    keys = ~_keys(x) if descending else _keys(x)
    if isinstance(count, int) and count <= _FEW and count != length:
        return _least_few(keys, count)
    return narrow(_bitonic(keys), last, 0, count)


def _least_few(keys: Value, count: int) -> Value:
    last, highest = keys.ndim - 1, dtypes.limits(keys.dtype)[1]

    def step(carry: list[Value], _: list[Value]) -> tuple[Values, Values]:
        # What is still free comes after the previous pick, in the order of key and then position.
        key, at = (restore(part, keys.shape, (last,)) for part in carry)
        free = (keys > key) | (eq(keys, key) & (positions(keys.shape, last) > at))
        least = reduce_min(select(free, keys, highest), axes=(last,))
        chosen = _first_true(free & eq(keys, restore(least, keys.shape, (last,))), last)
        return [least, chosen], [chosen]

    rows = keys.shape[:-1]
    init = [full(rows, dtypes.limits(keys.dtype)[0], keys.dtype), full(rows, -1, int64)]
    return move_axis(scan_over(step, init, [], count)[1][0], 0, last)


def _bitonic(keys: Value) -> Value:
    """A sorting network. Every exchange is ascending, so missing elements can act as infinite."""
    shape, length = keys.shape, size_as(keys.shape[-1], int64)

    def step(_: Value, block: Value, gap: Value, keys: Value, order: Value) -> Values:
        *rows, here = (positions(shape, axis) for axis in range(len(shape)))
        there = here ^ select(eq(gap * 2, block), block - 1, gap)
        key, index = (gather(v, *rows, there, axes=tuple(range(len(shape)))) for v in (keys, order))
        smaller = (key < keys) | (eq(key, keys) & (index < order))
        swap = (there < length) & eq(smaller, here < there)
        merged = eq(gap, 1)
        following = select(merged, block * 2, block), select(merged, block, gap >> 1)
        moved = select(swap, key, keys), select(swap, index, order)
        return [~merged | (block < length), *following, *moved]

    first = [length > 1, Literal(2, int64), Literal(1, int64)]
    return repeat_while(step, [*first, keys, positions(shape, len(shape) - 1)])[-1]

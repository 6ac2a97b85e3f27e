"""Brings products, long reductions and long concatenations into the forms that kernels take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values, made_by
from slope_iree._cpu.access import VIEWS, Access, along, last_stride, size_of, through, view_of
from slope_iree._cpu.primitives import partials, tiles
from slope_iree._cpu.products import TILE_ROWS
from slope_iree._cpu.schedule import VECTOR_BYTES

_MOST_PARTS = 8  # of a concatenation, each of which is an array and a nest in its kernel
_LARGE = 1 << 16  # elements that are worth a task
_LONG_ROW = 1 << 13  # terms that the lanes of a vector add accurately between them
_LONG_COLUMN = 256  # likewise for one lane
_DEEP = 1 << 10  # a product's depth, over which a panel still fits in the cache
_FEW_PRODUCTS = 1 << 9  # for each matrix, which do not repay packing
_NEAR_BYTES = 512  # a stride at which an operand streams as well as if it were packed


def in_stages(primitive: Primitive, args: Values, params: Params) -> Any:
    """Reduce a long axis to partial results first, for accuracy and to give threads a share."""
    (x,), axes = args, params["axes"]
    terms = math.prod(int(x.shape[axis]) for axis in axes)
    kept, last = size_of(x) // terms, max((a for a in axes if x.shape[a] > 1), default=0)
    if math.prod(x.shape[last + 1 :]) < 4:
        parts = terms // _LONG_ROW
    elif kept >= _LARGE // 4:
        parts = -(-terms // _LONG_COLUMN)
    else:
        parts = terms // min(max(32, _LARGE // kept), _LONG_COLUMN)
    if parts <= 1:
        return None
    return primitive(partials(x, op=primitive, axes=axes, parts=parts), axes=(0,))


def few_parts(primitive: Primitive, args: Values, params: Params) -> Any:
    """Concatenate many arrays a few at a time."""
    if len(args) <= _MOST_PARTS:
        return None
    some = (args[i : i + _MOST_PARTS] for i in range(0, len(args), _MOST_PARTS))
    return primitive(*(primitive(*parts, **params) for parts in some), **params)


def stored(x: Value) -> Value:
    """`x`, written to memory in its own order."""
    result: Value = p.barrier.bind([x], {})[0]
    return result


def _in_memory(x: Value, access: Access) -> Access:
    """An access to `x` as one to the array that `x` views."""
    while views := [(op, made) for op in VIEWS if (made := made_by(x, op))]:
        ((primitive, ((source,), params)),) = views
        if (inner := through(access, view_of(primitive, params, source, x))) is None:
            break
        x, access = source, inner
    return access


class _Factor(NamedTuple):
    """An operand of a product as (batch, size, depth), and how it lies in memory."""

    value: Value
    size: int
    access: Access

    def _is_near(self) -> bool:
        return abs(last_stride(self.access.groups[2])) * self.value.dtype.itemsize <= _NEAR_BYTES

    def width(self) -> int:
        return min(self.size, VECTOR_BYTES // self.value.dtype.itemsize)

    def serves_as_left(self, right: _Factor) -> bool:
        """Whether it is as quick to read where it lies."""
        return self._is_near() or right.size <= 2 * right.width()

    def serves_as_right(self, left: _Factor) -> bool:
        extent, stride = self.access.groups[1][-1]
        adjacent = stride == 1 and extent % self.width() == 0
        return adjacent and (self._is_near() or left.size <= 2 * TILE_ROWS)

    def packing_cost(self, width: int) -> float:
        """Roughly, in cycles."""
        across = self.access.groups[1]
        # A ragged edge cannot be cut from a view of several axes, so that is stored first.
        twice = len(across) > 1 and self.size % width > 0
        return size_of(self.value) * ((0.3 if last_stride(across) == 1 else 1) + twice)

    def reading_cost(self) -> float:
        """The cycles lost by reading it where it lies."""
        dense = 1 in map(last_stride, self.access.groups[1:])
        return size_of(self.value) * (0 if dense else 2)

    def panels(self, width: int, packed: bool = True) -> Value:
        def cut(start: int, count: int) -> Value:
            batch, _, depth = self.value.shape
            part = p.narrow(self.value, 1, start, count * width)
            return p.permuted(p.reshaped(part, (batch, count, width, depth)), (0, 1, 3, 2))

        whole = cut(0, self.size // width)
        if self.size % width:
            return p.concatenate(whole, cut(self.size - width, 1), axis=1)
        return stored(whole) if packed else whole


def _cost(left: _Factor, right: _Factor) -> float:
    """Roughly the cycles of a product, with vectors along `right`."""
    (batch, _, depth), height = left.value.shape, min(TILE_ROWS, left.size)
    count = -(-left.size // height) * -(-right.size // right.width()) * int(batch * depth)
    vectors = 2 if right.width() * right.value.dtype.itemsize > VECTOR_BYTES // 2 else 1
    run = int(depth)  # the innermost loop ends where an operand's stride changes
    if left.serves_as_left(right):
        packing, run = left.reading_cost(), left.access.groups[2][-1].extent
    else:
        packing = left.packing_cost(height)
    if right.serves_as_right(left):
        run = min(run, right.access.groups[2][-1].extent)
    else:
        packing += right.packing_cost(right.width())
    return count * (max(4, height * vectors / 2) + 8 / run) + packing


def _tiled(left: _Factor, right: _Factor) -> Value:
    a = left.value if left.serves_as_left(right) else left.panels(min(TILE_ROWS, left.size))
    b = right.panels(right.width(), packed=not right.serves_as_right(left))
    depth, results = int(left.value.shape[2]), left.size * right.size
    # The partial results must stay small beside the operands.
    parts = max(1, min(depth // _DEEP, depth * (left.size + right.size) // (2 * results)))
    return p.reduce_sum(tiles(a, b, rows=left.size, columns=right.size, parts=parts), axes=(0,))


def _as_sum(args: Values, free: list[list[int]], params: Params) -> Value:
    """A product that reuses no loads is a sum of terms, laid out as the larger operand is."""
    large = int(size_of(args[1]) > size_of(args[0]))
    x, y, extra = args[large], args[1 - large], len(free[1 - large])
    shape = (*(y.shape[axis] for axis in free[1 - large]), *x.shape)
    pairs = (params["batch"][side] + params["contract"][side] for side in (1 - large, large))
    places = {axis: extra + other for axis, other in zip(*pairs, strict=True)}
    places |= {axis: i for i, axis in enumerate(free[1 - large])}
    order = sorted(places, key=places.__getitem__)
    moves = (long := [axis for axis in order if y.shape[axis] > 1]) != sorted(long)
    y = stored(p.permuted(y, order)) if moves else p.permuted(y, order)
    terms = p.restore(x, shape, range(extra))
    terms = terms * p.broadcast(y, shape=shape, axes=tuple(sorted(places.values())))
    summed = tuple(sorted(extra + axis for axis in params["contract"][large]))
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    sides = [list(range(extra)), [extra + axis for axis in free[large]]][:: 1 if large else -1]
    wanted = [*(extra + axis for axis in params["batch"][large]), *sides[0], *sides[1]]
    return p.permuted(p.reduce_sum(terms, axes=summed), list(map(kept.index, wanted)))


def product(primitive: Primitive, args: Values, params: Params) -> Any:
    """Tile a `dot_general` the cheaper way round, and pack the operands that need it."""
    contract, batch = params["contract"], params["batch"]
    free = [
        [axis for axis in range(x.ndim) if axis not in contract[side] + batch[side]]
        for side, x in enumerate(args)
    ]
    count, rows, columns, depth = (
        math.prod(int(args[side].shape[axis]) for axis in axes)
        for side, axes in ((0, batch[0]), (0, free[0]), (1, free[1]), (0, contract[0]))
    )
    if depth == 1:
        assert primitive.decompose is not None
        return primitive.decompose(*args, **params)
    if min(rows, columns) == 1 or rows * columns * depth < _FEW_PRODUCTS:
        return _as_sum(args, free, params)

    def factor(side: int, order: Sequence[int]) -> _Factor:
        x, size = args[side], (rows, columns)[side]
        axes = [*batch[side], *free[side], *(contract[side][i] for i in order)]
        value = p.reshaped(p.permuted(x, axes), (count, size, depth))
        return _Factor(value, size, _in_memory(value, along(value.shape, [0], [1], [2])))

    # The depth may be counted through in either operand's order of axes.
    choices = []
    for own in contract:
        a, b = (factor(side, sorted(range(len(own)), key=own.__getitem__)) for side in (0, 1))
        # Whatever reads a transposed result does so element by element.
        choices += [
            (_cost(a, b), a, b, False),
            (_cost(b, a) + count * rows * columns * 1.5, b, a, True),
        ]
    _, left, right, swapped = min(choices, key=lambda choice: choice[0])
    result = p.permuted(_tiled(left, right), (0, 2, 1) if swapped else (0, 1, 2))
    return p.reshaped(result, primitive.infer(*args, **params)[0])

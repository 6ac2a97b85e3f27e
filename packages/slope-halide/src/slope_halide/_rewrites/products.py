"""Matrix products whose shapes do not suit a register tile as they are."""

from __future__ import annotations

import math
from typing import Any

from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values
from slope_halide._partition.access import shape_of

_WIDE = 128  # columns of a product, over which a pass to transpose its rows is spread
_THIN = 4  # rows or columns, too few to repay packing the other operand
_FEWEST_PRODUCTS = 1 << 11  # below this, packing the operands costs more than it saves


def thin_products(primitive: Primitive, args: Values, params: Params) -> Any:
    """A product that reuses few loads, such as matrix times vector, is a sum like any other."""
    if primitive is not p.dot_general:
        return None
    (a, b), contract, batch = args, params["contract"], params["batch"]
    free = [
        [axis for axis in range(x.ndim) if axis not in contract[i] + batch[i]]
        for i, x in enumerate(args)
    ]
    rows, columns = (math.prod(shape_of(x)[i] for i in free[n]) for n, x in enumerate(args))
    depth = math.prod(shape_of(a)[axis] for axis in contract[0])
    if min(rows, columns) > _THIN and depth > 1 and rows * columns * depth >= _FEWEST_PRODUCTS:
        split = _split_depth(a, b, contract, batch, rows * columns)
        if split is not None or max(rows, columns) < _WIDE:
            return split
        return _rows_first(args, free, int(columns < rows), params)
    # Name the axes, and order them as the larger operand has them, so that it is read in order.
    names: list[dict[int, tuple[str, int]]] = [
        {axis: (kind, i) for kind in params for i, axis in enumerate(params[kind][side])}
        | {axis: (f"free{side}", axis) for axis in free[side]}
        for side in (0, 1)
    ]
    larger = int(columns >= rows)
    own = [[names[side][axis] for axis in range(x.ndim)] for side, x in enumerate(args)]
    extra = [name for name in own[1 - larger] if name not in own[larger]]
    # A few rows take turns on each row of a matrix, while that is in cache.
    at = len(own[larger]) - 1 if depth > 1 and min(rows, columns) > 1 else 0
    order = own[larger][:at] + extra + own[larger][at:]
    sizes = dict(zip(own[0] + own[1], a.shape + b.shape, strict=True))
    left, right = (
        p.broadcast(
            p.permuted(x, [own[side].index(name) for name in order if name in own[side]]),
            shape=tuple(sizes[name] for name in order),
            axes=tuple(i for i, name in enumerate(order) if name in own[side]),
        )
        for side, x in enumerate(args)
    )
    summed = tuple(i for i, name in enumerate(order) if name[0] == "contract")
    kept = [name for name in order if name[0] != "contract"]
    return p.permuted(p.reduce_sum(left * right, axes=summed), list(map(kept.index, sorted(kept))))


def _rows_first(args: Values, free: list[list[int]], side: int, params: Params) -> Value | None:
    """If neither operand is adjacent along its depth, transpose one once rather than per task."""
    if any(x.ndim - 1 not in axes for x, axes in zip(args, free, strict=True)):
        return None
    operands, contract, batch = list(args), list(params["contract"]), list(params["batch"])
    moved = p.permuted(args[side], (*batch[side], *free[side], *contract[side]))
    (operands[side],) = p.barrier.bind([moved], {})
    contract[side] = tuple(range(moved.ndim - len(contract[side]), moved.ndim))
    batch[side] = tuple(range(len(batch[side])))
    return p.dot_general(*operands, contract=tuple(contract), batch=tuple(batch))


def _split_depth(a: Value, b: Value, contract: Any, batch: Any, outputs: int) -> Value | None:
    """Make a deep product with a small result a batch of shallower ones, for threads to share."""
    depth = math.prod(shape_of(a)[axis] for axis in contract[0])
    if batch[0] or depth < 4096 or outputs > 64 * depth:
        return None
    first = [axes[0] for axes in contract]
    length = shape_of(a)[first[0]]
    parts = max(n for n in range(1, min(16, depth // 1024) + 1) if length % n == 0)
    if parts == 1:
        return None
    operands = [
        p.reshaped(x, (*x.shape[:axis], parts, length // parts, *x.shape[axis + 1 :]))
        for x, axis in zip((a, b), first, strict=True)
    ]
    moved = tuple(tuple(i + (i >= axes[0]) for i in axes) for axes in contract)
    partial = p.dot_general(*operands, contract=moved, batch=((first[0],), (first[1],)))
    return p.reduce_sum(partial, axes=(0,))

"""Matrix products whose shapes do not suit a register tile as they are."""

from __future__ import annotations

import math
from typing import Any

from slope import primitives as p
from slope.backend import Params, Primitive, Values, made_by
from slope_loops.access import other_axes
from slope_loops.extents import is_dynamic, typical
from slope_loops.policy import Policy
from slope_loops.rewrites.packing import stored
from slope_loops.rewrites.reductions import cut


def _free(args: Values, params: Params) -> list[list[int]]:
    """For each operand, the axes that only it has."""
    return [other_axes(x, params["contract"][i] + params["batch"][i]) for i, x in enumerate(args)]


def _sizes(args: Values, params: Params) -> list[int]:
    """The rows, the columns and the depth, as they typically are."""
    groups = [*zip(args, _free(args, params), strict=True), (args[0], params["contract"][0])]
    return [typical(math.prod(x.shape[axis] for axis in axes)) for x, axes in groups]


def thin_products(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """A product that reuses few loads, such as matrix times vector, is a sum like any other."""
    if primitive is not p.dot_general:
        return None
    free, (rows, columns, depth) = _free(args, params), _sizes(args, params)
    wide = min(rows, columns) > policy.thin and depth > 1
    if wide and rows * columns * depth >= policy.fewest_products:
        return None
    a, b = args = [p.to_dtype(x, params.get("accumulator", x.dtype)) for x in args]
    kinds = "contract", "batch"
    # Name the axes, and order them as the larger operand has them, so that it is read in order.
    names: list[dict[int, tuple[str, int]]] = [
        {axis: (kind, i) for kind in kinds for i, axis in enumerate(params[kind][side])}
        | {axis: (f"free{side}", axis) for axis in free[side]}
        for side in (0, 1)
    ]
    larger = int(columns >= rows)
    if made_by(args[1 - larger], p.cast) and max(rows, columns) >= policy.wide:
        a, b = args = (stored(a), b) if larger else (a, stored(b))  # so it is converted just once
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


def rows_first(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """If neither operand is adjacent along its depth, transpose one once rather than per task."""
    if primitive is not p.dot_general:
        return None
    free, (rows, columns, _) = _free(args, params), _sizes(args, params)
    if max(rows, columns) < policy.wide or any(
        x.ndim - 1 not in free[i] for i, x in enumerate(args)
    ):
        return None
    side = int(columns < rows)
    operands, contract, batch = list(args), list(params["contract"]), list(params["batch"])
    moved = p.permuted(args[side], (*batch[side], *free[side], *contract[side]))
    operands[side] = stored(moved)
    contract[side] = tuple(range(moved.ndim - len(contract[side]), moved.ndim))
    batch[side] = tuple(range(len(batch[side])))
    return p.dot_general(*operands, **params | {"contract": tuple(contract), "batch": tuple(batch)})


def split_depth(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Make a deep product with a small result a batch of shallower ones, for threads to share."""
    if primitive is not p.dot_general or not params["contract"][0]:
        return None
    contract, batch, (rows, columns, depth) = (
        params["contract"],
        params["batch"],
        _sizes(args, params),
    )
    first = [axes[0] for axes in contract]
    length, most = args[0].shape[first[0]], depth // policy.part_depth
    if is_dynamic(length):
        return None
    if depth > policy.deepest_product:
        parts = min(length, most)
    elif (
        batch[0]
        or most < policy.fewest_depth_parts
        or rows * columns > policy.results_per_depth * depth
    ):
        return None
    else:
        parts = max(n for n in range(1, min(policy.most_depth_parts, most) + 1) if length % n == 0)
    if parts == 1:
        return None
    pieces, rests = zip(
        *(cut(x, i, length // parts) for x, i in zip(args, first, strict=True)), strict=True
    )
    moved = tuple(tuple(i + (i >= axes[0]) for i in axes) for axes in contract)
    stacks = tuple(
        (at, *(i + (i > at) for i in axes)) for at, axes in zip(first, batch, strict=True)
    )
    parted = p.dot_general(*pieces, **params | {"contract": moved, "batch": stacks})
    total = p.reduce_sum(parted, axes=(0,))
    return total if rests[0] is None else total + p.dot_general(*rests, **params)


def widened_rows(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Convert the rows of a wide product once, so that each task can read them in place."""
    if primitive is not p.dot_general or params["batch"][0] or not made_by(args[0], p.cast):
        return None
    rows, columns, _ = _sizes(args, params)
    is_adjacent = args[0].ndim - 1 in params["contract"][0]
    if not is_adjacent or columns < max(rows, policy.wide) or "accumulator" in params:
        return None
    return p.dot_general(stored(args[0]), args[1], **params)

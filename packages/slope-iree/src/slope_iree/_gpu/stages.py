"""Cuts up the work that IREE would give to one thread of a GPU.

Pieces of a reduction or a product run side by side. They also keep every loop short, which a
software Vulkan device needs: Mesa's ends a shader's loops after 65,535 passes, without a word.
"""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import Literal, Params, Primitive, Value, Values, is_static, numel
from slope_iree import _scalars

COMBINERS = {
    p.reduce_sum: p.add,
    p.reduce_prod: p.mul,
    p.reduce_max: p.maximum,
    p.reduce_min: p.minimum,
}
_TERMS = 256  # of a piece of a reduction
_DEPTH = 2048  # of a piece of a product
_UPDATES = 2048  # elements; IREE's scatter does them all on one thread


def _cut(x: Value, axis: int, size: int) -> tuple[Value, Value | None]:
    """The whole pieces along an axis, which becomes two, and what is left over."""
    count, rest = divmod(x.shape[axis], size)
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    pieces = p.reshaped(p.narrow(x, axis, 0, count * size), shape)
    return pieces, p.narrow(x, axis, count * size, rest) if rest else None


def reductions(primitive: Primitive, args: Values, params: Params) -> Any:
    """A long reduction as one of partial results."""
    if primitive not in COMBINERS:
        return None
    (x,), axes = args, params["axes"]
    lengths = tuple(x.shape[axis] for axis in axes)
    if not is_static(lengths) or numel(lengths) <= 8 * _TERMS:
        return None
    if len(axes) > 1:
        return primitive(primitive(x, axes=axes[-1:]), axes=axes[:-1])
    pieces, rest = _cut(x, axes[0], _TERMS)
    result = primitive(primitive(pieces, axes=(axes[0] + 1,)), axes=axes)
    return result if rest is None else COMBINERS[primitive](result, primitive(rest, axes=axes))


def products(primitive: Primitive, args: Values, params: Params) -> Any:
    """A deep product, such as a convolution's weight gradient, as the sum of a batch of them."""
    if primitive is not p.dot_general or len(params["contract"][0]) != 1:
        return None
    axes = [side[0] for side in params["contract"]]
    depth = args[0].shape[axes[0]]
    if not isinstance(depth, int) or depth <= 8 * _DEPTH:
        return None
    pieces, rests = zip(*(_cut(x, i, _DEPTH) for x, i in zip(args, axes, strict=True)), strict=True)
    batch = tuple(
        (axis, *(i + (i > axis) for i in others))
        for axis, others in zip(axes, params["batch"], strict=True)
    )
    partial = primitive(*pieces, contract=tuple((axis + 1,) for axis in axes), batch=batch)
    result = p.reduce_sum(partial, axes=(0,))
    return result if rests[0] is None else result + primitive(*rests, **params)


def _rows(x: Value, at: Value) -> Value:
    return p.gather(x, at, axes=(0,))


def _where(rows: Value, a: Value, b: Value) -> Value:
    return p.select(p.broadcast(rows, shape=a.shape, axes=(0,)), a, b)


def scatters(primitive: Primitive, args: Values, params: Params) -> Any:
    """A large scatter of rows as a sort, and gathers. Each row takes its updates in their order."""
    if primitive is not p.scatter or params["axes"] != (0,) or args[2].ndim != 1:
        return None
    x, updates, rows = args
    if not is_static(x.shape + updates.shape) or numel(updates.shape) <= _UPDATES:
        return None
    count, combine = int(rows.shape[0]), _scalars.COMBINERS.get(params["mode"])
    rows = p.minimum(p.maximum(rows, Literal(0, rows.dtype)), p.size_as(x.shape[0] - 1, rows.dtype))
    order = p.argsort(rows, count=count, descending=False)
    rows, updates = _rows(rows, order), _rows(updates, order)
    here, targets = p.positions((count,), 0), p.positions(x.shape[:1], 0)
    last = p.full(x.shape[:1], 0, rows.dtype)  # becomes the last update not beyond each row
    gaps = [1 << bit for bit in range((count - 1).bit_length())]
    if combine:
        for gap in gaps:  # a running total within each run of equal rows
            back = p.maximum(here - gap, Literal(0, rows.dtype))
            same = (here >= gap) & p.eq(_rows(rows, back), rows)
            updates = _where(same, combine(_rows(updates, back), updates), updates)
    for gap in reversed(gaps):
        ahead = p.minimum(last + gap, Literal(count - 1, rows.dtype))
        last = p.select(_rows(rows, ahead) <= targets, ahead, last)
    new = _rows(updates, last)
    return _where(p.eq(_rows(rows, last), targets), combine(x, new) if combine else new, x)

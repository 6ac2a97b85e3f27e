"""Cuts up the work that IREE would give to one thread of a GPU.

Pieces of a reduction or a product run side by side. They also keep every loop short, which a
software Vulkan device needs: Mesa's ends a shader's loops after 65,535 passes, without a word.
"""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import Literal, Params, Primitive, Value, Values, is_static, numel
from slope_loops.policy import UNLIMITED, Policy

POLICY = Policy(
    shared_reduction=UNLIMITED,
    longest_row=2048,
    longest_column=2048,
    part_depth=2048,
    most_depth_parts=1,
    deepest_product=16384,
)
_UPDATES = 2048  # elements; IREE's scatter does them all on one thread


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
    count, combine = int(rows.shape[0]), p.scatter.combiners.get(params["mode"])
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

"""A slice with a computed start, as one lookup and not one for each element."""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import Params, Primitive, Values, surely_at_most
from slope_loops.policy import Policy


def as_view(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """It picks one of all the windows along each axis, which are a view."""
    if primitive is not p.moving_slice or not all(surely_at_most(1, n) for n in params["sizes"]):
        return None
    x, *starts = args
    for start, axis, size in zip(starts, params["axes"], params["sizes"], strict=True):
        windows = p.unfold(x, axis=axis, size=size, step=1, dilation=1)
        x = p.gather(windows, start, axes=(axis + 1,))
        x = p.permuted(x, [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)])
    return x

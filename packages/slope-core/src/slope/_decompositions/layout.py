"""Keeps images with their channels last, from one convolution to the next.

A backend's convolution computes that way, and hands on its result as a transpose with a marked
order. Each op that takes such a value works on what is under the transpose, and marks its own
result. So the transposes cancel, but for those where an image enters or leaves the Program.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from slope._base.dispatch import Params, Primitive, Values
from slope._base.values import Value
from slope._primitives import shape as p
from slope._primitives.elementwise import Elementwise
from slope._primitives.reductions import reduce_max, reduce_min, reduce_prod
from slope._primitives.windows import fold, unfold
from slope._program.staging import made_by

T = TypeVar("T")

_REDUCTIONS = p.reduce_sum, reduce_prod, reduce_max, reduce_min
_PER_AXIS = "starts", "shape", "steps"  # the parameters that have an entry for each axis


class _Marked(tuple[int, ...]):
    """The order of a transpose that puts channels back where the Program has them."""


def _last(items: Sequence[T], channels: int) -> tuple[T, ...]:
    return (*items[:channels], *items[channels + 1 :], items[channels])


def channels_last(x: Value, channels: int) -> Value:
    """`x` with the axis `channels` moved to the end."""
    return p.permuted(x, _last(range(x.ndim), channels))


def channels_at(x: Value, channels: int) -> Value:
    """The inverse of `channels_last`, marked so that later ops keep to the layout of `x`."""
    last = x.ndim - 1
    order = _Marked((*range(channels), last, *range(channels, last)))
    return x if channels == last else p.transpose(x, order=order)


def _channels_of(args: Values) -> int | None:
    for x in args:
        if (found := made_by(x, p.transpose)) and type(order := found[1]["order"]) is _Marked:
            return order.index(x.ndim - 1)
    return None


def keep_channels_last(primitive: Primitive, args: Values, params: Params) -> Any:
    """A rewrite: apply an op under the transpose that `channels_at` gave one of its operands."""
    if primitive.multiple or (channels := _channels_of(args)) is None:
        return None
    shape = next(x.shape for x in args if x.shape)
    stored = _last(range(len(shape)), channels).index  # where an axis is with channels last
    inner, after = dict(params), channels
    if primitive in _REDUCTIONS or primitive is p.flip:
        inner["axes"] = tuple(sorted(map(stored, params["axes"])))
        if primitive is not p.flip:
            after -= sum(axis < channels for axis in params["axes"])
    elif primitive in (p.pad, p.strided_slice):
        inner |= {name: _last(params[name], channels) for name in _PER_AXIS}
    elif primitive in (p.concatenate, unfold):
        inner["axis"] = stored(params["axis"])
        after += primitive is unfold
    elif primitive is fold and channels:
        inner["axis"], after = stored(params["axis"] + 1) - 1, channels - 1
    elif primitive is p.reshape:
        new, place = params["shape"], (math.prod(shape[:channels]), shape[channels])
        kept = [axis for axis, size in enumerate(new) if (math.prod(new[:axis]), size) == place]
        if not kept:
            return None
        inner["shape"], after = _last(new, kept[0]), kept[0]
    elif not isinstance(primitive, Elementwise):
        return None
    out = primitive.bind([channels_last(x, channels) if x.shape else x for x in args], inner)
    if primitive in _REDUCTIONS and channels in params["axes"]:
        return out
    return channels_at(out, after)

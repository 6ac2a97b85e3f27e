"""Keeps images with their channels last, from one convolution to the next.

A backend's convolution computes that way, and hands on a transpose of its result, whose variable
notes which axis has the channels. Each op that takes such a value works on what is under the
transpose, and does likewise. So the transposes cancel, but for those where an image enters or
leaves the Program. A transpose of the user's that leads to a convolution is noted likewise,
by `_compiler.images`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from slope._base.dispatch import Params, Primitive, Values
from slope._base.values import Value
from slope._primitives import shape as p
from slope._primitives.elementwise import Elementwise
from slope._primitives.windows import fold, unfold
from slope._program.staging import Staged, note_channels

T = TypeVar("T")

_PER_AXIS = "starts", "shape", "steps"  # the parameters that have an entry for each axis


def _last(items: Sequence[T], channels: int) -> tuple[T, ...]:
    return (*items[:channels], *items[channels + 1 :], items[channels])


def channels_last(x: Value, channels: int) -> Value:
    """`x` with the axis `channels` moved to the end."""
    return p.permuted(x, _last(range(x.ndim), channels))


def channels_at(x: Value, channels: int) -> Value:
    """The inverse of `channels_last`, marked so that later ops keep to the layout of `x`."""
    last = x.ndim - 1
    if channels == last:
        return x
    out = p.transpose(x, order=(*range(channels), last, *range(channels, last)))
    note_channels(out, p.transpose, [x], channels)
    return out


def _channels_of(args: Values) -> int | None:
    for x in args:
        if isinstance(x, Staged) and x.var.channels is not None:
            return x.var.channels
    return None


def keep_channels_last(primitive: Primitive, args: Values, params: Params) -> Any:
    """A rewrite: apply an op under the transpose that `channels_at` gave one of its operands."""
    if primitive.multiple or (channels := _channels_of(args)) is None:
        return None
    shape = next(x.shape for x in args if x.shape)
    stored = _last(range(len(shape)), channels).index  # where an axis is with channels last
    inner, after = dict(params), channels
    reduces = primitive.traits.combiner is not None and not primitive.traits.running
    if reduces or primitive is p.flip:
        inner["axes"] = tuple(sorted(map(stored, params["axes"])))
        if reduces:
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
    if reduces and channels in params["axes"]:
        return out
    return channels_at(out, after)

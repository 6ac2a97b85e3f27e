"""The commonest reads, in one pass and without a plan, since eager code pays for each."""

from __future__ import annotations

from typing import Any

import slope
from slope.extend import Axis, alias
from slope_dims._binding import Pack
from slope_dims._ranges import as_ramp, as_slices
from slope_dims._types import Dim, DimTensor, attach, axis_of, bind, parts, permuted


def read_directly(input: Any, items: tuple[Any, ...]) -> Any:
    """`input[items]`, or None unless the items are Dims, packs, `:`, ramps and at most one other
    tensor of indices, and no dim occurs twice.
    """
    data, own = parts(input)
    whole = data.shape
    if len(own) + len(items) > len(whole):
        return None
    keys: list[Axis | None] = list(own)  # for each axis of the result; None is positional
    shape, cuts = list(whole[: len(own)]), dict[int, slice]()
    sizes: list[tuple[Axis, Any]] = []
    lookup = None
    for item, size in zip(items, whole[len(own) :], strict=False):
        kind = type(item)
        if kind is Dim:
            sizes.append((axis_of(item), size))
            keys.append(sizes[-1][0])
        elif kind is slice and item.start is item.stop is item.step is None:
            keys.append(None)
        elif (kind is tuple or kind is list) and set(map(type, item)) == {Dim}:
            pack = Pack(tuple(map(axis_of, item)))
            if [axis.size is None for axis in pack.axes].count(True) > 1:
                return None
            split = pack.sizes(size, {})
            sizes += zip(pack.axes, split, strict=True)
            keys += pack.axes
            shape += split
            continue
        elif ramp := as_ramp(item):
            slices = as_slices(*ramp, size)
            if slices is None or len(slices) > 1:
                return None
            cuts[len(shape)] = slices[0]
            keys.append(ramp[0])
        elif kind is DimTensor and lookup is None and item.dtype.kind in "ui" and not item.ndim:
            lookup = len(shape), *parts(item)
            keys += lookup[2]
        else:
            return None
        shape.append(size)
    places = [place for place, key in enumerate(keys) if key is not None]
    axes = tuple([key for key in keys if key is not None])
    if len(set(axes)) < len(axes):
        return None

    bind(sizes)
    out = data
    if len(shape) > len(own) + len(items):
        shape += whole[len(own) + len(items) :]
        out = out.reshape(shape)
    if cuts:
        out = out[tuple([cuts.get(at, slice(None)) for at in range(max(cuts) + 1)])]
    if lookup:
        out = slope.take(out, lookup[1], lookup[0])
    out = permuted(out, places + [place for place, key in enumerate(keys) if key is None])
    return attach(alias(out), axes)

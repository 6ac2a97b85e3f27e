"""Convolutions as products with their input's windows, which are a view and never stored.

With channels last, the pixels are the rows of the product and are read in place, whatever the
stride and the size of the image. The weights are its columns, and are packed ahead of it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from slope import primitives as p
from slope.backend import (
    Params,
    Primitive,
    Value,
    Values,
    channels_at,
    channels_last,
    in_phases,
    is_static,
    made_by,
)
from slope_loops.extents import is_dynamic, typical
from slope_loops.policy import Policy
from slope_loops.rewrites.narrowing import narrowed
from slope_loops.rewrites.packing import in_panels, packed, stored

Ints = tuple[int, ...]

WINDOWED = frozenset({p.conv, p.conv_weight, p.conv_input, p.fold})


def _span(start: int, count: int) -> Ints:
    return tuple(range(start, start + count))


def _unfolded(x: Value, first: int, kernel: Sequence[int], geometry: Params) -> Value:
    """The windows along the axes from `first` on. The kernel's axes come before those of `x`."""
    for i in reversed(range(len(kernel))):
        step, dilation = geometry["stride"][i], geometry["dilation"][i]
        x = p.unfold(x, axis=first + len(kernel) - 1, size=kernel[i], step=step, dilation=dilation)
    return x


def _padded(x: Value, geometry: Params) -> Value:
    return p.padded(x, [*geometry["padding"], (0, 0)])


def _is_planar(x: Value) -> bool:
    """Whether an image with its channels last is a view of one that has them elsewhere."""
    made = made_by(x, p.transpose)
    return made is not None and made[1]["order"][-1] != x.ndim - 1


def _without_pad(x: Value, geometry: Params) -> tuple[Value, Params]:
    """Take the zeros that were put round an image's pixels into the convolution's own padding."""
    if (made := made_by(x, p.pad)) is None:
        return x, geometry
    (inner,), params = made
    if params["fill"] != 0 or set(params["steps"]) != {1} or inner.shape[:2] != x.shape[:2]:
        return x, geometry
    sides = zip(
        geometry["padding"], params["starts"][2:], inner.shape[2:], x.shape[2:], strict=True
    )
    padding = tuple((a + start, b + whole - size - start) for (a, b), start, size, whole in sides)
    return _without_pad(inner, {**geometry, "padding": padding})


def _windows(x: Value, kernel: Sequence[int], geometry: Params) -> tuple[Value, Ints]:
    """The windows of an image as (images, pixels, taps, groups, inputs), and the pixels' shape."""
    n, groups = len(kernel), geometry["groups"]
    # One pass over such an image costs less than a scattered read for each tap.
    is_copied = _is_planar(x) and (math.prod(kernel) > 1 or groups > 1)
    x = _padded(x, geometry)
    x = _unfolded(stored(x) if is_copied else x, 1, kernel, geometry)
    images, *positions, channels = x.shape[n:]
    x = p.permuted(x, (*_span(n, n + 1), *range(n), 2 * n + 1))
    shape = images, math.prod(positions), math.prod(kernel), groups, channels // groups
    return p.reshaped(x, shape), tuple(positions)


def _in_panels(w: Value, policy: Policy) -> Value:
    """The same (groups, taps, inputs, outputs), as a view of the layout that a product reads."""
    groups, taps, inputs, outputs = w.shape
    if outputs == 1:  # the product is a sum, in vectors of groups
        return p.permuted(stored(p.permuted(w, (1, 2, 3, 0)), packed), (3, 0, 1, 2))
    return p.reshaped(in_panels(p.reshaped(w, (groups, taps * inputs, outputs)), policy), w.shape)


def _dot(a: Value, b: Value, contract: Any, batch: Any, geometry: Params) -> Value:
    wide = {"accumulator": geometry["accumulator"]} if "accumulator" in geometry else {}
    return p.dot_general(a, b, contract=contract, batch=batch, **wide)


def _conv(x: Value, w: Value, geometry: Params, policy: Policy) -> Value:
    x, geometry = _without_pad(x, geometry)
    groups, (channels, inputs, *kernel) = geometry["groups"], w.shape
    windows, positions = _windows(channels_last(x, 1), kernel, geometry)
    images, pixels, taps = windows.shape[:3]
    # A product for each image can run while the image is in cache. Small images share one.
    fewest = -(-policy.fewest_pixels // typical(pixels))
    if is_dynamic(images):
        batch = images if fewest == 1 else 1
    else:
        batch = images // next((n for n in range(fewest, images) if images % n == 0), images)
    windows = p.reshaped(windows, (batch, images // batch * pixels, *windows.shape[2:]))
    w = p.reshaped(w, (groups, channels // groups, inputs, taps))
    w = _in_panels(p.permuted(w, (0, 3, 2, 1)), policy)
    w = p.restore(w, (batch, *w.shape), (0,))
    out = _dot(windows, w, ((2, 4), (2, 3)), ((0, 3), (0, 1)), geometry)
    return channels_at(p.reshaped(p.permuted(out, (0, 2, 1, 3)), (images, *positions, channels)), 1)


def _conv_weight(x: Value, y: Value, shape: Ints, geometry: Params) -> Value:
    x, geometry = _without_pad(x, geometry)
    n, groups, x = x.ndim - 2, geometry["groups"], channels_last(x, 1)
    images, pixels, outputs = x.shape[0], math.prod(y.shape[2:]), shape[0] // groups
    y = p.reshaped(channels_last(y, 1), (images, pixels, groups, outputs))
    if outputs == 1:  # a sum, in vectors of groups
        windows = _windows(x, shape[2:], geometry)[0]
        out = _dot(y, windows, ((0, 1), (0, 1)), ((2,), (3,)), geometry)
        return p.reshaped(p.permuted(out, (0, 1, 3, 2)), shape)
    # The depth runs over the pixels, so here it is they that must be adjacent.
    x = stored(p.permuted(_padded(x, geometry), (0, n + 1, *_span(1, n))))
    windows = _unfolded(x, 2, shape[2:], geometry)
    windows = p.permuted(windows, (n, n + 1, *range(n), *_span(n + 2, n)))
    windows = p.reshaped(windows, (images, groups, math.prod(shape[1:]), pixels))
    # One group is no batch, and so the product can be split over the images.
    batch = ((1,), (2,)) if groups > 1 else ((), ())
    out = _dot(windows, y, ((0, 3), (0, 1)), batch, geometry)
    out = p.reshaped(out, (groups, math.prod(shape[1:]), outputs))
    return p.reshaped(p.permuted(out, (0, 2, 1)), shape)


def convolutions(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """Lower one of the three convolutions, or the fold in the gradient of a pooling."""
    if primitive not in WINDOWED:
        return None
    shape = primitive.infer(*args, **params)[0]
    if primitive is p.fold:
        return in_phases(primitive, args, params) if is_static(args[0].shape[:1]) else None
    weights = shape if primitive is p.conv_weight else args[primitive is p.conv].shape
    if not is_static(weights) or shape[primitive is not p.conv_weight] < policy.fewest_channels:
        return None
    args, params = narrowed(args, params, policy)
    if primitive is p.conv_weight:
        return _conv_weight(args[0], args[1], shape, params)
    if primitive is p.conv:
        return _conv(args[0], args[1], params, policy)
    return in_phases(primitive, args, params)

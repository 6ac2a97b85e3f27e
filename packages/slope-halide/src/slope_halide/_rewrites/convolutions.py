"""Convolutions as products with their input's windows, which are a view and never stored.

With channels last, the pixels are the rows of the product and are read in place, whatever the
stride and the size of the image. The weights are its columns, and are packed ahead of it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values
from slope_halide import _machine
from slope_halide._codegen.products import panel_width
from slope_halide._partition.access import packed, shape_of
from slope_halide._rewrites.layout import channels_at, channels_last

Ints = tuple[int, ...]

_FEWEST_CHANNELS = 4  # with fewer, core's decomposition does better by vectorising along rows
_FEWEST_ROWS = 48  # of a product, for a partial tile and a pass over the weights to matter little


def _span(start: int, count: int) -> Ints:
    return tuple(range(start, start + count))


def _stored(x: Value, barrier: Primitive = p.barrier) -> Value:
    stored: Value = barrier.bind([x], {})[0]
    return stored


def _unfolded(x: Value, first: int, kernel: Sequence[int], geometry: Params) -> Value:
    """The windows along the axes from `first` on. The kernel's axes come before those of `x`."""
    for i in reversed(range(len(kernel))):
        step, dilation = geometry["stride"][i], geometry["dilation"][i]
        x = p.unfold(x, axis=first + len(kernel) - 1, size=kernel[i], step=step, dilation=dilation)
    return x


def _padded(x: Value, geometry: Params) -> Value:
    return p.padded(x, [*geometry["padding"], (0, 0)])


def _windows(x: Value, kernel: Sequence[int], geometry: Params) -> tuple[Value, Ints]:
    """The windows of an image as (images, pixels, taps, groups, inputs), and the pixels' shape."""
    n, groups = len(kernel), geometry["groups"]
    x = _unfolded(_padded(x, geometry), 1, kernel, geometry)
    images, *positions, channels = shape_of(x)[n:]
    x = p.permuted(x, (*_span(n, n + 1), *range(n), 2 * n + 1))
    shape = images, math.prod(positions), math.prod(kernel), groups, channels // groups
    return p.reshaped(x, shape), tuple(positions)


def _in_panels(w: Value) -> Value:
    """The same (groups, taps, inputs, outputs), as a view of the layout that a kernel reads."""
    groups, taps, inputs, outputs = shape_of(w)
    if outputs == 1:  # the product is a sum, in vectors of groups
        return p.permuted(_stored(p.permuted(w, (1, 2, 3, 0)), packed), (3, 0, 1, 2))
    width = panel_width(outputs, w.dtype.itemsize, _machine.host())
    count = -(-outputs // width)
    w = p.reshaped(
        p.padded(w, [(0, count * width - outputs)]), (groups, taps * inputs, count, width)
    )
    w = p.permuted(_stored(p.permuted(w, (0, 2, 1, 3)), packed), (0, 2, 1, 3))
    return p.narrow(p.reshaped(w, (groups, taps, inputs, count * width)), 3, 0, outputs)


def _correlated(x: Value, w: Value, geometry: Params) -> Value:
    """A convolution with channels last, and weights (groups, *kernel, inputs, outputs)."""
    groups, *kernel, inputs, outputs = shape_of(w)
    windows, positions = _windows(x, kernel, geometry)
    images, pixels, taps = shape_of(windows)[:3]
    # A product for each image can run while the image is in cache. Small images share one.
    enough = (n for n in range(-(-_FEWEST_ROWS // pixels), images) if images % n == 0)
    batch = images // next(enough, images)
    windows = p.reshaped(windows, (batch, images // batch * pixels, *windows.shape[2:]))
    w = _in_panels(p.reshaped(w, (groups, taps, inputs, outputs)))
    w = p.restore(w, (batch, *w.shape), (0,))
    out = p.dot_general(windows, w, contract=((2, 4), (2, 3)), batch=((0, 3), (0, 1)))
    return p.reshaped(p.permuted(out, (0, 2, 1, 3)), (images, *positions, groups * outputs))


def _grouped(w: Value, groups: int) -> Value:
    return p.reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))


def _conv(x: Value, w: Value, shape: Ints, geometry: Params) -> Value:
    w = p.permuted(_grouped(w, geometry["groups"]), (0, *_span(3, w.ndim - 2), 2, 1))
    return channels_at(_correlated(channels_last(x, 1), w, geometry), 1)


def _conv_weight(x: Value, y: Value, shape: Ints, geometry: Params) -> Value:
    n, groups, x = x.ndim - 2, geometry["groups"], channels_last(x, 1)
    images, pixels, outputs = x.shape[0], math.prod(shape_of(y)[2:]), shape[0] // groups
    y = p.reshaped(channels_last(y, 1), (images, pixels, groups, outputs))
    if outputs == 1:  # a sum, in vectors of groups
        windows = _windows(x, shape[2:], geometry)[0]
        out = p.dot_general(y, windows, contract=((0, 1), (0, 1)), batch=((2,), (3,)))
        return p.reshaped(p.permuted(out, (0, 1, 3, 2)), shape)
    # The depth runs over the pixels, so here it is they that must be adjacent.
    x = _stored(p.permuted(_padded(x, geometry), (0, n + 1, *_span(1, n))))
    windows = _unfolded(x, 2, shape[2:], geometry)
    windows = p.permuted(windows, (n, n + 1, *range(n), *_span(n + 2, n)))
    windows = p.reshaped(windows, (images, groups, math.prod(shape[1:]), pixels))
    # One group is no batch, and so the product can be split over the images.
    batch = ((1,), (2,)) if groups > 1 else ((), ())
    out = p.dot_general(windows, y, contract=((0, 3), (0, 1)), batch=batch)
    out = p.reshaped(out, (groups, math.prod(shape[1:]), outputs))
    return p.reshaped(p.permuted(out, (0, 2, 1)), shape)


class _Phase(NamedTuple):
    """The taps that reach every `step`th element of an axis from some start.

    Element j of those takes, for each k, tap `taps[k]` of window `j + first + k * gap`.
    """

    taps: range
    first: int
    gap: int


def _phases(size: int, step: int, dilation: int, before: int) -> list[_Phase]:
    phases, common = [], math.gcd(step, dilation)
    for start in range(before, before + step):
        last = max((k for k in range(size) if (start - k * dilation) % step == 0), default=-1)
        taps = range(last, -1, -step // common)
        phases.append(_Phase(taps, (start - last * dilation) // step, dilation // common))
    return phases


def _interleaved(phases: Sequence[Value], axis: int, length: int) -> Value:
    """The first `length` elements along an axis, taken from each phase in turn."""
    outer, inner = phases[0].shape[: axis + 1], phases[0].shape[axis + 1 :]
    stack = p.concatenate(*(p.reshaped(x, (*outer, 1, *inner)) for x in phases), axis=axis + 1)
    merged = p.reshaped(stack, (*outer[:-1], outer[-1] * len(phases), *inner))
    return p.narrow(merged, axis, 0, length)


def _conv_input(w: Value, y: Value, shape: Ints, geometry: Params) -> Value:
    """A convolution with reversed weights for each phase of the stride, so no zeros are stuffed."""
    n, strides, y = w.ndim - 2, geometry["stride"], channels_last(y, 1)
    befores = [before for before, _ in geometry["padding"]]
    axes = list(map(_phases, shape_of(w)[2:], strides, geometry["dilation"], befores))
    counts = [-(-length // step) for length, step in zip(shape[2:], strides, strict=True)]
    # Each phase reads a part of one padded copy.
    margins = []
    for phases, count, length in zip(axes, counts, shape_of(y)[1:-1], strict=True):
        reads = [(at.first, at.first + (len(at.taps) - 1) * at.gap) for at in phases if at.taps]
        lowest, highest = min(low for low, _ in reads), max(high for _, high in reads)
        margins.append((max(-lowest, 0), max(highest + count - length, 0)))
    y = p.padded(y, [*margins, (0, 0)])
    w = p.permuted(_grouped(w, geometry["groups"]), (0, *_span(3, n), 1, 2))

    def part(phases: Sequence[_Phase]) -> Value:
        if not all(phase.taps for phase in phases):
            return p.full((shape[0], *counts, shape[1]), 0, y.dtype)
        image, weights = y, w
        for axis, (taps, first, gap) in enumerate(phases, 1):
            span = counts[axis - 1] + (len(taps) - 1) * gap
            image = p.narrow(image, axis, margins[axis - 1][0] + first, span)
            weights = p.narrow(weights, axis, taps[-1], len(taps), -taps.step)
        gaps = [phase.gap for phase in phases]
        dense = {**geometry, "padding": [(0, 0)] * n, "stride": [1] * n, "dilation": gaps}
        return _correlated(image, p.flip(weights, axes=_span(1, n)), dense)

    parts = list(map(part, itertools.product(*axes)))
    for axis, step in reversed(list(enumerate(strides, 1))):
        runs = (parts[i : i + step] for i in range(0, len(parts), step))
        parts = [_interleaved(run, axis, shape[axis + 1]) for run in runs]
    return channels_at(parts[0], 1)


def _fold(x: Value, *, axis: int, length: int, step: int, dilation: int) -> Value:
    """Each phase is a sum of shifted taps, where core's would store every tap among zeros."""
    size, *shape = shape_of(x)
    count, sums = -(-length // step), []
    for taps, first, gap in _phases(size, step, dilation, 0):
        terms = []
        for k, tap in enumerate(taps):
            ahead, rest = first + k * gap, [(0, 0)] * (len(shape) - 1 - axis)
            term = p.reshaped(p.narrow(x, 0, tap, 1), shape)
            terms.append(p.padded(term, [(-ahead, count + ahead - shape[axis]), *rest]))
        zeros = p.full((*shape[:axis], count, *shape[axis + 1 :]), 0, x.dtype)
        sums.append(sum(terms[1:], terms[0]) if terms else zeros)
    return _interleaved(sums, axis, length)


_RULES = {p.conv: _conv, p.conv_weight: _conv_weight, p.conv_input: _conv_input}
WINDOWED = frozenset({*_RULES, p.fold})


def convolutions(primitive: Primitive, args: Values, params: Params) -> Any:
    """Lower one of the three convolutions, or the fold in the gradient of a pooling."""
    if primitive is p.fold:
        return _fold(*args, **params) if params["step"] > 1 else None
    for kind, rule in _RULES.items():
        if primitive is kind:
            shape = primitive.infer(*args, **params)[0]
            channels = shape[primitive is not p.conv_weight]
            return rule(args[0], args[1], shape, params) if channels >= _FEWEST_CHANNELS else None
    return None

"""The transposes of strided windows, one phase of the stride at a time.

The plain decompositions store every tap among zeros and add those up. Here the elements whose
positions leave one remainder are computed densely, and the results are interleaved.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from slope._base.dispatch import Params, Primitive, Values
from slope._base.sizes import sym_max
from slope._base.values import Value
from slope._decompositions.layout import channels_at, channels_last
from slope._primitives import shape as p
from slope._primitives.windows import conv, conv_input, fold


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


def _conv_input(w: Any, y: Any, *, size: Any, stride: Any, padding: Any, **rest: Any) -> Value:
    groups, kernel = rest["groups"], w.shape[2:]
    widening = {"accumulator": rest["accumulator"]} if "accumulator" in rest else {}
    axes = list(map(_phases, kernel, stride, rest["dilation"], (before for before, _ in padding)))
    counts = [-(-length // step) for length, step in zip(size, stride, strict=True)]
    margins = []  # each phase reads a part of one padded copy
    for phases, count, length in zip(axes, counts, y.shape[2:], strict=True):
        reads = [(at.first, at.first + (len(at.taps) - 1) * at.gap) for at in phases if at.taps]
        lowest, highest = min(low for low, _ in reads), max(high for _, high in reads)
        margins.append((max(-lowest, 0), sym_max(highest + count - length, 0)))
    y = channels_at(p.padded(channels_last(y, 1), [*margins, (0, 0)]), 1)
    w = p.move_axis(p.reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:])), 2, 1)
    w = p.reshaped(w, (groups * w.shape[1], *w.shape[2:]))

    def part(phases: Sequence[_Phase]) -> Value:
        if not all(phase.taps for phase in phases):
            return p.full((y.shape[0], *counts, w.shape[0]), 0, rest.get("accumulator", y.dtype))
        image, weights, n = y, w, len(phases)
        for axis, (taps, first, gap) in enumerate(phases):
            span = counts[axis] + (len(taps) - 1) * gap
            image = p.narrow(image, axis + 2, margins[axis][0] + first, span)
            weights = p.narrow(weights, axis + 2, taps[-1], len(taps), -taps.step)
        weights = p.flip(weights, axes=tuple(range(2, n + 2)))
        dense = {"stride": (1,) * n, "padding": ((0, 0),) * n, "groups": groups, **widening}
        return channels_last(
            conv(image, weights, dilation=tuple(x.gap for x in phases), **dense), 1
        )

    parts = list(map(part, itertools.product(*axes)))
    for axis, step in reversed(list(enumerate(stride))):
        runs = (parts[i : i + step] for i in range(0, len(parts), step))
        parts = [_interleaved(run, axis + 1, size[axis]) for run in runs]
    return channels_at(parts[0], 1)


def _fold(x: Any, *, axis: int, length: int, step: int, dilation: int) -> Value:
    size, *shape = x.shape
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


def in_phases(primitive: Primitive, args: Values, params: Params) -> Any:
    """A rewrite: `conv_input` as convolutions, and a strided `fold` as sums."""
    if primitive is fold and params["step"] > 1:
        return _fold(*args, **params)
    return _conv_input(*args, **params) if primitive is conv_input else None

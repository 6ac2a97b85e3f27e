"""Convolutions as products of windows, with the channels last.

The windows are a view of the padded input and are never stored. Each result is a transpose of an
array that has its channels last, and `channels_last` carries that through the ops that follow, so
that it cancels at the next convolution.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Elementwise, Params, Primitive, Value, Values, made_by
from slope_iree._cpu.kernels import REDUCTIONS


def _to_last(x: Value) -> Value:
    return p.permuted(x, (0, *range(2, x.ndim), 1))


def _to_second(x: Value) -> Value:
    return p.permuted(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def _in_groups(x: Value, groups: int) -> Value:
    return p.reshaped(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def _windows(x: Value, kernel: Sequence[Any], params: Params) -> Value:
    """With the axes (*kernel, image, *positions, group, channel)."""
    n = len(kernel)
    x = _in_groups(p.padded(_to_last(x), [*params["padding"], (0, 0)]), params["groups"])
    for i in reversed(range(n)):
        step, dilation = params["stride"][i], params["dilation"][i]
        x = p.unfold(x, axis=n, size=kernel[i], step=step, dilation=dilation)
    return x


def conv(primitive: Primitive, args: Values, params: Params) -> Value:
    (x, w), groups, n = args, params["groups"], args[0].ndim - 2
    w = p.reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))
    contract = (*range(n), 2 * n + 2), (*range(3, n + 3), 2)
    windows = _windows(x, w.shape[3:], params)
    out = p.dot_general(windows, w, contract=contract, batch=((2 * n + 1,), (0,)))
    out = p.permuted(out, (*range(1, n + 2), 0, n + 2))
    return _to_second(p.reshaped(out, (*out.shape[:-2], groups * w.shape[1])))


def conv_weight(primitive: Primitive, args: Values, params: Params) -> Value:
    (x, y), n = args, args[0].ndim - 2
    windows, y = _windows(x, params["size"], params), _in_groups(_to_last(y), params["groups"])
    contract = tuple(range(n, 2 * n + 1)), tuple(range(n + 1))
    out = p.dot_general(windows, y, contract=contract, batch=((2 * n + 1,), (n + 1,)))
    out = p.permuted(out, (0, n + 2, n + 1, *range(1, n + 1)))
    return p.reshaped(out, primitive.infer(*args, **params)[0])


class _Phase(NamedTuple):
    """The inputs along one axis whose positions leave one remainder, divided by the stride."""

    taps: range  # of the kernel, that touch them
    gap: int  # between the outputs that neighbouring taps lead to
    start: int  # the first output for the first input, and one past the last for the last
    end: int


def _phases(size: int, kernel: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    period, phases = stride // math.gcd(stride, dilation), []
    for at in range(before, before + stride):
        first = next((t for t in range(period) if (at - t * dilation) % stride == 0), kernel)
        taps = range(first, kernel, period)
        start, last = ((at - taps[i] * dilation) // stride if taps else 0 for i in (-1, 0))
        phases.append(_Phase(taps, period * dilation // stride, start, last + -(-size // stride)))
    return phases


def conv_input(primitive: Primitive, args: Values, params: Params) -> Value:
    """One convolution for each phase of the stride, so that no product is with a zero."""
    (w, y), groups, strides, n = args, params["groups"], params["stride"], args[0].ndim - 2
    shape = primitive.infer(*args, **params)[0]
    w = p.reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))
    w = p.permuted(w, (0, 2, 1, *range(3, n + 3)))
    w = p.reshaped(w, (shape[1], *w.shape[2:]))
    befores = [before for before, _ in params["padding"]]
    axes = list(map(_phases, shape[2:], w.shape[2:], strides, params["dilation"], befores))
    lows = [min(phase.start for phase in phases) for phases in axes]
    highs = [max(phase.end for phase in phases) for phases in axes]
    y = p.padded(y, [(-a, b - size) for a, b, size in zip(lows, highs, y.shape[2:], strict=True)])
    counts = [-(-size // stride) for size, stride in zip(shape[2:], strides, strict=True)]

    def part(phases: Sequence[_Phase]) -> Value:
        if not all(phase.taps for phase in phases):
            return p.full((shape[0], *counts, shape[1]), 0, y.dtype)
        outputs, taps = y, w
        for axis, (phase, low) in enumerate(zip(phases, lows, strict=True), 2):
            outputs = p.narrow(outputs, axis, phase.start - low, phase.end - phase.start)
            taps = p.narrow(taps, axis, phase.taps.start, len(phase.taps), phase.taps.step)
        geometry = {"stride": (1,) * n, "padding": ((0, 0),) * n, "groups": groups}
        gaps, flipped = tuple(phase.gap for phase in phases), tuple(range(2, n + 2))
        return _to_last(p.conv(outputs, p.flip(taps, axes=flipped), dilation=gaps, **geometry))

    parts = [part(phases) for phases in itertools.product(*axes)]
    x = p.reshaped(p.concatenate(*parts, axis=0), (*strides, *parts[0].shape))
    x = p.permuted(x, (n, *(axis for i in range(n) for axis in (n + 1 + i, i)), 2 * n + 1))
    x = p.reshaped(x, (shape[0], *(a * b for a, b in zip(counts, strides, strict=True)), shape[1]))
    return p.strided_slice(_to_second(x), starts=(0,) * (n + 2), shape=shape, steps=(1,) * (n + 2))


def _moves_last_axis(order: Sequence[int]) -> bool:
    last = len(order) - 1
    return last >= 2 and [axis for axis in order if axis != last] == list(range(last))


def channels_last(primitive: Primitive, args: Values, params: Params) -> Any:
    """Apply an op before a transpose that moves the last axis, rather than after it."""
    orders = [made[1]["order"] if (made := made_by(x, p.transpose)) else None for x in args]
    found = {order for order in orders if order}
    if len(found) != 1 or not _moves_last_axis(order := found.pop()):
        return None
    back = [order.index(axis) for axis in range(len(order))]
    if isinstance(primitive, Elementwise):
        # An operand that had to be transposed the same way would start this all over again.
        plain = (x for x, own in zip(args, orders, strict=True) if x.shape and not own)
        if _moves_last_axis(back) and not all(made_by(x, p.broadcast) for x in plain):
            return None
        operands = [p.permuted(x, back) if x.shape else x for x in args]
        return p.permuted(primitive.bind(operands, params), order)
    if primitive in REDUCTIONS:
        axes = tuple(sorted(order[axis] for axis in params["axes"]))
        kept = [axis for axis in order if axis not in axes]
        params, order = {"axes": axes}, [sorted(kept).index(axis) for axis in kept]
    elif primitive in (p.pad, p.strided_slice):
        moved = {key: tuple(params[key][i] for i in back) for key in ("starts", "shape", "steps")}
        params = {**params, **moved}
    elif primitive is p.unfold:
        params, order = {**params, "axis": order[params["axis"]]}, [0, *(i + 1 for i in order)]
    elif primitive is p.fold and order[0] == 0:
        order = [axis - 1 for axis in order[1:]]
        params = {**params, "axis": order[params["axis"]]}
    else:
        return None
    return p.permuted(primitive(p.permuted(args[0], back), **params), order)

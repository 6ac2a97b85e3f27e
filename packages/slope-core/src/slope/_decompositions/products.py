"""Convolutions as matrix products of windows, and those in turn as simpler ops."""

from __future__ import annotations

from typing import Any

from slope._base.sizes import Extent, Shape
from slope._base.values import Value
from slope._decompositions.floats import widened
from slope._primitives import products, windows
from slope._primitives.families import Axes, others, total
from slope._primitives.shape import (
    concatenate,
    move_axis,
    narrow,
    padded,
    permuted,
    place,
    reduce_sum,
    reshaped,
    restore,
)
from slope._primitives.windows import window_count


@widened
def dot_general(a: Value, b: Value, *, contract: Any, batch: Any) -> Value:
    free_a, free_b = (others(batch[i] + contract[i], x.ndim) for i, x in enumerate((a, b)))
    a, b = (
        permuted(a, batch[0] + free_a + contract[0]),
        permuted(b, batch[1] + free_b + contract[1]),
    )
    first, second = len(batch[0]), len(batch[0] + free_a)
    shape, third = a.shape[:second] + b.shape[first:], second + len(free_b)
    terms = restore(a, shape, range(second, third)) * restore(b, shape, range(first, second))
    return reduce_sum(terms, axes=tuple(range(third, len(shape))))


def unfold(x: Value, *, axis: int, size: int, step: int, dilation: int) -> Value:
    count = window_count("unfold", x.shape[axis], size, step, dilation)
    taps = [narrow(x, axis, k * dilation, count, step) for k in range(size)]
    return concatenate(*(reshaped(tap, (1, *tap.shape)) for tap in taps), axis=0)


@widened
def fold(x: Value, *, axis: int, length: Extent, step: int, dilation: int) -> Value:
    size = x.shape[0]
    if size == step and dilation == 1:  # windows that tile the axis only need interleaving
        tiled = (*x.shape[1 : axis + 1], x.shape[axis + 1] * size, *x.shape[axis + 2 :])
        return place(reshaped(move_axis(x, 0, axis + 1), tiled), axis, 0, length)
    taps = (reshaped(narrow(x, 0, k, 1), x.shape[1:]) for k in range(size))
    result = total(place(tap, axis, k * dilation, length, step) for k, tap in enumerate(taps))
    assert result is not None
    return result


def _grouped(x: Value, axis: int, groups: Extent) -> Value:
    return reshaped(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _columns(
    x: Value, kernel: Shape, *, stride: Axes, padding: Any, dilation: Axes, groups: Extent
) -> Value:
    """The windows of an input, with the axes (*kernel, N, G, C, *positions)."""
    n = len(kernel)
    x = _grouped(padded(x, padding), 1, groups)
    for i in reversed(range(n)):
        x = windows.unfold(
            x, axis=x.ndim - n + i, size=kernel[i], step=stride[i], dilation=dilation[i]
        )
    return x


def _span(start: int, count: int) -> Axes:
    return tuple(range(start, start + count))


def conv(x: Value, w: Value, **geometry: Any) -> Value:
    n = w.ndim - 2
    columns = _columns(x, w.shape[2:], **geometry)
    contract = (_span(2, n + 1), (n + 2, *range(n)))
    weights = _grouped(w, 0, geometry["groups"])
    out = products.dot_general(weights, columns, contract=contract, batch=((0,), (n + 1,)))
    return reshaped(move_axis(out, 2, 0), (x.shape[0], w.shape[0], *out.shape[3:]))


def conv_weight(x: Value, y: Value, *, size: Shape, **geometry: Any) -> Value:
    n = len(size)
    columns, outputs = _columns(x, size, **geometry), _grouped(y, 1, geometry["groups"])
    contract = ((0, *_span(3, n)), (n, *_span(n + 3, n)))
    out = products.dot_general(outputs, columns, contract=contract, batch=((1,), (n + 1,)))
    return reshaped(move_axis(out, n + 2, 2), (y.shape[1], out.shape[-1], *size))


def conv_input(
    w: Value, y: Value, *, size: Shape, stride: Axes, padding: Any, dilation: Axes, groups: Extent
) -> Value:
    n = len(size)
    weights, outputs = _grouped(w, 0, groups), _grouped(y, 1, groups)
    x = products.dot_general(weights, outputs, contract=((1,), (2,)), batch=((0,), (1,)))
    x = permuted(x, (*_span(2, n + 1), 0, 1, *_span(n + 3, n)))
    for i in range(n):
        length = size[i] + sum(padding[i])
        x = windows.fold(
            x, axis=x.ndim - 1 - n + i, length=length, step=stride[i], dilation=dilation[i]
        )
    x = padded(x, [(-before, -after) for before, after in padding])
    return reshaped(x, (y.shape[0], groups * w.shape[1], *size))

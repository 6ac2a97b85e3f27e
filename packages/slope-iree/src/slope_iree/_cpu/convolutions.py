"""Convolutions as products of windows, with the channels last.

The windows are a view of the padded input, and are never stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values, channels_at, channels_last


def _in_groups(x: Value, groups: int) -> Value:
    return p.reshaped(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def _windows(x: Value, kernel: Sequence[Any], params: Params) -> Value:
    """With the axes (*kernel, image, *positions, group, channel)."""
    n = len(kernel)
    x = _in_groups(p.padded(channels_last(x, 1), [*params["padding"], (0, 0)]), params["groups"])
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
    return channels_at(p.reshaped(out, (*out.shape[:-2], groups * w.shape[1])), 1)


def conv_weight(primitive: Primitive, args: Values, params: Params) -> Value:
    (x, y), n = args, args[0].ndim - 2
    windows = _windows(x, params["size"], params)
    y = _in_groups(channels_last(y, 1), params["groups"])
    contract = tuple(range(n, 2 * n + 1)), tuple(range(n + 1))
    out = p.dot_general(windows, y, contract=contract, batch=((2 * n + 1,), (n + 1,)))
    out = p.permuted(out, (0, n + 2, n + 1, *range(1, n + 1)))
    return p.reshaped(out, primitive.infer(*args, **params)[0])

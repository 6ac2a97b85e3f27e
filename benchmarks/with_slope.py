"""The workloads in Slope."""

from __future__ import annotations

import functools
import math
import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import models
import slope_models
import workloads

import slope
from slope import nn, optim


def _mlp(x: Any, y: Any, *weights: Any) -> Callable[[], Any]:
    layers = []
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        layer = nn.Linear(*weight.shape[::-1])
        layer.weight, layer.bias = weight, bias
        layers += [layer, nn.ReLU()]
    model = nn.Sequential(*layers[:-1])
    return slope_models.training(model, optim.Adam(model, lr=workloads.LR), x, y)


def _adam(*args: Any) -> Callable[[], Any]:
    *state, g = args
    update = slope.jit(lambda *a: workloads.adam(*a, slope.sqrt), donate_argnums=(0, 1, 2))

    def call() -> Any:
        state[:] = update(*state, g)
        return state

    return call


def _layernorm(x: Any, ct: Any, weight: Any, bias: Any) -> Any:
    def forward(x: Any, weight: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdim=True)
        return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias

    out, pullback = slope.vjp(forward, x, weight, bias)
    return out, *pullback(ct)


_FUNCTIONS = {
    **workloads.PRODUCTS,
    "gelu": lambda x: 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()),
    "softmax": lambda x: x.softmax(-1),
    "layernorm": _layernorm,
    "column_sum": lambda x: x.sum(0),
    "stencil": workloads.stencil,
    "distance": workloads.distance,
}


def forms(backend: str, kind: str, arrays: list[Any]) -> Iterator[Callable[[], Any]]:
    slope.set_backend(backend)
    args = workloads.converted(arrays, slope.tensor)
    if kind in models.INPUTS:
        yield from getattr(slope_models, kind)(*args)
    elif kind in _FUNCTIONS:
        fn = slope.jit(_FUNCTIONS[kind])
        yield lambda: fn(*args)
    else:
        yield {"mlp": _mlp, "adam": _adam}[kind](*args)


def unseen_sizes(backend: str, arrays: list[Any]) -> list[float]:
    slope.set_backend(backend)
    state, layers, heads, *rest = workloads.converted(arrays, slope.tensor)
    embed, ratios = slope_models.embedder(state, layers, heads, dynamic=True), {}
    for batch in zip(rest[::2], rest[1::2], strict=True):
        first, *later = timeit.repeat(functools.partial(embed, *batch), number=1, repeat=4)
        ratios.setdefault(batch[0].shape, first / statistics.median(later))
    return list(ratios.values())[1:]  # the very first call compiles


def finish(result: Any) -> Any:
    return result

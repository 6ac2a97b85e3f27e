"""The workloads in JAX: jitted, with donation, and with dispatch left asynchronous."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax_models
import models
import workloads


def _mlp(x: Any, y: Any, *weights: Any, transposed: bool) -> Callable[[], Any]:
    loss_of = functools.partial(jax_models.mlp_loss, transposed=transposed)
    return jax_models.adam_training(loss_of, [w.T if transposed else w for w in weights], x, y)


def _adam(*args: Any) -> Callable[[], Any]:
    *state, g = args
    update = jax.jit(lambda *a: workloads.adam(*a, jnp.sqrt), donate_argnums=(0, 1, 2))

    def call() -> Any:
        state[:] = update(*state, g)
        return state

    return call


def _layernorm(x: Any, ct: Any, weight: Any, bias: Any) -> Any:
    def forward(x: Any, weight: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias

    out, pullback = jax.vjp(forward, x, weight, bias)
    return out, *pullback(ct)


_FUNCTIONS = {
    **workloads.PRODUCTS,
    "gelu": jax.nn.gelu,
    "softmax": jax.nn.softmax,
    "layernorm": _layernorm,
    "column_sum": lambda x: x.sum(0),
    "stencil": workloads.stencil,
    "distance": workloads.distance,
}


def forms(_: str, kind: str, arrays: list[Any]) -> Iterator[Callable[[], Any]]:
    args = workloads.converted(arrays, jnp.array)
    if kind in models.INPUTS:
        yield from getattr(jax_models, kind)(*args)
    elif kind == "mlp":
        yield _mlp(*args, transposed=True)
        yield _mlp(*args, transposed=False)
    elif kind == "adam":
        yield _adam(*args)
    else:
        fn = jax.jit(_FUNCTIONS[kind])
        yield lambda: fn(*args)


finish = jax.block_until_ready

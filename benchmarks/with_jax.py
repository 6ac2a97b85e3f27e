"""The workloads in JAX: jitted, with donation, and with dispatch left asynchronous."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import workloads
from workloads import BETA1, BETA2, EPS, LR


def _mlp(x: Any, y: Any, *weights: Any, transposed: bool) -> Callable[[], Any]:
    def loss_of(params: Any, x: Any, y: Any) -> Any:
        for i in range(0, len(params), 2):
            x = (jax.nn.relu(x) if i else x) @ (params[i] if transposed else params[i].T)
            x += params[i + 1]
        return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: Any, x: Any, y: Any) -> Any:
        params, ms, vs, t = state
        loss, grads = jax.value_and_grad(loss_of)(params, x, y)
        t += 1
        ms = [BETA1 * m + (1 - BETA1) * g for m, g in zip(ms, grads, strict=True)]
        vs = [BETA2 * v + (1 - BETA2) * g * g for v, g in zip(vs, grads, strict=True)]
        rate, scale = LR / (1 - BETA1**t), jax.lax.rsqrt(1 - BETA2**t)
        rows = zip(params, ms, vs, strict=True)
        return ([p - rate * m / (jnp.sqrt(v) * scale + EPS) for p, m, v in rows], ms, vs, t), loss

    params = [jnp.array(w.T if transposed else w) for w in weights]
    state = params, *([jnp.zeros_like(p) for p in params] for _ in range(2)), jnp.float32(0)

    def call() -> Any:
        nonlocal state
        state, loss = step(state, x, y)
        return loss

    return call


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
    args = [jnp.array(array) for array in arrays]
    if kind == "mlp":
        yield _mlp(*args, transposed=True)
        yield _mlp(*args, transposed=False)
    elif kind == "adam":
        yield _adam(*args)
    else:
        fn = jax.jit(_FUNCTIONS[kind])
        yield lambda: fn(*args)


finish = jax.block_until_ready

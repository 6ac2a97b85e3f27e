"""The whole models in JAX. Each public function yields the forms of one kind of workload."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import models
from workloads import BETA1, BETA2, EPS, LR

Forms = Iterator[Callable[[], Any]]


def stepping(step: Any, state: Any, *batch: Any) -> Callable[[], Any]:
    """A function that takes one step, on its own copy of the state, and returns the loss."""
    step, state = jax.jit(step, donate_argnums=0), jax.tree.map(jnp.array, state)

    def call() -> Any:
        nonlocal state
        state, loss = step(state, *batch)
        return loss

    return call


def _zeros(params: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, params)


def cross_entropy(logits: Any, y: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean()


def adam_training(loss_of: Any, params: Any, *batch: Any) -> Callable[[], Any]:
    def step(state: Any, *batch: Any) -> Any:
        params, ms, vs, t = state
        loss, grads = jax.value_and_grad(loss_of)(params, *batch)
        t += 1
        ms = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, ms, grads)
        vs = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, vs, grads)
        rate, scale = LR / (1 - BETA1**t), jax.lax.rsqrt(1 - BETA2**t)
        params = jax.tree.map(
            lambda p, m, v: p - rate * m / (jnp.sqrt(v) * scale + EPS), params, ms, vs
        )
        return (params, ms, vs, t), loss

    return stepping(step, (params, _zeros(params), _zeros(params), jnp.float32(0)), *batch)


def _xla_conv(x: Any, weight: Any, stride: int) -> Any:
    padding, layout = [(len(weight) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, weight, (stride,) * 2, padding, None, None, layout)


def _taps(x: Any, size: int, stride: int) -> Iterator[Any]:
    padded, side = jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)]), x.shape[1]
    for i, j in itertools.product(range(size), repeat=2):
        yield padded[:, i : i + side : stride, j : j + side : stride]


def _product_conv(x: Any, weight: Any, stride: int) -> Any:
    columns = jnp.concatenate(list(_taps(x, len(weight), stride)), -1)
    flat = columns.reshape(-1, columns.shape[-1]) @ weight.reshape(-1, weight.shape[-1])
    return flat.reshape(*columns.shape[:-1], -1)


def _mixed_gradients(stride: int, saved: Any, ct: Any) -> Any:
    x, weight = saved
    (dx,) = jax.vjp(lambda x: _xla_conv(x, weight, stride), x)[1](ct)
    return dx, *jax.vjp(lambda weight: _product_conv(x, weight, stride), weight)[1](ct)


# XLA's own weight gradient is its slowest part, and a matrix product does better.
_mixed_conv = jax.custom_vjp(_xla_conv, nondiff_argnums=(2,))
_mixed_conv.defvjp(lambda x, w, stride: (_xla_conv(x, w, stride), (x, w)), _mixed_gradients)


class Layers:
    """The layers of a network with channels last. In training, they update `statistics`."""

    def __init__(self, params: Any, statistics: Any, conv: Any, training: bool) -> None:
        self.params, self.statistics, self.training = params, dict(statistics), training
        self._conv = conv

    @staticmethod
    def arguments(x: Any, state: Any) -> Any:
        """The images, parameters and statistics."""
        statistics = {key: value for key, value in state.items() if "running" in key}
        params = {
            key: value.transpose(2, 3, 1, 0) if value.ndim == 4 else value
            for key, value in state.items()
            if key.endswith(("weight", "bias"))
        }
        return x.transpose(0, 2, 3, 1), params, statistics

    def conv(self, name: str, x: Any, stride: int = 1) -> Any:
        weight = self.params[f"{name}.weight"]
        if weight.shape[2] < x.shape[3]:  # XLA's own depthwise gradients are many times slower
            pairs = zip(_taps(x, len(weight), stride), weight.reshape(-1, x.shape[3]), strict=True)
            return sum(tap * row for tap, row in pairs)
        return self._conv(x, weight, stride)

    def norm(self, name: str, x: Any) -> Any:
        axes, keys = (0, 1, 2), [f"{name}.running_mean", f"{name}.running_var"]
        mean, variance = (self.statistics[key] for key in keys)
        if self.training:
            mean = x.mean(axes)
            variance, count = (x * x).mean(axes) - mean * mean, x.size // mean.size
            for key, new in zip(keys, [mean, variance * (count / (count - 1))], strict=True):
                self.statistics[key] = 0.9 * self.statistics[key] + 0.1 * new
        scale = self.params[f"{name}.weight"] * jax.lax.rsqrt(variance + 1e-5)
        shift = self.params[f"{name}.bias"] - mean * scale
        return x * jnp.expand_dims(scale, axes) + jnp.expand_dims(shift, axes)

    def residual(self, name: str, x: Any, stride: int) -> Any:
        out = jax.nn.relu(self.norm(f"{name}.bn1", self.conv(f"{name}.conv1", x, stride)))
        if stride > 1:
            x = self.norm(f"{name}.downsample.1", self.conv(f"{name}.downsample.0", x, stride))
        return jax.nn.relu(self.norm(f"{name}.bn2", self.conv(f"{name}.conv2", out)) + x)

    def separable(self, name: str, x: Any, stride: int) -> Any:
        x = jax.nn.relu(self.norm(f"{name}.1", self.conv(f"{name}.0", x, stride)))
        return jax.nn.relu(self.norm(f"{name}.4", self.conv(f"{name}.3", x)))

    def stem(self, x: Any, stride: int) -> Any:
        return jax.nn.relu(self.norm("bn1", self.conv("conv1", x, stride)))

    def classifier(self, x: Any) -> Any:
        return x.mean((1, 2)) @ self.params["fc.weight"].T + self.params["fc.bias"]


def _convnet(block: Any, conv: Any, x: Any, y: Any, state: Any, widths: Any) -> Any:
    def loss_of(params: Any, statistics: Any, x: Any, y: Any) -> Any:
        layers = Layers(params, statistics, conv, training=True)
        x = layers.stem(x, 1)
        for n, (_, _, stride) in enumerate(models.stages(widths)):
            x = block(layers, f"blocks.{n}", x, stride)
        return cross_entropy(layers.classifier(x), y), layers.statistics

    def step(state: Any, x: Any, y: Any) -> Any:
        params, statistics, velocity = state
        gradient = jax.value_and_grad(loss_of, has_aux=True)
        (loss, statistics), grads = gradient(params, statistics, x, y)
        velocity = jax.tree.map(lambda v, g: models.MOMENTUM * v + g, velocity, grads)
        params = jax.tree.map(lambda p, v: p - models.RATE * v, params, velocity)
        return (params, statistics, velocity), loss

    x, params, statistics = Layers.arguments(x, state)
    return stepping(step, (params, statistics, _zeros(params)), x, y)


def resnet(*args: Any) -> Forms:
    for conv in (_xla_conv, _mixed_conv, _product_conv):
        yield _convnet(Layers.residual, conv, *args)


def separable(*args: Any) -> Forms:
    for conv in (_xla_conv, _product_conv):
        yield _convnet(Layers.separable, conv, *args)


def resnet18(x: Any, state: Any) -> Forms:
    """With the weights as constants, and then as arguments."""

    def forward(x: Any, params: Any, statistics: Any) -> Any:
        layers = Layers(params, statistics, _xla_conv, training=False)
        padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
        x = layers.stem(x, 2)
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
        for n in range(1, 5):
            x = layers.residual(f"layer{n}.1", layers.residual(f"layer{n}.0", x, min(n, 2)), 1)
        return layers.classifier(x)

    x, *weights = Layers.arguments(x, state)
    closed, passed = jax.jit(lambda x: forward(x, *weights)), jax.jit(forward)
    yield lambda: closed(x)
    yield lambda: passed(x, *weights)


def _attention(q: Any, k: Any, v: Any, is_causal: bool) -> Any:
    q, k, v = (part.swapaxes(1, 2) for part in (q, k, v))
    scores = q * q.shape[-1] ** -0.5 @ k.mT
    scores = jnp.where(jnp.tri(q.shape[2], dtype=bool), scores, -jnp.inf) if is_causal else scores
    return (jax.nn.softmax(scores) @ v).swapaxes(1, 2)


def transformer(x: Any, y: Any, state: Any, layers: int, heads: int) -> Forms:
    def loss_of(attention: Any, params: Any, tokens: Any, y: Any) -> Any:
        def linear(name: str, x: Any) -> Any:
            return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

        def norm(name: str, x: Any) -> Any:
            return jax.nn.standardize(x) * params[f"{name}.weight"] + params[f"{name}.bias"]

        x = (params["tokens.weight"][tokens] + params["positions.weight"]).reshape(tokens.size, -1)
        for block in (f"blocks.{n}" for n in range(layers)):
            qkv = linear(f"{block}.qkv", norm(f"{block}.norm1", x))
            parts = (part.reshape(*tokens.shape, heads, -1) for part in jnp.split(qkv, 3, -1))
            x += linear(f"{block}.out", attention(*parts, is_causal=True).reshape(x.shape))
            hidden = linear(f"{block}.up", norm(f"{block}.norm2", x))
            x += linear(f"{block}.down", jax.nn.gelu(hidden, approximate=False))
        return cross_entropy(linear("head", norm("norm", x)), y.ravel())

    tables = "tokens.weight", "positions.weight"
    params = {key: value if key in tables else value.T for key, value in state.items()}
    for attention in (_attention, jax.nn.dot_product_attention):
        yield adam_training(functools.partial(loss_of, attention), params, x, y)


def mlp_loss(params: Any, x: Any, y: Any, transposed: bool = False) -> Any:
    for i in range(0, len(params), 2):
        x = (jax.nn.relu(x) if i else x) @ (params[i] if transposed else params[i].T)
        x += params[i + 1]
    return cross_entropy(x, y)


def per_example(x: Any, y: Any, *weights: Any) -> Forms:
    gradients = jax.jit(jax.vmap(jax.grad(mlp_loss), (None, 0, 0)))
    yield lambda: gradients(weights, x, y)


def _solvers() -> Iterator[Any]:
    def solve(product: Any, unroll: int, coupling: Any, bias: Any, first: Any, drives: Any) -> Any:
        def body(y: Any, drive: Any) -> Any:
            y = models.ode_step(lambda y: jnp.tanh(product(coupling, y) + bias + drive), y)
            return y, y

        return jax.lax.scan(body, first, drives, unroll=unroll)[1]

    for product, unroll in itertools.product([jnp.dot, lambda a, b: (a * b).sum(1)], [1, 4]):
        yield functools.partial(solve, product, unroll)


def scan(*args: Any) -> Forms:
    return (functools.partial(jax.jit(solve), *args) for solve in _solvers())


def scan_grad(*args: Any) -> Forms:
    for solve in _solvers():
        gradients = jax.grad(lambda *a, solve=solve: (solve(*a) ** 2).mean(), (0, 1, 2))
        yield functools.partial(jax.jit(gradients), *args)

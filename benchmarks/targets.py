"""The ratios that Slope aims at, and their measured values."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatch
from statistics import geometric_mean
from typing import Any, NamedTuple

from results import Results
from workloads import COSTS, WORKLOADS

TORCH = "faster torch"  # of eager and torch.compile
Ratios = Callable[[Results, str, str], list[float]]  # of the measurements, a backend and a peer


class Target(NamedTuple):
    """`limits` holds each backend's greatest ratio, or None where it is only reported."""

    title: str
    peer: str
    ratios: Ratios
    limits: dict[str, float | None]

    def measured(self, results: Results, backend: str) -> list[float]:
        """The ratio at each size, or none if a part of it has not been measured."""
        try:
            return self.ratios(results, backend, self.peer) if backend in self.limits else []
        except KeyError:
            return []


def ratio(row: dict[str, Any], backend: str, peer: str) -> float:
    peers = ["torch", "torch.compile"] if peer == TORCH else [peer]
    return row[backend]["ms"] / min(row[label]["ms"] for label in peers)


def _each(pattern: str) -> Ratios:
    """Of the workloads that a group's name or a pattern of names chooses."""
    names = [name for name, w in WORKLOADS.items() if w.group == pattern or fnmatch(name, pattern)]
    return lambda results, *pair: [ratio(results["times"][name], *pair) for name in names]


def _overall(combine: Any, group: str) -> Ratios:
    return lambda *args: [combine(_each(group)(*args))]


def _cost(kind: str, figure: str, state: str = "cold") -> Ratios:
    def ratios(results: Results, backend: str, peer: str) -> list[float]:
        row = results["costs"][next(name for name in COSTS if WORKLOADS[name].kind == kind)]
        return [row[backend][state][figure] / row[peer]["cold"][figure]]

    return ratios


def _last_step(section: str, figure: str) -> Ratios:
    def ratios(results: Results, backend: str, _: str) -> list[float]:
        *_, small, large = results[section][backend].values()
        return [large[figure] / small[figure]]

    return ratios


def _tenfold_batch(results: Results, backend: str, _: str) -> list[float]:
    large, small = (results["times"][f"mlp {n}x784x512x512x10"][backend] for n in (1280, 128))
    return [large["ms"] / small["ms"]]


def _target(
    title: str, peer: str, ratios: Ratios, halide: float | None, iree: float | None
) -> Target:
    return Target(title, peer, ratios, {"halide": halide, "iree": iree})


_JAX, _COMPILE = "jax.jit", "torch.compile"
_WIDE_MLP, _NARROW_MLP = _each("mlp 12?x78?x5*"), _each("mlp 12?x78?x6*")

# These are the ones in the chart.
SPEED = [
    _target("ResNet train step", _JAX, _each("resnet *"), 0.6, 1.25),
    _target("ResNet train step", TORCH, _each("resnet *"), 1.1, None),
    _target("transformer train step", _JAX, _each("transformer *"), 0.9, 1.5),
    _target("transformer train step", TORCH, _each("transformer *"), 1.0, None),
    _target("depthwise train step", TORCH, _each("separable *"), None, None),
    _target("GPT-2 decoding", TORCH, _each("gpt2 *"), 0.8, 1.25),
    _target("ResNet-18 inference", TORCH, _each("resnet18 *"), 1.0, None),
    _target("per-example gradients", _JAX, _each("per_example *"), 0.85, 1.5),
    _target("scan", _JAX, _each("scan *"), 1.5, None),
    _target("gradient of a scan", _JAX, _each("scan_grad *"), 1.5, None),
    _target("MLP train step", _JAX, _WIDE_MLP, 0.85, 1.25),
    _target("fused kernels, geometric mean", _JAX, _overall(geometric_mean, "fused"), 0.67, 1.75),
]
OTHERS = [
    _target("transformer, cold first call", _COMPILE, _cost("transformer", "first_call"), 0.5, 0.5),
    *(
        _target(f"transformer, {what}, {state}", "torch", _cost("transformer", key, state), 1, None)
        for what, key in [("peak memory", "peak_mb"), ("memory growth", "growth_mb")]
        for state in ("cold", "cached")
    ),
    _target("20 layers, cold first call", "2 layers", _last_step("layers", "first_call"), 12, 12),
    _target("20 layers, train step", "2 layers", _last_step("layers", "ms"), 12, 12),
    # Linear growth gives 2, and quadratic growth 4.
    _target(
        "attention's memory", "half the length", _last_step("attention", "growth_mb"), 2.2, None
    ),
    Target("ResNet train step", "torch", _each("resnet *"), {"numpy": 3}),
    Target("transformer train step", "torch", _each("transformer *"), {"numpy": 3}),
    _target("MLP train step", _COMPILE, _WIDE_MLP, 1.0, None),
    _target("MLP train step at width 64", _JAX, _NARROW_MLP, 0.7, None),
    _target("MLP train step at batch 1280", "batch 128", _tenfold_batch, 11, None),
    _target("MLP, cold first call", _COMPILE, _cost("mlp", "first_call"), 0.5, None),
    _target("MLP, cached first call", _JAX, _cost("mlp", "first_call", "cached"), 1, None),
    _target(
        "fused kernels, geometric mean", _COMPILE, _overall(geometric_mean, "fused"), 0.67, None
    ),
    _target("fused kernels, worst", _JAX, _overall(max, "fused"), 1.25, None),
    _target("fused kernels, worst", _COMPILE, _overall(max, "fused"), 1.25, None),
    _target("matrix products, worst", "openblas", _overall(max, "matmul"), 1.25, None),
]

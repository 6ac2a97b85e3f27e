"""Slope's time over a peer's, and the headline rows that the chart shows."""

from __future__ import annotations

from fnmatch import fnmatch
from statistics import geometric_mean
from typing import Any, NamedTuple

from results import Results
from workloads import WORKLOADS

JAX, TORCH = "jax.jit", "faster torch"  # of eager and torch.compile


def ratio(row: dict[str, Any], backend: str, peer: str) -> float | None:
    """None unless both have run."""
    labels = ["torch", "torch.compile"] if peer == TORCH else [peer]
    times = [row[label]["ms"] for label in labels if label in row]
    return row[backend]["ms"] / min(times) if times and backend in row else None


class Headline(NamedTuple):
    """The worst of the workloads whose names match a pattern, or a group's geometric mean."""

    title: str
    peer: str
    pattern: str

    def measured(self, results: Results, backend: str) -> float | None:
        """None if a part of it has not been measured."""
        group = [name for name, w in WORKLOADS.items() if w.group == self.pattern]
        names = group or [name for name in WORKLOADS if fnmatch(name, self.pattern)]
        found = [ratio(results["times"].get(name, {}), backend, self.peer) for name in names]
        return None if None in found else (geometric_mean if group else max)(found)


HEADLINES = [
    Headline("ResNet train step", JAX, "resnet *"),
    Headline("ResNet train step", TORCH, "resnet *"),
    Headline("transformer train step", JAX, "transformer *"),
    Headline("transformer train step", TORCH, "transformer *"),
    Headline("depthwise train step", TORCH, "separable *"),
    Headline("GPT-2 decoding", TORCH, "gpt2 *"),
    Headline("ResNet-18 inference", TORCH, "resnet18 *"),
    Headline("per-example gradients", JAX, "per_example *"),
    Headline("scan", JAX, "scan *"),
    Headline("gradient of a scan", JAX, "scan_grad *"),
    Headline("MLP train step", JAX, "mlp 12?x78?x5*"),
    Headline("fused kernels, geometric mean", JAX, "fused"),
    Headline("1024 products", JAX, "matmul*"),
    Headline("matrix times vector", "openblas", "matvec *"),
]

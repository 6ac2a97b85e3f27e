"""The workloads and their inputs. Each library's form of them is in a file of its own."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import models
import numpy as np


class Workload(NamedTuple):
    """`kind` names the function that builds it in each library's file."""

    group: str
    kind: str
    sizes: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.kind} {'x'.join(map(str, self.sizes))}"


# Each comes at round sizes, and at sizes that are no multiple of any tile.
_TABLE = {
    "models": {
        # batch, the image's side, and the width of each block
        "resnet": [(64, 32, 32, 64, 128), (61, 30, 28, 60, 116)],
        "separable": [(64, 32, 32, 64, 128)],
        # layers, width, tokens, batch, heads and vocabulary
        "transformer": [(4, 256, 128, 8, 4, 1024), (3, 260, 117, 7, 5, 1003)],
        # layers, width, heads, vocabulary and context
        "gpt2": [(12, 768, 12, 50257, 128)],
        # batch and the image's side
        "resnet18": [(1, 224)],
        # batch, and then the width of each layer
        "per_example": [(64, 784, 128, 128, 10), (61, 781, 125, 131, 11)],
        # steps and the size of the state
        "scan": [(1000, 16), (997, 13)],
        "scan_grad": [(1000, 16), (997, 13)],
    },
    "train": {
        # batch, and then the width of each layer
        "mlp": [
            (128, 784, 512, 512, 10),
            (125, 781, 509, 515, 11),
            (128, 784, 64, 64, 10),
            (125, 781, 61, 67, 11),
            (1280, 784, 512, 512, 10),
        ],
    },
    "fused": {
        "gelu": [(4096, 1024), (4093, 1021)],
        "softmax": [(4096, 1024), (4093, 1021)],
        "layernorm": [(4096, 1024), (4093, 1021)],
        "column_sum": [(4096, 1024), (4093, 1021)],
        "adam": [(1 << 20,), (1_000_003,)],
        "stencil": [(2048, 2048), (2039, 2053)],
        "distance": [(1024, 1024, 32), (1021, 1019, 31)],
    },
    "matmul": {
        # rows, depth and columns, after any batch
        "matmul": [(1024, 1024, 1024), (1021, 1019, 1023)],
        "matmul_at": [(1024, 1024, 1024), (1021, 1019, 1023)],
        "matmul_bt": [(1024, 1024, 1024), (1021, 1019, 1023)],
        "batched": [(32, 128, 64, 128), (31, 125, 61, 131)],
        "matvec": [(3072, 768), (3067, 769)],
    },
}
WORKLOADS = {
    workload.name: workload
    for group, kinds in _TABLE.items()
    for kind, variants in kinds.items()
    for workload in (Workload(group, kind, sizes) for sizes in variants)
}
# Those whose first call and memory are measured too. A cold `torch.compile` is slow.
COSTS = ["transformer 4x256x128x8x4x1024", "mlp 128x784x512x512x10"]

LR, BETA1, BETA2, EPS = 1e-3, 0.9, 0.999, 1e-8


def inputs(workload: Workload) -> list[Any]:
    """The same arrays for every library."""
    rng, kind, sizes = np.random.default_rng(0), workload.kind, workload.sizes

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32)

    if workload.group in ("transformers", "precision", "science"):  # those make their own
        return list(sizes)
    if kind in models.INPUTS:
        return models.INPUTS[kind](*sizes)
    if kind == "mlp":
        batch, *widths = sizes
        layers = [(normal(o, i) / i**0.5, normal(o) / 10) for i, o in itertools.pairwise(widths)]
        return [normal(batch, widths[0]), rng.integers(widths[-1], size=batch), *sum(layers, ())]
    if kind == "layernorm":  # x, the output's cotangent, the weight and the bias
        return [normal(*sizes), normal(*sizes), normal(sizes[1]), normal(sizes[1])]
    if kind == "adam":  # the parameter, both moments and the gradient
        return [normal(*sizes), normal(*sizes), normal(*sizes) ** 2, normal(*sizes)]
    if kind == "distance":
        return [normal(sizes[0], sizes[2]), normal(sizes[1], sizes[2])]
    if kind == "matvec":
        return [normal(*sizes), normal(sizes[1])]
    if workload.group == "matmul":
        *batch, m, k, n = sizes
        left = normal(k, m) if kind == "matmul_at" else normal(*batch, m, k)
        return [left, normal(n, k) if kind == "matmul_bt" else normal(*batch, k, n)]
    return [normal(*sizes)]


def converted(inputs: list[Any], convert: Any) -> list[Any]:
    """The inputs with each array, in a state dict too, as one library's tensor."""

    def each(x: Any) -> Any:
        if isinstance(x, dict):
            return {key: each(value) for key, value in x.items()}
        return convert(x) if isinstance(x, np.ndarray) else x

    return list(map(each, inputs))


# These are written alike in every library.
PRODUCTS = {
    "matmul": lambda a, b: a @ b,
    "matmul_at": lambda a, b: a.T @ b,
    "matmul_bt": lambda a, b: a @ b.T,
    "batched": lambda a, b: a @ b,
    "matvec": lambda a, b: a @ b,
}


def stencil(u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def distance(a: Any, b: Any) -> Any:
    """Squared distances from the differences, which does not cancel as a matrix product would."""
    return ((a[:, None, :] - b[None, :, :]) ** 2).sum(-1)


def adam(p: Any, m: Any, v: Any, g: Any, sqrt: Any) -> Any:
    m = BETA1 * m + (1 - BETA1) * g
    v = BETA2 * v + (1 - BETA2) * (g * g)
    return p - LR * m / (sqrt(v) + EPS), m, v

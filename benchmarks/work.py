"""The least that each workload must do, whichever library runs it."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import models
from workloads import Workload


class Work(NamedTuple):
    """`flops` are those of products and direct convolutions. `bytes` counts each array once.

    A model's bytes are given only where memory is what bounds it.
    """

    flops: int
    bytes: int


def _products(widths: list[int]) -> int:
    return sum(a * b for a, b in itertools.pairwise(widths))


def _residual(inputs: int, outputs: int) -> int:
    return 9 * outputs * (inputs + outputs) + inputs * outputs * (inputs != outputs)


def _convnet(kind: str, batch: int, side: int, *widths: int) -> Work:
    total = 2 * side**2 * 27 * widths[0]  # the images need no gradient
    for inputs, outputs, stride in models.stages(widths):
        side = -(-side // stride)
        block = _residual(inputs, outputs) if kind == "resnet" else inputs * (9 + outputs)
        total += 3 * side**2 * block
    return Work(2 * batch * total, 0)


def _resnet18(batch: int, side: int) -> Work:
    total, side = (side // 2) ** 2 * 3 * 49 * 64 + 512 * 1000, side // 4
    for inputs, outputs, stride in models.stages([64, 128, 256, 512]):
        side //= stride
        total += side**2 * (_residual(inputs, outputs) + _residual(outputs, outputs))
    return Work(2 * batch * total, 0)


def work(workload: Workload) -> Work:
    kind, sizes = workload.kind, workload.sizes
    match kind, *sizes:
        case "resnet" | "separable", *_:
            return _convnet(kind, *sizes)
        case "resnet18", *_:
            return _resnet18(*sizes)
        case "transformer", layers, width, length, batch, _, vocabulary:
            per_token = width * (layers * (12 * width + 2 * length) + vocabulary)
            return Work(6 * batch * length * per_token, 0)
        case "gpt2", layers, width, _, vocabulary, _:
            weights = width * (12 * layers * width + vocabulary)
            return Work(2 * weights, 4 * weights)
        case "per_example", batch, *widths:
            weights = _products(widths)
            return Work(batch * (3 * weights + 2 * _products(widths[1:])), 4 * batch * weights)
        case "scan" | "scan_grad", steps, width:
            return Work(4 * steps * width**2 * (1 if kind == "scan" else 3), 0)
        case "mlp", batch, *widths:
            return Work(2 * batch * (2 * _products(widths) + _products(widths[1:])), 0)
        case "distance", rows, columns, depth:
            return Work(3 * rows * columns * depth, 4 * rows * columns)
        case "matvec", rows, columns:
            return Work(2 * rows * columns, 4 * rows * columns)
    if workload.group == "matmul":
        return Work(2 * math.prod(sizes), 0)
    arrays = {"gelu": 2, "softmax": 2, "layernorm": 4, "column_sum": 1, "adam": 4, "stencil": 2}
    return Work(0, 4 * arrays[kind] * math.prod(sizes))

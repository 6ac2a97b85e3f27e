"""The whole models' inputs and weights. Weights go by their names in a PyTorch state dict."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

CLASSES, RATE, MOMENTUM = 10, 0.01, 0.9  # of the convolutional networks
STEP = 0.01  # of the ODE's integration


class Weights(dict[str, Any]):
    """Seeded weights. No bias is zero and no scale is one, so that leaving one out shows."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def normal(self, *shape: int, std: float = 1.0) -> Any:
        values = self.rng.standard_normal(shape, np.float32)
        values *= std
        return values

    def layer(self, name: str, *shape: int, bias: bool = True) -> None:
        self[f"{name}.weight"] = self.normal(*shape, std=math.prod(shape[1:]) ** -0.5)
        if bias:
            self[f"{name}.bias"] = self.normal(shape[0], std=0.1)

    def norm(self, name: str, width: int) -> None:
        self[f"{name}.weight"] = 1 + self.normal(width, std=0.1)
        self[f"{name}.bias"] = self.normal(width, std=0.1)

    def conv(self, name: str, norm: str, outputs: int, inputs: int, side: int) -> None:
        """A convolution, and the batch norm that follows it."""
        self.layer(name, outputs, inputs, side, side, bias=False)
        self.norm(norm, outputs)
        self[f"{norm}.running_mean"] = self.normal(outputs, std=0.1)
        self[f"{norm}.running_var"] = 1 + self.normal(outputs, std=0.1) ** 2
        self[f"{norm}.num_batches_tracked"] = np.array(0)

    def residual(self, name: str, inputs: int, outputs: int) -> None:
        self.conv(f"{name}.conv1", f"{name}.bn1", outputs, inputs, 3)
        self.conv(f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3)
        if inputs != outputs:
            self.conv(f"{name}.downsample.0", f"{name}.downsample.1", outputs, inputs, 1)


def stages(widths: Any) -> list[tuple[int, int, int]]:
    """The inputs, outputs and stride of each block. A wider block halves the image's side."""
    return [(i, o, 1 if i == o else 2) for i, o in itertools.pairwise([widths[0], *widths])]


def resnet(batch: int, side: int, *widths: int) -> list[Any]:
    w = Weights()
    w.conv("conv1", "bn1", widths[0], 3, 3)
    for n, (inputs, outputs, _) in enumerate(stages(widths)):
        w.residual(f"blocks.{n}", inputs, outputs)
    w.layer("fc", CLASSES, widths[-1])
    return [w.normal(batch, 3, side, side), w.rng.integers(CLASSES, size=batch), dict(w), widths]


def separable(batch: int, side: int, *widths: int) -> list[Any]:
    w = Weights()
    w.conv("conv1", "bn1", widths[0], 3, 3)
    for n, (inputs, outputs, _) in enumerate(stages(widths)):
        w.conv(f"blocks.{n}.0", f"blocks.{n}.1", inputs, 1, 3)
        w.conv(f"blocks.{n}.3", f"blocks.{n}.4", outputs, inputs, 1)
    w.layer("fc", CLASSES, widths[-1])
    return [w.normal(batch, 3, side, side), w.rng.integers(CLASSES, size=batch), dict(w), widths]


def resnet18(batch: int, side: int) -> list[Any]:
    w = Weights()
    w.conv("conv1", "bn1", 64, 3, 7)
    for n, (inputs, outputs, _) in enumerate(stages([64, 128, 256, 512]), 1):
        w.residual(f"layer{n}.0", inputs, outputs)
        w.residual(f"layer{n}.1", outputs, outputs)
    w.layer("fc", 1000, 512)
    return [w.normal(batch, 3, side, side), dict(w)]


def transformer(
    layers: int, width: int, length: int, batch: int, heads: int, vocabulary: int
) -> list[Any]:
    w = Weights()
    w["tokens.weight"], w["positions.weight"] = w.normal(vocabulary, width), w.normal(length, width)
    for n in range(layers):
        w.norm(f"blocks.{n}.norm1", width)
        w.layer(f"blocks.{n}.qkv", 3 * width, width)
        w.layer(f"blocks.{n}.out", width, width)
        w.norm(f"blocks.{n}.norm2", width)
        w.layer(f"blocks.{n}.up", 4 * width, width)
        w.layer(f"blocks.{n}.down", width, 4 * width)
    w.norm("norm", width)
    w.layer("head", vocabulary, width)
    text = w.rng.integers(vocabulary, size=(batch, length + 1))
    return [text[:, :-1].copy(), text[:, 1:].copy(), dict(w), layers, heads]


def gpt2(layers: int, width: int, heads: int, vocabulary: int, context: int) -> list[Any]:
    w = Weights()
    w["wte.weight"] = w.normal(vocabulary, width, std=0.02)
    w["wpe.weight"] = w.normal(context, width, std=0.02)
    projections = {
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    for n in range(layers):
        w.norm(f"h.{n}.ln_1", width)
        w.norm(f"h.{n}.ln_2", width)
        for name, shape in projections.items():
            w[f"h.{n}.{name}.weight"] = w.normal(*shape, std=0.02)
            w[f"h.{n}.{name}.bias"] = w.normal(shape[1], std=0.02)
    w.norm("ln_f", width)
    config = {"n_layer": layers, "n_embd": width, "n_head": heads, "vocab_size": vocabulary}
    config |= {"n_positions": context, "layer_norm_epsilon": 1e-5}
    return [dict(w), config | dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop"], 0.0)]


def bert_weights(layers: int, width: int, vocabulary: int) -> Weights:
    w = Weights()
    for name, rows in ("word", vocabulary), ("position", 512), ("token_type", 2):
        w[f"embeddings.{name}_embeddings.weight"] = w.normal(rows, width)
    w.norm("embeddings.LayerNorm", width)
    for layer in (f"encoder.layer.{n}" for n in range(layers)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            w.layer(f"{layer}.attention.{name}", width, width)
        w.layer(f"{layer}.intermediate.dense", 4 * width, width)
        w.layer(f"{layer}.output.dense", width, 4 * width)
        w.norm(f"{layer}.attention.output.LayerNorm", width)
        w.norm(f"{layer}.output.LayerNorm", width)
    return w


def _padded(w: Weights, batch: int, length: int, vocabulary: int) -> tuple[Any, Any]:
    """The tokens of some sentences, of which the first is the longest, and their mask."""
    lengths = np.array([length, *w.rng.integers(length // 2, length + 1, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return w.rng.integers(1, vocabulary, (batch, length)) * mask, mask


def bert(
    layers: int, width: int, length: int, batch: int, heads: int, vocabulary: int
) -> list[Any]:
    w = bert_weights(layers, width, vocabulary)
    return [dict(w), layers, heads, *_padded(w, batch, length, vocabulary)]


def sentences(
    layers: int, width: int, batches: int, batch: int, heads: int, vocabulary: int
) -> list[Any]:
    """Batches of 12 to 70 tokens a sentence. Two have one shape, and the last has fewer rows."""
    w = bert_weights(layers, width, vocabulary)
    lengths = w.rng.choice(np.arange(12, 71), batches - 1, replace=False)
    shapes = [*((batch, n) for n in (lengths[0], *lengths[:-1])), (batch // 2 + 1, lengths[-1])]
    return [
        dict(w),
        layers,
        heads,
        *(x for shape in shapes for x in _padded(w, *shape, vocabulary)),
    ]


def per_example(batch: int, *widths: int) -> list[Any]:
    w = Weights()
    for n, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        w.layer(str(n), outputs, inputs)
    return [w.normal(batch, widths[0]), w.rng.integers(widths[-1], size=batch), *w.values()]


def ode(steps: int, width: int) -> list[Any]:
    """The coupling, the bias, the first state, and what drives each step."""
    w = Weights()
    w.layer("coupling", width, width)
    return [*w.values(), w.normal(width), w.normal(steps, width)]


def ode_step(target: Any, y: Any) -> Any:
    """A midpoint step of `y' = target(y) - y`, which is a network of leaky units."""
    middle = y + STEP / 2 * (target(y) - y)
    return y + STEP * (target(middle) - middle)


def attention(*shape: int) -> list[Any]:
    w = Weights()
    return [w.normal(*shape) for _ in "qkv"]


INPUTS = {
    "resnet": resnet,
    "separable": separable,
    "transformer": transformer,
    "gpt2": gpt2,
    "resnet18": resnet18,
    "per_example": per_example,
    "attention": attention,
    "dynamic_resnet": resnet,
    **dict.fromkeys(["bert", "dynamic_bert", "bert_step", "dynamic_bert_step"], bert),
    **dict.fromkeys(["sentences", "dynamic_sentences"], sentences),
    "scan": ode,
    "scan_grad": ode,
}

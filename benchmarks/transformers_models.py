"""Models from `transformers` at their published sizes, with random weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers as hf


class Wrapped(torch.nn.Module):
    """Takes tensors by position, and gives the model's first result."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class Recipe(NamedTuple):
    """How to make a model and its inputs."""

    model: Any
    config: Any
    inputs: Callable[..., dict[str, Any]]  # from a workload's sizes
    family: str  # as ONNX Runtime's transformer optimiser calls it, if it knows it


def _tokens(batch: int, length: int) -> Any:
    return torch.randint(1, 30000, (batch, length))


def _text(batch: int, length: int) -> dict[str, Any]:
    return {"input_ids": _tokens(batch, length)}


def _padded_text(batch: int, length: int) -> dict[str, Any]:
    ends = length - torch.arange(batch).unsqueeze(1) * (length // (2 * batch))
    return {**_text(batch, length), "attention_mask": (torch.arange(length) < ends).long()}


def _images(batch: int, side: int) -> dict[str, Any]:
    return {"pixel_values": torch.randn(batch, 3, side, side)}


def _speech(batch: int, frames: int) -> dict[str, Any]:
    return {"input_features": torch.randn(batch, 80, frames)}


def _pairs(batch: int, source: int, target: int) -> dict[str, Any]:
    return {**_text(batch, source), "decoder_input_ids": _tokens(batch, target)}


def _layers(count: int, width: int, heads: int, inner: int) -> dict[str, Any]:
    names = "num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"
    return dict(zip(names, (count, width, heads, inner), strict=True))


_NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_SMOL = {"num_key_value_heads": 3, "vocab_size": 49152, "tie_word_embeddings": True}
RECIPES = {
    "bert": Recipe(
        hf.BertModel,
        hf.BertConfig(**_layers(6, 384, 12, 1536), **_NO_DROPOUT),
        _padded_text,
        "bert",
    ),
    "vit": Recipe(
        hf.ViTForImageClassification,
        hf.ViTConfig(**_layers(12, 384, 6, 1536), num_labels=1000),
        _images,
        "vit",
    ),
    "convnext": Recipe(
        hf.ConvNextForImageClassification,
        hf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5),
        _images,
        "",
    ),
    "mobilenet": Recipe(
        hf.MobileNetV2ForImageClassification,
        hf.MobileNetV2Config(num_labels=1000, classifier_dropout_prob=0.0),
        _images,
        "",
    ),
    "whisper": Recipe(
        hf.models.whisper.modeling_whisper.WhisperEncoder, hf.WhisperConfig(), _speech, "bart"
    ),
    "llama": Recipe(
        hf.LlamaForCausalLM,
        hf.LlamaConfig(**_layers(30, 576, 9, 1536), **_SMOL, use_cache=False),
        _text,
        "gpt2",
    ),
    "t5": Recipe(hf.T5ForConditionalGeneration, hf.T5Config(use_cache=False), _pairs, "t5"),
}


def build(name: str, sizes: list[int], attention: str | None = None) -> tuple[Wrapped, list[Any]]:
    """The model in inference mode, and its inputs. Both are the same in every process."""
    torch.manual_seed(0)
    recipe = RECIPES[name]
    model, inputs = recipe.model(recipe.config), recipe.inputs(*sizes)
    if attention:
        model.set_attn_implementation(attention)
    wrapped = Wrapped(model, list(inputs))
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    if norms:  # without real statistics, the activations would dwindle to nothing
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():
            wrapped(*inputs.values())
    return wrapped.eval(), list(inputs.values())

"""Llama models as files for Slope and for llama.cpp, with the same weights in both."""

from __future__ import annotations

import importlib
import json
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import slope_models  # noqa: F401  # it puts the examples on the path

import slope
from slope import nn

# The sizes of Llama 3.2 1B.
BILLION = {
    "model_type": "llama",
    "tie_word_embeddings": True,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "vocab_size": 128_256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500_000,
}
FORMATS = {"bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "o_proj": "attn_output",
    **{f"{x}_proj": f"attn_{x}" for x in "qkv"},
    **{f"{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}


def _source(name: str) -> tuple[dict[str, Any], Any]:
    """The settings and the model. In the large one, matrices of one shape share their memory."""
    chat, hub = map(importlib.import_module, ("chat", "hub"))
    if name == "smollm2":
        folder = hub.folder(chat.MODEL)
        return hub.settings(folder / "config.json"), chat.load(folder)
    with nn.init.skip():
        model = chat.Llama(BILLION)
    rng, drawn = np.random.default_rng(0), {}
    for weight in (x for x in model.parameters() if x.ndim == 2):
        if weight.shape not in drawn:
            drawn[weight.shape] = slope.tensor(rng.standard_normal(weight.shape, np.float32) / 50)
        weight.data = drawn[weight.shape]
    return BILLION, model


def _writer(path: Path, config: dict[str, Any]) -> Any:
    writer, heads = gguf.GGUFWriter(path, "llama"), config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    return writer


def write(folder: Path, name: str, precision: str) -> None:
    """Every matrix gets llama.cpp's rounding first, so that the two answers can be compared."""
    (config, model), kind = _source(name), gguf.GGMLQuantizationType[FORMATS[precision]]
    writer, half = (
        _writer(folder / "model.gguf", config),
        model.model.layers[0].self_attn.width // 2,
    )
    for key, weight in model.named_parameters():
        layer, part = re.fullmatch(r"model(?:\.layers(\.\d+))?.*\.(\w+)\.weight", key).groups()
        theirs = f"blk{layer}.{_NAMES[part]}.weight" if layer else f"{_NAMES[part]}.weight"
        if weight.ndim == 1:
            writer.add_tensor(theirs, weight.numpy())
            continue
        rows = gguf.quants.quantize(weight.numpy(), kind)
        weight.data = slope.tensor(gguf.quants.dequantize(rows, kind))
        if part in ("q_proj", "k_proj"):  # llama.cpp turns neighbours, and not a head's halves
            rows = rows.reshape(-1, 2, half, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
        writer.add_tensor(theirs, rows, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    model = model.bfloat16() if precision == "bfloat16" else nn.quantize(model, precision)
    slope.save(model, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))

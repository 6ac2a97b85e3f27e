"""Chat with a Llama-style model, whose attention is written with named dims.

The default model is SmolLM2-135M-Instruct, by Hugging Face. With no question, it reads one a line.
"""

from __future__ import annotations

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import cli
import hub
from decoding import Cache, Decoder
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers.decoders import DecodeStream

import slope
from slope import DType, Tensor, nn
from slope.nn import functional as F
from slope_dims import dims

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Attention(nn.Module):
    """Causal attention with rotary positions, in which a group of heads shares keys and values."""

    def __init__(self, config: dict[str, Any]) -> None:
        size, heads = config["hidden_size"], config["num_attention_heads"]
        self.groups = config.get("num_key_value_heads") or heads
        self.width = config.get("head_dim") or size // heads
        self.theta = (config.get("rope_parameters") or config).get("rope_theta", 10_000)
        self.q_proj = nn.Linear(size, heads * self.width, bias=False)
        self.k_proj = nn.Linear(size, self.groups * self.width, bias=False)
        self.v_proj = nn.Linear(size, self.groups * self.width, bias=False)
        self.o_proj = nn.Linear(heads * self.width, size, bias=False)

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Any:
        query, key, group, head, feature = dims(sizes=[None, None, self.groups, None, self.width])
        rates = 1 / self.theta ** (slope.arange(0, self.width, 2) / self.width)
        angles = positions[query] * rates
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)

        def rotated(vector: Any) -> Any:
            a, b = vector.order(feature).chunk(2)
            return slope.cat([a * cos - b * sin, b * cos + a * sin])[feature]

        q = rotated(self.q_proj(x)[query, (group, head, feature)])
        k = rotated(self.k_proj(x)[query, (group, feature)]).order(group, query, feature)
        v = self.v_proj(x)[query, (group, feature)].order(group, query, feature)
        if cache is not None:
            k, v = cache(k, v, positions)
        scores = (q * k[group, key, feature]).sum(feature) / math.sqrt(self.width)
        weights = slope.where(key <= positions[query], scores, -math.inf).softmax(key)
        mixed = (weights * v[group, key, feature]).sum(key)
        return self.o_proj(mixed.order(query, (group, head, feature)))


class MLP(nn.Module):
    """A gated feed-forward layer."""

    def __init__(self, size: int, inner: int) -> None:
        self.gate_proj = nn.Linear(size, inner, bias=False)
        self.up_proj = nn.Linear(size, inner, bias=False)
        self.down_proj = nn.Linear(inner, size, bias=False)

    def forward(self, x: Tensor) -> Any:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    """Attention and then an MLP, each added to its input."""

    def __init__(self, config: dict[str, Any]) -> None:
        size, eps = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm = nn.RMSNorm(size, eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(size, eps)
        self.mlp = MLP(size, config["intermediate_size"])

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Any:
        x = x + self.self_attn(self.input_layernorm(x), positions, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """From a sequence of tokens to the logits of each next token."""

    def __init__(self, config: dict[str, Any]) -> None:
        size, self.context = config["hidden_size"], config["max_position_embeddings"]
        self.model = nn.Module()
        self.model.embed_tokens = nn.Embedding(config["vocab_size"], size)
        self.model.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.model.norm = nn.RMSNorm(size, config["rms_norm_eps"])
        self.lm_head = nn.Linear(size, config["vocab_size"], bias=False)
        if config.get("tie_word_embeddings"):
            self.lm_head.weight = self.model.embed_tokens.weight

    def caches(self, context: int) -> list[Cache]:
        layers, dtype = (layer.self_attn for layer in self.model.layers), self.lm_head.weight.dtype
        return [Cache(layer.groups, context, layer.width, dtype) for layer in layers]

    def hidden(self, tokens: Tensor, positions: Tensor, caches: list[Cache] | None = None) -> Any:
        x = self.model.embed_tokens(tokens)
        for i, layer in enumerate(self.model.layers):
            x = layer(x, positions, caches[i] if caches else None)
        return self.model.norm(x)

    def forward(self, tokens: Tensor) -> Any:
        return self.lm_head(self.hidden(tokens, slope.arange(len(tokens))))


def load(folder: Path, dtype: DType | str = slope.float32) -> Llama:
    """The model in a folder, converted to `dtype` as it is read."""
    path = folder / "config.json"
    config = hub.settings(path, model_type="llama", hidden_act="silu", rope_scaling=None)
    if (config.get("rope_parameters") or {}).get("rope_type", "default") != "default":
        raise ValueError(f"{path} scales its rotary positions, which this example does not.")
    with nn.init.skip():
        model = Llama(config).to(dtype)
    slope.load(folder, into=model)
    return model.eval()


def chat_format(folder: Path) -> tuple[Callable[[list[dict[str, str]]], str], str]:
    """A function that writes out a conversation as the model expects it, and the end of a turn."""
    config, file = hub.settings(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    source = file.read_text(encoding="utf-8") if file.exists() else config.get("chat_template")
    marks = {key: config.get(key) or "" for key in ("bos_token", "eos_token")}
    marks = {key: mark if isinstance(mark, str) else mark["content"] for key, mark in marks.items()}
    if not isinstance(source, str):
        raise ValueError(f"{folder} has no chat template. Choose an instruction-tuned model.")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
        source
    )

    def written(messages: list[dict[str, str]]) -> str:
        return template.render(messages=messages, add_generation_prompt=True, **marks)

    return written, marks["eos_token"]


def questions() -> Iterator[str]:
    try:
        while True:
            if line := input("> " if sys.stdin.isatty() else "").strip():
                yield line
    except EOFError:
        return


def streamed(tokens: Iterator[int], tokenizer: Any) -> str:
    """Print an answer as it is made, and then how fast that was. Returns its text."""
    stream, made, shown, times = DecodeStream(skip_special_tokens=True), [], "", []
    for token in tokens:
        made.append(token)
        times.append(time.perf_counter())
        shown += (more := stream.step(tokenizer, token) or "")  # nothing in mid-character
        print(more, end="", flush=True)
    text: str = tokenizer.decode(made)
    print(text[len(shown) :], flush=True)
    if len(made) > 2:  # the first step may have had to compile
        speed = (len(made) - 2) / (times[-1] - times[1])
        print(f"[{len(made)} tokens, {speed:.1f} tokens a second]", file=sys.stderr)
    return text


def main(args: argparse.Namespace) -> None:
    folder = hub.folder(args.model)
    model = load(folder, args.dtype)
    model = nn.quantize(model, args.quantize) if args.quantize else model
    decoder, tokenizer = Decoder(model, args.context), hub.tokenizer(folder)
    written, end_of_turn = chat_format(folder)
    end, messages = tokenizer.token_to_id(end_of_turn), []
    for question in [args.question] if args.question else questions():
        messages.append({"role": "user", "content": question})
        while True:
            prompt = tokenizer.encode(written(messages), add_special_tokens=False).ids
            if len(prompt) + args.tokens <= decoder.context or len(messages) == 1:
                break
            del messages[:2]  # forget the oldest exchange
        tokens = decoder.generate(prompt, args.tokens, args.temperature, args.top_k)
        answer = streamed(takewhile(end.__ne__, tokens), tokenizer)
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    options = cli.parser(__doc__, MODEL)
    options.add_argument("question", nargs="?")
    options.add_argument("--tokens", type=cli.positive, default=128, help="the most in an answer")
    options.add_argument("--context", type=cli.positive, default=512, help="tokens to remember")
    options.add_argument("--temperature", type=cli.not_negative, default=0.2, help="0 is greedy")
    options.add_argument("--top-k", type=cli.positive, default=50)
    options.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    options.add_argument("--quantize", choices=["int8", "int4"], help="pack the weights")
    cli.run(options, main)

"""Continue a text with GPT-2. The default model is DistilGPT2, by Hugging Face."""

from __future__ import annotations

import argparse
from itertools import takewhile
from pathlib import Path
from typing import Any

import cli
import hub
from decoding import Cache, Decoder
from tqdm import tqdm

import slope
from slope import Tensor, nn
from slope.backend import get_backend
from slope.nn import functional as F

MODEL = "distilbert/distilgpt2"


class Projection(nn.Module):
    """A linear layer whose weight is `(inputs, outputs)`, as GPT-2's checkpoints have it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight = nn.init.normal_(slope.zeros(inputs, outputs), std=0.02)
        self.bias = slope.zeros(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class Attention(nn.Module):
    """Causal self-attention."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.heads, self.dropout = heads, dropout
        self.c_attn, self.c_proj = Projection(width, 3 * width), Projection(width, width)

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Tensor:
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(-2, -3)
            for part in self.c_attn(x).chunk(3, -1)
        )
        mask = None
        if cache is not None:
            k, v = cache(k, v, positions)
            mask = slope.arange(k.shape[-2]) <= positions[:, None]
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal=mask is None)
        out: Tensor = self.c_proj(mixed.transpose(-2, -3).flatten(-2))
        return out


class Block(nn.Module):
    """Attention and then an MLP, each added to its input."""

    def __init__(self, config: dict[str, Any]) -> None:
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        inner = config.get("n_inner") or 4 * width
        self.ln_1 = nn.LayerNorm(width, eps)
        self.attn = Attention(width, config["n_head"], config["attn_pdrop"])
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = nn.Sequential(
            {
                "c_fc": Projection(width, inner),
                "act": nn.GELU("tanh"),
                "c_proj": Projection(inner, width),
            }
        )
        self.drop = nn.Dropout(config["resid_pdrop"])

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Any:
        x = x + self.drop(self.attn(self.ln_1(x), positions, cache))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """From tokens `(..., length)` to the logits of each next token."""

    def __init__(self, config: dict[str, Any]) -> None:
        width, self.context = config["n_embd"], config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(self.context, width)
        self.drop = nn.Dropout(config["embd_pdrop"])
        self.h = nn.ModuleList(Block(config) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, config["layer_norm_epsilon"])
        self.lm_head = nn.Linear(width, config["vocab_size"], bias=False)
        self.lm_head.weight = self.wte.weight

    def caches(self, context: int) -> list[Cache]:
        heads, table = self.h[0].attn.heads, self.wte.weight
        return [Cache(heads, context, int(table.shape[1]) // heads, table.dtype) for _ in self.h]

    def hidden(self, tokens: Tensor, positions: Tensor, caches: list[Cache] | None = None) -> Any:
        x = self.drop(self.wte(tokens) + self.wpe(positions))
        for i, block in enumerate(self.h):
            x = block(x, positions, caches[i] if caches else None)
        return self.ln_f(x)

    def forward(self, tokens: Tensor) -> Any:
        return self.lm_head(self.hidden(tokens, slope.arange(tokens.shape[-1])))


def load(folder: Path) -> GPT2:
    """The model in a folder, in float32 and ready to evaluate."""
    config = hub.settings(
        folder / "config.json",
        model_type="gpt2",
        activation_function="gelu_new",
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
    )
    with nn.init.skip():
        model = GPT2(config)
    # Some checkpoints have a prefix, and some hold each layer's causal mask.
    state = {
        key.removeprefix("transformer."): tensor
        for key, tensor in slope.load(folder, dtype=slope.float32).items()
        if not key.endswith((".attn.bias", ".attn.masked_bias"))
    }
    model.load_state_dict(state)
    return model.eval()


def export(model: GPT2, folder: Path, length: int) -> Path:
    """Write the model as a package whose `run` gives the logits of each next token.

    Without dynamic shapes it takes exactly `length` tokens. Pad the end: no token sees later ones.
    """
    dynamic = {"tokens": {0: "length"}} if get_backend().dynamic_shapes else None
    tokens = slope.TensorSpec((min(length, model.context),), slope.int64)
    return slope.jit(model, dynamic_dims=dynamic).export(folder, tokens, output_names="logits")


def main(args: argparse.Namespace) -> None:
    folder = hub.folder(args.model)
    model, tokenizer = load(folder), hub.tokenizer(folder)
    end = tokenizer.token_to_id("<|endoftext|>")  # which also stands for an empty prompt
    prompt = tokenizer.encode(args.prompt).ids or [end]
    if args.export:
        print(f"Exported to {export(model, args.export, len(prompt) + args.tokens)}")
        return
    decoder = Decoder(model, len(prompt) + args.tokens)
    tokens = decoder.generate(prompt, args.tokens, args.temperature, args.top_k)
    bar = tqdm(takewhile(lambda token: token != end, tokens), total=args.tokens, unit="token")
    print(tokenizer.decode(prompt + list(bar)))


if __name__ == "__main__":
    options = cli.parser(__doc__, MODEL)
    options.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    options.add_argument("--tokens", type=cli.positive, default=64, help="the most to generate")
    options.add_argument("--temperature", type=cli.not_negative, default=0.8, help="0 is greedy")
    options.add_argument("--top-k", type=cli.positive, default=50)
    options.add_argument("--export", type=Path, metavar="DIR", help="write it to run without Slope")
    cli.run(options, main)

"""The whole models in Slope. Each public function yields the forms of one kind of workload."""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import models
import workloads

import slope
from slope import Tensor, nn, optim
from slope.nn import functional as F

Forms = Iterator[Callable[[], Any]]
sys.path.append(str(Path(__file__).parents[1] / "examples"))


def training(
    model: Any, opt: Any, x: Tensor, y: Tensor, dynamic_dims: Any = None
) -> Callable[[], Any]:
    """A function that takes one step and returns its loss."""

    def loss_of(model: Any, x: Tensor, y: Tensor) -> Any:
        return F.cross_entropy(model(x).flatten(0, -2), y.flatten())

    @slope.jit(donate_argnums=(0, 1), dynamic_dims=dynamic_dims)
    def step(model: Any, opt: Any, x: Tensor, y: Tensor) -> Any:
        loss, grads = slope.value_and_grad(loss_of)(model, x, y)
        return *opt(model, grads), loss

    def call() -> Any:
        nonlocal model, opt
        model, opt, loss = step(model, opt, x, y)
        return loss

    return call


def _loaded(build: Any, state: dict[str, Tensor], *args: Any) -> Any:
    with nn.init.skip():
        model = build(*args)
    model.load_state_dict(state)
    return model


class ConvNet(nn.Module):
    """A stem, one block for each width, and a classifier."""

    def __init__(self, block: Any, widths: tuple[int, ...]) -> None:
        self.conv1 = nn.Conv2d(3, widths[0], 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(widths[0])
        self.blocks = nn.Sequential(*itertools.starmap(block, models.stages(widths)))
        self.fc = nn.Linear(widths[-1], models.CLASSES)

    def forward(self, x: Tensor) -> Any:
        return self.fc(self.blocks(F.relu(self.bn1(self.conv1(x)))).mean((2, 3)))


def _separable_block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, inputs, 3, stride, padding=1, groups=inputs, bias=False),
        nn.BatchNorm2d(inputs),
        nn.ReLU(),
        nn.Conv2d(inputs, outputs, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


def _convnet(
    block: Any, x: Tensor, y: Tensor, state: Any, widths: Any, dynamic_dims: Any = None
) -> Forms:
    model = _loaded(ConvNet, state, block, widths)
    yield training(
        model, optim.SGD(model, models.RATE, momentum=models.MOMENTUM), x, y, dynamic_dims
    )


def resnet(*args: Any) -> Forms:
    return _convnet(importlib.import_module("resnet").Block, *args)


def dynamic_resnet(*args: Any) -> Forms:
    dims = {name: {0: "batch"} for name in "xy"}
    return _convnet(importlib.import_module("resnet").Block, *args, dims)


def separable(*args: Any) -> Forms:
    return _convnet(_separable_block, *args)


class Block(nn.Module):
    """Causal attention and then an MLP, each after a norm and added to its input."""

    def __init__(self, width: int, heads: int) -> None:
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Any:
        parts = self.qkv(self.norm1(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    """From tokens to the logits of each next token."""

    def __init__(self, layers: int, heads: int, length: int, vocabulary: int, width: int) -> None:
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Any:
        return self.head(self.norm(self.blocks(self.tokens(tokens) + self.positions.weight)))


def transformer(x: Tensor, y: Tensor, state: Any, layers: int, heads: int) -> Forms:
    model = _loaded(Transformer, state, layers, heads, x.shape[1], *state["tokens.weight"].shape)
    state.clear()  # or it would keep the first weights alive
    yield training(model, optim.Adam(model, lr=workloads.LR), x, y)


def gpt2(state: Any, config: dict[str, Any]) -> Forms:
    """A call decodes one token greedily. The text starts again when the context is full."""
    model = _loaded(importlib.import_module("gpt2").GPT2, state, config).eval()
    advance, caches = importlib.import_module("decoding").advance, model.caches(model.context)
    positions, token = itertools.cycle(range(model.context)), 0

    def call() -> Any:
        nonlocal token
        logits = advance(model, caches, *map(slope.tensor, ([token], next(positions), 0)))
        token = int(logits.argmax())
        return logits

    yield call


def _part(**fields: Any) -> nn.Module:
    part = nn.Module()
    for name, field in fields.items():
        setattr(part, name, field)
    return part


class BertLayer(nn.Module):
    """Attention and then an MLP, each added to its input and normalised."""

    def __init__(self, width: int, heads: int) -> None:
        def output(inputs: int) -> nn.Module:
            return _part(dense=nn.Linear(inputs, width), LayerNorm=nn.LayerNorm(width, 1e-12))

        own = _part(**{name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.heads, self.attention = heads, _part(self=own, output=output(width))
        self.intermediate, self.output = _part(dense=nn.Linear(width, 4 * width)), output(4 * width)

    def forward(self, x: Tensor, mask: Tensor) -> Any:
        own, first, second = self.attention.self, self.attention.output, self.output
        parts = own.query(x), own.key(x), own.value(x)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None].bool())
        x = first.LayerNorm(x + first.dense(mixed.transpose(1, 2).flatten(2)))
        return second.LayerNorm(x + second.dense(F.gelu(self.intermediate.dense(x))))


class Bert(nn.Module):
    """From padded sentences to their embeddings, with the names of `transformers.BertModel`."""

    def __init__(self, layers: int, heads: int, vocabulary: int, width: int) -> None:
        self.embeddings = _part(
            word_embeddings=nn.Embedding(vocabulary, width),
            position_embeddings=nn.Embedding(512, width),
            token_type_embeddings=nn.Embedding(2, width),
            LayerNorm=nn.LayerNorm(width, 1e-12),
        )
        self.encoder = _part(layer=nn.ModuleList(BertLayer(width, heads) for _ in range(layers)))

    def forward(self, tokens: Tensor, mask: Tensor) -> Any:
        tables = self.embeddings
        x = tables.word_embeddings(tokens) + tables.token_type_embeddings.weight[0]
        x = tables.LayerNorm(x + tables.position_embeddings.weight[: tokens.shape[1]])
        for layer in self.encoder.layer:
            x = layer(x, mask)
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


_SENTENCES = {name: {0: "batch", 1: "length"} for name in ("tokens", "mask")}


def embedder(state: Any, layers: int, heads: int, dynamic: bool) -> Any:
    model = _loaded(Bert, state, layers, heads, *state["embeddings.word_embeddings.weight"].shape)
    return slope.jit(model, dynamic_dims=_SENTENCES if dynamic else None)


def sentences(state: Any, layers: int, heads: int, *arrays: Tensor, dynamic: bool = False) -> Forms:
    """A call embeds every batch."""
    embed = embedder(state, layers, heads, dynamic)
    warnings.simplefilter("ignore", slope.errors.RetraceWarning)
    yield lambda: list(map(embed, arrays[::2], arrays[1::2]))


def bert_step(state: Any, layers: int, heads: int, *batch: Tensor, dynamic: bool = False) -> Forms:
    model = _loaded(Bert, state, layers, heads, *state["embeddings.word_embeddings.weight"].shape)
    opt = optim.Adam(model, lr=workloads.LR / 100)

    @slope.jit(donate_argnums=(0, 1), dynamic_dims=_SENTENCES if dynamic else None)
    def step(model: Any, opt: Any, tokens: Tensor, mask: Tensor) -> Any:
        loss, grads = slope.value_and_grad(lambda m: m(tokens, mask).square().mean())(model)
        return *opt(model, grads), loss

    def call() -> Any:
        nonlocal model, opt
        model, opt, loss = step(model, opt, *batch)
        return loss

    yield call


bert = sentences
dynamic_bert = dynamic_sentences = functools.partial(sentences, dynamic=True)
dynamic_bert_step = functools.partial(bert_step, dynamic=True)


def resnet18(x: Tensor, state: Any) -> Forms:
    """With the weights as constants, and then as arguments."""
    model = _loaded(importlib.import_module("resnet").ResNet18, state).eval()
    closed, passed = slope.jit(lambda x: model(x)), slope.jit(model)
    yield lambda: closed(x)
    yield lambda: passed(x)


def per_example(x: Tensor, y: Tensor, *weights: Tensor) -> Forms:
    def loss_of(params: Any, x: Tensor, y: Tensor) -> Any:
        for i in range(0, len(params), 2):
            x = F.linear(x.relu() if i else x, params[i], params[i + 1])
        return F.cross_entropy(x, y)

    gradients = slope.jit(slope.vmap(slope.grad(loss_of), (None, 0, 0)))
    yield lambda: gradients(weights, x, y)


def attention(*qkv: Tensor) -> Forms:
    attend = slope.jit(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True))
    yield lambda: attend(*qkv)


def _trajectory(coupling: Tensor, bias: Tensor, first: Tensor, drives: Tensor) -> Any:
    def body(y: Tensor, drive: Tensor) -> Any:
        y = models.ode_step(lambda y: (coupling @ y + bias + drive).tanh(), y)
        return y, y

    return slope.scan(body, first, drives)[1]


def scan(*args: Tensor) -> Forms:
    solve = slope.jit(_trajectory)
    yield lambda: solve(*args)


def scan_grad(*args: Tensor) -> Forms:
    gradients = slope.jit(slope.grad(lambda *a: _trajectory(*a).square().mean(), (0, 1, 2)))
    yield lambda: gradients(*args)

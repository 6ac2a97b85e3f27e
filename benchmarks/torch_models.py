"""The whole models in PyTorch. Each public function yields the forms of one kind of workload.

`compiled` says whether they are to use `torch.compile`.
"""

from __future__ import annotations

import copy
import importlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import models
import torch
import torch.nn.functional as F
from torch import nn
from workloads import LR

Forms = Iterator[Callable[[], Any]]


def maybe_compile(compiled: bool, fn: Any) -> Any:
    return torch.compile(fn, fullgraph=True, dynamic=False) if compiled else fn


def _freezing() -> Any:
    """A context in which Inductor takes weights as constants. A form's first call runs in it."""
    return importlib.import_module("torch._inductor.config").patch(freezing=True)


def training(loss_of: Any, opt: Any, *args: Any) -> Callable[[], Any]:
    """A function that takes one step and returns its loss."""

    def call() -> Any:
        loss = loss_of(*args)
        loss.backward()
        opt.step()
        opt.zero_grad()
        return loss.detach()

    return call


def _loss(model: Any, x: Any, y: Any) -> Any:
    return F.cross_entropy(model(x).flatten(0, -2), y.flatten())


def _loaded(build: Any, state: Any, *args: Any) -> Any:
    with torch.device("meta"):
        model = build(*args)
    model.load_state_dict(state, assign=True)
    return model


class Residual(nn.Module):
    """Two convolutions, added to their input."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: Any) -> Any:
        out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return out.add_(self.downsample(x)).relu_()


def _separable_block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False),
        nn.BatchNorm2d(inputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(inputs, outputs, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class ConvNet(nn.Module):
    """A stem, one block for each width, and a classifier."""

    def __init__(self, block: Any, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, widths[0], 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(widths[0])
        self.blocks = nn.Sequential(*itertools.starmap(block, models.stages(widths)))
        self.fc = nn.Linear(widths[-1], models.CLASSES)

    def forward(self, x: Any) -> Any:
        return self.fc(self.blocks(self.bn1(self.conv1(x)).relu_()).mean((2, 3)))


def _convnet(block: Any, compiled: bool, x: Any, y: Any, state: Any, widths: Any) -> Forms:
    # Inductor puts the channels last whichever layout it is given.
    for layout in [torch.channels_last] + [torch.contiguous_format] * (not compiled):
        model = _loaded(ConvNet, copy.deepcopy(state), block, widths).to(memory_format=layout)
        opt = torch.optim.SGD(model.parameters(), models.RATE, models.MOMENTUM, fused=True)
        images = x.contiguous(memory_format=layout)
        yield training(maybe_compile(compiled, _loss), opt, model, images, y)


def resnet(*args: Any) -> Forms:
    return _convnet(Residual, *args)


def separable(*args: Any) -> Forms:
    return _convnet(_separable_block, *args)


class ResNet18(nn.Module):
    """From images to logits."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Residual(inputs, outputs, stride), Residual(outputs, outputs, 1))
            for inputs, outputs, stride in models.stages([64, 128, 256, 512])
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Any) -> Any:
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def _fold_norms(model: nn.Module) -> None:
    for module in list(model.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(norm, nn.BatchNorm2d):
                setattr(module, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(module, second, nn.Identity())


def resnet18(compiled: bool, x: Any, state: Any) -> Forms:
    """With batch norm folded away. TorchScript and Inductor also pack the weights once."""
    model = _loaded(ResNet18, state).eval()
    _fold_norms(model)
    if not compiled:
        with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
            script = torch.jit.optimize_for_inference(torch.jit.trace(model, x))
        yield torch.no_grad()(lambda: script(x))
    model = model.to(memory_format=torch.channels_last)
    last = x.contiguous(memory_format=torch.channels_last)
    with _freezing():
        forward = maybe_compile(compiled, model)
        yield torch.inference_mode()(lambda: forward(last))


class Block(nn.Module):
    """Causal attention and then an MLP, each after a norm and added to its input."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Any) -> Any:
        parts = self.qkv(self.norm1(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    """From tokens to the logits of each next token."""

    def __init__(self, layers: int, heads: int, length: int, vocabulary: int, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, tokens: Any) -> Any:
        return self.head(self.norm(self.blocks(self.tokens(tokens) + self.positions.weight)))


def transformer(
    compiled: bool, x: Any, y: Any, state: Any, layers: int, heads: int, autocast: bool = False
) -> Forms:
    model = _loaded(Transformer, state, layers, heads, x.shape[1], *state["tokens.weight"].shape)
    opt = torch.optim.Adam(model.parameters(), LR, fused=True)
    loss_of = maybe_compile(compiled, _loss)
    yield training(torch.autocast("cpu")(loss_of) if autocast else loss_of, opt, model, x, y)


def gpt2(compiled: bool, state: Any, config: dict[str, Any]) -> Forms:
    """The model of `transformers`, without the overheads of its `generate`."""
    import transformers

    settings, context = transformers.GPT2Config(**config), config["n_positions"]
    state = {f"transformer.{key}": value for key, value in state.items()}
    state["lm_head.weight"] = state["transformer.wte.weight"]
    model = _loaded(transformers.GPT2LMHeadModel, state, settings).eval()
    forward, heads = maybe_compile(compiled, model), config["n_head"]
    positions, token = itertools.cycle(range(context)), torch.tensor([[0]])
    cache = transformers.StaticCache(settings, context)
    cache.early_initialization(1, heads, config["n_embd"] // heads, torch.float32, "cpu")

    @torch.no_grad() if compiled else torch.inference_mode()
    def call() -> Any:
        nonlocal token, cache
        position = next(positions)
        if position == 0 and compiled:
            cache.reset()
        elif position == 0:  # a cache that grows has less to read
            cache = transformers.DynamicCache()
        out = forward(token, cache=cache, position_ids=torch.tensor([[position]]))
        token = out.logits.argmax(-1)
        return out.logits

    with _freezing():
        yield call


def sentences(compiled: bool, state: Any, layers: int, heads: int, *arrays: Any) -> Forms:
    """The model of `transformers`, eagerly. A call embeds every batch."""
    import transformers

    vocabulary, width = state["embeddings.word_embeddings.weight"].shape
    settings = transformers.BertConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=4 * width,
    )
    model = transformers.BertModel(settings, add_pooling_layer=False).eval()
    model.load_state_dict(state)

    @torch.inference_mode()
    def embed(tokens: Any, mask: Any) -> Any:
        x = model(tokens, mask).last_hidden_state
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    yield lambda: list(map(embed, arrays[::2], arrays[1::2]))


def mlp_loss(params: Any, x: Any, y: Any) -> Any:
    for i in range(0, len(params), 2):
        x = F.linear(x.relu() if i else x, params[i], params[i + 1])
    return F.cross_entropy(x, y)


def per_example(compiled: bool, x: Any, y: Any, *weights: Any) -> Forms:
    gradients = maybe_compile(compiled, torch.func.vmap(torch.func.grad(mlp_loss), (None, 0, 0)))
    yield lambda: gradients(weights, x, y)

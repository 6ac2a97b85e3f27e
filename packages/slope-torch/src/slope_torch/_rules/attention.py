"""The fused attention that PyTorch uses on a CPU, and the fused layers around it."""

from __future__ import annotations

import math
from typing import Any

import slope
from slope import Tensor
from slope.extend import causal_blocks
from slope.nn import functional as F
from slope_torch._rules.table import Result, rule, widened

_NAME = "_scaled_dot_product_flash_attention_for_cpu"
_BY_KEY = 1  # the kind of mask that has a row of keys for each sequence


def _grouped(x: Tensor, like: Tensor) -> Tensor:
    """The rows of all the heads that share a head of `like`, as one matrix."""
    batch, heads, rows, width = x.shape
    return x.reshape(batch, like.shape[1], heads // like.shape[1] * rows, width)


def _times(x: Tensor, shared: Tensor) -> Tensor:
    return (_grouped(x, shared) @ shared).reshape(*x.shape[:-1], shared.shape[-1])


def _blocks(q: Tensor, k: Tensor, causal: bool, mask: Tensor | None) -> list[slice]:
    return causal_blocks(q.shape[2], k.shape[2]) if causal and mask is None else [slice(0, None)]


def _scores(scaled: Tensor, k: Tensor, at: slice, causal: bool, mask: Tensor | None) -> Tensor:
    """Those of a block of the queries, with the keys up to its end."""
    scores = _times(scaled[:, :, at], k[:, :, : at.stop].mT)
    if causal:
        rows = slope.arange(scores.shape[-2]).unsqueeze(1) + at.start
        scores = slope.where(rows >= slope.arange(scores.shape[-1]), scores, -math.inf)
    return scores if mask is None else scores + mask.to(scores.dtype)


def _scale(q: Tensor, given: Any) -> Any:
    return q.shape[-1] ** -0.5 if given is None else given


@rule(_NAME)
def _forward(result: Result, q: Tensor, k: Tensor, v: Tensor, *options: Any) -> list[Any]:
    _, causal, mask, scale = options
    if not any(user.args[1] == 1 and user.users for user in result.node.users):
        grouped = k.shape[1] != q.shape[1]
        settings = {"is_causal": causal, "scale": scale, "enable_gqa": grouped}
        return [F.scaled_dot_product_attention(q, k, v, mask, **settings), None]
    outs, logs, scaled = [], [], widened(q) * _scale(q, scale)
    for at in _blocks(q, k, causal, mask):
        scores = _scores(scaled, widened(k), at, causal, mask)
        peak = scores.detach().amax(-1, keepdim=True)
        blind = peak == -math.inf
        peak = slope.where(blind, 0, peak)
        weights = (scores - peak).exp()
        total = slope.where(blind, 1, weights.sum(-1, keepdim=True))
        outs.append(_times(weights, widened(v)[:, :, : at.stop]) * (1 / total))
        logs.append(peak + total.log())
    return [slope.cat(outs, 2), slope.cat(logs, 2)]


@rule(f"{_NAME}_backward")
def _backward(_: Result, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    """It gets the weights back from the scores and their log-sum-exp, so none were kept."""
    (grad, q, k, v, out, logsumexp), (_, causal, mask, scale) = map(widened, args[:6]), args[6:]
    scale = _scale(q, scale)
    scaled, along = q * scale, (grad * out).sum(-1, keepdim=True)
    for_q, for_k, for_v = [], [], []
    for at in _blocks(q, k, causal, mask):
        weights = (_scores(scaled, k, at, causal, mask) - logsumexp[:, :, at, None]).exp()
        slopes = weights * (_times(grad[:, :, at], v[:, :, : at.stop].mT) - along[:, :, at])
        unseen = 0, 0, 0, k.shape[2] - weights.shape[-1]
        for_q.append(_times(slopes, k[:, :, : at.stop]) * scale)
        for_k.append((_grouped(slopes, k).mT @ _grouped(scaled[:, :, at], k)).pad(unseen))
        for_v.append((_grouped(weights, k).mT @ _grouped(grad[:, :, at], k)).pad(unseen))
    return slope.cat(for_q, 2), sum(for_k[1:], for_k[0]), sum(for_v[1:], for_v[0])


@rule("_native_multi_head_attention")
def _multi_head(_: Result, *args: Any) -> tuple[Tensor, Tensor | None]:
    *inputs, _, heads, weight, bias, out_weight, out_bias = args[:9]
    mask, wants_weights, averages, mask_kind = args[9:]
    q, k, v = (
        widened(F.linear(*parts)).unflatten(-1, (heads, -1)).transpose(1, 2)
        for parts in zip(inputs, weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = (q * _scale(q, None)) @ k.mT
    if mask is not None:  # any number but 0 hides a key
        hidden = mask[:, None, None] if mask_kind == _BY_KEY else mask
        scores = slope.where(hidden.bool(), -math.inf, scores)
    weights = scores.softmax(-1)
    out = F.linear((weights @ v).transpose(1, 2).flatten(2).to(weight.dtype), out_weight, out_bias)
    return out, (weights.mean(1) if averages else weights) if wants_weights else None


@rule("_transformer_encoder_layer_fwd")
def _encoder_layer(result: Result, x: Tensor, *args: Any) -> Tensor:
    attention, (uses_gelu, norm_first, eps), (mask, mask_kind) = args[:6], args[6:9], args[17:]
    first_norm, second_norm, up, down = (args[i : i + 2] for i in range(9, 17, 2))

    def attended(x: Tensor) -> Tensor:
        return _multi_head(result, x, x, x, *attention, mask, False, False, mask_kind)[0]

    def expanded(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, (weight, bias) in (attended, first_norm), (expanded, second_norm):
        if norm_first:
            x = x + block(F.layer_norm(x, x.shape[-1:], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), x.shape[-1:], weight, bias, eps)
    return x

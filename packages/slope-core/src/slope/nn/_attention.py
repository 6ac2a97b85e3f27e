"""Attention."""

from __future__ import annotations

import math
from typing import Any

from slope._base import dtypes
from slope._base.sizes import is_static
from slope._operands.autocasting import in_low_precision
from slope._operands.conversion import TensorLike, broadcast_to, value_of, widened, wrap
from slope._operands.override import overridable
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.padding import pad
from slope._ops.shape import cat
from slope._primitives.reductions import never_empty
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError, ShapeError
from slope.nn import init
from slope.nn._dropout import dropout, probability
from slope.nn._linear import Linear, linear, parameter
from slope.nn._module import Module

_OP = "scaled_dot_product_attention"
_SHORTEST_BLOCK = 256  # queries
_MOST_BLOCKS = 4  # each of which has kernels of its own


def _causal(shape: Any, device: str, first: int = 0) -> Tensor:
    *_, queries, keys = shape
    rows = arange(first, first + queries, device=device)
    return rows.unsqueeze(1) >= arange(keys, device=device)


def _softmax(scores: Tensor, mask: TensorLike) -> tuple[Tensor, Tensor]:
    """The softmax of masked scores, as weights and a factor for each row of them.

    A row that may see no key is zero, and so is its gradient.
    """
    if mask is not None:
        mask = wrap(broadcast_to(f"{_OP}: attn_mask", value_of(_OP, mask), scores._value.shape))
        if mask.dtype.kind not in "bf":
            raise DTypeError(
                f"{_OP}: attn_mask must be bool or float, not {mask.dtype}. Use .bool()."
            )
        added = mask.dtype.kind == "f"
        scores = scores + mask.to(scores.dtype) if added else where(mask, scores, -math.inf)
    seen = never_empty(scores.detach()._value, (scores.ndim - 1,), greatest=True)
    peak = wrap(seen).amax(-1, keepdim=True)
    blind = peak == -math.inf
    weights = (scores - where(blind, 0, peak)).exp()
    return weights, 1 / where(blind, 1, weights.sum(-1, keepdim=True))


def _grouped(a: Tensor, b: Tensor, enable_gqa: bool) -> Tensor:
    """`a @ b`, where each head of `b`, in dim -3, may serve a run of the heads of `a`."""
    if not enable_gqa:
        return a @ b
    if min(a.ndim, b.ndim) < 3 or a.shape[-3] % b.shape[-3]:
        raise ShapeError(
            f"{_OP}: with enable_gqa, the heads of the keys and values (dim -3 of {b.shape}) must "
            f"divide those of the queries (dim -3 of {a.shape})."
        )
    heads, rows, width = a.shape[-3:]
    out = a.reshape(*a.shape[:-3], b.shape[-3], heads // b.shape[-3] * rows, width) @ b
    return out.reshape(*out.shape[:-3], heads, rows, b.shape[-1])


def _operands(
    query: TensorLike, key: TensorLike, value: TensorLike, scale: float | None
) -> tuple[Tensor, Tensor, Tensor, dtypes.DType]:
    """The scaled queries, the keys and the values in float32 or wider, and the result's dtype."""
    (q, dtype), (k, _), (v, _) = (widened(_OP, x) for x in (query, key, value))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            f"{_OP}: got the shapes {q.shape}, {k.shape} and {v.shape}, but needs (..., queries, "
            "width), (..., keys, width) and (..., keys, any)."
        )
    return q * (q.shape[-1] ** -0.5 if scale is None else scale), k, v, dtype


def causal_blocks(queries: Any, keys: Any) -> list[slice]:
    """The runs of queries that causal attention takes in turn, each with the keys up to its end."""
    count = min(queries // _SHORTEST_BLOCK, _MOST_BLOCKS) if is_static((queries, keys)) else 1
    if count < 2:
        return [slice(0, None)]
    return [slice(queries * i // count, queries * (i + 1) // count) for i in range(count)]


@overridable
@in_low_precision
def attend(
    query: TensorLike, key: TensorLike, value: TensorLike, attn_mask: TensorLike, dropout_p: float
) -> tuple[Tensor, Tensor]:
    """`scaled_dot_product_attention`, and its weights."""
    q, k, v, dtype = _operands(query, key, value, None)
    weights, factors = _softmax(q @ k.mT, attn_mask)
    weights = dropout(weights, dropout_p)
    return (weights @ v * factors).to(dtype), (weights * factors).to(dtype)


@overridable
@in_low_precision
def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`. A query that may see no key gives zeros.

    A bool mask says which keys may be seen; a float mask is added to the scores. With `is_causal`,
    query i sees keys 0 to i. With `enable_gqa`, keys and values may have fewer heads, in dim -3.
    """
    q, k, v, dtype = _operands(query, key, value, scale)

    def attended(q: Tensor, k: Tensor, v: Tensor, first: int) -> Tensor:
        scores = _grouped(q, k.mT, enable_gqa)
        if is_causal:
            scores = where(_causal(scores.shape, scores.device, first), scores, -math.inf)
        weights, factors = _softmax(scores, attn_mask)
        # The factors are applied last, since there are usually fewer results than weights.
        return (_grouped(dropout(weights, dropout_p), v, enable_gqa) * factors).to(dtype)

    is_plain = is_causal and attn_mask is None and dropout_p == 0
    if not is_plain or len(blocks := causal_blocks(q.shape[-2], k.shape[-2])) == 1:
        return attended(q, k, v, 0)
    parts = [(q[..., at, :], k[..., : at.stop, :], v[..., : at.stop, :], at.start) for at in blocks]
    return cat([attended(*part) for part in parts], -2)


class MultiheadAttention(Module):
    """Attention with its projections, over `(length, batch, width)`, or with `batch_first`,
    `(batch, length, width)`. The batch dim may be left out.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(
                f"MultiheadAttention: embed_dim, {embed_dim}, must be a multiple of num_heads, "
                f"{num_heads}."
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout = probability("MultiheadAttention", dropout)
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn

        def new(*shape: int) -> Tensor:
            return parameter(shape, 0, device, dtype)

        self.in_proj_weight = None
        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight = init.xavier_uniform_(new(3 * embed_dim, embed_dim))
        else:
            self.q_proj_weight = init.xavier_uniform_(new(embed_dim, embed_dim))
            self.k_proj_weight = init.xavier_uniform_(new(embed_dim, self.kdim))
            self.v_proj_weight = init.xavier_uniform_(new(embed_dim, self.vdim))
        self.in_proj_bias = new(3 * embed_dim) if bias else None
        self.bias_k = init.xavier_normal_(new(1, 1, embed_dim)) if add_bias_kv else None
        self.bias_v = init.xavier_normal_(new(1, 1, embed_dim)) if add_bias_kv else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj.bias = new(embed_dim) if bias else None

    def extra_repr(self) -> str:
        names = "embed_dim", "num_heads", "dropout", "batch_first"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Any:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is None:
            weights: Any = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        elif query is key is value:
            return linear(query, packed, bias).chunk(3, -1)
        else:
            weights = packed.chunk(3)
        return map(
            linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3)
        )

    def _bias(self, name: str, mask: Tensor, shapes: dict[Any, Any], dtype: dtypes.DType) -> Tensor:
        """A mask as a term for the scores. `shapes` maps each shape it may have to the term's."""
        target = next((new for old, new in shapes.items() if mask.shape == old), None)
        if target is None:
            raise ShapeError(
                f"MultiheadAttention: {name} has shape {mask.shape}, but must have "
                f"{' or '.join(map(str, shapes))}."
            )
        if mask.dtype.kind not in "bf":
            raise DTypeError(f"MultiheadAttention: {name} must be bool or float, not {mask.dtype}.")
        term = where(mask, -math.inf, 0.0) if mask.dtype.kind == "b" else mask
        return term.to(dtype).reshape(target)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and the weights. Here a bool mask is true where a key may *not* be seen."""
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            raise ShapeError(
                f"MultiheadAttention: the inputs must all have 2 dims or all have 3, but have the "
                f"shapes {query.shape}, {key.shape} and {value.shape}."
            )
        swap = query.ndim == 3 and not self.batch_first
        q, k, v = (x.transpose(0, 1) if swap else x for x in self._projected(query, key, value))
        batch, rows, keys, heads = q.shape[:-2], q.shape[-2], k.shape[-2], self.num_heads
        if not batch == k.shape[:-2] == v.shape[:-2]:
            raise ShapeError(
                f"MultiheadAttention: the shapes {query.shape}, {key.shape} and {value.shape} "
                f"differ in the batch dim. Check batch_first, which is {self.batch_first}."
            )
        terms = []
        if attn_mask is not None:
            each = (math.prod([*batch, heads]), rows, keys)
            shapes = {(rows, keys): (rows, keys), each: (*batch, heads, rows, keys)}
            terms.append(self._bias("attn_mask", attn_mask, shapes, q.dtype))
        elif is_causal:  # with a mask, it is only a hint that the mask is causal
            terms.append(where(_causal((rows, keys), q.device), 0.0, -math.inf).to(q.dtype))
        if key_padding_mask is not None:
            shapes = {(*batch, keys): (*batch, 1, 1, keys)}
            terms.append(self._bias("key_padding_mask", key_padding_mask, shapes, q.dtype))
        if self.bias_k is not None and self.bias_v is not None:
            k = cat([k, self.bias_k[0].expand(*batch, 1, self.embed_dim)], -2)
            v = cat([v, self.bias_v[0].expand(*batch, 1, self.embed_dim)], -2)
        if self.add_zero_attn:
            k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
        mask = pad(sum(terms[1:], terms[0]), (0, k.shape[-2] - keys)) if terms else None
        q, k, v = (x.unflatten(-1, (heads, self.head_dim)).transpose(-2, -3) for x in (q, k, v))
        out, weights = attend(q, k, v, mask, self.dropout if self.training else 0.0)
        out = self.out_proj(out.transpose(-2, -3).flatten(-2))
        out = out.transpose(0, 1) if swap else out
        if not need_weights:
            return out, None
        return out, weights.mean(-3) if average_attn_weights else weights

"""Tables of vectors, and bags of them."""

from __future__ import annotations

from typing import Any, Self

from slope._operands.arguments import one_of
from slope._operands.conversion import TensorLike, tensor_of, value_of, widened, wrap
from slope._operands.override import overridable
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.lookup import as_index, checked, refuse, rows_at
from slope._ops.searching import searchsorted
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn import init
from slope.nn._linear import parameter
from slope.nn._module import Module
from slope.nn._parameter import Parameter


def _padding_row(padding_idx: int | None, rows: Any) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"embedding: padding_idx {padding_idx} is not among the {rows} rows.")
    return None if padding_idx is None else int(padding_idx % rows)


def refuse_options(op: str, max_norm: float | None, scale_grad_by_freq: bool) -> None:
    """Raise for the options of PyTorch's that Slope lacks."""
    if max_norm is not None:
        raise ValueError(
            f"{op}: max_norm would change the weights in the forward pass. After each step, set "
            "layer.weight = layer.weight.renorm(2, 0, max_norm)."
        )
    if scale_grad_by_freq:
        raise ValueError(f"{op}: there is no scale_grad_by_freq. Divide the gradient by bincount.")


@overridable
def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices in `input`. The row `padding_idx` gets no gradient.

    Gradients are dense, with `sparse` too. `max_norm` and `scale_grad_by_freq` are refused.
    """
    refuse_options("embedding", max_norm, scale_grad_by_freq)
    table, ids = value_of("embedding", weight), as_index("embedding", input)
    if table.ndim != 2:
        raise ShapeError(f"embedding: the weights must be a matrix, but have shape {table.shape}.")
    out = wrap(rows_at(table, checked("embedding", ids, table.shape[0]), 0))
    if (row := _padding_row(padding_idx, table.shape[0])) is None:
        return out
    return where((wrap(ids) == row).unsqueeze(-1), out.detach(), out)


class Embedding(Module):
    """A table of vectors, looked up by index. They start standard normal."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        refuse_options(type(self).__name__, max_norm, scale_grad_by_freq)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = _padding_row(padding_idx, num_embeddings)
        self.weight = init.normal_(parameter((num_embeddings, embedding_dim), 0, device, dtype))
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A layer with this table, which by default is frozen."""
        if embeddings.ndim != 2:
            raise ShapeError(f"from_pretrained: needs a matrix, not shape {embeddings.shape}.")
        with init.skip():
            layer = cls(len(embeddings), int(embeddings.shape[1]))
        layer.padding_idx = _padding_row(padding_idx, len(embeddings))
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)


@overridable
def embedding_bag(
    input: TensorLike,
    weight: TensorLike,
    offsets: TensorLike = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: TensorLike = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag. An empty bag gives zeros.

    The bags are the rows of a matrix of indices, or the runs of a vector that begin at `offsets`.
    """
    op = "embedding_bag"
    one_of(op, "mode", mode, ("sum", "mean", "max"))
    refuse_options(op, max_norm, scale_grad_by_freq)
    ids = wrap(as_index(op, input))
    if ids.ndim != 1 + (offsets is None):
        raise ShapeError(f"{op}: indices of shape {ids.shape} need 1 dim with offsets, or else 2.")
    rows, dtype = widened(op, embedding(ids.flatten(), weight))
    if per_sample_weights is not None:
        shares = tensor_of(op, per_sample_weights, rows.dtype)
        if mode != "sum" or shares.shape != ids.shape:
            raise ValueError(f"{op}: per_sample_weights need mode='sum' and the shape {ids.shape}.")
        rows = rows * shares.flatten().unsqueeze(1)

    if offsets is None:
        count = ids.shape[0]
        bags = arange(count, device=ids.device).repeat_interleave(ids.shape[1])
    else:
        starts = wrap(as_index(op, offsets))
        bad = (starts[:1] != 0).any() | (starts[1:] < starts[:-1]).any()
        bad = bad | (starts > ids.shape[0]).any()
        refuse(bad._value, f"{op}: offsets must rise from 0 to at most the number of indices.")
        count = starts.shape[0] - include_last_offset
        bags = searchsorted(starts, arange(ids.shape[0], device=ids.device), right=True) - 1
    if (row := _padding_row(padding_idx, value_of(op, weight).shape[0])) is not None:
        bags = bags.masked_fill(ids.flatten() == row, count)  # one more bag takes what is left out
    reduce = "amax" if mode == "max" else mode
    out = rows.new_zeros(count + 1, rows.shape[1])
    return out.index_reduce(0, bags, rows, reduce, include_self=False)[:count].to(dtype).clone()


class EmbeddingBag(Module):
    """`functional.embedding_bag`, with its table, which starts standard normal."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        refuse_options("EmbeddingBag", max_norm, scale_grad_by_freq)
        table = Embedding(num_embeddings, embedding_dim, padding_idx, device=device, dtype=dtype)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.mode, self.include_last_offset = mode, include_last_offset
        self.padding_idx, self.weight = table.padding_idx, table.weight

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

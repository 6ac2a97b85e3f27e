"""Linear maps, embeddings, dropout and the layers that only reshape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from slope._operands.conversion import TensorLike, promoted, value_of, wrap
from slope._operands.override import overridable
from slope._ops.creation import zeros
from slope._ops.elementwise import where
from slope._ops.lookup import as_index, checked, rows_at
from slope._ops.random import rand
from slope._ops.shape import flatten, unflatten
from slope._primitives.products import dot_general
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn import init
from slope.nn._module import Module, Parameter
from slope.nn._precision import widened


def uniform(shape: Sequence[int], fan: int, device: str | None, dtype: Any) -> Tensor:
    """PyTorch's usual initial weights: uniform within `1 / sqrt(fan)` of 0."""
    bound = 1 / math.sqrt(fan) if fan > 0 else 0.0
    return init.uniform_(zeros(shape, dtype=dtype, device=device), -bound, bound)


@overridable
def linear(input: TensorLike, weight: TensorLike, bias: TensorLike = None) -> Tensor:
    """`input @ weight.T + bias`."""
    x, w = promoted("linear", input, weight)
    if not x.shape or w.ndim not in (1, 2) or x.shape[-1] != w.shape[-1]:
        raise ShapeError(
            f"linear: an input of shape {x.shape} does not fit weights of shape {w.shape}. Its "
            "last dim must equal in_features; flatten it, or change the layer."
        )
    out = wrap(dot_general(x, w, contract=((x.ndim - 1,), (w.ndim - 1,)), batch=((), ())))
    return out if bias is None else out + bias


class Linear(Module):
    """`x @ weight.T + bias`, over the last dim."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform((out_features, in_features), in_features, device, dtype)
        self.bias = uniform((out_features,), in_features, device, dtype) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def _padding_row(padding_idx: int | None, rows: Any) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"embedding: padding_idx {padding_idx} is not among the {rows} rows.")
    return None if padding_idx is None else int(padding_idx % rows)


@overridable
def embedding(input: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at the indices in `input`. The row `padding_idx` gets no gradient."""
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
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = _padding_row(padding_idx, num_embeddings)
        self.weight = init.normal_(zeros(num_embeddings, embedding_dim, dtype=dtype, device=device))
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


def probability(op: str, p: float) -> float:
    """`p`, having checked it unless it is traced."""
    if not isinstance(p, Tensor) and not 0 <= p <= 1:
        raise ValueError(f"{op}: the probability must lie from 0 to 1, not {p}.")
    return p


def _dropped(op: str, input: TensorLike, p: float, training: bool, shared: int) -> Tensor:
    """Dropout with one draw for all of the last `shared` dims."""
    probability(op, p)
    if not training or (not isinstance(p, Tensor) and p == 0):
        return wrap(value_of(op, input))
    x, dtype = widened(op, input)
    kept = rand(*x.shape[: x.ndim - shared], *[1] * shared, device=x.device) >= p
    return where(kept, x * (1 / (1 - p + (p == 1))), 0).to(dtype)


@overridable
def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""
    return _dropped("dropout", input, p, training, 0)


@overridable
def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(batch, channels, height, width)`."""
    if len(shape := value_of("dropout2d", input).shape) != 4:
        raise ShapeError(f"dropout2d: needs (batch, channels, height, width), not {shape}.")
    return _dropped("dropout2d", input, p, training, 2)


class Dropout(Module):
    """`functional.dropout` while the module is training."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = probability(type(self).__name__, p)

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


class Dropout2d(Dropout):
    """`functional.dropout2d` while the module is training."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout2d(input, self.p, self.training)


class Identity(Module):
    """Returns its input. It accepts any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges a run of dims, by default all but the first."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return flatten(input, self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits one dim into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return unflatten(input, self.dim, self.unflattened_size)

"""Distances between vectors, and the losses that ask for a margin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slope._operands.arguments import one_of
from slope._operands.autocasting import in_float32
from slope._operands.conversion import TensorLike, tensor_of, widened, wrap
from slope._operands.override import overridable
from slope._ops.arithmetic import wide_operands
from slope._ops.arranging import atleast_2d, broadcast_tensors
from slope._ops.creation import arange
from slope._ops.elementwise import logaddexp, minimum, where
from slope._ops.lookup import as_index
from slope._ops.matrices import triu_indices
from slope._primitives.markers import with_derivative_of
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._losses import against, binary_cross_entropy_with_logits, reduced
from slope.nn._module import Module


@overridable
def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. Each length counts as at least `eps`."""
    operands, dtype = wide_operands("cosine_similarity", x1, x2)

    def unit(x: Tensor) -> Tensor:
        length = x.norm(2, dim, keepdim=True)
        return x / wrap(with_derivative_of(length.clamp(min=eps)._value, length._value))

    a, b = map(unit, broadcast_tensors(*operands))
    return (a * b).sum(dim).to(dtype)


@overridable
def pairwise_distance(
    x1: TensorLike, x2: TensorLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` over the last dim."""
    (a, b), dtype = wide_operands("pairwise_distance", x1, x2)
    return (a - b + eps).norm(p, -1, keepdim).to(dtype)


@overridable
def pdist(input: TensorLike, p: float = 2) -> Tensor:
    """The `p`-norm of the difference between each row of a matrix and each later one."""
    x, dtype = widened("pdist", input)
    if x.ndim != 2:
        raise ShapeError(f"pdist: takes a matrix, not shape {x.shape}. Use cdist.")
    first, second = triu_indices(len(x), len(x), 1, device=x.device)
    gaps = x[first] - x[second]
    return (gaps.norm(p, 1) if x.shape[1] else gaps.sum(1)).to(dtype)


@overridable
@in_float32
def margin_ranking_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    *,
    reduction: str = "mean",
) -> Tensor:
    """What `input1` lacks of leading by the margin, or for a target of -1, of trailing by it."""
    (a, b, y), dtype = wide_operands("margin_ranking_loss", input1, input2, target)
    return reduced("margin_ranking_loss", (margin - y * (a - b)).clamp(min=0), reduction).to(dtype)


@overridable
@in_float32
def hinge_embedding_loss(
    input: TensorLike, target: TensorLike, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """A distance where the target is 1, and what it lacks of the margin where that is -1."""
    x, y, dtype = against("hinge_embedding_loss", input, target)
    losses = where(y != -1, x, 0) + where(y != 1, (margin - x).clamp(min=0), 0)
    return reduced("hinge_embedding_loss", losses, reduction).to(dtype)


@overridable
@in_float32
def cosine_embedding_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cosine` for a target of 1, and the cosine's excess over the margin for one of -1."""
    op = "cosine_embedding_loss"
    (a, b), dtype = wide_operands(op, input1, input2)
    y = tensor_of(op, target)
    if not a.ndim == b.ndim == y.ndim + 1:
        raise ShapeError(f"{op}: needs a target for each row, not {a.shape}, {b.shape}, {y.shape}.")
    cosine = (a * b).sum(-1) / ((a.square().sum(-1) + 1e-12) * (b.square().sum(-1) + 1e-12)).sqrt()
    losses = where(y == 1, 1 - cosine, 0) + where(y == -1, (cosine - margin).clamp(min=0), 0)
    return reduced(op, losses, reduction).to(dtype)


@overridable
@in_float32
def soft_margin_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    x, y, dtype = against("soft_margin_loss", input, target)
    return reduced("soft_margin_loss", logaddexp(0, -y * x), reduction).to(dtype)


@overridable
@in_float32
def multilabel_soft_margin_loss(
    input: TensorLike, target: TensorLike, weight: TensorLike = None, *, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the last dim before any reduction."""
    x, y, dtype = against("multilabel_soft_margin_loss", input, target)
    losses = binary_cross_entropy_with_logits(x, y, weight, reduction="none").mean(-1)
    return reduced("multilabel_soft_margin_loss", losses, reduction).to(dtype)


@overridable
@in_float32
def multi_margin_loss(
    input: TensorLike,
    target: TensorLike,
    p: int = 1,
    margin: float = 1.0,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The mean over the classes of what the target's score lacks of leading each by the margin."""
    op = "multi_margin_loss"
    one_of(op, "p", p, (1, 2))
    (x, dtype), labels = widened(op, input), wrap(as_index(op, target))
    scores = atleast_2d(x)
    if x.ndim > 2 or labels.numel() != scores.shape[0]:
        raise ShapeError(f"{op}: scores of shape {x.shape} do not go with targets {labels.shape}.")
    column = labels.reshape(scores.shape[0], 1)
    shortfall = (margin - scores.gather(1, column) + scores).relu() ** p
    losses = where(arange(scores.shape[1], device=x.device) == column, 0, shortfall).mean(1)
    if weight is not None:
        losses = losses * tensor_of(op, weight, x.dtype).take(column[:, 0])
    return reduced(op, losses.reshape(labels.shape), reduction).to(dtype)


@overridable
@in_float32
def triplet_margin_with_distance_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    *,
    distance_function: Callable[[Any, Any], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """What the negative lacks of being further from the anchor than the positive, by the margin.

    With `swap`, its distance is to whichever of those two is nearer.
    """
    distance = distance_function or pairwise_distance
    far = distance(anchor, negative)
    far = minimum(far, distance(positive, negative)) if swap else far
    losses = (margin + distance(anchor, positive) - far).clamp(min=0)
    return reduced("triplet_margin_loss", losses, reduction)


@overridable
@in_float32
def triplet_margin_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` for `pairwise_distance`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction,
    )


class CosineSimilarity(Module):
    """`functional.cosine_similarity` as a module."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim = dim
        self.eps = eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """`functional.pairwise_distance` as a module."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        self.p = p
        self.eps = eps
        self.keepdim = keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)


class MarginRankingLoss(Module):
    """`functional.margin_ranking_loss` as a module."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        self.margin = margin
        self.reduction = reduction

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return margin_ranking_loss(input1, input2, target, self.margin, reduction=self.reduction)


class HingeEmbeddingLoss(Module):
    """`functional.hinge_embedding_loss` as a module."""

    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        self.margin = margin
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class CosineEmbeddingLoss(Module):
    """`functional.cosine_embedding_loss` as a module."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        self.margin = margin
        self.reduction = reduction

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return cosine_embedding_loss(input1, input2, target, self.margin, reduction=self.reduction)


class SoftMarginLoss(Module):
    """`functional.soft_margin_loss` as a module."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return soft_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(Module):
    """`functional.multilabel_soft_margin_loss` as a module."""

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        self.register_buffer("weight", weight)
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return multilabel_soft_margin_loss(input, target, self.weight, reduction=self.reduction)


class MultiMarginLoss(Module):
    """`functional.multi_margin_loss` as a module."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
    ) -> None:
        self.register_buffer("weight", weight)
        self.p = p
        self.margin = margin
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return multi_margin_loss(
            input, target, self.p, self.margin, self.weight, reduction=self.reduction
        )


class TripletMarginLoss(Module):
    """`functional.triplet_margin_loss` as a module."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        self.margin = margin
        self.p = p
        self.eps = eps
        self.swap = swap
        self.reduction = reduction

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return triplet_margin_loss(
            anchor,
            positive,
            negative,
            self.margin,
            self.p,
            self.eps,
            self.swap,
            reduction=self.reduction,
        )


class TripletMarginWithDistanceLoss(Module):
    """`functional.triplet_margin_with_distance_loss` as a module."""

    def __init__(
        self,
        *,
        distance_function: Callable[[Any, Any], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        self.distance_function = distance_function
        self.margin = margin
        self.swap = swap
        self.reduction = reduction

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )

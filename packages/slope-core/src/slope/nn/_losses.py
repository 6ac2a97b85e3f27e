"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math

from slope._base import dtypes
from slope._base.sizes import Shape
from slope._base.values import Value
from slope._operands.arguments import one_of
from slope._operands.autocasting import in_float32
from slope._operands.conversion import TensorLike, common_shape, promoted, value_of, widened, wrap
from slope._operands.override import overridable
from slope._ops.arithmetic import wide_operands
from slope._ops.elementwise import logaddexp, where
from slope._ops.lookup import as_index, checked, rows_at
from slope._ops.reductions import log_softmax
from slope._primitives.elementwise import eq, ne, select
from slope._primitives.markers import check, stop_gradient, with_derivative_of
from slope._primitives.shape import broadcast, full, positions, restore
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._dropout import probability
from slope.nn._module import Module

_REDUCTIONS = ("mean", "sum", "none")


def reduced(op: str, losses: Tensor, reduction: str, total: Tensor | None = None) -> Tensor:
    """The losses as `reduction` asks. `total`, if given, is what the mean divides by."""
    one_of(op, "reduction", reduction, _REDUCTIONS)
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    return losses.mean() if total is None else losses.sum() / total


def _classes(op: str, input: TensorLike) -> tuple[Tensor, dtypes.DType, int]:
    x, dtype = widened(op, input)
    if not x.shape:
        raise ShapeError(f"{op}: the input must be (classes,) or (batch, classes, ...), not 0-d.")
    return x, dtype, min(x.ndim - 1, 1)


def _class_weights(op: str, weight: TensorLike, scores: Value, axis: int) -> Value:
    weights = value_of(op, weight, scores.dtype)
    if weights.shape != (scores.shape[axis],):
        raise ShapeError(
            f"{op}: weight has shape {weights.shape}, but there are {scores.shape[axis]} classes."
        )
    return weights


def _weighted(op: str, weight: TensorLike, scores: Value, axis: int) -> Tensor:
    if weight is None:
        return wrap(scores)
    weights = _class_weights(op, weight, scores, axis)
    return wrap(scores * broadcast(weights, shape=scores.shape, axes=(axis,)))


def _times(share: TensorLike, term: Tensor) -> Tensor:
    """`share * term`, in which a share of 0 discards even an infinite term."""
    product: Tensor = where((term.abs() == math.inf) & (share == 0), 0, term) * share
    return product


def _labels(op: str, target: TensorLike, shape: Shape, axis: int) -> Value:
    labels = as_index(op, target)
    if labels.shape != shape[:axis] + shape[axis + 1 :]:
        raise ShapeError(
            f"{op}: an input of shape {shape} does not go with targets of shape {labels.shape}. "
            "Use (batch, classes, ...) with (batch, ...)."
        )
    return labels


def _against_indices(
    op: str,
    scores: Value,
    axis: int,
    labels: Value,
    weight: TensorLike,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0.0,
) -> Tensor:
    """The loss of log-probabilities, whose classes lie along `axis`."""
    shape, counted = scores.shape, ne(labels, ignore_index)
    known = checked(op, select(counted, labels, 0), shape[axis])
    # Selecting, unlike gathering, fuses with the softmax in both passes.
    hot = eq(
        restore(labels if ignore_index < 0 else select(counted, labels, -1), shape, (axis,)),
        positions(shape, axis),
    )
    losses, shares = -wrap(select(hot, scores, 0)).sum(axis), wrap(counted).to(scores.dtype)
    if weight is not None:
        shares = where(
            wrap(counted), wrap(rows_at(_class_weights(op, weight, scores, axis), known, 0)), 0
        )
        losses = _times(shares, losses)
    if isinstance(smoothing, Tensor) or smoothing:
        spread = where(wrap(counted), -_weighted(op, weight, scores, axis).mean(axis), 0)
        losses = _times(1 - smoothing, losses) + _times(smoothing, spread)
    return reduced(op, losses, reduction, shares.sum())


@overridable
@in_float32
def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The loss of log-probabilities `(batch, classes, ...)` or `(classes,)` against class indices.

    `weight` has an entry for each class. The mean is over the weights of the targets that are not
    `ignore_index`.
    """
    x, dtype, axis = _classes("nll_loss", input)
    labels, options = _labels("nll_loss", target, x._value.shape, axis), (ignore_index, reduction)
    return _against_indices("nll_loss", x._value, axis, labels, weight, *options).to(dtype)


@overridable
@in_float32
def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the `log_softmax` of logits. The target may be probabilities of their shape."""
    op = "cross_entropy"
    x, dtype, axis = _classes(op, input)
    probability(f"{op}: label_smoothing", label_smoothing)
    logits, given = x._value, wrap(value_of(op, target))
    if given.dtype.kind != "f" or given.shape != x.shape:
        labels = _labels(op, given, logits.shape, axis)
        # The softmax of an ignored row may be NaN, which must not reach the gradient.
        counted = restore(ne(labels, ignore_index), logits.shape, (axis,))
        scores = log_softmax(wrap(select(counted, logits, stop_gradient(logits))), axis)._value
        options = weight, ignore_index, reduction, label_smoothing
        return _against_indices(op, scores, axis, labels, *options).to(dtype)
    given = given.to(x.dtype) * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    shares = _weighted(op, weight, given._value, axis)
    return reduced(op, -_times(shares, log_softmax(x, axis)).sum(axis), reduction).to(dtype)


def against(op: str, input: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor, dtypes.DType]:
    """The input and a target that broadcasts to it, in a wide float, and their common dtype."""
    x, y = promoted(op, input, target, at_least="f")
    # Only a warning in PyTorch, but (n, 1) against (n,) is nearly always a mistake.
    if common_shape(op, [x.shape, y.shape]) != x.shape:
        raise ShapeError(
            f"{op}: a target of shape {y.shape} does not go with an input of shape {x.shape}. "
            "Reshape one to the other's shape."
        )
    wide, dtype = widened(op, wrap(x))
    return wide, wrap(y).to(wide.dtype), dtype


@overridable
@in_float32
def mse_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared differences."""
    x, y, dtype = against("mse_loss", input, target)
    return reduced("mse_loss", (x - y).square(), reduction).to(dtype)


@overridable
@in_float32
def l1_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The absolute differences."""
    x, y, dtype = against("l1_loss", input, target)
    return reduced("l1_loss", (x - y).abs(), reduction).to(dtype)


def _gaps(x: Tensor, y: Tensor, limit: float) -> tuple[Tensor, Tensor, Tensor]:
    """The size of each difference, whether that is within `limit`, and the difference if it is.

    A square that is not chosen would still put 0 * inf into the gradient.
    """
    gap = x - y
    size = gap.abs()
    near = ~(size >= limit)  # NaN counts, so that it reaches the gradient
    return size, near, where(near, gap, 0)


@overridable
@in_float32
def huber_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared differences up to `delta`, and growing in a straight line beyond it."""
    if not isinstance(delta, Tensor) and not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}.")
    x, y, dtype = against("huber_loss", input, target)
    size, near, gap = _gaps(x, y, delta)
    losses = where(near, 0.5 * gap * gap, delta * (size - 0.5 * delta))
    return reduced("huber_loss", losses, reduction).to(dtype)


@overridable
@in_float32
def smooth_l1_loss(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss` divided by its `delta`, here called `beta`; at 0 that is `l1_loss`."""
    if not isinstance(beta, Tensor) and not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must be 0 or more, not {beta}.")
    x, y, dtype = against("smooth_l1_loss", input, target)
    size, near, gap = _gaps(x, y, beta)
    losses = where(near, 0.5 * gap * gap / (beta + (beta == 0)), size - 0.5 * beta)
    return reduced("smooth_l1_loss", losses, reduction).to(dtype)


def _binary_losses(p: Tensor, y: Tensor) -> Tensor:
    """As in PyTorch, the derivative for `p` is `(p - y) / max(p * (1 - p), 1e-12)`."""
    fixed = p.detach()
    edge = fixed * (1 - fixed) < 1e-12
    inner = where(edge, 0.5, p)
    log_yes = where(edge, fixed.log().clamp(min=-100), inner.log())
    log_no = where(edge, (-fixed).log1p().clamp(min=-100), (-inner).log1p())
    slope_at_edge = where(edge, (fixed - y) * 1e12, 0)
    return (y - 1) * log_no - y * log_yes + (p - fixed) * slope_at_edge


@overridable
@in_float32
def binary_cross_entropy(
    input: TensorLike, target: TensorLike, weight: TensorLike = None, *, reduction: str = "mean"
) -> Tensor:
    """The loss of probabilities against targets from 0 to 1. Logarithms stop at -100."""
    op = "binary_cross_entropy"
    p, y, dtype = against(op, input, target)
    bad = (~((p >= 0) & (p <= 1)))._value
    message = f"{op}: the input must lie from 0 to 1. For logits, use {op}_with_logits."
    check.bind([bad, full(bad.shape, 0, dtypes.int64)], {"error": ValueError, "message": message})
    losses = _binary_losses(p, y)
    return reduced(op, losses if weight is None else losses * weight, reduction).to(dtype)


@overridable
@in_float32
def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, stably. `pos_weight` scales the positive term."""
    op = "binary_cross_entropy_with_logits"
    x, y, dtype = against(op, input, target)
    # A tail that both classes share, and a straight part for the class that `x` speaks against.
    # Neither is negative, so nothing cancels, in the loss or in its gradient.
    yes, positive = y if pos_weight is None else y * pos_weight, x > 0
    size = where(positive, x, -x)
    tail = logaddexp(0, -size)
    losses = tail if pos_weight is None else tail * (yes + (1 - y))
    losses = losses + _times(where(positive, 1 - y, yes), size)
    return reduced(op, losses if weight is None else losses * weight, reduction).to(dtype)


@overridable
@in_float32
def kl_div(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The divergence of log-probabilities from a target. "batchmean" is the mean per example."""
    one_of("kl_div", "reduction", reduction, (*_REDUCTIONS, "batchmean"))
    x, y, dtype = against("kl_div", input, target)
    if log_target:
        losses = y.exp() * where(y == -math.inf, 0, y - x)
    else:
        losses = _times(y, where(y == 0, 1, y).log() - x)
    if reduction == "batchmean":
        return (losses.sum() / (x.shape[0] if x.shape else 1)).to(dtype)
    return reduced("kl_div", losses, reduction).to(dtype)


@overridable
@in_float32
def poisson_nll_loss(
    input: TensorLike,
    target: TensorLike,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """The loss of rates, or of their logarithms, against counts. `full` adds Stirling's term."""
    x, y, dtype = against("poisson_nll_loss", input, target)
    losses = x.exp() - y * x if log_input else x - y * (x + eps).log()
    if full:
        n = where(y > 1, y, 1)
        losses = losses + where(y > 1, n * n.log() - n + 0.5 * (2 * math.pi * n).log(), 0)
    return reduced("poisson_nll_loss", losses, reduction).to(dtype)


@overridable
@in_float32
def gaussian_nll_loss(
    input: TensorLike,
    target: TensorLike,
    var: TensorLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The loss of normal distributions with these means and variances. `full` adds the constant."""
    op = "gaussian_nll_loss"
    (x, y, spread), dtype = wide_operands(op, input, target, var)
    if spread.shape and spread.shape == x.shape[:-1]:
        spread = spread.unsqueeze(-1)
    bad, message = spread < 0, f"{op}: a variance is negative."
    check.bind([bad._value, bad.long()._value], {"error": ValueError, "message": message})
    spread = wrap(with_derivative_of(spread.clamp(min=eps)._value, spread._value))
    losses = 0.5 * (spread.log() + (x - y).square() / spread + full * math.log(2 * math.pi))
    return reduced(op, losses, reduction).to(dtype)


class PoissonNLLLoss(Module):
    """`functional.poisson_nll_loss` as a module."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        *,
        eps: float = 1e-8,
        reduction: str = "mean",
    ) -> None:
        self.log_input, self.full, self.eps, self.reduction = log_input, full, eps, reduction

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return poisson_nll_loss(
            log_input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction
        )


class GaussianNLLLoss(Module):
    """`functional.gaussian_nll_loss` as a module."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        self.full, self.eps, self.reduction = full, eps, reduction

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class CrossEntropyLoss(Module):
    """`functional.cross_entropy` as a module."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class NLLLoss(Module):
    """`functional.nll_loss` as a module."""

    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class MSELoss(Module):
    """`functional.mse_loss` as a module."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(Module):
    """`functional.l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return l1_loss(input, target, reduction=self.reduction)


class HuberLoss(Module):
    """`functional.huber_loss` as a module."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self.reduction = reduction
        self.delta = delta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return huber_loss(input, target, reduction=self.reduction, delta=self.delta)


class SmoothL1Loss(Module):
    """`functional.smooth_l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self.reduction = reduction
        self.beta = beta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class BCELoss(Module):
    """`functional.binary_cross_entropy` as a module."""

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        self.register_buffer("weight", weight)
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(Module):
    """`functional.binary_cross_entropy_with_logits` as a module."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(Module):
    """`functional.kl_div` as a module."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self.reduction = reduction
        self.log_target = log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return kl_div(input, target, reduction=self.reduction, log_target=self.log_target)

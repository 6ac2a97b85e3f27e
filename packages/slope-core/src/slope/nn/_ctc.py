"""Connectionist temporal classification."""

from __future__ import annotations

import math

from slope._base.dispatch import peek
from slope._operands.autocasting import in_float32
from slope._operands.conversion import TensorLike, widened, wrap
from slope._operands.override import overridable
from slope._ops.creation import arange
from slope._ops.elementwise import logaddexp, where
from slope._ops.lookup import as_index
from slope._ops.shape import stack
from slope._primitives.markers import check
from slope._tensor.tensor import Tensor
from slope._transforms.control import scan
from slope.errors import ShapeError
from slope.nn._losses import reduced
from slope.nn._module import Module

_OP = "ctc_loss"


def _require(bad: Tensor, lengths: Tensor, what: str) -> None:
    message = f"{_OP}: {what} has a length of {{}}, which does not fit."
    check.bind([bad._value, lengths._value], {"error": ValueError, "message": message})


def _rows(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Each example's labels in a row, followed by blanks."""
    if targets.ndim == 2:
        _require((lengths < 0) | (lengths > targets.shape[1]), lengths, "a target")
    else:  # they follow one another
        ends, known = lengths.cumsum(0), peek(lengths._value) is not None
        _require((lengths < 0) | (ends > targets.shape[0]), lengths, "a target")
        longest = max(lengths.tolist()) if known else targets.shape[0]
        line = arange(longest, device=targets.device)
        targets = targets.take((ends - lengths).unsqueeze(1) + line, mode="fill")
    used = arange(targets.shape[1], device=targets.device) < lengths.unsqueeze(1)
    return where(used, targets, blank)


def _log_likelihoods(x: Tensor, rows: Tensor, times: Tensor, lengths: Tensor, blank: int) -> Tensor:
    # An alignment walks along the labels with a blank on each side of each. It may stay, move on,
    # or skip a blank between two labels that differ.
    states = stack([rows.full_like(blank), rows], 2).flatten(1).pad((0, 1), value=blank)
    count = states.shape[1]
    skips = states != states.pad((2, 0), value=blank)[:, :count]
    emissions = x.gather(2, states.expand(x.shape[0], -1, -1))

    def step(before: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        emission, time = row
        behind = before.pad((2, 0), value=-math.inf)
        skipped = where(skips, behind[:, :count], -math.inf)
        reached = logaddexp(logaddexp(before, behind[:, 1 : count + 1]), skipped) + emission
        return where((time < times).unsqueeze(1), reached, before), None

    start = x.new_zeros(x.shape[1], 1).pad((0, count - 1), value=-math.inf)
    final, _ = scan(step, start, (emissions, arange(x.shape[0], device=x.device)))
    ends = 2 * lengths.unsqueeze(1) + arange(2, device=x.device)
    last = final.pad((1, 0), value=-math.inf).gather(1, ends)
    return logaddexp(last[:, 0], last[:, 1])


@overridable
@in_float32
def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The loss of log-probabilities `(time, [batch,] classes)` against unaligned labels.

    `targets` has a padded row for each example, or all of their labels in one vector. The mean
    divides each loss by its number of labels. `zero_infinity` drops what cannot be aligned.
    """
    x, dtype = widened(_OP, log_probs)
    labels = wrap(as_index(_OP, targets))
    times, lengths = (wrap(as_index(_OP, n)).flatten() for n in (input_lengths, target_lengths))
    batch, x = x.shape[1:-1], x.unsqueeze(1) if x.ndim == 2 else x
    if x.ndim != 3 or labels.ndim > 2 or not times.shape == lengths.shape == x.shape[1:2]:
        raise ShapeError(
            f"{_OP}: log_probs of shape {x.shape} need {labels.shape} to hold labels, and "
            f"{times.shape} and {lengths.shape} a length, for each example in dim 1."
        )
    _require((times < 0) | (times > x.shape[0]), times, "an input")
    losses = -_log_likelihoods(x, _rows(labels, lengths, blank), times, lengths, blank)
    losses = where(losses == math.inf, 0, losses) if zero_infinity else losses
    losses = losses / lengths.clamp(min=1) if reduction == "mean" else losses
    return reduced(_OP, losses.reshape(batch), reduction).to(dtype)


class CTCLoss(Module):
    """`functional.ctc_loss` as a module."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        self.blank = blank
        self.reduction = reduction
        self.zero_infinity = zero_infinity

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        return ctc_loss(
            log_probs,
            targets,
            input_lengths,
            target_lengths,
            self.blank,
            self.reduction,
            self.zero_infinity,
        )

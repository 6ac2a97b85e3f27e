"""Schedules: functions from the number of steps taken so far to a learning rate.

An optimiser evaluates its schedule on its own traced count, so one compiled step serves the whole
run, and a restored optimiser carries on where it was.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from slope._base.dtypes import float64
from slope._ops.creation import tensor
from slope._ops.elementwise import where
from slope._tensor.tensor import Tensor
from slope.optim._optimizer import Schedule


def _require(op: str, least: int, **numbers: float) -> None:
    for name, number in numbers.items():
        if not number >= least:
            raise ValueError(f"{op}: {name} must be at least {least}, not {number}.")


def warmup(lr: float | Schedule, steps: int, start_factor: float = 0.0) -> Schedule:
    """Rise in a straight line for `steps` steps, from `start_factor` of the rate to all of it.

    Then stay there, or if `lr` is a schedule, follow it from its beginning.
    """
    _require("warmup", 0, steps=steps, start_factor=start_factor)

    def warming(step: Any) -> Tensor:
        at = tensor(step, float64)
        factor = where(at < steps, start_factor + (1 - start_factor) * at / max(steps, 1), 1)
        rate: Any = lr((tensor(step) - steps).clamp(min=0)) if callable(lr) else lr
        return factor * tensor(rate, float64)

    return warming


def cosine_decay(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """Fall from `lr` to `final` along half a cosine of `steps` steps, and then stay there."""
    _require("cosine_decay", 0, lr=lr, final=final)
    _require("cosine_decay", 1, steps=steps)

    def cosine(step: Any) -> Tensor:
        angle = tensor(step, float64).clamp(max=steps) * (math.pi / steps)
        return final + (lr - final) * 0.5 * (1 + angle.cos())

    return cosine


def step_decay(lr: float, step_size: int | Sequence[int], gamma: float = 0.1) -> Schedule:
    """Multiply the rate by `gamma` every `step_size` steps, or at each step in a sequence."""
    _require("step_decay", 0, lr=lr, gamma=gamma)
    if not isinstance(step_size, Sequence):
        _require("step_decay", 1, step_size=step_size)

    def stepped(step: Any) -> Tensor:
        at = tensor(step)
        drops = (
            sum(at >= n for n in step_size) if isinstance(step_size, Sequence) else at // step_size
        )
        return lr * gamma ** tensor(drops, float64)

    return stepped

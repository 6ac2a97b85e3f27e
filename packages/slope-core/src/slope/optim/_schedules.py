"""Schedules: functions from the number of steps taken so far to a learning rate.

An optimiser evaluates its schedule on its own traced count, so one compiled step serves the whole
run, and a restored optimiser carries on where it was.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from slope._base.dtypes import float64
from slope._ops.creation import tensor
from slope._ops.elementwise import where
from slope._tensor.tensor import Tensor
from slope.optim._optimizer import Schedule


class _Made:
    """A schedule that knows the call that made it, by which it is pickled and compared."""

    def __init__(self, rate: Schedule, maker: Callable[..., Schedule], *args: Any) -> None:
        self._rate, self._maker, self._args, self.__name__ = rate, maker, args, rate.__name__
        plain = int, float, tuple, _Made
        self._key = maker, *(arg if isinstance(arg, plain) else (None, id(arg)) for arg in args)

    def __call__(self, step: Any) -> Any:
        return self._rate(step)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Made) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._maker, self._args

    def __deepcopy__(self, memo: object) -> _Made:
        return self

    def __repr__(self) -> str:
        return f"{self._maker.__name__}{self._args}"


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

    return _Made(warming, warmup, lr, steps, start_factor)


def cosine_decay(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """Fall from `lr` to `final` along half a cosine of `steps` steps, and then stay there."""
    _require("cosine_decay", 0, lr=lr, final=final)
    _require("cosine_decay", 1, steps=steps)

    def cosine(step: Any) -> Tensor:
        angle = tensor(step, float64).clamp(max=steps) * (math.pi / steps)
        return final + (lr - final) * 0.5 * (1 + angle.cos())

    return _Made(cosine, cosine_decay, lr, steps, final)


def step_decay(lr: float, step_size: int | Sequence[int], gamma: float = 0.1) -> Schedule:
    """Multiply the rate by `gamma` every `step_size` steps, or at each step in a sequence."""
    _require("step_decay", 0, lr=lr, gamma=gamma)
    if isinstance(step_size, Sequence):
        step_size = tuple(step_size)
    else:
        _require("step_decay", 1, step_size=step_size)

    def stepped(step: Any) -> Tensor:
        at = tensor(step)
        drops = (
            sum(at >= n for n in step_size) if isinstance(step_size, Sequence) else at // step_size
        )
        return lr * gamma ** tensor(drops, float64)

    return _Made(stepped, step_decay, lr, step_size, gamma)

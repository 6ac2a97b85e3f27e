"""Averages of a model's weights over its training, as in `torch.optim.swa_utils`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from slope._ops.creation import tensor
from slope._ops.elementwise import where
from slope._tensor.tensor import Tensor
from slope.errors import TreeError
from slope.nn._module import Module
from slope.nn._plan import Parts, build, places
from slope.optim._optimizer import wide

__all__ = ["AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn"]

_Average = Callable[[Tensor, Tensor, Tensor], Tensor]
_Averages = Callable[[list[Tensor], list[Tensor], Tensor], object]


def _equal(average: Tensor, new: Tensor, count: Tensor) -> Tensor:
    return average + (new - average) / (count + 1).to(average.dtype)


def _exponential(decay: float, average: Tensor, new: Tensor, count: Tensor) -> Tensor:
    return average.lerp(new, 1 - decay)


def _each(fn: _Average, averages: list[Tensor], new: list[Tensor], count: Tensor) -> None:
    for average, latest in zip(averages, new, strict=True):
        average.copy_(fn(average, latest, count))


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An `avg_fn` for an exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay of a moving average must lie from 0 to 1, not {decay}.")
    return partial(_exponential, decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _Averages:
    """`get_ema_avg_fn`, as a `multi_avg_fn`."""
    return partial(_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, as `module`, whose weights are the average of those that it is shown.

    By default all count equally. `avg_fn(average, new, count)` gives another rule, and
    `multi_avg_fn` one that changes a list of averages in place. Buffers are copied, or with
    `use_buffers`, those of floats are averaged. Frozen weights share the model's memory.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: str | None = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _Averages | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel: give either avg_fn or multi_avg_fn, not both.")
        self.module = copy.deepcopy(model).to(device=device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the averaged model."""
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take a model into the average. Under `jit`, pass this module as an argument."""
        own, theirs = Parts(self.module), Parts(model)
        found = [place for place in places(own.plan) if place.role != "module"]
        if [place.name for place in found] != [
            x.name for x in places(theirs.plan) if x.role != "module"
        ]:
            raise TreeError(
                f"update_parameters: this {type(model).__name__} has other tensors than the one "
                "that the average was made from. Make a new AveragedModel."
            )
        roles = ["parameter", *["buffer", "unsaved"] * self.use_buffers]
        frozen = {place.number for place in found if place.role == "frozen"}
        averaged = {place.number for place in found if place.role in roles} - frozen
        chosen = [i for i in sorted(averaged) if own.children[i].dtype.is_inexact]
        leaves = [x.detach().clone() for x in theirs.children]
        averages = [wide(own.children[i]).clone() for i in chosen]
        rule = self.multi_avg_fn or partial(_each, self.avg_fn or _equal)
        rule(averages, [wide(leaves[i]) for i in chosen], self.n_averaged)
        for i, average in zip(chosen, averages, strict=True):
            leaves[i] = where(self.n_averaged == 0, leaves[i], average).to(own.children[i].dtype)
        self.module, self.n_averaged = build(own.plan, leaves), self.n_averaged + 1

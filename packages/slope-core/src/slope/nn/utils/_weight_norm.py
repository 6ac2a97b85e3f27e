"""A weight as a size and a direction, which are trained apart."""

from __future__ import annotations

from typing import Any, TypeVar

from slope._operands.arguments import as_axis
from slope._tensor.tensor import Tensor
from slope.nn._module import Module
from slope.nn._parameter import Parameter
from slope.nn.utils._computed import compute, stop_computing

M = TypeVar("M", bound=Module)


class WeightNorm(Module):
    """There is a size for each slice along `dim`; or for None or -1, one for the whole weight."""

    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def _sizes(self, weight: Tensor) -> Tensor:
        if self.dim in (None, -1):
            return weight.norm()
        kept = as_axis("weight_norm", self.dim, weight.ndim)
        others = [axis for axis in range(weight.ndim) if axis != kept]
        return weight.norm(2, others, keepdim=True) if others else weight.abs()

    def forward(self, size: Tensor, direction: Tensor) -> Tensor:
        return direction * (size / self._sizes(direction))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._sizes(weight), weight


def _fields(name: str) -> tuple[str, str, str]:
    return f"_{name}_norm_dim", f"{name}_g", f"{name}_v"


def _weight(module: Module, name: str) -> Any:
    dim, size, direction = (getattr(module, key) for key in _fields(name))
    return WeightNorm(dim)(size, direction)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """`parametrizations.weight_norm`, but with the keys `weight_g` and `weight_v`."""
    weight = module.get_parameter(name)
    parts = [Parameter(x, weight.requires_grad) for x in WeightNorm(dim).right_inverse(weight)]
    compute(module, name, _weight)
    for key, field in zip(_fields(name), (dim, *parts), strict=True):
        setattr(module, key, field)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`. The weight keeps its value."""
    if _fields(name)[0] not in vars(module):
        raise ValueError(f"{type(module).__name__}.{name} has no weight_norm to remove.")
    weight = Parameter(getattr(module, name), getattr(module, f"{name}_v").requires_grad)
    for key in _fields(name):
        delattr(module, key)
        module._mark("_frozen", key, False)
    stop_computing(module, name, weight)
    return module

"""Weights that are computed from other tensors each time that they are read."""

from __future__ import annotations

from typing import Any, TypeVar

from slope._tensor.tensor import Tensor
from slope.nn._containers import ModuleDict, ModuleList
from slope.nn._module import Module
from slope.nn._parameter import Parameter
from slope.nn.utils._computed import compute, stop_computing

__all__ = [
    "ParametrizationList",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
]

M = TypeVar("M", bound=Module)


class ParametrizationList(ModuleList):
    """The modules that make one weight, in order, and the `original` tensors that they start at."""

    def __init__(self, first: Module, weight: Tensor) -> None:
        super().__init__([first])
        originals = first.right_inverse(weight) if hasattr(first, "right_inverse") else weight
        if isinstance(originals, Tensor):
            named = {"original": originals}
        else:
            named = {f"original{i}": x for i, x in enumerate(originals)}
        for name, tensor in named.items():
            setattr(self, name, Parameter(tensor, weight.requires_grad))

    def forward(self) -> Any:
        """The weight."""
        args = [x for name, x in vars(self).items() if name.startswith("original")]
        for module in self:
            args = [module(*args)]
        return args[0]


def _weight(module: Module, name: str) -> Any:
    return module.parametrizations[name]()


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the named tensor of a module, or any, has a parametrization."""
    names = vars(module).get("parametrizations", ())
    return bool(names) if tensor_name is None else tensor_name in names


def register_parametrization(module: M, tensor_name: str, parametrization: Module) -> M:
    """Make a module's tensor the result of another module, whose input is what is trained.

    If that has a `right_inverse`, it gives the first value of the input, or of several.
    """
    if is_parametrized(module, tensor_name):
        module.parametrizations[tensor_name].append(parametrization)
        return module
    steps = ParametrizationList(parametrization, module.get_parameter(tensor_name))
    module.parametrizations = vars(module).get("parametrizations") or ModuleDict()
    module.parametrizations[tensor_name] = steps
    compute(module, tensor_name, _weight)
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the tensor a parameter again, with its present value or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__}.{tensor_name} has no parametrization to remove.")
    steps = module.parametrizations[tensor_name]
    trained = any(x.requires_grad for x in steps.parameters(recurse=False))
    weight = Parameter(steps() if leave_parametrized else steps.original, trained)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    stop_computing(module, tensor_name, weight)
    return module

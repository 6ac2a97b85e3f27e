"""Saying what a tensor is to be in a module's field: a parameter, a frozen one, or a buffer."""

from __future__ import annotations

from typing import Any

from slope._operands.origins import Mark
from slope._ops.creation import tensor as new_tensor
from slope._tensor.parameters import is_parameter
from slope._tensor.tensor import Tensor


class _Parameters(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and is_parameter(instance)


class Parameter(metaclass=_Parameters):
    """A tensor for a module's field, which is trained unless `requires_grad` is False.

    What it returns is an ordinary tensor, and `isinstance` holds for any of a module's parameters.
    """

    def __new__(cls, data: Any = (), requires_grad: bool = True) -> Any:
        if requires_grad and hasattr(type(data), "__slope_function__"):
            return data.clone()
        tensor = new_tensor(data)
        tensor._origin = Mark.PARAMETER if requires_grad else Mark.FROZEN
        return tensor


class FutureBuffer(Tensor):
    """A tensor on its way to a module's field, which it asks to be a buffer."""

    __slots__ = ("persistent",)
    persistent: bool


def Buffer(data: Any, *, persistent: bool = True) -> Tensor:  # noqa: N802
    """A tensor that becomes a buffer when it is assigned to a field; see `register_buffer`."""
    tensor = FutureBuffer(new_tensor(data))
    tensor.persistent = persistent
    return tensor

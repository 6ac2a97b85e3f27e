"""The standard's `axis` arguments. Unlike PyTorch's dims, a 0-d array has none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from slope._operands.arguments import as_axes, as_int, unpacked
from slope._operands.conversion import TensorLike, value_of, wrap
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError

Axes: TypeAlias = int | Sequence[int] | None


def with_axis(op: str, x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """The tensor of `x`, and one of its axes counted from 0. A vector's need not be named."""
    tensor = wrap(value_of(op, x))
    if axis is None and tensor.ndim != 1:
        raise ShapeError(f"{op}: shape {tensor.shape} is not that of a vector, so name an axis.")
    number = 0 if axis is None else as_int(op, "an axis", axis)
    if not -tensor.ndim <= number < tensor.ndim:
        raise IndexError(f"{op}: axis {number} is out of range for shape {tensor.shape}.")
    return tensor, number % tensor.ndim


def with_axes(op: str, x: TensorLike, axes: Axes) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor of `x`, and distinct axes of it. None means all of them."""
    tensor = wrap(value_of(op, x))
    named = None if axes is None else [with_axis(op, tensor, a)[1] for a in unpacked([axes])]
    return tensor, as_axes(op, named, tensor.ndim)

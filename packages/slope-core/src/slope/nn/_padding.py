"""Padding layers. Each takes one width, or `(before, after, ...)` with the last dim first."""

from __future__ import annotations

from collections.abc import Sequence

from slope._operands.arguments import per_axis
from slope._ops.padding import pad
from slope._tensor.tensor import Tensor
from slope.nn._module import Module


class _Pad(Module):
    _count: int  # of padded dims
    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: int | Sequence[int]) -> None:
        self.padding = per_axis(type(self).__name__, "padding", padding, 2 * self._count)

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Pads the last dim with one value."""

    _count = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dims with one value."""

    _count = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dims with one value."""

    _count = 3


class ZeroPad1d(_Pad):
    """Pads the last dim with zeros."""

    _count = 1


class ZeroPad2d(_Pad):
    """Pads the last two dims with zeros."""

    _count = 2


class ZeroPad3d(_Pad):
    """Pads the last three dims with zeros."""

    _count = 3


class ReflectionPad1d(_Pad):
    """Pads the last dim with a mirror image."""

    _count, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dims with a mirror image."""

    _count, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dims with a mirror image."""

    _count, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dim with the elements at the edges."""

    _count, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dims with the elements at the edges."""

    _count, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dims with the elements at the edges."""

    _count, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dim with the elements from the other end."""

    _count, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dims with the elements from the other end."""

    _count, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dims with the elements from the other end."""

    _count, _mode = 3, "circular"

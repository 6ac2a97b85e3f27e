"""Convolution and pooling, for one, two and three spatial dims."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from slope._operands.arguments import one_of, per_axis, unpacked
from slope._operands.conversion import TensorLike, value_of, wrap
from slope._operands.override import overridable
from slope._ops import windows
from slope._ops.padding import pad
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._adaptive import adaptive_avg_pool, adaptive_max_pool, max_unpool
from slope.nn._linear import uniform
from slope.nn._module import Module

Sizes: TypeAlias = int | Sequence[int]


def _spatial(op: Callable[..., Tensor], count: int, key: str) -> Callable[..., Tensor]:
    """`op` for a fixed number of spatial dims. `key` names its second argument."""
    name = f"{op.__name__}{count}d"

    def fixed(input: TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        if not args and key not in kwargs:
            raise TypeError(f"{name}: the argument {key} is missing.")
        x, second = value_of(name, input), args[0] if args else kwargs.pop(key)
        if x.ndim not in (count + 1, count + 2):
            raise ShapeError(
                f"{name}: the input must be ([batch,] channels) and {count} more dim(s), "
                f"not {x.shape}."
            )
        if key == "kernel_size":
            second = per_axis(name, key, second, count)
        elif key == "output_size":
            second = unpacked([second]) if isinstance(second, list | tuple) else [second] * count
            if len(second) != count:
                raise ShapeError(f"{name}: output_size needs one int or {count}, but is {second}.")
        elif (second := wrap(value_of(name, second))).ndim != count + 2:
            raise ShapeError(
                f"{name}: the weights need {count + 2} dims, but have shape {second.shape}."
            )
        return op(wrap(x), second, *args[1:], **kwargs)

    fixed.__name__ = fixed.__qualname__ = name
    fixed.__doc__ = op.__doc__
    return overridable(fixed)


def _family(op: Callable[..., Tensor], key: str) -> list[Callable[..., Tensor]]:
    return [_spatial(op, count, key) for count in (1, 2, 3)]


conv1d, conv2d, conv3d = _CONV = _family(windows.conv, "weight")
conv_transpose1d, conv_transpose2d, conv_transpose3d = _CONV_TRANSPOSE = _family(
    windows.conv_transpose, "weight"
)
max_pool1d, max_pool2d, max_pool3d = _MAX_POOL = _family(windows.max_pool, "kernel_size")
avg_pool1d, avg_pool2d, avg_pool3d = _AVG_POOL = _family(windows.avg_pool, "kernel_size")
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _ADAPTIVE = _family(
    adaptive_avg_pool, "output_size"
)

adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _ADAPTIVE_MAX = _family(
    adaptive_max_pool, "output_size"
)
max_unpool1d, max_unpool2d, max_unpool3d = _UNPOOL = list(map(max_unpool, (1, 2, 3)))


class _Kernel(Module):
    """What convolutions and their transposes share."""

    _count: int  # of spatial dims

    def _sizes(self, what: str, sizes: Sizes) -> tuple[int, ...]:
        return per_axis(type(self).__name__, what, sizes, self._count)

    def _make_weights(self, rows: int, columns: int, bias: bool, *place: Any) -> None:
        if self.groups < 1 or rows % self.groups or columns % self.groups:
            raise ValueError(
                f"{type(self).__name__}: groups is {self.groups}, but must divide in_channels "
                f"({self.in_channels}) and out_channels ({self.out_channels})."
            )
        shape = (rows, columns // self.groups, *self.kernel_size)
        fan = math.prod(shape[1:])
        self.weight = uniform(shape, fan, *place)
        self.bias = uniform((self.out_channels,), fan, *place) if bias else None

    def extra_repr(self) -> str:
        usual = {"groups": 1, "padding_mode": "zeros", "dilation": (1,) * self._count}
        usual |= dict.fromkeys(["padding", "output_padding"], (0,) * self._count)
        names = [name for name in ["kernel_size", "stride", *reversed(usual)] if name in vars(self)]
        changed = [f"{n}={vars(self)[n]!r}" for n in names if vars(self)[n] != usual.get(n)]
        unbiased = ["bias=False"] if self.bias is None else []
        return ", ".join([str(self.in_channels), str(self.out_channels), *changed, *unbiased])


class _Conv(_Kernel):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        one_of(name, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._sizes("kernel_size", kernel_size)
        self.stride, self.dilation = (
            self._sizes("stride", stride),
            self._sizes("dilation", dilation),
        )
        self.padding = padding if isinstance(padding, str) else self._sizes("padding", padding)
        self.padding_mode = padding_mode
        if isinstance(padding, str):
            one_of(name, "a named padding", padding, ("same", "valid"))
            if padding == "same" and set(self.stride) != {1}:
                raise ValueError(f"{name}: padding='same' needs a stride of 1. Give the widths.")
        self._make_weights(out_channels, in_channels, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            if padding == "same":
                spans = [d * (k - 1) for k, d in zip(self.kernel_size, self.dilation, strict=True)]
            else:
                spans = [2 * width for width in padding]
            widths = [side for span in spans[::-1] for side in (span // 2, span - span // 2)]
            input, padding = pad(input, widths, self.padding_mode), 0
        return _CONV[self._count - 1](
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class _ConvTranspose(_Kernel):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        one_of(type(self).__name__, "padding_mode", padding_mode, ("zeros",))
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._sizes("kernel_size", kernel_size)
        self.stride, self.dilation = (
            self._sizes("stride", stride),
            self._sizes("dilation", dilation),
        )
        self.padding = self._sizes("padding", padding)
        self.output_padding = self._sizes("output_padding", output_padding)
        self._make_weights(in_channels, out_channels, bias, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` picks among the sizes that a stride makes possible."""
        extra, n = self.output_padding, self._count
        if output_size is not None:
            geometry = self.stride, self.padding, self.dilation, self.kernel_size
            rows = zip(input.shape[-n:], *geometry, strict=True)
            least = [int((size - 1) * s - 2 * p + d * (k - 1) + 1) for size, s, p, d, k in rows]
            wanted = self._sizes("output_size", tuple(output_size)[-n:])
            extra = tuple(size - low for size, low in zip(wanted, least, strict=True))
            if not all(0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
                raise ShapeError(
                    f"{type(self).__name__}: output_size is {wanted}, but must be at least {least} "
                    f"and exceed that by less than the stride {self.stride}."
                )
        return _CONV_TRANSPOSE[n - 1](
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )


class _MaxPool(Module):
    _count: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, stride or kernel_size
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return _MAX_POOL[self._count - 1](input, *geometry, self.return_indices)


class _AvgPool(Module):
    _count: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, stride or kernel_size
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return _AVG_POOL[self._count - 1](
            input, *geometry, self.count_include_pad, self.divisor_override
        )


class _AdaptiveAvgPool(Module):
    _count: int

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return _ADAPTIVE[self._count - 1](input, self.output_size)


class _AdaptiveMaxPool(Module):
    _count: int

    def __init__(
        self, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> None:
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Tensor:
        return _ADAPTIVE_MAX[self._count - 1](input, self.output_size, self.return_indices)


class _MaxUnpool(Module):
    _count: int

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding

    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding
        return _UNPOOL[self._count - 1](input, indices, *geometry, output_size)


class Conv1d(_Conv):
    """A convolution of `([batch,] channels, length)`."""

    _count = 1


class Conv2d(_Conv):
    """A convolution of `([batch,] channels, height, width)`."""

    _count = 2


class Conv3d(_Conv):
    """A convolution of `([batch,] channels, depth, height, width)`."""

    _count = 3


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution of `([batch,] channels, length)`."""

    _count = 1


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution of `([batch,] channels, height, width)`."""

    _count = 2


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution of `([batch,] channels, depth, height, width)`."""

    _count = 3


class MaxPool1d(_MaxPool):
    """The greatest of each window of `([batch,] channels, length)`."""

    _count = 1


class MaxPool2d(_MaxPool):
    """The greatest of each window of `([batch,] channels, height, width)`."""

    _count = 2


class MaxPool3d(_MaxPool):
    """The greatest of each window of `([batch,] channels, depth, height, width)`."""

    _count = 3


class AvgPool1d(_AvgPool):
    """The mean of each window of `([batch,] channels, length)`."""

    _count = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of `([batch,] channels, height, width)`."""

    _count = 2


class AvgPool3d(_AvgPool):
    """The mean of each window of `([batch,] channels, depth, height, width)`."""

    _count = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Means over a fixed number of windows of `([batch,] channels, length)`."""

    _count = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Means over a fixed number of windows of `([batch,] channels, height, width)`."""

    _count = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Means over a fixed number of windows of `([batch,] channels, depth, height, width)`."""

    _count = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Maxima over a fixed number of windows of `([batch,] channels, length)`."""

    _count = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Maxima over a fixed number of windows of `([batch,] channels, height, width)`."""

    _count = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Maxima over a fixed number of windows of `([batch,] channels, depth, height, width)`."""

    _count = 3


class MaxUnpool1d(_MaxUnpool):
    """Puts back the maxima that were pooled from `([batch,] channels, length)`."""

    _count = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts back the maxima that were pooled from `([batch,] channels, height, width)`."""

    _count = 2


class MaxUnpool3d(_MaxUnpool):
    """Puts back the maxima that were pooled from `([batch,] channels, depth, height, width)`."""

    _count = 3

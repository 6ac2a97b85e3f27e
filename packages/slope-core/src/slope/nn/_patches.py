"""Moving an image's pixels between its channels and its rows and columns."""

from __future__ import annotations

from functools import partial
from typing import Any

from slope._base.sizes import numel
from slope._operands.arguments import as_extent, as_int, per_axis, unpacked
from slope._operands.conversion import TensorLike, tensor_of, value_of, wrap
from slope._operands.override import overridable
from slope._primitives import windows
from slope._primitives.shape import padded
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._module import Module


def _image(op: str, input: TensorLike, factor: int) -> Tensor:
    x = tensor_of(op, input)
    if x.ndim < 3 or as_int(op, "the factor", factor) < 1:
        raise ShapeError(f"{op}: needs 3 dims and a positive factor, not {x.shape} and {factor}.")
    return x


@overridable
def pixel_shuffle(input: TensorLike, upscale_factor: int) -> Tensor:
    """Spread each run of `upscale_factor ** 2` channels over a square of pixels."""
    x, r = _image("pixel_shuffle", input, upscale_factor), upscale_factor
    *batch, channels, height, width = x.shape
    if channels % r**2:
        raise ShapeError(f"pixel_shuffle: the channels of {x.shape} do not divide by {r**2}.")
    x = x.unflatten(-3, (channels // r**2, r, r)).movedim((-4, -3), (-3, -1))
    return x.reshape(*batch, channels // r**2, height * r, width * r)


@overridable
def pixel_unshuffle(input: TensorLike, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = _image("pixel_unshuffle", input, downscale_factor), downscale_factor
    *batch, channels, height, width = x.shape
    if height % r or width % r:
        raise ShapeError(f"pixel_unshuffle: the last two sizes of {x.shape} do not divide by {r}.")
    x = x.reshape(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return x.flatten(-5, -3)


@overridable
def channel_shuffle(input: TensorLike, groups: int) -> Tensor:
    """Take the channels from each of `groups` runs in turn."""
    x = _image("channel_shuffle", input, groups)
    if x.shape[1] % groups:
        raise ShapeError(f"channel_shuffle: the channels of {x.shape} do not divide by {groups}.")
    return x.unflatten(1, (groups, x.shape[1] // groups)).transpose(1, 2).flatten(1, 2)


def _geometry(op: str, *given: Any) -> list[tuple[int, ...]]:
    pairs = zip(("kernel_size", "dilation", "padding", "stride"), given, strict=True)
    return [per_axis(op, what, sizes, 2) for what, sizes in pairs]


@overridable
def unfold(
    input: TensorLike, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """The patches that a convolution sees, as `([batch,] channels * kernel elements, patches)`."""
    x = value_of("unfold", input)
    if x.ndim not in (3, 4):
        raise ShapeError(f"unfold: needs ([batch,] channels, height, width), not {x.shape}.")
    kernel, gaps, widths, steps = _geometry("unfold", kernel_size, dilation, padding, stride)
    x = padded(x, [(width, width) for width in widths])
    for i in 1, 0:
        x = windows.unfold(x, axis=x.ndim - 2 + i, size=kernel[i], step=steps[i], dilation=gaps[i])
    return wrap(x).movedim((0, 1), (-4, -3)).flatten(-2).flatten(-4, -2)


@overridable
def fold(
    input: TensorLike,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor:
    """Add the patches of `unfold` back into an image."""
    patches = tensor_of("fold", input)
    kernel, gaps, widths, steps = _geometry("fold", kernel_size, dilation, padding, stride)
    sizes = [as_extent("fold", n) for n in unpacked([output_size])]
    lengths = [n + 2 * width for n, width in zip(sizes * (2 // len(sizes)), widths, strict=True)]
    counts = list(map(partial(windows.window_count, "fold"), lengths, kernel, steps, gaps))
    *_, rows, columns = (0, 0, *patches._value.shape)
    if patches.ndim not in (2, 3) or rows % numel(kernel) or columns != numel(counts):
        raise ShapeError(
            f"fold: shape {patches.shape} does not hold {counts[0]} by {counts[1]} patches of "
            f"{kernel}. It must be ([batch,] channels * kernel elements, patches)."
        )
    patches = patches.reshape(*patches.shape[:-2], rows // numel(kernel), *kernel, *counts)
    x = patches.movedim((-4, -3), (0, 1))._value
    for i in 0, 1:
        x = windows.fold(x, axis=x.ndim - 3 + i, length=lengths[i], step=steps[i], dilation=gaps[i])
    return wrap(padded(x, [(-width, -width) for width in widths]))


class PixelShuffle(Module):
    """`functional.pixel_shuffle` as a layer."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """`functional.pixel_unshuffle` as a layer."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)


class ChannelShuffle(Module):
    """`functional.channel_shuffle` as a layer."""

    def __init__(self, groups: int) -> None:
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return channel_shuffle(input, self.groups)


class Unfold(Module):
    """`functional.unfold` as a layer."""

    def __init__(
        self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
    ) -> None:
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """`functional.fold` as a layer."""

    def __init__(
        self,
        output_size: Any,
        kernel_size: Any,
        dilation: Any = 1,
        padding: Any = 0,
        stride: Any = 1,
    ) -> None:
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.dilation, self.padding, self.stride
        return fold(input, self.output_size, *geometry)

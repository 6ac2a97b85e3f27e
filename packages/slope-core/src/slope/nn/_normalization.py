"""Batch, layer, group and RMS normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slope._base import dtypes
from slope._base.sizes import Extent, may_equal, numel
from slope._boundary.state import Names
from slope._operands.arguments import as_extent, as_shape
from slope._operands.conversion import TensorLike, value_of, widened, wrap
from slope._operands.override import overridable
from slope._ops.creation import ones, zeros
from slope._ops.elementwise import gt, where
from slope._primitives.markers import refuse_equal
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._linear import parameter
from slope.nn._module import Module


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, with `axes` kept. Two passes avoid cancellation."""
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    return mean, (centred * centred).mean(axes, keepdim=True)


def _fitted(op: str, what: str, given: TensorLike, shape: Sequence[Any], like: Tensor) -> Tensor:
    tensor = wrap(value_of(op, given, like.dtype))
    if tensor.shape != tuple(shape):
        raise ShapeError(
            f"{op}: {what} has shape {tensor.shape}, but an input of shape {like.shape} needs "
            f"{tuple(shape)}. Change the layer's size, or move the input's channels."
        )
    return tensor


def _per_channel(op: str, what: str, given: TensorLike, x: Tensor) -> Tensor:
    return _fitted(op, what, given, x.shape[1:2], x).reshape(x.shape[1], *[1] * (x.ndim - 2))


def _channels(op: str, input: TensorLike) -> tuple[Tensor, dtypes.DType]:
    x, dtype = widened(op, input)
    if x.ndim < 2:
        raise ShapeError(f"{op}: the input must be (batch, channels, ...), not {x.shape}.")
    return x, dtype


def _values_per_channel(x: Tensor) -> Extent:
    return numel(as_extent("batch_norm", size) for size in (x.shape[0], *x.shape[2:]))


@overridable
def batch_statistics(input: TensorLike) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean and variance, and the unbiased variance as a constant.

    Those of an empty batch are 0, since NaN would reach the gradient of the weight.
    """
    x, _ = _channels("batch_norm", input)
    count = _values_per_channel(x)
    if may_equal(count, 1):
        message = (
            f"batch_norm: training needs more than one value per channel, but the input has shape "
            f"{x.shape}, with only one. Use a larger batch, or call .eval()."
        )
        refuse_equal(count, 1, ShapeError(message))
    mean, variance = (m.flatten() for m in _moments(x, (0, *range(2, x.ndim))))
    if may_equal(count, 0):
        mean, variance = (where(gt(count, 0), m, 0) for m in (mean, variance))
    total: Any = numel([x.shape[0], *x.shape[2:]])  # a size of `x.shape` divides into a float
    return mean, variance, variance.detach() * (total / (total - 1))


def _blended(running: Tensor, new: Tensor, momentum: Any, batch: Tensor) -> Tensor:
    """A running statistic after a batch. An empty batch leaves it as it was."""
    if running.shape != new.shape:
        raise ShapeError(
            f"batch_norm: the running statistics have shape {running.shape}, but the input has "
            f"{new.shape[0]} channels in dim 1. Change num_features, or move the channels."
        )
    blend: Tensor = running.to(new.dtype) * (1 - momentum) + new.detach() * momentum
    if may_equal(count := _values_per_channel(batch), 0):
        blend = where(gt(count, 0), blend, running)
    return blend.to(running.dtype)


@overridable
def batch_norm(
    input: TensorLike,
    running_mean: TensorLike,
    running_var: TensorLike,
    weight: TensorLike = None,
    bias: TensorLike = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel, in dim 1, by the running statistics or in training by the batch's.

    Training assigns into the running statistics, unless they are None. A transform does not allow
    that, so use the BatchNorm layers there.
    """
    op = "batch_norm"
    x, dtype = _channels(op, input)
    mean, variance = running_mean, running_var
    if training:
        mean, variance, unbiased = batch_statistics(x)
    elif mean is None or variance is None:
        raise ValueError(f"{op}: without running statistics, pass training=True.")
    scale = (_per_channel(op, "the variance", variance, x) + eps).rsqrt()
    scale = scale if weight is None else scale * _per_channel(op, "the weight", weight, x)
    out = (x - _per_channel(op, "the mean", mean, x)) * scale
    out = out if bias is None else out + _per_channel(op, "the bias", bias, x)
    if training and running_mean is not None:
        running_mean[...] = _blended(running_mean, mean, momentum, x)
    if training and running_var is not None:
        running_var[...] = _blended(running_var, unbiased, momentum, x)
    return out.to(dtype)


def _last_axes(op: str, x: Tensor, normalized_shape: Any) -> tuple[int, ...]:
    shape = as_shape(op, normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{op}: the input's shape {x.shape} must end in {shape}.")
    return tuple(range(x.ndim - len(shape), x.ndim))


@overridable
def layer_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike = None,
    bias: TensorLike = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the last dims, which have `normalized_shape`; then scale and shift."""
    op = "layer_norm"
    x, dtype = widened(op, input)
    axes = _last_axes(op, x, normalized_shape)
    mean, variance = _moments(x, axes)
    out = (x - mean) * (variance + eps).rsqrt()
    out = out if weight is None else out * _fitted(op, "the weight", weight, x.shape[axes[0] :], x)
    out = out if bias is None else out + _fitted(op, "the bias", bias, x.shape[axes[0] :], x)
    return out.to(dtype)


@overridable
def rms_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike = None,
    eps: float | None = None,
) -> Tensor:
    """Divide by the root mean square over the last dims; then scale.

    `eps` is by default the machine epsilon of the dtype that it computes in.
    """
    op = "rms_norm"
    x, dtype = widened(op, input)
    axes = _last_axes(op, x, normalized_shape)
    eps = 2.0 ** -dtypes.fraction_bits(x.dtype) if eps is None else eps
    out = x * ((x * x).mean(axes, keepdim=True) + eps).rsqrt()
    out = out if weight is None else out * _fitted(op, "the weight", weight, x.shape[axes[0] :], x)
    return out.to(dtype)


@overridable
def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike = None,
    bias: TensorLike = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each example's channels in `num_groups` groups; then scale and shift."""
    op = "group_norm"
    x, dtype = _channels(op, input)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(f"{op}: dim 1 of {x.shape} does not split into {num_groups} groups.")
    groups = x.unflatten(1, (num_groups, x.shape[1] // num_groups))
    mean, variance = _moments(groups, tuple(range(2, groups.ndim)))
    out = ((groups - mean) * (variance + eps).rsqrt()).reshape(x.shape)
    out = out if weight is None else out * _per_channel(op, "the weight", weight, x)
    out = out if bias is None else out + _per_channel(op, "the bias", bias, x)
    return out.to(dtype)


@overridable
def normalize(input: TensorLike, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    """`input` divided by its norm along `dim`, or by `eps` if that is greater."""
    x, dtype = widened("normalize", input)
    return (x / x.norm(p, dim, keepdim=True).clamp(min=eps)).to(dtype)


@overridable
def _instance_norm(
    op: str, input: TensorLike, weight: TensorLike, bias: TensorLike, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and the batch's mean of each instance's mean and unbiased variance."""
    x, dtype = _channels(op, input)
    message = f"{op}: each channel needs more than one value, but the shape is {x.shape}."
    refuse_equal(numel(x._value.shape[2:]), 1, ShapeError(message))
    mean, variance = _moments(x, tuple(range(2, x.ndim)))
    out = (x - mean) * (variance + eps).rsqrt()
    out = out if weight is None else out * _per_channel(op, "the weight", weight, x)
    out = out if bias is None else out + _per_channel(op, "the bias", bias, x)
    count: Any = numel(x.shape[2:])
    return out.to(dtype), mean.mean(0).flatten(), variance.mean(0).flatten() * (count / (count - 1))


@overridable
def instance_norm(
    input: TensorLike,
    running_mean: TensorLike = None,
    running_var: TensorLike = None,
    weight: TensorLike = None,
    bias: TensorLike = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each example. Running statistics are as in `batch_norm`."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    out, *statistics = _instance_norm("instance_norm", input, weight, bias, eps)
    for running, new in zip((running_mean, running_var), statistics, strict=True):
        if running is not None:
            running[...] = _blended(running, new, momentum, out)
    return out


@overridable
def local_response_norm(
    input: TensorLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` near channels."""
    x, dtype = _channels("local_response_norm", input)
    squares = x.square().movedim(1, -1).pad((size // 2, (size - 1) // 2))
    near = squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1) if x.shape[1] else x
    return (x / (k + alpha * near) ** beta).to(dtype)


class _ChannelNorm(Module):
    """The weights and the running statistics of a norm of each channel."""

    _optional = Names({"num_batches_tracked"})  # older checkpoints lack it

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = parameter(num_features, 1, device, dtype) if affine else None
        self.bias = parameter(num_features, 0, device, dtype) if affine and bias else None
        start = {
            "running_mean": zeros(num_features, dtype=dtype, device=device),
            "running_var": ones(num_features, dtype=dtype, device=device),
            "num_batches_tracked": zeros((), dtype=dtypes.int64, device=device),
        }
        for name, tensor in start.items():
            self.register_buffer(name, tensor if track_running_stats else None)


class _BatchNorm(_ChannelNorm):
    _ranks: tuple[int, ...]

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            raise ShapeError(
                f"{type(self).__name__}: the input must have {' or '.join(map(str, self._ranks))} "
                f"dims, starting with the batch and the channels, but has shape {input.shape}."
            )
        mean, variance = self.running_mean, self.running_var
        if self.training or mean is None:
            mean, variance, unbiased = batch_statistics(input)
        out = batch_norm(input, mean, variance, self.weight, self.bias, eps=self.eps)
        if self.training and self.track_running_stats:
            count = self.num_batches_tracked + 1
            momentum = 1 / count.to(mean.dtype) if self.momentum is None else self.momentum
            self.running_mean: Any = _blended(self.running_mean, mean, momentum, input)
            self.running_var: Any = _blended(self.running_var, unbiased, momentum, input)
            self.num_batches_tracked: Any = count
        return out


class BatchNorm1d(_BatchNorm):
    """Batch norm of `(batch, channels[, length])`. `momentum=None` averages all batches."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch norm of `(batch, channels, height, width)`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch norm of `(batch, channels, depth, height, width)`."""

    _ranks = (5,)


class _InstanceNorm(_ChannelNorm):
    _count: int  # of spatial dims

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *options, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == self._count + 1:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        if input.ndim != self._count + 2:
            raise ShapeError(
                f"{type(self).__name__}: the input must be ([batch,] channels) and {self._count} "
                f"more dim(s), not {input.shape}."
            )
        affine = self.weight, self.bias
        if self.track_running_stats and not self.training:
            return batch_norm(input, self.running_mean, self.running_var, *affine, eps=self.eps)
        out, mean, variance = _instance_norm(type(self).__name__, input, *affine, self.eps)
        if self.track_running_stats:
            self.running_mean: Any = _blended(self.running_mean, mean, self.momentum or 0, out)
            self.running_var: Any = _blended(self.running_var, variance, self.momentum or 0, out)
        return out


class InstanceNorm1d(_InstanceNorm):
    """Instance norm of `([batch,] channels, length)`."""

    _count = 1


class InstanceNorm2d(_InstanceNorm):
    """Instance norm of `([batch,] channels, height, width)`."""

    _count = 2


class InstanceNorm3d(_InstanceNorm):
    """Instance norm of `([batch,] channels, depth, height, width)`."""

    _count = 3


class LocalResponseNorm(Module):
    """`functional.local_response_norm` as a layer."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class LayerNorm(Module):
    """`functional.layer_norm`, with its weight and bias."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        shape: Any = as_shape("LayerNorm", normalized_shape)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.weight = parameter(shape, 1, device, dtype) if elementwise_affine else None
        self.bias = parameter(shape, 0, device, dtype) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`functional.rms_norm`, with its weight."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        shape: Any = as_shape("RMSNorm", normalized_shape)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.weight = parameter(shape, 1, device, dtype) if elementwise_affine else None

    def forward(self, input: Tensor) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """`functional.group_norm`, with a weight and a bias for each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_groups} groups do not divide {num_channels} channels."
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.weight = parameter(num_channels, 1, device, dtype) if affine else None
        self.bias = parameter(num_channels, 0, device, dtype) if affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

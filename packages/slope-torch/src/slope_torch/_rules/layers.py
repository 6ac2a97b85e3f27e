"""Products, convolutions, pooling, resampling and normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import slope
from slope import Tensor
from slope.nn import functional as F
from slope_torch._rules.table import Result, direct, pulled_back, rule, widened

direct("mm bmm", slope.matmul)
direct("linear", F.linear)


@rule("addmm baddbmm")
def _addmm(_: Result, bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    if a.dtype.kind != "f":
        beta, alpha = int(beta), int(alpha)
    product = widened(a) @ widened(b)
    product = product if alpha == 1 else product * alpha
    if beta == 0:  # even a NaN in the bias is ignored
        return product
    return product + (widened(bias) if beta == 1 else widened(bias) * beta)


def _spread(options: Sequence[Any], count: int) -> list[Any]:
    """In each list among the options, one size may stand for those of all dims."""
    return [x * count if isinstance(x, list) and len(x) == 1 else x for x in options]


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = _spread(geometry, weight.ndim - 2)
    if transposed:
        return slope.conv_transpose(x, weight, bias, stride, padding, extra, groups, dilation)
    return slope.conv(x, weight, bias, stride, padding, dilation, groups)


direct("convolution _convolution", _convolved, 9)


@rule("convolution_backward")
def _convolution_backward(
    _: Result, grad: Tensor, x: Tensor, weight: Tensor, *options: Any
) -> list[Tensor | None]:
    _, *geometry, wanted = options
    gradients: list[Callable[[], Tensor]] = [
        lambda: pulled_back(lambda x: _convolved(x, weight, None, *geometry), x, grad),
        lambda: pulled_back(lambda weight: _convolved(x, weight, None, *geometry), weight, grad),
        lambda: widened(grad).sum([0, *range(2, grad.ndim)]),
    ]
    return [compute() if on else None for compute, on in zip(gradients, wanted, strict=True)]


def _with_backward(name: str, forward: Callable[..., Tensor], form: str = "") -> None:
    """An op, and its `_backward`, which takes a gradient and then the same arguments."""
    direct(name, forward)
    direct(
        form or f"{name}_backward",
        lambda grad, x, *options: pulled_back(lambda x: forward(x, *options), x, grad),
    )


def _pooling(count: int) -> None:
    def average(x: Tensor, *options: Any) -> Tensor:
        x = x if x.dtype.kind == "f" else x.double()  # the mean of integers is then truncated
        return slope.avg_pool(x, *_spread(options, count))

    def scattered(grad: Tensor, x: Tensor, *options: Any) -> Tensor:
        places, zeros = options[-1].flatten(-count), slope.zeros_like(widened(x)).flatten(-count)
        return zeros.scatter_add(-1, places, widened(grad).flatten(-count))

    name = f"max_pool{count}d_with_indices"
    direct(name, lambda x, *options: slope.max_pool(x, *_spread((*options, True), count)))
    direct(f"{name}_backward adaptive_max_pool{count}d_backward", scattered)
    _with_backward(f"avg_pool{count}d", average)

    adaptive, largest = (getattr(F, f"adaptive_{kind}_pool{count}d") for kind in ("avg", "max"))
    direct(f"adaptive_max_pool{count}d", lambda x, size: largest(x, size, return_indices=True))
    direct(f"_adaptive_avg_pool{count}d", adaptive)
    direct(
        f"_adaptive_avg_pool{count}d_backward",
        lambda grad, x: pulled_back(lambda x: adaptive(x, grad.shape[-count:]), x, grad),
    )


def _padding(name: str, mode: str) -> None:
    _with_backward(name, lambda x, widths: slope.pad(x, widths, mode))


for _count in 2, 3:
    _pooling(_count)
for _count in 1, 2, 3:
    _padding(f"reflection_pad{_count}d", "reflect")
    _padding(f"replication_pad{_count}d", "replicate")


def _sampled(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return F.grid_sample(x, grid, modes[mode], paddings[padding], corners)


direct("grid_sampler_2d grid_sampler_3d", _sampled)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def _sampled_backward(_: Result, grad: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
    return slope.vjp(lambda x, grid: _sampled(x, grid, *options[:3]), x, grid)[1](grad)


@rule("native_layer_norm")
def _layer_norm(
    _: Result, x: Tensor, shape: Sequence[Any], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    x, dims = widened(x), list(range(-len(shape), 0))
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    scale = ((centred * centred).mean(dims, keepdim=True) + eps).rsqrt()
    out = centred * scale if weight is None else centred * scale * widened(weight)
    return out if bias is None else out + widened(bias), mean, scale


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(_: Result, grad: Tensor, *saved: Any) -> tuple[Tensor, Tensor]:
    (direction, gain, norms), kept = map(widened, saved[:3]), saved[3] % grad.ndim
    others = [dim for dim in range(grad.ndim) if dim != kept]
    along = widened(grad) * direction / norms
    along = along.sum(others, keepdim=True) if others else along
    return gain / norms * (widened(grad) - direction * along / norms), along

"""Activation functions and their layers. `inplace` is accepted and ignored: use the result."""

from __future__ import annotations

import math
from typing import Any

from slope._operands.arguments import one_of
from slope._operands.conversion import TensorLike, value_of, wrap
from slope._operands.override import overridable
from slope._ops import elementwise, reductions
from slope._ops.creation import full
from slope._ops.elementwise import logaddexp, where
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._module import Module
from slope.nn._precision import widened


@overridable
def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return elementwise.relu(input)


@overridable
def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    x, dtype = widened("leaky_relu", input)
    return where(x > 0, x, x * negative_slope).to(dtype)


@overridable
def prelu(input: TensorLike, weight: TensorLike) -> Tensor:
    """`leaky_relu` with one learned slope, or with one for each channel in dim 1."""
    x, slopes = wrap(value_of("prelu", input)), wrap(value_of("prelu", weight))
    if slopes.numel() != 1 and slopes.shape != x.shape[1:2]:
        raise ShapeError(f"prelu: slopes of shape {slopes.shape} do not fit dim 1 of {x.shape}.")
    shape = () if slopes.numel() == 1 else (-1, *[1] * (x.ndim - 2))
    return where(x > 0, x, x * slopes.reshape(shape))


@overridable
def hardtanh(
    input: TensorLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`x` limited to a range. At a bound the gradient is 0."""
    if isinstance(crossed := min_val > max_val, bool) and crossed:  # unless they are traced
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}.")
    x = wrap(value_of("hardtanh", input))
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


@overridable
def relu6(input: TensorLike, inplace: bool = False) -> Tensor:
    """`x` limited to the range from 0 to 6."""
    return hardtanh(input, 0, 6)


@overridable
def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor:
    """`relu6(x + 3) / 6`."""
    x, dtype = widened("hardsigmoid", input)
    return (relu6(x + 3) / 6).to(dtype)


@overridable
def hardswish(input: TensorLike, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    x, dtype = widened("hardswish", input)
    return (x * hardsigmoid(x)).to(dtype)


def _exponential(op: str, input: TensorLike, alpha: float, scale: float, width: float) -> Tensor:
    x, dtype = widened(op, input)
    # The inner `where` keeps a large x from overflowing, which would make its gradient NaN.
    return (where(x > 0, x, alpha * (where(x > 0, 0, x) / width).expm1()) * scale).to(dtype)


@overridable
def elu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _exponential("elu", input, alpha, 1, 1)


@overridable
def celu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    return _exponential("celu", input, alpha, 1, alpha)


@overridable
def selu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`elu`, with the constants that keep activations normalised."""
    return _exponential("selu", input, 1.6732632423543772, 1.0507009873554805, 1)


@overridable
def gelu(input: TensorLike, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`, or with "tanh", an estimate of that."""
    one_of("gelu", "approximate", approximate, ("none", "tanh"))
    x, dtype = widened("gelu", input)
    if approximate == "tanh":
        curve = (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).tanh()
    else:
        curve = (x * math.sqrt(0.5)).erf()
    return (0.5 * x * (1 + curve)).to(dtype)


@overridable
def silu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    x, dtype = widened("silu", input)
    return (x * x.sigmoid()).to(dtype)


@overridable
def softplus(input: TensorLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` is above the threshold."""
    x, dtype = widened("softplus", input)
    return where(x * beta > threshold, x, logaddexp(0, x * beta) / beta).to(dtype)


@overridable
def mish(input: TensorLike, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    x, dtype = widened("mish", input)
    return (x * logaddexp(0, x).tanh()).to(dtype)


@overridable
def softsign(input: TensorLike) -> Tensor:
    """`x / (1 + |x|)`."""
    x, dtype = widened("softsign", input)
    return (x / (1 + x.abs())).to(dtype)


@overridable
def logsigmoid(input: TensorLike) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return -logaddexp(0, -wrap(value_of("logsigmoid", input)))


@overridable
def glu(input: TensorLike, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second."""
    x = wrap(value_of("glu", input))
    if x.size(dim) % 2:
        raise ShapeError(f"glu: dim {dim} of shape {x.shape} must have an even size.")
    half = x.size(dim) // 2
    return x.narrow(dim, 0, half) * x.narrow(dim, half, half).sigmoid()


class _Activation(Module):
    """A layer whose only argument is `inplace`."""

    def __init__(self, inplace: bool = False) -> None:
        pass


class ReLU(_Activation):
    """`functional.relu` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return relu(input)


class ReLU6(_Activation):
    """`functional.relu6` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return relu6(input)


class SELU(_Activation):
    """`functional.selu` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return selu(input)


class SiLU(_Activation):
    """`functional.silu` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return silu(input)


class Mish(_Activation):
    """`functional.mish` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return mish(input)


class Hardsigmoid(_Activation):
    """`functional.hardsigmoid` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return hardsigmoid(input)


class Hardswish(_Activation):
    """`functional.hardswish` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return hardswish(input)


class Sigmoid(Module):
    """`functional.sigmoid` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return elementwise.sigmoid(input)


class Tanh(Module):
    """`functional.tanh` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return elementwise.tanh(input)


class LogSigmoid(Module):
    """`functional.logsigmoid` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return logsigmoid(input)


class Softsign(Module):
    """`functional.softsign` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return softsign(input)


class LeakyReLU(Module):
    """`functional.leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return leaky_relu(input, self.negative_slope)


class ELU(Module):
    """`functional.elu` as a layer."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return elu(input, self.alpha)


class CELU(Module):
    """`functional.celu` as a layer."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return celu(input, self.alpha)


class Hardtanh(Module):
    """`functional.hardtanh` as a layer."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val)


class GELU(Module):
    """`functional.gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return gelu(input, self.approximate)


class Softplus(Module):
    """`functional.softplus` as a layer."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return softplus(input, self.beta, self.threshold)


class GLU(Module):
    """`functional.glu` as a layer."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return glu(input, self.dim)


class Softmax(Module):
    """`functional.softmax` as a layer."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return reductions.softmax(input, self.dim)


class LogSoftmax(Module):
    """`functional.log_softmax` as a layer."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return reductions.log_softmax(input, self.dim)


class PReLU(Module):
    """`functional.prelu`, with the slopes as its weight."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_parameters = num_parameters
        self.weight = full((num_parameters,), float(init), dtype=dtype, device=device)

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)

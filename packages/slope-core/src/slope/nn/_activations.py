"""Activation functions and their layers. `inplace` changes nothing in place: use the result."""

from __future__ import annotations

import math
from typing import Any

from slope._operands.arguments import one_of
from slope._operands.autocasting import in_low_precision
from slope._operands.conversion import TensorLike, promoted, tensor_of, value_of, widened, wrap
from slope._operands.override import overridable
from slope._ops import elementwise, reductions
from slope._ops.elementwise import logaddexp, where
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._in_place import require_use
from slope.nn._linear import parameter
from slope.nn._module import Module


@overridable
def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    require_use("relu", inplace)
    return elementwise.relu(input)


@overridable
def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    require_use("leaky_relu", inplace)
    x, dtype = widened("leaky_relu", input)
    return where(x > 0, x, x * negative_slope).to(dtype)


@overridable
@in_low_precision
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
    require_use("hardtanh", inplace)
    if isinstance(crossed := min_val > max_val, bool) and crossed:  # unless they are traced
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}.")
    x = wrap(value_of("hardtanh", input))
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


@overridable
def relu6(input: TensorLike, inplace: bool = False) -> Tensor:
    """`x` limited to the range from 0 to 6."""
    require_use("relu6", inplace)
    return hardtanh(input, 0, 6)


@overridable
def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor:
    """`relu6(x + 3) / 6`."""
    require_use("hardsigmoid", inplace)
    x, dtype = widened("hardsigmoid", input)
    return (relu6(x + 3) / 6).to(dtype)


@overridable
def hardswish(input: TensorLike, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    require_use("hardswish", inplace)
    x, dtype = widened("hardswish", input)
    return (x * hardsigmoid(x)).to(dtype)


def _exponential(op: str, input: TensorLike, alpha: float, scale: float, width: float) -> Tensor:
    x, dtype = widened(op, input)
    # The inner `where` keeps a large x from overflowing, which would make its gradient NaN.
    return (where(x > 0, x, alpha * (where(x > 0, 0, x) / width).expm1()) * scale).to(dtype)


@overridable
def elu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    require_use("elu", inplace)
    return _exponential("elu", input, alpha, 1, 1)


@overridable
def celu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    require_use("celu", inplace)
    return _exponential("celu", input, alpha, 1, alpha)


@overridable
def selu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`elu`, with the constants that keep activations normalised."""
    require_use("selu", inplace)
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
    require_use("silu", inplace)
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
    require_use("mish", inplace)
    x, dtype = widened("mish", input)
    return (x * logaddexp(0, x).tanh()).to(dtype)


@overridable
def softsign(input: TensorLike) -> Tensor:
    """`x / (1 + |x|)`."""
    x, dtype = widened("softsign", wrap(promoted("softsign", input, at_least="f")[0]))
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


@overridable
def threshold(input: TensorLike, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` where it is above the threshold, and `value` elsewhere."""
    require_use("threshold", inplace)
    x = tensor_of("threshold", input)
    return x.masked_fill(x <= x.new_tensor(threshold), value)


@overridable
def hardshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    """`x`, but 0 where its size is at most `lambd`."""
    x = tensor_of("hardshrink", input)
    return where(x.abs() <= lambd, 0, x)


@overridable
def softshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    """`x`, moved towards 0 by up to `lambd`."""
    x, dtype = widened("softshrink", input)
    return where(x.abs() <= lambd, 0, x - x.sign() * lambd).to(dtype)


@overridable
def tanhshrink(input: TensorLike) -> Tensor:
    """`x - tanh(x)`."""
    x = tensor_of("tanhshrink", input)
    return x - x.tanh()


@overridable
def rrelu(
    input: TensorLike,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with the mean of two slopes, or in training, with random ones between them."""
    require_use("rrelu", inplace)
    x, dtype = widened("rrelu", input)
    slopes = x.rand_like() * (upper - lower) + lower if training else (lower + upper) / 2
    return where(x > 0, x, x * slopes).to(dtype)


@overridable
def softmin(input: TensorLike, dim: int, dtype: Any = None) -> Tensor:
    """`softmax(-x)`."""
    return (-tensor_of("softmin", input).to(dtype=dtype)).softmax(dim)


@overridable
def gumbel_softmax(
    logits: TensorLike, tau: float = 1, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """A smooth draw of one class. With `hard` it is one-hot, and has the smooth one's gradient."""
    x, dtype = widened("gumbel_softmax", logits)
    soft = ((x - x.zeros_like().exponential_().log()) / tau).softmax(dim)
    if hard:
        chosen = soft.zeros_like().scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
        soft = chosen + (soft - soft.detach())
    out: Tensor = soft.to(dtype)
    return out


class _Activation(Module):
    """A layer that takes `inplace`."""

    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        self._override("inplace", inplace)


class ReLU(_Activation):
    """`functional.relu` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)


class ReLU6(_Activation):
    """`functional.relu6` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return relu6(input, self.inplace)


class SELU(_Activation):
    """`functional.selu` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return selu(input, self.inplace)


class SiLU(_Activation):
    """`functional.silu` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return silu(input, self.inplace)


class Mish(_Activation):
    """`functional.mish` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return mish(input, self.inplace)


class Hardsigmoid(_Activation):
    """`functional.hardsigmoid` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return hardsigmoid(input, self.inplace)


class Hardswish(_Activation):
    """`functional.hardswish` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return hardswish(input, self.inplace)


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


class LeakyReLU(_Activation):
    """`functional.leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return leaky_relu(input, self.negative_slope, self.inplace)


class ELU(_Activation):
    """`functional.elu` as a layer."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return elu(input, self.alpha, self.inplace)


class CELU(_Activation):
    """`functional.celu` as a layer."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return celu(input, self.alpha, self.inplace)


class Hardtanh(_Activation):
    """`functional.hardtanh` as a layer."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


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
        self.weight = parameter((num_parameters,), init, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)


class Threshold(_Activation):
    """`functional.threshold` as a layer."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return threshold(input, self.threshold, self.value, self.inplace)


class RReLU(_Activation):
    """`functional.rrelu` as a layer."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Hardshrink(Module):
    """`functional.hardshrink` as a layer."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return hardshrink(input, self.lambd)


class Softshrink(Module):
    """`functional.softshrink` as a layer."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return softshrink(input, self.lambd)


class Tanhshrink(Module):
    """`functional.tanhshrink` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return tanhshrink(input)


class Softmin(Module):
    """`functional.softmin` as a layer."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return softmin(input, self.dim)

"""Initialisers, as in `torch.nn.init`. Each changes its tensor in place and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from slope._operands.arguments import one_of
from slope._operands.conversion import value_of
from slope._ops.creation import full
from slope._ops.random import rand_like, randn_like
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._state_dict import repoint

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "skip",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_skipping = ContextVar("slope_skip_init", default=False)
_GAINS = {
    **dict.fromkeys(["linear", "sigmoid"], 1.0),
    **{f"conv{kind}{n}d": 1.0 for kind in ("", "_transpose") for n in (1, 2, 3)},
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


@contextmanager
def skip() -> Iterator[None]:
    """A block for building a model whose weights will be loaded.

    In it, weights that would be random are NaN instead, and take neither time nor memory.
    """
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def _drawn(op: str, tensor: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    if _skipping.get():
        return constant_(tensor, math.nan)
    repoint(op, tensor, value_of(op, draw()))
    return tensor


def constant_(tensor: Tensor, val: Any) -> Tensor:
    """Fill with one value."""
    repoint("constant_", tensor, value_of("constant_", full(tensor.shape, val, dtype=tensor.dtype)))
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draw uniformly from `a` to `b`."""
    return _drawn("uniform_", tensor, lambda: rand_like(tensor) * (b - a) + a)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draw from a normal distribution."""
    return _drawn("normal_", tensor, lambda: randn_like(tensor) * std + mean)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through that function."""
    one_of("calculate_gain", "nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"])
    slope = 0.01 if param is None else param
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + slope**2))


def _fans(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ShapeError(
            f"a tensor of shape {tensor.shape} has no fan-in. Use uniform_ or normal_ for a bias."
        )
    outputs, inputs, *kernel = map(int, tensor.shape)
    return max(inputs * math.prod(kernel), 1), max(outputs * math.prod(kernel), 1)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    one_of("Kaiming initialisation", "mode", mode, ("fan_in", "fan_out"))
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode == "fan_out"])


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Draw uniformly, with a standard deviation of `gain / sqrt(fan)`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Draw normally, with a standard deviation of `gain / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Draw uniformly, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = gain * math.sqrt(6 / sum(_fans(tensor)))
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Draw normally, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_fans(tensor))))

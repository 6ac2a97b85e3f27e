"""Initialisers, as in `torch.nn.init`. Each changes its tensor in place and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from slope._base.dtypes import float32, float64
from slope._base.values import CPU
from slope._operands.arguments import one_of
from slope._operands.autocasting import in_own_precision
from slope._operands.conversion import value_of
from slope._ops.creation import eye, full, zeros
from slope._ops.random import Source, rand_like, randn, randn_like
from slope._ops.shape import cat
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._state_dict import repoint

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "skip",
    "sparse_",
    "trunc_normal_",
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


def is_skipped(matrix: Tensor) -> bool:
    """Whether this is a `skip` block, and the matrix is as one of those leaves it."""
    return _skipping.get() and bool(matrix[0].isnan().all())


def _set(op: str, tensor: Tensor, new: Tensor) -> Tensor:
    repoint(op, tensor, value_of(op, new, tensor.dtype), in_place=True)
    return tensor


def _require_dims(op: str, tensor: Tensor, least: int, most: float) -> None:
    if not least <= tensor.ndim <= most:
        count = least if least == most else f"at least {least}"
        raise ShapeError(f"{op}: needs {count} dims, but the shape is {tensor.shape}.")


def _drawn(op: str, tensor: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    return constant_(tensor, math.nan) if _skipping.get() else _set(op, tensor, draw())


def constant_(tensor: Tensor, val: Any) -> Tensor:
    """Fill with one value."""
    return _set("constant_", tensor, full(tensor.shape, val, dtype=tensor.dtype))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Source | None = None
) -> Tensor:
    """Draw uniformly from `a` to `b`."""
    return _drawn("uniform_", tensor, lambda: rand_like(tensor, generator=generator) * (b - a) + a)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Source | None = None
) -> Tensor:
    """Draw from a normal distribution."""
    return _drawn("normal_", tensor, lambda: randn_like(tensor, generator=generator) * std + mean)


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
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source | None = None,
) -> Tensor:
    """Draw uniformly, with a standard deviation of `gain / sqrt(fan)`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source | None = None,
) -> Tensor:
    """Draw normally, with a standard deviation of `gain / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Source | None = None) -> Tensor:
    """Draw uniformly, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = gain * math.sqrt(6 / sum(_fans(tensor)))
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Source | None = None) -> Tensor:
    """Draw normally, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_fans(tensor))), generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Source | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies from `a` to `b`."""
    if not (a <= b and std >= 0):
        raise ValueError(f"trunc_normal_: needs a <= b and std >= 0, not {a}, {b} and {std}.")
    low, high = (math.erf((x - mean) / (std * math.sqrt(2))) for x in (a, b)) if std else (-1, 1)

    def draw() -> Tensor:
        if high - low == 2:  # the limits lie beyond any draw
            return (randn_like(tensor, generator=generator) * std + mean).clamp(a, b)
        shares = (
            rand_like(tensor, dtype=float64, device=CPU, generator=generator) * (high - low) + low
        )
        return (shares.erfinv() * (std * math.sqrt(2)) + mean).clamp(a, b)

    return _drawn("trunc_normal_", tensor, draw)


def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix the identity."""
    _require_dims("eye_", tensor, 2, 2)
    return _set("eye_", tensor, eye(*tensor.shape))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make a convolution's weights pass on as many channels of each group as they can."""
    _require_dims("dirac_", tensor, 3, math.inf)
    outputs, inputs, *kernel = tensor.shape
    if groups < 1 or outputs % groups:
        raise ShapeError(f"dirac_: {outputs} output channels do not divide into {groups} groups.")
    centre = ..., *(size // 2 for size in kernel)
    identity = eye(outputs // groups, inputs).repeat(groups, 1)
    return _set("dirac_", tensor, zeros(tensor.shape).at[centre].set(identity))


@in_own_precision
def _orthonormal(rows: Tensor) -> Tensor:
    """Gram-Schmidt, by halves so that most of the work is in large products."""
    if len(rows) <= 1:
        return rows / rows.norm()
    first, rest = _orthonormal(rows[: len(rows) // 2]), rows[len(rows) // 2 :]
    for _ in range(2):  # the second pass removes what rounding left
        rest = rest - rest @ first.T @ first
    return cat([first, _orthonormal(rest)])


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Source | None = None) -> Tensor:
    """Draw orthonormal rows, or if there are too many, columns. Later dims count as one."""
    _require_dims("orthogonal_", tensor, 2, math.inf)

    def draw() -> Tensor:
        shape = tensor.shape[0], math.prod(tensor.shape[1:])
        rows = _orthonormal(randn(sorted(shape), dtype=float64, generator=generator)) * gain
        return (rows.T if shape[0] > shape[1] else rows).reshape(tensor.shape)

    return _drawn("orthogonal_", tensor, draw)


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Source | None = None
) -> Tensor:
    """Draw a matrix normally, but for a random share of each column, which is zero."""
    _require_dims("sparse_", tensor, 2, 2)

    def draw() -> Tensor:
        dropped = rand_like(tensor, dtype=float32, generator=generator).argsort(0) < math.ceil(
            sparsity * len(tensor)
        )
        return (randn_like(tensor, generator=generator) * std).masked_fill(dropped, 0)

    return _drawn("sparse_", tensor, draw)

"""Dropout."""

from __future__ import annotations

from slope._operands.conversion import TensorLike, value_of, widened, wrap
from slope._operands.override import overridable
from slope._ops.elementwise import where
from slope._ops.random import rand
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._in_place import require_use
from slope.nn._module import Module

_LEAST_SELU = -1.7580993408473766


def probability(op: str, p: float) -> float:
    """`p`, having checked it unless it is traced."""
    if not isinstance(p, Tensor) and not 0 <= p <= 1:
        raise ValueError(f"{op}: the probability must lie from 0 to 1, not {p}.")
    return p


def _dropped(
    op: str, input: TensorLike, p: float, training: bool, inplace: bool, shared: int
) -> Tensor:
    """Dropout with one draw for all of the last `shared` dims."""
    require_use(op, inplace)
    probability(op, p)
    if not training or (not isinstance(p, Tensor) and p == 0):
        return wrap(value_of(op, input))
    x, dtype = widened(op, input)
    kept = rand(*x.shape[: x.ndim - shared], *[1] * shared, device=x.device) >= p
    return where(kept, x * (1 / (1 - p + (p == 1))), 0).to(dtype)


@overridable
def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""
    return _dropped("dropout", input, p, training, inplace, 0)


@overridable
def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(batch, channels, height, width)`."""
    if len(shape := value_of("dropout2d", input).shape) != 4:
        raise ShapeError(f"dropout2d: needs (batch, channels, height, width), not {shape}.")
    return _dropped("dropout2d", input, p, training, inplace, 2)


def _channel_dropout(
    op: str, input: TensorLike, p: float, training: bool, inplace: bool, count: int
) -> Tensor:
    if len(shape := value_of(op, input).shape) not in (count + 1, count + 2):
        raise ShapeError(f"{op}: needs ([batch,] channels) and {count} more dim(s), not {shape}.")
    return _dropped(op, input, p, training, inplace, count)


@overridable
def dropout1d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `([batch,] channels, length)`."""
    return _channel_dropout("dropout1d", input, p, training, inplace, 1)


@overridable
def dropout3d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `([batch,] channels, depth, height, width)`."""
    return _channel_dropout("dropout3d", input, p, training, inplace, 3)


@overridable
def alpha_dropout(
    input: TensorLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout to the least value of `selu`, which keeps a mean of 0 and a variance of 1."""
    require_use("alpha_dropout", inplace)
    if not training or (not isinstance(probability("alpha_dropout", p), Tensor) and p == 0):
        return wrap(value_of("alpha_dropout", input))
    x, dtype = widened("alpha_dropout", input)
    scale: float = ((1 - p + (p == 1)) * (1 + p * _LEAST_SELU**2)) ** -0.5
    return (scale * (where(x.rand_like() >= p, x, _LEAST_SELU) - p * _LEAST_SELU)).to(dtype)


class Dropout(Module):
    """`functional.dropout` while the module is training."""

    inplace = False

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = probability(type(self).__name__, p)
        self._override("inplace", inplace)

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    """`functional.dropout2d` while the module is training."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout1d(Dropout):
    """`functional.dropout1d` while the module is training."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout3d(Dropout):
    """`functional.dropout3d` while the module is training."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(Dropout):
    """`functional.alpha_dropout` while the module is training."""

    def forward(self, input: Tensor) -> Tensor:
        return alpha_dropout(input, self.p, self.training, self.inplace)

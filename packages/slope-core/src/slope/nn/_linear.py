"""Linear maps, and the layers that only reshape."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

from slope._base.sizes import Shape
from slope._operands.autocasting import in_low_precision, in_own_precision
from slope._operands.conversion import TensorLike, promoted, wrap
from slope._operands.override import overridable
from slope._ops.creation import full
from slope._ops.products import einsum
from slope._ops.shape import flatten, unflatten
from slope._primitives.products import dot_general
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn import init
from slope.nn._module import Module
from slope.nn._parameter import Parameter


def parameter(shape: Any, fill: float, device: str | None, dtype: Any) -> Tensor:
    """A new parameter that holds one value."""
    made: Any = Parameter(full(shape, float(fill), dtype=dtype, device=device))
    return made  # type: ignore[no-any-return]


def uniform(shape: Sequence[int], fan: int, device: str | None, dtype: Any) -> Tensor:
    """PyTorch's usual initial weights: uniform within `1 / sqrt(fan)` of 0."""
    bound = 1 / math.sqrt(fan) if fan > 0 else 0.0
    return init.uniform_(parameter(shape, 0, device, dtype), -bound, bound)


def require_fit(input: Shape, weight: Shape) -> None:
    """Raise unless `linear` can take these shapes."""
    if not input or len(weight) not in (1, 2) or input[-1] != weight[-1]:
        raise ShapeError(
            f"linear: an input of shape {input} does not fit weights of shape {weight}. Its "
            "last dim must equal in_features; flatten it, or change the layer."
        )


@overridable
@in_low_precision
def linear(input: TensorLike, weight: TensorLike, bias: TensorLike = None) -> Tensor:
    """`input @ weight.T + bias`."""
    x, w = promoted("linear", input, weight)
    require_fit(x.shape, w.shape)
    out = wrap(dot_general(x, w, contract=((x.ndim - 1,), (w.ndim - 1,)), batch=((), ())))
    return out if bias is None else out + bias


class Linear(Module):
    """`x @ weight.T + bias`, over the last dim."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform((out_features, in_features), in_features, device, dtype)
        self.bias = uniform((out_features,), in_features, device, dtype) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


@overridable
@in_own_precision
def bilinear(
    input1: TensorLike, input2: TensorLike, weight: TensorLike, bias: TensorLike = None
) -> Tensor:
    """For each matrix in `weight`, `input1 @ matrix @ input2` over their last dims, plus `bias`."""
    out = einsum("...i,oij,...j->...o", input1, weight, input2)
    return out if bias is None else out + bias


class Bilinear(Module):
    """`functional.bilinear`, with its weight and bias."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = uniform(
            (out_features, in1_features, in2_features), in1_features, device, dtype
        )
        self.bias = uniform((out_features,), in1_features, device, dtype) if bias else None

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)


class Identity(Module):
    """Returns its input. It accepts any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges a run of dims, by default all but the first."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return flatten(input, self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits one dim into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return unflatten(input, self.dim, self.unflattened_size)


def __getattr__(name: str) -> Any:
    """Pickles of Slope 0.1 look here for these layers, and for their functions."""
    if name.lower() in ("dropout", "dropout2d", "embedding"):
        return getattr(sys.modules[f"slope.nn._{name.lower().removesuffix('2d')}"], name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

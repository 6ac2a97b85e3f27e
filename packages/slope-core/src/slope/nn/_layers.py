"""Layers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from slope._ops.random import rand
from slope._tensor.tensor import Tensor
from slope.nn import functional
from slope.nn._module import Module


class Linear(Module):
    """`x @ weight.T + bias`. Both start uniform within `1 / sqrt(in_features)` of 0."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        bound = 1 / math.sqrt(in_features) if in_features > 0 else 0.0

        def uniform(*shape: int) -> Tensor:
            return (rand(shape, dtype=dtype, device=device) * 2 - 1) * bound

        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform(out_features, in_features)
        self.bias = uniform(out_features) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer to the last dim."""
        return functional.linear(input, self.weight, self.bias)


class ReLU(Module):
    """`max(x, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        """Apply the function."""
        return functional.relu(input)


class Sequential(Module):
    """Modules applied one after another. They are its fields "0", "1" and so on."""

    def __init__(self, *modules: Any) -> None:
        for position, module in enumerate(modules):
            if not callable(module):
                raise TypeError(
                    f"Sequential: argument {position} is a {type(module).__name__}, not a module. "
                    "Pass a list as Sequential(*layers)."
                )
            setattr(self, str(position), module)

    def __iter__(self) -> Iterator[Any]:
        return (field for name, field in self.__dict__.items() if name.isdigit())

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, index: int | slice) -> Any:
        chosen = list(iter(self))[index]
        return Sequential(*chosen) if isinstance(index, slice) else chosen

    def forward(self, input: Any) -> Any:
        """Apply each module in turn."""
        for module in self:
            input = module(input)
        return input


class CrossEntropyLoss(Module):
    """`functional.cross_entropy` as a module."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss of logits against class indices."""
        return functional.cross_entropy(input, target, reduction=self.reduction)

"""Parametrizations that are ready to use."""

from __future__ import annotations

from slope.nn.utils._weight_norm import M, WeightNorm
from slope.nn.utils.parametrize import register_parametrization

__all__ = ["weight_norm"]


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the size and the direction of each slice of a weight along `dim` apart."""
    return register_parametrization(module, name, WeightNorm(dim))

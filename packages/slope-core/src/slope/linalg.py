"""Linear algebra, under the names of `torch.linalg`."""

from __future__ import annotations

from typing import Any

from slope._operands.conversion import TensorLike
from slope._ops import reductions
from slope._tensor.tensor import Tensor

__all__ = ["vector_norm"]


def vector_norm(
    x: TensorLike, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm over `dim`, or of all elements."""
    return reductions.norm(x, ord, dim, keepdim, dtype=dtype)

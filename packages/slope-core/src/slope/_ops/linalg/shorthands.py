"""What PyTorch also has outside `linalg`, under other names."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from slope._operands.conversion import TensorLike
from slope._ops.elementwise import where
from slope._ops.linalg.operands import matrix_op
from slope._ops.linalg.solving import inverted, slogdet
from slope._ops.linalg.spectra import pinv

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


@matrix_op
def inverse(input: TensorLike) -> Tensor:
    """`linalg.inv`."""
    return inverted("inverse", input, checked=True).inverse


@matrix_op
def pinverse(input: TensorLike, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a tolerance that does not depend on the dtype."""
    return pinv(input, rcond)


@matrix_op
def logdet(input: TensorLike) -> Tensor:
    """The logarithm of the determinant, which is NaN if that is real and negative."""
    sign, size = slogdet(input)
    return size + sign.log() if sign.dtype.is_complex else where(sign < 0, math.nan, size)

"""Half-precision layers compute in float32 and round once, as PyTorch's do."""

from __future__ import annotations

from slope._base import dtypes
from slope._operands.conversion import TensorLike, value_of, wrap
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError


def widened(op: str, input: TensorLike) -> tuple[Tensor, dtypes.DType]:
    """A floating-point input in at least float32, and the dtype that it had."""
    x = wrap(value_of(op, input))
    if x.dtype.kind != "f":
        raise DTypeError(f"{op}: the input must be floating point, not {x.dtype}. Use .float().")
    return x.to(dtypes.promote_types(x.dtype, dtypes.float32)), x.dtype

"""Tensors and dtypes, from one library to the other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import slope
from slope import extend

_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES: dict[torch.dtype, slope.DType] = {
    getattr(torch, name): getattr(slope, name) for name in _NAMES.split()
}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


def obstacle(x: torch.Tensor) -> str | None:
    """What keeps a tensor out of a compiled function, if anything does."""
    if x.dtype not in DTYPES:
        return f"of {x.dtype}"
    if x.device.type != "cpu":
        return f"on {x.device.type}"
    if x.layout is not torch.strided:
        return f"of {x.layout}"
    return "of a negated view" if x.is_neg() else None


def borrowed(x: torch.Tensor, shape: Sequence[int]) -> slope.Tensor:
    """The memory of a contiguous tensor, which the caller keeps alive."""
    return extend.borrow(x.data_ptr(), shape, DTYPES[x.dtype])


def to_torch(x: slope.Tensor) -> torch.Tensor:
    """A result as a contiguous tensor that shares memory with no other."""
    if 0 in x.shape:  # NumPy would give it strides of 0
        return torch.empty(x.shape, dtype=TORCH_DTYPES[x.dtype])
    is_bfloat16, array = x.dtype is slope.bfloat16, extend.surrender(x)
    if is_bfloat16:  # NumPy has no such dtype of its own
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_slope(x: torch.Tensor) -> slope.Tensor:
    """A copy."""
    return slope.from_dlpack(x.detach().cpu().resolve_neg())


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Those among a node's results."""
    items = value if isinstance(value, list | tuple) else [value]
    return [x for x in items if isinstance(x, torch.Tensor)]

"""How a PyTorch tensor's elements lie in memory. Slope's own arrays are always row-major."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true


def storage_order(x: torch.Tensor) -> list[int]:
    """Its dims from the outermost in memory to the innermost. Those that never move stay put."""
    steps = [optimization_hint(step) for step in x.stride()]
    moving = [d for d, size in enumerate(x.shape) if steps[d] and not _is(size, 1)]
    ranked = iter(sorted(moving, key=lambda dim: -steps[dim]))
    return [next(ranked) if dim in moving else dim for dim in range(x.ndim)]


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes one."""
    return sorted(range(len(order)), key=order.__getitem__)


def _is(a: Any, b: Any) -> bool:
    return bool(statically_known_true(a == b))


def dense_strides(shape: Sequence[Any], order: Sequence[int]) -> list[Any]:
    """The strides with which dims in this order leave no gaps."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * shape[dim]
    return strides


def is_dense(shape: Sequence[Any], strides: Sequence[Any], order: Sequence[int]) -> bool:
    """Whether these strides surely place the elements as `dense_strides` does."""
    rows = zip(shape, strides, dense_strides(shape, order), strict=True)
    return all(_is(size, 1) or _is(a, b) or _is(a, torch.sym_max(b, 1)) for size, a, b in rows)


def is_row_major(x: torch.Tensor) -> bool:
    """Whether it surely has a new tensor's strides, even in dims of size 1."""
    wanted = dense_strides(x.shape, range(x.ndim))
    return all(map(_is, (*x.stride(), x.storage_offset()), (*wanted, 0)))


def repeated_dims(x: torch.Tensor) -> list[int]:
    """The dims along which it has been expanded."""
    return [d for d, size in enumerate(x.shape) if _is(x.stride(d), 0) and not _is(size, 1)]


def with_strides(x: torch.Tensor, strides: Sequence[int], offset: int = 0) -> torch.Tensor:
    """A copy that has these strides, and this place in its storage."""
    span = sum((size - 1) * step for size, step in zip(x.shape, strides, strict=True)) + 1
    out = x.new_empty(offset + max(span, 0)).as_strided_(x.shape, strides, offset)
    once = tuple(slice(None) if step else slice(1) for step in strides)
    out[once].copy_(x[once])
    return out

"""Limits on gradients. Buffers and frozen parameters are neither counted nor changed."""

from __future__ import annotations

import functools
import math
from typing import Any

from slope._base import tree
from slope._ops.creation import zeros
from slope._ops.elementwise import add, maximum
from slope._tensor.tensor import Tensor
from slope.optim._optimizer import is_unused, parameters, wide


def _limit(op: str, limit: Any) -> None:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ValueError(f"{op}: the limit must be 0 or more, not {limit}.")


def _counted(grads: Any) -> tuple[tree.Structure, list[Any], list[int]]:
    structure, leaves, chosen = parameters(grads)
    return structure, leaves, [i for i in chosen if not is_unused(leaves[i])]


def clip_grad_norm(grads: Any, max_norm: float, norm_type: float = 2.0) -> tuple[Any, Tensor]:
    """The gradients, scaled together to a norm of at most `max_norm`; and the norm before."""
    _limit("clip_grad_norm", max_norm)
    if not float(norm_type) > 0:
        raise ValueError(f"clip_grad_norm: norm_type must be positive, not {norm_type}.")
    structure, leaves, chosen = _counted(grads)
    parts, order = [wide(leaves[i]) for i in chosen if leaves[i].numel()], float(norm_type)
    if not parts:
        return grads, zeros(())
    if order == math.inf:
        norm = functools.reduce(maximum, [part.abs().max() for part in parts])
    elif order == 2:
        norm = functools.reduce(add, [part.square().sum() for part in parts]).sqrt()
    else:
        norm = functools.reduce(add, [(part.abs() ** order).sum() for part in parts]) ** (1 / order)
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    for i in chosen:
        leaves[i] = (leaves[i] * scale).to(leaves[i].dtype)
    return tree.build(structure, iter(leaves)), norm


def clip_grad_value(grads: Any, clip_value: float) -> Any:
    """The gradients, with each element limited to the range from `-clip_value` to `clip_value`."""
    _limit("clip_grad_value", clip_value)
    structure, leaves, chosen = _counted(grads)
    for i in chosen:
        leaves[i] = leaves[i].clamp(-clip_value, clip_value)
    return tree.build(structure, iter(leaves))

"""The ops that PyTorch expands while it traces, since no rule takes them whole."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from slope_torch._rules.table import RULES, overloads

# Those that PyTorch can decompose, but leaves out of its table for Core ATen.
_MORE = """
_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm native_group_norm
_batch_norm_with_update _batch_norm_with_update_functional _batch_norm_no_update batch_norm_backward
upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_bicubic2d
_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
addmv dist exponential masked_scatter_backward mish_backward hardshrink_backward narrow_copy
permute_copy softshrink_backward tril_indices triu_indices view_copy _fused_rms_norm
_foreach_add _foreach_addcdiv _foreach_addcmul _foreach_div _foreach_lerp _foreach_mul
"""


def _batch_norm_in_inference(
    x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float
) -> tuple[torch.Tensor, ...]:
    """One scale and one shift, as in PyTorch's kernel. With frozen weights, both are constants."""
    dtype, shape = torch.promote_types(x.dtype, torch.float32), (-1, *[1] * (x.ndim - 2))
    scale = (variance.to(dtype) + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    out = x.to(dtype) * scale.view(shape) + shift.view(shape)
    return out.to(x.dtype), mean.new_zeros(0), mean.new_zeros(0)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Each decomposition by its op."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _MORE.split()])
    table: dict[Any, Callable[..., Any]] = {**core_aten_decompositions(), **more}
    (inference,) = overloads("_native_batch_norm_legit_no_training")
    table[inference] = _batch_norm_in_inference
    return {op: decompose for op, decompose in table.items() if op not in RULES}

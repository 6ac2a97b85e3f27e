"""Where each op goes when one of its arguments is a Dim, a DimList or a DimTensor.

`along` takes any op, including those that did not exist when this was written. The table holds the
ops that mean more with dims than the three rules say, and those that have a faster way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import slope
from slope import extend
from slope.nn import functional as F
from slope_dims import _arranging, _indexing, _products, _ranges
from slope_dims._along import along
from slope_dims._axiswise import axiswise, reduction, running
from slope_dims._batching import Func, elementwise, trailing
from slope_dims._types import parts

Handler = Callable[[Func, tuple[Any, ...], dict[str, Any]], Any]

_ELEMENTWISE = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor cast ceil clamp clone conj copysign cos cosh detach div erf exp
    exp2 expm1 floor floor_divide fmod ge gt hypot imag isclose isfinite isinf isnan le log log10
    log1p log2 logaddexp logical_and logical_not logical_or logical_xor lt masked_fill maximum
    minimum nan_to_num pow real reciprocal relu remainder round rsqrt sigmoid sign signbit sin sinh
    sqrt square tan tanh trunc where
    addcdiv addcmul clamp_max clamp_min fmax fmin frac lerp logit sgn sinc xlogy
"""
_ACTIVATIONS = """
    celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu silu
    softplus softsign
"""
_REDUCTIONS = "all amax amin any argmax argmin logsumexp max min prod std var"
_AXISWISE = "argsort chunk narrow norm roll sort squeeze topk unbind unflatten"
_RUNNING = "cumprod cumsum log_softmax softmax"


def _calling(replacement: Func) -> Handler:
    return lambda _, args, kwargs: replacement(*args, **kwargs)


def _allclose(*args: Any, **kwargs: Any) -> bool:
    return bool(parts(slope.isclose(*args, **kwargs))[0].all())


def _matmul_dims(other: Any = None, *_: Any) -> int | None:
    return 1 if getattr(other, "ndim", None) in (1, 2) else None


def _linear_dims(weight: Any = None, bias: Any = None, *_: Any) -> int | None:
    """Any other bias could broadcast against the hidden axes."""
    usual = bias is None or getattr(bias, "ndim", None) == 1
    return 1 if usual and getattr(weight, "ndim", None) == 2 else None


def _normalized_dims(shape: Any = None, *_: Any) -> int:
    return len(shape) if isinstance(shape, tuple | list) else 1


_HANDLERS: dict[Func, Handler] = {
    **{getattr(slope, name): elementwise for name in _ELEMENTWISE.split()},
    **{getattr(slope, name): reduction for name in _REDUCTIONS.split()},
    **{getattr(slope, name): running for name in _RUNNING.split()},
    **{getattr(F, name): elementwise for name in _ACTIVATIONS.split()},
    **{getattr(slope, name): axiswise for name in _AXISWISE.split()},
    F.glu: axiswise,
    F.normalize: axiswise,
    F.embedding: trailing(lambda *_: 0),
    F.linear: trailing(_linear_dims),
    F.layer_norm: trailing(_normalized_dims),
    F.rms_norm: trailing(_normalized_dims),
    slope.matmul: trailing(_matmul_dims),
    slope.add: _ranges.arithmetic,
    slope.sub: _ranges.arithmetic,
    slope.neg: _ranges.arithmetic,
    slope.eq: _ranges.comparison,
    slope.ne: _ranges.comparison,
    slope.mul: _products.multiply,
    slope.sum: _products.total,
    slope.mean: _products.total,
    slope.expand: _arranging.expand,
    slope.equal: lambda _, args, kwargs: slope.eq(*args, **kwargs),
    slope.allclose: _calling(_allclose),
    slope.split: _calling(_arranging.split),
    slope.stack: _calling(_arranging.stack_either),
    slope.tensordot: _calling(_arranging.tensordot),
    extend.indexed: _calling(_indexing.read),
    extend.assigned: _calling(_indexing.write),
}


def dispatch(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`func(*args, **kwargs)`, for arguments that involve dims."""
    return _HANDLERS.get(func, along)(func, args, kwargs)

"""Elementwise ops. PyTorch's promotion decides the dtypes, so Slope's own never does."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import slope
from slope import Tensor, extend, primitives
from slope.nn import functional as F
from slope_torch._rules.table import Result, cast, direct, rule, wide
from slope_torch._tensors import DTYPES, TORCH_DTYPES


def _operand(x: Any, dtype: slope.DType, exact: bool) -> Any:
    """It is rounded to `dtype` and then widened, but for a scalar that is kept `exact`."""
    if x is None:
        return None
    is_scalar = not isinstance(x, Tensor) or not x.shape
    return cast(x if exact and is_scalar else cast(x, dtype), wide(dtype))


def _arithmetic(names: str, op: Callable[..., Any], count: int, exact: bool = False) -> None:
    """An op whose first `count` arguments take the result's dtype."""

    @rule(names)
    def compute(result: Result, *args: Any) -> Any:
        operands = (_operand(x, result.dtype, exact and i > 0) for i, x in enumerate(args[:count]))
        return op(*operands, *args[count:])


def _common(a: Any, b: Any) -> slope.DType:
    def example(x: Any) -> Any:
        if isinstance(x, Tensor):
            return torch.empty([1][: x.ndim], dtype=TORCH_DTYPES[x.dtype], device="meta")
        return x if isinstance(x, int | float) else 1

    return DTYPES[torch.result_type(example(a), example(b))]


def _comparison(name: str) -> None:
    @rule(f"{name}.Tensor|Scalar")
    def compute(_: Result, a: Any, b: Any) -> Any:
        dtype = _common(a, b)
        return getattr(slope, name)(cast(a, dtype), cast(b, dtype))


def _logical(op: Callable[..., Any], a: Tensor, b: Tensor) -> Any:
    return op(a.bool(), b.bool())


def refuse(bad: Tensor, message: str) -> None:
    """Raise PyTorch's usual error if any is true, in compiled code too."""
    extend.apply(primitives.check, bad, bad.long(), error=RuntimeError, message=message)


def _scaled(x: Tensor, alpha: Any) -> Tensor:
    return x if alpha == 1 else x * cast(alpha, x.dtype)


def _divisor(x: Tensor) -> Tensor:
    known = extend.to_value(x)
    if x.dtype.kind != "f" and not (isinstance(known, extend.Literal) and known.number):
        refuse(x == 0, "ZeroDivisionError")
    return x


def _power(x: Tensor, y: Tensor) -> Tensor:
    """PyTorch takes some exponents as other ops, which are quicker and differ at infinity."""
    known = extend.to_value(y)
    number = known.number if isinstance(known, extend.Literal) and x.dtype.kind == "f" else None
    forms: dict[Any, Callable[[], Tensor]] = {
        0.5: x.sqrt,
        -0.5: x.rsqrt,
        -1: x.reciprocal,
        2: lambda: x * x,
        3: lambda: x * x * x,
        -2: lambda: 1 / (x * x),
    }
    return forms[number]() if number in forms else slope.pow(x, y)


def _sign(x: Tensor) -> Tensor:
    return x if x.dtype is slope.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _elu(x: Tensor, alpha: Any, scale: Any, input_scale: Any) -> Tensor:
    return slope.where(x > 0, x * scale, (x.clamp(max=0) * input_scale).expm1() * (alpha * scale))


_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf erfinv exp exp2 expm1
floor log log10 log1p log2 neg reciprocal relu round rsqrt sigmoid sin sinh sqrt tan tanh trunc"""
for _name in _UNARY.split():
    _arithmetic(_name, getattr(slope, _name), 1)
for _name in "atan2", "maximum", "minimum", "fmax", "fmin", "hypot", "logaddexp":
    _arithmetic(_name, getattr(slope, _name), 2)
for _name in "bitwise_and", "bitwise_or", "bitwise_xor":
    _arithmetic(f"{_name}.Tensor|Scalar|Scalar_Tensor", getattr(slope, _name), 2)
for _name, _short in ("bitwise_left_shift", "__lshift__"), ("bitwise_right_shift", "__rshift__"):
    _forms = f"{_name}.Tensor|Tensor_Scalar|Scalar_Tensor {_short}.Tensor|Scalar"
    _arithmetic(_forms, getattr(slope, _name), 2)
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    _comparison(_name)
for _name in "logical_and", "logical_or", "logical_xor":
    direct(_name, partial(_logical, getattr(slope, _name)))
for _name in "logical_not", "isnan", "isinf", "signbit":
    direct(_name, getattr(slope, _name))

_arithmetic("add.Tensor|Scalar", lambda a, b, alpha: a + _scaled(b, alpha), 2)
_arithmetic("sub.Tensor|Scalar", lambda a, b, alpha: a - _scaled(b, alpha), 2)
_arithmetic("rsub.Tensor|Scalar", lambda a, b, alpha: b - _scaled(a, alpha), 2)
_arithmetic("mul.Tensor|Scalar", slope.mul, 2, exact=True)
_arithmetic("div.Tensor|Scalar true_divide.Tensor|Scalar", slope.div, 2, exact=True)
_arithmetic("fmod.Tensor|Scalar", lambda a, b: slope.fmod(a, _divisor(b)), 2)
_arithmetic(
    "remainder.Tensor|Scalar|Scalar_Tensor", lambda a, b: slope.remainder(a, _divisor(b)), 2
)
_arithmetic("pow.Tensor_Scalar", _power, 2)
_arithmetic("pow.Tensor_Tensor|Scalar", slope.pow, 2)
_arithmetic("copysign.Tensor|Scalar", slope.copysign, 2)
_arithmetic("clamp.|Tensor hardtanh", slope.clamp, 3)
_arithmetic("clamp_min.|Tensor", slope.clamp_min, 2)
_arithmetic("clamp_max.|Tensor", slope.clamp_max, 2)
_arithmetic("round.decimals", lambda x, decimals: slope.round(x, decimals=decimals), 1)
_arithmetic("sign", _sign, 1)
_arithmetic("gelu", F.gelu, 1)
_arithmetic("silu", F.silu, 1)
_arithmetic("elu", _elu, 1)
_arithmetic("leaky_relu", lambda x, slant: slope.where(x > 0, x, x * slant), 1)
_arithmetic("softplus", F.softplus, 1)


@rule("div.Tensor_mode|Scalar_mode floor_divide.|Scalar")
def _rounded_quotient(result: Result, a: Any, b: Any, mode: str | None = "floor") -> Tensor:
    a, b = _operand(a, result.dtype, False), _operand(b, result.dtype, True)
    if mode == "trunc" and b.shape and result.dtype.kind == "f":
        return slope.trunc((a / b).to(result.dtype))  # a half's quotient is rounded first
    return slope.div(a, _divisor(b), rounding_mode=mode)


@rule("nextafter")
def _nextafter(result: Result, a: Tensor, b: Tensor) -> Tensor:
    return slope.nextafter(cast(a, result.dtype), cast(b, result.dtype))


@rule("where.self")
def _where(result: Result, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return slope.where(condition.bool(), cast(a, result.dtype), cast(b, result.dtype))


@rule("masked_fill.Scalar|Tensor")
def _masked_fill(result: Result, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return _where(result, mask, value, x)


@rule("_to_copy clone lift_fresh_copy prims::convert_element_type")
def _converted(result: Result, x: Tensor, *_: Any) -> Tensor:
    return cast(x, result.dtype)


@rule("_assert_async.|msg")
def _assert(_: Result, condition: Tensor, message: str = "An assertion failed.") -> None:
    refuse(~condition.bool(), message)

"""Ops that make tensors from nothing or from Python data.

`requires_grad` and `memory_format` have no effect: `grad` says what is differentiated, and
compilers choose layouts.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from slope._base import dtypes, porting
from slope._base.dispatch import is_differentiated
from slope._base.dtypes import DType, default_float, float64, int64
from slope._base.sizes import Shape, Size
from slope._base.tree import Wrapper
from slope._base.values import Value
from slope._operands import handles
from slope._operands.arguments import as_extent, as_shape, listed
from slope._operands.conversion import (
    TensorLike,
    broadcast_to,
    is_array,
    promoted,
    scalar_of,
    value_of,
    wrap,
)
from slope._operands.override import overridable
from slope._primitives.elementwise import eq, maximum, select, size_as, to_dtype
from slope._primitives.markers import copy
from slope._primitives.shape import positions
from slope._primitives.transfer import created
from slope.errors import DTypeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def chosen(dtype: Any, default: Any = None) -> Any:
    """The dtype that a creation op was asked for."""
    return default if dtype is None else dtypes.as_dtype(dtype)


def device_like(like: Value, device: str | None) -> str | None:
    """The device for a tensor that is made like another."""
    return like.device if device is None else device


def _filled(op: str, shape: Shape, fill: TensorLike, dtype: Any, device: str | None) -> Tensor:
    return wrap(created(op, broadcast_to(op, value_of(op, fill, dtype), shape), device))


def _filled_like(
    op: str, input: TensorLike, fill: TensorLike, dtype: Any, device: str | None
) -> Tensor:
    like = value_of(op, input)
    return _filled(op, like.shape, fill, chosen(dtype, like.dtype), device_like(like, device))


def tensor(
    data: TensorLike, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor with a copy of numbers, nested lists, a NumPy array or other tensors.

    Python floats make the default dtype and ints int64. An array keeps its dtype, and a tensor
    its device too.
    """
    value = value_of("tensor", data, chosen(dtype))
    if is_differentiated(value):
        porting.warn_of_op(
            "tensor: the gradient flows through it here, but PyTorch's detaches its data. Write "
            ".detach() to stop the gradient, or .clone() or slope.stack to keep it."
        )
    value = copy(value) if isinstance(data, handles.Tensor | Wrapper) else value
    return wrap(created("tensor", value, device))


@overridable
def as_tensor(data: TensorLike, dtype: Any = None, device: str | None = None) -> Tensor:
    """`tensor`, but a tensor is only converted, as by `to`."""
    if isinstance(data, handles.Tensor):
        return data.to(dtype=dtype, device=device)
    return wrap(created("as_tensor", value_of("as_tensor", data, chosen(dtype)), device))


def from_numpy(ndarray: Any) -> Tensor:
    """A copy of a NumPy array. Unlike PyTorch's, it does not see later writes to the array."""
    if not is_array(ndarray):
        raise DTypeError(f"from_numpy: expected an array, but got {type(ndarray).__name__}.")
    return tensor(ndarray)


def scalar_tensor(
    s: Any, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """A 0-d tensor, of the default dtype unless one is given."""
    return _filled("scalar_tensor", (), s, chosen(dtype, default_float()), device)


@overridable
def empty(
    *sizes: Any,
    size: Any = None,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """A tensor to assign into. It holds zeros, which take no memory."""
    shape = as_shape("empty", listed("empty", sizes, size))
    return _filled("empty", shape, 0, chosen(dtype, default_float()), device)


@overridable
def empty_like(
    input: TensorLike,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """`empty` with the shape, dtype and device of `input`."""
    return _filled_like("empty_like", input, 0, dtype, device)


@overridable
def full(
    size: Any,
    fill_value: TensorLike,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """One value, repeated."""
    return _filled("full", as_shape("full", size), fill_value, chosen(dtype), device)


@overridable
def zeros(
    *sizes: Any,
    size: Any = None,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Zeros, of the default dtype unless one is given."""
    shape = as_shape("zeros", listed("zeros", sizes, size))
    return _filled("zeros", shape, 0, chosen(dtype, default_float()), device)


@overridable
def ones(
    *sizes: Any,
    size: Any = None,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Ones, of the default dtype unless one is given."""
    shape = as_shape("ones", listed("ones", sizes, size))
    return _filled("ones", shape, 1, chosen(dtype, default_float()), device)


@overridable
def full_like(
    input: TensorLike,
    fill_value: TensorLike,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """One value, with the shape, dtype and device of `input`."""
    return _filled_like("full_like", input, fill_value, dtype, device)


@overridable
def zeros_like(
    input: TensorLike,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Zeros with the shape, dtype and device of `input`."""
    return _filled_like("zeros_like", input, 0, dtype, device)


@overridable
def ones_like(
    input: TensorLike,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Ones with the shape, dtype and device of `input`."""
    return _filled_like("ones_like", input, 1, dtype, device)


@overridable
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal."""
    shape = as_shape("eye", (n, n if m is None else m))
    same = eq(positions(shape, 0), positions(shape, 1))
    return wrap(created("eye", to_dtype(same, chosen(dtype, default_float())), device))


@overridable
def arange(
    start: Any = None,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """From `start`, or 0, up to but not including `end`; int64 if all three are ints."""
    if start is None and end is None:
        raise TypeError("arange: give at least the end.")
    given = (0, start, step) if end is None else (0 if start is None else start, end, step)
    remedy = "Its length must be static: write start + slope.arange(n) with a Python int n."
    numbers = list(given)
    for i, x in enumerate(given):
        if isinstance(x, handles.Tensor):
            x._undifferentiated("arange")
            numbers[i] = x._only_element("arange", remedy)
    whole = all(isinstance(x, Size) or hasattr(x, "__index__") for x in numbers)
    first, last, stride = (as_extent("arange", x) if whole else float(x) for x in numbers)
    if stride == 0 or not (whole or all(map(math.isfinite, (first, last, stride)))):
        raise ValueError(f"arange: {tuple(numbers)} must be finite, and the step cannot be 0.")
    count = -((first - last) // stride) if whole else math.ceil((last - first) / stride)
    exact: DType = int64 if whole else float64
    if whole and chosen(dtype) is dtypes.uint64 and isinstance(stride, int):
        exact, stride = dtypes.uint64, stride % 2**64  # a negative step wraps round
    line = to_dtype(positions((count if count >= 0 else 0,), 0), exact)
    line = line * value_of("arange", stride, exact) if stride != 1 else line
    line = line + value_of("arange", first, exact) if first != 0 else line
    line = to_dtype(line, chosen(dtype, int64 if whole else default_float()))
    return wrap(created("arange", line, device))


@overridable
def linspace(
    start: TensorLike,
    end: TensorLike,
    steps: int,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced values, with both ends exact."""
    natural = promoted("linspace", start, end, at_least="f")[0].dtype
    exact = dtypes.promote_types(natural, float64)
    a, b = (scalar_of("linspace", "each end", x, exact) for x in (start, end))
    line = positions(as_shape("linspace", [steps]), 0)
    gaps = maximum(size_as(line.shape[0], int64) - 1, 1)
    out = select(eq(line, gaps), b, a + to_dtype(line, exact) * ((b - a) / to_dtype(gaps, exact)))
    return wrap(created("linspace", to_dtype(out, chosen(dtype, natural)), device))


@overridable
def logspace(
    start: TensorLike,
    end: TensorLike,
    steps: int,
    base: float = 10.0,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the powers of `linspace`."""
    natural = promoted("logspace", start, end, at_least="f")[0].dtype
    powers = linspace(
        start, end, steps, dtype=dtypes.promote_types(natural, float64), device=device
    )
    return (base**powers).to(chosen(dtype, natural))

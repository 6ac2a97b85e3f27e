"""Questions about dtypes and tensors, none of which computes anything."""

from __future__ import annotations

import enum
import math
from typing import Any, NamedTuple

from slope._base import dtypes
from slope._base.dtypes import DType, as_dtype
from slope._operands import handles
from slope._operands.arguments import as_shape
from slope._operands.conversion import TensorLike, common_shape, promoted
from slope.errors import DTypeError


class memory_format(enum.Enum):  # noqa: N801
    """A layout to ask for. Each is accepted and has no effect, since compilers choose layouts."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()


class FloatInfo(NamedTuple):
    """The result of `finfo`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """`smallest_normal`."""
        return self.smallest_normal

    @property
    def resolution(self) -> float:
        """The least power of ten that is at least `eps`."""
        return float(f"1e{math.ceil(math.log10(self.eps))}")


class IntegerInfo(NamedTuple):
    """The result of `iinfo`."""

    bits: int
    max: int
    min: int
    dtype: DType


def dtype_of(x: Any) -> DType:
    """A dtype, or that of an array."""
    return as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))


def finfo(type: Any = None) -> FloatInfo:
    """The limits of a float dtype, by default the default one, or of each part of a complex one."""
    dtype = dtypes.default_float() if type is None else dtypes.real_part(dtype_of(type))
    if dtype.kind != "f":
        raise DTypeError(f"finfo: {dtype} is not a floating-point dtype. For integers, use iinfo.")
    largest = dtypes.largest_finite(dtype)
    smallest = 2.0 ** (2 - math.frexp(largest)[1])
    eps = 2.0 ** -dtypes.fraction_bits(dtype)
    return FloatInfo(dtype.bits, eps, largest, -largest, smallest, dtype)


def iinfo(type: Any) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = dtype_of(type)
    if dtype.kind not in "iu":
        raise DTypeError(f"iinfo: {dtype} is not an integer dtype. For floats, use finfo.")
    least, greatest = dtypes.limits(dtype)
    return IntegerInfo(dtype.bits, greatest, least, dtype)


def get_default_dtype() -> DType:
    """The dtype that Python floats make."""
    return dtypes.default_float()


def set_default_dtype(d: Any) -> None:
    """Have Python floats, and ops that are given no dtype, make float32 or float64 in all threads.

    Complex numbers follow. Tensors that exist keep their dtypes, and jitted functions trace again.
    """
    dtype = as_dtype(d)
    if dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(
            f"set_default_dtype: the default is float32 or float64, not {dtype}. For less "
            "precision, cast the tensors or use slope.autocast."
        )
    dtypes.DEFAULTS.update({float: dtype, complex: dtypes.complex_of(dtype)})


def result_type(tensor: TensorLike, other: TensorLike) -> DType:
    """The dtype in which an op on the two would compute."""
    return promoted("result_type", tensor, other, wraps=True)[0].dtype


def is_tensor(obj: object) -> bool:
    """Whether it is a tensor, or stands in for one, as a tensor with dims does."""
    overrides = hasattr(type(obj), "__slope_function__")
    return isinstance(obj, handles.Tensor) or (overrides and hasattr(obj, "dtype"))


def is_floating_point(input: Any) -> bool:
    """Whether the dtype is a real floating-point type."""
    return dtype_of(input).is_floating_point


def is_complex(input: Any) -> bool:
    """Whether the dtype is complex."""
    return dtype_of(input).is_complex


def numel(input: Any) -> Any:
    """The number of elements."""
    return math.prod(input.shape)


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape that all of these broadcast to."""
    op = "broadcast_shapes"
    return common_shape(op, [as_shape(op, shape) for shape in shapes])

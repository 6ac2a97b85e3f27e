"""PyTorch's names for the types of tensors, and its ways of asking about them."""

from __future__ import annotations

from typing import Any, Self

from slope._base import dtypes
from slope._base.dtypes import DType
from slope._operands import handles
from slope._operands.conversion import weak
from slope._ops import creation


class device(str):  # noqa: N801
    """The name of a device, such as "cpu" or "cuda:1". A plain string does as well."""

    __slots__ = ()

    def __new__(cls, type: str, index: int | None = None) -> Self:
        return super().__new__(cls, type if index is None else f"{type}:{index}")

    @property
    def type(self) -> str:
        """The kind of device."""
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """Its number, if the name has one."""
        number = self.partition(":")[2]
        return int(number) if number else None


def is_sizes(data: tuple[Any, ...]) -> bool:
    """Whether PyTorch's constructors would read these arguments as a shape."""
    return all((scalar := weak(x)) and scalar[1] is dtypes.int64 for x in data)


class TensorType(type):
    """The tensors of one dtype, for annotations and `isinstance`. Calling it makes one."""

    dtype: DType

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, handles.Tensor) and instance.dtype is cls.dtype

    def __call__(cls, *data: Any, device: str | None = None) -> Any:
        if is_sizes(data):
            return creation.empty(data or (0,), dtype=cls.dtype, device=device)
        (contents,) = data
        return creation.as_tensor(contents, cls.dtype, device).clone()


def _type(name: str, dtype: DType) -> TensorType:
    doc = f"The tensors of {dtype}. Call it with data, or with sizes for zeros."
    TYPES[dtype] = TensorType(name, (), {"dtype": dtype, "__doc__": doc, "__module__": "slope"})
    return TYPES[dtype]


TYPES: dict[DType, TensorType] = {}
BoolTensor = _type("BoolTensor", dtypes.bool_)
ByteTensor = _type("ByteTensor", dtypes.uint8)
CharTensor = _type("CharTensor", dtypes.int8)
ShortTensor = _type("ShortTensor", dtypes.int16)
IntTensor = _type("IntTensor", dtypes.int32)
LongTensor = _type("LongTensor", dtypes.int64)
HalfTensor = _type("HalfTensor", dtypes.float16)
BFloat16Tensor = _type("BFloat16Tensor", dtypes.bfloat16)
FloatTensor = _type("FloatTensor", dtypes.float32)
DoubleTensor = _type("DoubleTensor", dtypes.float64)


def type_name(dtype: DType) -> str:
    """What `x.type()` gives."""
    return f"slope.{TYPES[dtype].__name__}" if dtype in TYPES else repr(dtype)


def dtype_named(spec: Any) -> DType:
    """The dtype for the argument of `x.type`: a dtype, one of the types above, or its name."""
    named = {kind.__name__: dtype for dtype, kind in TYPES.items()}
    name = spec.__name__ if isinstance(spec, TensorType) else str(spec).rpartition(".")[2]
    return named.get(name) or dtypes.as_dtype(name if isinstance(spec, str) else spec)

"""Tensor: a thin handle on an immutable value."""

from __future__ import annotations

import builtins
from typing import Any

from slope._base import hosts
from slope._base.dispatch import concrete, peek, state, tick
from slope._base.dtypes import DType, float64
from slope._base.sizes import Shape, Size, is_static, numel
from slope._base.values import CPU, Buffer, Literal, Value
from slope._operands.conversion import TensorLike, value_of
from slope._operands.handles import ARGUMENT, INDEXED
from slope._ops.indexing import assigned
from slope._primitives.markers import alias
from slope._primitives.transfer import created, device_of
from slope._tensor import scalars
from slope._tensor.methods import TensorMethods
from slope.errors import DTypeError, MutationError, ShapeError, TracedValueError


class Tensor(TensorMethods):
    """An n-dimensional array with PyTorch's methods. Make one with `slope.tensor`.

    The contents never change. `x[i] = v` points this handle at a new value, and `x += v` means
    `x = x + v`, so no other tensor is affected.
    """

    __slots__ = ("__weakref__", "_born", "_value")
    _value: Value
    _born: builtins.int
    _exact: Value | None = None  # see PythonFloat

    def __init__(self, data: TensorLike) -> None:
        self._value, self._born = created("Tensor", value_of("Tensor", data), None), tick()

    @property
    def shape(self) -> Shape:
        """The size of each dim. Under `dynamic_dims`, a size may be symbolic."""
        shape = self._value.shape
        if self._value.trace is None or is_static(shape):
            return shape
        return tuple(scalars.DynamicSize(n.terms) if isinstance(n, Size) else n for n in shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._value.dtype

    @property
    def ndim(self) -> builtins.int:
        """The number of dims."""
        return len(self._value.shape)

    @property
    def device(self) -> str:
        """The name of its device, one of `slope.devices()`."""
        return device_of(self._value)

    def _contents(self, need: str, remedy: str = "Return it, and read it outside.") -> Any:
        return hosts.get().to_array(concrete(self._exact or self._value, need, remedy))

    def _undifferentiated(self, need: str) -> None:
        if self._value.trace is not None and peek(self._value) is not None:
            raise TracedValueError(
                f"{need} inside {self._value.trace.name} would lose the derivative. Use Slope's "
                "ops on the tensor, or call .detach() first if that is what you mean."
            )

    def _only_element(self, need: str, *remedy: str) -> Any:
        if numel(self._value.shape) != 1:
            raise ShapeError(
                f"{need} needs a tensor with one element, but the shape is {self._value.shape}. "
                "Reduce it first, for example with .any(), .all() or .sum()."
            )
        return self._contents(need, *remedy).item()

    def numpy(self) -> Any:
        """The contents as a read-only NumPy array: a view, or from another device a copy."""
        self._undifferentiated("Converting to NumPy")
        remedy = "Return it, and convert it outside."
        return hosts.get().to_array(concrete(self._value, "Converting to NumPy", remedy))

    def tolist(self) -> Any:
        """The contents as nested lists of Python numbers."""
        return self._contents("tolist()").tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("item()")

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Any:
        array = self.numpy()  # older NumPy reads a dtype of None as float64
        return array.__array__(array.dtype if dtype is None else dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """A DLPack capsule. It holds a copy, unless the consumer asks for `copy=False`."""
        if options.get("copy") is False and self.device != CPU:
            raise BufferError(
                f"a tensor on {self.device!r} is exported as a copy on the CPU. Leave out "
                "copy=False."
            )
        return hosts.get().to_dlpack(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return 1, 0  # the first CPU

    def __bool__(self) -> builtins.bool:
        remedy = "Use slope.where or slope.cond, or make what it depends on a static argument."
        return bool(self._only_element("Python's `if`, `while` or bool()", remedy))

    def __int__(self) -> builtins.int:
        return int(self._only_element("int()"))

    def __float__(self) -> builtins.float:
        self._undifferentiated("float()")
        return float(self._only_element("float()", "Use Slope's ops on it, not those of `math`."))

    def __complex__(self) -> complex:
        self._undifferentiated("complex()")
        return complex(self._only_element("complex()"))

    def __index__(self) -> builtins.int:
        if self.dtype.kind not in "ui":
            raise DTypeError(f"a {self.dtype} tensor cannot serve as an int. Cast it with .long().")
        remedy = "Pass a Python int, or index with a tensor such as start + slope.arange(n)."
        return int(self._only_element("Using a tensor as a size or a slice bound", remedy))

    def __setitem__(self, index: Any, value: TensorLike) -> None:
        if self._born == INDEXED:
            raise MutationError(
                "cannot assign into the result of indexing: it is not a view, so the tensor it "
                "came from would not change. Write x[i, j] = v instead of x[i][j] = v, or "
                "assign into a .clone()."
            )
        if self._born == ARGUMENT or (state.traces and self._born < state.traces[-1].level):
            raise MutationError(
                "cannot assign into a tensor that a transform received or closed over: its owner "
                "would not see the change. Use y = x.at[index].set(v) and return y, or assign "
                "into a .clone()."
            )
        self._value = value_of("assignment", assigned(self, index, value, "set"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(),)

    def __copy__(self) -> Tensor:
        return self.clone()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        value = self._value
        if value.trace is not None and not value.trace.active:
            return f"tensor(<leaked from {value.trace.name}: {value.spec}>)"
        found = peek(value)
        if found is None:
            return f"tensor(<traced: {value.spec}>)"
        if isinstance(found, Buffer) and found.storage is None:
            return f"tensor(<donated: {value.spec}>)"
        shape = f", shape={value.shape}" if 0 in value.shape and value.ndim > 1 else ""
        device = "" if found.device in (None, CPU) else f", device={found.device!r}"
        elements = hosts.get().format(found, "tensor(")
        return f"tensor({elements}{shape}, dtype={value.dtype}{device})"


class PythonFloat(scalars.FloatArithmetic, Tensor):
    """A Python float that `jit` traces. It keeps behaving like one.

    It holds all 64 bits of the float64 value that it is made from, adopts the dtype of a tensor
    that it meets, and is float32 on its own. Arithmetic with other Python numbers gives another of
    its kind.
    """

    __slots__ = ("_exact",)

    def __init__(self, exact: Value) -> None:
        self._exact, self._value, self._born = exact, scalars.as_float32(exact), ARGUMENT

    def __reduce__(self) -> tuple[Any, ...]:
        return python_float, (float(self),)

    def __copy__(self) -> Tensor:
        assert self._exact is not None
        return PythonFloat(alias(self._exact))

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()


def python_float(number: float) -> PythonFloat:
    """Makes a `PythonFloat` again. Pickles name this function."""
    return PythonFloat(Literal(number, float64))

"""Tensor: a thin handle on an immutable value."""

from __future__ import annotations

import builtins
import functools
import operator
import weakref
from typing import Any, NoReturn

from slope._base import hosts, porting
from slope._base.dispatch import concrete, is_differentiated, peek, tick
from slope._base.dtypes import DType, float64
from slope._base.sizes import Shape, Size, is_static, numel
from slope._base.values import CPU, Buffer, Literal, Value
from slope._operands.arguments import Dims
from slope._operands.conversion import TensorLike, value_of, wrap
from slope._operands.handles import ARGUMENT
from slope._operands.origins import Data, Extreme, Origin
from slope._ops.creation import empty
from slope._ops.indexing import assigned, indexed
from slope._primitives.markers import alias, copy, stop_gradient
from slope._primitives.transfer import created, device_of
from slope._tensor import parameters, scalars, spellings, updating
from slope._tensor.methods import TensorMethods
from slope._tensor.parameters import Owners
from slope._tensor.updating import augmented
from slope.errors import DTypeError, ShapeError, TracedValueError

_named = functools.cache(spellings.device)


def _warn_unless_float(data: Any) -> None:
    if isinstance(data, int) or value_of("Tensor", data).dtype.kind != "f":
        theirs = f"{data} floats" if isinstance(data, int) else "float32"
        porting.warn_of_op(
            f"Tensor: this holds its data as it is, where PyTorch would make {theirs}. Write "
            "slope.tensor(data), slope.FloatTensor(data) or slope.empty(size)."
        )


class Tensor(TensorMethods):
    """An n-dimensional array with PyTorch's methods. Make one with `slope.tensor`.

    The contents never change. `x[i] = v` and `x.add_(v)` point this handle at a new value, and
    `x += v` means `x = x + v`, so no other tensor is affected.
    """

    __slots__ = ("__weakref__", "_born", "_held_by", "_origin", "_value", "_view")
    _value: Value
    _born: builtins.int
    _origin: Origin
    _view: weakref.ref[Tensor] | None  # one that in PyTorch would share its memory
    _held_by: Owners  # the modules that have it in a field
    _exact: Value | None = None  # see PythonFloat

    def __init__(self, data: TensorLike = (), *sizes: builtins.int) -> None:
        if sizes:
            data = empty(data, *sizes)
        elif isinstance(data, builtins.int | list | tuple | range):
            _warn_unless_float(data)
        self._begin(created("Tensor", value_of("Tensor", data), None), tick())

    def _begin(self, value: Value, born: builtins.int) -> None:
        self._value, self._born = value, born
        self._origin = self._view = self._held_by = None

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
    def device(self) -> spellings.device:
        """The name of its device, one of `slope.devices()`."""
        return _named(device_of(self._value))

    def _pair(self, part: str) -> Extreme:
        if type(self._origin) is not Extreme:
            raise AttributeError(
                f"this tensor has no `{part}`. The result of `max` or `min` over one dim has, "
                "until it leaves a transform. Use argmax or argmin for the indices."
            )
        return self._origin

    @property
    def values(self) -> Tensor:
        """Of a `max` or a `min` over a dim: the values, whose gradient goes to `indices` alone."""
        return self._pair("values").values()

    @property
    def indices(self) -> Tensor:
        """Of a `max` or a `min` over a dim: where the first of each was."""
        return self._pair("indices").indices()

    def _warn_if_a_pair(self) -> None:
        if type(origin := self._origin) is Extreme:
            porting.warn_of_op(
                f"{origin.op} over a dim gives the values alone, so this takes rows of them, where "
                "PyTorch would take the values and the indices. Use .values and .indices, or for "
                f"the rows, a{origin.op}."
            )

    def __getitem__(self, index: Any) -> Tensor:
        if self._origin is not None and isinstance(index, builtins.int | builtins.slice):
            self._warn_if_a_pair()
        return indexed(self, index)

    @property
    def data(self) -> Tensor:
        """`detach`, except that a change to it, or an assignment to `data`, reaches this tensor."""
        out = wrap(stop_gradient(self._value))
        out._origin = Data(self, self._value)
        return out

    @data.setter
    def data(self, value: TensorLike) -> None:
        updating.require_own(self)
        updating.replace(self, copy(value_of("data", value)), unseen=True)

    @property
    def requires_grad(self) -> builtins.bool:
        """Whether it is a parameter that is not frozen, or a derivative is being taken through it.

        Setting it freezes or unfreezes a parameter.
        """
        return parameters.is_trained(self) or is_differentiated(self._value)

    @requires_grad.setter
    def requires_grad(self, value: builtins.bool) -> None:
        parameters.set_trained(self, builtins.bool(value))

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Tensor:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> NoReturn:
        """It raises: `slope.grad` returns the gradients."""
        raise AttributeError(porting.no_tape("a tensor has no .grad"))

    def _becomes(self, result: Tensor) -> Tensor:
        updating.require_own(self)
        self._value = result._value
        return self

    def detach_(self) -> Tensor:
        """`detach`, in place."""
        return self._becomes(self.detach())

    def squeeze_(self, dim: Dims = None) -> Tensor:
        """`squeeze`, in place."""
        return self._becomes(self.squeeze(dim))

    def unsqueeze_(self, dim: builtins.int) -> Tensor:
        """`unsqueeze`, in place."""
        return self._becomes(self.unsqueeze(dim))

    def transpose_(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """`transpose`, in place."""
        return self._becomes(self.transpose(dim0, dim1))

    def t_(self) -> Tensor:
        """`t`, in place."""
        return self._becomes(self.t())

    __iadd__, __isub__ = augmented(operator.add, "+"), augmented(operator.sub, "-")
    __imul__, __itruediv__ = augmented(operator.mul, "*"), augmented(operator.truediv, "/")
    __ifloordiv__, __imod__ = augmented(operator.floordiv, "//"), augmented(operator.mod, "%")
    __iand__, __ior__ = augmented(operator.and_, "&"), augmented(operator.or_, "|")
    __ixor__, __ipow__ = augmented(operator.xor, "^"), augmented(operator.pow, "**")
    __ilshift__, __irshift__ = augmented(operator.lshift, "<<"), augmented(operator.rshift, ">>")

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
        updating.require_own(self)
        updating.update(self, value_of("assignment", assigned(self, index, value, "set")))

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
    that it meets, and has the default dtype on its own. Arithmetic with other Python numbers gives
    another of its kind.
    """

    __slots__ = ("_exact",)

    def __init__(self, exact: Value) -> None:
        self._exact = exact
        self._begin(scalars.as_default(exact), ARGUMENT)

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

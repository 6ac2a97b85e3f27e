"""Array: a tensor in the standard's spelling."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeAlias, final

from slope._base import tree
from slope._base.dtypes import RANK, DType
from slope._base.sizes import Shape
from slope._operands import override
from slope._operands.conversion import TensorLike, is_operand, value_of, wrap
from slope._ops import elementwise as ops
from slope._ops import products
from slope._tensor import foreign
from slope._tensor.tensor import Tensor
from slope.array_api import _arithmetic
from slope.errors import DTypeError, MutationError, ShapeError

VERSION = "2024.12"
# Code that asks for an earlier version gets the same namespace.
_VERSIONS = ("2021.12", "2022.12", "2023.12", VERSION)

Operator: TypeAlias = "Callable[[Array, Operand], Array]"


def bare(x: Any) -> Any:
    """The tensor of an Array, which ops are quicker to take, and anything else as it is."""
    return x._tensor if type(x) is Array else x


def _operator(op: Callable[..., Tensor], swap: bool = False) -> Operator:
    def method(self: Array, other: Any, /) -> Any:
        if not is_operand(other := bare(other)):
            return NotImplemented
        if swap and (updated := foreign.in_place_update(other, self)) is not None:
            return updated
        return Array(op(other, self._tensor) if swap else op(self._tensor, other))

    return method


def _operators(symbol: str, op: Callable[..., Tensor]) -> tuple[Operator, Operator, Operator]:
    """The plain, the reflected and the in-place form."""
    plain = _operator(op)

    def in_place(self: Array, other: Any, /) -> Any:
        result = plain(self, other)
        if result is NotImplemented:
            return result
        remedy = f"Write x = x {symbol} y."
        if result._tensor._value.shape != self._tensor._value.shape:
            raise ShapeError(f"{symbol}= cannot change {self.shape} to {result.shape}. {remedy}")
        if RANK[result.dtype.kind] > RANK[self.dtype.kind]:
            raise DTypeError(f"{symbol}= cannot change {self.dtype} to {result.dtype}. {remedy}")
        self[...] = result
        return self

    return plain, _operator(op, swap=True), in_place


@final
class Array(tree.Wrapper):
    """An array of the standard. Make one with `asarray`; `slope.tensor` gives its Tensor.

    `x[i] = v` and `x += v` point this object at a new value. There are no views, so no other
    array changes.
    """

    __slots__ = ("__weakref__",)
    __array_priority__ = 1000  # makes `numpy_array + x` come here
    _tensor: Tensor

    def __init__(self, data: TensorLike, /) -> None:
        self._tensor = wrap(value_of("Array", data))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The module `slope.array_api`."""
        if api_version is not None and api_version not in _VERSIONS:
            raise ValueError(
                f"Slope implements version {VERSION} of the Array API, not {api_version!r}."
            )
        return sys.modules["slope.array_api"]

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._tensor.dtype

    @property
    def device(self) -> str:
        """The name of the device that holds the elements."""
        return self._tensor.device

    @property
    def shape(self) -> Shape:
        """The size of each axis. Under `dynamic_dims`, a size may be symbolic."""
        return self._tensor.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._tensor.ndim

    @property
    def size(self) -> Any:
        """The number of elements."""
        return self._tensor.numel()

    @property
    def T(self) -> Array:  # noqa: N802
        """The transpose of a matrix."""
        if self.ndim != 2:
            raise ShapeError(f"T: needs 2 axes, not shape {self.shape}. Use .mT or permute_dims.")
        return self.mT

    @property
    def mT(self) -> Array:  # noqa: N802
        """The last two axes swapped."""
        return Array(self._tensor.mT)

    def to_device(self, device: str, /, *, stream: Any = None) -> Array:
        """The same elements on a device."""
        if stream is not None:
            raise ValueError("to_device: Slope has no streams to choose from. Leave out stream.")
        return Array(self._tensor.to(device=device))

    __add__, __radd__, __iadd__ = _operators("+", ops.add)
    __sub__, __rsub__, __isub__ = _operators("-", ops.sub)
    __mul__, __rmul__, __imul__ = _operators("*", ops.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators("/", ops.div)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("//", _arithmetic.floor_divide)
    __mod__, __rmod__, __imod__ = _operators("%", ops.remainder)
    __pow__, __rpow__, __ipow__ = _operators("**", _arithmetic.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators("@", products.matmul)
    __and__, __rand__, __iand__ = _operators("&", ops.bitwise_and)
    __or__, __ror__, __ior__ = _operators("|", ops.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators("^", ops.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators("<<", ops.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(">>", ops.bitwise_right_shift)
    __lt__, __le__ = _operator(ops.lt), _operator(ops.le)
    __gt__, __ge__ = _operator(ops.gt), _operator(ops.ge)
    __eq__ = _operator(ops.eq)  # type: ignore[assignment]
    __ne__ = _operator(ops.ne)  # type: ignore[assignment]

    def __neg__(self, /) -> Array:
        return Array(-self._tensor)

    def __pos__(self, /) -> Array:
        return Array(+self._tensor)

    def __abs__(self, /) -> Array:
        return Array(abs(self._tensor))

    def __invert__(self, /) -> Array:
        return Array(~self._tensor)

    def __getitem__(self, key: Any, /) -> Array:
        return Array(self._tensor[key])

    def __setitem__(self, key: Any, value: Operand, /) -> None:
        try:
            self._tensor[key] = value
        except MutationError:
            raise MutationError(
                "cannot change an array that a transform received or closed over: its owner would "
                "not see the change. Write x = x + y for x += y, or change asarray(x, copy=True)."
            ) from None

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Iterator[Array]:
        return map(Array, self._tensor)

    def __contains__(self, item: Operand) -> bool:
        return item in self._tensor

    def __bool__(self, /) -> bool:
        return bool(self._tensor)

    def __int__(self, /) -> int:
        return int(self._tensor)

    def __float__(self, /) -> float:
        return float(self._tensor)

    def __complex__(self, /) -> complex:
        return complex(self._tensor)

    def __index__(self, /) -> int:
        return self._tensor.__index__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. It holds a copy, unless the consumer asks for `copy=False`."""
        return self._tensor.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self._tensor,)

    def __format__(self, spec: str) -> str:
        return format(self._tensor, spec) if spec else repr(self)

    def __repr__(self) -> str:
        return "Array" + repr(self._tensor).removeprefix("tensor").replace("\n ", "\n")


# Tensors and NumPy's arrays are taken too, and a float that `jit` traces is a Tensor.
Operand: TypeAlias = Array | Tensor | complex


def _rebuilt(_: None, children: list[Any]) -> Any:
    """An Array on the very handle, which knows whether it may be assigned into."""
    (child,) = children
    if not isinstance(child, Tensor):  # from tree_map, or a Jacobian with respect to a tree
        return child
    array = object.__new__(Array)
    array._tensor = child
    return array


tree.NODES[Array] = tree.Node(lambda x: ((x._tensor,), None), _rebuilt, lambda _: [""])
override.KNOWN.add(Array)

"""Dim, DimList and DimTensor.

A DimTensor is a plain tensor whose first axes are its dims. Since `==` on a Dim is an op, the code
here works with the `Axis` behind each Dim, which compares by identity.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias, overload

import slope
from slope import DType, Tensor
from slope.errors import MutationError
from slope.extend import (
    Axis,
    TensorMethods,
    anywhere,
    assigned,
    current_trace,
    register_axes_node,
    to_tensor,
    to_value,
    use_axes,
)
from slope.primitives import reshape, transpose
from slope_dims._errors import DimensionBindError, DimensionMismatchError

Axes: TypeAlias = tuple[Axis, ...]
Parts: TypeAlias = tuple[Tensor, Axes]


class Ops:
    """The functions behind the methods here, which the package's `__init__` assigns.

    They are written with these types, so this module cannot import them.
    """

    dispatch: Callable[..., Any]
    order: Callable[..., Any]
    index: Callable[..., Any]


def size_of(axis: Axis) -> Any:
    """The size of a bound axis."""
    if axis.size is None:
        raise DimensionBindError(
            f"the dim {axis.name} is unbound: it has no size yet. Index a tensor with it first, "
            f"or set {axis.name}.size."
        )
    return axis.size


def bind(pairs: Iterable[tuple[Axis, Any]]) -> None:
    """Give each axis its size. If one conflicts, none changes."""
    fresh: list[Axis] = []
    try:
        for axis, size in pairs:
            if axis.size is None:
                axis.size = size
                fresh.append(axis)
            elif axis.size != size:
                raise DimensionBindError(
                    f"the dim {axis.name} has size {axis.size}, so it cannot be bound to size "
                    f"{size}. Use another dim, or `{axis.name} + 0` to index without binding."
                )
    except BaseException:
        for axis in fresh:
            axis.size = None
        raise


def _as_size(name: str, size: Any) -> Any:
    if not hasattr(size, "substitute"):  # which a dynamic size has
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"the size of the dim {name} must be an int, not {size!r}.")
        size = operator.index(size)
    if size < 0:
        raise DimensionBindError(f"the dim {name} cannot have size {size}. Use None for unknown.")
    return size


def _take_over(_: type, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return Ops.dispatch(func, args, kwargs)


class HasDims(TensorMethods):
    """What Dim and DimTensor share: all of Tensor's ops, and the methods about dims."""

    __slots__ = ("_axes",)
    _axes: Axes
    __slope_function__: Any = classmethod(_take_over)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The first-class dims. Use `order`, not their places here, to lay a result out."""
        return tuple(map(dim_of, axes_of(self)))

    @property
    def ndim(self) -> builtins.int:
        """The number of positional dims."""
        return len(self.shape)

    def order(self, *dims: Any) -> Any:
        """Make dims the first positional ones, in this order. A tuple of them is flattened."""
        return Ops.order(self, *dims)

    def index(self, dims: Any, indices: Any) -> Any:
        """Index one dim, or each of a list of them, whether first-class or positional."""
        return Ops.index(self, dims, indices)

    def _no_single_value(self, need: str) -> NoReturn:
        raise DimensionMismatchError(
            f"{need} needs a plain tensor, but this one has the dims {self._axes}. Reduce over "
            "them, or make them positional with .order(...)."
        )

    def numpy(self) -> NoReturn:
        """Raises, as do `tolist` and `item`: `order` the dims first."""
        self._no_single_value("numpy()")

    def tolist(self) -> NoReturn:
        """See `numpy`."""
        self._no_single_value("tolist()")

    def item(self) -> NoReturn:
        """See `numpy`."""
        self._no_single_value("item()")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._no_single_value("this conversion")

    def __bool__(self) -> builtins.bool:
        self._no_single_value("Python's `if`, `while` or bool()")

    def __int__(self) -> NoReturn:
        self._no_single_value("int()")

    def __float__(self) -> NoReturn:
        self._no_single_value("float()")


class Dim(HasDims):
    """A first-class dimension. Its identity is what counts; the name is for messages.

    As a value it is its range of indices: a 0-d int64 tensor that has this one dim.
    """

    __slots__ = ()

    def __init__(self, name: str = "dim", size: builtins.int | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Dim: the name must be a string, not {name!r}. Write Dim(name, size).")
        self._axes = (Axis(name, None if size is None else _as_size(name, size)),)
        self._axes[0].owner = self

    @property
    def name(self) -> str:
        """The name."""
        return self._axes[0].name

    @property
    def size(self) -> Any:
        """The size. Indexing binds it, or you can set it; either way it never changes after."""
        return size_of(axis_of(self))

    @size.setter
    def size(self, size: builtins.int) -> None:
        bind([(axis_of(self), _as_size(self.name, size))])

    @property
    def is_bound(self) -> builtins.bool:
        """Whether it has a size."""
        return axis_of(self).size is not None

    @property
    def shape(self) -> tuple[()]:
        """The positional shape of its value."""
        return ()

    @property
    def dtype(self) -> DType:
        """The dtype of its value."""
        return slope.int64

    def __hash__(self) -> builtins.int:
        return hash(axis_of(self))

    def __slope_static__(self) -> Axis:
        return axis_of(self)

    def __copy__(self) -> Dim:
        return self

    def __deepcopy__(self, memo: object) -> Dim:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.name, self._axes[0].size)

    def __repr__(self) -> str:
        return self.name


def axis_of(dim: Dim) -> Axis:
    """The axis behind a Dim."""
    use_axes(dim._axes)
    return dim._axes[0]


def axes_of(x: Any) -> Axes:
    """The axes that anything has hidden."""
    if not isinstance(x, HasDims):
        return ()
    use_axes(x._axes)
    return x._axes


def dim_of(axis: Axis) -> Dim:
    """The Dim in front of an axis."""
    if axis.owner is None:
        axis.owner = object.__new__(Dim)
        axis.owner._axes = (axis,)
    dim: Dim = axis.owner
    return dim


class DimList:
    """A sequence of Dims, made from a length, or from Dims, sizes and Nones.

    With neither, its length is open, and as an index it takes the remaining axes like `...`.
    """

    __slots__ = ("_dims", "_origin")
    __slope_function__: Any = classmethod(_take_over)

    def __init__(self, len_or_dims: int | Iterable[Any] | None = None, name: str = "dim") -> None:
        self._origin = Axis(name)
        self._dims: tuple[Dim, ...] | None = None
        if isinstance(len_or_dims, Iterable):
            items = enumerate(len_or_dims)
            self._dims = tuple(x if isinstance(x, Dim) else self._new(i, x) for i, x in items)
        elif len_or_dims is not None:
            self.bind_len(len_or_dims)

    def _new(self, position: int, size: Any = None) -> Dim:
        name = f"{self._origin.name}{position}"
        return dim_of(Axis(name, None if size is None else _as_size(name, size), self._origin))

    @property
    def is_bound(self) -> bool:
        """Whether it has a length."""
        return self._dims is not None

    def bind_len(self, length: int) -> None:
        """Give it a length, which never changes after."""
        if self._dims is None and length >= 0:
            self._dims = tuple(map(self._new, range(length)))
        elif self._dims is None or len(self._dims) != length:
            raise DimensionBindError(
                f"the DimList {self} cannot be bound to {length} dims. Use another DimList."
            )

    def bind(self, sizes: Sequence[int]) -> None:
        """Give it a length, and each of its Dims a size."""
        checked = [_as_size(self._origin.name, size) for size in sizes]
        self.bind_len(len(checked))
        bind(zip(map(axis_of, self), checked, strict=True))

    def _bound(self) -> tuple[Dim, ...]:
        if self._dims is None:
            raise DimensionBindError(
                f"the DimList {self} is unbound: it has no length yet. Index a tensor with it "
                "first, or call bind_len."
            )
        return self._dims

    def __len__(self) -> int:
        return len(self._bound())

    def __iter__(self) -> Iterator[Dim]:
        return iter(self._bound())

    @overload
    def __getitem__(self, index: int) -> Dim: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Dim, ...]: ...
    def __getitem__(self, index: int | slice) -> Dim | tuple[Dim, ...]:
        return self._bound()[index]

    def __repr__(self) -> str:
        return f"*{self._origin.name}" if self._dims is None else repr(self._dims)


def spliced(items: Iterable[Any]) -> list[Any]:
    """The items, with each DimList replaced by its Dims."""
    return [x for item in items for x in (item if isinstance(item, DimList) else (item,))]


class Deferred:
    """A result that is computed only if needed, since its next use may have a better way."""

    __slots__ = ("dtype", "shape", "trace")
    retained = True  # whether it is still of use once it has been computed

    def __init__(self, shape: tuple[Any, ...], dtype: DType) -> None:
        self.shape, self.dtype, self.trace = shape, dtype, current_trace()

    def compute(self, axes: Axes) -> Tensor:
        """The result, with these axes first."""
        raise NotImplementedError

    def truth(self) -> bool | None:
        """What bool() gives for the result, if that has a meaning."""
        return None


class DimTensor(HasDims):
    """A tensor with first-class dims, as indexing with Dims returns it.

    `shape`, `ndim` and integer dims speak only of its other, positional dims.
    """

    __slots__ = ("_data", "_deferred", "_indexed")
    _data: Any  # a handle that nothing else assigns into; None until `_deferred` is computed
    _deferred: Deferred | None
    _indexed: builtins.bool

    def __init__(self) -> None:
        raise TypeError("to make a DimTensor, index a tensor with Dims, as in x[i, j].")

    @property
    def shape(self) -> tuple[Any, ...]:
        """The sizes of the positional dims."""
        shape: tuple[Any, ...] = (
            self._deferred.shape if self._deferred else self._data.shape[len(self._axes) :]
        )
        return shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        dtype: DType = (self._deferred or self._data).dtype
        return dtype

    @property
    def device(self) -> str:
        """Where the elements are."""
        return parts(self)[0].device

    def size(self, dim: Any = None) -> Any:
        """The positional shape, or the size of one dim of either kind."""
        if isinstance(dim, Dim):
            place_of("size", axis_of(dim), axes_of(self))
            return dim.size
        return super().size(dim)

    @property
    def values(self) -> Any:
        """Of a `max` or a `min` over a dim, as `Tensor.values`."""
        return attach(parts(self)[0].values, self._axes)

    @property
    def indices(self) -> Any:
        """Of a `max` or a `min` over a dim, as `Tensor.indices`."""
        return attach(parts(self)[0].indices, self._axes)

    def __setitem__(self, index: Any, value: Any) -> None:
        data = parts(self)[0]
        if self._indexed or data is not self._data:
            raise MutationError(
                "cannot assign into the result of indexing, or into a tensor that a transform "
                "closed over: its owner would not see the change. Write x[i, 0] = v instead of "
                "x[i][0] = v, or assign into a .clone()."
            )
        new, axes = parts(assigned(self, index, value, "set"))
        data[...] = arranged(new, axes, self._axes)
        self._deferred = None

    def __bool__(self) -> builtins.bool:
        truth = self._deferred.truth() if self._deferred else None
        return super().__bool__() if truth is None else truth

    def __copy__(self) -> Any:
        return self.clone()

    def __deepcopy__(self, memo: object) -> Any:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (parts(self)[0], self.dims)

    def __repr__(self) -> str:
        data, axes = parts(self)
        shape = f" shape={self.shape}" if isinstance(data, Tensor) else ""
        return f"{data!r}\nwith dims=({', '.join(map(repr, axes))}){shape}"


def attach(data: Any, axes: Axes, deferred: Deferred | None = None) -> Any:
    """The tensor whose dims are the first axes of `data`. With no axes, that is `data` itself."""
    if not axes:
        return data
    x = object.__new__(DimTensor)
    x._data, x._axes, x._deferred, x._indexed = data, axes, deferred, False
    return x


def parts(x: Any) -> Parts:
    """The plain tensor behind anything that can stand for a tensor, and its hidden axes."""
    if type(x) is DimTensor:
        use_axes(x._axes)
        deferred = x._deferred
        if deferred is None or x._data is not None:
            return x._data, x._axes
        with slope.enable_grad():  # what counts is where it was written, not where it is needed
            data = deferred.compute(x._axes)
        if deferred.trace is current_trace():  # under a later trace, `data` may be a tracer
            x._data, x._deferred = data, deferred if deferred.retained else None
        return data, x._axes
    if isinstance(x, Dim):
        return anywhere(slope.arange(x.size)), x._axes
    return x if isinstance(x, Tensor) else anywhere(x), ()


def place_of(op: str, axis: Axis, axes: Axes) -> int:
    """Where an axis is among a tensor's."""
    if axis not in axes:
        raise DimensionMismatchError(
            f"{op}: the tensor has no dim {axis}; its dims are {axes}. Bind the dim by indexing, "
            f"or add it with .expand({axis.name}). Dims of one name may be different objects."
        )
    return axes.index(axis)


def positional(op: str, dim: Any, rank: int) -> int:
    """An integer dim, in `range(rank)`."""
    if not hasattr(dim, "__index__"):
        raise TypeError(f"{op}: a dim must be a Dim or an int, not {dim!r}.")
    if not -rank <= dim < rank:
        raise IndexError(
            f"{op}: dim {dim} is out of range for a tensor with {rank} positional dim(s). Name a "
            "first-class dim by its Dim."
        )
    return operator.index(dim) % rank


def union(groups: Sequence[Axes]) -> Axes:
    """All the axes, in the order of a group that has them all or else as they first appear."""
    if groups.count(groups[0]) == len(groups):
        return groups[0]
    every = tuple(dict.fromkeys([axis for group in groups for axis in group]))
    return next((group for group in groups if len(group) == len(every)), every)


def permuted(data: Tensor, order: list[int]) -> Tensor:
    """`permute` of the first axes, skipped if it would change nothing."""
    if order == sorted(order):
        return data
    x = to_value(data)
    return to_tensor(transpose(x, order=(*order, *range(len(order), len(x.shape)))))


def arranged(data: Tensor, own: Axes, axes: Axes, rank: int = 0) -> Tensor:
    """`data`, to broadcast against a tensor that has `axes` and then `rank` positional dims."""
    missing = max(rank + len(own) - data.ndim, 0)
    if own == axes and not missing:
        return data
    data = permuted(data, [own.index(axis) for axis in axes if axis in own])
    if len(own) == len(axes) and not missing:
        return data
    x = to_value(data)
    sizes = iter(x.shape)
    hidden = [next(sizes) if axis in own else 1 for axis in axes]
    return to_tensor(reshape(x, shape=(*hidden, *[1] * missing, *sizes)))


def _restored(data: Tensor, dims: tuple[Dim, ...]) -> Any:
    return attach(data, tuple(map(axis_of, dims)))


def _flatten(x: DimTensor) -> tuple[list[Any], Axes]:
    return [parts(x)[0]], x._axes


def _unflatten(axes: Axes, children: list[Any]) -> Any:
    (data,) = children
    if isinstance(data, DimTensor):  # tree_map's function brought in dims of its own
        return data[tuple(map(dim_of, axes))]
    if isinstance(data, Tensor):
        if data.ndim < len(axes):
            raise DimensionMismatchError(
                f"a tensor of shape {data.shape} cannot take the dims {axes}. As a pytree, a "
                "DimTensor holds a plain tensor with its dims first; to map over it whole, pass "
                "is_leaf to tree_map."
            )
        bind(zip(axes, data.shape, strict=False))
    return attach(data, axes)


register_axes_node(DimTensor, _flatten, _unflatten, DimensionMismatchError)
register_axes_node(Dim, lambda dim: ((), dim._axes), lambda axes, _: dim_of(axes[0]))
slope.register_node(
    DimList,
    lambda dims: (dims, None) if dims.is_bound else ((), dims),
    lambda unbound, dims: DimList(dims) if unbound is None else unbound,
)

"""Checks for the arguments of ops that are not tensors: dims, sizes and devices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from slope._base import dtypes
from slope._base.sizes import Extent, Shape, Size
from slope.errors import ShapeError, SlopeError

Dims: TypeAlias = int | Sequence[int] | None

_SEQUENCES = tuple, list, range


def as_int(op: str, what: str, x: Any) -> int:
    """A Python int."""
    try:
        return operator.index(x)
    except SlopeError:
        raise
    except TypeError:
        raise TypeError(f"{op}: {what} must be an int, not {x!r}.") from None


def as_extent(op: str, x: Any) -> Extent:
    """An int or a symbolic size, of either sign."""
    return Size(x.terms) if isinstance(x, Size) else as_int(op, "a size", x)


def unpacked(args: Sequence[Any]) -> Sequence[Any]:
    """The items of `f(1, 2)` or of `f((1, 2))`."""
    return args[0] if len(args) == 1 and isinstance(args[0], _SEQUENCES) else args


def listed(op: str, args: Sequence[Any], keyword: Any) -> Sequence[Any]:
    """The items of `f(1, 2)`, of `f((1, 2))` or of `f(name=(1, 2))`."""
    if keyword is not None and args:
        raise TypeError(f"{op}: got both {tuple(args)} and {keyword}. Give only one of them.")
    return unpacked(args if keyword is None else [keyword])


def as_shape(op: str, sizes: Any) -> Shape:
    """A shape with no negative size."""
    shape = tuple([as_extent(op, size) for size in unpacked([sizes])])
    if any(size < 0 for size in shape):
        raise ShapeError(f"{op}: the shape {shape} has a negative size.")
    return shape


def as_axis(op: str, dim: Any, ndim: int) -> int:
    """A dim in `range(ndim)`. As in PyTorch, a 0-d tensor accepts 0 and -1."""
    axis, limit = as_int(op, "a dim", dim), max(ndim, 1)
    if not -limit <= axis < limit:
        raise IndexError(f"{op}: dim {axis} is out of range; use one from {-limit} to {limit - 1}.")
    return axis % limit


def as_axes(op: str, dims: Any, ndim: int) -> tuple[int, ...]:
    """Distinct dims, in the order given. None means all of them."""
    if dims is None:
        return tuple(range(ndim))
    axes = tuple([as_axis(op, dim, ndim) for dim in unpacked([dims])])
    if len(set(axes)) < len(axes):
        raise ShapeError(f"{op}: the dims {dims} name one dim twice.")
    return axes if ndim else ()


def per_axis(op: str, what: str, x: Any, count: int) -> tuple[int, ...]:
    """One int for each of `count` axes, from one for all or from a sequence."""
    items = tuple([as_int(op, what, item) for item in unpacked([x])])
    if len(items) not in (1, count):
        raise ShapeError(f"{op}: {what} needs one int or {count} of them, but is {x}.")
    return items * count if len(items) == 1 else items


def conversion(
    *targets: Any, dtype: Any = None, device: Any = None
) -> tuple[dtypes.DType | None, Any]:
    """The dtype and the device that the arguments of `to` ask for. Either may be None."""
    for target in targets:
        if isinstance(target, bool):  # `non_blocking` or `copy`
            continue
        if isinstance(target, str) and target not in dtypes.DTYPES:
            device = target
        elif isinstance(target, type) or not hasattr(target, "dtype"):
            dtype = target
        else:
            dtype, device = target.dtype, getattr(target, "device", device)
    return None if dtype is None else dtypes.as_dtype(dtype), device


def one_of(op: str, what: str, x: object, choices: Sequence[object]) -> None:
    """Raise unless `x` is among the choices."""
    if x not in choices:
        raise ValueError(f"{op}: {what} must be one of {', '.join(map(repr, choices))}, not {x!r}.")

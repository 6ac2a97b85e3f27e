"""Faster ways for ops that work along the dims that they are given, and treat all others alike.

Such an op can run on the tensor behind a DimTensor as it lies, once its dims are renumbered.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

from slope import Tensor
from slope.errors import ShapeError
from slope_dims._along import along, dims_in
from slope_dims._batching import NO_SHAPE, Func, attach_all
from slope_dims._errors import DimensionBindError
from slope_dims._types import Axes, Dim, DimTensor, attach, axis_of, parts, place_of


@functools.cache
def _dim_parameter(func: Func) -> tuple[int, str, Any]:
    """Its position, name and default."""
    parameters = enumerate(inspect.signature(func).parameters.values())
    return next((at, p.name, p.default) for at, p in parameters if p.name in ("dim", "dims"))


def axiswise(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`along`. Positional dims need only be counted from the end."""
    if args and type(args[0]) is DimTensor:
        (at, name, default), rank = _dim_parameter(func), args[0].ndim
        spec = args[at] if at < len(args) else kwargs.get(name, default)
        dims = dims_in(spec)
        plain = NO_SHAPE.issuperset(map(type, dims_in((*args[1:], *kwargs.values()))))
        if plain and dims and all(type(dim) is int and -rank <= dim < rank for dim in dims):
            back: Any = [dim % rank - rank for dim in dims]
            back = back[0] if type(spec) is int else back
            data, axes = parts(args[0])
            try:
                if at < len(args):
                    return attach_all(
                        func(data, *args[1:at], back, *args[at + 1 :], **kwargs), axes
                    )
                return attach_all(func(data, *args[1:], **{**kwargs, name: back}), axes)
            except ShapeError:
                pass  # `along` fails too, but speaks of the positional shape
    return along(func, args, kwargs)


def _in_place(
    func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Tensor, Axes, list[int]] | None:
    """For a call that gives just a tensor and Dims, the result on its axes as they lie."""
    if len(args) + len(kwargs) != 2 or not args or (kwargs and "dim" not in kwargs):
        return None
    spec = kwargs["dim"] if kwargs else args[1]
    dims = dims_in(spec)
    if not dims or not all(isinstance(dim, Dim) for dim in dims):
        return None
    data, axes = parts(args[0])
    places = [place_of(func.__name__, axis_of(dim), axes) for dim in dims]
    if len(set(places)) < len(places):
        raise DimensionBindError(f"{func.__name__}: the dims {spec} name one dim twice.")
    return func(data, places[0] if len(places) == 1 else tuple(places)), axes, places


def reduction(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`along` for a reduction, which need not move any axis."""
    if found := _in_place(func, args, kwargs):
        out, axes, places = found
        return attach(out, tuple([axis for i, axis in enumerate(axes) if i not in places]))
    return axiswise(func, args, kwargs)


def running(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`along` for an op that keeps its operand's shape, which need not move any axis."""
    found = _in_place(func, args, kwargs)
    return attach(found[0], found[1]) if found else axiswise(func, args, kwargs)

"""The second rule: a Dim goes wherever an integer dim does.

The Dims that a call names become its operands' first positional dims, and the op gets their
numbers. If the result still has those axes, they become the Dims again.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import slope
from slope import Tensor
from slope_dims._arranging import expanded, order
from slope_dims._batching import Func, batched, mapped
from slope_dims._errors import DimensionBindError
from slope_dims._types import (
    Axes,
    Dim,
    DimList,
    DimTensor,
    attach,
    axes_of,
    axis_of,
    dim_of,
    parts,
    place_of,
    positional,
    size_of,
    spliced,
    union,
)

# The parameters that take dims, in PyTorch's spelling.
_DIM_PARAMETERS = {"axis", "axis0", "axis1", "dim", "dim0", "dim1", "dim2", "dimension", "dims"}
_DIM_PARAMETERS |= {"destination", "end_dim", "source", "start_dim"}
# Ops that move or resize the axis. It stays positional even if its size happens not to change.
_RESIZING = """
    cat chunk cumulative_trapezoid diagonal diff flatten gather index_select movedim narrow permute
    repeat_interleave rot90 split split_with_sizes swapaxes take tensor_split topk transpose
    unflatten unfold unique unique_consecutive unsqueeze
""".split()  # noqa: SIM905


@functools.cache
def _signature(func: Func) -> inspect.Signature | None:
    """The signature of an op that takes dims or a shape."""
    signature = inspect.signature(func)
    return None if {*_DIM_PARAMETERS, "size"}.isdisjoint(signature.parameters) else signature


def dims_in(spec: Any) -> list[Any]:
    """The Dims and ints in an argument that names one dim or several."""
    if isinstance(spec, (list, tuple, DimList)):
        found: list[Any] = []
        for item in spec:
            found += dims_in(item) if isinstance(item, (list, tuple, DimList)) else (item,)
        return found
    return [spec]


def refuse_keepdim(op: str, axes: Sequence[Any]) -> None:
    """Raise the error for `keepdim=True` with Dims."""
    raise DimensionBindError(
        f"{op}: keepdim=True cannot keep the dims {tuple(axes)}, since their sizes cannot become "
        "1. Leave it out: the result broadcasts against the input as it is."
    )


def along(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Any op, with or without Dims for its dims."""
    signature = _signature(func)
    if signature is None or Dim not in map(type, dims_in((*args, *kwargs.values()))):
        return batched(func, args, kwargs)
    try:
        call = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{func.__name__}: {error}.") from None
    call.apply_defaults()
    values = call.arguments
    for name, parameter in signature.parameters.items():  # flip(x, i) is flip(x, dims=(i,))
        if parameter.kind is parameter.VAR_POSITIONAL and values[name]:
            for twin in {"dims", "size"}.intersection(values):
                if values[twin] is None:
                    values[twin], values[name] = tuple(dims_in(values[name])), ()
    if shape := _axes_in(values.get("size")):  # as in randn(i, j)
        values["size"] = tuple(n for n in dims_in(values["size"]) if not isinstance(n, Dim))
        for axis in shape:
            size_of(axis)
        return batched(func, call.args, call.kwargs, shape)
    axes = _axes_in([values[name] for name in _dim_parameters(values)])
    if not axes:
        return batched(func, args, kwargs)
    if values.get("keepdim"):
        refuse_keepdim(func.__name__, axes)
    resizing = func.__name__ in _RESIZING and not _has(values.get("index"), axes)
    rank = _lift(func.__name__, values, axes)
    out = batched(func, call.args, call.kwargs)
    if resizing:
        return out
    sizes = tuple(axis.size for axis in axes)

    def rebound(x: Any) -> Any:
        if not (isinstance(x, Tensor | DimTensor) and x.ndim == len(axes) + rank):
            return x
        data, own = parts(x)
        return attach(data, own + axes) if x.shape[: len(axes)] == sizes else x

    return slope.tree_map(rebound, out, is_leaf=lambda x: isinstance(x, DimTensor))


def _dim_parameters(values: dict[str, Any]) -> list[str]:
    """Without a `destination`, a `source` is a tensor."""
    moves = "destination" in values
    return [name for name in values if name in _DIM_PARAMETERS and (moves or name != "source")]


def _axes_in(spec: Any) -> Axes:
    return tuple(dict.fromkeys(axis_of(dim) for dim in dims_in(spec) if isinstance(dim, Dim)))


def _lift(op: str, values: dict[str, Any], axes: Axes) -> int:
    """Rewrite a call's arguments so that `axes` are positional. Returns the rank after them."""
    named = _dim_parameters(values)
    operands = {name: value for name, value in values.items() if name not in named}
    found: list[Any] = []
    mapped(found.append, list(operands.values()))
    every = union([(), *(axes_of(x) for x in found)])
    for axis in axes:
        place_of(op, axis, every)
    first = next(iter(operands))
    tensors = [x for x in dims_in(list(operands.values())) if hasattr(x, "ndim")]
    broadcasts = op not in _RESIZING and "index" not in operands
    rank: int = max(x.ndim for x in tensors) if broadcasts else dims_in(operands[first])[0].ndim

    def lifted(x: Any, always: bool) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(lifted(item, always) for item in x)
        if not (_has(x, axes) or (always and hasattr(x, "ndim"))):
            return x
        dims = list(map(dim_of, axes))
        x = expanded(x, [axis for axis in axes if axis not in axes_of(x)])
        if broadcasts and x.ndim < rank:
            x = x.reshape(*[1] * (rank - x.ndim), *x.shape)
        return order(x, *dims)

    def numbered(spec: Any) -> Any:
        if isinstance(spec, list | tuple | DimList):
            return tuple(map(numbered, spliced(spec)))
        if isinstance(spec, Dim):
            return axes.index(axis_of(spec))
        return None if spec is None else len(axes) + positional(op, spec, rank)

    values.update({name: lifted(x, name == first) for name, x in operands.items()})
    for name in named:
        spec = values[name]
        # The last dim is the last one, whichever kind it is: flatten(i) takes all from i on.
        values[name] = spec if name == "end_dim" and repr(spec) == "-1" else numbered(spec)
    return rank


def _has(x: Any, axes: Axes) -> bool:
    return not set(axes).isdisjoint(axes_of(x))

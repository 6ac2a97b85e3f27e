"""Ops that make dims positional, or give a tensor new ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import slope
from slope.extend import Axis, alias
from slope_dims._batching import Func, batched
from slope_dims._errors import DimensionBindError, DimensionMismatchError
from slope_dims._types import (
    Axes,
    Dim,
    DimList,
    arranged,
    attach,
    axes_of,
    axis_of,
    bind,
    parts,
    permuted,
    place_of,
    positional,
    size_of,
    spliced,
    union,
)


def _place(op: str, dim: Any, axes: Axes, ndim: int) -> int:
    """Which of a tensor's `ndim` axes, hidden ones included, a Dim or an int is."""
    if isinstance(dim, Dim):
        return place_of(op, axis_of(dim), axes)
    return len(axes) + positional(op, dim, ndim - len(axes))


def _ordered(op: str, input: Any, dims: Sequence[Any]) -> Any:
    data, axes = parts(input)
    ndim = data.ndim
    groups = [
        [_place(op, dim, axes, ndim) for dim in spliced(item)]
        if isinstance(item, tuple | list)
        else [_place(op, item, axes, ndim)]
        for item in spliced(dims)
    ]
    chosen = [place for group in groups for place in group]
    if len(set(chosen)) < len(chosen):
        raise DimensionBindError(
            f"{op}: {tuple(dims)} names one dim twice. Name each once; for a diagonal matrix, "
            "multiply by (i == j)."
        )
    hidden = [place for place in range(len(axes)) if place not in chosen]
    rest = [place for place in range(len(axes), ndim) if place not in chosen]
    out = permuted(data, hidden + chosen + rest)
    if any(len(group) != 1 for group in groups):
        shape = data.shape
        merged = [math.prod(shape[place] for place in group) for group in groups]
        out = out.reshape([*(shape[i] for i in hidden), *merged, *(shape[i] for i in rest)])
    return attach(alias(data) if out is data else out, tuple([axes[i] for i in hidden]))


def order(input: Any, *dims: Any) -> Any:
    """Make `dims` the first positional dims, in this order.

    Each is a Dim, a DimList, an int for a positional dim, or a tuple or list of those, which is
    flattened into one. The result is a plain tensor if no first-class dim remains.
    """
    return _ordered("order", input, dims)


def index(input: Any, dims: Any, indices: Any) -> Any:
    """Index one dim, or each of a list of dims by the matching one of a list of indices.

    A dim is a Dim or an int, and a tuple of them is flattened first. An index is anything that
    goes between brackets, so `index(x, i, j)` renames and `index(x, i, (a, b))` splits.
    """
    if not (isinstance(dims, tuple | list) and isinstance(indices, tuple | list)):
        dims, indices = [dims], [indices]
    if len(dims) != len(indices):
        raise DimensionBindError(
            f"index: the dims {dims} and the {len(indices)} indices must be as many. To flatten "
            "several dims into one, put them in a tuple of their own."
        )
    dims = [tuple(dim) if isinstance(dim, DimList) else dim for dim in dims]
    rank = input.ndim
    moved = [i for i, dim in enumerate(dims) if isinstance(dim, Dim | tuple | list)]
    packs = [spliced(dims[i]) for i in moved if not isinstance(dims[i], Dim)]
    taken = [positional("index", d, rank) for p in packs for d in p if not isinstance(d, Dim)]
    staying = [
        (positional("index", d, rank), indices[i]) for i, d in enumerate(dims) if i not in moved
    ]
    if len({*taken, *dict(staying)}) < len(taken) + len(staying):
        raise DimensionBindError(f"index: {dims} names one dim twice. Name each once.")
    rest = [dict(staying).get(i, slice(None)) for i in range(rank) if i not in taken]
    return _ordered("index", input, [dims[i] for i in moved])[*(indices[i] for i in moved), *rest]


def expanded(input: Any, new: Sequence[Axis]) -> Any:
    """`input`, repeated along axes that it lacks."""
    data, axes = parts(input)
    if len({*new, *axes}) < len(new) + len(axes):
        raise DimensionMismatchError(
            f"expand: cannot add the dims {tuple(new)} to a tensor that has {axes}: each dim may "
            "occur only once. Leave out those that it has."
        )
    return attach(data.expand([*map(size_of, new), *data.shape]), (*new, *axes))


def expand(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`expand`, in which Dims are added and any sizes apply to the positional dims."""
    if len(args) == 1 and kwargs.keys() == {"size"}:
        args, kwargs = (*args, kwargs["size"]), {}
    sizes = spliced(args[1] if len(args) == 2 and isinstance(args[1], tuple | list) else args[1:])
    new = [axis_of(size) for size in sizes if isinstance(size, Dim)]
    if kwargs or not (new or any(isinstance(arg, DimList) for arg in args)):
        return batched(func, args, kwargs)
    shape = [size for size in sizes if not isinstance(size, Dim)]
    return expanded(func(args[0], shape) if shape else args[0], new)


def _joined(op: str, tensors: Sequence[Any], new_dim: Any) -> Axes:
    """The axes of the tensors that `op` joins into `new_dim`."""
    if not isinstance(new_dim, Dim):
        raise TypeError(f"{op}: new_dim must be a Dim, not {new_dim!r}. For an int use slope.{op}.")
    if not isinstance(tensors, tuple | list) or not tensors:
        raise TypeError(f"{op}: pass a list of one or more tensors, as in {op}([a, b], ...).")
    axes = union(list(map(axes_of, tensors)))
    if axis_of(new_dim) in axes:
        raise DimensionMismatchError(
            f"{op}: the tensors have the dim {axis_of(new_dim)} already. Make a new one."
        )
    return axes


def stack(tensors: Sequence[Any], new_dim: Dim, dim: Dim | int = 0) -> Any:
    """Join tensors along `new_dim`. `dim` says only where it goes in the result's `dims`."""
    axes = _joined("stack", tensors, new_dim)
    data, own = parts(slope.stack(list(tensors), 0))
    if isinstance(dim, Dim):
        place_of("stack", axis_of(dim), axes)
        at = own.index(axis_of(dim))
    else:
        at = len(own) if positional("stack", dim, data.ndim - len(own)) else 0
    new_dim.size = len(tensors)
    wanted = (*own[:at], axis_of(new_dim), *own[at:])
    return attach(arranged(data, (*own, axis_of(new_dim)), wanted), wanted)


def stack_either(tensors: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """`slope.stack`, whose new dim may be a Dim."""
    if "new_dim" in kwargs or (args and isinstance(args[0], Dim)):
        return stack(tensors, *args, **kwargs)
    if not args and isinstance(kwargs.get("dim"), Dim):
        return stack(tensors, kwargs["dim"])
    return batched(slope.stack, (tensors, *args), kwargs)


def cat(tensors: Sequence[Any], dim: Any, new_dim: Dim) -> Any:
    """Join tensors along `dim`, or along a dim of each from a list, which becomes `new_dim`."""
    _joined("cat", tensors, new_dim)
    dims = list(dim) if isinstance(dim, tuple | list | DimList) else [dim] * len(tensors)
    if len(dims) != len(tensors):
        raise DimensionBindError(
            f"cat: {len(tensors)} tensors cannot have the dims {dim}. Give one dim, or one each."
        )
    rows = [_ordered("cat", x, [own]) for x, own in zip(tensors, dims, strict=True)]
    data, axes = parts(slope.cat(rows)[new_dim])
    return attach(alias(data), axes)


def _shares(pieces: Sequence[Axis], total: Any, dim: Any) -> list[Any]:
    """The size of each piece. The unbound ones share the rest, and the last may get less."""
    unbound = sum(axis.size is None for axis in pieces)
    rest = total - sum(axis.size for axis in pieces if axis.size is not None)
    if rest < 0 if unbound else rest != 0:
        raise DimensionBindError(
            f"split: the dims {tuple(pieces)} do not add up to dim {dim} of size {total}. Change "
            "a size, or leave one unbound to take the rest."
        )
    share, sizes = (rest + unbound - 1) // max(unbound, 1), []
    for axis in pieces:
        sizes.append(min(share, rest) if axis.size is None else axis.size)
        rest -= sizes[-1] if axis.size is None else 0
    return sizes


def split(input: Any, split_size_or_sections: Any, dim: Dim | int = 0) -> tuple[Any, ...]:
    """Cut along `dim` into a piece for each Dim in a list. The unbound Dims share the rest.

    With sizes instead of Dims, the pieces have a positional dim, as in `slope.split`.
    """
    sections = split_size_or_sections
    listed = spliced(sections) if isinstance(sections, tuple | list | DimList) else []
    pieces = [axis_of(piece) for piece in listed if isinstance(piece, Dim)]
    if isinstance(sections, Dim) or 0 < len(pieces) < len(listed):
        raise TypeError(f"split: give a size, a list of sizes or a list of Dims, not {sections!r}.")
    if not pieces:
        if isinstance(dim, Dim):
            input, dim = _ordered("split", input, [dim]), 0
        return tuple(batched(slope.split, (input, sections, dim), {}))
    data, axes = parts(input)
    at = _place("split", dim, axes, data.ndim)
    others = axes[:at] + axes[at + 1 :]
    if clash := [piece for piece in pieces if piece in others]:
        raise DimensionMismatchError(
            f"split: the tensor has the dim {clash[0]} already. Make a new one for the piece."
        )
    sizes = _shares(pieces, data.shape[at], dim)
    bind(zip(pieces, sizes, strict=True))
    if at > len(axes):
        data, at = data.movedim(at, len(axes)), len(axes)
    cuts = zip(data.split(sizes, at), pieces, strict=True)
    return tuple(attach(cut, (*others[:at], piece, *others[at:])) for cut, piece in cuts)


def tensordot(a: Any, b: Any, dims: Any = 2) -> Any:
    """`slope.tensordot`, in whose two lists of dims there may be Dims."""
    if isinstance(dims, tuple | list) and len(dims) == 2:
        left, right = (spliced(d if isinstance(d, tuple | list) else [d]) for d in dims)
        a, b = _ordered("tensordot", a, left), _ordered("tensordot", b, right)
        dims = list(range(len(left))), list(range(len(right)))
    return batched(slope.tensordot, (a, b, dims), {})

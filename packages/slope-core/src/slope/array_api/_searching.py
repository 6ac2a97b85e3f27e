"""Searching, sorting and distinct elements."""

from __future__ import annotations

from typing import Literal, NamedTuple

from slope._operands.arguments import one_of
from slope._operands.conversion import promoted, value_of, wrap
from slope._ops import elementwise as ops
from slope._ops import reductions, searching, selection
from slope._ops.shape import stack
from slope._primitives.shape import positions
from slope.array_api._array import Array, Operand
from slope.array_api._axes import with_axis
from slope.errors import ShapeError


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first greatest value along an axis, or in the flattened array."""
    axis = None if axis is None else with_axis("argmax", x, axis)[1]
    return Array(reductions.argmax(x, axis, bool(keepdims)))


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first least value along an axis, or in the flattened array."""
    axis = None if axis is None else with_axis("argmin", x, axis)[1]
    return Array(reductions.argmin(x, axis, bool(keepdims)))


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """For each axis, the coordinates of the nonzero elements."""
    if not value_of("nonzero", x).shape:
        raise ShapeError("nonzero: a 0-d array has no coordinates. Reshape it to (1,).")
    return tuple(map(Array, selection.nonzero(x, as_tuple=True)))


def where(condition: Array, x1: Operand, x2: Operand, /) -> Array:
    """`x1` where the condition holds, and `x2` elsewhere."""
    return Array(ops.where(condition, *map(wrap, promoted("where", x1, x2))))


def searchsorted(
    x1: Array,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Where to insert each of `x2` into the vector `x1`, or `x1[sorter]`, to keep it ascending.

    `side` says on which side of equal elements. NaN is the largest, as in `sort`.
    """
    one_of("searchsorted", "side", side, ("left", "right"))
    if len(shape := value_of("searchsorted", x1).shape) != 1:
        raise ShapeError(f"searchsorted: x1 must be a vector, but has shape {shape}.")
    return Array(searching.searchsorted(x1, x2, side=side, sorter=sorter))


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort along an axis. The sort is always stable, and NaN is the largest."""
    return Array(reductions.argsort(*with_axis("argsort", x, axis), descending))


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The elements in the order of `argsort`."""
    return Array(reductions.sort(*with_axis("sort", x, axis), descending).values)


class UniqueAll(NamedTuple):
    """The result of `unique_all`."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    """The result of `unique_counts`."""

    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    """The result of `unique_inverse`."""

    values: Array
    inverse_indices: Array


def unique_all(x: Array, /) -> UniqueAll:
    """The distinct elements, where each first occurs, each element's place among them, and counts.

    They ascend, and complex ones by their real parts first. Every NaN is distinct.
    """
    whole = wrap(value_of("unique_all", x))
    flat, size = whole.flatten(), whole.numel()
    keys = stack([flat.real, flat.imag], 1) if flat.dtype.is_complex else flat
    _, inverse, counts = selection.unique(keys, return_inverse=True, return_counts=True, dim=0)
    first = counts.full_like(size).at[inverse].min(wrap(positions((size,), 0)))
    return UniqueAll(*map(Array, (flat[first], first, inverse.reshape(whole.shape), counts)))


def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct elements, and each element's place among them."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Array, /) -> Array:
    """The distinct elements."""
    return unique_all(x).values

"""Ops that find, count and bin elements."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from slope._base import dtypes
from slope._base.dispatch import concrete, peek
from slope._base.sizes import numel
from slope._base.values import Value
from slope._operands.arguments import Dims, as_axis, as_int, as_shape, one_of
from slope._operands.conversion import (
    TensorLike,
    broadcast_to,
    common_shape,
    promoted,
    tensor_of,
    value_of,
    widened,
    wrap,
)
from slope._operands.override import overridable
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.lookup import along, as_index, checked, count_not_above, refuse, take, unravelled
from slope._ops.padding import pad
from slope._ops.selection import nonzero
from slope._ops.shape import cat, stack
from slope._primitives.elementwise import eq, ne
from slope._primitives.families import check_kind
from slope._primitives.shape import replaced, reshaped
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


@overridable
def take_along_dim(input: TensorLike, indices: TensorLike, dim: int | None = None) -> Tensor:
    """`gather` in which the other dims broadcast; or with no `dim`, of the flattened tensors."""
    op = "take_along_dim"
    x, at = value_of(op, input), as_index(op, indices)
    if dim is None:
        return take(wrap(x), wrap(at).flatten())
    if at.ndim != x.ndim:
        raise ShapeError(f"{op}: the shapes {x.shape} and {at.shape} must have as many dims.")
    axis = as_axis(op, dim, x.ndim)
    if not x.shape:
        return take(wrap(x), wrap(at))
    at = checked(op, at, x.shape[axis], negative=True)
    rest = common_shape(op, [replaced(v.shape, axis, 1) for v in (x, at)])
    x, at = (broadcast_to(op, v, replaced(rest, axis, v.shape[axis])) for v in (x, at))
    return wrap(along(x, at, axis))


def _sorts_before(a: Value, b: Value) -> Value:
    return (a < b) | (ne(b, b) & eq(a, a))


def _sorts_no_later(a: Value, b: Value) -> Value:
    return (a <= b) | ne(b, b)


@overridable
def searchsorted(
    sorted_sequence: TensorLike,
    input: TensorLike,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: TensorLike = None,
) -> Tensor:
    """Where to insert each element into an ascending vector, or into the matching row of many.

    It goes before its equals, or with `right` after them. NaN is the largest, as in `sort`.
    `sorter` holds the indices that make the sequence ascend.
    """
    op = "searchsorted"
    one_of(op, "side", side, (None, "left", "right"))
    if right and side == "left":
        raise ValueError(f"{op}: right=True contradicts side='left'. Give one of them.")
    bounds, values = promoted(op, sorted_sequence, input)
    check_kind(op, bounds, "buif")
    if not bounds.shape or (bounds.ndim > 1 and bounds.shape[:-1] != values.shape[:-1]):
        raise ShapeError(
            f"{op}: a sequence of shape {bounds.shape} does not go with values of shape "
            f"{values.shape}. It must be a vector, or match them in all dims but the last."
        )
    if sorter is not None:
        if (shape := value_of(op, sorter).shape) != bounds.shape:
            raise ShapeError(f"{op}: sorter has shape {shape}, but the sequence {bounds.shape}.")
        bounds = take_along_dim(wrap(bounds), sorter, -1)._value
    rows = values if bounds.ndim > 1 else reshaped(values, (numel(values.shape),))
    counts = _sorts_no_later if right or side == "right" else _sorts_before
    places = wrap(reshaped(count_not_above(bounds, rows, counts), values.shape))
    return places.to(dtypes.int32) if out_int32 else places


@overridable
def bucketize(
    input: TensorLike, boundaries: TensorLike, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """`searchsorted` in a vector of boundaries."""
    if len(shape := value_of("bucketize", boundaries).shape) != 1:
        raise ShapeError(f"bucketize: the boundaries must be a vector, but have shape {shape}.")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@overridable
def isin(
    elements: TensorLike,
    test_elements: TensorLike,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    """Where an element is among `test_elements`; or with `invert`, where it is not."""
    x, tests = map(wrap, promoted("isin", elements, test_elements))
    tests = tests.detach().flatten().sort().values
    places = searchsorted(tests, x)
    found: Tensor = (places < tests.shape[0]) & (tests.take(places, mode="fill") == x)
    return ~found if invert else found


@overridable
def bincount(input: TensorLike, weights: TensorLike = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the sum of its weights.

    Under `jit` and `vmap` the length is `minlength`, and a larger integer raises IndexError.
    """
    op = "bincount"
    at, (length,) = as_index(op, input), as_shape(op, [minlength])
    each = wrap(at).ones_like() if weights is None else tensor_of(op, weights)
    if at.ndim != 1 or each._value.shape != at.shape:
        raise ShapeError(f"{op}: needs vectors of one length, not {at.shape} and {each.shape}.")
    if weights is not None and each.dtype is not dtypes.float32:
        each = each.to(dtypes.float64)
    if 0 not in at.shape and (length == 0 or peek(at) is not None):
        length = max(length, wrap(at).amax()._only_element(op, "Pass minlength.") + 1)
    return each.new_zeros(length).index_add(0, wrap(checked(op, at, length)), each)


@overridable
def histc(input: TensorLike, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements lie in each of `bins` equal steps from `min` to `max`.

    If those are equal, the elements' own range is used. The counts have the dtype of `input`.
    """
    given = tensor_of("histc", input).detach().flatten()
    x = widened("histc", given)[0] if given.dtype.kind == "f" else given.to(dtypes.float64)
    if as_int("histc", "bins", bins) < 1:
        raise ValueError(f"histc: bins must be positive, not {bins}.")
    low, high = x.new_tensor(min), x.new_tensor(max)
    if x.numel() != 0:
        low, high = where(low == high, x.amin(), low), where(low == high, x.amax(), high)
    low, high = where(low == high, low - 1, low), where(low == high, high + 1, high)
    bad = ~((low < high) & (high - low < math.inf))
    message = "histc: the range must be finite, with min below max."
    refuse(bad._value, message)
    places = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    inside = ((x >= low) & (x <= high)).long()
    return inside.new_zeros(bins).index_add(0, places, inside).to(given.dtype)


@overridable
def count_nonzero(input: TensorLike, dim: Dims = None) -> Tensor:
    """How many elements are nonzero, over `dim` or in all."""
    return tensor_of("count_nonzero", input, dtypes.bool_).sum(dim)


@overridable
def argwhere(input: TensorLike) -> Tensor:
    """`nonzero`."""
    found: Tensor = nonzero(input)
    return found


@overridable
def nonzero_static(input: TensorLike, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, and `fill_value` for the rest. It works under `jit`."""
    x = tensor_of("nonzero_static", input, dtypes.bool_)
    wanted = arange(*as_shape("nonzero_static", [size]), device=x.device)
    if not x.shape:
        return wanted.new_zeros(size, 0)
    places = searchsorted(x.flatten().cumsum(0), wanted, right=True)
    rows = stack(list(map(wrap, unravelled(places._value, x._value.shape))), 1)
    return where((places < x.numel()).unsqueeze(1), rows, fill_value)


@overridable
def unravel_index(indices: TensorLike, shape: Any) -> tuple[Tensor, ...]:
    """For each dim of a shape, the coordinates of these row-major positions."""
    sizes = as_shape("unravel_index", shape)
    flat = checked("unravel_index", as_index("unravel_index", indices), numel(sizes), negative=True)
    return tuple(map(wrap, unravelled(flat, sizes)))[: len(sizes)]


@overridable
def unique_consecutive(
    input: TensorLike,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The first of each run of equal elements, or of equal slices along `dim`.

    Optionally also the run that each one is in, and the length of each run.
    """
    op = "unique_consecutive"
    x = tensor_of(op, input)
    concrete(x._value, op, "Keep the shape fixed: compare each element with its neighbour.")
    axis = 0 if dim is None else as_axis(op, dim, x.ndim)
    slices = x.flatten() if dim is None or not x.shape else x.movedim(axis, 0)
    count = slices.shape[0]
    rows = slices.reshape(count, numel(slices.shape[1:]))
    first = pad((rows[1:] != rows[:-1]).any(1), (min(count, 1), 0), value=True)
    results = [slices[first].movedim(0, axis)]
    if return_inverse:
        places = first.cumsum(0) - 1
        results.append(places.reshape(x.shape) if dim is None else places)
    if return_counts:
        edges = cat([nonzero(first)[:, 0], [count]])
        results.append(edges[1:] - edges[:-1])
    return tuple(results) if len(results) > 1 else results[0]

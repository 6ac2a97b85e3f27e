"""Ops whose result's shape depends on the data. They work eagerly and under `grad`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from slope._backends import registry
from slope._base import dtypes
from slope._base.dispatch import concrete
from slope._base.sizes import numel
from slope._base.values import Value
from slope._ops.shape import cat, flatten, stack
from slope._primitives.elementwise import remainder, to_dtype
from slope._primitives.shape import full
from slope._tensor.operands import TensorLike, broadcast_to, common_shape, value_of, wrap
from slope._tensor.override import overridable

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def true_coordinates(need: str, mask: Value, remedy: str) -> list[Value]:
    """For each dim of a mask, the coordinates of its true elements."""
    flat = registry.host().true_positions(concrete(mask, need, remedy))
    if mask.ndim <= 1:
        return [flat]
    sizes = mask.shape
    return [remainder(flat / numel(sizes[i + 1 :]), size) for i, size in enumerate(sizes)]


@overridable
def nonzero(input: TensorLike, *, as_tuple: bool = False) -> Any:
    """The coordinates of the nonzero elements, one per row, or as a tuple with a tensor per dim."""
    x = value_of("nonzero", input)
    remedy = "Keep the shape fixed: use slope.where with the mask, or argsort or topk of it."
    parts = list(map(wrap, true_coordinates("nonzero", to_dtype(x, dtypes.bool_), remedy)))
    if as_tuple:
        return tuple(parts)
    return stack(parts, 1) if x.shape else wrap(full((*parts[0].shape, 0), 0, dtypes.int64))


@overridable
def masked_select(input: TensorLike, mask: TensorLike) -> Tensor:
    """The elements at which the mask holds, after the two are broadcast together."""
    values = [value_of("masked_select", x) for x in (input, mask)]
    shape = common_shape("masked_select", [x.shape for x in values])
    x, chosen = (wrap(broadcast_to("masked_select", value, shape)) for value in values)
    return x[chosen]


@overridable
def unique(
    input: TensorLike,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """The distinct elements in ascending order; optionally each element's place among them, and
    how often each occurs. Of equal elements, the first gets the gradient.
    """
    x = wrap(value_of("unique", input))
    concrete(x._value, "unique", "Keep the shape fixed: sort, and compare each with its neighbour.")
    values, order = flatten(x).sort()
    first = cat([wrap(full(values[:1].shape, True, dtypes.bool_)), values[1:] != values[:-1]])
    results = [values[first].clone()]
    if return_inverse:
        results.append(order.at[order].set(first.cumsum(0) - 1).reshape(x.shape))
    if return_counts:
        edges = cat([nonzero(first)[:, 0], [values.shape[0]]])
        results.append(edges[1:] - edges[:-1])
    return tuple(results) if len(results) > 1 else results[0]

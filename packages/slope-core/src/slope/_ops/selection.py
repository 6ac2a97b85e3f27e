"""Ops whose result's shape depends on the data. They work eagerly and under `grad`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from slope._base import dtypes, hosts
from slope._base.dispatch import concrete
from slope._base.placement import following
from slope._base.sizes import numel
from slope._base.values import Value
from slope._operands.arguments import as_axis
from slope._operands.conversion import TensorLike, broadcast_to, common_shape, value_of, wrap
from slope._operands.override import overridable
from slope._ops.elementwise import as_mask
from slope._ops.lookup import unravelled
from slope._ops.shape import cat, flatten, stack
from slope._primitives.elementwise import to_dtype
from slope._primitives.shape import full, positions

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def true_coordinates(need: str, mask: Value, remedy: str) -> list[Value]:
    """For each dim of a mask, the coordinates of its true elements."""
    return unravelled(hosts.get().true_positions(concrete(mask, need, remedy)), mask.shape)


@overridable
def nonzero(input: TensorLike, *, as_tuple: bool = False) -> Any:
    """The coordinates of the nonzero elements, one per row, or as a tuple with a tensor per dim."""
    x = value_of("nonzero", input)
    remedy = "Keep the shape fixed: use slope.where with the mask, or argsort or topk of it."
    parts = list(map(wrap, true_coordinates("nonzero", to_dtype(x, dtypes.bool_), remedy)))
    if as_tuple:
        return tuple(parts)
    return stack(parts, 1) if x.shape else parts[0][:, None][:, :0]


@overridable
def masked_select(input: TensorLike, mask: TensorLike) -> Tensor:
    """The elements at which the mask holds, after the two are broadcast together."""
    values = [value_of("masked_select", input), as_mask("masked_select", mask)]
    shape = common_shape("masked_select", [x.shape for x in values])
    x, chosen = (wrap(broadcast_to("masked_select", value, shape)) for value in values)
    concrete(chosen._value, "masked_select", "Use slope.where(mask, x, 0), which keeps the shape.")
    return x[chosen].clone()


@overridable
def unique(
    input: TensorLike,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in ascending order.

    Optionally also each one's place among them, and how often each occurs. Of equal elements, the
    first gets the gradient.
    """
    x = wrap(value_of("unique", input))
    concrete(x._value, "unique", "Keep the shape fixed: sort, and compare each with its neighbour.")
    axis = 0 if dim is None else as_axis("unique", dim, x.ndim)
    slices = flatten(x) if dim is None or not x.shape else x.movedim(axis, 0)
    count = slices.shape[0]
    rows = slices.reshape(count, numel(slices.shape[1:]))
    order = wrap(following(positions((count,), 0), x._value))
    for column in reversed(rows.unbind(1)):  # stable sorts, from the least significant key up
        order = order[column[order].argsort()]
    rows = rows[order]
    changes = (rows[1:] != rows[:-1]).any(1)
    first = cat([wrap(full(order[:1].shape, True, dtypes.bool_)), changes])
    results = [slices[order[first]].movedim(0, axis)]
    if return_inverse:
        places = order.at[order].set(first.cumsum(0) - 1)
        results.append(places.reshape(x.shape) if dim is None else places)
    if return_counts:
        edges = cat([nonzero(first)[:, 0], [count]])
        results.append(edges[1:] - edges[:-1])
    return tuple(results) if len(results) > 1 else results[0]

"""Ops that read and write through tensors of indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import slope
from slope import Tensor
from slope.nn import functional as F
from slope_torch._layouts import inverse
from slope_torch._rules.table import Result, cast, direct, rule, widened

_MASKS = torch.bool, torch.uint8


class _Indexing:
    """The indexed dims of a tensor, moved to the front. In `indices`, None takes a whole dim."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        dims = [dim for dim, index in enumerate(indices) if index is not None]
        self.order = dims + [dim for dim in range(x.ndim) if dim not in dims]
        self.indices = tuple(index for index in indices if index is not None)
        self.moved = x.permute(self.order)
        # The indices' own dims take the place of adjacent indexed dims, and otherwise come first.
        self.own = list(range(max(index.ndim for index in self.indices)))
        first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        self.places = [first + dim for dim in self.own]


@rule("index.Tensor _unsafe_index.Tensor")
def _index(_: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    if masks := [i for i, at in enumerate(indices) if at is not None and at.dtype is slope.bool]:
        mask, rest = indices[masks[0]], indices[masks[0] + 1 :]
        assert mask is not None
        return _index(_, x, [*indices[: masks[0]], *slope.nonzero(mask, as_tuple=True), *rest])
    at = _Indexing(x, indices)
    picked: Tensor = at.moved[at.indices]
    return picked.movedim(at.own, at.places)


def _has_known_places(x: Any, indices: Sequence[Any], values: torch.Tensor, _: bool) -> bool:
    """Whether it has no mask, or else just one, at each of whose places it writes the same."""
    given = [index for index in indices if index is not None]
    if not any(index.dtype in _MASKS for index in given):
        return True
    return len(given) == 1 and all(isinstance(n, int) and n == 1 for n in values.shape)


@rule("index_put _unsafe_index_put", _has_known_places)
def _index_put(_: Result, x: Tensor, indices: Sequence[Any], values: Tensor, add: bool) -> Tensor:
    values = cast(values, x.dtype)
    first, index = next(pair for pair in enumerate(indices) if pair[1] is not None)
    if index.dtype in (slope.bool, slope.uint8):
        mask = index.bool().reshape(*index.shape, *[1] * (x.ndim - first - index.ndim))
        return slope.where(mask, x + values.reshape(()) if add else values.reshape(()), x)
    at = _Indexing(x, indices)
    rank = len(at.own) + x.ndim - len(at.indices)
    values = values.reshape([*[1] * rank, *values.shape][values.ndim :])
    changed = at.moved.index_put(at.indices, values.movedim(at.places, at.own), add)
    return changed.permute(inverse(at.order))


@rule("embedding")
def _embedding(_: Result, weight: Tensor, ids: Tensor, padding: int, *options: Any) -> Tensor:
    return F.embedding(ids, weight, None if padding < 0 else padding)


@rule("scatter.src|value|reduce|value_reduce")
def _scatter(_: Result, x: Tensor, dim: int, index: Tensor, new: Any, how: Any = None) -> Tensor:
    return slope.scatter(x, dim, index, cast(new, x.dtype), reduce=how) if index.numel() else x


@rule("scatter_add")
def _scatter_add(result: Result, x: Tensor, dim: int, index: Tensor, new: Tensor) -> Tensor:
    return _scatter(result, widened(x), dim, index, new, "add")


@rule("scatter_reduce.two")
def _scatter_reduce(_: Result, x: Tensor, dim: int, index: Tensor, *rest: Any) -> Tensor:
    new, how, own = rest
    return slope.scatter_reduce(x, dim, index, new, how, include_self=own) if index.numel() else x


@rule("searchsorted.Tensor|Scalar")
def _searchsorted(_: Result, edges: Tensor, x: Any, narrow: bool, *options: Any) -> Tensor:
    right, side, sorter = options
    return slope.searchsorted(edges, x, right=right or side == "right", sorter=sorter)


@rule("bucketize.Tensor|Scalar")
def _bucketize(_: Result, x: Any, edges: Tensor, narrow: bool, right: bool) -> Tensor:
    return slope.searchsorted(edges, x, right=right)


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    result: Result, weight: Tensor, ids: Tensor, offsets: Tensor, *options: Any
) -> list[Tensor]:
    """The bags, and for PyTorch's backward pass, each id's bag, their sizes and the winners."""
    _, mode, _, scales, has_end, padding = options
    how, skipped = ("sum", "mean", "max")[mode], None if padding < 0 else padding
    settings = {"per_sample_weights": scales, "include_last_offset": has_end}
    bags = F.embedding_bag(ids, weight, offsets, mode=how, padding_idx=skipped, **settings)
    count, places = bags.shape[0], slope.arange(ids.shape[0])
    owners = slope.searchsorted(offsets[:count].long(), places, right=True) - 1
    kept = ids != padding
    sizes = slope.zeros(offsets.shape, dtype=slope.int64).index_add(0, owners, kept.long())
    winners = sizes
    if how == "max":
        wins = (F.embedding(ids, weight) == bags[owners]) & kept.unsqueeze(1)
        candidates = slope.where(wins, places.unsqueeze(1), ids.shape[0])
        first = slope.full(bags.shape, ids.shape[0]).index_reduce(0, owners, candidates, "amin")
        winners = slope.pad(ids, (0, 1))[first]
    extras = zip((owners, sizes, winners), result.shapes[1:], strict=True)
    return [bags, *(slope.zeros(shape) if 0 in shape else x[: shape[0]] for x, shape in extras)]


direct("gather", slope.gather, 3)
direct("index_select", slope.index_select)
direct("masked_scatter", slope.masked_scatter)
direct("nonzero", slope.nonzero)
direct("masked_select", slope.masked_select)
direct("_local_scalar_dense", lambda x: x.item())

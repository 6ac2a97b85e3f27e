"""Reading an index: which axis each entry takes, and the sizes that this gives to Dims."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any, NamedTuple

import slope
from slope import Tensor
from slope.extend import Axis, anywhere
from slope_dims._batching import batched
from slope_dims._errors import DimensionBindError
from slope_dims._types import (
    Axes,
    Dim,
    DimList,
    DimTensor,
    HasDims,
    axis_of,
    bind,
    dim_of,
    parts,
    spliced,
)

ALL = slice(None)


class Pack(NamedTuple):
    """Dims that together make up one axis, the last varying fastest."""

    axes: Axes

    def sizes(self, total: Any, known: dict[Axis, Any]) -> list[Any]:
        """The size of each, for an axis of size `total`. `known` has sizes not yet bound."""
        sizes = [known.get(axis, axis.size) for axis in self.axes]
        unknown = [axis for axis, size in zip(self.axes, sizes, strict=True) if size is None]
        if len(unknown) > 1:
            raise DimensionBindError(
                f"cannot split an axis of size {total} into {self.axes}: the sizes of "
                f"{' and '.join(axis.name for axis in unknown)} are unknown. Set all but one."
            )
        part = math.prod(size for size in sizes if size is not None)
        if (part == 0 or total % part != 0) if unknown else part != total:
            raise DimensionBindError(
                f"cannot split an axis of size {total} evenly into {self.axes}. The sizes must "
                f"multiply to {total}."
            )
        return [total // part if size is None else size for size in sizes]


def _entry(item: Any) -> Any:
    """None, ..., a slice, an integer, a Pack, an open DimList, a Dim or a tensor."""
    if isinstance(item, tuple | list):
        items = spliced(item)
        if item and all(isinstance(x, Dim) for x in items):
            return Pack(tuple(map(axis_of, items)))
        made = batched(slope.tensor, (item,), {}) if item else slope.zeros(0, dtype=slope.int64)
        return anywhere(made) if isinstance(made, Tensor) else made
    if isinstance(item, bool | range):
        return anywhere(item)
    array = hasattr(item, "ndim") and not isinstance(item, HasDims | Tensor | Integral)
    return anywhere(item) if array else item


def is_tensor(entry: Any) -> bool:
    """Whether an entry is a tensor of indices or a mask."""
    return isinstance(entry, (DimTensor, Tensor))


def width(entry: Any) -> int:
    """How many axes an entry takes."""
    if entry is None or entry is ... or isinstance(entry, DimList):
        return 0
    return entry.ndim if is_tensor(entry) and entry.dtype is slope.bool else 1


def _entries(items: tuple[Any, ...], shape: tuple[Any, ...]) -> list[Any]:
    """Entries that take every axis. `...` stays, as it keeps tensors of indices apart."""
    entries: list[Any] = []
    for item in items:
        entries += item if isinstance(item, DimList) and item.is_bound else [_entry(item)]
    open_ended = [i for i, x in enumerate(entries) if x is ... or isinstance(x, DimList)]
    if len(open_ended) > 1:
        raise DimensionBindError(
            f"the index {items} has more than one ... or unbound DimList, so the axes of shape "
            f"{shape} cannot be shared out. Keep one, or give a DimList a length."
        )
    spare = len(shape) - sum(map(width, entries))
    if spare < 0:
        raise _TooManyIndicesError(
            f"the index {items} is too long for the positional shape {shape}. To index a dim "
            "that is first-class already, use .index(dim, ...)."
        )
    if not open_ended:
        return entries + [ALL] * spare
    at = open_ended[0]
    if entries[at] is ...:
        return [*entries[: at + 1], *[ALL] * spare, *entries[at + 1 :]]
    entries[at].bind_len(spare)
    return [*entries[:at], *entries[at], *entries[at + 1 :]]


class _TooManyIndicesError(DimensionBindError, IndexError):
    """An IndexError, as it is without dims."""


def _bound(entries: list[Any], shape: tuple[Any, ...]) -> tuple[list[Any], list[Any] | None]:
    """Bind the Dims. Returns the entries with packs spread out, and the shape if that changes."""
    pairs, packs, sizes, at = list[tuple[Axis, Any]](), {}, [[n] for n in shape], 0
    for entry in entries:
        if isinstance(entry, Dim):
            pairs.append((axis_of(entry), shape[at]))
        elif isinstance(entry, Pack):
            packs[at] = entry
        at += width(entry)
    for at, pack in packs.items():
        sizes[at] = pack.sizes(shape[at], dict(pairs))
        pairs += zip(pack.axes, sizes[at], strict=True)
    bind(pairs)
    if not packs:
        return entries, None
    spread = [x for e in entries for x in (map(dim_of, e.axes) if isinstance(e, Pack) else [e])]
    return spread, [size for group in sizes for size in group]


def resolved(input: Any, items: tuple[Any, ...]) -> tuple[Tensor, Axes, list[Any]]:
    """The tensor behind `input` with its packs split, its hidden axes, and the entries."""
    data, own = parts(input)
    shape = data.shape[len(own) :]
    opened = [x for x in items if isinstance(x, DimList) and not x.is_bound]
    try:
        entries, split = _bound(_entries(items, shape), shape)
    except DimensionBindError:
        for dims in opened:
            dims._dims = None
        raise
    return data if split is None else data.reshape([*data.shape[: len(own)], *split]), own, entries

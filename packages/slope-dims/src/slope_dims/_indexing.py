"""Indexing with dims, for reading and for writing.

An index that involves dims becomes one plain index of the tensor behind: a Dim or a ramp becomes a
slice, and tensors of indices are lined up so that they broadcast over their dims.
"""

from __future__ import annotations

import math
from collections import Counter
from numbers import Integral
from typing import Any, NamedTuple

import slope
from slope import Tensor
from slope.errors import ShapeError, TracedValueError
from slope.extend import Axis, assigned, indexed
from slope_dims._batching import batched, mapped
from slope_dims._errors import DimensionBindError, DimensionMismatchError
from slope_dims._ranges import as_ramp
from slope_dims._types import (
    Axes,
    Dim,
    DimList,
    DimTensor,
    HasDims,
    arranged,
    attach,
    axes_of,
    axis_of,
    bind,
    dim_of,
    parts,
    permuted,
    snapshot,
    spliced,
    union,
)

_ALL = slice(None)


class _Pack(NamedTuple):
    """Dims that together make up one axis, the last varying fastest."""

    axes: Axes

    def sizes(self, total: Any, known: dict[Axis, Any]) -> list[Any]:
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
    """None, ..., a slice, an integer, a _Pack, an open DimList, a Dim or a tensor."""
    if isinstance(item, tuple | list):
        items = spliced(item)
        if item and all(isinstance(x, Dim) for x in items):
            return _Pack(tuple(map(axis_of, items)))
        return batched(slope.tensor, (item,), {}) if item else slope.zeros(0, dtype=slope.int64)
    if isinstance(item, bool | range):
        return slope.tensor(item)
    array = hasattr(item, "ndim") and not isinstance(item, HasDims | Tensor | Integral)
    return slope.tensor(item) if array else item


def _is_tensor(entry: Any) -> bool:
    return isinstance(entry, DimTensor | Tensor)


def _width(entry: Any) -> int:
    """How many axes an entry takes."""
    if entry is None or entry is ... or isinstance(entry, DimList):
        return 0
    return entry.ndim if _is_tensor(entry) and entry.dtype is slope.bool else 1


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
    spare = len(shape) - sum(map(_width, entries))
    if spare < 0:
        raise _TooManyIndicesError(
            f"the index {items} is too long for the positional shape {shape}. To index a dim "
            "that is first-class already, use .index(dim, ...)."
        )
    if not open_ended:
        return entries + [_ALL] * spare
    at = open_ended[0]
    if entries[at] is ...:
        return [*entries[: at + 1], *[_ALL] * spare, *entries[at + 1 :]]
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
        elif isinstance(entry, _Pack):
            packs[at] = entry
        at += _width(entry)
    for at, pack in packs.items():
        sizes[at] = pack.sizes(shape[at], dict(pairs))
        pairs += zip(pack.axes, sizes[at], strict=True)
    bind(pairs)
    if not packs:
        return entries, None
    spread = [x for e in entries for x in (map(dim_of, e.axes) if isinstance(e, _Pack) else [e])]
    return spread, [size for group in sizes for size in group]


def _as_slices(axis: Axis, step: int, start: int, size: Any) -> list[slice] | None:
    """A ramp's indices as a slice, or as two if they cross from negative to positive or back."""
    count = axis.size
    last = start + step * (count - 1)
    try:
        if count < 1:
            return [slice(0, 0)]
        low, high = (start, last) if step > 0 else (last, start)
        if low < -size or high >= size:
            raise IndexError(
                f"indexing: for the dim {axis}, the index runs from {start} to {last}, which is "
                f"out of range for a size of {size}. Give the dim a smaller size, or pad."
            )
        runs = [(start, last)]
        if low < 0 <= high:
            turn = start + step * ((-start - 1) // step + 1 if step > 0 else start // -step + 1)
            runs = [(start, turn - step), (turn, last)]
        runs = [(a + size, b + size) if a < 0 else (a, b) for a, b in runs]
        if step > 0:
            return [slice(a, b + 1, step) for a, b in runs]
        return [slice(a, b - 1 if b > 0 else None, step) for a, b in runs]
    except TracedValueError:  # dynamic sizes leave it open
        return None


class _Plan:
    """A plain index for `data`, and what each axis of its result is.

    An entry of `result` is an Axis, or the number of a positional dim. If `turns` has an axis of
    `data`, the index is for `data` with that axis replaced by those slices, joined.
    """

    def __init__(self, data: Tensor, own: Axes, entries: list[Any], *, reading: bool) -> None:
        entries = [*map(dim_of, own), *entries]
        shape, at, sliced = data.shape, 0, dict[int, tuple[Axis, list[slice]]]()
        arrays = any(_is_tensor(entry) and entry.ndim for entry in entries)
        uses = Counter(axis for entry in entries for axis in axes_of(entry))
        self.turns: dict[int, list[slice]] = {}
        for i, entry in enumerate(entries):
            if (ramp := as_ramp(entry)) and uses[ramp[0]] == 1:
                if isinstance(entry, Dim):
                    sliced[i] = ramp[0], [_ALL]
                # Next to an array, a ramp has a say in where the array's dims go.
                elif not arrays and (cuts := _as_slices(*ramp, shape[at])):
                    if len(cuts) == 1 or reading:
                        sliced[i] = ramp[0], cuts if len(cuts) == 1 else [_ALL]
                    if len(cuts) == 2 and reading:
                        self.turns[at] = cuts
            at += _width(entry)

        lookups = {
            i: parts(entry)
            for i, entry in enumerate(entries)
            if i not in sliced and isinstance(entry, HasDims | Tensor)
        }
        axes = union([(), *(own for _, own in lookups.values())])
        rank = max((at.ndim - len(own) for at, own in lookups.values()), default=0)
        index = [sliced[i][1][0] if i in sliced else entry for i, entry in enumerate(entries)]
        for i, (indices, its_own) in lookups.items():
            index[i] = arranged(indices, its_own, axes, rank) if its_own else indices
        self.index = tuple(entry for entry in index if entry is not ...)

        # What the user sees follows NumPy's rule too, but the dims that are bound take no part.
        visible = [i for i, x in enumerate(entries) if not isinstance(x, Dim)]
        block = [(j,) for j in range(rank)]
        seen = _layout([(i, entries[i]) for i in visible], block if lookups else [])
        seen = [key for key in seen if key not in sliced]
        pairs = [(i, entry) for i, entry in enumerate(index) if entry is not ...]
        self.result: list[Any] = [
            key if isinstance(key, Axis) else sliced[key][0] if key in sliced else seen.index(key)
            for key in _layout(pairs, [*axes, *block])
        ]
        self.axes = tuple([key for key in self.result if isinstance(key, Axis)])
        self.rank = len(seen)

    def read(self, data: Tensor) -> Any:
        for at, cuts in self.turns.items():
            data = slope.cat([data[(*[_ALL] * at, cut)] for cut in cuts], at)
        out = data if all(entry is _ALL for entry in self.index) else data[self.index]
        order = [self.result.index(key) for key in (*self.axes, *range(self.rank))]
        return attach(permuted(out, order), self.axes)

    def write(self, data: Tensor, value: Any, mode: str) -> Tensor:
        if isinstance(value, HasDims | list | tuple) or getattr(value, "ndim", 0) > 0:
            if isinstance(value, list | tuple):
                value = batched(slope.tensor, (value,), {"dtype": data.dtype})
            value, own = parts(value)
            _check_written(own, self.axes)
            while value.ndim > len(own) + self.rank and value.shape[len(own)] == 1:
                value = value.squeeze(len(own))
            if value.ndim > len(own) + self.rank:
                raise ShapeError(
                    f"assignment: the value has the positional shape {value.shape[len(own) :]}, "
                    f"but the target has only {self.rank} positional dim(s). Bind or reduce the "
                    "value's other dims."
                )
            keys = [*self.axes, *range(self.rank)]
            value = arranged(value, own, self.axes, self.rank)
            value = permuted(value, [keys.index(key) for key in self.result])
        return assigned(data, self.index, value, mode)


def _layout(entries: list[tuple[int, Any]], block: list[Any]) -> list[Any]:
    """NumPy's rule for the axes of a result: one for each slice or None, by its number, and the
    `block` of the arrays where they stand if they stand together, or else first.
    """
    keeps = [entry is None or isinstance(entry, slice) for _, entry in entries]
    picks = [n for n, (_, entry) in enumerate(entries) if not keeps[n] and entry is not ...]
    together = picks and picks[-1] - picks[0] == len(picks) - 1
    at = sum(keeps[: picks[0]]) if together else 0
    kept = [i for (i, _), keep in zip(entries, keeps, strict=True) if keep]
    return [*kept[:at], *block, *kept[at:]]


def _check_written(value: Axes, target: Axes) -> None:
    if extra := tuple(axis for axis in value if axis not in target):
        raise DimensionMismatchError(
            f"assignment: the value or mask has the dims {extra}, but the target and its index "
            f"have only {target}. Reduce over them, or .expand the target first."
        )


def _resolved(input: Any, items: tuple[Any, ...]) -> tuple[Tensor, Axes, list[Any]]:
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


def _needs_batching(entry: Any) -> bool:
    """Masks and slices with dims in them are left to core, one point at a time."""
    if isinstance(entry, slice):
        found: list[Any] = []
        mapped(found.append, entry)
        return bool(found)
    return _is_tensor(entry) and entry.dtype is slope.bool


def _in_two_steps(entries: list[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """Entries that only bind the Dims, and the index to apply after that."""
    binding = [x for e in entries for x in ([e] if isinstance(e, Dim) else [_ALL] * _width(e))]
    return binding, tuple(entry for entry in entries if not isinstance(entry, Dim))


def _only_binds(input: Any, items: tuple[Any, ...]) -> Any:
    """The commonest index, distinct Dims for the first axes, needs no plan."""
    if not all(type(item) is Dim for item in items):
        return None
    data, own = parts(input)
    new = tuple(map(axis_of, items))
    axes = own + new
    if len(axes) > data.ndim or len(set(axes)) < len(axes):
        return None
    bind(zip(new, data.shape[len(own) :], strict=False))
    return attach(snapshot(data), axes)


def read(input: Any, index: Any) -> Any:
    """`input[index]`."""
    items = index if isinstance(index, tuple) else (index,)
    out = _only_binds(input, items)
    if out is None:
        data, own, entries = _resolved(input, items)
        binding, rest = _in_two_steps(entries)
        if not any(map(_needs_batching, entries)):
            try:
                out = _Plan(data, own, entries, reading=True).read(snapshot(data))
            except IndexError:
                if any(isinstance(entry, DimTensor) for entry in entries):
                    raise
                # It fails again below, but then speaks of the positional shape.
        if out is None:
            bound = _Plan(data, own, binding, reading=True).read(data)
            out = batched(indexed, (bound, rest), {})
    if isinstance(out, DimTensor):
        out._indexed = True
    return out


def write(input: Any, index: Any, value: Any, mode: str) -> Any:
    """`input.at[index]` combined with `value`. It writes once for each point of the index's dims,
    all into one result, which has the dims of `input` alone.
    """
    data, own, entries = _resolved(input, index if isinstance(index, tuple) else (index,))
    if any(map(_needs_batching, entries)):
        binding, rest = _in_two_steps(entries)
        plan = _Plan(data, own, binding, reading=False)
        out = plan.write(data, batched(assigned, (plan.read(data), rest, value, mode), {}), "set")
    else:
        out = _Plan(data, own, entries, reading=False).write(data, value, mode)
    shape = (*data.shape[: len(own)], *input.shape)
    return attach(out if out.ndim == len(shape) else out.reshape(shape), own)

"""Indexing with dims, for reading and for writing.

An index that involves dims becomes one plain index of the tensor behind: a Dim or a ramp becomes a
slice, and tensors of indices are lined up so that they broadcast over their dims.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import slope
from slope import Tensor
from slope.errors import ShapeError
from slope.extend import Axis, alias, assigned, indexed
from slope_dims._batching import batched, mapped
from slope_dims._binding import ALL, is_tensor, resolved, width
from slope_dims._errors import DimensionMismatchError
from slope_dims._ranges import as_ramp, as_slices
from slope_dims._shortcuts import read_directly
from slope_dims._types import (
    Axes,
    Dim,
    DimTensor,
    HasDims,
    arranged,
    attach,
    axes_of,
    dim_of,
    parts,
    permuted,
    union,
)


class _Plan:
    """A plain index for `data`, and what each axis of its result is.

    An entry of `result` is an Axis, or the number of a positional dim. If `turns` has an axis of
    `data`, the index is for `data` with that axis replaced by those slices, joined.
    """

    def __init__(self, data: Tensor, own: Axes, entries: list[Any], *, reading: bool) -> None:
        entries = [*map(dim_of, own), *entries]
        shape, at, sliced = data.shape, 0, dict[int, tuple[Axis, list[slice]]]()
        arrays = any(is_tensor(entry) and entry.ndim for entry in entries)
        uses = Counter(axis for entry in entries for axis in axes_of(entry))
        self.turns: dict[int, list[slice]] = {}
        for i, entry in enumerate(entries):
            if (ramp := as_ramp(entry)) and uses[ramp[0]] == 1:
                if isinstance(entry, Dim):
                    sliced[i] = ramp[0], [ALL]
                # Next to an array, a ramp has a say in where the array's dims go.
                elif not arrays and (cuts := as_slices(*ramp, shape[at])):
                    if len(cuts) == 1 or reading:
                        sliced[i] = ramp[0], cuts if len(cuts) == 1 else [ALL]
                    if len(cuts) == 2 and reading:
                        self.turns[at] = cuts
            at += width(entry)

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
            data = slope.cat([data[(*[ALL] * at, cut)] for cut in cuts], at)
        out = data if all(entry is ALL for entry in self.index) else data[self.index]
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


def _needs_batching(entry: Any) -> bool:
    """Masks and slices with dims in them are left to core, one point at a time."""
    if isinstance(entry, slice):
        found: list[Any] = []
        mapped(found.append, entry)
        return bool(found)
    return is_tensor(entry) and entry.dtype is slope.bool


def _in_two_steps(entries: list[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """Entries that only bind the Dims, and the index to apply after that."""
    binding = [x for e in entries for x in ([e] if isinstance(e, Dim) else [ALL] * width(e))]
    return binding, tuple(entry for entry in entries if not isinstance(entry, Dim))


def read(input: Any, index: Any) -> Any:
    """`input[index]`."""
    items = index if isinstance(index, tuple) else (index,)
    out = read_directly(input, items)
    if out is None:
        data, own, entries = resolved(input, items)
        binding, rest = _in_two_steps(entries)
        if not any(map(_needs_batching, entries)):
            try:
                out = _Plan(data, own, entries, reading=True).read(alias(data))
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
    data, own, entries = resolved(input, index if isinstance(index, tuple) else (index,))
    if any(map(_needs_batching, entries)):
        binding, rest = _in_two_steps(entries)
        plan = _Plan(data, own, binding, reading=False)
        out = plan.write(data, batched(assigned, (plan.read(data), rest, value, mode), {}), "set")
    else:
        out = _Plan(data, own, entries, reading=False).write(data, value, mode)
    shape = (*data.shape[: len(own)], *input.shape)
    return attach(out if out.ndim == len(shape) else out.reshape(shape), own)

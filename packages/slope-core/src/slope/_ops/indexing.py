"""NumPy's indexing, for reading and for writing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from slope._base import dtypes, placement, porting
from slope._base.sizes import Extent, Shape, Size, numel, surely_at_most, sym_max
from slope._base.tree import Wrapper
from slope._base.values import CPU, Literal, Value
from slope._operands import handles
from slope._operands.arguments import as_extent
from slope._operands.conversion import (
    TensorLike,
    broadcast_to,
    common_shape,
    is_array,
    value_of,
    wrap,
)
from slope._operands.origins import viewing
from slope._operands.override import overridable
from slope._ops.lookup import as_index, as_updates, checked, combined, scatter_mode
from slope._ops.offsets import is_traced, traced_slice
from slope._ops.selection import true_coordinates
from slope._primitives.elementwise import select, size_as
from slope._primitives.families import inverse, others
from slope._primitives.indexing import gather, scatter
from slope._primitives.markers import stop_gradient
from slope._primitives.moving import moving_slice
from slope._primitives.shape import (
    broadcast,
    flip,
    full,
    pad,
    permuted,
    positions,
    reshaped,
    strided_slice,
)
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


class _Run(NamedTuple):
    """What a slice or an int takes from an axis: `count` elements upwards from `start`."""

    start: Extent  # or a traced Value
    count: Extent
    step: int = 1
    backwards: bool = False


def _run(index: slice, size: Extent) -> _Run:
    step = 1 if index.step is None else as_extent("indexing", index.step)
    if step == 0:
        raise ValueError("indexing: a slice's step cannot be 0.")
    if is_traced(index.start) or is_traced(index.stop):
        first, length = traced_slice(index, size)
        return _Run(first, (length + step - 1) // step, step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: Extent) -> Extent:
        if given is None:
            return default
        at = as_extent("indexing", given)
        at = at + size if at < 0 else at
        return at if low <= at <= high else low if at <= low else high

    if step > 0:
        start = bound(index.start, low)
        distance = bound(index.stop, high) - start
    else:
        start = bound(index.start, high)
        distance = start - bound(index.stop, low)
    count = (distance + abs(step) - 1) // abs(step) if distance >= 0 else 0
    if count in (0, 1):
        return _Run(start * count, count)
    if step > 0:
        return _Run(start, count, step)
    return _Run(start + (count - 1) * step, count, -step, True)


def _entry(item: Any) -> Any:
    """None, ..., a slice, an int or a Value."""
    if item is None or item is ... or type(item) in (slice, int):
        return item
    if isinstance(item, Size):
        return as_extent("indexing", item)
    if isinstance(item, handles.Tensor | Wrapper | list | tuple | range | bool) or is_array(item):
        value = value_of("indexing", item)
        if value.dtype.kind == "b":
            return value
        if isinstance(item, list | tuple) and 0 in value.shape:
            return as_index("indexing", item)
        if value.dtype is dtypes.uint8 and value.shape and not isinstance(item, Wrapper):
            porting.warn_of_op(
                "indexing: uint8 holds indices here, but PyTorch reads it as a mask. Cast it with "
                ".long() or with .bool()."
            )
        if value.dtype.kind in "ui":
            return int(item) if is_array(item) and not value.shape else as_index("indexing", value)
        item = value.dtype
    elif hasattr(item, "__index__"):
        return item.__index__()
    raise IndexError(
        f"indexing: {item!r} is not an index. Use ints, slices, None, ..., masks and integer "
        "tensors."
    )


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Value) and entry.dtype.kind == "b"


def _entries(index: Any, shape: Shape) -> list[tuple[Any, int]]:
    """Each entry of an index with the first axis that it uses. `...` stays, as a separator."""
    entries = [_entry(item) for item in (index if isinstance(index, tuple) else (index,))]
    widths = [0 if e is None or e is ... else e.ndim if _is_mask(e) else 1 for e in entries]
    spare, dots = len(shape) - sum(widths), sum(entry is ... for entry in entries)
    if spare < 0 or dots > 1:
        fault = "too many indices" if spare < 0 else "more than one ..."
        raise IndexError(f"indexing: {fault} for shape {shape}.")
    result: list[tuple[Any, int]] = []
    axis = 0
    entry: Any
    for entry, width in zip(entries if dots else [*entries, ...], [*widths, 0], strict=False):
        if _is_mask(entry) and any(
            n not in (0, size) for n, size in zip(entry.shape, shape[axis:], strict=False)
        ):
            raise IndexError(
                f"indexing: a mask of shape {entry.shape} does not match the sizes "
                f"{shape[axis : axis + width]} of shape {shape}."
            )
        result.append((entry, axis))
        if entry is ...:
            result.extend((slice(None), axis + i) for i in range(spare))
        axis += spare if entry is ... else width
    return result


def _warn_if_placed_otherwise(
    entries: list[tuple[Any, int]], places: list[tuple[int, int]]
) -> None:
    """PyTorch applies ints first, so one does not part the arrays. `places` are apart with them."""
    arrays = [place for place in places if getattr(entries[place[0]][0], "shape", ())]
    if arrays and arrays[0][1] == arrays[-1][1] != 0:
        porting.warn_of_op(
            "indexing: an int counts as an array here, as in NumPy, so the arrays' dims come "
            "first. PyTorch leaves them in place. For its result, apply the int first, as in "
            "x[0][:, [0, 1]]; for this one, give the int as a list, as in x[[0], :, [0, 1]]."
        )


class _Plan:
    """An index, resolved against a shape into a run or an index array for each axis."""

    def __init__(self, entries: list[tuple[Any, int]], shape: Shape) -> None:
        self.runs = [_Run(0, size) for size in shape]
        self.arrays: dict[int, Value] = {}
        self.sliced: list[int] = []  # the axes that appear in the result
        sizes: list[Extent] = []  # the result's shape, less that of the arrays
        shapes: list[Shape] = []
        places: list[tuple[int, int, int]] = []  # for each entry but the slices, Nones and ...
        for number, (entry, axis) in enumerate(entries):
            if entry is None:
                sizes.append(1)
            elif isinstance(entry, slice):
                self.runs[axis] = _run(entry, shape[axis])
                self.sliced.append(axis)
                sizes.append(self.runs[axis].count)
            elif entry is not ...:
                places.append((number, len(sizes), len(self.sliced)))
                shapes += self._pick(entry, axis, shape)
        try:
            self.index_shape = common_shape("indexing", shapes)
        except ShapeError as error:
            raise IndexError(str(error)) from None
        # The arrays' axes replace them if they stand together, and otherwise come first.
        together = places and places[-1][0] - places[0][0] == len(places) - 1
        if not together and self.index_shape:
            _warn_if_placed_otherwise(entries, [place[:2] for place in places])
        position, self.before = places[0][1:] if together else (0, 0)
        self.shape = (*sizes[:position], *self.index_shape, *sizes[position:])

    def _pick(self, entry: Any, axis: int, shape: Shape) -> list[Shape]:
        if _is_mask(entry):
            remedy = (
                "Use slope.where(mask, x, 0), which keeps the shape, or x.at[mask] with a scalar."
            )
            found = true_coordinates("Indexing with a mask", entry, remedy)
            self.arrays.update(zip(range(axis, axis + entry.ndim), found, strict=False))
            return [found[0].shape]
        size = shape[axis]
        if not isinstance(entry, Value):
            at = entry + size if entry < 0 else entry
            if surely_at_most(0, at) and surely_at_most(at + 1, size):
                self.runs[axis] = _Run(at, 1)
                return []
            if isinstance(at, int) and isinstance(size, int):
                raise IndexError(
                    f"indexing: {entry} is out of range for dim {axis} of shape {shape}."
                )
            entry = size_as(entry, dtypes.int64)
        self.arrays[axis] = checked("indexing", entry, size, negative=True)
        return [entry.shape]

    def window(self) -> dict[str, Any]:
        """The runs, as the parameters of `slice`."""
        starts, counts, steps = (tuple([run[i] for run in self.runs]) for i in range(3))
        starts = tuple([0 if isinstance(start, Value) else start for start in starts])
        return {"starts": starts, "shape": counts, "steps": steps}

    def moving(self) -> dict[int, _Run]:
        """The runs whose start is traced, by axis."""
        return {axis: run for axis, run in enumerate(self.runs) if isinstance(run.start, Value)}

    def turned(self, x: Value) -> Value:
        """Reverse the axes whose slices have a negative step."""
        axes = tuple([axis for axis, run in enumerate(self.runs) if run.backwards])
        return flip(x, axes=axes) if axes else x

    def order(self) -> list[int]:
        """The permutation from the arrays' axes followed by the sliced ones to the result's."""
        n = len(self.index_shape)
        return [
            *range(n, n + self.before),
            *range(n),
            *range(n + self.before, n + len(self.sliced)),
        ]

    def read(self, x: Value) -> Value:
        window = self.window()
        if moving := self.moving():
            spans = tuple(sym_max((run.count - 1) * run.step + 1, 0) for run in moving.values())
            starts = (run.start for run in moving.values())
            x = moving_slice(x, *starts, axes=tuple(moving), sizes=spans)
        x = self.turned(x if window["shape"] == x.shape else strided_slice(x, **window))
        if self.arrays:
            indices = [
                broadcast_to("indexing", at, self.index_shape) for at in self.arrays.values()
            ]
            x = gather(x, *indices, axes=tuple(self.arrays))
            counts = [self.runs[axis].count for axis in self.sliced]
            x = permuted(reshaped(x, (*self.index_shape, *counts)), self.order())
        if 0 in self.shape:
            return placement.following(full(self.shape, 0, x.dtype), x)
        return reshaped(x, self.shape)

    def write(self, x: Value, updates: Value, mode: str) -> Value:
        if 0 in self.shape:
            return x
        window = self.window()
        partial = [i for i in self.sliced if self.runs[i] != _Run(0, x.shape[i])]
        if not (self.arrays or self.moving()) and (partial or len(self.sliced) == x.ndim):
            # A window is selected into place, which fuses with its neighbours.
            new = self.turned(reshaped(updates, window["shape"]))
            new = _combine(strided_slice(x, **window), new, mode)
            if new.shape == x.shape:
                return _in_place_of(x, new)
            placing = {**window, "shape": x.shape, "fill": 0}
            return select(
                pad(full(new.shape, True, dtypes.bool_), **placing), pad(new, **placing), x
            )

        # Otherwise each axis that is not taken whole gets an index array.
        n, whole = len(self.index_shape), [i for i in self.sliced if i not in partial]
        shape = (*self.index_shape, *(self.runs[axis].count for axis in partial))
        axes, indices = others(whole, x.ndim), []
        for axis in axes:
            start, count, step, backwards = self.runs[axis]
            if axis in self.arrays:
                at = broadcast_to("indexing", self.arrays[axis], self.index_shape)
                indices.append(broadcast(at, shape=shape, axes=tuple(range(n))))
                continue
            at, place = start if isinstance(start, Value) else size_as(start, dtypes.int64), ()
            if axis in partial:
                line, place = positions((count,), 0) * step + at, (n + partial.index(axis),)  # type: ignore[assignment]
                at = flip(line, axes=(0,)) if backwards else line
            indices.append(broadcast(at, shape=shape, axes=place))
        natural = (*self.index_shape, *(self.runs[axis].count for axis in self.sliced))
        updates = permuted(
            reshaped(updates, [natural[i] for i in self.order()]), inverse(self.order())
        )
        updates = permuted(
            updates, [*range(n), *(n + self.sliced.index(i) for i in partial + whole)]
        )
        return combined(x, updates, indices, axes, mode)


def _in_place_of(x: Value, new: Value) -> Value:
    """What replaces every element of `x`, of which only the device is left."""
    unplaced = new.device is None and new.trace is None
    if x.device == CPU and (new.device == CPU or unplaced):
        return placement.following(new, x)
    return select(Literal(True, dtypes.bool_), new, stop_gradient(x))


def _combine(old: Value, new: Value, mode: str) -> Value:
    return new if mode == "set" else scatter.combiners[scatter_mode(mode, old)](old, new)


def _through_mask(
    x: Value, entries: list[tuple[Any, int]], value: Value, mode: str
) -> Value | None:
    """Write without counting a mask's true elements, if the value does not depend on the count."""
    masks = [i for i, (entry, _) in enumerate(entries) if isinstance(entry, Value)]
    if len(masks) != 1 or not _is_mask(entries[masks[0]][0]):
        return None
    (mask, axis), earlier, later = entries[masks[0]], entries[: masks[0]], entries[masks[0] + 1 :]
    if mask.shape != x.shape[axis : axis + mask.ndim]:  # a size of 0 matches any
        return None
    first, trailing = (
        sum(e is None or type(e) is slice for e, _ in part) for part in (earlier, later)
    )
    plain = not any(isinstance(entry, int | Size) for entry, _ in entries)
    if numel(value.shape) == 1:
        value = reshaped(value, ())
    elif not plain or value.ndim > trailing:
        return None
    plan = _Plan([*earlier, *((slice(None), axis + i) for i in range(mask.ndim)), *later], x.shape)
    old = plan.read(x)
    chosen = broadcast(mask, shape=old.shape, axes=tuple(range(first, first + mask.ndim)))
    # An infinity that is not chosen must not reach the factor's gradient as 0 * inf.
    safe = select(chosen, old, 0) if mode == "mul" else old
    new = _combine(safe, broadcast_to("assignment", value, old.shape), mode)
    return plan.write(x, select(chosen, new, old), "set")


@overridable
def indexed(input: TensorLike, index: Any) -> Tensor:
    """`input[index]`."""
    x = value_of("indexing", input)
    plan = _Plan(_entries(index, x.shape), x.shape)
    result = wrap(plan.read(x))
    result._born = handles.INDEXED
    return result if plan.index_shape else viewing(input, result, "part")


def at_dim(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return *(slice(None),) * axis, index


@overridable
def assigned(input: TensorLike, index: Any, value: TensorLike, mode: str) -> Tensor:
    """`input.at[index]` combined with `value` by "set", "add", "mul", "min" or "max"."""
    x = value_of("assignment", input)
    new, entries = as_updates("assignment", value, x, mode), _entries(index, x.shape)
    if (result := _through_mask(x, entries, new, mode)) is not None:
        return wrap(result)
    plan = _Plan(entries, x.shape)
    while new.ndim > len(plan.shape) and new.shape[0] == 1:
        new = reshaped(new, new.shape[1:])
    return wrap(plan.write(x, broadcast_to("assignment", new, plan.shape), mode))


class Place:
    """`x.at[index]`. Each method returns a new tensor of the dtype of `x`."""

    __slots__ = ("_index", "_tensor")

    def __init__(self, tensor: TensorLike, index: Any) -> None:
        self._tensor, self._index = tensor, index

    def set(self, value: TensorLike) -> Tensor:
        """Replace the elements. Of several writes to one, the last wins and gets the gradient."""
        return assigned(self._tensor, self._index, value, "set")

    def add(self, value: TensorLike) -> Tensor:
        """Add to the elements, once for each time that an index occurs."""
        return assigned(self._tensor, self._index, value, "add")

    def multiply(self, value: TensorLike) -> Tensor:
        """Multiply the elements, once for each time that an index occurs."""
        return assigned(self._tensor, self._index, value, "mul")

    def min(self, value: TensorLike) -> Tensor:
        """Lower the elements to `value`."""
        return assigned(self._tensor, self._index, value, "min")

    def max(self, value: TensorLike) -> Tensor:
        """Raise the elements to `value`."""
        return assigned(self._tensor, self._index, value, "max")


class At:
    """`x.at`, which is there to be indexed."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: TensorLike) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> Place:
        return Place(self._tensor, index)

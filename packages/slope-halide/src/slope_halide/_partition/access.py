"""For each primitive, which elements of its operands one element of its result is made from."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, cast

from slope import primitives as p
from slope.backend import Atom, Equation, Value
from slope_halide._partition.indices import Index, Lookup, strided, strides_of, total, unravel

VIEWS = frozenset({p.broadcast, p.reshape, p.transpose, p.strided_slice, p.flip, p.unfold})
SHORTEST_RUN = 8  # elements; a shorter loop is not worth vectorising by itself
PLACEMENTS = frozenset({p.pad, p.concatenate})
REDUCTIONS = {
    p.reduce_sum: "add",
    p.reduce_prod: "mul",
    p.reduce_max: "maximum",
    p.reduce_min: "minimum",
}
# A barrier behind which weights are stored in the layout that a kernel reads.
packed = type(p.barrier)("halide_packed")
BARRIERS = frozenset({p.barrier, packed})


def shape_of(atom: Atom | Value) -> tuple[int, ...]:
    """The shape, which core has made static."""
    return cast(tuple[int, ...], atom.shape)


def size_of(atom: Atom) -> int:
    return math.prod(shape_of(atom))


def bytes_of(atom: Atom) -> int:
    return size_of(atom) * atom.dtype.itemsize


def along(x: Atom, axes: Sequence[int], position: Index) -> Index:
    """The offset in `x` of a position that counts through just these axes."""
    shape, strides = shape_of(x), strides_of(shape_of(x))
    return strided(position, [shape[a] for a in axes], [strides[a] for a in axes])


def other_axes(x: Atom, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def viewed(equation: Equation, position: Index) -> Index:
    """The position in the operand of one of the `VIEWS`."""
    primitive, (x,), params, (out,), _ = equation
    strides, offset = strides_of(shape_of(x)), 0
    if primitive is p.reshape:
        return position
    if primitive is p.broadcast:
        kept = dict(zip(params["axes"], strides, strict=True))
        strides = [kept.get(axis, 0) for axis in range(out.ndim)]
    elif primitive is p.transpose:
        strides = [strides[axis] for axis in params["order"]]
    elif primitive is p.strided_slice:
        return in_window(position, shape_of(out), shape_of(x), params["starts"], params["steps"])
    elif primitive is p.flip:
        for axis in params["axes"]:
            offset += (shape_of(x)[axis] - 1) * strides[axis]
            strides[axis] *= -1
    else:
        stride = strides[params["axis"]]
        strides[params["axis"]] *= params["step"]
        strides.insert(0, stride * params["dilation"])
    return strided(position, shape_of(out), strides) + offset


def in_window(
    position: Index,
    window: Sequence[int],
    whole: Sequence[int],
    starts: Sequence[int],
    steps: Sequence[int],
) -> Index:
    """Where a position in a strided window lies in the whole array."""
    strides = strides_of(whole)
    scaled = [stride * step for stride, step in zip(strides, steps, strict=True)]
    offset = sum(stride * start for stride, start in zip(strides, starts, strict=True))
    return strided(position, window, scaled) + offset


class Part(NamedTuple):
    """An operand of one of the `PLACEMENTS`, and the window of the result that it fills."""

    operand: Atom
    starts: tuple[int, ...]
    steps: tuple[int, ...]


def parts_of(equation: Equation) -> list[Part]:
    primitive, inputs, params, (out,), _ = equation
    if primitive is p.pad:
        return [Part(inputs[0], params["starts"], params["steps"])]
    parts, starts = [], [0] * out.ndim
    for x in inputs:
        parts.append(Part(x, tuple(starts), (1,) * out.ndim))
        starts[params["axis"]] += shape_of(x)[params["axis"]]
    return parts


def run_length(part: Part, out: Atom) -> int:
    """The length of the aligned runs of the result that are wholly in or out of a part."""
    length = 1
    for size, whole, start in reversed(
        list(zip(shape_of(part.operand), shape_of(out), part.starts, strict=True))
    ):
        length *= math.gcd(size, whole, start)
        if size != whole:
            break
    return length


Ranges = tuple[tuple[Index, int], ...]  # holds where each index lies in range(its extent)


def placed(part: Part, out: Atom, position: Index) -> tuple[Index, Ranges] | None:
    """A valid position in a part with unit steps, and when it applies; None if it never does."""
    # Axes that the part fills join the one before, which spares divisions.
    axes: list[tuple[int, int, int]] = []
    for size, whole, start in zip(shape_of(part.operand), shape_of(out), part.starts, strict=True):
        if axes and size == whole:
            a, b, c = axes.pop()
            size, whole, start = a * size, b * size, c * size
        axes.append((size, whole, start))
    coordinates, ranges = [], []
    for at, (size, whole, start) in zip(
        unravel(position, [whole for _, whole, _ in axes]), axes, strict=True
    ):
        if at.high < start or at.low >= start + size:
            return None
        if start <= at.low and at.high < start + size:
            coordinates.append(at + -start)
            continue
        # Only the number of the run is clamped, so that loads along a run stay dense.
        run = math.gcd(size, whole, start)
        run = run if run >= SHORTEST_RUN else 1
        number, within = divmod(at, run)
        number += -start // run
        ranges.append((number, size // run))
        coordinates.append(number.clamped(size // run) * run + within)
    strides = strides_of([size for size, _, _ in axes])
    return total(at * k for at, k in zip(coordinates, strides, strict=True)), tuple(ranges)


def indexed(
    x: Atom,
    indices: Sequence[Atom],
    axes: Sequence[int],
    position: Index,
    read: Callable[[Atom, Index], Hashable],
) -> Index:
    """The position in `x` that a gather reads or a scatter writes. `read` fetches an index."""
    shape, rest = shape_of(x), other_axes(x, axes)
    which, within = divmod(position, math.prod(shape[axis] for axis in rest))
    return along(x, rest, within) + total(
        Index.of(Lookup(read(index, which), shape[axis])) * strides_of(shape)[axis]
        for index, axis in zip(indices, axes, strict=True)
    )


def reduced(equation: Equation, position: Index, step: Index) -> Index:
    """The position in the operand of a reduction, at one step towards one result."""
    (x,), axes = equation.inputs, equation.params["axes"]
    return along(x, other_axes(x, axes), position) + along(x, axes, step)


def product_axes(equation: Equation, side: int) -> tuple[Sequence[int], ...]:
    """The batch, free and contracted axes of one operand of `dot_general`."""
    batch, contract = equation.params["batch"][side], equation.params["contract"][side]
    return batch, other_axes(equation.inputs[side], batch + contract), contract


def product_sizes(equation: Equation) -> tuple[int, int, int, int]:
    """The batch, rows, columns and depth of `dot_general`, seen as a stack of matrices."""
    (batch, rows, depth), (_, columns, _) = (
        [math.prod(shape_of(x)[axis] for axis in axes) for axes in product_axes(equation, side)]
        for side, x in enumerate(equation.inputs)
    )
    return batch, rows, columns, depth

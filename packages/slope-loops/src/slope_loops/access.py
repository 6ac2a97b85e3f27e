"""For each primitive, which elements of its operands one element of its result is made from."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from slope import primitives as p
from slope.backend import Atom, Equation, Primitive, Value
from slope_loops.indices import Index, Lookup, strided, strides_of, total, unravel

PLACEMENTS = frozenset({p.pad, p.concatenate})


def is_reduction(primitive: Primitive) -> bool:
    """Whether it combines the elements along some axes into one."""
    return primitive.traits.combiner is not None and not primitive.traits.running


def shape_of(atom: Atom | Value) -> tuple[int, ...]:
    """The shape, which core has made static."""
    return cast(tuple[int, ...], atom.shape)


def size_of(atom: Atom | Value) -> int:
    return math.prod(shape_of(atom))


def bytes_of(atom: Atom) -> int:
    return size_of(atom) * atom.dtype.itemsize


def along(x: Atom, axes: Sequence[int], position: Index) -> Index:
    """The offset in `x` of a position that counts through just these axes."""
    shape, strides = shape_of(x), strides_of(shape_of(x))
    return strided(position, [shape[a] for a in axes], [strides[a] for a in axes])


def other_axes(x: Atom | Value, axes: Sequence[int]) -> list[int]:
    """Those that are not among `axes`, in order."""
    return [axis for axis in range(x.ndim) if axis not in axes]


def viewed(equation: Equation, position: Index) -> Index:
    """The position in the operand of a view."""
    primitive, (x,), params, (out,), _ = equation
    assert primitive.traits.view is not None
    offset, steps = cast(Any, primitive.traits.view(x.shape, out.shape, **params))
    return strided(position, shape_of(out), steps) + int(offset)


class Window(NamedTuple):
    """Some elements of an array, at even distances along each of the window's axes."""

    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


class Part(NamedTuple):
    """An operand of one of the `PLACEMENTS`, and where it goes in the result."""

    operand: Atom
    shape: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[int, ...]

    def window(self, out: Atom) -> Window:
        """The elements of the result that it fills."""
        strides = strides_of(shape_of(out))
        scaled = list(map(operator.mul, strides, self.steps))
        return Window(self.shape, scaled, sum(map(operator.mul, strides, self.starts)))


def parts_of(equation: Equation) -> list[Part]:
    """One for each operand of a placement."""
    primitive, inputs, params, (out,), _ = equation
    if primitive is p.pad:
        return [Part(inputs[0], shape_of(inputs[0]), params["starts"], params["steps"])]
    parts, starts = [], [0] * out.ndim
    for x in inputs:
        parts.append(Part(x, shape_of(x), tuple(starts), (1,) * out.ndim))
        starts[params["axis"]] += shape_of(x)[params["axis"]]
    return parts


def margins_of(pad: Equation) -> Iterator[Window]:
    """Windows that hold each element of the padding once."""
    ((_, inner, starts, steps),), outer = parts_of(pad), shape_of(pad.outputs[0])
    sizes, gaps, offset = list[int](), list[int](), 0
    for size, start, step, whole, stride in zip(
        inner, starts, steps, outer, strides_of(outer), strict=True
    ):
        end = start + (size - 1) * step + 1
        before, between, after = (
            (0, 1, start),
            (start + 1, size - 1, step - 1),
            (end, 1, whole - end),
        )
        for first, runs, length in before, between, after:
            if runs and length:
                shape = [*sizes, runs, length * stride]
                yield Window(shape, [*gaps, step * stride, 1], offset + first * stride)
        sizes, gaps, offset = [*sizes, size], [*gaps, step * stride], offset + start * stride


def run_length(part: Part, out: Atom) -> int:
    """The length of the aligned runs of the result that are wholly in or out of a part."""
    length = 1
    for size, whole, start in list(zip(part.shape, shape_of(out), part.starts, strict=True))[::-1]:
        length *= math.gcd(size, whole, start)
        if size != whole:
            break
    return length


Ranges = tuple[tuple[Index, int], ...]  # holds where each index lies in range(its extent)


def placed(
    part: Part, out: Atom, position: Index, shortest_run: int
) -> tuple[Index, Ranges] | None:
    """A valid position in a part with unit steps, and when it applies; None if it never does."""
    # Axes that the part fills join the one before, which spares divisions.
    axes: list[tuple[int, int, int]] = []
    for size, whole, start in zip(part.shape, shape_of(out), part.starts, strict=True):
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
        run = run if run >= shortest_run else 1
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

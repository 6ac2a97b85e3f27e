"""For each primitive, which elements of its operands one element of its result is made from."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from slope import primitives as p
from slope.backend import (
    Atom,
    Elementwise,
    Equation,
    Extent,
    Primitive,
    Shape,
    Value,
    surely_at_most,
    sym_max,
)
from slope_loops.extents import gcd, typical
from slope_loops.indices import Index, Lookup, strided, strides_of, total, unravel

PLACEMENTS = frozenset({p.pad, p.concatenate})


def is_reduction(primitive: Primitive) -> bool:
    """Whether it combines the elements along some axes into one."""
    return primitive.traits.combiner is not None and not primitive.traits.running


def is_elementwise(primitive: Primitive) -> bool:
    return isinstance(primitive, Elementwise) or primitive is p.apply_each


def size_of(atom: Atom | Value) -> Extent:
    return math.prod(atom.shape)


def steps_of(reduction: Equation) -> Extent:
    """How many terms make each result."""
    return math.prod(reduction.inputs[0].shape[axis] for axis in reduction.params["axes"])


def bytes_of(atom: Atom) -> Extent:
    return size_of(atom) * atom.dtype.itemsize


def along(x: Atom, axes: Sequence[int], position: Index) -> Index:
    """The offset in `x` of a position that counts through just these axes."""
    shape, strides = x.shape, strides_of(x.shape)
    return strided(position, [shape[a] for a in axes], [strides[a] for a in axes])


def other_axes(x: Atom | Value, axes: Sequence[int]) -> list[int]:
    """Those that are not among `axes`, in order."""
    return [axis for axis in range(x.ndim) if axis not in axes]


def viewed(equation: Equation, position: Index) -> Index:
    """The position in the operand of a view."""
    primitive, (x,), params, (out,), _ = equation
    assert primitive.traits.view is not None
    offset, steps = primitive.traits.view(x.shape, out.shape, **params)
    return strided(position, out.shape, steps) + Index(offset=offset)


class Window(NamedTuple):
    """Some elements of an array, at even distances along each of the window's axes."""

    shape: Sequence[Extent]
    strides: Sequence[Extent]
    offset: Extent


class Part(NamedTuple):
    """An operand of one of the `PLACEMENTS`, and where it goes in the result."""

    operand: Atom
    shape: Shape
    starts: Shape
    steps: tuple[int, ...]

    def window(self, out: Atom) -> Window:
        """The elements of the result that it fills."""
        strides = strides_of(out.shape)
        scaled = list(map(operator.mul, strides, self.steps))
        return Window(self.shape, scaled, sum(map(operator.mul, strides, self.starts)))


def parts_of(equation: Equation) -> list[Part]:
    """One for each operand of a placement."""
    primitive, inputs, params, (out,), _ = equation
    if primitive is p.pad:
        return [Part(inputs[0], inputs[0].shape, params["starts"], params["steps"])]
    parts, starts = [], [0] * out.ndim
    for x in inputs:
        parts.append(Part(x, x.shape, tuple(starts), (1,) * out.ndim))
        starts[params["axis"]] += x.shape[params["axis"]]
    return parts


def margins_of(pad: Equation) -> Iterator[Window]:
    """Windows that hold each element of the padding once."""
    ((_, inner, starts, steps),), outer = parts_of(pad), pad.outputs[0].shape
    sizes, gaps, offset = list[Extent](), list[Extent](), 0
    for size, start, step, whole, stride in zip(
        inner, starts, steps, outer, strides_of(outer), strict=True
    ):
        end = start + (size if step == 1 else sym_max((size - 1) * step + 1, 0))
        before, between, after = (
            (0, 1, start),
            (start + 1, sym_max(size - 1, 0), step - 1),
            (end, 1, whole - end),
        )
        for first, runs, length in before, between, after:
            if runs != 0 and length != 0:
                shape = [*sizes, runs, length * stride]
                yield Window(shape, [*gaps, step * stride, 1], offset + first * stride)
        sizes, gaps, offset = [*sizes, size], [*gaps, step * stride], offset + start * stride


def run_length(part: Part, out: Atom) -> Extent:
    """The length of the aligned runs of the result that are wholly in or out of a part."""
    length = 1
    for size, whole, start in list(zip(part.shape, out.shape, part.starts, strict=True))[::-1]:
        length *= gcd(size, whole, start)
        if size != whole:
            break
    return length


Ranges = tuple[tuple[Index, Extent], ...]  # holds where each index lies in range(its extent)


def placed(
    part: Part, out: Atom, position: Index, shortest_run: int
) -> tuple[Index, Ranges] | None:
    """A valid position in a part with unit steps, and when it applies; None if it never does."""
    # Axes that the part fills join the one before, which spares divisions.
    axes: list[tuple[Extent, Extent, Extent]] = []
    for size, whole, start in zip(part.shape, out.shape, part.starts, strict=True):
        if axes and size == whole:
            a, b, c = axes.pop()
            size, whole, start = a * size, b * size, c * size
        axes.append((size, whole, start))
    coordinates, ranges = [], []
    for at, (size, whole, start) in zip(
        unravel(position, [whole for _, whole, _ in axes]), axes, strict=True
    ):
        if surely_at_most(at.high + 1, start) or surely_at_most(start + size, at.low):
            return None
        if (at + -start).lies_in(size):
            coordinates.append(at + -start)
            continue
        # Only the number of the run is clamped, so that loads along a run stay dense.
        run = gcd(size, whole, start)
        run = run if typical(run) >= shortest_run else 1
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
    shape, rest = x.shape, other_axes(x, axes)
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


def product_sizes(equation: Equation) -> Shape:
    """The batch, rows, columns and depth of `dot_general`, seen as a stack of matrices."""
    (batch, rows, depth), (_, columns, _) = (
        [math.prod(x.shape[axis] for axis in axes) for axes in product_axes(equation, side)]
        for side, x in enumerate(equation.inputs)
    )
    return batch, rows, columns, depth

"""The nests that each primitive starts, and the elements of its operands that it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from slope import primitives as p
from slope.backend import Atom, Equation, Literal, Primitive
from slope_iree._cpu.access import (
    VIEWS,
    Access,
    along,
    in_order,
    merged,
    size_of,
    strided,
    strides_of,
    through,
    view_of,
    window,
)
from slope_iree._cpu.kernels import REDUCTIONS, Kernel, Nest, Node, Read, copying
from slope_iree._cpu.primitives import partials, tiles


def _other_axes(x: Atom, axes: Any) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def _uniform(*sizes: int) -> Access:
    return Access(0, tuple(merged([(size, 0)]) for size in sizes))


def _indexing(x: Atom, index: Atom, axes: Any) -> tuple[Access, Access]:
    """How a gather or a scatter walks `x` and its indices: by index, and by element moved."""
    ((row,), (indices,)) = along(x.shape, _other_axes(x, axes)).groups, in_order(index).groups
    still = _uniform(size_of(index), math.prod(digit.extent for digit in row)).groups
    return Access(0, (still[0], row)), Access(0, (indices, still[1]))


def operands_at(equation: Equation, access: Access) -> tuple[Read, ...] | None:
    """The reads of a fusible equation's operands that one of its result leads to, if any can."""
    primitive, inputs, params, (out,), _ = equation
    if primitive in VIEWS:
        views = [view_of(primitive, params, inputs[0], out)]
    elif primitive is p.gather:
        table, index = (
            Access(0, (merged(sum(walk.groups, ())),))
            for walk in _indexing(inputs[0], inputs[1], params["axes"])
        )
        views = [table, *[index] * (len(inputs) - 1)]
    else:
        scalar = _uniform(*(math.prod(digit.extent for digit in g) for g in access.groups))
        return tuple(Read(x, access if x.shape else scalar) for x in inputs)
    reads = [(x, through(access, view)) for x, view in zip(inputs, views, strict=True)]
    found = tuple(Read(x, at) for x, at in reads if at is not None)
    return found if len(found) == len(reads) else None


def _reduction(position: int, equation: Equation) -> Iterator[Kernel]:
    _, (x,), params, (out,), _ = equation
    parts = params.get("parts", 1)
    kept = size_of(out) // parts
    terms = Read(x, along(x.shape, _other_axes(x, params["axes"]), params["axes"]))
    root = Node(position, equation, (terms,))
    yield Kernel([Nest("reduction", (kept, size_of(x) // kept), parts, roots=[root])], [out], [])


def _product(position: int, equation: Equation) -> Iterator[Kernel]:
    (out,), depth = equation.outputs, equation.inputs[1].shape[2]
    reads = tuple(Read(x, along(x.shape, *zip(range(x.ndim)))) for x in equation.inputs)
    parts, *sizes = map(int, (*out.shape, depth))
    nest = Nest("product", tuple(sizes), parts, roots=[Node(position, equation, reads)])
    yield Kernel([nest], [out], [])


def _scatter(position: int, equation: Equation) -> Iterator[Kernel]:
    (x, updates, *indices), (out,) = equation.inputs, equation.outputs
    target, index = _indexing(x, indices[0], equation.params["axes"])
    sizes = size_of(indices[0]), size_of(updates) // size_of(indices[0])
    reads = Read(out, target), Read(updates, along(sizes, [0], [1]))
    root = Node(position, equation, (*reads, *(Read(atom, index) for atom in indices)))
    yield Kernel([Nest("scatter", sizes, roots=[root])], [out], [], overwrites=x)


def copy_first(kernel: Kernel) -> None:
    """Make a scatter leave its operand as it is."""
    assert kernel.overwrites is not None
    kernel.nests.insert(0, copying(kernel.overwrites, kernel.outputs[0]))
    kernel.overwrites = None


def _placing(x: Atom, out: Atom, place: Access) -> Nest:
    size = math.prod(digit.extent for digit in place.groups[0])
    source = Read(x, in_order(x) if x.shape else _uniform(size))
    return Nest("map", (size,), writes={Read(out, place): source})


def _margins(inner: Any, outer: Any, starts: Any, steps: Any) -> Iterator[Access]:
    """Disjoint parts of a padded array that together hold all of its padding."""
    strides, sizes, gaps, offset = strides_of(outer), list[int](), list[int](), 0
    for axis, (size, start, step) in enumerate(zip(inner, starts, steps, strict=True)):
        stride, end = strides[axis], start + (size - 1) * step + 1
        before, after = (0, 1, start), (end, 1, outer[axis] - end)
        for first, runs, length in (before, (start + 1, size - 1, step - 1), after):
            if runs and length:
                shape, at = [*sizes, runs, length * stride], offset + first * stride
                yield strided(shape, [*gaps, step * stride, 1], at)
        sizes, gaps, offset = [*sizes, size], [*gaps, step * stride], offset + start * stride


def _pad(position: int, equation: Equation) -> Iterator[Kernel]:
    _, (x,), params, (out,), _ = equation
    geometry, fill = (params["starts"], params["steps"]), Literal(params["fill"], x.dtype)
    nests = [_placing(x, out, window(out.shape, x.shape, *geometry))]
    nests += [_placing(fill, out, place) for place in _margins(x.shape, out.shape, *geometry)]
    yield Kernel(nests, [out], [equation])


def _concatenate(position: int, equation: Equation) -> Iterator[Kernel]:
    (out,), axis = equation.outputs, equation.params["axis"]
    nests, starts = [], [0] * out.ndim
    for x in equation.inputs:
        nests.append(_placing(x, out, window(out.shape, x.shape, starts, [1] * out.ndim)))
        starts[axis] += int(x.shape[axis])
    yield Kernel(nests, [out], [equation])


def _barrier(position: int, equation: Equation) -> Iterator[Kernel]:
    for x, out in zip(equation.inputs, equation.outputs, strict=True):
        yield Kernel([copying(x, out)], [out], [equation._replace(inputs=(x,), outputs=(out,))])


# For each primitive whose results are always stored, a kernel for each result.
BUILDERS: dict[Primitive, Callable[[int, Equation], Iterator[Kernel]]] = {
    **dict.fromkeys([*REDUCTIONS, partials], _reduction),
    tiles: _product,
    p.scatter: _scatter,
    p.pad: _pad,
    p.concatenate: _concatenate,
    p.barrier: _barrier,
}

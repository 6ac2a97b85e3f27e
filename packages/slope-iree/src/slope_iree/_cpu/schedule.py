"""Chooses which loop of a nest is vectorised, and how threads share the others."""

from __future__ import annotations

import math
from typing import NamedTuple

from slope import primitives as p
from slope_iree._cpu.access import VIEWS, Access, Axis, common_axes, digits_along, stride_along
from slope_iree._cpu.kernels import Nest

# Two 256-bit registers or four 128-bit ones. LLVM cuts a vector to what the processor has.
VECTOR_BYTES = 64
MOST_TASKS = 256
_TASK_WORK = 1 << 18  # operations that are worth handing to a thread
_FEW_OPS, _MANY_OPS = 12, 200
_SQUARE = 8
_NO_AXIS = Axis(0, 1, 1)


class Schedule(NamedTuple):
    """A task takes a block of `rows` and `columns`, and one part of a reduction's `terms`."""

    rows: tuple[Axis, ...]
    terms: tuple[Axis, ...]
    columns: Axis  # the axis along the vectors; in a reduction it may be one of the reduced
    lanes: int
    blocks: tuple[int, int, int]  # how many parts, blocks of rows and blocks of columns
    transposes: bool  # if some array is adjacent along the rows, neighbouring rows go together
    square: int  # and this many of them are transposed in registers

    @property
    def tasks(self) -> int:
        return math.prod(self.blocks)


def count(axes: tuple[Axis, ...]) -> int:
    return math.prod(axis.extent for axis in axes)


def _cost(nest: Nest, accesses: list[Access], ops: int, axis: Axis) -> float:
    """Roughly the cycles for each step, with vectors along this axis."""
    scattered = sum(stride_along(access, axis) not in (0, 1) for access in accesses)
    for node in nest.values.values():
        if node.equation.primitive is p.gather:
            scattered += any(stride_along(index.access, axis) for index in node.operands[1:])
    last_lanes = 12 / nest.sizes[1] if nest.kind == "reduction" and axis.group == 1 else 0
    return ops / 2 / min(axis.extent, 8) + scattered + 4 / axis.extent + last_lanes


def schedule(nest: Nest) -> Schedule:
    accesses, nodes = list(nest.accesses()), nest.nodes()
    ops = len(accesses) + sum(node.equation.primitive not in VIEWS for node in nodes)
    axes = [a for i, size in enumerate(nest.sizes) for a in common_axes(accesses, i, size)]
    # A scatter takes its indices one by one, since the order matters if two are equal.
    candidates = [
        axis
        for axis in reversed(axes)
        if all(len(digits_along(access, axis)) == 1 for access in accesses)
        and (nest.kind != "scatter" or axis.group == 1)
    ]
    columns = min(candidates, key=lambda a: _cost(nest, accesses, ops, a), default=_NO_AXIS)
    others = [axis for axis in axes if axis != columns]
    terms = [axis for axis in others if nest.kind == "reduction" and axis.group == 1]
    rows = [axis for axis in others if axis not in terms]

    scattered = [access for access in accesses if stride_along(access, columns) not in (0, 1)]
    adjacent = [axis for access in scattered for axis in rows if stride_along(access, axis) == 1]
    if transposes := nest.kind == "map" and bool(adjacent):
        rows.sort(key=lambda axis: axis == adjacent[0])
    square = _SQUARE if transposes and ops <= _FEW_OPS and adjacent[0].extent % _SQUARE == 0 else 1
    if any(len(digits_along(access, *rows[-1:])) > 1 for access in accesses):
        square = 1

    atoms = [read.atom for read in (*nest.values, *nest.loads(), *nest.writes)]
    lanes = VECTOR_BYTES // max([4, *(atom.dtype.itemsize for atom in atoms)])
    if ops > _MANY_OPS or (scattered and ops > _FEW_OPS):
        lanes = 8
    elif nest.kind == "reduction" and ops <= _FEW_OPS:
        lanes *= 2  # more running totals, so that one addition need not wait for the last

    work = nest.steps * (ops + 8 * len(scattered))
    wanted = 1 if nest.kind == "scatter" else min(work // _TASK_WORK, MOST_TASKS) // nest.parts
    row_blocks = max(1, min(wanted, count(tuple(rows)) // (16 if transposes else 1)))
    reduced = nest.kind == "reduction" and columns.group == 1
    column_blocks = 1 if reduced else max(1, min(wanted // row_blocks, columns.extent // 256))
    blocks = nest.parts, row_blocks, column_blocks
    return Schedule(tuple(rows), tuple(terms), columns, lanes, blocks, transposes, square)

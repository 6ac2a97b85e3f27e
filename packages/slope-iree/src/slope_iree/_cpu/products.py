"""Writes one task of a matrix product.

A tile of the result stays in registers while the depth goes by. Each step loads one row of a panel
of the right operand, and one element for each of the tile's rows from wherever the left one lies.
Tiles at the far edges overlap their neighbours, so there is no code for ragged sizes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slope import primitives as p
from slope.backend import Atom
from slope_iree._builder import vector_type
from slope_iree._cpu.access import Access, Axis, Digits, common_axes, digits_along
from slope_iree._cpu.code import Array, Code, Int, carried_lanes, offset, share, split
from slope_iree._cpu.kernels import Nest, Read
from slope_iree._cpu.schedule import MOST_TASKS
from slope_iree._scalars import Scalars

TILE_ROWS = 6  # with two 256-bit vectors for each, a tile takes 12 of AVX2's 16 registers
_CACHED_BYTES = 192 << 10  # of panels that one task goes over again and again
_TASK_WORK = 1 << 20  # multiplications


class Tiling(NamedTuple):
    """A product in tiles of `height` by `width`."""

    height: int
    width: int
    panels: tuple[int, int]  # tiles down and across
    blocks: tuple[int, int, int, int]  # parts, matrices, and blocks of panels across and down

    @property
    def tasks(self) -> int:
        return math.prod(self.blocks)


def tiling(nest: Nest) -> Tiling:
    (batch, rows, columns, depth), right = nest.sizes, nest.roots[0].operands[1].atom
    height, width = min(TILE_ROWS, rows), int(right.shape[3])
    down, across = -(-rows // height), -(-columns // width)
    panel_bytes = depth // nest.parts * width * right.dtype.itemsize
    wanted = min(nest.steps // _TASK_WORK, MOST_TASKS) // (batch * nest.parts)
    column_blocks = -(-across // max(1, _CACHED_BYTES // max(1, panel_bytes)))
    # Several rows of tiles in a task repay fetching its panels.
    row_blocks = max(1, min(wanted // column_blocks, down // 8))
    column_blocks = max(column_blocks, min(wanted // row_blocks, across // 4))
    return Tiling(height, width, (down, across), (nest.parts, batch, column_blocks, row_blocks))


def _stored(nest: Nest, read: Read) -> Read:
    while read in nest.values:
        (read,) = nest.values[read].operands
    return read


def _depth_loops(a: Digits, b: Digits, depth: int) -> tuple[list[int], list[list[Digits]]]:
    """The extents of two loops over the depth, and each operand's digits in each."""
    both = [Access(0, (digits,)) for digits in (a, b)]
    *outer, inner = common_axes(both, 0, depth) or [Axis(0, 1, 1)]
    digits = [[digits_along(x, *outer), digits_along(x, inner)] for x in both]
    return [depth // inner.extent, inner.extent], digits


def write_task(
    code: Code, nest: Nest, plan: Tiling, arrays: Mapping[Atom, Array], number: Int
) -> None:
    (root,), (batch, rows, columns, depth) = nest.roots, nest.sizes
    (left, a), (right, b) = (_stored(nest, read) for read in root.operands)
    out, height, width = arrays[root.equation.outputs[0]], plan.height, plan.width
    part, matrix, column_block, row_block = split(number, plan.blocks)
    extents, (a_steps, b_steps) = _depth_loops(a.groups[2], b.groups[2], depth)
    shared = 0 if extents[0] >= nest.parts else 1
    bounds = [share(n, part, nest.parts) if i == shared else (0, n) for i, n in enumerate(extents)]
    wide = carried_lanes(width)
    scalars, kinds = Scalars(code, out.dtype, wide), [vector_type(out.dtype, wide)] * height
    lanes = [offset(b.groups[3], lane) for lane in range(width)]
    places = range(width) if lanes == list(range(width)) else lanes

    def row_of_tiles(i: Int) -> None:
        top, base = code.least(i * height, rows - height), offset(a.groups[0], matrix) + a.offset
        if len(a.groups) == 3:
            starts = [base + offset(a.groups[1], top + r) for r in range(height)]
        else:
            starts = [base + offset(a.groups[1], i) + offset(a.groups[3], r) for r in range(height)]
        panels = share(plan.panels[1], column_block, plan.blocks[2])
        code.loop(panels, lambda j: tile(top, starts, j))

    def tile(top: Int, starts: list[Int], j: Int) -> None:
        panel = offset(b.groups[0], matrix) + b.offset + offset(b.groups[1], j)

        def run(outer: Int, *sums: str) -> Sequence[str]:
            def step(inner: Int, *sums: str) -> list[str]:
                at = panel + offset(b_steps[0], outer) + offset(b_steps[1], inner)
                vector = code.resized(code.load(arrays[right], places, at), out.dtype, width, wide)
                results = []
                for start, total in zip(starts, sums, strict=True):
                    at = start + offset(a_steps[0], outer) + offset(a_steps[1], inner)
                    factor = code.load(arrays[left], [0] * wide, at)
                    results.append(scalars.apply(p.mul_add, factor, vector, total))
                return results

            return code.fold(bounds[1], step, sums, kinds)

        sums = code.fold(bounds[0], run, [code.constant(0, out.dtype, wide)] * height, kinds)
        corner = ((part * batch + matrix) * rows + top) * columns
        corner = corner + code.least(j * width, columns - width)
        for r, total in enumerate(sums):
            code.store(
                code.resized(total, out.dtype, wide, width), out, range(width), corner + r * columns
            )

    code.loop(share(plan.panels[0], row_block, plan.blocks[3]), row_of_tiles)

"""Chooses a matrix product's register tile, what is packed, and the blocks that tasks take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from slope.backend import Extent
from slope_iree._cpu.values import step_of
from slope_iree._targets import Processor
from slope_loops.extents import divides, is_dynamic, least_positive, may_exceed, typical
from slope_loops.indices import Loop
from slope_loops.nests import Load, Nest, Node
from slope_loops.operands import is_adjacent, is_packed, oriented, pass_depth, runs
from slope_loops.policy import Policy

_TILES = {16: ((6, 2), (4, 3), (8, 1)), 32: ((6, 4), (8, 3), (8, 2), (8, 1))}  # by registers
_ROW_BYTES = 4096  # of one pass over the depth, and of one row of a block's results
_BLOCK_BYTES = 3 << 16  # of a block's packed columns, and of its totals, for the second-level cache
_NEAR_BYTES = 512  # a stride at which an operand streams as well as if it were packed
_MODEST_HEIGHT = 512  # rows that blocks are planned for, if their number is symbolic
_TALL_BLOCK = 96  # rows, a multiple of each tile's


class Tiles(NamedTuple):
    """A product in tiles of `rows` by `vectors` vectors of `lanes`, `depth` steps at a time.

    The elements of one operand, the rows, are broadcast. The other is read in panels as wide as a
    tile. Results are finished `band` rows at a time.
    """

    swapped: bool  # the left operand supplies the columns, so tiles come out transposed
    rows: int
    vectors: int
    lanes: int
    depth: int
    run: int  # steps over which the address of a row that is read in place moves evenly
    jump: int  # how far it moves with each, or 0 if the rows are packed
    leap: int  # likewise for a panel
    band: int
    down: int  # blocks of each matrix
    across: Extent
    columns: int  # the most that a block has
    shared: bool  # whether threads share the blocks

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def blocks(self) -> Extent:
        return self.down * self.across


def _step_time(rows: int, vectors: int) -> float:
    """In cycles of a core that starts two multiply-adds and nearly two loads in each."""
    return max(rows * vectors, 1.25 * (rows + vectors), 8) / 2 + 0.2 * vectors


def panel_width(columns: int, itemsize: int, processor: Processor) -> int:
    """The width to pack columns in, ahead of a product with many rows."""
    lanes = processor.vector_bytes // itemsize
    times = {
        v: -(-columns // (v * lanes)) * _step_time(r, v) / r for r, v in _TILES[processor.registers]
    }
    return min(times, key=times.__getitem__) * lanes


def grain(nest: Nest) -> int:
    """Rows enough to make up for packing the other operand again for each block of a stage."""
    sides = typical(nest.loops[-1].extent), typical(nest.steps[0].extent)
    return _TALL_BLOCK * -(-min(sides) // 128) if nest.by_rows else 1


def _leap(operand: Node, free: Loop, depth: Loop, width: int, once: bool) -> int:
    """How far a panel moves with each step, if it is as quick to read where it lies."""
    if not isinstance(operand, Load) or step_of(operand.index, free, width) != 1:
        return 0
    leap = step_of(operand.index, depth) or 0
    near = once or abs(leap) * operand.dtype.itemsize <= _NEAR_BYTES
    whole = divides(width, free.extent) or is_packed(operand, free, depth, width)
    return leap if near and whole else 0


def _packing(operand: Node, free: Loop, depth: Loop) -> float:
    """The cycles to pack an element."""
    return 0.4 if is_adjacent(operand, free) else 0.7 if is_adjacent(operand, depth) else 2


def _counts(fewest: int, most: int, threads: int) -> set[int]:
    """Some numbers of blocks to try along one side."""
    even = math.ceil(fewest / threads) * threads
    return {min(count, most) for count in (fewest, even, 2 * even, 4 * even)}


def _tilings(
    nest: Nest, swapped: bool, passes: Extent, processor: Processor, policy: Policy
) -> Iterator[tuple[float, Tiles]]:
    """Tilings with their times in cycles."""
    (left, down), (right, across) = oriented(nest, swapped)
    batch, height = (1, passes) if nest.by_rows else (least_positive(passes), down.extent)
    height = min(typical(height), _MODEST_HEIGHT) if is_dynamic(height) else height
    threads = policy.threads if may_exceed(nest.work, 2 * policy.parallel_work - 1) else 1
    itemsize, (steps,) = left.dtype.itemsize, nest.steps
    lanes, length, room = processor.vector_bytes // itemsize, steps.extent, _BLOCK_BYTES // itemsize
    run, jump = runs(left, steps, _ROW_BYTES // itemsize, policy)
    depth = pass_depth(length, run, _ROW_BYTES // itemsize)
    run, once, length = depth if run in (0, length) else run, depth == length, typical(length)
    row_cost = 0.1 if jump else 2 * _packing(left, down, steps)  # in vectors of a tile's few rows
    for most_rows, vectors in _TILES[processor.registers]:
        rows, width = min(most_rows, height), vectors * lanes
        leap = _leap(right, across, steps, width, once=height <= 2 * rows)
        column_cost = 0.05 if leap else _packing(right, across, steps)
        band = rows * (4 if swapped or not jump else 1)  # whole vectors of what is transposed
        bands, panels = math.ceil(height / band), math.ceil(typical(across.extent) / width)
        widest = max(min(room // depth, _ROW_BYTES // itemsize) // width, 1)
        for n in _counts(math.ceil(panels / widest), panels, threads):
            columns = math.ceil(panels / n) * width
            # Over several passes, all of a block's totals wait in memory.
            tallest = bands if once else max(room // (band * columns), 1)
            for m in _counts(math.ceil(bands / tallest), bands, threads):
                tall = math.ceil(bands / m) * band
                high = min(tall, math.ceil(height / rows) * rows)
                step = high * columns / (rows * width) * (_step_time(rows, vectors) + 3 / run)
                task = length * (step + high * row_cost + columns * column_cost)
                task += high * columns * (1.5 if swapped else 0.3) + 200
                sizes = rows, vectors, lanes, depth, run, jump, leap, band if once else tall
                # Finer tasks lose less when one thread is held up.
                rounds = math.ceil(batch * m * n / threads) + 0.1 * (threads > 1)
                blocks = (
                    (across.extent + columns - 1) // columns if is_dynamic(across.extent) else n
                )
                yield task * rounds, Tiles(swapped, *sizes, m, blocks, columns, threads > 1)


def choose(nest: Nest, passes: Extent, processor: Processor, policy: Policy) -> Tiles:
    """The tiling of least estimated time, for that many passes of the outermost loop."""
    ways = [False] if nest.by_rows else [False, True]
    options = (each for way in ways for each in _tilings(nest, way, passes, processor, policy))
    return min(
        options, key=lambda each: (each[0], each[1]._replace(across=typical(each[1].across)))
    )[1]

"""The scheduling rules for matrix products: a register tile, and how tasks share the work."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from slope.backend import Extent
from slope_halide._machine import Machine
from slope_halide._schedule.dots import Dot, dot_for
from slope_halide._schedule.tiling import masked_width
from slope_loops.extents import divides, is_dynamic, least_positive, may_exceed, typical
from slope_loops.nests import Nest
from slope_loops.operands import is_adjacent, is_packed, oriented, pass_depth, runs
from slope_loops.policy import Policy


class Tiles(NamedTuple):
    """A matrix product, in register tiles of `rows` by `vectors` vectors of `lanes`.

    One operand, the columns, is packed into panels as wide as a tile. Elements of the other, the
    rows, are broadcast. A task packs `depth` by `task_columns` at a time, and passes `task_rows`
    rows over that.
    """

    swapped: bool  # the left operand supplies the columns, so tiles come out transposed
    rows: int
    vectors: int
    lanes: int
    task_rows: int
    task_columns: int
    depth: int
    run: int  # steps of the depth over which a row's address moves evenly
    jump: int  # how far it moves with each
    # Which axis is adjacent in memory: "depth", "free" or "neither". Or it is read "direct".
    row_order: str
    column_order: str
    unrolled: bool  # two steps at a time
    parallel: bool
    finish: int = 1  # the lanes in which what follows the product is computed
    parts: int = 0  # the fewest tasks that a symbolic number of rows is cut for
    dot: Dot | None = None  # with one, `depth` and `run` count its groups


_PANEL_BYTES = 3 << 16  # of packed columns, which stay in the second-level cache
_DEEPEST_BYTES = 4096  # of one row, so that a tile's rows stay in the first-level cache
_TOTAL_BYTES = 1 << 18  # of a task's partial sums
_STRIP_BYTES = 4096  # of one row of a task's results. These buffers are all on the stack.
_MODEST_HEIGHT = 512  # rows that tasks are planned for, if their number is symbolic
_TALLEST = 3 << 12  # rows of such a task
_FEW_ROWS = 16  # for which a product takes about as long as reading its columns from memory
_STREAMED_BYTES = 1 << 17  # of columns that are unlikely to be in a cache
_STREAMED_DEPTH, _STREAMS = 16, 3  # about how far a prefetcher reads ahead, and in how many panels
_TILES = (6, 2), (5, 2), (4, 3), (4, 2), (8, 1), (2, 4)
_LARGE_TILES = (6, 4), (8, 3)  # for 32 registers
# Cycles to pack an element.
_ROW_COSTS = {"direct": 0.1, "depth": 0.3, "free": 0.6, "neither": 1.5}
_COLUMN_COSTS = {"direct": 0.05, "free": 0.4, "depth": 0.6, "neither": 1.2}


def _splits(tiles: int, most: int, threads: int) -> set[int]:
    """Some numbers of tiles for a task to take, none above `most`."""
    fewest = -(-tiles // max(most, 1))
    counts = {*range(fewest, fewest + 4), *(fewest * 2**i for i in range(6))}
    counts |= {-(-fewest // threads) * threads * n for n in (1, 2, 3, 4, 8)}
    return {-(-tiles // count) for count in counts}


def _register_tiles(machine: Machine) -> tuple[tuple[int, int], ...]:
    return _TILES + _LARGE_TILES if machine.registers > 16 else _TILES


def _has_room(rows: int, vectors: int, machine: Machine) -> bool:
    """Whether a register is to spare. If not, LLVM spills the whole tile in an unrolled loop."""
    return rows * vectors + min(rows, vectors) + 1 < machine.registers


def _step_time(rows: int, vectors: int, machine: Machine) -> float:
    looping = 0 if _has_room(rows, vectors, machine) else 0.3
    return max(rows * vectors, rows + vectors, 8) / 2 + 0.2 * vectors + looping


def panel_width(columns: int, itemsize: int, machine: Machine) -> int:
    """The width to pack columns in, ahead of a product with many rows."""
    lanes = machine.vector_bytes // itemsize

    def time(tile: tuple[int, int]) -> float:
        return -(-columns // (tile[1] * lanes)) * _step_time(*tile, machine) / tile[0]

    return min(_register_tiles(machine), key=time)[1] * lanes


class _Problem(NamedTuple):
    """All that the choice of a tiling depends on. Symbolic sizes are at their typical values."""

    swapped: bool
    batch: int
    height: int
    breadth: int
    length: int
    any_height: bool  # it is symbolic
    itemsize: int
    depth: int
    passes: int
    run: int
    jump: int
    row_order: str
    column_order: str
    packed_widths: frozenset[int]  # of the panels in which the columns can be read in place


def _problem(
    nest: Nest, swapped: bool, count: Extent, machine: Machine, policy: Policy
) -> _Problem:
    (left, down), (right, across) = oriented(nest, swapped)
    assert nest.product is not None
    itemsize, (steps,), dot = nest.product.dtype.itemsize, nest.steps, dot_for(nest, machine)
    batch, extent = (1, count) if nest.by_rows else (least_positive(count), down.extent)
    height = min(typical(extent), _MODEST_HEIGHT) if is_dynamic(extent) else extent
    lanes, deepest = machine.vector_bytes // itemsize, _DEEPEST_BYTES // itemsize
    group = dot.group if dot else 1  # it takes the place of one element
    whole = (steps.extent + group - 1) // group
    run, jump = runs(left, steps, deepest * group, policy)
    if dot and not (jump == 1 and divides(group, run) and dot.rows == left.dtype.name):
        run = jump = 0
    length, run = typical(whole), whole if run == steps.extent else run // group
    depth = pass_depth(whole, run, deepest)
    passes = max(-(-length // depth), 1 + is_dynamic(whole))

    free, deep = is_adjacent(left, down), is_adjacent(left, steps)
    row_order = "direct" if run != 0 else "depth" if deep else "free" if free else "neither"
    free, deep = is_adjacent(right, across), is_adjacent(right, steps)
    deep &= depth >= lanes and divides(depth * group, steps.extent)
    column_order = "free" if free else "depth" if deep else "neither"
    run = depth if run in (0, whole) else run
    widths = {vectors * lanes for _, vectors in _register_tiles(machine) if not dot}
    packed = frozenset(width for width in widths if is_packed(right, across, steps, width))
    sizes = batch, height, typical(across.extent), length, is_dynamic(extent), itemsize
    return _Problem(swapped, *sizes, depth, passes, run, jump, row_order, column_order, packed)


def _tilings(problem: _Problem, threads: int, machine: Machine) -> Iterator[tuple[float, Tiles]]:
    """Tilings with their times, in cycles of a core that does two vector multiply-adds in each."""
    swapped, batch, height, breadth, length, any_height, itemsize = problem[:7]
    depth, passes, run, jump, row_order, unpacked, packed_widths = problem[7:]
    lanes = machine.vector_bytes // itemsize
    for rows, vectors in _register_tiles(machine):
        width = vectors * lanes
        step = _step_time(rows, vectors, machine) + 2 / run
        column_order = "direct" if width in packed_widths else unpacked
        unrolled = run % 2 == 0 and _has_room(rows, vectors, machine)
        high, wide = -(-height // rows), -(-breadth // width)
        widest = min(_PANEL_BYTES // depth, _STRIP_BYTES) // (width * itemsize)
        for n in _splits(wide, widest, threads):
            tallest = _TOTAL_BYTES // (n * width * rows * itemsize) if passes > 1 else high
            for m in _splits(high, tallest, threads):
                m = -(-m // 4) * 4 if swapped and (m < high or any_height) else m
                packing = m * rows * _ROW_COSTS[row_order] + n * width * _COLUMN_COSTS[column_order]
                finishing = 30 * passes + rows * width * (1.2 if swapped else 0.3)
                task = length * (m * n * step + packing) + m * n * finishing + 200
                tasks = batch * -(-high // m) * -(-wide // n)
                sizes = rows, vectors, lanes, m * rows, n * width, depth, run, jump
                chosen = Tiles(swapped, *sizes, row_order, column_order, unrolled, threads > 1)
                if any_height:  # more rows make taller tasks, as far as there is room
                    most = max(tallest, m) * rows if passes > 1 else _TALLEST
                    chosen = chosen._replace(task_rows=most, parts=-(-high // m))
                # Finer tasks lose less when one thread is held up.
                yield task * (-(-tasks // threads) + 0.1 * (threads > 1)), chosen


@lru_cache(maxsize=1024)  # a model's layers pose the same few problems
def _best(problem: _Problem, threads: int, machine: Machine) -> tuple[float, Tiles]:
    return min(_tilings(problem, threads, machine))


def _streamed(tiles: Tiles, problem: _Problem) -> Tiles:
    """With few rows, short passes let memory deliver the next columns while these are in use."""
    is_large = problem.breadth * problem.length * problem.itemsize >= _STREAMED_BYTES
    is_few = tiles.rows < problem.height <= _FEW_ROWS and not problem.any_height
    in_place = tiles.row_order == tiles.column_order == "direct"
    if not (is_large and is_few and in_place) or tiles.run % _STREAMED_DEPTH:
        return tiles
    columns = min(tiles.task_columns, _STREAMS * tiles.vectors * tiles.lanes)
    return tiles._replace(depth=_STREAMED_DEPTH, run=_STREAMED_DEPTH, task_columns=columns)


def product(nest: Nest, count: Extent, threads: int, machine: Machine, policy: Policy) -> Tiles:
    """The tiling with the least estimated time, for `count` passes that `threads` threads share."""
    threads = threads if may_exceed(nest.work, 2 * policy.parallel_work - 1) else 1
    orientations = [False] if nest.by_rows else [False, True]
    problems = [_problem(nest, swapped, count, machine, policy) for swapped in orientations]
    _, tiles = min(_best(problem, threads, machine) for problem in problems)
    tiles, columns = _streamed(tiles, problems[tiles.swapped]), nest.loops[-1]
    finish = masked_width(nest.finish, columns, columns.extent, machine.lanes)
    return tiles._replace(finish=finish, dot=dot_for(nest, machine))

"""The scheduling rules: from a kernel's loops and strides and the machine, to tile sizes.

Dimensions are numbered as Halide does, innermost first.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slope_halide._machine import Machine
from slope_halide._partition.access import bytes_of
from slope_halide._partition.indices import Clamp, Digit, Index, Loop
from slope_halide._partition.kernels import Kernel, Node, in_order, stride
from slope_halide._partition.stages import Stage

_PARALLEL_WORK = 1 << 18  # scalar instructions; less is done before another thread could help
_BLOCK_BYTES = 1 << 16  # what a block of a stage touches, so that it stays in the nearest caches
_CACHE_LINE = 16  # elements
_ACCUMULATORS = 4  # vectors, enough to hide the latency of an addition
_WIDEST_STRIP = 1024  # elements of a row of accumulators
_FEW_NODES = 6  # of a term that is compiled once for each of several rows
_SHORT = 9  # steps of a reduction, few enough to unroll


class Blocks(NamedTuple):
    """A stage runs `size` rows at a time. The last block also takes the rows left over."""

    rows: int
    size: int
    parallel: bool

    @property
    def several(self) -> bool:
        return self.rows >= 2 * self.size

    @property
    def largest(self) -> int:
        return self.size + self.rows % self.size


class Map(NamedTuple):
    """Vectors of `width` along `dimension`; any dimension inside it is unrolled."""

    dimension: int
    width: int
    tile: tuple[int, int] | None = None  # a dimension to walk in runs, for transposed reads
    edges: bool = False  # give the padded ends of a row their own code


class Along(NamedTuple):
    """A reduction whose `width` accumulators lie along its innermost step, for `rows` results."""

    width: int
    lanes: int
    rows: int


class Across(NamedTuple):
    """A reduction with an accumulator for each of a strip of results, in vectors of `width`."""

    strip: int
    width: int
    unroll: int


class Update(NamedTuple):
    """An update, in order, but for vectors of `width` along the innermost loop."""

    width: int


def power_of_two(most: int) -> int:
    """The greatest up to `most`. Halide aborts on some masked stores of other widths."""
    return 1 << most.bit_length() - 1


def masked_width(nodes: Iterable[Node], loop: Loop, extent: int, lanes: int) -> int:
    """The width for a loop whose last vector is masked. Halide cannot mask a reversed load."""
    width = power_of_two(min(extent, lanes))
    backwards = any(n.op == "load" and (stride(n.indices[0], loop) or 0) < 0 for n in nodes)
    return 1 if backwards and extent % width else width


def transposed(nodes: Iterable[Node], inner: Loop, outer: Loop) -> list[Node]:
    """The loads that are adjacent along the outer loop and not the inner."""
    return [n for n in _scattered(nodes, inner) if stride(n.indices[0], outer) == 1]


def _scattered(nodes: Iterable[Node], loop: Loop) -> list[Node]:
    """The loads that a vector along the loop would make one element at a time."""
    return [n for n in nodes if n.op == "load" and stride(n.indices[0], loop) not in (0, 1, -1, 2)]


def _has_masks(nodes: Iterable[Node]) -> bool:
    """Whether it combines conditions, which LLVM does badly in more than one vector at a time."""
    return any(n.op == "log" or (n.dtype.kind == "b" and n.op not in ("lt", "eq")) for n in nodes)


def _map(kernel: Kernel, extents: list[int], machine: Machine) -> Map:
    loops, lanes, small = kernel.loops[::-1], machine.lanes, len(kernel.nodes) <= 64
    if small and len(loops) > 1 and extents[0] <= 4 and extents[1] >= lanes:
        return Map(1, lanes)
    extent, tile = extents[0], None
    for dimension, loop in enumerate(loops[1:], 1):
        if extents[dimension] >= lanes and transposed(kernel.nodes, loops[0], loop):
            tile = dimension, power_of_two(min(extents[dimension], _CACHE_LINE))
    double = small and not tile and not _has_masks(kernel.nodes)
    double &= extent % (2 * lanes) == 0 or extent >= 16 * lanes
    atoms = (atom for node in kernel.nodes for index in node.indices for atom in index.atoms())
    edges = any(isinstance(atom, Clamp) and atom.inner.factor(loops[0]) for atom in atoms)
    width = min(extent, lanes * (2 if double and not edges else 1))
    return Map(0, width, tile, edges and extent > 4 * width)


def _reduction(kernel: Kernel, extents: list[int], machine: Machine) -> Along | Across:
    assert kernel.heavy is not None
    term, lanes = in_order(kernel.heavy.args), machine.lanes
    length, extent = kernel.steps[-1].extent, extents[0]
    along = (1 + lanes * len(_scattered(term, kernel.steps[-1]))) / min(length, lanes)
    across = (1 + lanes * len(_scattered(term, kernel.loops[-1]))) / min(extent, lanes)
    steps = math.prod(loop.extent for loop in kernel.steps)
    most = _ACCUMULATORS * lanes if len(term) <= 16 and not _has_masks(term) else lanes
    if length >= 4 and along + 2 / steps < across:
        # Several rows at once share the loads of what they have in common, such as a vector.
        moves = {
            (stride(n.indices[0], kernel.loops[-1]), stride(n.indices[0], kernel.steps[-1]))
            for n in term
            if n.op == "load"
        }
        shared = (0, 1) in moves and len(term) <= _FEW_NODES and kernel.work >= _PARALLEL_WORK
        rows = _ACCUMULATORS if shared and extent >= _ACCUMULATORS and length >= 16 * lanes else 1
        width = min(most if rows == 1 else 2 * lanes, most, power_of_two(length))
        return Along(width, min(width, lanes), rows)
    if steps <= _SHORT or extent <= most or across > 1:
        width = min(extent, lanes if steps <= _SHORT or across > 1 else most)
        return Across(width, width, length if steps * len(term) <= 8 * _SHORT else 1)
    # Long rows are read whole, a few at a time, which the prefetcher follows best.
    strip = -(-extent // -(-extent // _WIDEST_STRIP))
    width = masked_width(term, kernel.loops[-1], strip, lanes)
    return Across(strip, width, next(n for n in (4, 3, 2, 1) if length % n == 0))


def schedule(kernel: Kernel, least: int, machine: Machine) -> Map | Along | Across | Update:
    """For any kernel but a product. It is given at least `least` passes of its outer loop."""
    extents = [*(loop.extent for loop in kernel.loops[:0:-1]), least]
    if kernel.combine is not None:
        inner = kernel.loops[-1]
        dense = kernel.destination.factor(inner) == stride(kernel.destination, inner) == 1
        return Update(masked_width(kernel.nodes, inner, extents[0], machine.lanes) if dense else 1)
    return (_reduction if kernel.heavy else _map)(kernel, extents, machine)


def _grain(kernel: Kernel, machine: Machine) -> int:
    """A number of passes of the outer loop that a block does best to be a multiple of."""
    if kernel.is_product:
        return 1
    chosen, outer = schedule(kernel, kernel.loops[0].extent, machine), len(kernel.loops) - 1
    if isinstance(chosen, Map):
        if chosen.tile and chosen.tile[0] == outer:
            return chosen.tile[1]
        return 2 * machine.lanes if chosen.dimension == outer else 1
    if outer or isinstance(chosen, Update):
        return 1
    return chosen.rows if isinstance(chosen, Along) else power_of_two(min(chosen.strip, 256))


def blocks(stage: Stage, machine: Machine) -> Blocks:
    """How to cut a stage's rows."""
    rows, first, threads = stage.rows, stage.kernels[0], machine.threads
    work = sum(kernel.work for kernel in stage.kernels)
    parallel = threads > 1 and work >= _PARALLEL_WORK
    alone = len(stage.kernels) == 1
    # A few large products are shared out by tiles instead, inside the kernel.
    few = alone and first.is_product and rows < 8 * threads and rows % threads
    if few or not first.splittable:
        return Blocks(rows, rows, False)
    touched = sum(bytes_of(x) for x in stage.outputs) + sum(
        min(bytes_of(x), work) for x in stage.inputs
    )
    wanted = max(
        touched // _BLOCK_BYTES, min(work // _PARALLEL_WORK, 4) * 2 * threads * parallel, 1
    )
    grain = 1
    for kernel in stage.kernels:
        passes = _grain(kernel, machine)
        grain = math.lcm(grain, passes // math.gcd(passes, kernel.loops[0].extent // rows))
    size = min(rows, max(rows // wanted // grain, 1) * grain)
    return Blocks(rows, size, parallel and rows >= 2 * size)


class Product(NamedTuple):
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
    # Which axis is adjacent in memory: "depth", "free" or "neither". Rows may be read "direct".
    row_order: str
    column_order: str
    parallel: bool


_PANEL_BYTES = 3 << 16  # of packed columns, which stay in the second-level cache
_DEEPEST_BYTES = 4096  # of one row, so that a tile's rows stay in the first-level cache
_TOTAL_BYTES = 1 << 18  # of a task's partial sums
_STRIP_BYTES = 4096  # of one row of a task's results. These buffers are all on the stack.
_SHORTEST_RUN = 7
_TILES = (6, 2), (4, 3), (4, 2), (8, 1), (2, 4), (6, 4), (8, 3)  # the last two need 32 registers
# Cycles to pack an element.
_ROW_COSTS = {"direct": 0.1, "depth": 0.3, "free": 0.6, "neither": 1.5}
_COLUMN_COSTS = {"free": 0.4, "depth": 0.6, "neither": 1.2}


def _order(operand: Node, free: Loop, depth: Loop) -> tuple[bool, bool]:
    """Whether an operand is adjacent in memory along its free axis, and along its depth."""
    loads = [node.indices[0] for node in in_order([operand]) if node.op == "load"]
    return all(stride(i, free) == 1 for i in loads), all(stride(i, depth) == 1 for i in loads)


def _splits(tiles: int, most: int, threads: int) -> set[int]:
    """Some numbers of tiles for a task to take, none above `most`."""
    fewest = -(-tiles // max(most, 1))
    counts = {*range(fewest, fewest + 4), *(fewest * 2**i for i in range(6))}
    counts |= {-(-fewest // threads) * threads * n for n in (1, 2, 3, 4, 8)}
    return {-(-tiles // count) for count in counts}


def _run(operand: Node, depth: Loop) -> int:
    """How many steps in a row an operand can be read in place, at a short stride; or 0."""
    for atom, k in operand.indices[0].terms if operand.op == "load" else ():
        if atom == depth and k == 1:
            return depth.extent
        if type(atom) is Digit and atom[:2] == (Index.of(depth), 1) and k in (1, 2):
            return (
                atom.extent
                if atom.extent >= _SHORTEST_RUN and not depth.extent % atom.extent
                else 0
            )
    return 0


def _depth(length: int, run: int, deepest: int) -> int:
    """How much of the depth one pass takes: whole runs, and equal parts if that can be had."""
    if length <= deepest:
        return length
    unit = run if 0 < run < length else 1
    passes = min(-(-2 * length // deepest), length // unit)
    even = (n for n in range(passes, 2 * passes) if length // unit % n == 0)
    return -(-(length // unit) // next(even, passes)) * unit


def _tilings(
    kernel: Kernel, swapped: bool, batch: int, threads: int, machine: Machine
) -> Iterator[tuple[float, Product]]:
    """Tilings with their times, in cycles of a core that does two vector multiply-adds in each."""
    assert kernel.heavy is not None
    itemsize, (steps,) = kernel.heavy.dtype.itemsize, kernel.steps
    sides = list(zip(kernel.heavy.args, kernel.loops[1:], strict=True))
    (left, down), (right, across) = sides[::-1] if swapped else sides
    lanes, length, deepest = (
        machine.vector_bytes // itemsize,
        steps.extent,
        _DEEPEST_BYTES // itemsize,
    )
    run = _run(left, steps)
    run = length if run > deepest else run  # so long a run is as good as the whole
    depth = _depth(length, run, deepest)
    passes = -(-length // depth)

    free, deep = _order(left, down, steps)
    row_order = "direct" if run else "depth" if deep else "free" if free else "neither"
    free, deep = _order(right, across, steps)
    deep &= depth >= lanes and length % depth == 0
    column_order = "free" if free else "depth" if deep else "neither"
    run = run if 0 < run < length else depth

    for rows, vectors in _TILES if machine.registers > 16 else _TILES[:-2]:
        width = vectors * lanes
        step = max(rows * vectors, rows + vectors, 8) / 2 + 0.2 * vectors + 4 / run
        high, wide = -(-down.extent // rows), -(-across.extent // width)
        widest = min(_PANEL_BYTES // depth, _STRIP_BYTES) // (width * itemsize)
        for n in _splits(wide, widest, threads):
            tallest = _TOTAL_BYTES // (n * width * rows * itemsize) if passes > 1 else high
            for m in _splits(high, tallest, threads):
                m = -(-m // 4) * 4 if swapped and m < high else m
                packing = m * rows * _ROW_COSTS[row_order] + n * width * _COLUMN_COSTS[column_order]
                finishing = 30 * passes + rows * width * (1.2 if swapped else 0.3)
                task = length * (m * n * step + packing) + m * n * finishing + 200
                tasks = batch * -(-high // m) * -(-wide // n)
                sizes = rows, vectors, lanes, m * rows, n * width, depth, run
                chosen = Product(swapped, *sizes, row_order, column_order, threads > 1)
                # Finer tasks lose less when one thread is held up.
                yield task * (-(-tasks // threads) + 0.1 * (threads > 1)), chosen


def product(kernel: Kernel, batch: int, threads: int, machine: Machine) -> Product:
    """The tiling with the least estimated time, for a batch that `threads` threads share."""
    threads = threads if kernel.work >= 2 * _PARALLEL_WORK else 1
    options = (_tilings(kernel, swapped, batch, threads, machine) for swapped in (False, True))
    return min(itertools.chain(*options))[1]

"""The scheduling rules: from a kernel's loops and strides and the machine, to tile sizes.

Dimensions are numbered as Halide does, innermost first.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from slope_halide._machine import Machine
from slope_halide._partition.access import bytes_of
from slope_halide._partition.indices import Clamp, Loop
from slope_halide._partition.kernels import Kernel, Node, cost, in_order, stride
from slope_halide._partition.stages import Stage

PARALLEL_WORK = 1 << 18  # scalar instructions; less is done before another thread could help
_BLOCK_BYTES = 1 << 16  # what a block of a stage touches, so that it stays in the nearest caches
_CACHE_LINE = 16  # elements
_ACCUMULATORS = 4  # vectors, enough to hide the latency of an addition
_WIDEST_STRIP = 1024  # elements of a row of accumulators
_FEW_NODES = 6  # of a term that is compiled once for each of several rows
_TALL_BLOCK = 96  # rows, a multiple of the height of nearly every register tile
_SHORT = 9  # steps of a reduction, few enough to unroll


class Blocks(NamedTuple):
    """A stage runs `size` rows at a time. In each `period` of rows, the last block has the rest."""

    rows: int
    size: int
    parallel: bool
    period: int

    @staticmethod
    def whole(rows: int) -> Blocks:
        return Blocks(rows, rows, False, rows)

    @property
    def several(self) -> bool:
        return self.rows // self.period * (self.period // self.size) > 1

    @property
    def largest(self) -> int:
        return self.size + self.period % self.size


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
        shared = (0, 1) in moves and len(term) <= _FEW_NODES and kernel.work >= PARALLEL_WORK
        rows = _ACCUMULATORS if shared and extent >= _ACCUMULATORS and length >= 16 * lanes else 1
        # What follows the reduction is computed for that many rows as a vector.
        finish = cost(in_order(kernel.results.values(), into_heavy=False))
        if len(term) <= _FEW_NODES and extent >= lanes and finish * lanes > 2 * steps + 128:
            rows = lanes if length <= 2 * lanes else _ACCUMULATORS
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
    if kernel.period:  # enough whole tiles to make up for packing the other operand for each block
        return _TALL_BLOCK * -(-min(kernel.loops[-1].extent, kernel.steps[0].extent) // 128)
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
    parallel = threads > 1 and work >= PARALLEL_WORK
    alone = len(stage.kernels) == 1
    # A few large products are shared out by tiles instead, inside the kernel.
    few = alone and first.is_product and rows < 8 * threads and rows % threads
    if few or not first.splittable:
        return Blocks.whole(rows)
    touched = sum(bytes_of(x) for x in stage.outputs) + sum(
        min(bytes_of(x), work) for x in stage.inputs
    )
    wanted = max(touched // _BLOCK_BYTES, min(work // PARALLEL_WORK, 4) * 2 * threads * parallel, 1)
    grain = 1
    for kernel in stage.kernels:
        passes = _grain(kernel, machine)
        grain = math.lcm(grain, passes // math.gcd(passes, kernel.loops[0].extent // rows))
    cut = Blocks(
        rows, min(stage.period, max(rows // wanted // grain, 1) * grain), False, stage.period
    )
    return cut._replace(parallel=parallel and cut.several)

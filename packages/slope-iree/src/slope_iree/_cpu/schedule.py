"""Chooses each stage's tasks, and which of a nest's loops go through the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from slope.backend import Extent
from slope_iree._cpu import tiles
from slope_iree._cpu.code import SQUARE
from slope_iree._cpu.tiles import Tiles
from slope_iree._cpu.values import step_of
from slope_iree._targets import Processor
from slope_loops.extents import divides, is_dynamic, typical
from slope_loops.indices import Index, Loop
from slope_loops.nests import Nest, Node, loads_in, points
from slope_loops.policy import Policy
from slope_loops.stages import Blocks, Stage

_TASKS_PER_THREAD = 8  # each has scratch memory of its own, and more would lose less to a slow one
_FEW_NODES, _MANY_NODES = 12, 200
_STRIP_BYTES = 4096  # of a row of running totals
_TERMS_TOGETHER = 8  # rows of terms that are read side by side


class Map(NamedTuple):
    """Vectors along `loop`. Passes of `down`, along which some arrays are adjacent, go together."""

    loop: Loop
    lanes: int
    down: Loop | None = None
    squares: bool = False  # whether those arrays are transposed in registers


class Along(NamedTuple):
    """Reductions with their totals' lanes along the innermost step, for `rows` results at once."""

    lanes: int
    rows: int


class Across(NamedTuple):
    """Reductions with a result in each lane.

    With a `strip`, that many totals wait in memory, and take `together` rows of terms at a time.
    """

    lanes: int
    strip: int = 0
    together: int = 0


Schedule: TypeAlias = Map | Along | Across | Tiles


class Scheduled(NamedTuple):
    """Tasks share out a stage's blocks, or those of its tiling if it is a lone product."""

    blocks: Blocks
    tasks: int
    nests: list[Schedule]


def _scattered(indices: Sequence[Index], loop: Loop) -> list[Index]:
    return [at for at in indices if step_of(at, loop, SQUARE) not in (0, 1, -1)]


def _cost(indices: Sequence[Index], ops: int, loop: Loop) -> float:
    """Roughly the cycles for each point, with vectors along this loop."""
    extent = typical(loop.extent)
    return ops / 2 / min(extent, SQUARE) + len(_scattered(indices, loop)) + 4 / extent


def _indices(nodes: Sequence[Node]) -> list[Index]:
    return [load.index for load in loads_in(nodes)]


def _lanes(nodes: Sequence[Node], loop: Loop, registers: int, processor: Processor) -> int:
    """The lanes of that many registers, unless they would break up a load or make too much code."""
    one = max(processor.vector_bytes // max(4, *(node.dtype.itemsize for node in nodes)), 4)
    if is_dynamic(loop.extent) and not divides(registers * one, loop.extent):
        registers = 1  # what is left over goes lane by lane
    even = all(step_of(at, loop, registers * one) in (0, 1, -1) for at in _indices(nodes))
    return one * registers if even and len(nodes) <= _MANY_NODES else SQUARE


def _map(nest: Nest, processor: Processor) -> Map:
    indices, last = [*_indices(nest.nodes), nest.destination], nest.loops[-1]
    if nest.update:  # the order matters wherever two points may meet
        apart = step_of(nest.destination, last) == 1
        return Map(last, _lanes(nest.nodes, last, 2, processor) if apart else 1)
    loop = min(reversed(nest.loops), key=lambda loop: _cost(indices, len(nest.nodes), loop))
    scattered = _scattered(indices, loop)
    for down in nest.loops[::-1]:
        if down != loop and any(step_of(at, down) == 1 for at in scattered):
            return Map(
                loop, SQUARE, down, len(nest.nodes) <= _FEW_NODES and typical(down.extent) >= SQUARE
            )
    return Map(loop, _lanes(nest.nodes, loop, 2, processor))


def _reductions(nest: Nest, processor: Processor) -> Along | Across:
    terms, step, last, steps = (
        nest.terms,
        nest.steps[-1],
        nest.loops[-1],
        typical(points(nest.steps)),
    )
    indices, few = _indices(terms), len(terms) <= _FEW_NODES
    # With several running totals, one addition need not wait for the last.
    registers = 4 if few and len(nest.reductions) == 1 else 2
    if _cost(indices, len(terms), step) + 4 / steps < _cost(indices, len(terms), last):
        # Rows at once share their common loads, the sum of their lanes, and what follows it.
        shared = any(step_of(at, last) == 0 and step_of(at, step) == 1 for at in indices)
        rows = SQUARE if steps <= 8 * SQUARE else 4 if shared else 1
        rows = rows if few and last.extent != 1 else 1
        lanes = _lanes(terms, step, min(registers, SQUARE // rows), processor)
        return Along(min(lanes, 1 << typical(step.extent).bit_length() - 1), rows)
    lanes = _lanes(terms, last, registers, processor)
    if steps <= 2 * _TERMS_TOGETHER or typical(last.extent) <= lanes:
        return Across(lanes)
    # Long rows are read whole, a few at a time, which the prefetcher follows best.
    strip = _STRIP_BYTES // max(4, *(node.dtype.itemsize for node in nest.reductions))
    if not is_dynamic(last.extent):
        strip = min(strip, -(-last.extent // lanes) * lanes)
    return Across(lanes, strip, _TERMS_TOGETHER)


def _grain(nest: Nest, schedule: Map | Along | Across) -> int:
    """A number of passes of the outer loop that a block does best to be a multiple of."""
    if isinstance(schedule, Map):
        grains = {schedule.loop: schedule.lanes, schedule.down: 2 * SQUARE}
        return grains.get(nest.loops[0], 1)
    if len(nest.loops) > 1:
        return 1
    if isinstance(schedule, Along):
        return schedule.rows
    return schedule.lanes * max(schedule.strip // (4 * schedule.lanes), 1)


def _at_most(count: Extent, most: int) -> int:
    return most if is_dynamic(count) else min(int(count), most)


def schedule(stage: Stage, processor: Processor, policy: Policy) -> Scheduled:
    """For a stage that the policy's threads share."""
    first, most = stage.nests[0], _TASKS_PER_THREAD * policy.threads
    if len(stage.nests) == 1 and first.product:
        tiling = tiles.choose(first, first.loops[0].extent, processor, policy)
        tasks = first.loops[0].extent * tiling.blocks if tiling.shared else 1
        return Scheduled(Blocks.whole(stage.rows), _at_most(tasks, most), [tiling])
    chosen = {
        nest: _reductions(nest, processor) if nest.steps else _map(nest, processor)
        for nest in stage.nests
        if not nest.product
    }
    grains = [_grain(n, chosen[n]) if n in chosen else tiles.grain(n) for n in stage.nests]
    blocks, alone = stage.blocks(grains, policy), replace(policy, threads=1)
    schedules: list[Schedule] = [
        chosen.get(n) or tiles.choose(n, blocks.largest * stage.passes(n), processor, alone)
        for n in stage.nests
    ]
    return Scheduled(blocks, _at_most(blocks.number, most) if blocks.parallel else 1, schedules)

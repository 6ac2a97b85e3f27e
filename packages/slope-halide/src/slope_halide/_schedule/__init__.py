"""Chooses how each stage is cut into blocks, and how each nest's loops are run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slope.backend import Extent, Var, least_of
from slope_halide._machine import Machine
from slope_halide._schedule import products, tiling
from slope_halide._schedule.products import Tiles
from slope_halide._schedule.tiling import Across, Along, Map, Update
from slope_loops.extents import is_dynamic
from slope_loops.nests import Inside, Load, Nest
from slope_loops.policy import Policy
from slope_loops.stages import Blocks, Control, Fused, Stage


class Automatic(NamedTuple):
    """One of Halide's autoschedulers decides."""

    name: str


class Overwrite(NamedTuple):
    """A map in vectors of `width`, which stores each of some results over an input."""

    width: int
    masked: bool
    replaced: Mapping[Var, Var]  # the new value, by the old


class Lanes(NamedTuple):
    """Likewise for a nest that calls long functions, which is written in LLVM IR."""

    width: int
    replaced: Mapping[Var, Var]


class Schedule(NamedTuple):
    """All that is needed to write a nest's kernel."""

    nest: Nest
    loops: Map | Along | Across | Update | Tiles | Automatic | Overwrite | Lanes
    most: Extent  # passes of the outermost loop in one call
    transposed: Sequence[Load] = ()  # loads that a map makes in square tiles

    @property
    def can_overwrite(self) -> bool:
        """Whether it can store a result over an input that it reads only at that element."""
        loops = self.loops
        plain = isinstance(loops, Map) and not (loops.dimension or loops.tile or loops.edges)
        return plain or isinstance(loops, Tiles | Lanes)

    def overwriting(self, replaced: Mapping[Var, Var], machine: Machine) -> Schedule:
        """One that does so. A product does as it is: it stores each element once."""
        if isinstance(self.loops, Lanes):
            return self._replace(loops=self.loops._replace(replaced=replaced))
        if not (replaced and isinstance(self.loops, Map)):
            return self
        return self._replace(
            loops=Overwrite(min(self.loops.width, machine.lanes), self.loops.masked, replaced)
        )


class Scheduled(NamedTuple):
    """A stage's blocks, and the schedule of each of its nests."""

    blocks: Blocks
    nests: list[Schedule]


class Scheduler(NamedTuple):
    """What the choices depend on."""

    machine: Machine
    policy: Policy
    autoscheduler: str | None

    def _nest(self, nest: Nest, passes: Extent, blocks: Blocks) -> Schedule:
        machine, policy = self.machine, self.policy
        least, most = blocks.size * passes, blocks.largest * passes
        if nest.product:
            # Where the number of blocks may be too few for the threads, they share the tiles.
            is_idle = is_dynamic(blocks.rows) and not nest.by_rows and least_of(blocks.rows) == 1
            threads = policy.threads if blocks.number == 1 or is_idle else 1
            tiles = products.product(
                nest, most if nest.by_rows else least, threads, machine, policy
            )
            return Schedule(nest, tiles, most)
        if nest.has_calls:
            return Schedule(nest, Lanes(tiling.call_width(nest, machine), {}), most)
        if self.autoscheduler and not nest.update:
            return Schedule(nest, Automatic(self.autoscheduler), most)
        loops, transposed = tiling.choose(nest, least, machine, policy), []
        # Halide would load only the part of a square that a condition selects, and fail to unroll.
        selects = any(isinstance(node, Inside) for node in nest.nodes)
        if isinstance(loops, Map) and loops.tile and not selects:
            dimension, run = loops.tile
            if loops.width == machine.lanes <= run and not loops.masked:
                transposed = tiling.transposed(
                    nest.nodes, nest.loops[-1], nest.loops[-1 - dimension]
                )
        return Schedule(nest, loops, most, transposed[:2])

    def _stage(self, stage: Stage, whole: bool) -> Scheduled:
        first = stage.nests[0]
        by_rule = (
            not self.autoscheduler or first.product or first.update or stage.period != stage.rows
        )
        if whole or not by_rule:
            blocks = Blocks(stage.rows, stage.period, False, stage.period)
        else:
            grains = [tiling.grain(nest, self.machine, self.policy) for nest in stage.nests]
            blocks = stage.blocks(grains, self.policy)
        return Scheduled(blocks, [self._nest(n, stage.passes(n), blocks) for n in stage.nests])

    def stages(self, fused: Fused, small: bool = False) -> Iterator[tuple[Stage, Scheduled]]:
        """Every stage with its schedule, those of sub-programs included."""
        for step in fused.steps:
            if isinstance(step, Stage):
                yield step, self._stage(step, small)
            elif isinstance(step, Control):
                for body in step.bodies.values():
                    yield from self.stages(body, step.small)

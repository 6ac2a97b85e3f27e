"""What the middle end hands to a backend: stages of nests, and the control flow around them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from slope.backend import Atom, Equation, Extent, Program, Var, sym_max, sym_min
from slope_loops.access import bytes_of
from slope_loops.extents import content, gcd, is_dynamic, may_exceed, typical, unless_empty
from slope_loops.indices import Lookup
from slope_loops.nests import Nest
from slope_loops.policy import Policy


class Blocks(NamedTuple):
    """A stage runs `size` rows at a time. In each `period` of rows, the last block has the rest."""

    rows: Extent
    size: Extent
    parallel: bool
    period: Extent

    @staticmethod
    def whole(rows: Extent) -> Blocks:
        return Blocks(rows, rows, False, rows)

    @property
    def number(self) -> Extent:
        return self.rows // self.period * (self.period // self.size)

    @property
    def largest(self) -> Extent:
        """The most rows in one."""
        if is_dynamic(self.size) or is_dynamic(self.period):
            return self.size if self.size == self.period else sym_min(2 * self.size, self.period)
        return self.size + self.period % self.size


@dataclass(eq=False)
class Stage:
    """Nests that run block by block over `rows` equal shares of their outermost loops."""

    nests: list[Nest]

    @cached_property
    def rows(self) -> Extent:
        """The most shares that every nest can be cut into."""
        return gcd(*(nest.loops[0].extent for nest in self.nests))

    @property
    def period(self) -> Extent:
        """A block lies within one run of this many rows."""
        return gcd(self.rows, *(nest.period for nest in self.nests))

    @property
    def work(self) -> Extent:
        """Roughly how many scalar instructions it takes."""
        return sum(nest.work for nest in self.nests)

    @property
    def outputs(self) -> list[Var]:
        """All that it stores, if only for its own later nests."""
        return list(dict.fromkeys(var for nest in self.nests for var in nest.results))

    @property
    def inputs(self) -> list[Var]:
        """All that must be stored before it runs."""
        own = set(self.outputs)
        return list(dict.fromkeys(x for nest in self.nests for x in nest.inputs if x not in own))

    def passes(self, nest: Nest) -> Extent:
        """How many of a nest's outermost loop make one row."""
        return nest.loops[0].extent // self.rows

    def blocks(self, grains: Sequence[int], policy: Policy) -> Blocks:
        """A cut for the cache and the threads. Each nest does best in multiples of its grain."""
        rows, work, first, threads = self.rows, self.work, self.nests[0], policy.threads
        # A few large products are better shared out by tiles.
        even = not is_dynamic(rows) and is_shared_evenly(rows, policy)
        few = len(self.nests) == 1 and first.product and not even
        if few or not first.splittable:
            return Blocks.whole(rows)
        parallel = threads > 1 and may_exceed(work, policy.parallel_work - 1)
        touched = sum(map(bytes_of, self.outputs)) + sum(
            min(bytes_of(x), work, key=typical) for x in self.inputs
        )
        for_threads = sym_min(work // policy.parallel_work, 4) * 2 * threads * parallel
        wanted = sym_max(sym_max(touched // policy.in_cache_bytes, for_threads), 1)
        pairs = zip(self.nests, grains, strict=True)
        grain = math.lcm(
            *(each // math.gcd(each, content(self.passes(nest))) for nest, each in pairs)
        )
        size = sym_min(self.period, sym_max(rows // wanted // grain, 1) * grain)
        cut = Blocks(rows, size, False, self.period)
        return cut._replace(parallel=parallel and cut.number != 1)

    def reads_by_rows(self, arrays: Collection[Atom]) -> bool:
        """Whether each row of these arrays is done with after its own turn."""
        return all(n.reads_by_rows(x) for n in self.nests for x in n.loads if x in arrays)

    def reads_last(self, nest: Nest, arrays: Collection[Atom]) -> bool:
        """Whether no later nest reads these arrays, and this one only where it writes."""
        here = {at for x, places in nest.loads.items() if x in arrays for at in places}
        later = self.nests[self.nests.index(nest) + 1 :]
        return here <= {nest.destination} and not any(x in arrays for n in later for x in n.loads)


def is_shared_evenly(rows: int, policy: Policy) -> bool:
    """Whether this many rows keep all the threads busy for about as long."""
    return rows >= policy.rows_per_thread * policy.threads or rows % policy.threads == 0


class Control(NamedTuple):
    """A branch or a loop, with each of its sub-programs by the name of the parameter.

    A `small` loop is all stages, barriers and perhaps branches, with too little work for threads.
    """

    equation: Equation
    bodies: dict[str, Fused]
    small: bool

    @property
    def inputs(self) -> tuple[Atom, ...]:
        return self.equation.inputs

    @property
    def outputs(self) -> tuple[Var, ...]:
        return self.equation.outputs


Step: TypeAlias = Stage | Control | Equation  # an equation is one that the backend runs by itself


@dataclass(eq=False)
class Fused:
    """A Program, and the steps that compute it. Nothing computes an empty array."""

    program: Program
    steps: list[Step]

    @cached_property
    def last_uses(self) -> dict[Atom, int]:
        """The number of the last step that needs each array. A result is needed after them all."""
        uses = {x: i for i, step in enumerate(self.steps) for x in (*step.inputs, *step.outputs)}
        return uses | dict.fromkeys(self.program.outputs, len(self.steps))

    @cached_property
    def bounds(self) -> list[Extent]:
        """Symbolic sizes that must not be negative: nothing can be looked up in an empty axis."""
        nests = (nest for step in self.walk() if isinstance(step, Stage) for nest in step.nests)
        found = []
        for nest in nests:
            indices = nest.destination, *(at for node in nest.nodes for at in node.indices)
            runs = unless_empty(*(loop.extent for loop in nest.loops + nest.steps))
            found += [
                x.extent - runs for at in indices for x in at.atoms() if isinstance(x, Lookup)
            ]
        return [margin for margin in dict.fromkeys(found) if may_exceed(0, margin)]

    def walk(self) -> Iterator[Step]:
        """Every step, those of sub-programs included."""
        for step in self.steps:
            yield step
            for body in step.bodies.values() if isinstance(step, Control) else ():
                yield from body.walk()

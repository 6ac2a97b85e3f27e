"""What a plan consists of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from slope.backend import Equation, Extent, Literal, Program, Routine
from slope_halide._machine import Machine
from slope_halide._plan.formulas import Formulas
from slope_halide._plan.memory import FIRST_ARGUMENT, Arena, Block
from slope_halide._schedule import Schedule
from slope_halide._schedule.products import Tiles
from slope_loops.stages import Blocks

CONSTANT_BYTES = 8


class Operand(NamedTuple):
    """The address `offset + row * per_row + thread * per_thread` bytes into a block."""

    block: Block
    offset: Extent = 0
    per_row: Extent = 0
    per_thread: Extent = 0


@dataclass
class Call:
    """A kernel, or else a copy of bytes. Each row is `passes` of its outermost loop."""

    schedule: Schedule | None
    passes: Extent
    operands: Sequence[Operand]
    traffic: Extent  # bytes read and written over all rows, each array counted once
    kernel: int | None = None  # the number of its source, once that is written
    sizes: Sequence[Extent] = ()  # that its kernel takes
    whole: Sequence[Equation] = ()  # that it stands for, if its kernel is not a nest's

    @property
    def name(self) -> str:
        return "copy" if self.kernel is None else f"kernel{self.kernel}"

    @property
    def equations(self) -> Sequence[Equation]:
        """Those whose results it stores."""
        return self.schedule.nest.equations if self.schedule else self.whole

    @property
    def computes(self) -> Sequence[Equation]:
        """Those, and the ones that are fused into them."""
        return self.schedule.nest.computes if self.schedule else self.whole


class Launch(NamedTuple):
    """Makes every call on each block of rows."""

    blocks: Blocks
    calls: Sequence[Call]


class Jump(NamedTuple):
    """Goes to an instruction, unless there is a flag and it is true, or there are `steps`."""

    target: int
    unless: Block | None = None
    steps: Extent = 0


class Cursor(NamedTuple):
    """A slot that points to one row of an array, from byte `first` on and `step` at a time."""

    slot: int
    array: Block
    first: Extent
    step: Extent


class Begin(NamedTuple):
    """Starts a scan: sets the slot `counter` to the number of steps, and each cursor."""

    counter: int
    length: Extent
    cursors: Sequence[Cursor]


class Again(NamedTuple):
    """Ends a step of a scan. Moves the cursors, and goes to `target` unless that was the last."""

    target: int
    scan: Begin


class External(NamedTuple):
    """An equation that a routine computes, or else a user's lowering."""

    equation: Equation
    routine: Routine | None
    inputs: Sequence[Block]
    outputs: Sequence[Block]

    @property
    def caller(self) -> str:
        return self.routine.name if self.routine and self.routine.address else "from Python"


Instruction: TypeAlias = Launch | Jump | Begin | Again | External


@dataclass
class Plan:
    """From `FIRST_ARGUMENT`, the slots hold the inputs, outputs with no donor, and scans' own."""

    program: Program
    donations: Mapping[int, int]
    machine: Machine
    instructions: list[Instruction] = field(default_factory=list)
    kernels: dict[str, int] = field(default_factory=dict)  # numbers by source
    constants: list[Literal] = field(default_factory=list)
    arena: Arena = field(default_factory=Arena)
    scan_slots: int = 0
    bounds: list[Extent] = field(default_factory=list)  # symbolic sizes that must not be negative

    @property
    def slots(self) -> int:
        """How many there are."""
        arrays = len(self.program.inputs) + len(self.program.outputs) - len(self.donations)
        return FIRST_ARGUMENT + arrays + self.scan_slots

    @property
    def is_parallel(self) -> bool:
        """Whether threads share any launch, or the tiles of any product."""
        launches = [x for x in self.instructions if isinstance(x, Launch)]
        loops = (call.schedule.loops for x in launches for call in x.calls if call.schedule)
        shares_tiles = any(isinstance(x, Tiles) and x.parallel for x in loops)
        return shares_tiles or any(x.blocks.parallel for x in launches)

    def formulas(self) -> Formulas:
        """For the sizes in its instructions."""
        return Formulas(self.program.symbols, self.arena.maxima())

    def new_slot(self) -> int:
        self.scan_slots += 1
        return self.slots - 1

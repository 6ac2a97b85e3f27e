"""Turns a Program into a plan: launches of kernels on planned memory, and jumps between them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from slope import primitives as p
from slope.backend import Atom, Equation, Literal, Program, Var
from slope_halide._codegen import source, tiling
from slope_halide._codegen.tiling import Blocks
from slope_halide._machine import Machine
from slope_halide._memory import CONSTANTS, FIRST_ARGUMENT, Arena, Block, aligned
from slope_halide._partition.access import BARRIERS, bytes_of
from slope_halide._partition.stages import Stage, partition

CONSTANT_BYTES = 8
_COPY_BYTES = 1 << 17  # what one task of a large copy moves


class Operand(NamedTuple):
    """The address `offset + row * per_row + thread * per_thread` bytes into a block."""

    block: Block
    offset: int = 0
    per_row: int = 0
    per_thread: int = 0


class Call(NamedTuple):
    """A kernel by number, or None to copy bytes. Each row is `passes` of its outermost loop."""

    kernel: int | None
    passes: int
    operands: Sequence[Operand]
    traffic: int  # bytes read and written over all rows, each array counted once
    equations: Sequence[Equation] = ()  # whose results it stores
    computes: Sequence[Equation] = ()  # those, and all that are fused into them

    @property
    def name(self) -> str:
        return "copy" if self.kernel is None else f"kernel{self.kernel}"


class Launch(NamedTuple):
    """Makes every call on each block of rows."""

    blocks: Blocks
    calls: Sequence[Call]


class Jump(NamedTuple):
    """Goes to an instruction, unless there is a flag and it is true."""

    target: int
    unless: Block | None = None


class HostCall(NamedTuple):
    """An equation that Python runs."""

    equation: Equation
    inputs: Sequence[Block]
    outputs: Sequence[Block]


@dataclass
class Plan:
    """The slots after `FIRST_ARGUMENT` hold the inputs, then the outputs that have no donor."""

    program: Program
    donations: Mapping[int, int]
    machine: Machine
    autoscheduler: str | None
    instructions: list[Launch | Jump | HostCall] = field(default_factory=list)
    kernels: dict[str, int] = field(default_factory=dict)  # numbers by source
    constants: list[Literal] = field(default_factory=list)
    arena: Arena = field(default_factory=Arena)


def make_plan(
    program: Program, donations: Mapping[int, int], machine: Machine, autoscheduler: str | None
) -> Plan:
    """A donated input is taken to be writable, and its output is left in its place."""
    plan = Plan(program, donations, machine, autoscheduler)
    inputs = [Block(FIRST_ARGUMENT + i, 0, bytes_of(x)) for i, x in enumerate(program.inputs)]
    outputs = {output: inputs[position] for position, output in donations.items()}
    for position, x in enumerate(program.outputs):
        if position not in outputs:
            slot = FIRST_ARGUMENT + len(inputs) + len(outputs) - len(donations)
            outputs[position] = Block(slot, 0, bytes_of(x))
    _Planner(plan, program, inputs, [outputs[i] for i in range(len(outputs))]).run()
    return plan


class _Planner:
    """Plans one Program. It may overwrite an input only if that block is also an output's."""

    def __init__(
        self, plan: Plan, program: Program, inputs: Sequence[Block], outputs: Sequence[Block]
    ) -> None:
        self._plan, self._results = plan, list(zip(program.outputs, outputs, strict=True))
        self._steps = partition(program, plan.machine.threads)
        self._now = 0
        self._last: dict[Atom, int] = {}  # the last step that needs each value
        for number, step in enumerate(self._steps):
            self._last.update((x, number) for x in (*step.inputs, *step.outputs))
        self._last.update((x, len(self._steps)) for x in program.outputs)
        self._homes: dict[Atom, Block] = {}
        self._busy: dict[Block, int] = dict.fromkeys(outputs, -1)  # of the writable blocks
        self._temporaries: list[Block] = []
        for x, block in zip(program.inputs, inputs, strict=True):
            self._settle(x, block)
        # A value that is updated in place on its way to an output may as well start there.
        self._wishes = dict(reversed(self._results))
        for number, step in reversed(list(enumerate(self._steps))):
            for old, new in _successions(step):
                if new in self._wishes and self._last[old] == number:
                    self._wishes.setdefault(old, self._wishes[new])

    def run(self) -> None:
        for number, step in enumerate(self._steps):
            self._now = number
            if isinstance(step, Stage):
                self._stage(step)
            else:
                self._equation(step)
            self._release(self._now)
        self._now = len(self._steps)
        moves = [(self._home(x), block) for x, block in self._results if self._home(x) is not block]
        targets = {block for _, block in moves}
        spares = {old: self._allocate(old.size) for old, _ in moves if old in targets}
        for old, new in [*spares.items(), *((spares.get(old, old), new) for old, new in moves)]:
            self._copy(old, new)
        self._release(self._now)

    def _allocate(self, size: int) -> Block:
        block = self._plan.arena.allocate(size)
        self._busy[block] = self._now
        self._temporaries.append(block)
        return block

    def _release(self, now: int) -> None:
        for block in self._temporaries:
            if self._busy[block] <= now:
                self._plan.arena.release(block)
        self._temporaries = [block for block in self._temporaries if self._busy[block] > now]

    def _settle(self, x: Atom, block: Block) -> Block:
        self._homes[x] = block
        if block in self._busy:
            self._busy[block] = max(self._busy[block], self._last.get(x, -1))
        return block

    def _home(self, x: Atom) -> Block:
        if x not in self._homes:
            if isinstance(x, Literal):
                offset = len(self._plan.constants) * CONSTANT_BYTES
                self._plan.constants.append(x)
                return self._settle(x, Block(CONSTANTS, offset, x.dtype.itemsize))
            assert not bytes_of(x)  # nothing computes an empty array
            return Block(CONSTANTS, 0, 0)
        return self._homes[x]

    def _place(self, x: Var) -> Block:
        """Give a new value a block that nothing else is using."""
        wish = self._wishes.get(x)
        free = wish is not None and self._busy[wish] < self._now
        return self._settle(x, wish if wish and free else self._allocate(bytes_of(x)))

    def _inherit(self, old: Atom, new: Var, others: Collection[Atom]) -> Block:
        """Start `new` as a copy of `old`, in its very block unless that is still needed."""
        block = self._home(old)
        if self._busy.get(block) == self._now and all(self._home(x) is not block for x in others):
            return self._settle(new, block)
        self._copy(block, self._place(new))
        return self._homes[new]

    def _copy(self, old: Block, new: Block) -> None:
        if old.size:
            parallel = old.size >= 2 * _COPY_BYTES and self._plan.machine.threads > 1
            blocks = Blocks(old.size, _COPY_BYTES if parallel else old.size, parallel, old.size)
            operands = Operand(old, per_row=1), Operand(new, per_row=1)
            self._plan.instructions.append(Launch(blocks, [Call(None, 1, operands, 2 * old.size)]))

    def _equation(self, equation: Equation) -> None:
        primitive, inputs, params, outputs, _ = equation
        plan, instructions = self._plan, self._plan.instructions
        homes = list(map(self._home, inputs))
        if primitive in BARRIERS:
            for x, block in zip(outputs, homes, strict=True):
                self._settle(x, block)
        elif primitive is p.while_loop:
            n = params["consts"]
            carry = [
                self._inherit(inputs[i], x, inputs[:i] + inputs[i + 1 :])
                for i, x in enumerate(outputs, n)
            ]
            top = len(instructions)
            instructions.append(Jump(top))
            _Planner(plan, params["body"], homes[:n] + carry, carry).run()
            instructions.append(Jump(top))
            instructions[top] = Jump(len(instructions), unless=carry[0])
        elif primitive is p.cond:
            results, ends = list(map(self._place, outputs)), []
            for side in ("if_true", "if_false"):
                ends.append(len(instructions))
                instructions.append(Jump(0))
                _Planner(plan, params[side], homes[1:], results).run()
            instructions[ends[0]] = Jump(ends[1] + 1, unless=homes[0])
            instructions[ends[1]] = Jump(len(instructions))
        else:
            instructions.append(HostCall(equation, homes, list(map(self._place, outputs))))

    def _stage(self, stage: Stage) -> None:
        plan, first = self._plan, stage.kernels[0]
        blocks, settings = tiling.blocks(stage, plan.machine), (plan.machine, plan.autoscheduler)
        scheduled = first.is_product or first.combine or stage.period < stage.rows
        if plan.autoscheduler and not scheduled:
            blocks = Blocks.whole(stage.rows)
        scratch: dict[Var, Operand] = {}  # values of which each thread holds only its own rows
        calls, commits = [], []
        for number, kernel in enumerate(stage.kernels):
            replaced: dict[Var, Var] = {}  # the values that the kernel itself overwrites
            for x in kernel.results:
                wish, row = self._wishes.get(x), bytes_of(x) // stage.rows
                if kernel.base is not None:
                    self._inherit(kernel.base, x, kernel.loads.keys() - {x})
                elif not kernel.whole:
                    if x not in self._homes:
                        self._place(x)
                elif self._last[x] == self._now:
                    scratch[x] = self._scratch(blocks, row)
                elif wish and (old := self._last_read(wish, stage, blocks)):
                    self._settle(x, wish)
                    later = (k.loads.get(y) for k in stage.kernels[number + 1 :] for y in old)
                    here = {at for y in old for at in kernel.loads.get(y, ())}
                    aligned_reads = here <= {kernel.destination} and not any(later)
                    if aligned_reads and source.can_overwrite(kernel, blocks, *settings):
                        replaced.update(dict.fromkeys(old, x))
                    else:  # the new rows wait until the stage is done with the old ones
                        scratch[x] = self._scratch(blocks, row)
                        ends = scratch[x], Operand(wish, per_row=row)
                        commits.append(Call(None, row, ends, 2 * bytes_of(x)))
                else:
                    self._place(x)
            code = source.write(kernel, blocks, *settings, replaced)
            passes = kernel.loops[0].extent // stage.rows
            operands = []
            for x, at, step in code.operands:
                size = x.dtype.itemsize
                start = scratch.get(x) or Operand(self._homes[x], per_row=step * passes * size)
                operands.append(start._replace(offset=at * size))
            known = plan.kernels.setdefault(code.text, len(plan.kernels))
            about = kernel.traffic, kernel.equations, kernel.computes
            calls.append(Call(known, passes, operands, *about))
        plan.instructions.append(Launch(blocks, calls + commits))

    def _scratch(self, blocks: Blocks, row: int) -> Operand:
        size = aligned(blocks.largest * row)
        threads = self._plan.machine.threads if blocks.parallel else 1
        return Operand(self._allocate(size * threads), per_thread=size * blocks.parallel)

    def _last_read(self, block: Block, stage: Stage, blocks: Blocks) -> list[Var]:
        """The values in a block, provided that each row of them is done with after its own turn."""
        if self._busy[block] != self._now:
            return []
        held = [x for x in stage.inputs if self._homes[x] is block]
        by_rows = (k.reads_by_rows(x) for k in stage.kernels for x in held if x in k.loads)
        return held if not blocks.several or all(by_rows) else []


def _successions(step: Stage | Equation) -> list[tuple[Atom, Var]]:
    """Pairs of a value and the one that a step may turn it into in place."""
    if isinstance(step, Stage):
        first = step.kernels[0]
        return [] if first.base is None else [(first.base, *first.results)]  # type: ignore[list-item]
    if step.primitive in (p.while_loop, *BARRIERS):
        return list(zip(step.inputs[step.params.get("consts", 0) :], step.outputs, strict=True))
    return []

"""Gives each array its memory, and writes the instructions that run the steps on it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from slope import primitives as p
from slope.backend import Atom, Equation, Extent, Literal, Var, numel, sym_max, sym_min
from slope_halide._codegen.source import origins
from slope_halide._ir.sorting import Sort
from slope_halide._plan.instructions import (
    CONSTANT_BYTES,
    Call,
    Cursor,
    External,
    Launch,
    Operand,
    Plan,
)
from slope_halide._plan.memory import CONSTANTS, FIRST_ARGUMENT, Block, aligned
from slope_halide._plan.native import with_native_loops
from slope_halide._plan.nesting import Branch, Part, Repeat, add_instructions
from slope_halide._plan.quantized import packed_launch
from slope_halide._routines import routine_for
from slope_halide._schedule import Scheduled
from slope_loops.access import bytes_of
from slope_loops.extents import may_exceed, unless_empty
from slope_loops.rewrites import BARRIERS
from slope_loops.stages import Blocks, Control, Fused, Stage, Step

_COPY_BYTES = 1 << 17  # what one task of a large copy moves
_SHARED_SORT = 1 << 13  # elements, from which rows are shared between threads


def lay_out(plan: Plan, fused: Fused, schedules: Mapping[Stage, Scheduled]) -> None:
    """Fill in an empty plan, all but the sources of its kernels."""
    program, donations = plan.program, plan.donations
    inputs = [Block(FIRST_ARGUMENT + i, 0, bytes_of(x)) for i, x in enumerate(program.inputs)]
    outputs = {output: inputs[position] for position, output in donations.items()}
    for position, x in enumerate(program.outputs):
        if position not in outputs:
            slot = FIRST_ARGUMENT + len(inputs) + len(outputs) - len(donations)
            outputs[position] = Block(slot, 0, bytes_of(x))
    results = [outputs[i] for i in range(len(outputs))]
    parts = _Planner(plan, schedules, fused, inputs, results).run()
    add_instructions(plan, with_native_loops(plan, parts))


class _Planner:
    """Plans one Program. It may overwrite an input only if that block is also an output's."""

    def __init__(
        self,
        plan: Plan,
        schedules: Mapping[Stage, Scheduled],
        fused: Fused,
        inputs: Sequence[Block],
        outputs: Sequence[Block],
    ) -> None:
        program, self._steps, self._last = fused.program, fused.steps, fused.last_uses
        self._plan, self._schedules = plan, schedules
        self._results = list(zip(program.outputs, outputs, strict=True))
        self._now = 0
        self._parts: list[Part] = []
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

    def run(self) -> list[Part]:
        for number, step in enumerate(self._steps):
            self._now = number
            if isinstance(step, Stage):
                self._stage(step)
            elif isinstance(step, Control):
                (self._cond if step.equation.primitive is p.cond else self._loop)(step)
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
        return self._parts

    def _allocate(self, size: Extent) -> Block:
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
            assert bytes_of(x) == 0  # nothing computes an empty array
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
        if old.size != 0:
            parallel = may_exceed(old.size, 2 * _COPY_BYTES - 1) and self._plan.machine.threads > 1
            each = sym_min(_COPY_BYTES, old.size) if parallel else old.size
            blocks = Blocks(old.size, each, parallel, old.size)
            operands = Operand(old, per_row=1), Operand(new, per_row=1)
            self._parts.append(Launch(blocks, [Call(None, 1, operands, 2 * old.size)]))

    def _equation(self, equation: Equation) -> None:
        primitive, inputs, params, outputs, _ = equation
        homes = list(map(self._home, inputs))
        if primitive in BARRIERS:
            for x, block in zip(outputs, homes, strict=True):
                self._settle(x, block)
            return
        if primitive is p.argsort and "halide" not in primitive.lowerings:
            self._sort(equation)
            return
        if primitive is p.packed_dot:
            launch = packed_launch(self._plan, equation, [*homes, self._place(outputs[0])])
            self._parts.append(launch)
            return
        lowered = "halide" in primitive.lowerings
        routine = None if lowered else routine_for(primitive, inputs, params)
        results = [
            self._inherit(inputs[i], x, inputs[:i] + inputs[i + 1 :])
            if routine and i < routine.overwrites
            else self._place(x)
            for i, x in enumerate(outputs)
        ]
        self._parts.append(External(equation, routine, homes, results))

    def _sort(self, equation: Equation) -> None:
        (x,), (out,), params = equation.inputs, equation.outputs, equation.params
        (*stack, length), count, threads = x.shape, params["count"], self._plan.machine.threads
        sort, rows = Sort(x.dtype, length, count, params["descending"]), numel(stack)
        parallel = threads > 1 and may_exceed(rows, 1) and may_exceed(rows * length, _SHARED_SORT)
        blocks = Blocks(
            rows, sym_max(rows // (4 * threads), 1) if parallel else rows, parallel, rows
        )
        operands = (
            Operand(self._home(x), per_row=length * x.dtype.itemsize),
            Operand(self._place(out), per_row=count * out.dtype.itemsize),
            self._scratch(blocks, sort.scratch_bytes),
        )
        kernel = self._plan.kernels.setdefault(sort.source(), len(self._plan.kernels))
        traffic, sizes = bytes_of(x) + bytes_of(out), (length, count)
        call = Call(None, unless_empty(count), operands, traffic, kernel, sizes, [equation])
        self._parts.append(Launch(blocks, [call]))

    def _body(self, body: Fused, inputs: Sequence[Block], outputs: Sequence[Block]) -> list[Part]:
        return _Planner(self._plan, self._schedules, body, inputs, outputs).run()

    def _cond(self, step: Control) -> None:
        flag, *homes = map(self._home, step.inputs)
        # A result that is an operand, or an update of it, stays where that is.
        passed = {new: old for old, new in _successions(step)}
        results: list[Block] = []
        for x in step.outputs:
            old = self._home(passed[x]) if x in passed else None
            if (
                old
                and self._busy.get(old) == self._now
                and [flag, *homes, *results].count(old) == 1
            ):
                results.append(self._settle(x, old))
            else:
                results.append(self._place(x))
        sides = (self._body(step.bodies[side], homes, results) for side in ("if_true", "if_false"))
        self._parts.append(Branch(flag, *sides))

    def _loop(self, step: Control) -> None:
        _, inputs, params, outputs, _ = step.equation
        consts, init, xs = p.sections(inputs, params)
        carry = [
            self._inherit(inputs[i], x, inputs[:i] + inputs[i + 1 :])
            for i, x in enumerate(outputs[: len(init)], len(consts))
        ]
        rows, cursors = [], []
        for x in (*xs, *outputs[len(init) :]):
            block = self._place(x) if isinstance(x, Var) and x in outputs else self._home(x)
            size = numel(x.shape[1:]) * x.dtype.itemsize
            rows.append(Block(self._plan.new_slot(), 0, size))
            first, move = (block.size - size, -size) if params["reverse"] else (0, size)
            cursors.append(Cursor(rows[-1].slot, block, first, move))
        arguments = [*map(self._home, consts), *carry, *rows[: len(xs)]]
        body = self._body(step.bodies["body"], arguments, carry + rows[len(xs) :])
        length, flag = params.get("length", 0), None if "length" in params else carry[0]
        self._parts.append(Repeat(step.equation, body, length, cursors, flag, step.small))

    def _stage(self, stage: Stage) -> None:
        blocks, schedules = self._schedules[stage]
        scratch: dict[Var, Operand] = {}  # values of which each thread holds only its own rows
        calls, commits = [], []
        for nest, schedule in zip(stage.nests, schedules, strict=True):
            replaced: dict[Var, Var] = {}  # the values that the kernel itself overwrites
            for x in nest.results:
                wish, row = self._wishes.get(x), bytes_of(x) // stage.rows
                if nest.update:
                    self._inherit(nest.update.base, x, nest.loads.keys() - {x})
                elif not nest.whole:
                    if x not in self._homes:
                        self._place(x)
                elif self._last[x] == self._now:
                    scratch[x] = self._scratch(blocks, blocks.largest * row)
                elif wish and (old := self._last_read(wish, stage, blocks)):
                    self._settle(x, wish)
                    if stage.reads_last(nest, old) and schedule.can_overwrite:
                        replaced.update(dict.fromkeys(old, x))
                    else:  # the new rows wait until the stage is done with the old ones
                        scratch[x] = self._scratch(blocks, blocks.largest * row)
                        ends = scratch[x], Operand(wish, per_row=row)
                        commits.append(Call(None, row, ends, 2 * bytes_of(x)))
                else:
                    self._place(x)
            passes, operands = stage.passes(nest), []
            for x, (offset, step) in origins(nest).items():
                size = x.dtype.itemsize
                start = scratch.get(x) or Operand(self._homes[x], per_row=step * passes * size)
                operands.append(start._replace(offset=offset * size))
            final = schedule.overwriting(replaced, self._plan.machine)
            calls.append(Call(final, passes, operands, nest.traffic))
        self._parts.append(Launch(blocks, calls + commits))

    def _scratch(self, blocks: Blocks, each: Extent) -> Operand:
        size = aligned(each)
        threads = self._plan.machine.threads if blocks.parallel else 1
        return Operand(self._allocate(size * threads), per_thread=size * blocks.parallel)

    def _last_read(self, block: Block, stage: Stage, blocks: Blocks) -> list[Var]:
        """The values in a block, provided that each row of them is done with after its own turn."""
        if self._busy[block] != self._now:
            return []
        held = [x for x in stage.inputs if self._homes[x] is block]
        return held if blocks.number == 1 or stage.reads_by_rows(held) else []


def _passed_through(step: Control) -> list[tuple[Atom, Var]]:
    """The operands of a branch that a side returns, perhaps updated; each with its result."""
    found: dict[Var, Atom] = {}
    for side in step.bodies.values():
        origin = dict[Atom, Atom](zip(side.program.inputs, step.inputs[1:], strict=True))
        for old, new in (pair for inner in side.steps for pair in _successions(inner)):
            origin |= {new: origin[old]} if old in origin else {}
        pairs = zip(side.program.outputs, step.outputs, strict=True)
        found |= {result: origin[x] for x, result in pairs if x in origin}
    return [(old, new) for new, old in found.items()]


def _successions(step: Step) -> list[tuple[Atom, Var]]:
    """Pairs of a value and the one that a step may turn it into in place."""
    if isinstance(step, Stage):
        update = step.nests[0].update
        return [(update.base, step.outputs[0])] if update else []
    if isinstance(step, Equation):
        return (
            list(zip(step.inputs, step.outputs, strict=True)) if step.primitive in BARRIERS else []
        )
    if step.equation.primitive is p.cond:
        return _passed_through(step)
    carry = p.sections(step.inputs, step.equation.params)[1]
    return list(zip(carry, step.outputs, strict=False))

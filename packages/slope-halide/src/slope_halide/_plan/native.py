"""Makes one function of what is too brief within a loop to repay a call for each kernel.

If that is a whole body, the function takes many steps in a call, with the carry in registers. It
returns every few milliseconds, so that the interpreter can still be interrupted.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slope.backend import Equation, Extent
from slope_halide._codegen.source import origins
from slope_halide._ir import lanes, nests
from slope_halide._ir.code import Array, Code
from slope_halide._ir.code import Operand as Number
from slope_halide._plan.instructions import Call, Cursor, External, Launch, Operand, Plan
from slope_halide._plan.lifetimes import Lifetimes, own_blocks, walk
from slope_halide._plan.memory import Block
from slope_halide._plan.nesting import Branch, Part, Repeat
from slope_halide._schedule import Lanes
from slope_loops.extents import is_dynamic
from slope_loops.nests import points
from slope_loops.stages import Blocks

_MOST_POINTS = 64  # of a nest; a larger one gains more from Halide's schedule than its call costs
_MOST_COPIED = 1024  # bytes
_MOST_WORK = 1 << 16  # scalar instructions in a step
_MOST_NODES = 3000  # in a function, since LLVM's time grows faster than the code
_WORK_OF_A_CALL = 1 << 23
_IN_REGISTERS = 256  # bytes of an array that is copied in, so that LLVM may take it apart


def _call_work(call: Call, rows: Extent) -> float:
    if call.schedule:
        nest = call.schedule.nest
        size, most, work = points(nest.loops + nest.steps), _MOST_POINTS, nest.work
        if not nests.can_write(nest):
            return math.inf
    elif call.kernel is None:
        size, most = call.passes * rows, _MOST_COPIED
        work = size // 16
    else:
        return math.inf
    return math.inf if is_dynamic(size) or size > most else int(work)


def _work(parts: Sequence[Part]) -> float:
    """Roughly how many instructions they take, or infinity if they are not for a function."""
    total = 0.0
    for part in parts:
        if isinstance(part, Launch) and part.blocks.number == 1:
            total += sum(_call_work(call, part.blocks.rows) for call in part.calls)
        elif isinstance(part, Branch):
            total += max(_work(part.if_true), _work(part.if_false))
        elif isinstance(part, Repeat) and not (part.flag or is_dynamic(part.length)):
            total += (_work(part.body) + 1) * max(int(part.length), 1)
        else:
            return math.inf
    return total if total <= _MOST_WORK else math.inf


def _calls(parts: Sequence[Part]) -> list[Call]:
    return [call for part in walk(parts) if isinstance(part, Launch) for call in part.calls]


def _nodes(parts: Sequence[Part]) -> int:
    return sum(len(call.schedule.nest.nodes) if call.schedule else 1 for call in _calls(parts))


def _written(parts: Sequence[Part]) -> set[Block]:
    found = set[Block]()
    for call in _calls(parts):
        results = len(call.schedule.nest.results) if call.schedule else 1
        found.update(x.block for x in call.operands[-results:])
    for loop in reversed([part for part in walk(parts) if isinstance(part, Repeat)]):
        slots = {block.slot for block in found}
        found.update(x.array for x in loop.cursors if x.slot in slots)
    return found


class _Function:
    """The function for some parts, or for the body of `loop`."""

    def __init__(self, parts: Sequence[Part], lives: Lifetimes, loop: Repeat | None) -> None:
        self._code, self._rows = Code(), dict[int, str]()  # the address of each cursor, by slot
        loops = [part for part in walk([loop] if loop else parts) if isinstance(part, Repeat)]
        moving, written = {x.slot for each in loops for x in each.cursors}, _written(parts)
        blocks = [block for part in walk(parts) for block in own_blocks(part)]
        blocks += [loop.flag] if loop and loop.flag else []
        self._arrays: dict[Block, Array] = {}
        for i, block in enumerate(x for x in dict.fromkeys(blocks) if x.slot not in moving):
            is_old = lives.is_used_before(block, parts[0])
            # A new block may lie where an old one did, and so is only written on the way out.
            if is_old and (is_dynamic(block.size) or block.size > _IN_REGISTERS):
                self._arrays[block] = Array(f"%a{i}")
            else:
                is_kept = block in written and lives.is_used_after(block, parts[-1])
                self._arrays[block] = Array(f"%a{i}", int(block.size), is_old, is_kept)
        starts = [f"%rows{i}" for i in range(len(loop.cursors) if loop else 0)]
        if loop:
            self._loop(loop, "%count", starts)
        else:
            self._parts(parts)
        self.source = self._code.source([*self._arrays.values(), *map(Array, starts)])
        self.sizes = self._code.sizes
        self.operands = [Operand(block) for block, x in self._arrays.items() if x.is_passed]

    def _address(self, block: Block) -> str:
        return self._rows.get(block.slot) or self._arrays[block].name

    def _holds(self, flag: Block) -> str:
        return self._code.op("icmp ne", self._code.load(self._address(flag), "i8"), 0, "i8")

    def _loop(self, loop: Repeat, count: Number, starts: Sequence[str]) -> None:
        code, end = self._code, self._code.label()
        with code.counting(count) as i:
            if loop.flag:
                code.unless(self._holds(loop.flag), end)
            for x, start in zip(loop.cursors, starts, strict=True):
                self._rows[x.slot] = code.at(start, code.op("mul", i, code.size(x.step)))
            self._parts(loop.body)
        code.begin(end)

    def _parts(self, parts: Sequence[Part]) -> None:
        code = self._code
        for part in parts:
            assert not isinstance(part, External)
            if isinstance(part, Branch):
                code.unless(self._holds(part.flag), otherwise := code.label())
                self._parts(part.if_true)
                code.jump(end := code.label(), otherwise)
                self._parts(part.if_false)
                code.begin(end)
            elif isinstance(part, Repeat):
                starts = [code.at(self._address(x.array), code.size(x.first)) for x in part.cursors]
                self._loop(part, int(part.length), starts)
            else:
                for call in part.calls:
                    self._call(call, part.blocks.rows)

    def _call(self, call: Call, rows: Extent) -> None:
        addresses = [self._address(x.block) for x in call.operands]
        if call.schedule:
            nest, loops = call.schedule.nest, call.schedule.loops
            arrays = dict(zip(origins(nest), addresses, strict=True))
            if isinstance(loops, Lanes):
                lanes.write(self._code, nest, arrays, loops.width, int(points(nest.loops)), arrays)
            else:
                nests.write(self._code, nest, arrays)
        else:
            self._code.copy(addresses[0], addresses[1], int(call.passes * rows))


class _Joiner:
    def __init__(self, plan: Plan, parts: Sequence[Part]) -> None:
        self._plan, self._lives = plan, Lifetimes(parts)

    def _launch(
        self,
        function: _Function,
        parts: Sequence[Part],
        steps: Extent,
        rows: Sequence[Operand] = (),
        loop: Equation | None = None,
    ) -> Launch:
        kernels, calls = self._plan.kernels, _calls(parts)
        kernel = kernels.setdefault(function.source, len(kernels))
        traffic = sum(call.traffic for call in calls) * steps
        whole = [equation for call in calls for equation in call.computes]
        if loop:
            whole = [loop._replace(params={**loop.params, "length": steps})]
        operands = [*function.operands, *rows]
        return Launch(
            Blocks.whole(1), [Call(None, steps, operands, traffic, kernel, function.sizes, whole)]
        )

    def _whole_loop(self, loop: Repeat) -> Iterator[Part]:
        body, function = loop.body, _Function(loop.body, self._lives, loop)
        steps = _WORK_OF_A_CALL // int(_work(body) + 1)
        if loop.flag:
            yield replace(loop, body=[self._launch(function, body, steps, (), loop.equation)])
            return
        if (count := loop.length // steps) != 0:
            cursors = [Cursor(x.slot, x.array, x.first, x.step * steps) for x in loop.cursors]
            rows = [Operand(Block(x.slot, 0, x.step)) for x in cursors]
            each = self._launch(function, body, steps, rows, loop.equation)
            yield replace(loop, body=[each], length=count, cursors=cursors)
        rows = [Operand(x.array, x.first + x.step * steps * count) for x in loop.cursors]
        yield self._launch(function, body, loop.length - steps * count, rows, loop.equation)

    def _runs(self, parts: Sequence[Part]) -> Iterator[list[Part]]:
        run, nodes = list[Part](), 0
        for part in parts:
            if run and nodes + _nodes([part]) > _MOST_NODES:
                yield run
                run, nodes = [], 0
            run.append(part)
            nodes += _nodes([part])
        yield run

    def joined(self, parts: Sequence[Part], in_loop: bool) -> Iterator[Part]:
        for is_brief, group in itertools.groupby(parts, lambda x: in_loop and _suits([x])):
            if is_brief:
                for run in self._runs(list(group)):
                    if (function := _Function(run, self._lives, None)).operands:
                        yield self._launch(function, run, 1)
                continue
            for part in group:
                if isinstance(part, Repeat) and _suits(part.body):
                    yield from self._whole_loop(part)
                elif isinstance(part, Repeat):
                    yield replace(part, body=list(self.joined(part.body, True)))
                elif isinstance(part, Branch):
                    sides = (list(self.joined(x, in_loop)) for x in (part.if_true, part.if_false))
                    yield Branch(part.flag, *sides)
                else:
                    yield part


def _suits(parts: Sequence[Part]) -> bool:
    return _work(parts) < math.inf and 0 < _nodes(parts) <= _MOST_NODES


def with_native_loops(plan: Plan, parts: Sequence[Part]) -> list[Part]:
    """The parts, with calls of such functions, whose sources are added to the plan."""
    if not any(isinstance(part, Repeat) for part in walk(parts)):
        return list(parts)
    return list(_Joiner(plan, parts).joined(parts, False))

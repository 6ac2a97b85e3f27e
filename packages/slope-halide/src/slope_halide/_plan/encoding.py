"""A plan as the words that interpreter.ll reads."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from slope.backend import Extent, sym_max
from slope_halide._plan.instructions import Again, Begin, Call, External, Instruction, Jump, Plan
from slope_loops.extents import may_exceed, unless_empty

_LAUNCH, _JUMP, _UNLESS, _LEAVE, _POLL, _BEGIN, _AGAIN, _ROUTINE = range(8)
_NUMBER = -1  # in the place of a slot
_BRIEF = 1 << 16  # bytes; a launch that moves fewer is over too soon to look at the clock after


def launch_words(blocks: Sequence[Extent], *calls: Sequence[Any]) -> list[Any]:
    """A launch as the interpreter reads it."""
    words = list(itertools.chain(blocks, *calls))
    return [_LAUNCH, len(words) + 2, *words]


class Encoded:
    """`words` has a list for each instruction, and one that leaves. A word may be symbolic."""

    def __init__(self, plan: Plan) -> None:
        self._threads = plan.machine.threads
        self.words = [*map(self._encoded, plan.instructions), [_LEAVE, 0]]
        self.starts = list(itertools.accumulate(map(len, self.words[:-1]), initial=0))
        for words, step, after in zip(self.words, plan.instructions, self.starts[1:], strict=False):
            if isinstance(step, Jump | Again):
                words[1] = self.starts[step.target]
            if isinstance(step, Jump):
                words[1] += (after - words[1]) * unless_empty(step.steps)

    def _address(self, step: Call | External) -> Any:
        """The word for the function that runs a call or a routine, or 0 for Python."""
        raise NotImplementedError

    def _encoded(self, step: Instruction) -> list[Any]:
        match step:
            case External(_, routine, inputs, outputs):
                if not (address := self._address(step)) or routine is None:
                    return [_LEAVE, 0]
                arrays = [word for x in (*inputs, *outputs) for word in (x.slot, x.offset)]
                words = [address, len(arrays) // 2, *arrays, *routine.settings]
                return [_ROUTINE, len(words) + 2, *words, _POLL, 0]
            case Begin(counter, length, cursors):
                firsts = [(at.slot, at.array.slot, at.array.offset + at.first) for at in cursors]
                return [_BEGIN, length, counter, len(firsts), *itertools.chain(*firsts)]
            case Again(_, scan):
                moves = [(at.slot, at.slot, at.step) for at in scan.cursors]
                return [_AGAIN, 0, scan.counter, len(moves), *itertools.chain(*moves)]
            case Jump(_, flag):
                return [_UNLESS, 0, flag.slot, flag.offset] if flag else [_JUMP, 0]
        rows, size, parallel, period = step.blocks
        blocks = rows, sym_max(size, 1), self._threads if parallel else 1, sym_max(period, 1)
        words = launch_words(blocks, *map(self._call_words, step.calls))
        traffic = sum(call.traffic for call in step.calls)
        return [*words, _POLL, 0] if may_exceed(traffic, _BRIEF - 1) else words

    def _call_words(self, call: Call) -> list[Any]:
        loops = call.schedule.nest.loops[1:] if call.schedule else ()
        passes = call.passes * unless_empty(*(loop.extent for loop in loops))
        words = [self._address(call), passes, len(call.sizes) + len(call.operands)]
        for size in call.sizes:
            words += [_NUMBER, size, 0, 0]
        for block, offset, per_row, per_thread in call.operands:
            words += [block.slot, block.offset + offset, per_row, per_thread]
        return words

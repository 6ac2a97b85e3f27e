"""A loaded plan that times its kernels."""

from __future__ import annotations

import time
from array import array
from collections.abc import Collection, Sequence
from typing import Any

from slope.backend import Kernel, Record, Values
from slope_halide._plan.encoding import launch_words
from slope_halide._plan.instructions import Call, External, Instruction, Launch, Plan
from slope_halide._runtime.executable import Executable
from slope_loops.access import bytes_of
from slope_loops.stages import Blocks

_RECORD = 8  # words, a cache line. The first record holds the time of the last lap.


class TimedExecutable(Executable):
    """Takes a lap time after each instruction.

    The kernels of a stage take turns on every thread, so they share its lap in proportion to the
    time that the threads spent in each.
    """

    def __init__(self, plan: Plan) -> None:
        self._slot = plan.slots
        self._blank = array("q", [0] * _RECORD)
        self._laps: list[tuple[int, list[tuple[int, Kernel]]]] = []
        super().__init__(plan)

    def _new_record(self, function: int = 0) -> int:
        self._blank.extend([0, function, *[0] * (_RECORD - 2)])
        return len(self._blank) - _RECORD

    def _operand(self, record: int) -> list[int]:
        return [self._slot, record * self._blank.itemsize, 0, 0]

    def _call_words(self, call: Call) -> list[int]:
        function, passes, count, *operands = super()._call_words(call)
        record = self._new_record(function)
        self._laps[-1][1].append((record, Kernel(call.name, call.computes, call.traffic)))
        timed = self._runtime.address("slope_timed")
        return [timed, passes, count + 1, *self._operand(record), *operands]

    def _encoded(self, step: Instruction) -> list[int]:
        if not isinstance(step, Launch | External):
            return super()._encoded(step)
        lap = self._new_record()
        self._laps.append((lap, []))
        if isinstance(step, External):
            equation = step.equation
            traffic = sum(map(bytes_of, (*equation.inputs, *equation.outputs)))
            self._laps[-1][1].append((lap, Kernel(step.caller, [equation], traffic)))
        call = [self._runtime.address("slope_lap"), 1, 2, *self._operand(lap), *self._operand(0)]
        return super()._encoded(step) + launch_words(Blocks.whole(1), call)

    def timed(self, args: Values, reusable: Collection[int], record: Record) -> Sequence[Any]:
        """Run the plan, and record each kernel that ran."""
        records, start = array("q", self._blank), 0.0

        def begin(addresses: list[int]) -> None:
            nonlocal start
            addresses.append(records.buffer_info()[0])
            start, records[0] = time.perf_counter(), time.clock_gettime_ns(time.CLOCK_MONOTONIC)

        results = self(args, reusable, begin)
        for lap, kernels in self._laps:
            busy, runs = [max(records[at], 1) for at, _ in kernels], records[lap + 1]
            for share, (_, kernel) in zip(busy, kernels, strict=True) if runs else ():
                seconds = records[lap] * 1e-9 * share / sum(busy)
                record(kernel, start, seconds, runs)
                start += seconds
        return results

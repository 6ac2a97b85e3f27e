"""The same source with a clock around each statement, for `slope.profile`."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

import numpy as np

from slope import primitives as p
from slope.backend import Equation, Kernel, Program, Record, TimedExecutable, Values, Var, numel
from slope_numpy._memory import as_array
from slope_numpy._source import Source
from slope_numpy._table import NAMESPACE

_VIEWS = {p.broadcast, p.transpose, p.flip, p.strided_slice, p.unfold, p.bitcast, p.barrier}


class _Clock:
    """Times one call. A loop's kernels are totalled, and laid end to end from its start."""

    def __init__(self, kernels: list[Kernel], record: Record) -> None:
        self._kernels, self._record = kernels, record
        self._totals: dict[int, tuple[float, int]] = {}
        self._began = self._now = 0.0

    def start(self) -> None:
        self._now = time.perf_counter()
        self._began = self._began if self._totals else self._now

    def stop(self, kernel: int) -> None:
        elapsed = time.perf_counter() - self._now
        seconds, runs = self._totals.get(kernel, (0.0, 0))
        self._totals[kernel] = seconds + elapsed, runs + 1

    def report(self) -> None:
        for kernel, (seconds, runs) in self._totals.items():
            self._record(self._kernels[kernel], self._began, seconds, runs)
            self._began += seconds
        self._totals.clear()


class _TimedSource(Source):
    def __init__(self, program: Program) -> None:
        self.kernels: list[Kernel] = []
        self._loops = 0
        super().__init__(program, extra_parameters=["clock"])

    def _simple(self, equation: Equation, spare: list[Var]) -> None:
        self._write("clock.start()")
        super()._simple(equation, spare)
        self._write(f"clock.stop({len(self.kernels)})")
        self._report()
        arrays = {x for x in (*equation.inputs, *equation.outputs) if isinstance(x, Var)}
        moved = sum(numel(x.shape) * x.dtype.itemsize for x in arrays)
        name = ", ".join(self._define(equation.outputs)) or equation.primitive.name
        self.kernels.append(Kernel(name, [equation], 0 if equation.primitive in _VIEWS else moved))

    def _loop(self, equation: Equation) -> None:
        self._loops += 1
        super()._loop(equation)
        self._loops -= 1
        self._report()

    def _report(self) -> None:
        if not self._loops:
            self._write("clock.report()")


def load_timed(program: Program) -> TimedExecutable:
    """An executable that records each statement as a kernel, named after what it assigns."""
    source = _TimedSource(program)
    namespace = {**NAMESPACE, **source.objects}
    exec(compile(source.text, "<slope program>", "exec"), namespace)

    @np.errstate(all="ignore")
    def execute(args: Values, reusable: Collection[int], record: Record) -> list[Any]:
        results = namespace["run"](*map(as_array, args), _Clock(source.kernels, record))
        return list(map(np.asarray, results))

    return execute

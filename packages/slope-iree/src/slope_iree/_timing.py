"""Times kernels for `slope.profile`.

IREE's own device profiler cannot be reached from Python. So a timed module is a second build, which
runs one kernel at a time and reads the processor's cycle counter after each. Its last result is the
clock: for each kernel the cycles and the runs, after a row that holds the latest reading.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import slope
from slope.backend import Equation, Extent, Kernel, Program, Record, Var, numel
from slope_iree._builder import Builder, Operand
from slope_iree._launches import dispatch
from slope_loops.partition import Group

ONE_AT_A_TIME = 'attributes {stream.partitioning = #stream.partitioning_config<"debug">}'
_DEFINITIONS = """\
stream.executable private @timer {{
  stream.executable.export public @lap workgroups() -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }}
  builtin.module {{ func.func @lap(%array: !stream.binding, %after: !stream.binding, %row: index,
      %steps: index) {{
    %0 = arith.constant 0 : index
    %1 = arith.constant 1 : index
    %added = arith.index_cast %steps : index to i64
    %clock = stream.binding.subspan %array[%0] : !stream.binding -> memref<{rows}x2xi64>
    %now = llvm.call_intrinsic "llvm.readcyclecounter"() : () -> i64
    %before = memref.load %clock[%0, %0] : memref<{rows}x2xi64>
    %cycles = memref.load %clock[%row, %0] : memref<{rows}x2xi64>
    %runs = memref.load %clock[%row, %1] : memref<{rows}x2xi64>
    %lap = arith.subi %now, %before : i64
    %all_cycles = arith.addi %cycles, %lap : i64
    %all_runs = arith.addi %runs, %added : i64
    memref.store %all_cycles, %clock[%row, %0] : memref<{rows}x2xi64>
    memref.store %all_runs, %clock[%row, %1] : memref<{rows}x2xi64>
    memref.store %now, %clock[%0, %0] : memref<{rows}x2xi64>
    return
  }} }}
}}"""


def clock_of(program: Program) -> Var:
    """A clock with room for every kernel. Its unused rows stay zero."""
    return Var((1 + sum(1 for _ in program.walk()), 2), slope.int64)


def report(kernels: Sequence[Kernel], clock: Any, start: float, end: float, record: Record) -> None:
    """Share the time of a call between its kernels, in proportion to their cycles."""
    laps = [(max(cycles, 1), runs) for cycles, runs in clock[1:].tolist()]
    scale = (end - start) / max(1, sum(cycles for cycles, runs in laps if runs))
    for kernel, (cycles, runs) in zip(kernels, laps, strict=False):
        if runs:
            record(kernel, start, cycles * scale, runs)
            start += cycles * scale


class Timer:
    """Writes the readings of the clock, and keeps the kernel that each stands for."""

    def __init__(self, builder: Builder, clock: Var) -> None:
        self._b, self.definitions = builder, _DEFINITIONS.format(rows=clock.shape[0])
        self.kernels: list[Kernel] = []
        self.clock = builder.tensor("stablehlo.constant dense<0> :", clock.shape, clock.dtype)
        self._lap(builder.tensor("stablehlo.constant dense<0> :", (), clock.dtype))

    def _lap(self, after: Operand, steps: Extent = 1) -> None:
        b, row = self._b, self._b.index(len(self.kernels))
        clock, after = b.here(self.clock), b.here(after)
        call = f"flow.dispatch @timer::@lap({clock.name}, {after.name}, {row}, {b.index(steps)})"
        kinds = f"({clock.type}, {b.sized(after)}, index, index) -> {clock.name}"
        self.clock = clock._replace(name=b.let(f"{call} : {kinds}"))

    def after(self, step: Equation | Group, result: Operand, latest: str) -> None:
        """Read the clock once a step has this result. `latest` is the last kernel launched."""
        if isinstance(step, Group):
            name, equations = "fused", step.equations
            made = {equation.outputs[0] for equation in equations}
            inputs = {x for equation in equations for x in equation.inputs} - made
        elif step.primitive is dispatch:
            name, equations, inputs = latest, step.params["launch"].computes, set(step.inputs)
        elif "one_kernel" in step.params:
            name, equations, inputs = latest, list(step.params["body"].equations), set(step.inputs)
        elif step.programs:  # its own steps are timed
            return
        else:
            name, equations, inputs = step.primitive.name, [step], set(step.inputs)
        arrays = [x for x in (*inputs, *step.outputs) if isinstance(x, Var)]
        size = sum(numel(x.shape) * x.dtype.itemsize for x in arrays)
        # Each step of a scan that is one kernel counts as a run.
        steps = 1 if isinstance(step, Group) or not step.programs else step.params.get("length", 1)
        self.kernels.append(Kernel(name, equations, size // steps))
        self._lap(result, steps)

"""Times kernels for `slope.profile`.

IREE's own device profiler cannot be reached from Python. So a timed module is a second build, which
waits for each kernel and then calls back to Python with that kernel's number.
"""

from __future__ import annotations

from collections.abc import Iterator

import slope
from slope.backend import Equation, Kernel, Program, Var, numel
from slope_iree._builder import Builder, Operand
from slope_iree._cpu.primitives import dispatch, standard
from slope_iree._fusion import Loop


def _computed(equation: Equation) -> Iterator[Equation]:
    """The equations that a launch stands for."""
    if equation.primitive is dispatch:
        yield from map(standard, equation.params["kernel"].all_equations())
    elif "one_kernel" in equation.params:
        body: Program = equation.params["body"]
        yield from (inner for step in body.equations for inner in _computed(step))
    else:
        yield equation


class Stops:
    """Writes the calls to Python, and keeps the kernel that each stands for."""

    DECLARATION = "func.func private @slope.stop(i32)"

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self.kernels: list[Kernel] = []

    def after(self, step: Equation | Loop, results: list[Operand], executable: str) -> None:
        """Wait for a step's results and report it. `executable` was the last to be launched."""
        if isinstance(step, Loop):
            name, equations = "fused", step.equations
            made = {equation.outputs[0] for equation in equations}
            inputs = {x for equation in equations for x in equation.inputs} - made
        elif step.primitive is dispatch or "one_kernel" in step.params:
            name, equations, inputs = executable, list(_computed(step)), set(step.inputs)
        elif step.programs:  # its own steps report
            return
        else:
            name, equations, inputs = step.primitive.name, [step], set(step.inputs)
        b, arrays = self._b, [x for x in (*inputs, *step.outputs) if isinstance(x, Var)]
        buffer = b.let(
            f"hal.tensor.export {results[0].name} : {b.sized(results[0])} -> !hal.buffer"
        )
        b.let(f"util.optimization_barrier {buffer} : !hal.buffer")
        b.write(
            f"func.call @slope.stop({b.constant(len(self.kernels), slope.int32)}) : (i32) -> ()"
        )
        size = sum(numel(x.shape) * x.dtype.itemsize for x in arrays)
        self.kernels.append(Kernel(name, equations, size))

"""Keeps float64 scalars on the host, for a device that has no float64.

`jit` traces a Python float with all its bits, and schedules compute in float64. A learning rate
is rounded to float32 only where it meets a tensor, so the device need not see it before then.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import slope
from slope.backend import Atom, Equation, Executable, Literal, Program, Values, Var
from slope_numpy import as_array


def _wide(atoms: Iterable[Atom]) -> bool:
    return any(x.dtype is slope.float64 and not x.shape for x in atoms)


class Split(NamedTuple):
    """A Program as one for the host, whose results are more inputs of one for the device."""

    host: Program
    device: Program
    passed: list[int]  # the inputs that the device reads, which come before those from the host
    kept: dict[int, int]  # for an output that the host computes, which of its results that is
    donations: dict[int, int]

    def joined(self, on_device: Executable) -> Executable:
        """The executable of the whole."""
        if not self.host.equations and len(self.passed) == len(self.host.inputs):
            return on_device

        def run(args: Values, reusable: Collection[int]) -> list[Any]:
            scalars, count = self.host.evaluate(args), len(self.device.inputs) - len(self.passed)
            operands = [*(args[i] for i in self.passed), *scalars[:count]]
            free = [new for new, old in enumerate(self.passed) if old in reusable]
            results = list(on_device(operands, free))
            for position, i in self.kept.items():
                results.insert(position, as_array(scalars[i]))
            return results

        return run


def _on_host(program: Program) -> list[Equation]:
    """The equations on float64 scalars that depend on scalar inputs alone, and what they need."""
    known: set[Atom] = {var for var in program.inputs if not var.shape}
    possible = []
    for equation in program.equations:
        scalar = not equation.primitive.multiple and not equation.outputs[0].shape
        given = equation.inputs and all(x in known or type(x) is Literal for x in equation.inputs)
        if scalar and given:
            possible.append(equation)
            known.update(equation.outputs)
    needed, chosen = set[Atom](), []
    for equation in reversed(possible):
        if equation.outputs[0] in needed or _wide((*equation.inputs, *equation.outputs)):
            chosen.append(equation)
            needed.update(equation.inputs)
    return chosen[::-1]


def split(program: Program, donations: Mapping[int, int], has_float64: bool) -> Split:
    """Divide a Program. If the device has float64, it gets the whole."""
    early = [] if has_float64 else _on_host(program)
    made = {equation.outputs[0]: None for equation in early}
    rest = [eq for eq in program.equations if made.keys().isdisjoint(eq.outputs)]
    read = {x for equation in rest for x in equation.inputs}
    passed = [i for i, x in enumerate(program.inputs) if has_float64 or x in read or not _wide([x])]
    sent: list[Var] = [var for var in made if var in read]
    results = [*sent, *(var for var in made if var in program.outputs and var not in read)]
    outputs = [x for x in program.outputs if x not in made]
    return Split(
        Program(program.inputs, early, results),
        Program([*(program.inputs[i] for i in passed), *sent], rest, outputs),
        passed,
        {i: results.index(x) for i, x in enumerate(program.outputs) if x in made},
        {
            passed.index(i): outputs.index(program.outputs[o])
            for i, o in donations.items()
            if i in passed and program.outputs[o] in outputs
        },
    )

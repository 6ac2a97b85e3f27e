"""A Program as a list of kernel launches and control flow, and its listing."""

from __future__ import annotations

import textwrap
from typing import NamedTuple

from slope.backend import Atom, Equation, Program, Var
from slope.errors import BackendError
from slope_halide._cuda.source import write
from slope_loops.access import bytes_of
from slope_loops.policy import Policy
from slope_loops.stages import Control, Fused, Stage

# A kernel runs whole, with one reduction at most. A product with a vector would leave most of each
# square idle, and does better as a sum.
POLICY = Policy(stages=False, most_reductions=1, thin=1, fewest_products=0)


class Launch(NamedTuple):
    """A kernel by number. With a `base`, its output starts as a copy of that."""

    kernel: int
    inputs: list[Var]
    outputs: list[Var]
    base: Atom | None


class Nested(NamedTuple):
    """A branch, a loop or a barrier, with the plans of its sub-programs."""

    equation: Equation
    plans: dict[str, Plan]


class Plan(NamedTuple):
    """Steps, each with the values that nothing needs after it."""

    program: Program
    steps: list[tuple[Launch | Nested, set[Atom]]]


def _atoms(step: Launch | Nested) -> set[Atom]:
    if isinstance(step, Nested):
        return {*step.equation.inputs, *step.equation.outputs}
    return {*step.inputs, *step.outputs, *([] if step.base is None else [step.base])}


def make_plan(fused: Fused, kernels: dict[str, int]) -> Plan:
    """Plan a Program, and add the sources of its kernels to `kernels`."""
    program, steps = fused.program, list[Launch | Nested]()
    for part in fused.steps:
        if isinstance(part, Stage):
            (nest,) = part.nests
            code, base = write(nest), nest.update.base if nest.update else None
            number = kernels.setdefault(code.text, len(kernels))
            steps.append(Launch(number, code.inputs, part.outputs, base))
        elif isinstance(part, Control):
            plans = {name: make_plan(body, kernels) for name, body in part.bodies.items()}
            steps.append(Nested(part.equation, plans))
        else:
            steps.append(Nested(part, {}))
    needed, dying = set(program.outputs), []
    for step in reversed(steps):
        dying.append(_atoms(step) - needed)
        needed |= dying[-1]
    for x in needed:
        if bytes_of(x) >= 2**31:
            raise BackendError(
                f"halide: on a GPU, an array must take less than 2 GiB, and {x.spec} does not. "
                "Split it, or use the iree backend."
            )
    return Plan(program, list(zip(steps, reversed(dying), strict=True)))


def _lines(plan: Plan) -> str:
    text = ""
    for step, _ in plan.steps:
        if isinstance(step, Launch):
            reads, writes = (", ".join(str(x.spec) for x in xs) for xs in step[1:3])
            text += f"kernel{step.kernel}({reads}) -> {writes}\n"
            continue
        for name, inner in step.plans.items():
            text += f"{step.equation.primitive}, {name}:\n{textwrap.indent(_lines(inner), '    ')}"
    return text


def listing(plan: Plan, kernels: dict[str, int]) -> str:
    """The launches, then the source of each distinct kernel."""
    sources = (f"\nkernel{n}:\n{textwrap.indent(text, '    ')}\n" for text, n in kernels.items())
    return _lines(plan) + "".join(sources)

"""A plan and its kernels as text, for people to read."""

from __future__ import annotations

import textwrap

from slope_halide._plan.instructions import (
    CONSTANT_BYTES,
    Again,
    Begin,
    Call,
    External,
    Jump,
    Operand,
    Plan,
)
from slope_halide._plan.memory import ARENA, CONSTANTS, FIRST_ARGUMENT, Block
from slope_loops.extents import is_dynamic


def listing(plan: Plan) -> str:
    """The instructions, then the source of each distinct kernel."""
    program = plan.program
    slots = [f"in{i}" for i in range(len(program.inputs))]
    slots += [f"out{i}" for i in range(len(program.outputs)) if i not in plan.donations.values()]
    slots += [f"row{i}" for i in range(plan.scan_slots)]

    def named(block: Block) -> str:
        if block.slot == CONSTANTS:
            return (
                repr(plan.constants[block.offset // CONSTANT_BYTES].number)
                if block.size != 0
                else "[]"
            )
        return (
            f"arena+{block.offset}" if block.slot == ARENA else slots[block.slot - FIRST_ARGUMENT]
        )

    def operand(x: Operand) -> str:
        offset = "" if x.offset == 0 else f"+{x.offset}"
        return named(x.block) + offset + ("" if x.per_thread == 0 else " per thread")

    def described(call: Call) -> str:
        results = ", ".join(f"{x.spec} {eq.primitive}" for eq in call.equations for x in eq.outputs)
        text = f"{call.name}({', '.join([*map(repr, call.sizes), *map(operand, call.operands)])})"
        return f"{text}  # {results}" if results else text

    arena = "laid out for each size" if program.symbols else f"of {plan.arena.size} bytes"
    lines = [f"plan: {len(plan.kernels)} kernel(s), an arena {arena}"]
    lines += [f"  out{output} replaces in{position}" for position, output in plan.donations.items()]
    for number, step in enumerate(plan.instructions):
        if isinstance(step, Jump):
            text = f"go to {step.target}" + (f" unless {named(step.unless)}" if step.unless else "")
            text += f" if {step.steps} is 0" if step.steps != 0 else ""
        elif isinstance(step, Begin):
            firsts = (
                f"{slots[at.slot - FIRST_ARGUMENT]} in {named(at.array)}" for at in step.cursors
            )
            text = ", ".join([f"scan for {step.length} steps", *firsts])
        elif isinstance(step, Again):
            text = f"go to {step.target} for the next step"
        elif isinstance(step, External):
            blocks = ", ".join(map(named, [*step.inputs, *step.outputs]))
            text = f"{step.caller}: {step.equation.primitive}({blocks})"
        else:
            rows, size, parallel, _ = step.blocks
            block = "block" if is_dynamic(size) else f"block of {size}"
            heading = f"{'in parallel, ' * parallel}for each {block} of {rows} rows:"
            heading = heading if step.blocks.number != 1 else "once:"
            separator = " " if len(step.calls) == 1 else "\n        "
            text = separator.join([heading, *map(described, step.calls)])
        lines.append(f"{number:4}  {text}")
    for source, number in plan.kernels.items():
        lines += ["", f"kernel{number}:", textwrap.indent(source, "    ")]
    return "\n".join(lines) + "\n"

"""A plan's branches and loops as a tree, and that tree as jumps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from slope.backend import Equation, Extent
from slope_halide._plan.instructions import Again, Begin, Cursor, External, Jump, Launch, Plan
from slope_halide._plan.memory import Block
from slope_loops.extents import may_exceed
from slope_loops.stages import Blocks


@dataclass(eq=False)
class Branch:
    """Takes one side, by a flag."""

    flag: Block
    if_true: list[Part]
    if_false: list[Part]


@dataclass(eq=False)
class Repeat:
    """Takes `length` steps, or else steps for as long as `flag` holds."""

    equation: Equation
    body: list[Part]
    length: Extent = 0
    cursors: Sequence[Cursor] = ()
    flag: Block | None = None
    small: bool = False  # whether its launches are too brief for threads


Part: TypeAlias = Launch | External | Branch | Repeat


def _as_one(parts: list[Part]) -> list[Part]:
    """Launches of one block each as a single launch."""
    launches = [x for x in parts if isinstance(x, Launch) and x.blocks.number == 1]
    if len(launches) < max(len(parts), 2):
        return parts
    calls = [
        replace(call, passes=call.passes * x.blocks.rows) for x in launches for call in x.calls
    ]
    return [Launch(Blocks.whole(1), calls)]


def _add_branch(plan: Plan, branch: Branch) -> None:
    instructions, ends = plan.instructions, []
    for side in branch.if_true, branch.if_false:
        ends.append(len(instructions))
        instructions.append(Jump(0))
        add_instructions(plan, side)
    instructions[ends[0]] = Jump(ends[1] + 1, unless=branch.flag)
    instructions[ends[1]] = Jump(len(instructions))


def _add_loop(plan: Plan, loop: Repeat) -> None:
    instructions = plan.instructions
    if may_be_empty := loop.flag is None and may_exceed(1, loop.length):
        instructions.append(Jump(0))
    top = len(instructions)
    head = Jump(top) if loop.flag else Begin(plan.new_slot(), loop.length, loop.cursors)
    instructions.append(head)
    add_instructions(plan, _as_one(loop.body) if loop.small else loop.body)
    if isinstance(head, Begin):
        instructions.append(Again(top + 1, head))
        if may_be_empty:
            instructions[top - 1] = Jump(len(instructions), steps=loop.length)
    else:
        instructions.append(Jump(top))
        instructions[top] = Jump(len(instructions), unless=loop.flag)


def add_instructions(plan: Plan, parts: Sequence[Part]) -> None:
    """Put the parts at the end of a plan."""
    for part in parts:
        if isinstance(part, Branch):
            _add_branch(plan, part)
        elif isinstance(part, Repeat):
            _add_loop(plan, part)
        else:
            plan.instructions.append(part)

"""Decides which elementwise equations share one loop nest.

IREE fuses only values that have a single use. Decomposed functions and optimiser updates are full
of values with several, so left to itself it would give many of them a pass over memory each.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from slope.backend import Atom, Equation, Program, Var
from slope_iree._scalars import SUPPORTED

# A launch takes at most 64 constants, and IREE spends two on the offset of each array.
MOST_ARRAYS = 24


class Loop(NamedTuple):
    """Elementwise equations of one shape, and those of their results that are needed outside."""

    equations: list[Equation]
    outputs: list[Var]


def users_of(program: Program) -> dict[Atom, list[int]]:
    """The positions of the equations that read each value. An output is read after the last."""

    def find() -> dict[Atom, list[int]]:
        users: dict[Atom, list[int]] = defaultdict(list)
        for position, atoms in enumerate([*(e.inputs for e in program.equations), program.outputs]):
            for atom in atoms:
                users[atom].append(position)
        return users

    return program.derived(users_of, find)


def fuse(program: Program) -> list[Equation | Loop]:
    """The Program's steps, in order."""
    return program.derived(fuse, lambda: _steps(program))


def _steps(program: Program) -> list[Equation | Loop]:
    """A loop runs where its last equation stood.

    Going backwards, an equation joins the loop that needs its result first, unless something else
    needs it earlier still. If a later loop needs the result too, and the first can wait for it, the
    two become one.
    """
    equations, users = program.equations, users_of(program)
    moved_to: dict[int, int] = {}
    members: dict[int, list[int]] = {}  # by the position of each loop
    readers: dict[int, set[int]] = {}  # of a loop's results

    reads: dict[int, set[Atom]] = {}  # the arrays that a loop takes
    writes: dict[int, set[Atom]] = {}  # and those that it stores

    def place(position: int) -> int:
        while position in moved_to:
            position = moved_to[position]
        return position

    for position in reversed(range(len(equations))):
        equation = equations[position]
        if equation.primitive not in SUPPORTED:
            continue
        (var,) = equation.outputs
        members[position], readers[position] = [position], set(users[var])
        reads[position] = {x for x in equation.inputs if type(x) is Var}
        loop, writes[position] = position, {var}
        for later in sorted(set(map(place, users[var]))):
            readers[loop] = set(map(place, readers[loop])) - {loop}
            if later in members and equations[later].outputs[0].shape == var.shape:
                taken = reads[loop] | (reads[later] - writes[loop])
                stored = {x for x in writes[loop] if set(map(place, users[x])) - {loop, later}}
                stored |= writes[later]
                if later > min(readers[loop]) or len(taken) + len(stored) > MOST_ARRAYS:
                    break
                reads[later], writes[later] = taken, stored
                moved_to[loop] = later
                members[later] += members.pop(loop)
                readers[later] |= readers.pop(loop)
                loop = later

    steps: list[Equation | Loop] = []
    for position, equation in enumerate(equations):
        if position in members:
            fused = [equations[i] for i in sorted(members[position])]
            made = (member.outputs[0] for member in fused)
            steps.append(Loop(fused, [v for v in made if set(map(place, users[v])) != {position}]))
        elif position not in moved_to:
            steps.append(equation)
    return steps

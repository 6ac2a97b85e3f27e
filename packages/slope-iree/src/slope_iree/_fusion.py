"""Decides which elementwise equations share one loop nest.

IREE fuses only values that have a single use. Decomposed functions and optimiser updates are full
of values with several, so left to itself it would give many of them a pass over memory each.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from slope.backend import Atom, Equation, Program, Var
from slope_iree._scalars import SUPPORTED


class Loop(NamedTuple):
    """Elementwise equations of one shape, and those of their results that are needed outside."""

    equations: list[Equation]
    outputs: list[Var]


def fuse(program: Program) -> list[Equation | Loop]:
    """The Program's steps, in order.

    A loop runs where its last equation stood. Going backwards, an equation joins the loop that
    needs its result first, unless something else needs the result earlier still.
    """
    end = len(program.equations)
    needed_at: dict[Atom, set[int]] = defaultdict(set)
    for atom in program.outputs:
        needed_at[atom].add(end)
    steps: dict[int, Equation | Loop] = {}
    for position in reversed(range(end)):
        equation = program.equations[position]
        if equation.primitive in SUPPORTED:
            (var,) = equation.outputs
            first = min(needed_at[var])
            loop = steps.get(first)
            if isinstance(loop, Loop) and loop.outputs[0].shape == var.shape:
                position = first
            else:
                loop = steps[position] = Loop([], [])
            loop.equations.append(equation)
            if needed_at[var] != {position}:
                loop.outputs.append(var)
        else:
            steps[position] = equation
        for atom in equation.inputs:
            needed_at[atom].add(position)
    ordered = (steps[position] for position in sorted(steps))
    return [Loop(s.equations[::-1], s.outputs[::-1]) if isinstance(s, Loop) else s for s in ordered]

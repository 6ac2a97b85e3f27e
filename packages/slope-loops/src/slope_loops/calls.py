"""Finds what may share a nest with calls of long functions.

Such a nest is one loop, which reads each array at its own position or at a fixed one. So a backend
can run it in whole vectors, and compile each function once.
"""

from __future__ import annotations

from collections import Counter

from slope import primitives as p
from slope.backend import Atom, Equation, Program
from slope_loops.access import is_elementwise, size_of
from slope_loops.policy import Policy


def _keeps_lanes(equation: Equation) -> bool:
    ends = *equation.inputs, *equation.outputs
    moves_one = bool(equation.primitive.traits.view) and any(size_of(x) == 1 for x in ends)
    return moves_one or is_elementwise(equation.primitive)


def beside_calls(program: Program, policy: Policy) -> set[Atom]:
    """The values that such a nest may compute, with whatever only they need."""
    if p.apply_each not in program.primitives:
        return set()
    users = Counter(x for equation in program.equations for x in set(equation.inputs))
    found, entangled = set[Atom](), set[Atom]()
    for equation in program.equations:
        # To fuse a value away from its only operand would just store that one in its place.
        is_free = equation.primitive is p.apply_each or entangled.isdisjoint(equation.inputs)
        if is_free and _keeps_lanes(equation) and policy.in_lanes(equation):
            found.update(equation.outputs)
        elif equation.primitive is not p.apply_each and not equation.programs:
            entangled.update(x for x in equation.outputs if users[x] == 1 and size_of(x) != 1)
    return found

"""Computes a cheap value a second time, rather than keep it through a long wait.

Most of a train step's memory is values that wait for the backward pass. Many are a few elementwise
ops away from another that waits too, as an activation is from its input.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from slope import primitives as p
from slope.backend import Atom, Equation, Program, Var, remove_dead_code
from slope_loops.access import bytes_of
from slope_loops.extents import typical
from slope_loops.fusion import Root, is_fusible
from slope_loops.policy import Policy


def _bytes(x: Atom) -> int:
    return typical(bytes_of(x))


def _due(program: Program, roots: Sequence[Root], policy: Policy) -> dict[Atom, int]:
    """The values to compute again, each with the number of the first root to use the new one."""
    clock = list(itertools.accumulate((r.heavy is p.dot_general for r in roots), initial=0))
    uses: defaultdict[Atom, list[int]] = defaultdict(list)
    for number, root in enumerate(roots):
        for x in (*root.reads, *root.equation.outputs):
            uses[x].append(number)
    plain = {
        root.equation.outputs[0]: root
        for root in roots
        if root.heavy is None and is_fusible(root.equation, policy)
    }
    lasting = {*program.inputs, *program.outputs}
    due: dict[Atom, int] = {}

    def recipe(x: Var, at: int) -> set[Var]:
        """The stored values to compute again for `x`; none if that costs too much."""
        again, operands, stack, cost = {x}, set[Var](), [x], 0
        while stack:
            root = plain[stack.pop()]
            cost += root.cost
            for y in root.reads.keys() - again:
                if _bytes(y) * policy.negligible_ratio <= _bytes(x):
                    continue
                if y in lasting or (
                    y not in due and clock[uses[y][-1]] >= clock[at] - policy.slack
                ):
                    operands.add(y)
                elif y in plain:
                    again.add(y)
                    stack.append(y)
                else:
                    return set()
            if cost > policy.cost_per_byte * x.dtype.itemsize or len(operands) > policy.most_reread:
                return set()
        return again

    for x in plain:
        if _bytes(x) >= policy.recomputed_bytes and x not in lasting and len(uses[x]) > 1:
            wait, at = max((clock[b] - clock[a], b) for a, b in itertools.pairwise(uses[x]))
            for y in recipe(x, at) if wait >= policy.long_wait else ():
                due[y] = min(at, due.get(y, at))
    return due


def with_recomputation(program: Program, roots: Sequence[Root], policy: Policy) -> Program:
    """The Program with late uses served by new computations, or itself if there are none."""
    due = _due(program, roots, policy)
    if not due:
        return program
    numbers = {root.equation.outputs: number for number, root in enumerate(roots)}
    stored = {x for root in roots for x in root.equation.outputs}
    makers: dict[Atom, Equation] = {x: eq for eq in program.equations for x in eq.outputs}
    for equation in program.equations:  # a fused value is due when one that it takes in is
        times = [due[x] for x in equation.inputs if x in due]
        if times and stored.isdisjoint(equation.outputs):
            due.update(dict.fromkeys(equation.outputs, min(times)))
    equations: list[Equation] = []
    renewed: dict[Atom, Atom] = {}

    def anew(x: Atom, now: int, inside: bool = False) -> Atom:
        """What stands for `x` from root `now` on, or `inside` a stored value that is redone."""
        late = due.get(x, now + 1) <= now
        if not late and not (
            inside
            and x in makers
            and _bytes(x) * policy.negligible_ratio >= policy.recomputed_bytes
        ):
            return x
        if x not in renewed:
            new = renewed[x] = Var(x.shape, x.dtype)
            if x in stored and not late:  # or the new kernel might join the one that made `x`
                equations.append(Equation(p.barrier, (x,), {}, (new,), makers[x].source))
            else:
                inputs = tuple([anew(y, now, inside or x in stored) for y in makers[x].inputs])
                equations.append(makers[x]._replace(inputs=inputs, outputs=(new,)))
        return renewed[x]

    for equation in program.equations:
        if (now := numbers.get(equation.outputs)) is not None:
            equation = equation._replace(inputs=tuple([anew(x, now) for x in equation.inputs]))
        equations.append(equation)
    return remove_dead_code(Program(program.inputs, equations, program.outputs))

"""Decides which arrays can safely be overwritten.

IREE writes an output into the buffer that it is told to, but does not order that write after the
reads of an input in the same buffer. So the data flow itself must put every read first. Where it
does not, the output gets a buffer from the pool, and the donated one goes back there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from slope import primitives as p
from slope.backend import Atom, Equation, Program, Var
from slope_iree._fusion import Loop, fuse


def last_readers(program: Program) -> set[Var]:
    """The results of the scatters that are the last to need their operand, or what it reshapes.

    Whatever else reads the operand must lead only into the scatter. IREE should see to that
    itself, but loses track of an array that has been reshaped.
    """
    equations, end = program.equations, len(program.equations)
    users: dict[Atom, list[int]] = defaultdict(list, {atom: [end] for atom in program.outputs})
    reshapes: dict[Atom, Atom] = {}
    for position, equation in enumerate(equations):
        for atom in equation.inputs:
            users[atom].append(position)
        if equation.primitive is p.reshape:
            reshapes[equation.outputs[0]] = equation.inputs[0]

    def ends_at(position: int) -> bool:
        operand, seen = equations[position].inputs[0], {position}
        pending = list(users[reshapes.get(operand, operand)])
        while pending:
            if (user := pending.pop()) > position:
                return False
            if user not in seen:
                seen.add(user)
                pending += [later for var in equations[user].outputs for later in users[var]]
        return True

    scatters = (i for i, equation in enumerate(equations) if equation.primitive is p.scatter)
    return {equations[i].outputs[0] for i in scatters if ends_at(i)}


def safe_donations(program: Program, donations: Mapping[int, int]) -> dict[int, int]:
    """Those of the donations that can be done in place."""
    if not donations:
        return {}
    last = last_readers(program)
    makers: dict[Atom, Equation] = {var: eq for eq in program.equations for var in eq.outputs}
    loops = {var: step for step in fuse(program) if isinstance(step, Loop) for var in step.outputs}
    readers: dict[Atom, list[Equation]] = defaultdict(list)
    for equation in program.equations:
        for atom in equation.inputs:
            readers[atom].append(equation)

    def reached(roots: Iterable[Atom], through: Callable[[Equation], bool]) -> set[Atom]:
        found, pending = set[Atom](), list(roots)
        while pending:
            if (atom := pending.pop()) not in found:
                found.add(atom)
                if atom in makers and through(makers[atom]):
                    pending += makers[atom].inputs
        return found

    def unshaped(atom: Atom) -> Atom:
        reshaped = atom in makers and makers[atom].primitive is p.reshape
        return makers[atom].inputs[0] if reshaped else atom

    def is_safe(old: Atom, new: Atom) -> bool:
        scatter = makers.get(unshaped(new))
        if scatter and scatter.primitive is p.scatter:
            return unshaped(scatter.inputs[0]) is old and scatter.outputs[0] in last
        if new not in loops:
            return False
        # Each element is read before it is written if the result depends on it. A product has a
        # kernel of its own, so one that the result depends on has finished.
        inside = {id(equation) for equation in loops[new].equations}
        own = reached([new], lambda equation: id(equation) in inside)
        outside = [equation for equation in readers[old] if id(equation) not in inside]
        if len(outside) < len(readers[old]) and old not in own:
            return False
        if any(equation.primitive is not p.dot_general for equation in outside):
            return False
        return not outside or {eq.outputs[0] for eq in outside} <= reached([new], lambda _: True)

    pairs = donations.items()
    return {i: o for i, o in pairs if is_safe(program.inputs[i], program.outputs[o])}

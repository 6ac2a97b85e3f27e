"""Decides which donated inputs can safely hold their output.

IREE writes an output into the buffer that it is told to, but does not order that write after the
reads of an input in the same buffer. So the data flow itself must put every read first. Where it
does not, the output gets a buffer from the pool, and the donated one goes back there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from slope import primitives as p
from slope.backend import Atom, Equation, Program
from slope_iree._fusion import Loop, fuse


def safe_donations(program: Program, donations: Mapping[int, int]) -> dict[int, int]:
    """Those of the donations that can be done in place."""
    if not donations:
        return {}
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
            # The old contents may be read only on the way to this scatter.
            bypassing = reached(program.outputs, lambda equation: equation is not scatter)
            return unshaped(scatter.inputs[0]) is old and old not in bypassing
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

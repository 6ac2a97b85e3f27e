"""Finds the updates that can be made in an operand's own memory, so that a loop copies nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from slope import primitives as p
from slope.backend import Atom, Var
from slope_loops.stages import Control, Fused, Stage


def homes(fused: Fused, writable: Iterable[Atom]) -> dict[Atom, Atom]:
    """For each value that can lie in the memory of one of the `writable` inputs, that input."""
    found: dict[Atom, Atom] = {x: x for x in writable}
    for number, step in enumerate(fused.steps):
        spent = [x for x in step.inputs if x in found and fused.last_uses[x] == number]
        if isinstance(step, Stage):
            nest = step.nests[0]
            one_point = all(loop.extent == 1 for loop in nest.loops)
            base = nest.update.base if nest.update else None
            if base in spent and (base not in nest.loads or one_point):
                found[step.outputs[0]] = found[base]
        elif isinstance(step, Control) and step.equation.primitive is p.cond:
            found.update((out, found[x]) for out, x in _passed_through(step, spent))
    return found


def writable_in(branch: Control, side: Fused, spent: list[Atom]) -> dict[Atom, Atom]:
    """The inputs of one side that it may write, each with its operand."""
    pairs = zip(side.program.inputs, branch.inputs[1:], strict=True)
    return {inner: x for inner, x in pairs if spent.count(x) == 1}


def _passed_through(branch: Control, spent: list[Atom]) -> Iterator[tuple[Var, Atom]]:
    """The results that lie in the same operand on both sides."""
    places = []
    for side in branch.bodies.values():
        operands = writable_in(branch, side, spent)
        inner = homes(side, operands)
        places.append([operands[inner[y]] if y in inner else None for y in side.program.outputs])
    taken = set[Atom]()
    for out, first, second in zip(branch.outputs, *places, strict=True):
        if first is not None and first is second and first not in taken:
            taken.add(first)
            yield out, first

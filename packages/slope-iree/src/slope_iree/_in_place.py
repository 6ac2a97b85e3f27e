"""Decides which arrays can safely be overwritten.

IREE writes an output into the buffer that it is told to, or into the operand that it is tied to,
but does not order that write after the other reads of that memory. So the data flow itself must put
every read first. Where it cannot, the output gets a buffer from the pool, and the donated one goes
back there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from slope import primitives as p
from slope.backend import Atom, Equation, Program, Var
from slope_iree._launches import MOST_ARRAYS, dispatch, grouped
from slope_loops.partition import Group

_MOST_AWAITED = 2  # for each donation
_SPARE_ARRAYS = 7  # that a launch can take beyond `MOST_ARRAYS` and its scratch


def is_scatter(equation: Equation) -> bool:
    """Whether its result takes over the memory of its first operand."""
    if equation.primitive is dispatch:
        return bool(equation.params["launch"].overwrites)
    return equation.primitive is p.scatter


def is_one_batch(program: Program) -> bool:
    """Whether it is all launches of Slope's own kernels, which IREE then submits together."""
    return all(eq.primitive is dispatch or "one_kernel" in eq.params for eq in program.equations)


def has_jumps(program: Program) -> bool:
    """Whether it has a branch, or a loop that is not one kernel."""
    return any(eq.programs and "one_kernel" not in eq.params for eq in program.equations)


class Reuse:
    """What may be overwritten in one Program."""

    def __init__(self, program: Program) -> None:
        self._program, self._equations = program, program.equations
        self._one_batch, self._has_jumps = is_one_batch(program), has_jumps(program)
        # The positions of the equations that read each value. An output is read after the last.
        self._users: dict[Atom, list[int]] = defaultdict(list)
        for position, atoms in enumerate([*(eq.inputs for eq in self._equations), program.outputs]):
            for atom in atoms:
                self._users[atom].append(position)
        self._positions: dict[Atom, int] = {
            var: i for i, equation in enumerate(program.equations) for var in equation.outputs
        }

    def _maker(self, atom: Atom) -> Equation | None:
        return self._equations[self._positions[atom]] if atom in self._positions else None

    def _unshaped(self, atom: Atom) -> Atom:
        maker = self._maker(atom)
        return maker.inputs[0] if maker and maker.primitive is p.reshape else atom

    @cached_property
    def _finished(self) -> list[int]:
        """For each equation, a bit for each launch that must have ended before it can begin."""
        masks: list[int] = []
        for equation in self._equations:
            mask = 0
            for i in {self._positions[x] for x in equation.inputs if x in self._positions}:
                mask |= masks[i] | (self._equations[i].primitive is dispatch) << i
            masks.append(mask)
        return masks

    def _unfinished(self, atom: Atom, position: int) -> list[int]:
        """The other readers of a value that need not have ended when this launch begins."""
        finished = self._finished[position]
        return [i for i in self._users[atom] if i != position and not finished >> i & 1]

    def awaited(self, old: Atom, new: Atom) -> list[Var]:
        """Results that the launch which replaces `old` must take, only so that it comes later."""
        readers = self._unfinished(old, self._positions[new])
        return [self._equations[i].outputs[0] for i in readers]

    def is_last_reader(self, scatter: Equation) -> bool:
        """Whether a scatter is the last to need its operand, or what that reshapes.

        IREE should see to that itself, but loses track of an array that has been reshaped.
        """
        operand, position = scatter.inputs[0], self._positions[scatter.outputs[0]]
        if scatter.primitive is dispatch:
            return operand not in scatter.inputs[1:] and not self._unfinished(operand, position)
        # IREE may delay the ops that it fuses, so the other readers must lead only here.
        seen, pending = {position}, list(self._users[self._unshaped(operand)])
        while pending:
            if (user := pending.pop()) > position:
                return False
            if user not in seen:
                seen.add(user)
                pending += [i for var in self._equations[user].outputs for i in self._users[var]]
        return True

    def _origin(self, atom: Atom) -> Atom:
        """The value whose memory this one takes over, by way of reshapes and scatters."""
        while (maker := self._maker(atom)) and (
            maker.primitive is p.reshape or (is_scatter(maker) and self.is_last_reader(maker))
        ):
            atom = maker.inputs[0]
        return atom

    def writable_carries(self, carry: Sequence[Var]) -> set[Var]:
        """Those that a loop's body scatters into and passes on, and that nothing else holds."""
        outputs = self._program.outputs
        passed_on = zip(carry, outputs, strict=False) if self._one_batch else ()
        own = ((old, new) for old, new in passed_on if new is not old and outputs.count(new) == 1)
        return {old for old, new in own if self._origin(new) is old}

    def safe_donations(self, donations: Mapping[int, int]) -> dict[int, int]:
        """Those of the donations that can be done in place."""
        inputs, outputs = self._program.inputs, self._program.outputs
        return {i: o for i, o in donations.items() if self._can_replace(inputs[i], outputs[o])}

    def _can_replace(self, old: Var, new: Atom) -> bool:
        maker = self._maker(self._unshaped(new))
        if maker and is_scatter(maker):
            return self._origin(new) is old
        if self._has_jumps:  # IREE would copy `old` first, and that costs more than a new buffer
            return False
        if new in self._loops:
            return self._loop_can_replace(old, new)
        maker = self._maker(new)
        if maker is None or maker.primitive is not dispatch:
            return False
        launch = maker.params["launch"]
        read = [inner for inner, x in zip(launch.inputs, maker.inputs, strict=True) if x is old]
        alone = not read or (len(read) == 1 and launch.can_replace(read, new))
        others = self._unfinished(old, position := self._positions[new])
        earlier = all(i < position and self._equations[i].primitive is dispatch for i in others)
        taken = len(maker.inputs + maker.outputs) + len(self._program.symbols)
        room = max(MOST_ARRAYS + _SPARE_ARRAYS - taken, 0) // len(maker.outputs)
        return alone and earlier and len(others) <= min(room, _MOST_AWAITED)

    @cached_property
    def _loops(self) -> dict[Atom, Group]:
        steps = grouped(self._program)
        return {var: step for step in steps if isinstance(step, Group) for var in step.outputs}

    def _reached(self, roots: Iterable[Atom], through: Callable[[Equation], bool]) -> set[Atom]:
        found, pending = set[Atom](), list(roots)
        while pending:
            if (atom := pending.pop()) not in found:
                found.add(atom)
                if (maker := self._maker(atom)) and through(maker):
                    pending += maker.inputs
        return found

    def _loop_can_replace(self, old: Var, new: Atom) -> bool:
        # Each element is read before it is written if the result depends on it. A product has a
        # kernel of its own, so one that the result depends on has finished.
        inside = {id(equation) for equation in self._loops[new].equations}
        readers = [self._equations[i] for i in self._users[old]]
        outside = [equation for equation in readers if id(equation) not in inside]
        own = self._reached([new], lambda equation: id(equation) in inside)
        if len(outside) < len(readers) and old not in own:
            return False
        if any(equation.primitive is not p.dot_general for equation in outside):
            return False
        products = {equation.outputs[0] for equation in outside}
        return not outside or products <= self._reached([new], lambda _: True)

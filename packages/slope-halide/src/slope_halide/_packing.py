"""Packs weights once for as long as calls keep passing the same ones.

A value never changes, so the same Buffer means the same weights, whether the function closed over
them or takes them as an argument.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Atom, Buffer, Program, Value, Values, is_static, remove_dead_code
from slope_loops.rewrites.packing import packed


class Split(NamedTuple):
    """`rest` takes the original inputs, and then what `packing` makes of those at `positions`."""

    packing: Program
    positions: list[int]
    rest: Program


def split(program: Program, donated: Collection[int]) -> Split | None:
    """Take out the packing of inputs that outlive the call, if there is any."""
    lasting = ((i, x) for i, x in enumerate(program.inputs) if i not in donated)
    origins: dict[Atom, int] = {x: i for i, x in lasting if is_static(x.shape)}
    moves, found = [], {}
    for equation in program.equations:
        only_moves = equation.primitive.traits.view or equation.primitive in (p.pad, p.cast)
        if only_moves and equation.inputs[0] in origins and not Program([], [equation], []).sizes:
            origins[equation.outputs[0]] = origins[equation.inputs[0]]
            moves.append(equation)
        elif equation.primitive is packed and equation.inputs[0] in origins:
            found[equation.outputs[0]] = equation.inputs[0]
    found = {out: x for out, x in found.items() if x is not program.inputs[origins[x]]}
    if not found:
        return None
    positions = sorted({origins[x] for x in found.values()})
    packing = Program([program.inputs[i] for i in positions], moves, found.values())
    others = [eq for eq in program.equations if found.keys().isdisjoint(eq.outputs)]
    rest = Program([*program.inputs, *found], others, program.outputs)
    return Split(remove_dead_code(packing), positions, remove_dead_code(rest))


class Packed:
    """The results of a `Split`'s packing for the latest weights. They go when the weights do."""

    def __init__(self, parts: Split) -> None:
        self._positions, self._outputs = parts.positions, parts.packing.outputs
        self._latest: list[tuple[list[weakref.ref[Value]], list[Value]]] = []

    def after(self, args: Values, pack: Callable[[Values], Sequence[Any]]) -> Values:
        """The inputs of the rest of the Program."""
        weights, latest = [args[i] for i in self._positions], self._latest
        for seen, results in latest[:]:
            if all(old() is new for old, new in zip(seen, weights, strict=True)):
                return [*args, *results]
        latest.clear()  # so that the new results can have the memory of the old
        pairs = zip(self._outputs, pack(weights), strict=True)
        results = [Buffer(x.shape, x.dtype, storage) for x, storage in pairs]
        if all(type(x) is Buffer for x in weights):
            latest[:] = [([weakref.ref(x, lambda _: latest.clear()) for x in weights], results)]
        return [*args, *results]

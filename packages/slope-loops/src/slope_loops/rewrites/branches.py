"""A brief `cond` as selects. Doing both sides is quicker than guessing wrongly which is taken."""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import Atom, Equation, Params, Primitive, Program, Values, is_static
from slope_loops.access import is_elementwise, is_reduction, size_of
from slope_loops.policy import Policy

_MOST_WORK = 48  # instructions on both sides together
_MOST_CHOSEN = 4  # elements of a result, or of what is written into one


def _is_tiny(x: Atom) -> bool:
    return is_static(x.shape) and 0 < size_of(x) <= _MOST_CHOSEN


def _writes(side: Program, other: Program) -> dict[int, Equation]:
    """By result: an assignment into an operand that the other side returns as it is."""
    read = {x for equation in side.equations for x in equation.inputs}
    makers: dict[Atom, Equation] = {x: eq for eq in side.equations for x in eq.outputs}
    same = dict[Atom, Atom](zip(side.inputs, other.inputs, strict=True))
    return {
        i: write
        for i, (out, kept) in enumerate(zip(side.outputs, other.outputs, strict=True))
        if (write := makers.get(out))
        and write.primitive is p.scatter
        and write.params["mode"] == "set"
        and same.get(write.inputs[0]) is kept
        and _is_tiny(write.inputs[1])
        and is_static(out.shape)
        and out not in read
        and side.outputs.count(out) == 1
    }


def _is_harmless(equation: Equation) -> bool:
    primitive = equation.primitive
    plain = is_elementwise(primitive) or primitive.traits.view or primitive is p.gather
    plain = plain or (is_reduction(primitive) and _is_tiny(equation.inputs[0]))
    filled = all(is_static(x.shape) and 0 not in x.shape for x in equation.inputs)
    return plain and filled and not primitive.lowerings and _is_tiny(equation.outputs[0])


def as_selects(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """The side that is not taken writes an element's old value back."""
    if primitive is not p.cond:
        return None
    sides = params["if_true"], params["if_false"]
    writes = _writes(*sides), _writes(*sides[::-1])
    written = [id(write) for each in writes for write in each.values()]
    rest = [[eq for eq in side.equations if id(eq) not in written] for side in sides]
    chosen = [i for i in range(len(sides[0].outputs)) if not any(i in each for each in writes)]
    if not all(map(_is_harmless, rest[0] + rest[1])):
        return None
    work = sum(eq.primitive.traits.cost * size_of(eq.outputs[0]) for eq in rest[0] + rest[1])
    if work > _MOST_WORK or not all(_is_tiny(sides[0].outputs[i]) for i in chosen):
        return None

    found = []
    for side, equations, each in zip(sides, rest, writes, strict=True):
        wanted = [side.outputs[i] for i in chosen] + [x for w in each.values() for x in w.inputs]
        found.append(iter(Program(side.inputs, equations, wanted).evaluate(args[1:])))
    results = {i: p.select(args[0], next(found[0]), next(found[1])) for i in chosen}
    for taken, values, each in zip((args[0], ~args[0]), found, writes, strict=True):
        for i, write in each.items():
            x, new, *at = (next(values) for _ in write.inputs)
            new = p.select(taken, new, p.gather(x, *at, axes=write.params["axes"]))
            results[i] = p.scatter(x, new, *at, **write.params)
    return [results[i] for i in sorted(results)]

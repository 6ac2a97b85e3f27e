"""The passes that take a traced Program to the form that a backend is promised."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from slope._backends.protocol import Backend
from slope._base.dispatch import Params, Primitive, Values
from slope._base.values import Literal, TensorSpec, Value
from slope._control.status import with_status
from slope._primitives.elementwise import eq, select
from slope._primitives.markers import check
from slope._program.checker import check_program
from slope._program.ir import Atom, Program
from slope._program.passes import rewrite, simplify, tidy
from slope._program.staging import specs_of, stage_closed


class Prepared(NamedTuple):
    """A Program for a backend, and how its results map back to those of the original."""

    program: Program
    results: tuple[Atom, ...]  # an input, a literal or an output of `program`
    status: tuple[Atom, ...]  # likewise, or empty if the backend raises for itself
    checks: list[Params]
    donations: dict[int, int]


def prepare(program: Program, backend: Backend, donated: Collection[int] = ()) -> Prepared:
    """Inline, simplify, lower to the backend's primitives, and pair donated inputs with outputs."""
    count = len(program.outputs)
    program = tidy(simplify(program))
    pairs = _pair(program, donated)
    checks: list[Params] = []
    if program.effectful and (pairs or not backend.supports(check)):
        program, checks = with_status(program)
        program = _restoring(program, pairs) if pairs and checks else program

    def lower(primitive: Primitive, args: Values, params: Params) -> Any:
        result = primitive.simplify(args, params)
        if result is None:
            result = backend.rewrite(primitive, args, params)
        if result is None and not (
            backend.name in primitive.lowerings or backend.supports(primitive)
        ):
            if primitive.decompose is None:
                raise primitive.unsupported(backend.name)
            result = primitive.decompose(*args, **params)
        return result

    program = tidy(rewrite(program, lower))
    computed = list(dict.fromkeys(_computed(program).values()))
    donations = {}
    for position, output in pairs.items():
        atom = program.outputs[output]
        if atom in computed and computed.index(atom) not in donations.values():
            donations[position] = computed.index(atom)
    final = Program(program.inputs, program.equations, computed)
    check_program(final)
    status = program.outputs[count:] if checks else ()
    return Prepared(final, program.outputs[:count], status, checks, donations)


def _computed(program: Program) -> dict[int, Atom]:
    """The outputs that are neither inputs nor literals, by position."""
    inputs = set(program.inputs)
    outputs = enumerate(program.outputs)
    return {i: a for i, a in outputs if not isinstance(a, Literal) and a not in inputs}


def _pair(program: Program, donated: Collection[int]) -> dict[int, int]:
    """Give each donated input the first free output of its type, unless it is itself returned."""
    free: dict[TensorSpec, dict[Atom, int]] = {}
    for position, atom in _computed(program).items():
        free.setdefault(atom.spec, {}).setdefault(atom, position)
    pairs, returned = {}, set(program.outputs)
    for position in sorted(donated):
        var = program.inputs[position]
        if var not in returned and (outputs := free.get(var.spec)):
            pairs[position] = outputs.pop(next(iter(outputs)))
    return pairs


def _restoring(program: Program, pairs: dict[int, int]) -> Program:
    """Make a failed call write the donated values back, so that the caller loses nothing."""

    def fn(*args: Value) -> Values:
        outs = program.evaluate(args)
        passed = eq(outs[-2], 0)
        for position, output in pairs.items():
            outs[output] = select(passed, outs[output], args[position])
        return outs

    return stage_closed(fn, specs_of(program.inputs))

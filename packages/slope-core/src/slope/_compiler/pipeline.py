"""The passes that take a traced Program to the form that a backend is promised."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from slope._backends.protocol import Backend
from slope._base import dtypes
from slope._base.dispatch import Params, Primitive, Values
from slope._base.sizes import Shape, is_static, numel
from slope._base.values import Literal, TensorSpec, Value
from slope._compiler.images import note_images
from slope._compiler.outlining import Outliner
from slope._compiler.pairing import JOINS, Paired, decomposed, on_parts, touches_complex, with_pairs
from slope._compiler.status import with_status
from slope._compiler.transcript import Transcript
from slope._control.printing import show
from slope._primitives.elementwise import eq, real, select
from slope._primitives.indexing import gather, scatter
from slope._primitives.markers import check
from slope._primitives.products import Product
from slope._primitives.shape import broadcast
from slope._program.checker import check_program
from slope._program.ir import Atom, Equation, Program
from slope._program.passes import needed_for, rewrite, simplify, tidy
from slope._program.staging import specs_of, stage_closed

_LARGE = 1 << 14  # elements


class Prepared(NamedTuple):
    """A Program for a backend, and how its results map back to those of the original."""

    program: Program
    results: tuple[Atom, ...]  # an input, a literal or an output of `program`
    status: tuple[Atom, ...]  # likewise, or empty if the backend raises for itself
    checks: list[Params]
    donations: dict[int, int]
    zeros: dict[int, Shape]  # the results that stand for arrays of this shape
    paired: Paired | None  # the complex inputs and results, if `program` has them as pairs
    transcript: Transcript | None  # if it prints, which adds to the results


def prepare(
    program: Program, backend: Backend, donated: Collection[int] = (), lazy_zeros: bool = False
) -> Prepared:
    """Inline, simplify, lower to the backend's primitives, and pair donated inputs with outputs.

    With `lazy_zeros`, a large result that is all zeros is left to the caller, who needs no memory
    for it. The gradient of a frozen weight is one.
    """
    transcript = None
    if show in program.primitives:
        transcript = Transcript(program := simplify(program))
        program = transcript.added_to(program)
    count, in_pairs = len(program.outputs), not backend.supports(real)
    paired = Paired.of(program) if in_pairs else None
    if paired:
        program, donated = with_pairs(program), set(donated) - paired.inputs
    program = tidy(simplify(program))
    pairs, zeros = _pair(program, donated), dict[int, Shape]()
    if lazy_zeros:
        program, zeros = _without_zeros(program, pairs.values())
    checks: list[Params] = []
    if program.effectful and (pairs or transcript or not backend.supports(check)):
        program, checks = with_status(program)
        program = _restoring(program, pairs) if pairs and checks else program

    def lower(primitive: Primitive, args: Values, params: Params, whole: bool = False) -> Any:
        if in_pairs and touches_complex(primitive, args, params):
            if primitive in JOINS:  # its users take it apart, and then it is dead
                return None
            if (result := on_parts(primitive, args, params)) is not None:
                return result
            offered = primitive.traits.library and backend.rewrite(primitive, args, params)
            return offered or decomposed(primitive, args, params, backend.name)
        if (result := primitive.simplify(args, params)) is not None:
            return result
        if (
            isinstance(primitive, Product)
            and "accumulator" in params
            and not backend.supports_operands(primitive, args, params)
        ):
            return primitive.widened(args, params)
        if (result := backend.rewrite(primitive, args, params)) is not None:
            return result
        lowered = backend.name in primitive.lowerings
        if lowered or backend.supports_operands(primitive, args, params):
            return None
        if primitive.decompose is None:
            raise primitive.unsupported(backend.name)
        kept = outline(primitive, args, params) if whole else None
        return kept or primitive.decompose(*args, **params)

    note_images(program)
    outline = Outliner(program, lower)
    program = tidy(rewrite(program, partial(lower, whole=backend.keeps_functions)))
    computed = list(dict.fromkeys(_computed(program).values()))
    donations: dict[int, int] = {}
    for position, output in pairs.items():
        atom = program.outputs[output]
        if atom in computed and computed.index(atom) not in donations.values():
            donations[position] = computed.index(atom)
    final = Program(program.inputs, program.equations, computed)
    check_program(final)
    status = program.outputs[count:] if checks else ()
    results = program.outputs[:count]
    return Prepared(final, results, status, checks, donations, zeros, paired, transcript)


def is_large(x: Atom) -> bool:
    """Whether it is worth a little time in each call to keep it out of memory."""
    return is_static(x.shape) and numel(x.shape) >= _LARGE


def _without_zeros(program: Program, kept: Collection[int]) -> tuple[Program, dict[int, Shape]]:
    fills: dict[Atom, Atom] = {
        eq.outputs[0]: eq.inputs[0]
        for eq in program.equations
        if eq.primitive is broadcast and getattr(eq.inputs[0], "number", None) == 0
    }
    outputs = list(program.outputs)
    found = [i for i, x in enumerate(outputs) if x in fills and is_large(x) and i not in kept]
    zeros = {i: outputs[i].shape for i in found}
    outputs = [fills[x] if i in zeros else x for i, x in enumerate(outputs)]
    return tidy(Program(program.inputs, program.equations, outputs)) if zeros else program, zeros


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
    """Make a failed call write the donated values back, so that the caller loses nothing.

    An assignment into a donated input is made to rewrite the old elements, if the status can be
    known before it. That spares a pass over an array of which it changes little, such as a cache.
    """
    status = program.outputs[-2]
    early = {var for equation in needed_for(program, [status]) for var in equation.outputs}
    first = [equation for equation in program.equations if not early.isdisjoint(equation.outputs)]
    rest = [equation for equation in program.equations if early.isdisjoint(equation.outputs)]
    homes = {program.outputs[o]: program.inputs[i] for i, o in pairs.items()}
    writes = {
        equation.outputs[0]
        for equation in rest
        if equation.primitive is scatter
        and equation.params["mode"] == "set"
        and homes.get(equation.outputs[0]) is equation.inputs[0]
    }

    def fn(*args: Value) -> Values:
        passed: Value = Literal(True, dtypes.bool_)

        def apply(equation: Equation, values: list[Value]) -> Any:
            nonlocal passed
            if not writes.isdisjoint(equation.outputs):
                old = gather(values[0], *values[2:], axes=equation.params["axes"])
                values[1] = select(passed, values[1], old)
            result = equation.primitive.bind(values, equation.params)
            if status in equation.outputs:
                results = result if equation.primitive.multiple else [result]
                passed = eq(results[equation.outputs.index(status)], 0)
            return result

        outs = Program(program.inputs, first + rest, program.outputs).evaluate(args, apply)
        for position, output in pairs.items():
            if program.outputs[output] not in writes:
                outs[output] = select(passed, outs[output], args[position])
        return outs

    return stage_closed(fn, specs_of(program.inputs))

"""From a Program to an MLIR module.

StableHLO says what it can say for both static and dynamic shapes. Fused loops, packed products,
windows and control flow are in the dialects that IREE lowers StableHLO to: linalg, tensor and cf.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Atom, Equation, Literal, Program
from slope_iree import _arrays, _control, _scalars
from slope_iree._arrays import array_op
from slope_iree._builder import Builder, Operand, names, types
from slope_iree._fusion import Loop, fuse
from slope_iree._in_place import last_readers, safe_donations
from slope_iree._loops import Scope, hidden

_VIEWS = (p.broadcast, p.iota, p.size_of)
_LOOPS = (p.scan, p.while_loop)
SUPPORTED = {*_scalars.SUPPORTED, *_arrays.SUPPORTED, *_VIEWS, *_LOOPS, p.gather, p.barrier, p.cond}


class Source(NamedTuple):
    """A module. Its text is empty if every result is."""

    text: str
    in_place: dict[int, int]  # the donations that it carries out


class _Module(NamedTuple):
    """What the Programs of one module share."""

    builder: Builder
    cpu: bool
    cautious: bool


def filled(items: Iterable[Any]) -> list[Any]:
    """Those with elements. Empty arrays never reach IREE."""
    return [item for item in items if 0 not in item.shape]


def _roots(program: Program) -> dict[Atom, Atom]:
    """For each result of a reshape or a scatter, the variable whose memory it can take over."""
    roots: dict[Atom, Atom] = {}
    for equation in program.equations:
        if equation.primitive in (p.reshape, p.scatter):
            roots[equation.outputs[0]] = roots.get(equation.inputs[0], equation.inputs[0])
    return roots


class _Body:
    """Writes the equations of one Program.

    IREE lets a scatter overwrite what is only a view of the caller's input. So a scatter works on
    a copy, unless its operand is known to be `writable` and nothing needs it afterwards.
    The outputs in `in_place` replace an input.
    """

    def __init__(
        self,
        module: _Module,
        program: Program,
        args: Iterable[Operand],
        writable: Set[Atom] = frozenset(),
        in_place: Set[Atom] = frozenset(),
    ) -> None:
        self._module, self._b, self._cautious = module, module.builder, module.cautious
        self._scope = Scope(module.builder)
        self._writable, self._last = set(writable), last_readers(program)
        self._scope.define(filled(program.inputs), args)
        for step in fuse(program):
            if isinstance(step, Loop):
                # IREE's fusion goes wrong on loops with several results, and a producer that it
                # fused into a loop might read what the loop overwrites.
                alone = len(step.outputs) > 1 or not in_place.isdisjoint(step.outputs)
                self._scope.define(step.outputs, self._scope.loop(step, alone or self._cautious))
            elif filled(step.outputs) and step.primitive in _VIEWS:
                self._scope.define_view(step)
                if step.inputs and isinstance(step.inputs[0], Literal):
                    self._writable.update(step.outputs)
            elif filled(step.outputs):
                self._scope.define(filled(step.outputs), self._equation(step))
        self.results = self._operands(program.outputs)

    def _operands(self, atoms: Sequence[Atom]) -> list[Operand]:
        return list(map(self._scope.operand, filled(atoms)))

    def _equation(self, equation: Equation) -> list[Operand]:
        b, primitive, params = self._b, equation.primitive, equation.params
        if primitive is p.gather:
            table = self._scope.operand(equation.inputs[0])
            return self._scope.loop(Loop([equation], [*equation.outputs]), self._cautious, table)
        if primitive in _LOOPS:
            return self._loop(equation)
        args = self._operands(equation.inputs)
        if "iree" in primitive.lowerings:
            text = primitive.lowerings["iree"](*args, result=types(equation.outputs), **params)
            return b.results(text, equation.outputs)
        if primitive is p.barrier:
            return [hidden(b, x) for x in args]
        if primitive is p.cond:

            def side(name: str) -> list[Operand]:
                return _Body(self._module, params[name], args[1:]).results

            return _control.cond(b, args[0], side, filled(equation.outputs))
        if primitive is p.scatter:
            direct = equation.inputs[0] in self._writable and equation.outputs[0] in self._last
            # Written in place, it is the updates that are copied, as they may view the operand.
            copied = 1 if direct else 0
            args[copied] = hidden(b, args[copied])
        if primitive is p.scatter or (
            primitive is p.reshape and equation.inputs[0] in self._writable
        ):
            self._writable.update(equation.outputs)
        out = array_op(b, equation, self._module.cpu, *args)
        return [hidden(b, out) if self._cautious and primitive is not p.scatter else out]

    def _loop(self, equation: Equation) -> list[Operand]:
        b, params, body = self._b, equation.params, equation.params["body"]
        consts, init, xs = map(self._operands, p.sections(equation.inputs, params))
        # A carry that each step scatters into, and passes on, is copied once and then writable.
        roots, carry = _roots(body), p.sections(body.inputs, params)[1]
        passed_on = zip(carry, body.outputs, strict=False)
        writable = {old for old, new in passed_on if new in roots and roots[new] is old}
        pairs = zip(init, filled(carry), strict=True)
        init = [hidden(b, x) if var in writable else x for x, var in pairs]

        def step(args: list[Operand]) -> list[Operand]:
            return _Body(self._module, body, consts + args, writable).results

        if equation.primitive is p.while_loop:
            return _control.while_loop(b, step, init)
        return _control.scan(b, step, init, xs, filled(equation.outputs)[len(init) :], params)


def emit(
    program: Program,
    donations: Mapping[int, int],
    cpu: bool = True,
    returned: bool = False,
    cautious: bool = False,
) -> Source:
    """A module whose `main` takes the inputs and then a buffer for each output but the donated.

    With `returned`, IREE allocates those outputs instead. With `cautious`, it is left next to
    nothing to fuse.
    """
    b, outputs = Builder(), filled(program.outputs)
    if not outputs:
        return Source("", {})
    in_place = safe_donations(program, donations)
    inputs = {var: Operand(b.fresh(), var.shape, var.dtype) for var in filled(program.inputs)}
    homes = {program.inputs[i]: program.outputs[o] for i, o in in_place.items()}

    def holds(output: Atom | None) -> str:
        return "" if output is None else f" {{iree.abi.output = {outputs.index(output)} : index}}"

    parameters = [f"{x.name}: {x.type}{holds(homes.get(var))}" for var, x in inputs.items()]
    if not returned:
        others = (var for var in outputs if var not in homes.values())
        parameters += [f"{b.fresh()}: !hal.buffer{holds(var)}" for var in others]
    for name, (position, axis) in program.symbols.items():
        x = inputs[program.inputs[position]]
        b.symbols[name] = b.let(f"tensor.dim {x.name}, {b.index(axis)} : {x.type}")
    module = _Module(b, cpu, cautious)
    results = _Body(module, program, inputs.values(), set(homes), set(homes.values())).results
    b.write(f"return {names(results)} : {types(results)}")
    header = "func.func @main(\n    " + ",\n    ".join(parameters) + f"\n) -> ({types(results)}) {{"
    return Source("\n".join([header, *b.lines, "}", ""]), in_place)

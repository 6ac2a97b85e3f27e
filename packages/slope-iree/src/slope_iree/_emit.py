"""From a Program to an MLIR module.

On a CPU, nearly all equations become launches of Slope's own kernels. The rest, and all on a GPU,
are left to IREE's schedules. StableHLO says what it can. Fused loops, windows and control flow are
in the dialects that IREE lowers StableHLO to.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Atom, Equation, Kernel, Literal, Program, Var, is_static
from slope_iree import _arrays, _control, _scalars
from slope_iree._arrays import array_op
from slope_iree._builder import Builder, Operand, names, types
from slope_iree._cpu import Tuning
from slope_iree._cpu.executable import Executable
from slope_iree._drivers import may_run_long
from slope_iree._in_place import Reuse, has_jumps, is_one_batch, is_scatter
from slope_iree._launches import dispatch, grouped, into_kernels
from slope_iree._loops import Scope, hidden
from slope_iree._timing import ONE_AT_A_TIME, Timer, clock_of
from slope_loops.partition import Group
from slope_loops.rewrites import BARRIERS

_VIEWS = (p.broadcast, p.iota, p.size_of)
_LOOPS = (p.scan, p.while_loop)
SUPPORTED = {
    *(*_scalars.SUPPORTED, *_arrays.SUPPORTED, *_VIEWS, *_LOOPS),
    *(p.gather, p.cond, *BARRIERS),
}


class Source(NamedTuple):
    """A module. Its text is empty if every result is."""

    text: str
    in_place: dict[int, int]  # the donations that it carries out
    takes_scratch: bool = False  # whether `main` ends with a buffer for its temporaries
    clock: Var | None = None  # the last result of a timed module
    kernels: Sequence[Kernel] = ()  # that have a row each in the clock
    can_stop: bool = False  # whether it has the function `set_stop`


class _Module(NamedTuple):
    """What the Programs of one module share."""

    builder: Builder
    executable: Executable
    cautious: bool
    timer: Timer | None

    def clock(self) -> list[Operand]:
        """The clock of a timed module, which branches and loops pass along with their values."""
        return [self.timer.clock] if self.timer else []

    def resume(self, values: list[Operand], position: int) -> list[Operand]:
        """The values that a block takes, without the clock, which lies at `position`."""
        if self.timer:
            self.timer.clock = values.pop(position)
        return values


def filled(items: Iterable[Any]) -> list[Any]:
    """Those with elements. Empty arrays never reach IREE."""
    return [item for item in items if 0 not in item.shape]


class _Body:
    """Writes the equations of one Program.

    IREE lets a scatter overwrite what is only a view of the caller's input. So a scatter works on
    a copy, unless its operand is known to be `writable` and nothing needs it afterwards.
    `replaces` has the input that each of some outputs overwrites.
    """

    def __init__(
        self,
        module: _Module,
        program: Program,
        args: Iterable[Operand],
        writable: Set[Atom] = frozenset(),
        replaces: Mapping[Atom, Atom] | None = None,
    ) -> None:
        self._module, self._b, self._cautious = module, module.builder, module.cautious
        self._scope, self._reuse = Scope(module.builder), Reuse(program)
        self._writable, self._replaces = set(writable), replaces or {}
        self._scope.define(filled(program.inputs), args)
        for step in grouped(program):
            if isinstance(step, Equation) and step.primitive in _VIEWS:
                self._view(step)
            elif outputs := filled(step.outputs):
                results = self._fused(step) if isinstance(step, Group) else self._equation(step)
                self._scope.define(outputs, results)
                if module.timer:
                    module.timer.after(step, results[0], module.executable.latest)
        self.results = self._passed(program.outputs)

    def _operands(self, atoms: Sequence[Atom]) -> list[Operand]:
        return list(map(self._scope.operand, filled(atoms)))

    def _passed(self, atoms: Sequence[Atom]) -> list[Operand]:
        return list(map(self._scope.passed, filled(atoms)))

    def _view(self, equation: Equation) -> None:
        if filled(equation.outputs):
            self._scope.define_view(equation)
            if equation.inputs and isinstance(equation.inputs[0], Literal):
                self._writable.update(equation.outputs)

    def _fused(self, loop: Group) -> list[Operand]:
        # IREE's fusion goes wrong on loops with several results, and a producer that it fused into
        # a loop might read what the loop overwrites.
        alone = len(loop.outputs) > 1 or loop.outputs[0] in self._replaces
        return self._scope.loop(loop, alone or self._cautious)

    def _equation(self, equation: Equation) -> list[Operand]:
        b, primitive, params = self._b, equation.primitive, equation.params
        if primitive is p.gather:
            table = self._scope.operand(equation.inputs[0])
            return self._scope.loop(Group([equation], [*equation.outputs]), self._cautious, table)
        if primitive in _LOOPS:
            return self._loop(equation)
        if primitive is p.cond:
            return self._cond(equation, self._passed(equation.inputs))
        args = self._operands(equation.inputs)
        if "iree" in primitive.lowerings:
            text = primitive.lowerings["iree"](*args, result=types(equation.outputs), **params)
            return b.results(text, equation.outputs)
        if primitive in BARRIERS:
            return [hidden(b, x) for x in args]
        if is_scatter(equation):
            if equation.inputs[0] not in self._writable or not self._reuse.is_last_reader(equation):
                args[0] = hidden(b, args[0])
            elif primitive is p.scatter:  # the updates may be a view of the operand
                args[1] = hidden(b, args[1])
        if primitive in (p.scatter, dispatch) or (
            primitive is p.reshape and equation.inputs[0] in self._writable
        ):
            self._writable.update(equation.outputs)
        if primitive is dispatch:
            pairs = [
                (self._replaces[new], new) for new in equation.outputs if new in self._replaces
            ]
            awaited = self._operands([x for pair in pairs for x in self._reuse.awaited(*pair)])
            return self._module.executable.kernel(equation, args, self._replaces, awaited)
        out = array_op(b, equation, *args)
        return [hidden(b, out) if self._cautious and primitive is not p.scatter else out]

    def _cond(self, equation: Equation, args: list[Operand]) -> list[Operand]:
        module, clock = self._module, self._module.clock()

        def side(name: str) -> list[Operand]:
            body = _Body(module, equation.params[name], module.resume(args[1:] + clock, -1))
            return body.results + module.clock()

        results = _control.cond(self._b, args[0], side, filled(equation.outputs) + clock)
        return module.resume(results, -1)

    def _loop(self, equation: Equation) -> list[Operand]:
        b, params, body = self._b, equation.params, equation.params["body"]
        if "one_kernel" in params:
            return self._module.executable.loop(equation, self._operands(equation.inputs))
        consts, init, xs = map(self._passed, p.sections(equation.inputs, params))
        carry = p.sections(body.inputs, params)[1]
        writable = Reuse(body).writable_carries(carry)  # these are copied once, before the loop
        pairs = zip(init, filled(carry), strict=True)
        init = [hidden(b, x) if var in writable else x for x, var in pairs]
        module, count = self._module, len(init)

        def step(args: list[Operand]) -> list[Operand]:
            results = _Body(module, body, consts + module.resume(args[:], count), writable).results
            return results[:count] + module.clock() + results[count:]

        if equation.primitive is p.while_loop:
            results = _control.while_loop(b, step, init + module.clock())
        else:
            stacks = filled(equation.outputs)[count:]
            results = _control.scan(b, step, init + module.clock(), xs, stacks, params)
        return module.resume(results, count)


def emit(
    program: Program,
    donations: Mapping[int, int],
    tuning: Tuning | None,
    returned: bool = False,
    cautious: bool = False,
    timed: bool = False,
) -> Source:
    """A module whose `main` takes the inputs and then a buffer for each output but the donated.

    A GPU has no `tuning`. With `returned`, IREE allocates those outputs instead. With `cautious`,
    it is left next to nothing to fuse. With `timed`, the module has one more result, its clock.
    """
    cpu = tuning is not None
    b, outputs = Builder(cpu), filled(program.outputs)
    if not outputs:
        return Source("", {})
    program = into_kernels(program, tuning.policy) if tuning else program
    jumps = has_jumps(program)
    donations = {} if jumps and not cpu else donations  # see `Module._fetch_strays`
    in_place, clock = Reuse(program).safe_donations(donations), clock_of(program) if timed else None
    inputs = {var: Operand(b.fresh(), var.shape, var.dtype) for var in filled(program.inputs)}
    outputs += [clock] if clock else []
    homes: dict[Atom, Atom] = {program.outputs[o]: program.inputs[i] for i, o in in_place.items()}
    holds = {var: f" {{iree.abi.output = {i} : index}}" for i, var in enumerate(outputs)}
    if not jumps:  # else the scatters that are left find their operand's memory unaided
        # So do those with dynamic sizes. Told where they go, IREE would copy them onto themselves.
        holds |= {old: holds[new] for new, old in homes.items() if is_static(old.shape)}
    parameters = [f"{x.name}: {x.type}{holds.get(var, '')}" for var, x in inputs.items()]
    if not returned:
        parameters += [f"{b.fresh()}: !hal.buffer{holds[x]}" for x in outputs if x not in homes]
    b.can_stop = may_run_long(program)
    b.measure(inputs.values())
    module = _Module(
        b, Executable(b, tuning), cautious, timer := Timer(b, clock) if clock else None
    )
    results = _Body(module, program, inputs.values(), set(homes.values()), homes).results
    results = list(map(b.here, results + module.clock()))
    # IREE would map fresh pages on every call for temporaries of more than 64 MiB.
    temporaries = len(program.equations) > 1 or module.executable.has_scratch
    if scratch := temporaries and not returned and is_one_batch(program):
        parameters.append(f"{b.fresh()}: !hal.buffer {{iree.abi.transients}}")
    # If a block only returns, IREE gives its argument the register of a view that is still needed.
    (b.jump if jumps else b.write)(f"return {names(results)} : {types(results)}")
    lines = [
        "func.func @main(\n    " + ",\n    ".join(parameters),
        f") -> ({types(results)}) {ONE_AT_A_TIME + ' ' if timed else ''}{{",
        *b.all_lines(),
        "}",
        *b.globals,
        *module.executable.lines(),
        timer.definitions if timer else "",
        *[_control.STOP_FLAG] * b.can_stop,
    ]
    kernels = timer.kernels if timer else ()
    return Source("\n".join(lines), in_place, scratch, clock, kernels, b.can_stop)

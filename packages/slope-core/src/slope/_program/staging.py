"""The trace that records a function as a Program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from slope._base.dispatch import Capturing, Params, Primitive, Values, current_source, state
from slope._base.values import CPU, Literal, TensorSpec, Tracer, Value
from slope._program.ir import Atom, Equation, Program, Var
from slope.errors import ProgramError

Rule: TypeAlias = Callable[[Primitive, Values, Params], Any]
Function: TypeAlias = Callable[..., Values]


class Staged(Tracer):
    """A variable of the Program being recorded."""

    __slots__ = ("number", "origin", "var")
    number: int  # of the equation that made it, if it has an `origin`

    def __init__(self, trace: Staging, var: Var) -> None:
        self.trace, self.var, self.shape, self.dtype = trace, var, var.shape, var.dtype
        self.origin: tuple[Primitive, Values, Params] | None = None


def made_by(value: Value, primitive: Primitive) -> tuple[Values, Params] | None:
    """During a rewrite, the operands and parameters of `value` if `primitive` made it."""
    if isinstance(value, Staged) and value.origin and value.origin[0] is primitive:
        return value.origin[1:]
    return None


def is_lasting(value: Value) -> bool:
    """During a rewrite, whether a value is a view of an input that `slope.lasting` has marked."""
    while isinstance(value, Staged) and value.origin and value.origin[0].traits.view:
        value = value.origin[1][0]
    return isinstance(value, Staged) and value.origin is None and value.var.lasting


def note_channels(value: Value, primitive: Primitive, args: Values, channels: int) -> None:
    """During a rewrite, set `Var.channels` for an application's result, unless it was replaced."""
    made = made_by(value, primitive)
    if made and isinstance(value, Staged) and list(made[0]) == list(args):
        value.var.channels = channels


class Staging(Capturing):
    """Records equations. Values from outside become the Program's first inputs.

    `captured` lists such values in advance, and they alone may belong to a trace that has ended.
    `rule`, if given, may replace each application before it is recorded.
    """

    def __init__(self, name: str, captured: Values = (), rule: Rule | None = None) -> None:
        super().__init__(name)
        self.captured: dict[Value, Var] = {}
        self.device: str | None = None  # that of the first captured value that is off the CPU
        for value in captured:
            self._capture(value)
        self._rule = rule
        self._inputs: list[Var] = []
        self._equations: list[Equation] = []

    def new_input(self, spec: TensorSpec) -> Staged:
        """Add an input after those added so far."""
        self._inputs.append(Var(*spec))
        return Staged(self, self._inputs[-1])

    def atom(self, value: Value) -> Atom:
        """What stands for `value` in the Program."""
        if value.trace is self:
            assert isinstance(value, Staged)
            return value.var
        if isinstance(value, Literal):
            return value
        if value not in self.captured:
            if value.trace is not None and not value.trace.active and not _is_listed(value):
                raise value.trace.leak()
            self._capture(value)
        return self.captured[value]

    def _capture(self, value: Value) -> None:
        self.captured[value] = Var(value.shape, value.dtype)
        if self.device is None and value.device != CPU:
            self.device = value.device

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        inferred = primitive.infer(*args, **params)
        if self._rule and (replaced := self._rule(primitive, args, params)) is not None:
            return replaced
        outputs = tuple([Var(*spec) for spec in (inferred if primitive.multiple else [inferred])])
        inputs = tuple([self.atom(arg) for arg in args])
        self._equations.append(Equation(primitive, inputs, params, outputs, current_source()))
        if primitive.multiple:
            return [Staged(self, var) for var in outputs]
        out = Staged(self, outputs[0])
        if self._rule or out.dtype.kind in "ui":  # an integer may be the bound of a slice
            out.origin, out.number = (primitive, args, params), len(self._equations)
        return out

    def finish(self, outputs: Iterable[Value]) -> tuple[Program, list[Value]]:
        """The Program, and the values to pass for its first inputs."""
        atoms = [self.atom(value) for value in outputs]
        program = Program([*self.captured.values(), *self._inputs], self._equations, atoms)
        return program, list(self.captured)


def _is_listed(value: Value) -> bool:
    """Whether a Program that is being recorded has an input for `value`."""
    return any(isinstance(trace, Staging) and value in trace.captured for trace in state.traces)


def stage(
    name: str, fn: Function, specs: Sequence[TensorSpec], captured: Values = ()
) -> tuple[Program, list[Value]]:
    """Record `fn` of values of the given types; return the Program and what it captured."""
    with Staging(name, captured) as trace:
        return trace.finish(fn(*map(trace.new_input, specs)))


def stage_closed(fn: Function, specs: Sequence[TensorSpec], rule: Rule | None = None) -> Program:
    """Record a function that uses nothing but its arguments and literals."""
    with Staging("a Program", rule=rule) as trace:
        program, captured = trace.finish(fn(*map(trace.new_input, specs)))
    if captured:
        raise ProgramError(
            "a decomposition or a rewrite used a tensor that is not among its operands. Pass the "
            "tensor as an operand, or build it from primitives and Python numbers."
        )
    return program


def specs_of(items: Iterable[Value | Atom]) -> list[TensorSpec]:
    """The type of each value or variable."""
    return [item.spec for item in items]

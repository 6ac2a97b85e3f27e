"""What all primitives with sub-programs share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Params, Primitive, Values
from slope._base.values import TensorSpec, Value
from slope._control.printing import show
from slope._primitives.markers import check
from slope._program.ir import Equation, Program
from slope._program.staging import specs_of, stage, stage_closed
from slope.errors import ShapeError

FLAG = TensorSpec((), dtypes.bool_)


class Nested(Primitive):
    """A primitive with Programs among its parameters. By default it runs `body` once."""

    multiple = True
    may_not_end = False
    prunable = False  # whether a result can be dropped by dropping it from each sub-program

    def expect(self, what: str, got: Sequence[TensorSpec], expected: Sequence[TensorSpec]) -> None:
        """Raise unless the types agree."""
        if list(got) != list(expected):
            raise ShapeError(
                f"{self}: {what} are ({', '.join(map(str, got))}), but must be "
                f"({', '.join(map(str, expected))})."
            )

    def infer(self, *args: Value, **params: Any) -> Any:
        self.expect("the operands", specs_of(args), specs_of(params["body"].inputs))
        return specs_of(params["body"].outputs)

    def run(self, args: Values, params: Params) -> Any:
        return list(params["body"](*args))

    def simplify(self, args: Values, params: Params) -> Any:
        return self.inline(args, params)

    def inline(self, args: Values, params: Params) -> Any:
        """The results by way of the sub-program's own equations, or None if it must stay whole."""
        return params["body"].evaluate(args)

    def guard(self, live: Value, args: Values, params: Params) -> Any:
        """Apply it so that it neither raises nor runs forever unless `live` is true."""
        return self.bind([live, *args], {**params, "body": guarded(params["body"])})


def _risky(primitive: Primitive) -> bool:
    return primitive in (check, show) or (isinstance(primitive, Nested) and primitive.may_not_end)


def guarded(program: Program) -> Program:
    """The Program with a new first input; while that is false, its effects and loops are idle.

    vmap runs both sides of a branch for every example, and the side not taken must do no harm.
    """

    def fn(live: Value, *args: Value) -> Values:
        def apply(equation: Equation, values: list[Value]) -> Any:
            primitive, params = equation.primitive, equation.params
            if primitive in (check, show):
                return primitive.bind([values[0] & live, *values[1:]], params)
            inner = (p for sub in equation.programs.values() for p in sub.primitives)
            if isinstance(primitive, Nested) and any(map(_risky, (primitive, *inner))):
                return primitive.guard(live, values, params)
            return primitive.bind(values, params)

        return program.evaluate(args, apply)

    return program.derived("guarded", lambda: stage_closed(fn, [FLAG, *specs_of(program.inputs)]))


def while_live(live: Value, fn: Callable[[], Values]) -> list[Value]:
    """`guarded` for a closure."""
    program, captured = stage("cond", fn, [])
    return guarded(program)(live, *captured)

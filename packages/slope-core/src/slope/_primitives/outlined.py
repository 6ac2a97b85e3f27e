"""An elementwise function that a Program uses so often that it is kept whole."""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Primitive
from slope._base.traits import Traits
from slope._base.values import Value
from slope._primitives.shape import expand_scalar
from slope._program.ir import Program


class Function:
    """A Program of elementwise primitives on scalars. Passes do not look into it."""

    def __init__(self, name: str, body: Program) -> None:
        self.name, self.body = name, body

    def __repr__(self) -> str:
        return self.name


def _expanded(*args: Value, function: Function) -> Value:
    return expand_scalar(function.body(*args)[0], apply_each.infer(*args, function=function)[0])


class ApplyEach(Primitive):
    """`apply_each(*operands, function)`. Core makes it for a backend, after all transforms."""

    traits = Traits(cost=100)

    def infer(self, *args: Value, function: Function) -> Any:
        return max((x.shape for x in args), key=len), function.body.outputs[0].dtype


apply_each = ApplyEach("slope.apply_each", _expanded)

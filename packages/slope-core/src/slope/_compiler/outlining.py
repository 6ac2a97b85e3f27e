"""Keeps a long decomposition from being written out at each of many uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from slope._base.dispatch import Params, Primitive, Values
from slope._base.values import Literal, TensorSpec, Value
from slope._primitives.elementwise import Elementwise
from slope._primitives.outlined import Function, apply_each
from slope._program.ir import Program
from slope._program.passes import rewrite, tidy
from slope._program.staging import Rule, stage_closed

# Written out, it fuses with its neighbours, and a sine shares most of its work with a cosine.
_MANY_USES = 8
_LONG = 100  # equations


class Outliner:
    """For one Program. `lower` is the rule that brings it to a backend's primitives."""

    def __init__(self, program: Program, lower: Rule) -> None:
        uses = Counter(equation.primitive for equation in program.walk())
        self._common = {
            op for op, n in uses.items() if isinstance(op, Elementwise) and n > _MANY_USES
        }
        self._lower, self._functions = lower, dict[Hashable, Function | None]()

    def __call__(self, primitive: Primitive, args: Values, params: Params) -> Value | None:
        """In the place of a decomposition, an `apply_each`; or None."""
        if primitive not in self._common or params or any(isinstance(x, Literal) for x in args):
            return None
        if (key := (primitive, *(x.dtype for x in args))) not in self._functions:
            self._functions[key] = None
            scalars = [TensorSpec((), x.dtype) for x in args]
            body = tidy(rewrite(stage_closed(lambda *xs: [primitive(*xs)], scalars), self._lower))
            plain = all(isinstance(op, Elementwise) and not op.lowerings for op in body.primitives)
            if (
                plain
                and len(body.equations) > _LONG
                and not any(op.traits.routine for op in body.primitives)
            ):
                self._functions[key] = Function(primitive.name, body)
        function = self._functions[key]
        return apply_each(*args, function=function) if function else None

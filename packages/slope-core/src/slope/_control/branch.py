"""`cond`: runs one of two Programs."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from operator import or_
from typing import Any

from slope._base import hosts
from slope._base.dispatch import Flags, Params, Tangents, Values
from slope._base.values import Literal, Value
from slope._control.nested import FLAG, Nested, guarded
from slope._control.printing import silent
from slope._primitives.elementwise import select
from slope._primitives.markers import stop_gradient
from slope._primitives.shape import batch_size, or_zeros
from slope._program.ir import Program, Var
from slope._program.staging import specs_of, stage
from slope._traces.batching import batch_values, with_batch
from slope._traces.forward import jvp_values
from slope._traces.programs import batch_program, jvp_program, pattern, refill
from slope._traces.reverse import vjp_values


def branch(pred: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> Any:
    """`cond` of two closures."""
    first, captured = stage("cond", if_true, [])
    second, captured = stage("cond", if_false, [], captured)
    unused = [Var(*var.spec) for var in second.inputs[len(first.inputs) :]]
    first = Program([*first.inputs, *unused], first.equations, first.outputs)
    return cond.bind([pred, *captured], {"if_true": first, "if_false": second})


def either(pred: Value, params: Params, fn: Callable[[Program], Values]) -> Any:
    """A new `cond` whose sides are `fn` of the old one's."""
    return branch(pred, lambda: fn(params["if_true"]), lambda: fn(params["if_false"]))


class Cond(Nested):
    """`cond(pred, *operands, if_true, if_false)`."""

    prunable = True

    def infer(self, *args: Value, **params: Any) -> Any:
        results = specs_of(params["if_true"].outputs)
        for side in params.values():
            self.expect("the operands", specs_of(args), [FLAG, *specs_of(side.inputs)])
            self.expect("the results of one side", specs_of(side.outputs), results)
        return results

    def run(self, args: Values, params: Params) -> Any:
        side = "if_true" if hosts.get().to_array(args[0]) else "if_false"
        return params[side].evaluate(args[1:])

    def inline(self, args: Values, params: Params) -> Any:
        if isinstance(args[0], Literal):
            return params["if_true" if args[0].number else "if_false"].evaluate(args[1:])
        return None

    def guard(self, live: Value, args: Values, params: Params) -> Any:
        return self.bind([args[0], live, *args[1:]], {k: guarded(p) for k, p in params.items()})

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        sides = (jvp_program(side, pattern(tangents[1:])).flags for side in params.values())
        flags = list(map(or_, *sides))

        def run(side: Program) -> Values:
            outs, douts = jvp_values(side, args[1:], tangents[1:])
            return [*outs, *map(or_zeros, compress(douts, flags), compress(outs, flags))]

        results = either(args[0], params, run)
        return results[: len(flags)], refill(results[len(flags) :], flags)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        # The taken side runs again, which spares the other side from making up its residuals.
        def pullback(cts: Tangents) -> Tangents:
            def run(side: Program) -> Values:
                grads = vjp_values(silent(side), args[1:], wanted[1:])[2](cts)
                return list(map(or_zeros, compress(grads, wanted[1:]), compress(args, wanted)))

            return refill(either(args[0], params, run), wanted)

        return self.bind(args, params), pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        size = batch_size(args, batched)
        if batched[0]:
            return batch_values(lambda *xs: _both_sides(*xs, **params), size, args, batched)
        sides = (batch_program(side, size, batched[1:]).flags for side in params.values())
        flags = list(map(or_, *sides))

        def run(side: Program) -> Values:
            return with_batch(*batch_values(side, size, args[1:], batched[1:]), flags, size)

        return either(args[0], params, run), flags


def _both_sides(pred: Value, *operands: Value, if_true: Program, if_false: Program) -> Values:
    def run(side: Program, live: Value) -> Values:
        # Without this, a NaN in the derivative of the side not taken would reach the operands.
        fenced = [select(live, x, stop_gradient(x)) if x.dtype.is_inexact else x for x in operands]
        return guarded(side)(live, *fenced)

    pairs = zip(run(if_true, pred), run(if_false, ~pred), strict=True)
    return [select(pred, a, b) for a, b in pairs]


cond = Cond("cond")

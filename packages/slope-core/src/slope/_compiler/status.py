"""Turns checks into a status output, for compiled code, which cannot raise."""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Params, Values
from slope._base.values import Literal, Value
from slope._control.branch import cond, either
from slope._control.loops import Loop, sections, while_loop
from slope._primitives.elementwise import eq, maximum, select
from slope._primitives.markers import check
from slope._program.ir import Equation, Program
from slope._program.staging import specs_of, stage_closed

_LOWEST = dtypes.limits(dtypes.int64)[0]


def with_status(program: Program) -> tuple[Program, list[Params]]:
    """An inlined Program without its checks, and the parameters of each check.

    Two int64 outputs are added: the number of the first check that failed, counting from 1, or
    else 0; and that check's detail. A `while` stops at a failure, as it would have eagerly.
    """
    checks: list[Params] = []

    def run(program: Program, args: Values, status: list[Value]) -> list[Value]:
        def apply(equation: Equation, values: list[Value]) -> Any:
            primitive, params = equation.primitive, equation.params
            if not equation.effectful:
                return primitive.bind(values, params)
            if primitive is check:
                if 0 not in values[0].shape:
                    checks.append(params)
                    # One reduction finds both whether it failed and the detail.
                    worst = check.worst(values[0], maximum(values[1], _LOWEST + 1))
                    first = eq(status[0], 0) & (worst > _LOWEST)
                    status[:] = (
                        select(first, len(checks), status[0]),
                        select(first, worst, status[1]),
                    )
                return []
            if primitive is cond:
                results = either(values[0], params, lambda side: run(side, values[1:], status[:]))
                status[:] = results[-2:]
                return results[:-2]
            assert isinstance(primitive, Loop)
            consts, init, xs = sections(values, params)
            n = len(init)

            def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
                outs = run(params["body"], consts + carry[:n] + rows, carry[n:])
                if primitive is while_loop:
                    outs[0] &= eq(outs[-2], 0)
                return outs[:n] + outs[-2:], outs[n:-2]

            if primitive is while_loop:
                init[0] &= eq(status[0], 0)
            carry, ys = primitive.rebuild(step, init + status, xs, params)
            status[:] = carry[n:]
            return carry[:n] + ys

        return program.evaluate(args, apply) + status

    zero = Literal(0, dtypes.int64)
    threaded = stage_closed(
        lambda *args: run(program, args, [zero, zero]), specs_of(program.inputs)
    )
    return threaded, checks

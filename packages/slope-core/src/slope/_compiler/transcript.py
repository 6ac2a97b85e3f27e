"""Turns printing into outputs, for compiled code, which cannot print.

Each `debug_print` gets a table with a row for each line. The lines are printed after the call.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from slope._base import dtypes, hosts
from slope._base.dispatch import Values
from slope._base.sizes import is_static, numel
from slope._base.values import Literal, TensorSpec, Value
from slope._control.branch import cond, either
from slope._control.loops import Loop, sections
from slope._control.printing import Render, element, show
from slope._primitives.elementwise import minimum, select, to_dtype
from slope._primitives.indexing import scatter
from slope._primitives.markers import check
from slope._primitives.reductions import any_true
from slope._primitives.shape import or_zeros
from slope._program.ir import Equation, Program
from slope._program.staging import specs_of, stage_closed

_MOST_LINES, _FEWEST_LINES = 10_000, 16  # that a table has room for, if there may be that many
_MOST_ELEMENTS = 1 << 20  # in a table that has room for more than the fewest lines


class _Site(NamedTuple):
    render: Render
    specs: tuple[TensorSpec, ...]

    @staticmethod
    def of(equation: Equation) -> _Site:
        return _Site(equation.params["render"], tuple(specs_of(equation.inputs)))


def _runs(program: Program, times: int) -> Iterator[tuple[_Site, int]]:
    """Each application of `show`, and how often it may happen."""
    for equation in program.equations:
        if equation.primitive is show:
            yield _Site.of(equation), times
        steps = equation.params.get("length") if isinstance(equation.primitive, Loop) else 1
        for inner in equation.programs.values():
            yield from _runs(inner, times * (steps if isinstance(steps, int) else _MOST_LINES))


class Transcript:
    """What an inlined Program prints.

    Its state is a clock, a flag that no check has failed, and for each site a count, a column of
    times and a column for each operand. A column's last row takes the lines that are not kept.
    """

    def __init__(self, program: Program) -> None:
        counts: dict[_Site, int] = {}
        for site, times in _runs(program, 1):
            counts[site] = counts.get(site, 0) + times
        self._room: dict[_Site, int] = {}
        self._starts: dict[_Site, int] = {}
        self._size = 2
        for site, count in counts.items():
            each = sum(numel(s.shape) if is_static(s.shape) else 1024 for s in site.specs)
            fitting = max(_MOST_ELEMENTS // max(int(each), 1), _FEWEST_LINES)
            self._room[site], self._starts[site] = min(count, fitting, _MOST_LINES), self._size
            self._size += 2 + len(site.specs)

    def added_to(self, program: Program) -> Program:
        """The Program without its printing, and with the state after its outputs."""

        def fn(*args: Value) -> Values:
            zero = Literal(0, dtypes.int64)
            state: list[Value] = [zero, Literal(True, dtypes.bool_)]
            for site, room in self._room.items():
                columns = TensorSpec((), dtypes.int64), *site.specs
                state.append(zero)
                state += [
                    or_zeros(None, TensorSpec((room + 1, *s.shape), s.dtype)) for s in columns
                ]
            return self._run(program, args, state)

        return stage_closed(fn, specs_of(program.inputs))

    def _run(self, program: Program, args: Values, state: list[Value]) -> list[Value]:
        size = self._size

        def apply(equation: Equation, values: list[Value]) -> Any:
            primitive, params = equation.primitive, equation.params
            if primitive is show:
                return self._note(_Site.of(equation), values, state)
            if primitive is check:  # eagerly, nothing after a failure would be printed
                state[1] &= ~any_true(values[0])
            if primitive is check or not equation.effectful:
                return primitive.bind(values, params)
            if primitive is cond:
                outs = either(values[0], params, lambda side: self._run(side, values[1:], state[:]))
                state[:] = outs[-size:]
                return outs[:-size]
            assert isinstance(primitive, Loop)
            consts, init, xs = sections(values, params)
            n = len(init)

            def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
                outs = self._run(params["body"], consts + carry[:n] + rows, carry[n:])
                return outs[:n] + outs[-size:], outs[n:-size]

            carry, ys = primitive.rebuild(step, init + state, xs, params)
            state[:] = carry[n:]
            return carry[:n] + ys

        return program.evaluate(args, apply) + state

    def _note(self, site: _Site, values: Values, state: list[Value]) -> Values:
        start, room = self._starts[site], self._room[site]
        happens = any_true(values[0]) & state[1]
        row = select(happens, minimum(state[start], room), room)
        for i, value in enumerate([state[0], *values], start + 1):
            state[i] = scatter(state[i], value, row, axes=(0,), mode="set")
        state[0] += 1
        state[start] += to_dtype(happens, dtypes.int64)
        return []

    def printed(self, results: list[Value]) -> list[Value]:
        """Print the lines that end the results of a call, and return what comes before them."""
        to_array, state = hosts.get().to_array, iter(results[2 - self._size :])
        lines, lost = [], 0
        for site, room in self._room.items():
            count, times, *columns = islice(state, 2 + len(site.specs))
            kept = min(total := int(to_array(count)), room)
            lines += [(at, row, site, columns) for row, at in enumerate(to_array(times)[:kept])]
            lost += total - kept
        for _, row, site, columns in sorted(lines, key=lambda line: line[0]):
            show.run([element(column, (row,)) for column in columns], {"render": site.render})
        if lost:
            print(
                f"debug_print: {lost} later line(s) did not fit in the compiled call's memory. "
                "Print less often, within a cond, or run without jit."
            )
        return results[: -self._size]

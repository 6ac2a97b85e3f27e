"""The primitive behind `debug_print`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from slope._base import hosts
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.values import Value
from slope._primitives.shape import all_batched, narrow, reshaped
from slope._program.ir import Program
from slope._program.passes import rewrite

Render = Callable[[Values], str]


def element(x: Value, index: tuple[int, ...]) -> Value:
    """`x[index]`."""
    for position in index:
        x = reshaped(narrow(x, 0, position, 1), x.shape[1:])
    return x


class Show(Primitive):
    """`show(live, *values, render)` prints `render(values)` for each true element of `live`.

    The shape of each value begins with that of `live`, which has an axis for each vmap.
    """

    multiple = True
    effectful = True
    repeats = True

    def infer(self, *args: Value, render: Render) -> Any:
        return []

    def run(self, args: Values, params: Params) -> Any:
        live = hosts.get().to_array(args[0])
        for index in itertools.product(*map(range, live.shape)):
            if live[index]:
                print(params["render"]([element(x, index) for x in args[1:]]))
        return []

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), []

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), None

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(all_batched(args, batched), params), []


show = Show("slope.show")


def silent(program: Program) -> Program:
    """The Program without its printing."""
    if show not in program.primitives:
        return program
    return program.derived(
        "silent", lambda: rewrite(program, lambda primitive, *_: [] if primitive is show else None)
    )

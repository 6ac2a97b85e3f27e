"""Runs a Program on the eager ops within a budget, and optionally with added rounding errors."""

from __future__ import annotations

import functools
import itertools
import random
from typing import Any

from slope._base import dtypes, hosts
from slope._base.dispatch import Primitive, Values
from slope._base.sizes import numel
from slope._base.values import Buffer, Literal, TensorSpec, Value
from slope._control.loops import while_loop
from slope._primitives.elementwise import Elementwise, add, cast, mul
from slope._primitives.indexing import scatter
from slope._primitives.windows import fold
from slope._profile.work import flops
from slope._program.ir import Equation, Program

# Work is counted, not timed, so that an export does not depend on the machine's load. A unit is
# about a nanosecond on one core.
_PER_OP, _PER_ELEMENT, _FLOPS_PER_UNIT = 15_000, 1, 40
_MOST_WORK = 15 * 10**9  # of one run
_MOST_RUNS = 4  # of that size, in one export
_MOST_PASSES = 10_000  # of while loops, in one run

# The ops on floats whose results are the same in any correct implementation.
_EXACT = frozenset(
    {"neg", "add", "sub", "mul", "maximum", "minimum", "relu", "abs", "sign", "floor", "ceil"}
    | {"round", "trunc", "floor_div", "remainder", "select", "cast", "bitcast", "real", "imag"}
    | {"conj", "copy", "stop_gradient", "transfer"}
)
# The added error is many times the usual one, except where a dtype has no bits to spare.
_NUDGE = {"float64": 2**-44, "float32": 2**-18, "float16": 2**-10, "bfloat16": 2**-7}
_PERIOD = 1021  # of the added errors, in elements


class GaveUpError(Exception):
    """A run would take too much time or memory. The message is a reason for the user."""


def term_operands(primitive: Primitive) -> tuple[int, ...]:
    """For an op whose result depends on the order of its terms, the operands that hold them."""
    if primitive.traits.widens:
        return 0, 1
    if primitive.traits.combiner in (add, mul) or primitive is fold:
        return (0,)
    return (1,) if primitive is scatter else ()


def work(equation: Equation) -> int:
    """What an equation costs, apart from its sub-programs."""
    if equation.programs:
        return _PER_OP
    elements = sum(int(numel(x.shape)) for x in (*equation.inputs, *equation.outputs))
    return _PER_OP + _PER_ELEMENT * elements + int(flops(equation)) // _FLOPS_PER_UNIT


def least_work(program: Program) -> int:
    """What a run costs, but for branches and while loops."""
    scans = (eq.params for eq in program.equations if "length" in eq.params and eq.programs)
    inner = sum(int(params["length"]) * least_work(params["body"]) for params in scans)
    return _PER_OP + inner + sum(map(work, program.equations))


def value_of(spec: TensorSpec, contents: bytes | memoryview) -> Buffer:
    """A buffer that goes with operands on any device."""

    def fill(memory: memoryview) -> None:
        memory[:] = contents

    return Buffer(*spec, hosts.get().from_bytes(spec, fill).storage, None)


@functools.cache
def _factors(dtype: dtypes.DType, sign: int) -> bytes:
    """One period of numbers that are next to 1."""
    draw, size = random.Random(0).random, sign * _NUDGE[dtypes.real_part(dtype).name]
    numbers = [1 + size * (2 * draw() - 1) for _ in range(_PERIOD)]
    host = hosts.get()
    return bytes(host.to_bytes(cast(host.from_data(numbers, dtypes.float64), dtype=dtype)))


class Oracle:
    """The runs of one export, which share a budget."""

    def __init__(self) -> None:
        self._left = _MOST_RUNS * _MOST_WORK
        self._end = self._passes = self._sign = 0
        self._places = itertools.count()
        self._longest: dict[Program, int] = {}  # each while loop's passes, with no errors added
        self.current: Equation | None = None  # of the Program itself, for telling which one raised

    def run(self, program: Program, args: Values, nudge: int = 0) -> list[Value]:
        """With a `nudge` other than 0, every op that is not exact makes an error of its own.

        Each number gives other errors, and its negative the opposite ones.
        """
        self._end, self._passes = max(self._left - _MOST_WORK, 0), 0
        self._sign, self._places = (nudge > 0) - (nudge < 0), itertools.count(abs(nudge) * 331, 97)
        if least_work(program) > self._left - self._end:
            raise GaveUpError("Slope's eager ops would take too long on it")

        def apply(equation: Equation, values: list[Value]) -> Any:
            self.current = equation
            return self.apply(equation, values)

        return program.evaluate(args, apply)

    def apply(self, equation: Equation, values: list[Value]) -> Any:
        """Compute one equation."""
        primitive, params = equation.primitive, equation.params
        self.charge(work(equation))
        if equation.programs:
            watched = {
                name: _Watched(inner, self, primitive is while_loop)
                for name, inner in equation.programs.items()
            }
            return primitive.bind(values, {**params, **watched})
        if not self._sign or primitive.multiple or equation.outputs[0].dtype.kind not in "fc":
            return primitive.bind(values, params)
        terms = term_operands(primitive)
        if terms and params.get("mode", "add") in ("add", "mul"):
            # Errors in the terms show how much a sum loses when they cancel.
            i = min(terms, key=lambda i: int(numel(values[i].shape)))
            values[i] = self._nudged(values[i])
            return self._nudged(primitive.bind(values, params))
        result = primitive.bind(values, params)
        inexact = isinstance(primitive, Elementwise) and primitive.name not in _EXACT
        return self._nudged(result) if inexact or primitive.lowerings else result

    def charge(self, amount: int, passes: int = 0) -> None:
        """Count some work, and raise if it is too much."""
        self._left, self._passes = self._left - amount, self._passes + passes
        if self._passes > _MOST_PASSES and not self._sign:
            raise GaveUpError(f"while loops make over {_MOST_PASSES} passes on generated inputs")
        if self._left < self._end:
            raise GaveUpError("Slope's eager ops would take too long on it")

    def overruns(self, body: Program, passes: int) -> bool:
        """Whether the added errors are keeping a while loop from converging."""
        if not self._sign:
            self._longest[body] = max(self._longest.get(body, 0), passes)
        return passes > 2 * self._longest.get(body, 0) + 8

    def _nudged(self, x: Value) -> Value:
        period, size = _factors(x.dtype, self._sign), int(numel(x.shape)) * x.dtype.itemsize
        start = next(self._places) % _PERIOD * x.dtype.itemsize
        repeated = memoryview(period * (size // len(period) + 2))
        return x * value_of(x.spec, repeated[start : start + size])


class _Watched(Program):
    """A sub-program, which a branch or a loop evaluates under the oracle's eye."""

    def __init__(self, program: Program, oracle: Oracle, unbounded: bool) -> None:
        super().__init__(program.inputs, program.equations, program.outputs)
        self._program, self._oracle, self._unbounded = program, oracle, unbounded
        self._passes = 0

    def evaluate(self, args: Values, apply: Any = None) -> list[Value]:
        self._oracle.charge(_PER_OP, self._unbounded)
        results = self._program.evaluate(args, apply or self._oracle.apply)
        self._passes += 1
        if self._unbounded and self._oracle.overruns(self._program, self._passes):
            results[0] = Literal(False, dtypes.bool_)
        return results

"""What the steps mean, in eager primitives. It is slow, and is there to test the middle end."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import slope
from slope import primitives as p
from slope.backend import (
    Atom,
    Backend,
    Buffer,
    Emitted,
    Extent,
    Literal,
    Options,
    Params,
    Primitive,
    Program,
    Value,
    Values,
    at_sizes,
)
from slope_loops import nests, rewrites
from slope_loops.access import size_of
from slope_loops.fusion import can_nest
from slope_loops.indices import Clamp, Digit, Index, Loop, Term
from slope_loops.nests import Nest, Node
from slope_loops.partition import partition
from slope_loops.policy import Policy
from slope_loops.stages import Control, Fused, Stage


class Memory(dict[Atom, Value]):
    """Each array, flat. Called on an extent, it gives that extent's value in this run."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes

    def __call__(self, extent: Extent) -> int:
        return int(at_sizes(extent, self.sizes))

    def shape(self, x: Atom) -> tuple[int, ...]:
        return tuple(map(self, x.shape))


_REDUCTIONS = {
    r.traits.combiner: r for r in (p.reduce_sum, p.reduce_prod, p.reduce_max, p.reduce_min)
}
_MODES = {None: "set"} | {combiner: mode for mode, combiner in p.scatter.combiners.items()}


def _integer(number: int) -> Value:
    return Literal(number, slope.int64)


class _Grid:
    """The values of nodes at every point of some loops, each over a count from a start."""

    def __init__(self, memory: Memory, ranges: Mapping[Loop, tuple[Any, int]]) -> None:
        self._memory, self._ranges = memory, ranges
        self._shape = tuple(count for _, count in ranges.values())
        self._known: dict[Node, Value] = {}

    def _spread(self, x: Value) -> Value:
        return x if x.shape else p.broadcast(x, shape=self._shape, axes=())

    def _atom(self, atom: Term) -> Value:
        at = self._memory
        if isinstance(atom, Loop):
            start: Value | int = self._ranges[atom][0]
            return p.positions(self._shape, list(self._ranges).index(atom)) + start
        if isinstance(atom, Digit):
            return p.remainder(
                p.floor_div(self.index(atom.inner), at(atom.divisor)), at(atom.extent)
            )
        inner = (
            self.index(atom.inner) if isinstance(atom, Clamp) else self.node(cast(Node, atom.value))
        )
        return p.minimum(p.maximum(inner, 0), at(atom.extent) - 1)

    def index(self, index: Index) -> Value:
        terms = (self._atom(atom) * self._memory(k) for atom, k in index.terms)
        return self._spread(sum(terms, _integer(self._memory(index.offset))))

    def node(self, node: Node) -> Value:
        for need in nests.in_order([node], into_heavy=False) if node not in self._known else ():
            if need not in self._known:
                self._known[need] = self._spread(self._computed(need))
        return self._known[node]

    def _computed(self, node: Node) -> Value:
        match node:
            case nests.Constant():
                return Literal(node.number, node.dtype)
            case nests.Position():
                return p.to_dtype(self.index(node.index), node.dtype)
            case nests.Load():
                return p.gather(self._memory[node.array], self.index(node.index), axes=(0,))
            case nests.Call():
                return node.function(*map(self.node, node.args))[0]
            case nests.Inside():
                ranges = ((self.index(at), self._memory(end)) for at, end in node.ranges)
                tests = ((at >= 0) & (at < end) for at, end in ranges)
                return functools.reduce(p.bit_and, tests)
        assert isinstance(node, nests.Apply)
        settings = {"dtype": node.dtype} if node.primitive in (p.cast, p.bitcast) else {}
        return node.primitive(*map(self.node, node.args), **settings)

    def run(self, nest: Nest) -> None:
        """Store the results of a nest whose loops are the grid's."""
        ranges, steps = self._ranges, {step: (0, self._memory(step.extent)) for step in nest.steps}
        terms, rank = _Grid(self._memory, {**ranges, **steps}), len(ranges)
        for node in nest.reductions:
            axes = tuple(range(rank, rank + len(steps)))
            self._known[node] = _REDUCTIONS[node.combiner](terms.node(node.args[0]), axes=axes)
        if nest.product:
            *_, rows, columns = nest.loops
            left, right = (
                _Grid(self._memory, {**ranges, other: (ranges[other][0], 1), **steps}).node(arg)
                for arg, other in zip(nest.product.args, (columns, rows), strict=True)
            )
            batch = (tuple(range(rank - 2)),) * 2
            left, right = (p.to_dtype(x, nest.product.dtype) for x in (left, right))
            product = p.dot_general(left, right, contract=((rank,), (rank,)), batch=batch)
            self._known[nest.product] = p.reshaped(product, self._shape)
        places, mode = self.index(nest.destination), _MODES[nest.update and nest.update.combiner]
        for x, value in [(x, self.node(node)) for x, node in nest.results.items()]:
            self._memory[x] = p.scatter(self._memory[x], value, places, axes=(0,), mode=mode)


def _run_nest(nest: Nest, memory: Memory, start: int, count: int) -> None:
    ranges = {x: (0, memory(x.extent)) for x in nest.loops} | {nest.loops[0]: (start, count)}
    if not all(count for _, count in ranges.values()):
        return
    if not (nest.update and nest.update.running):
        _Grid(memory, ranges).run(nest)
        return
    (out,), along = nest.results, nest.loops[1]

    def step(carry: list[Value], at: list[Value]) -> tuple[Values, Values]:
        totals = Memory(memory.sizes)
        totals[out] = carry[0]
        _Grid(totals, {**ranges, along: (at[0], 1)}).run(nest)
        return [totals[out]], []

    places = p.positions((memory(along.extent),), 0)
    (memory[out],), _ = p.scan_over(step, [memory[out]], [places], memory(along.extent))


def _run_stage(stage: Stage, memory: Memory) -> None:
    """In two blocks for each period, so that a read of another block's rows shows."""
    first, period = stage.nests[0], memory(stage.period)
    for x in stage.outputs:
        unwritten = p.full((memory(size_of(x)),), math.nan if x.dtype.kind == "f" else 1, x.dtype)
        memory.setdefault(x, _flat(memory, first.update.base) if first.update else unwritten)
    cut = period // 2 if len(stage.nests) > 1 else 0
    for top in range(0, memory(stage.rows), period or 1):
        for start, count in (top, cut), (top + cut, period - cut):
            for nest in stage.nests if count else ():
                passes = memory(stage.passes(nest))
                _run_nest(nest, memory, start * passes, count * passes)


def _flat(memory: Memory, x: Atom) -> Value:
    if isinstance(x, Literal):
        return p.reshaped(x, (1,))
    return memory[x] if memory(size_of(x)) else p.full((0,), 0, x.dtype)


def _run_control(step: Control, args: list[Value], memory: Memory) -> Values:
    primitive, _, params, outputs, _ = step.equation
    if primitive is p.cond:  # each side is a loop of one pass or none
        results = [p.full(memory.shape(x), 0, x.dtype) for x in outputs]
        for name, taken in ("if_true", args[0]), ("if_false", ~args[0]):

            def once(*_: Value, side: Fused = step.bodies[name]) -> Values:
                return [Literal(False, slope.bool), *run(side, args[1:], memory.sizes)]

            results = p.repeat_while(once, [taken, *results])[1:]
        return results
    (consts, init, xs), body = p.sections(args, params), step.bodies["body"]
    if primitive is p.while_loop:
        return p.repeat_while(lambda *carry: run(body, [*consts, *carry], memory.sizes), init)

    def each(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        results = run(body, consts + carry + rows, memory.sizes)
        return results[: len(init)], results[len(init) :]

    carry, stacks = p.scan_over(each, init, xs, memory(params["length"]), params["reverse"])
    return carry + stacks


def run(fused: Fused, args: Values, sizes: Mapping[str, int]) -> list[Value]:
    """The results of a Program, by way of its steps."""
    memory = Memory(sizes)

    def store(atoms: Sequence[Atom], values: Values) -> None:
        memory.update((x, p.reshaped(v, (size_of(v),))) for x, v in zip(atoms, values, strict=True))

    def read(atoms: Sequence[Atom]) -> list[Value]:
        return [p.reshaped(_flat(memory, x), memory.shape(x)) for x in atoms]

    store(fused.program.inputs, args)
    for step in fused.steps:
        if isinstance(step, Stage):
            _run_stage(step, memory)
        elif isinstance(step, Control):
            store(step.outputs, _run_control(step, read(step.inputs), memory))
        else:
            result = step.primitive.bind(
                read(step.inputs), {k: at_sizes(v, sizes) for k, v in step.params.items()}
            )
            store(step.outputs, result if step.primitive.multiple else [result])
    return read(fused.program.outputs)


class Interpreter(Backend):
    """Rewrites and partitions a Program under a policy, verifies the steps, and interprets them."""

    name = "loops"
    protocol = 1
    dynamic_shapes = size_operations = keeps_functions = True

    def __init__(self, policy: Policy) -> None:
        self._policy = replace(policy, verified=True)

    def supports(self, primitive: Primitive) -> bool:
        """What nests compute, and the steps around them."""
        steps = *rewrites.BARRIERS, p.argsort, p.cond, p.scan, p.while_loop
        return can_nest(primitive) or primitive in steps

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """As for a CPU."""
        return rewrites.for_nests(primitive, args, params, self._policy)

    def emit(self, program: Program, options: Options) -> Emitted:
        """There is no code, so the listing is the Program's."""
        fused = partition(program, self._policy)

        def execute(args: Values, reusable: object) -> list[Any]:
            sizes = {name: args[i].shape[axis] for name, (i, axis) in program.symbols.items()}
            return [cast(Buffer, result).storage for result in run(fused, args, sizes)]

        return Emitted(repr(fused.program), lambda: execute, bounds=fused.bounds)

    @contextmanager
    def under_test(self, threads: int) -> Iterator[Backend]:
        """A copy that partitions for that many threads."""
        yield type(self)(replace(self._policy, threads=threads))

"""Writes the nodes of a nest for one vector of its points."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import slope
from slope import primitives as p
from slope.backend import Atom, Extent
from slope_iree._builder import vector_type
from slope_iree._cpu import code as mlir
from slope_iree._cpu.code import Array, Code, Int, Span, Vector, spaced
from slope_iree._scalars import Scalars, scalar_op
from slope_loops import nests
from slope_loops.extents import divides, may_exceed
from slope_loops.indices import Clamp, Digit, Index, Loop, Term
from slope_loops.nests import Nest, Node, moves_with

At = Mapping[Loop, Int]  # the pass that each of some loops is at


def step_of(index: Index, loop: Loop, window: int = 0) -> int | None:
    """How far an index moves from each lane of a `Vector` to the next, if that is always alike."""
    step: Extent = 0
    for atom, k in index.terms:
        if atom == loop:
            step += k
        elif moves_with(Index.of(atom), loop):
            if not (window and isinstance(atom, Digit) and atom.inner.factor(loop) == 1):
                return None
            rest = atom.inner + Index.of(loop) * -1
            factors = rest.offset, *(factor for _, factor in rest.terms)
            period = atom.extent if atom.divisor == 1 else atom.divisor
            if moves_with(rest, loop) or not all(divides(window, n) for n in (period, *factors)):
                return None
            step += k * (atom.divisor == 1)
    return step if isinstance(step, int) else None


class Task(NamedTuple):
    """One of the `tasks` that share a launch, as it writes a nest for a span of the outer loop."""

    code: Code
    number: Int
    tasks: int
    arrays: Mapping[Atom, Array]
    nest: Nest
    outer: Span

    def span(self, loop: Loop) -> Span:
        return self.outer if loop == self.nest.loops[0] else Span.whole(loop.extent)

    def scratch(self, size: Extent, dtype: slope.DType) -> Array:
        return self.code.scratch(size, dtype, self.number, self.tasks)

    def each(
        self, loops: Sequence[Loop], body: Callable[[At], object], at: At | None = None
    ) -> None:
        """Write `body` for each point of some loops."""
        if not loops:
            body(at or {})
            return
        bounds = self.span(loops[0])[:2]
        self.code.loop(bounds, lambda i: self.each(loops[1:], body, {**(at or {}), loops[0]: i}))


class Values:
    """The nodes' values where `loop` goes through a vector's lanes. `known` has any given ones."""

    def __init__(self, task: Task, at: At, loop: Loop, vector: Vector) -> None:
        self._task, self._code, self._loop, self._vector = task, task.code, loop, vector
        self._at = {**at, loop: vector.start}
        self.known: dict[Node, str] = {}

    def _atom(self, atom: Term, lane: int) -> Int:
        code = self._code
        if isinstance(atom, Loop):
            return self._at[atom] + lane * (atom == self._loop)
        if isinstance(atom, Digit):
            whole = self.position(atom.inner, lane) // atom.divisor
            wraps = may_exceed(atom.inner.high + 1, atom.divisor * atom.extent)
            return whole % atom.extent if wraps else whole
        if isinstance(atom, Clamp):
            inner = self.position(atom.inner, lane)
        else:
            assert isinstance(atom.value, Node)
            scalar = code.lane(self[atom.value], lane, slope.int64, self._vector.lanes)
            inner = mlir.Index(code, code.let(f"arith.index_cast {scalar} : i64 to index"))
        return code.least(code.index_op("maxsi", inner, 0), atom.extent - 1)

    def position(self, index: Index, lane: int = 0) -> Int:
        """An index in one lane."""
        return sum((self._atom(atom, lane) * k for atom, k in index.terms), start=index.offset)

    def places(self, index: Index) -> tuple[Sequence[Int], Int]:
        """An index in each lane, as its distances from a position."""
        loop, (_, lanes, window) = self._loop, self._vector
        if (step := step_of(index, loop, window) if lanes > 1 else 0) is not None:
            return spaced(lanes, step), self.position(index)
        moving = Index(tuple(term for term in index.terms if moves_with(Index((term,)), loop)))
        return [self.position(moving, i) for i in range(lanes)], self.position(index + moving * -1)

    def _integers(self, index: Index) -> str:
        code, (places, first) = self._code, self.places(index)
        kind = vector_type(slope.int64, len(places))

        def cast(at: Int) -> str:
            return code.let(f"arith.index_cast {code.name_of(at)} : index to i64")

        starts = code.let(f"vector.broadcast {cast(first)} : i64 to {kind}")
        steps = code.let(f"vector.from_elements {', '.join(map(cast, places))} : {kind}")
        return Scalars(code, slope.int64, len(places)).apply(p.add, starts, steps)

    def _computed(self, node: Node) -> str:
        code, lanes = self._code, self._vector.lanes
        integers = Scalars(code, slope.int64, lanes)
        match node:
            case nests.Constant():
                return code.constant(node.number, node.dtype, lanes)
            case nests.Load():
                array = self._task.arrays[node.array]
                return code.load(array, *self.places(node.index + -array.origin))
            case nests.Position():
                return integers.cast(self._integers(node.index), node.dtype)
            case nests.Inside():  # read as unsigned, a negative index is beyond any end
                unsigned, flags = (
                    Scalars(code, slope.uint64, lanes),
                    Scalars(code, node.dtype, lanes),
                )
                tests = (
                    unsigned.apply(p.lt, self._integers(at), self._integers(Index(offset=end)))
                    for at, end in node.ranges
                )
                return reduce(lambda a, b: flags.apply(p.bit_and, a, b), tests)
        assert isinstance(node, nests.Apply)
        args = [self[arg] for arg in node.args]
        return scalar_op(code, node.primitive, node.args, args, node.dtype, lanes)

    def __getitem__(self, node: Node) -> str:
        if node not in self.known:
            self.known[node] = self._computed(node)
        return self.known[node]

    def store(self, given: Mapping[Node, str] | None = None) -> None:
        """Store the results. All loads come first, as a result may take an operand's memory."""
        self.known.update(given or {})
        code, nest, lanes = self._code, self._task.nest, self._vector.lanes
        results, place = (
            {x: self[node] for x, node in nest.results.items()},
            self.places(nest.destination),
        )
        for x, value in results.items():
            array = self._task.arrays[x]
            if nest.update and nest.update.combiner:
                old = code.load(array, *place)
                value = Scalars(code, x.dtype, lanes).apply(nest.update.combiner, old, value)
            code.store(value, array, *place)

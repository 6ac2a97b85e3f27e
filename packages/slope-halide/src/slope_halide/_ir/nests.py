"""Writes a nest as plain loops, which LLVM unrolls or vectorises."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import slope
from slope import primitives as p
from slope.backend import Var
from slope_halide._ir import scalars
from slope_halide._ir.code import Code, Operand
from slope_loops.indices import Clamp, Digit, Index, Loop, Term
from slope_loops.nests import (
    Apply,
    Call,
    Constant,
    Inside,
    Load,
    Nest,
    Node,
    Position,
    in_order,
    looked_up,
)


def can_write(nest: Nest) -> bool:
    """Whether `write` takes it."""
    return not (nest.product or any(scalars.is_half(node.dtype) for node in nest.nodes))


class Point:
    """The values at one point of some loops."""

    def __init__(self, code: Code, arrays: Mapping[Var, str], loops: dict[Loop, Operand]) -> None:
        self._code, self._arrays, self.loops = code, arrays, loops
        self.known: dict[Node, str] = {}

    def _atom(self, atom: Term) -> Operand:
        code = self._code
        if isinstance(atom, Loop):
            return self.loops[atom]
        if isinstance(atom, Digit):
            quotient = code.op("udiv", self.index(atom.inner), code.size(atom.divisor))
            return code.op("urem", quotient, code.size(atom.extent))
        inner = self.index(atom.inner) if isinstance(atom, Clamp) else self.known[atom.value]  # type: ignore[index]
        below = code.intrinsic("smin", "i64", "i64", inner, code.size(atom.extent - 1))
        return code.intrinsic("smax", "i64", "i64", below, 0)

    def index(self, index: Index) -> Operand:
        code, total = self._code, self._code.size(index.offset)
        for atom, k in index.terms:
            term = (
                self._atom(atom) if k == 1 else code.op("mul nsw", self._atom(atom), code.size(k))
            )
            total = term if total == 0 else code.op("add nsw", total, term)
        return total

    def _computed(self, node: Node) -> str:
        code = self._code
        match node:
            case Constant():
                return scalars.constant(node.dtype, node.number)
            case Position():
                return scalars.cast(code, self.index(node.index), slope.int64, node.dtype)
            case Load():
                return scalars.load(
                    code, self._arrays[node.array], self.index(node.index), node.dtype
                )
            case Call():
                return scalars.call(code, node.function, [self.known[arg] for arg in node.args])
            case Inside():  # a negative index is a large unsigned one
                tests = (code.op("icmp ult", self.index(at), code.size(n)) for at, n in node.ranges)
                return functools.reduce(lambda a, b: code.op("and", a, b, "i1"), tests, "true")
        assert isinstance(node, Apply)
        args = [self.known[arg] for arg in node.args]
        is_rewrite = isinstance(old := node.args[-1], Load) and looked_up(old.index)
        if node.primitive is p.select and node.dtype.kind == "f" and is_rewrite:
            return scalars.select_by_mask(code, node.dtype, *args)
        return scalars.apply(code, node.primitive, node.args[-1].dtype, args, node.dtype)

    def compute(self, nodes: Iterable[Node]) -> None:
        for node in in_order(nodes, into_heavy=False):
            if node not in self.known:
                self.known[node] = self._computed(node)

    @contextmanager
    def within(self, loops: Sequence[Loop]) -> Iterator[Point]:
        """Each point of some more loops."""
        code = self._code
        with ExitStack() as stack:
            inner = {x: stack.enter_context(code.counting(code.size(x.extent))) for x in loops}
            yield Point(code, self._arrays, self.loops | inner)


def _reduce(code: Code, nest: Nest, point: Point) -> None:
    totals = {}
    for node in nest.reductions:
        assert node.combiner.traits.identity is not None
        first = scalars.constant(node.dtype, node.combiner.traits.identity(node.dtype))
        totals[node] = code.variable(first, scalars.type_of(node.dtype))
    with point.within(nest.steps) as step:
        step.compute(node.args[0] for node in totals)
        for node, total in totals.items():
            kind = scalars.type_of(node.dtype)
            args = code.load(total, kind), step.known[node.args[0]]
            if node.combiner is p.add and node.dtype.kind == "f":  # in any order, so in vectors
                code.store(total, code.op("fadd reassoc nsz", *args, kind), kind)
            else:
                code.store(total, scalars.apply(code, node.combiner, node.dtype, args), kind)
    for node, total in totals.items():
        point.known[node] = code.load(total, scalars.type_of(node.dtype))


def write(code: Code, nest: Nest, arrays: Mapping[Var, str]) -> None:
    """`arrays` has the address of each array that it reads or writes."""
    with Point(code, arrays, {}).within(nest.loops) as point:
        if nest.reductions:
            _reduce(code, nest, point)
        point.compute([*nest.results.values(), *looked_up(nest.destination)])
        at = point.index(nest.destination)
        for x, node in nest.results.items():
            value = point.known[node]
            if nest.update and nest.update.combiner:
                old = scalars.load(code, arrays[x], at, x.dtype)
                value = scalars.apply(code, nest.update.combiner, x.dtype, [old, value])
            scalars.store(code, arrays[x], at, value, x.dtype)

"""A loop nest, and the graph of scalar operations inside it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from slope import DType
from slope.backend import Atom, Equation, Extent, Primitive, Program, Var, exact_quotient
from slope_loops.access import Ranges, size_of
from slope_loops.extents import divides, typical
from slope_loops.indices import Clamp, Digit, Index, Lookup, Loop


class Node:
    """A scalar. Nodes are compared by identity."""

    dtype: DType
    args: tuple[Node, ...] = ()
    heavy = False  # whether it takes a loop over the nest's steps

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    @property
    def needs(self) -> list[Node]:
        """The arguments, and the values that its indices depend on."""
        return [*self.args, *(node for index in self.indices for node in looked_up(index))]


@dataclass(eq=False)
class Constant(Node):
    """A number."""

    dtype: DType
    number: Any


@dataclass(eq=False)
class _Indexed(Node):
    dtype: DType
    index: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)


class Position(_Indexed):
    """The value of an index."""


@dataclass(eq=False)
class Load(_Indexed):
    """An element of a stored array."""

    array: Var


@dataclass(eq=False)
class Inside(Node):
    """Whether each index lies within its extent."""

    dtype: DType
    ranges: Ranges

    @property
    def indices(self) -> tuple[Index, ...]:
        return tuple(index for index, _ in self.ranges)


@dataclass(eq=False)
class Apply(Node):
    """An elementwise primitive. A cast's parameter is its `dtype`."""

    dtype: DType
    primitive: Primitive
    args: tuple[Node, ...]

    @property
    def needs(self) -> list[Node]:
        return list(self.args)  # the commonest node, and it has no indices


@dataclass(eq=False)
class Call(Node):
    """A long function, which is a Program on scalars."""

    dtype: DType
    function: Program
    args: tuple[Node, ...]


@dataclass(eq=False)
class Reduce(Node):
    """Its argument's values at all the steps, combined."""

    dtype: DType
    combiner: Primitive
    args: tuple[Node]
    heavy = True


@dataclass(eq=False)
class Product(Node):
    """The sum over the steps of a row's element times a column's. They may be narrower."""

    dtype: DType
    args: tuple[Node, Node]
    heavy = True


def looked_up(index: Index) -> list[Node]:
    """The values that an index depends on."""
    return [a.value for a in index.atoms() if isinstance(a, Lookup) and isinstance(a.value, Node)]


def in_order(results: Iterable[Node], *, into_heavy: bool = True) -> list[Node]:
    """The nodes that the results depend on, each after all that it needs."""
    done: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(results))]
    while stack:
        node, ready = stack.pop()
        if ready or (node.heavy and not into_heavy):
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((need, False) for need in reversed(node.needs))]
    return list(done)


def loads_in(nodes: Iterable[Node]) -> list[Load]:
    return [node for node in nodes if isinstance(node, Load)]


def _cost(node: Node) -> int:
    if isinstance(node, Call):
        costs = (equation.primitive.traits.cost for equation in node.function.equations)
        return node.function.derived("cost", lambda: sum(costs))
    return node.primitive.traits.cost if isinstance(node, Apply) else not isinstance(node, Constant)


def cost(nodes: Iterable[Node]) -> int:
    """Roughly how many instructions they take."""
    return sum(map(_cost, nodes))


def points(loops: Iterable[Loop]) -> Extent:
    """How many passes they make together."""
    return math.prod(loop.extent for loop in loops)


def moves_with(index: Index, loop: Loop) -> bool:
    """Whether an index depends on a loop, if only through data."""
    inner = (at for node in in_order(looked_up(index)) for at in node.indices)
    return any(loop in at.atoms() for at in (index, *inner))


def stride(index: Index, loop: Loop, lanes: int = 8) -> Extent | None:
    """How far an index mostly moves for a step of a loop, or None if it jumps within a vector."""
    step: Extent = 0
    for atom, k in index.terms:
        if isinstance(atom, Lookup):
            if moves_with(Index.of(atom), loop):
                return None
        elif isinstance(atom, Digit | Clamp):
            inner = stride(atom.inner, loop, lanes)
            if inner is None:
                return None
            divisor = atom.divisor if isinstance(atom, Digit) else 1
            if inner != 0 and isinstance(atom, Digit) and not divides(lanes, divisor * atom.extent):
                return None
            step += k * (inner // divisor) if divides(divisor, inner) else 0
        elif atom == loop:
            step += k
    return step


class Update(NamedTuple):
    """A nest's one output starts as a copy of `base`, and its points are visited in order."""

    base: Atom
    combiner: Primitive | None  # of an element and its update; None keeps the update
    running: bool = False  # each update is the element one pass of the second loop before


@dataclass(eq=False)
class Nest:
    """At each point of `loops`, stores each result at `destination` in its variable.

    `steps` are the loops of its reductions, or of its one product. A product's `loops` are its
    batch, rows and columns.
    """

    loops: list[Loop]
    steps: list[Loop]
    results: dict[Var, Node]
    destination: Index
    whole: bool = True  # it writes every element of its outputs, once and in order
    update: Update | None = None
    # For a product whose outermost loop is over the rows of all its matrices: how many each has.
    period: Extent = 0
    equations: Sequence[Equation] = ()  # whose results it stores
    fused: Sequence[Equation] = ()  # that it computes element by element

    @property
    def by_rows(self) -> bool:
        """Whether it is a product that has a `period`."""
        return bool(self.period != 0)

    @property
    def splittable(self) -> bool:
        """Whether the passes of its outermost loop are independent."""
        return self.update is None or self.update.running

    @property
    def computes(self) -> list[Equation]:
        """Every equation that it stands for."""
        return list({eq.outputs[0]: eq for eq in (*self.fused, *self.equations)}.values())

    @property
    def traffic(self) -> Extent:
        """The bytes that it reads and writes, if each element passes once."""
        visits = points(self.loops + self.steps)
        read = (
            min(size_of(x), visits * len(at), key=typical) * x.dtype.itemsize
            for x, at in self.loads.items()
        )
        return sum(read) + sum(points(self.loops) * x.dtype.itemsize for x in self.results)

    @cached_property
    def nodes(self) -> list[Node]:
        """All of them, in an order in which they can be computed."""
        return in_order([*self.results.values(), *looked_up(self.destination)])

    @cached_property
    def reductions(self) -> list[Reduce]:
        return [node for node in self.nodes if isinstance(node, Reduce)]

    @cached_property
    def has_calls(self) -> bool:
        """If so it is one loop, and reads each array at that position or at fixed ones."""
        return any(isinstance(node, Call) for node in self.nodes)

    @cached_property
    def product(self) -> Product | None:
        return next((node for node in self.nodes if isinstance(node, Product)), None)

    @property
    def terms(self) -> list[Node]:
        """The nodes that each step of its reductions computes."""
        return in_order(node.args[0] for node in self.reductions)

    @property
    def finish(self) -> list[Node]:
        """The nodes that each point computes, with its reductions or its product as given."""
        return in_order([*self.results.values(), *looked_up(self.destination)], into_heavy=False)

    @cached_property
    def loads(self) -> dict[Var, list[Index]]:
        """The positions at which it reads each variable."""
        found: dict[Var, list[Index]] = {}
        for node in loads_in(self.nodes):
            found.setdefault(node.array, []).append(node.index)
        return found

    @property
    def inputs(self) -> list[Var]:
        """The variables that must be stored before it runs."""
        read = [self.update and self.update.base, *self.loads]
        return [x for x in dict.fromkeys(read) if isinstance(x, Var) and x not in self.results]

    @cached_property
    def work(self) -> Extent:
        """Roughly how many scalar instructions it takes."""
        each, steps = cost(self.nodes) + 2, points(self.steps)
        return points(self.loops) * (steps + each if self.product else steps * each)

    def reads_by_rows(self, var: Var) -> bool:
        """Whether each pass of the outermost loop reads only its own share of a variable."""
        outer = self.loops[0]
        if (row := exact_quotient(size_of(var), outer.extent)) is None:
            return False
        return all((index + Index.of(outer) * -row).lies_in(row) for index in self.loads[var])

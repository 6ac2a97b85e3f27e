"""What a kernel computes: loop nests, and the values that they read, compute and write."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal as OneOf
from typing import NamedTuple

from slope import primitives as p
from slope.backend import Atom, Equation, Var
from slope_iree._cpu.access import Access, in_order, size_of

# Each reduction, and what combines two of its terms.
REDUCTIONS = {
    p.reduce_sum: p.add,
    p.reduce_prod: p.mul,
    p.reduce_max: p.maximum,
    p.reduce_min: p.minimum,
}


class Read(NamedTuple):
    """The element of a value that each step of a nest needs."""

    atom: Atom
    access: Access


class Node(NamedTuple):
    """An equation within a nest. `order` is its position in the Program."""

    order: int
    equation: Equation
    operands: tuple[Read, ...]


@dataclass(eq=False)
class Nest:
    """Loops over groups of the given `sizes`.

    A map has one group. A reduction has its kept and its reduced positions, a scatter its indices
    and what each moves, and a product its batch, rows, columns and depth.
    """

    kind: OneOf["map", "reduction", "scatter", "product"]
    sizes: tuple[int, ...]
    parts: int = 1  # partial results of a reduction or a product
    values: dict[Read, Node] = field(default_factory=dict)  # any other read is from memory
    writes: dict[Read, Read] = field(default_factory=dict)  # each target's value
    roots: list[Node] = field(default_factory=list)  # the equations that give it its kind

    @property
    def steps(self) -> int:
        return math.prod(self.sizes)

    def nodes(self) -> list[Node]:
        """Everything that it computes, in an order in which it can."""
        return [*sorted(self.values.values(), key=lambda node: node.order), *self.roots]

    def loads(self) -> list[Read]:
        """The reads from memory at places that do not depend on data."""
        reads = [read for node in self.nodes() for read in node.operands[is_indexed(node) :]]
        reads += self.writes.values()
        return [r for r in dict.fromkeys(reads) if r not in self.values and type(r.atom) is Var]

    def tables(self) -> list[Atom]:
        """The arrays that it gathers from."""
        return [node.operands[0].atom for node in self.values.values() if is_indexed(node)]

    def accesses(self) -> Iterator[Access]:
        """Those from which it computes a place or a count."""
        yield from (read.access for read in (*self.loads(), *self.writes))
        yield from (r.access for node in self.nodes() if is_indexed(node) for r in node.operands)
        for read, node in self.values.items():
            if node.equation.primitive is p.iota:
                yield read.access


def is_indexed(node: Node) -> bool:
    """Whether indices complete the access to its first operand."""
    return node.equation.primitive in (p.gather, p.scatter)


def copying(source: Atom, target: Atom) -> Nest:
    access = in_order(target)
    return Nest("map", (size_of(target),), writes={Read(target, access): Read(source, access)})


@dataclass(eq=False)
class Kernel:
    """Nests that run in one launch: side by side, unless the last is a scatter."""

    nests: list[Nest]
    outputs: list[Var]
    equations: list[Equation]  # those that are no node of a nest, such as a pad
    overwrites: Atom | None = None  # a scatter's operand, whose memory its result takes over

    def inputs(self) -> list[Atom]:
        loaded = [read.atom for nest in self.nests for read in nest.loads()]
        loaded += [table for nest in self.nests for table in nest.tables()]
        return [*filter(None, [self.overwrites]), *dict.fromkeys(loaded)]

    def all_equations(self) -> list[Equation]:
        nodes = {node.order: node.equation for nest in self.nests for node in nest.nodes()}
        return [*nodes.values(), *self.equations]

    def can_replace(self, old: Atom, new: Atom) -> bool:
        """Whether each element of `old` is read only by the step that writes that of `new`."""
        nest = self.nests[0]
        places = {read.access for read in nest.loads() if read.atom is old}
        written = {target.access for target in nest.writes if target.atom is new}
        return len(self.nests) == 1 and old not in nest.tables() and written == places != set()

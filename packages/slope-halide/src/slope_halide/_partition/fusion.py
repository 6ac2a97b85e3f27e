"""Chooses the values to store. Every other one is computed inside each loop nest that needs it.

Equations are visited last first, so all the reads of a value are known when its turn comes. It is
fused into its readers if that repeats no work, or only a little arithmetic.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from slope import primitives as p
from slope.backend import Atom, Elementwise, Equation, Primitive, Program, Var
from slope_halide._partition import access
from slope_halide._partition.access import PLACEMENTS, REDUCTIONS, VIEWS, size_of
from slope_halide._partition.indices import Index, Loop

# Rough costs in vector instructions. Any other op costs 1, and a view nothing.
COSTS = {p.div: 5, p.sqrt: 6, p.exp: 20, p.log: 25, p.tanh: 20, p.erf: 20, p.gather: 3}
UPDATES = frozenset({p.scatter, p.cumsum, p.cumprod})  # they change a stored operand in place
MOST_NODES = 500  # in one kernel, since Halide's compile time grows faster than the code
# It grows with the cube of the number of special functions, so each counts as this many nodes.
_NODES: dict[Primitive, int] = dict.fromkeys([p.exp, p.log, p.tanh, p.erf], 40)
_DEEPEST = 100  # a chain of ops, which is followed by recursion
_GATHER_DEPTH = 30  # what a gather adds to a chain. Compile time doubles with each nested lookup.
_CHEAP = 4  # the cost that is worth repeating to save a store and a load
_MOST_READS = 16
_MOST_PARTS = 4
_MOST_ATOMS = 24  # in an index, which can double with each reshape of a transpose
_WIDE_ROW = 128  # elements; the ragged ends of a shorter padded row would dominate it
_SMALL = 256  # elements, for which a kernel's launch costs more than its loop


def is_fusible(primitive: Primitive) -> bool:
    """Whether it can be computed one element at a time."""
    return "halide" not in primitive.lowerings and (
        isinstance(primitive, Elementwise)
        or primitive in VIEWS
        or primitive in PLACEMENTS
        or primitive in REDUCTIONS
        or primitive in (p.dot_general, p.gather, p.iota)
    )


def is_heavy(primitive: Primitive) -> bool:
    """Whether each element takes a loop. A kernel has at most one such op."""
    return primitive in REDUCTIONS or primitive is p.dot_general


def is_written_in_parts(equation: Equation) -> bool:
    """Whether a placement is better copied into place, part by part, than selected by position."""
    if equation.primitive not in PLACEMENTS:
        return False
    (out,), parts = equation.outputs, access.parts_of(equation)
    if len(parts) > _MOST_PARTS or any(step > 1 for part in parts for step in part.steps):
        return True
    wide = len(parts) == 1 and access.shape_of(parts[0].operand)[-1] >= _WIDE_ROW
    dense = all(access.run_length(part, out) >= access.SHORTEST_RUN for part in parts)
    return not (wide or dense or size_of(out) <= _SMALL)


@dataclass(eq=False)
class Root:
    """An equation whose result is stored, and what is known of the code that computes it."""

    equation: Equation
    heavy: Primitive | None = None
    nodes: int = 0
    cost: int = 0
    # The stored values that it reads, and whether only at the position being written.
    reads: dict[Var, bool] = field(default_factory=dict)


class _Read(NamedTuple):
    root: Root
    position: Index
    within: Primitive | None  # the op whose own loop makes the read, if any
    count: int  # type: ignore[assignment]  # how many times it happens

    @property
    def aligned(self) -> bool:
        size = size_of(self.root.equation.outputs[0])
        return self.within is None and self.position == Index.of(Loop("i", size))


class _Estimate(NamedTuple):
    """What computing a value again would take, given what is likely to be stored."""

    cost: int
    loads: frozenset[Var]
    follows_heavy: bool  # it can be had for nothing at the end of a reduction or a product

    @property
    def cheap(self) -> bool:
        return self.cost <= _CHEAP and len(self.loads) <= 2 and not self.follows_heavy


def _estimates(program: Program) -> dict[Atom, _Estimate]:
    users = Counter(x for equation in program.equations for x in set(equation.inputs))
    users.update(program.outputs)
    found: dict[Atom, _Estimate] = {}
    for primitive, inputs, _, outputs, _ in program.equations:
        if not is_fusible(primitive):
            continue
        (out,) = outputs
        cost = 0 if primitive in VIEWS else COSTS.get(primitive, 1)
        loads, follows = set[Var](), is_heavy(primitive)
        for x in set(inputs):
            if not isinstance(x, Var) or size_of(x) < size_of(out):
                continue
            if x in found and (users[x] == 1 or found[x].cheap):
                cost += found[x].cost
                loads |= found[x].loads
                in_order = primitive is p.reshape or isinstance(primitive, Elementwise)
                follows |= in_order and found[x].follows_heavy
            else:
                loads.add(x)
        found[out] = _Estimate(cost, frozenset(list(loads)[:3]), follows)
    return found


def _operand_reads(equation: Equation, read: _Read) -> Iterator[tuple[Atom, _Read]]:
    """The reads of an equation's operands that one read of its result leads to."""
    primitive, inputs, params, (out,), _ = equation
    root, position, _, count = read
    if primitive in VIEWS:
        yield inputs[0], read._replace(position=access.viewed(equation, position))
    elif primitive in REDUCTIONS:
        length = size_of(inputs[0]) // size_of(out)
        at = access.reduced(equation, position, Index.of(Loop("r", length)))
        yield inputs[0], _Read(root, at, primitive, count * length)
    elif primitive is p.gather:
        found: list[tuple[Atom, Index]] = []

        def note(index: Atom, at: Index) -> tuple[Atom, Index]:
            found.append((index, at))
            return index, at

        note(inputs[0], access.indexed(inputs[0], inputs[1:], params["axes"], position, note))
        yield from ((x, read._replace(position=at)) for x, at in found)
    elif isinstance(equation.primitive, Elementwise):
        yield from ((x, read if x.shape else read._replace(position=Index())) for x in inputs)
    elif primitive in PLACEMENTS and not is_written_in_parts(equation):
        for part in access.parts_of(equation):
            place = access.placed(part, out, position)
            # The few reads that fall in a margin do not count as repeated work.
            margin = size_of(part.operand) * 4 >= size_of(out) * 3
            share = count * size_of(part.operand) // size_of(out) if margin else count
            yield part.operand, read._replace(position=place[0] if place else Index(), count=share)
    else:
        for number, x in enumerate(inputs):
            size = size_of(inputs[1]) if primitive is p.scatter and number else size_of(x)
            yield x, _Read(root, Index.of(Loop(f"x{number}", size_of(x))), primitive, size)


def _fuses(equation: Equation, reads: dict[_Read, int], estimate: _Estimate) -> bool:
    primitive, size = equation.primitive, size_of(equation.outputs[0])
    if is_written_in_parts(equation) or max(reads.values()) > _DEEPEST:
        return False
    if any(len(list(read.position.atoms())) > _MOST_ATOMS for read in reads):
        return False
    if estimate.follows_heavy:
        read = next(iter(reads))
        free = read.root.heavy is None or not is_heavy(primitive)
        return len(reads) == 1 and read.aligned and read.count == size and free
    if primitive in VIEWS or primitive is p.iota:
        return len(reads) <= _MOST_READS or estimate.cost == 0
    if any(read.root.nodes > MOST_NODES for read in reads):
        return False
    # A product reads its operands many times over.
    if primitive is not p.cast and any(read.within is p.dot_general for read in reads):
        return False
    count = sum(read.count for read in reads)
    if count <= size and len(reads) <= _MOST_PARTS:
        return True
    if count > size * _MOST_READS and estimate.loads and primitive is not p.cast:
        return False
    return estimate.cheap and len(reads) <= _MOST_READS


def _must_be_stored(equation: Equation) -> tuple[Atom, ...]:
    primitive, inputs = equation.primitive, equation.inputs
    if primitive is p.scatter:
        # Updates that were fused might read the array itself, which would then have to be copied.
        return inputs[: 2 if size_of(inputs[1]) * 2 <= size_of(inputs[0]) else 1]
    return () if is_fusible(primitive) else inputs


def find_roots(program: Program) -> list[Root]:
    """The equations whose results are stored, in order."""
    estimates, stored = _estimates(program), set(program.outputs)
    reads: defaultdict[Atom, dict[_Read, int]] = defaultdict(dict)  # each with its depth
    roots = []
    for equation in reversed(program.equations):
        primitive = equation.primitive
        if not is_fusible(primitive) and primitive not in UPDATES:
            roots.append(
                Root(equation, reads={x: False for x in equation.inputs if type(x) is Var})
            )
            stored.update(equation.inputs)
            continue
        (out,) = equation.outputs
        if not size_of(out) or not (out in stored or reads[out]):
            continue
        if (
            out in stored
            or primitive in UPDATES
            or not _fuses(equation, reads[out], estimates[out])
        ):
            roots.append(Root(equation))
            own = {_Read(roots[-1], Index.of(Loop("i", size_of(out))), None, size_of(out)): 0}
        else:
            own = reads.pop(out)
        stored.update(_must_be_stored(equation))
        step = _GATHER_DEPTH if primitive is p.gather else 1
        for read, depth in own.items():
            read.root.nodes += _NODES.get(primitive, primitive not in VIEWS)
            read.root.cost += COSTS.get(primitive, primitive not in VIEWS)
            if is_heavy(primitive):
                read.root.heavy = primitive
            for x, inner in _operand_reads(equation, read):
                reads[x][inner] = max(depth + step, reads[x].get(inner, 0))
    # What is left are the reads of stored values.
    order = [*program.inputs, *(x for equation in program.equations for x in equation.outputs)]
    for x in order:
        for read in reads.get(x, ()):
            aligned = read.aligned and read.count == size_of(x)
            read.root.reads[x] = aligned and read.root.reads.get(x, True)
    return roots[::-1]

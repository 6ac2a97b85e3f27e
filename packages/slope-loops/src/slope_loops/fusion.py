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
from slope.backend import Atom, Elementwise, Equation, Extent, Primitive, Program, Var
from slope_loops import access
from slope_loops.access import PLACEMENTS, is_elementwise, is_reduction, size_of
from slope_loops.calls import beside_calls
from slope_loops.extents import is_dynamic, may_exceed, typical
from slope_loops.indices import Index, Loop
from slope_loops.policy import Policy


def _count(x: Atom) -> int:
    return typical(size_of(x))


def is_heavy(primitive: Primitive) -> bool:
    """Whether each element takes a loop."""
    return is_reduction(primitive) or primitive is p.dot_general


def is_update(primitive: Primitive) -> bool:
    """Whether it changes a stored operand in place."""
    return primitive is p.scatter or primitive.traits.running


def can_nest(primitive: Primitive) -> bool:
    """Whether a nest can compute it, given a backend that has the elementwise op."""
    traits = primitive.traits
    return bool(
        is_elementwise(primitive)
        or traits.view
        or traits.combiner in p.scatter.combiners.values()
        or primitive in (*PLACEMENTS, p.dot_general, p.gather, p.scatter, p.iota, p.size_of)
    )


def is_nested(equation: Equation, policy: Policy) -> bool:
    """Whether a nest computes it."""
    return can_nest(equation.primitive) and policy.takes(equation)


def is_fusible(equation: Equation, policy: Policy) -> bool:
    """Whether a nest computes it one element at a time."""
    return is_nested(equation, policy) and not is_update(equation.primitive)


def is_written_in_parts(equation: Equation, policy: Policy) -> bool:
    """Whether a placement is better copied into place, part by part, than selected by position."""
    if equation.primitive not in PLACEMENTS:
        return False
    (out,), parts = equation.outputs, access.parts_of(equation)
    if len(parts) > policy.most_parts or any(step > 1 for part in parts for step in part.steps):
        return True
    if any(is_dynamic(n) and may_exceed(1, n) for part in parts for n in part.shape):
        return True  # a position could not be clamped into a part that is empty
    wide = len(parts) == 1 and typical(parts[0].shape[-1]) >= policy.wide_row
    dense = all(typical(access.run_length(part, out)) >= policy.shortest_run for part in parts)
    return not (wide or dense) and may_exceed(size_of(out), policy.small)


@dataclass(eq=False)
class Root:
    """An equation whose result is stored, and what is known of the code that computes it."""

    equation: Equation
    heavy: Primitive | None = None
    nodes: int = 0
    cost: int = 0
    # The stored values that it reads, and whether only at the position being written.
    reads: dict[Var, bool] = field(default_factory=dict)
    arrays: set[Var] = field(default_factory=set)  # those, and any that may yet be fused
    may_call: bool = True  # whether all that it computes may stand beside calls of long functions
    calls: bool = False
    steps: Extent = 0  # of its reduction
    terms: set[tuple[Var, Index]] = field(default_factory=set)  # the large reads of those steps


class _Read(NamedTuple):
    root: Root
    position: Index
    within: Primitive | None  # the op whose own loop makes the read, if any
    count: int  # type: ignore[assignment]  # how many times it typically happens

    @property
    def aligned(self) -> bool:
        size = size_of(self.root.equation.outputs[0])
        return self.within is None and self.position == Index.of(Loop("i", size))


class _Estimate(NamedTuple):
    """What computing a value again would take, given what is likely to be stored."""

    cost: int
    loads: frozenset[Var]
    follows_heavy: bool  # it can be had for nothing at the end of a reduction or a product
    may_follow: bool  # likewise, if what it is made from is needed for nothing else
    unpacks: bool  # it is made from integers of which each holds a few elements

    def is_cheap(self, policy: Policy) -> bool:
        light = self.cost <= policy.cheap and len(self.loads) <= policy.most_reread
        return light and not self.follows_heavy


def _holds_several(word: Atom, spread: Atom, policy: Policy) -> bool:
    is_few = _count(word) < _count(spread) <= _count(word) * policy.most_fields
    return word.dtype.kind in "ui" and bool(word.shape) and is_few


def _estimates(program: Program, policy: Policy) -> dict[Atom, _Estimate]:
    users = Counter(x for equation in program.equations for x in set(equation.inputs))
    users.update(program.outputs)
    found: dict[Atom, _Estimate] = {}
    for equation in program.equations:
        if not is_fusible(equation, policy):
            continue
        primitive, inputs, _, (out,), _ = equation
        if primitive is p.apply_each:
            continue
        cost, loads, follows = primitive.traits.cost, set[Var](), is_heavy(primitive)
        in_order, may = primitive is p.reshape or isinstance(primitive, Elementwise), follows
        unpacks = primitive is p.broadcast and _holds_several(inputs[0], out, policy)
        for x in set(inputs):
            if not isinstance(x, Var) or _count(x) < _count(out):
                continue
            unpacks |= x in found and found[x].unpacks
            may |= in_order and x in found and found[x].may_follow
            if x in found and (users[x] == 1 or found[x].is_cheap(policy)):
                cost += found[x].cost
                loads |= found[x].loads
                follows |= in_order and found[x].follows_heavy
            else:
                loads.add(x)
        few = frozenset(list(loads)[: policy.most_reread + 1])
        found[out] = _Estimate(cost, few, follows, may, unpacks and not (loads or may))
    return found


def _operand_reads(equation: Equation, read: _Read, policy: Policy) -> Iterator[tuple[Atom, _Read]]:
    """The reads of an equation's operands that one read of its result leads to."""
    primitive, inputs, params, (out,), _ = equation
    root, position, _, count = read
    if primitive.traits.view:
        yield inputs[0], read._replace(position=access.viewed(equation, position))
    elif is_reduction(primitive):
        length = access.steps_of(equation)
        at = access.reduced(equation, position, Index.of(Loop("r", length)))
        yield inputs[0], _Read(root, at, primitive, count * typical(length))
    elif primitive is p.gather:
        found: list[tuple[Atom, Index]] = []

        def note(index: Atom, at: Index) -> tuple[Atom, Index]:
            found.append((index, at))
            return index, at

        note(inputs[0], access.indexed(inputs[0], inputs[1:], params["axes"], position, note))
        yield from ((x, read._replace(position=at)) for x, at in found)
    elif is_elementwise(primitive):
        yield from ((x, read if x.shape else read._replace(position=Index())) for x in inputs)
    elif primitive in PLACEMENTS and not is_written_in_parts(equation, policy):
        for part in access.parts_of(equation):
            place = access.placed(part, out, position, policy.shortest_run)
            # The few reads that fall in a margin do not count as repeated work.
            margin = _count(part.operand) >= _count(out) * (1 - policy.margin)
            share = count * _count(part.operand) // _count(out) if margin else count
            yield part.operand, read._replace(position=place[0] if place else Index(), count=share)
    else:
        for number, x in enumerate(inputs):
            size = _count(inputs[1] if primitive is p.scatter and number else x)
            yield x, _Read(root, Index.of(Loop(f"x{number}", size_of(x))), primitive, size)


def _fuses(
    equation: Equation, reads: dict[_Read, int], estimate: _Estimate, policy: Policy
) -> bool:
    primitive, size = equation.primitive, _count(equation.outputs[0])
    if is_written_in_parts(equation, policy) or max(reads.values()) > policy.deepest_chain:
        return False
    if any(len(list(read.position.atoms())) > policy.most_atoms for read in reads):
        return False
    more = len(equation.inputs) - 1  # arrays that a reader might then have to load
    if more > 0 and any(len(read.root.arrays) + more >= policy.most_arrays for read in reads):
        return False
    if estimate.follows_heavy:
        read = next(iter(reads))
        free = read.root.heavy is None or not is_heavy(primitive)
        return len(reads) == 1 and read.aligned and read.count == size and free
    if primitive.traits.view or primitive in (p.iota, p.size_of):
        return len(reads) <= policy.most_reads or estimate.cost == 0
    if any(read.root.nodes > policy.most_nodes for read in reads):
        return False
    # A product reads its operands many times over, so they are stored, unless that would undo
    # their packing.
    if primitive is not p.cast and any(read.within is p.dot_general for read in reads):
        return estimate.unpacks and estimate.is_cheap(policy) and len(reads) <= policy.most_reads
    count = sum(read.count for read in reads)
    if count <= size and len(reads) <= policy.most_parts:
        return True
    # Such as an activation, which each tap of a window would compute again.
    if estimate.may_follow and any(read.within and read.count > size for read in reads):
        return False
    if count > size * policy.most_reads and estimate.loads and primitive is not p.cast:
        return False
    return estimate.is_cheap(policy) and len(reads) <= policy.most_reads


def _call_fuses(equation: Equation, reads: dict[_Read, int], policy: Policy) -> bool:
    (read, depth), *others = reads.items()
    room = read.root.nodes <= policy.most_nodes and depth <= policy.deepest_chain
    is_once = not others and read.count <= _count(equation.outputs[0])
    return is_once and room and read.root.may_call


def _must_be_stored(equation: Equation, fuses: bool) -> tuple[Atom, ...]:
    primitive, inputs = equation.primitive, equation.inputs
    if primitive is p.scatter:
        # Updates that were fused might read the array itself, which would then have to be copied.
        return inputs[: 2 if _count(inputs[1]) * 2 <= _count(inputs[0]) else 1]
    # With nothing fused into it, a long function has one kernel for all uses that are stored.
    return inputs if is_update(primitive) or (primitive is p.apply_each and not fuses) else ()


def _take_in(root: Root, equation: Equation, may_call: bool, policy: Policy) -> None:
    """Count an equation among those that a root computes."""
    primitive, inputs, _, (out,), _ = equation
    cost, is_call = primitive.traits.cost, may_call and primitive is p.apply_each
    root.may_call &= may_call
    root.calls |= is_call
    root.nodes += policy.special_nodes if cost >= policy.special_cost and not is_call else cost > 0
    root.cost += cost
    root.arrays.discard(out)
    root.arrays.update(x for x in inputs if isinstance(x, Var))
    if is_heavy(primitive):
        root.heavy = primitive
        root.steps = access.steps_of(equation) if is_reduction(primitive) else 0


def find_roots(program: Program, policy: Policy) -> list[Root]:
    """The equations whose results are stored, in order."""
    estimates, stored = _estimates(program, policy), set(program.outputs)
    reads: defaultdict[Atom, dict[_Read, int]] = defaultdict(dict)  # each with its depth
    roots, in_lanes = [], beside_calls(program, policy)
    for equation in reversed(program.equations):
        if not is_nested(equation, policy):
            operands = {x: False for x in equation.inputs if type(x) is Var}
            roots.append(Root(equation, reads=operands))
            stored.update(equation.inputs)
            continue
        primitive, (out,) = equation.primitive, equation.outputs
        if 0 in out.shape or not (out in stored or reads[out]):
            continue
        may_call = out in in_lanes
        if out in stored or is_update(primitive):
            fuses = False
        elif primitive is p.apply_each:
            fuses = may_call and _call_fuses(equation, reads[out], policy)
        else:
            is_barred = not may_call and any(read.root.calls for read in reads[out])
            fuses = not is_barred and _fuses(equation, reads[out], estimates[out], policy)
        if fuses:
            own = reads.pop(out)
        else:
            roots.append(Root(equation))
            own = {_Read(roots[-1], Index.of(Loop("i", size_of(out))), None, _count(out)): 0}
        stored.update(_must_be_stored(equation, fuses))
        step = policy.gather_depth if primitive is p.gather else 1
        for read, depth in own.items():
            _take_in(read.root, equation, may_call, policy)
            for x, inner in _operand_reads(equation, read, policy):
                reads[x][inner] = max(depth + step, reads[x].get(inner, 0))
    # What is left are the reads of stored values.
    order = [*program.inputs, *(x for equation in program.equations for x in equation.outputs)]
    for x in order:
        for read in reads.get(x, ()):
            root, aligned = read.root, read.aligned and read.count == _count(x)
            root.reads[x] = aligned and root.reads.get(x, True)
            if root.steps != 0 and read.within and _count(x) > _count(root.equation.outputs[0]):
                root.terms.add((x, read.position))
    return roots[::-1]

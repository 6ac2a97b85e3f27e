"""Checks what the backends take for granted, since they run nests with no bounds checks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

from slope.backend import Atom, Var, typical_of
from slope.errors import ProgramError
from slope_loops.access import size_of
from slope_loops.indices import Index, Loop, Space
from slope_loops.nests import Apply, Call, Nest, Node, Product, in_order, loads_in, points
from slope_loops.stages import Control, Fused, Stage


def _require(holds: object, rule: str, nest: Nest | None = None) -> None:
    if not holds:
        where = f" in the nest of {', '.join(str(x.spec) for x in nest.results)}" if nest else ""
        raise ProgramError(
            f"slope-loops broke a rule{where}: {rule}. Use the numpy backend, and report this."
        )


def _uses_only(nodes: Iterable[Node], loops: Collection[Loop]) -> bool:
    atoms = (atom for node in nodes for index in node.indices for atom in index.atoms())
    return all(atom in loops for atom in atoms if isinstance(atom, Loop))


def _within(index: Index, array: Var) -> bool:
    """With symbolic sizes, this is tried at typical values."""
    return typical_of(index.low) >= 0 and typical_of(size_of(array) - index.high) > 0


def _is_typed(node: Node) -> bool:
    if isinstance(node, Apply):
        settings = {"dtype": node.dtype} if node.primitive.name in ("cast", "bitcast") else {}
        scalars = (Var((), arg.dtype) for arg in node.args)
        return node.primitive.infer(*scalars, **settings)[1] is node.dtype
    if isinstance(node, Call):
        ends = *node.function.inputs, *node.function.outputs
        return [x.dtype for x in ends] == [x.dtype for x in (*node.args, node)]
    if isinstance(node, Product):
        left, right = (arg.dtype for arg in node.args)
        return left is right and (left is node.dtype or left.bits < node.dtype.bits)
    return all(arg.dtype is node.dtype for arg in node.args)


def _check_nest(nest: Nest) -> None:
    def require(holds: object, rule: str) -> None:
        _require(holds, rule, nest)

    heavy, loads = [node for node in nest.nodes if node.heavy], loads_in(nest.nodes)
    require(all(map(_is_typed, nest.nodes)), "each node has the dtype that its arguments give")
    typed = [*nest.results.items(), *((load.array, load) for load in loads)]
    require(all(x.dtype is node.dtype for x, node in typed), "an element has its array's dtype")
    if typical_of(points(nest.loops + nest.steps)):
        require(all(_within(x.index, x.array) for x in loads), "loads lie within their arrays")
        require(all(_within(nest.destination, x) for x in nest.results), "stores lie within theirs")
    require(_uses_only(nest.finish, nest.loops), "only reductions and products use the steps")
    require(_uses_only(nest.nodes, nest.loops + nest.steps), "indices use the nest's own loops")
    inner = in_order(arg for node in heavy for arg in node.args)
    require(not any(node.heavy for node in inner), "no reduction or product lies within another")
    if nest.product:
        require(len(heavy) == len(nest.steps) == 1, "a product is alone, and has one loop of steps")
        left, right = (in_order([arg]) for arg in nest.product.args)
        others = nest.loops[: 1 if nest.by_rows else -2] + nest.loops[-1:] + nest.steps
        apart = _uses_only(left, nest.loops[:-1] + nest.steps) and _uses_only(right, others)
        require(apart, "neither operand of a product depends on the other's free axis")
    if nest.has_calls:
        is_map = nest.whole and len(nest.loops) == 1 and not heavy
        places = (index for node in nest.nodes for index in node.indices)
        in_lanes = all(at == nest.destination or not at.terms for at in places)
        require(is_map and in_lanes, "a nest with calls reads at its own position or fixed ones")
    if nest.whole:
        in_turn = Space("i", tuple(loop.extent for loop in nest.loops)).position
        require(nest.destination == in_turn, "a whole nest writes in order")


def _check_stage(stage: Stage) -> None:
    made: set[Var] = set()
    for nest in stage.nests:
        _check_nest(nest)
        _require(nest.whole or len(stage.nests) == 1, "only whole nests share a stage", nest)
        own = [x for x in nest.inputs if x in stage.outputs]
        in_turn = all(x in made and nest.reads_by_rows(x) for x in own)
        _require(in_turn, "a nest reads only its own rows of what its stage has stored", nest)
        made.update(nest.results)


def verify(fused: Fused) -> None:
    """Raise `ProgramError` unless the steps are well formed."""
    stored: set[Atom] = set(fused.program.inputs)
    written: Counter[Var] = Counter()  # elements, by nests

    def are_ready(atoms: Iterable[Atom]) -> bool:
        return all(x in stored or not isinstance(x, Var) or 0 in x.shape for x in atoms)

    for step in fused.steps:
        _require(are_ready(step.inputs), "each array is complete before it is read")
        whole = not isinstance(step, Stage) or step.nests[0].whole or step.nests[0].update
        _require(not whole or stored.isdisjoint(step.outputs), "each array is stored once")
        if isinstance(step, Stage):
            _check_stage(step)
            for nest in step.nests:
                for x in nest.results:
                    written[x] += typical_of(size_of(x) if nest.update else points(nest.loops))
            sizes = {x: typical_of(size_of(x)) for x in step.outputs}
            _require(all(written[x] <= n for x, n in sizes.items()), "no element is stored twice")
            stored.update(x for x, n in sizes.items() if written[x] == n)
            continue
        stored.update(step.outputs)
        for body in step.bodies.values() if isinstance(step, Control) else ():
            verify(body)
    _require(are_ready(fused.program.outputs), "each result is complete")

"""Writes some reductions that go through the same terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from slope_iree._builder import vector_type
from slope_iree._cpu.code import Code, Int, Span, Vector, carried_lanes
from slope_iree._cpu.schedule import Across, Along
from slope_iree._cpu.values import At, Task, Values
from slope_iree._scalars import Scalars, identity_of
from slope_loops.indices import Loop
from slope_loops.nests import Node, Reduce

Sums = Sequence[str]


def _start(code: Code, node: Reduce, lanes: int) -> str:
    return code.constant(identity_of(node.combiner, node.dtype), node.dtype, lanes)


def _added(code: Code, node: Reduce, total: str, width: int, terms: str, lanes: int) -> str:
    """The totals after some terms, of which there may be fewer."""
    if lanes < width:
        picks, kind = [min(i, lanes) for i in range(width)], vector_type(node.dtype, lanes)
        terms = code.shuffle(terms, _start(code, node, lanes), picks, kind)
    return Scalars(code, node.dtype, width).apply(node.combiner, total, terms)


def _of_lanes(code: Code, node: Reduce, totals: Sums, lanes: int) -> str:
    """A vector of the total of each of some vectors' lanes."""
    count, wide = len(totals), carried_lanes(len(totals))
    vectors, each = [totals[min(i, count - 1)] for i in range(wide)], lanes
    while each > 1 or len(vectors) > 1:
        # A lone vector is paired with itself. In a pair, each total's halves are combined.
        kind, held = vector_type(node.dtype, lanes), lanes * min(len(vectors), 2)
        pairs = list(zip(vectors[::2], vectors[1::2] or vectors, strict=True))
        if each == 1:
            vectors, lanes = [code.shuffle(a, b, range(held), kind) for a, b in pairs], held
            continue
        each, lanes = each // 2, held // 2
        low = [i for i in range(held) if not i & each]
        halves = [
            [code.shuffle(a, b, [i + up for i in low], kind) for up in (0, each)] for a, b in pairs
        ]
        vectors = [Scalars(code, node.dtype, lanes).apply(node.combiner, *pair) for pair in halves]
    return code.resized(vectors[0], node.dtype, wide, count)


def _over(
    code: Code, loops: Sequence[Loop], body: Callable[..., Sums], kinds: Sums, at: At, *sums: str
) -> Sums:
    """Write `sums = body(at, *sums)` for each point of some loops."""
    if not loops:
        return body(at, *sums)

    def inner(i: Int, *sums: str) -> Sums:
        return _over(code, loops[1:], body, kinds, {**at, loops[0]: i}, *sums)

    return code.fold((0, loops[0].extent), inner, sums, kinds)


def write_along(task: Task, plan: Along) -> None:
    """With all the lanes of a total leading to one result."""
    code, (*outer, last), (*steps, step) = task.code, task.nest.loops, task.nest.steps

    def rows(at: At, vector: Vector) -> None:
        totals = [(node, i) for node in task.nest.reductions for i in range(vector.lanes)]
        kinds = [vector_type(node.dtype, plan.lanes) for node, _ in totals]

        def add(at: At, terms: Vector, *sums: str) -> Sums:
            places = ({**at, last: vector.start + i} for i in range(vector.lanes))
            values = [Values(task, there, step, terms) for there in places]
            return [
                _added(code, node, old, plan.lanes, values[i][node.args[0]], terms.lanes)
                for (node, i), old in zip(totals, sums, strict=True)
            ]

        def add_row(at: At, *sums: str) -> Sums:
            return code.sweep(Span.whole(step.extent), plan.lanes, partial(add, at), sums, kinds)

        starts = (_start(code, node, plan.lanes) for node, _ in totals)
        sums, count = _over(code, steps, add_row, kinds, at, *starts), vector.lanes
        given: dict[Node, str] = {
            node: _of_lanes(code, node, sums[i * count : (i + 1) * count], plan.lanes)
            for i, node in enumerate(task.nest.reductions)
        }
        Values(task, at, last, vector).store(given)

    task.each(outer, lambda at: code.sweep(task.span(last), plan.rows, partial(rows, at)))


def write_across(task: Task, plan: Across) -> None:
    """With a result in each lane."""
    code, nodes, (*outer, last) = task.code, task.nest.reductions, task.nest.loops
    (*steps, step), span = task.nest.steps, task.span(last)

    def totals(at: At, loops: Sequence[Loop], bounds: tuple[Int, Int], vector: Vector) -> Sums:
        """Over some whole loops, and a range of the innermost step."""
        width = carried_lanes(vector.lanes)
        kinds = [vector_type(node.dtype, width) for node in nodes]

        def add(at: At, i: Int, *sums: str) -> Sums:
            values = Values(task, {**at, step: i}, last, vector)
            pairs = zip(nodes, sums, strict=True)
            return [
                _added(code, n, old, width, values[n.args[0]], vector.lanes) for n, old in pairs
            ]

        def add_row(at: At, *sums: str) -> Sums:
            return code.fold(bounds, partial(add, at), sums, kinds)

        sums = _over(code, loops, add_row, kinds, at, *(_start(code, n, width) for n in nodes))
        return [
            code.resized(x, n.dtype, width, vector.lanes) for n, x in zip(nodes, sums, strict=True)
        ]

    def finish(at: At, vector: Vector, sums: Sums) -> None:
        Values(task, at, last, vector).store(dict(zip(nodes, sums, strict=True)))

    def in_registers(at: At, vector: Vector) -> None:
        finish(at, vector, totals(at, steps, (0, step.extent), vector))

    def in_memory(at: At, first: Int) -> None:
        part, arrays = (
            span.cut(code, first, plan.strip, plan.strip),
            [task.scratch(plan.strip, n.dtype) for n in nodes],
        )

        def held(vector: Vector) -> Sums:
            return [code.load(array, range(vector.lanes), vector.start - first) for array in arrays]

        def hold(vector: Vector, sums: Sums) -> None:
            for array, total in zip(arrays, sums, strict=True):
                code.store(total, array, range(vector.lanes), vector.start - first)

        def add(at: At, top: Int, vector: Vector) -> None:
            some, lanes = (top, code.least(top + plan.together, step.extent)), vector.lanes
            parts = zip(nodes, totals(at, (), some, vector), held(vector), strict=True)
            hold(vector, [_added(code, node, old, lanes, new, lanes) for node, new, old in parts])

        def add_rows(at: At) -> None:
            code.loop(
                (0, step.extent),
                lambda top: code.sweep(part, plan.lanes, partial(add, at, top)),
                plan.together,
            )

        code.sweep(part, plan.lanes, lambda v: hold(v, [_start(code, n, v.lanes) for n in nodes]))
        task.each(steps, add_rows, at)
        code.sweep(part, plan.lanes, lambda vector: finish(at, vector, held(vector)))

    if plan.strip:
        task.each(outer, lambda at: code.loop(span[:2], partial(in_memory, at), plan.strip))
    else:
        task.each(outer, lambda at: code.sweep(span, plan.lanes, partial(in_registers, at)))

"""Writes a matrix product.

A tile of the result stays in registers while the depth goes by. Each step loads one row of a panel,
and one element for each of the tile's rows. Tiles may overhang the edges, since they go to scratch
memory, from which a band of rows is finished while it is in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from slope import primitives as p
from slope_iree._builder import vector_type
from slope_iree._cpu.code import SQUARE, Array, Int, Span, Vector, spaced, split
from slope_iree._cpu.tiles import Tiles
from slope_iree._cpu.values import Task, Values
from slope_iree._scalars import Scalars
from slope_loops.extents import divides
from slope_loops.indices import Loop
from slope_loops.nests import Load, Node
from slope_loops.operands import is_adjacent, oriented


def write_product(task: Task, plan: Tiles, blocks: tuple[Int, Int] | None = None) -> None:
    """A range of the blocks of the task's matrices, or else all of them."""
    count = 1 if task.nest.by_rows else task.outer.stop - task.outer.start
    task.code.loop(blocks or (0, count * plan.blocks), lambda i: _Block(task, plan, i).write())


class _Block:
    """Some rows and columns of one matrix."""

    def __init__(self, task: Task, plan: Tiles, number: Int) -> None:
        self._task, self._code, self._plan, nest = task, task.code, plan, task.nest
        assert nest.product is not None
        self._product, self._dtype, (self._depth,) = nest.product, nest.product.dtype, nest.steps
        (self._left, self._down), (self._right, self._across) = oriented(nest, plan.swapped)
        # Taken by rows, a block is in one matrix, and its first row says which.
        self._at = {nest.loops[0]: task.outer.start + number // plan.blocks}
        column, row = split(number, [plan.across, plan.down])
        self._rows = task.span(self._down).share(self._code, plan.band, row, plan.down)
        self._columns = task.span(self._across).share(self._code, plan.width, column, plan.across)
        self._pitch = plan.columns
        self._totals = task.scratch(plan.band * self._pitch, self._dtype)
        self._lefts = self._source(self._left, plan.jump, plan.band)
        self._rights = self._source(self._right, plan.leap, self._pitch)

    def _source(self, operand: Node, in_place: int, size: int) -> Array:
        if in_place and isinstance(operand, Load):
            return self._task.arrays[operand.array]
        return self._task.scratch(size * self._plan.depth, self._dtype)

    def write(self) -> None:
        code, plan, whole = self._code, self._plan, Span.whole(self._depth.extent)
        once = plan.depth == self._depth.extent

        def pack_columns(steps: Span) -> None:
            if not plan.leap:
                self._pack(
                    self._right, self._across, self._columns, plan.width, steps, self._rights
                )

        def band(top: Int) -> None:
            def one_pass(first: Int) -> None:
                steps = whole.cut(code, first, plan.depth, plan.depth)
                if not once:
                    pack_columns(steps)
                if not plan.jump:
                    self._pack(self._left, self._down, rows, plan.rows, steps, self._lefts)
                code.loop(rows[:2], partial(self._row_of_tiles, rows, steps), plan.rows)

            rows = self._rows.cut(code, top, plan.band, plan.band)
            if not once:
                zeros, lanes = code.constant(0, self._dtype, plan.lanes), range(plan.lanes)
                code.loop(
                    (0, plan.band * self._pitch),
                    partial(code.store, zeros, self._totals, lanes),
                    plan.lanes,
                )
            code.loop(whole[:2], one_pass, plan.depth)
            self._finish(rows)

        if once:
            pack_columns(whole)
        code.loop(self._rows[:2], band, plan.band)

    def _pack(
        self, operand: Node, free: Loop, span: Span, width: int, steps: Span, into: Array
    ) -> None:
        """Store an operand as (panel, step, width)."""
        code, task, depth = self._code, self._task, self._depth

        def store(value: str, vector: Vector, step: Int) -> None:
            at = vector.start - span.start
            place = (at // width * self._plan.depth + (step - steps.start)) * width + at % width
            code.store(value, into, range(vector.lanes), place)

        def line(step: Int, vector: Vector) -> None:
            store(Values(task, {**self._at, depth: step}, free, vector)[operand], vector, step)

        def square(vector: Vector, deep: Vector) -> None:
            places = ({**self._at, free: vector.start + i} for i in range(vector.lanes))
            lines = [Values(task, at, depth, deep)[operand] for at in places]
            for i, turned in enumerate(code.turned(lines, self._dtype, deep.lanes)):
                store(turned, vector, deep.start + i)

        lanes = width if width <= SQUARE else math.gcd(width, SQUARE)
        if is_adjacent(operand, free):
            code.loop(steps[:2], lambda step: code.sweep(span, width, partial(line, step)))
        elif is_adjacent(operand, depth):
            code.sweep(span, lanes, lambda v: code.sweep(steps, SQUARE, partial(square, v)))
        else:
            code.sweep(span, lanes, lambda v: code.loop(steps[:2], lambda step: line(step, v)))

    def _start(self, operand: Node, free: Loop, at: Int, step: Int) -> Int:
        values = Values(self._task, {**self._at, free: at}, self._depth, Vector(step, 1))
        assert isinstance(operand, Load)
        return values.position(operand.index + -self._task.arrays[operand.array].origin)

    def _row_of_tiles(self, band: Span, steps: Span, top: Int) -> None:
        code, plan, dtype = self._code, self._plan, self._dtype
        scalars, lanes = Scalars(code, dtype, plan.lanes), range(plan.lanes)
        cells = [(r, v * plan.lanes) for r in range(plan.rows) for v in range(plan.vectors)]
        kinds = [vector_type(dtype, plan.lanes)] * len(cells)
        # A tile that overhangs the last row repeats it.
        rows = [code.least(top + r, band.stop - 1) for r in range(plan.rows)]

        def tile(column: Int) -> None:
            def run(first: Int, *sums: str) -> Sequence[str]:
                done = first - steps.start
                if plan.jump:
                    starts = [self._start(self._left, self._down, row, first) for row in rows]
                else:
                    starts = [(top - band.start) * plan.depth + r for r in range(plan.rows)]
                if plan.leap:
                    panel = self._start(self._right, self._across, column, first)
                else:
                    panel = (column - self._columns.start) * plan.depth + done * plan.width

                def step(i: Int, *sums: str) -> list[str]:
                    at, moved = panel + i * (plan.leap or plan.width), i * (plan.jump or plan.rows)
                    vectors = {
                        c: code.load(self._rights, lanes, at + c) for _, c in cells[: plan.vectors]
                    }
                    results = []
                    for (r, c), total in zip(cells, sums, strict=True):
                        if not c:
                            factor = code.load(
                                self._lefts, spaced(plan.lanes, 0), starts[r] + moved
                            )
                        results.append(scalars.apply(p.mul_add, factor, vectors[c], total))
                    return results

                even = divides(plan.run, self._depth.extent)
                count = plan.run if even else steps.stop - first
                return code.fold((0, count), step, sums, kinds)

            zeros = [code.constant(0, dtype, plan.lanes)] * len(cells)
            if plan.run == plan.depth:
                sums = run(steps.start, *zeros)
            else:
                sums = code.fold(steps[:2], run, zeros, kinds, plan.run)
            corner = (top - band.start) * self._pitch + (column - self._columns.start)
            for (r, c), total in zip(cells, sums, strict=True):
                at = corner + (r * self._pitch + c)
                if plan.depth != self._depth.extent:
                    total = scalars.apply(p.add, code.load(self._totals, lanes, at), total)
                code.store(total, self._totals, lanes, at)

        code.loop(self._columns[:2], tile, plan.width)

    def _finish(self, band: Span) -> None:
        code, plan, (*_, outer, inner) = self._code, self._plan, self._task.nest.loops
        sides = (band, self._pitch), (self._columns, 1)
        (rows, row_step), (columns, step) = sides[::-1] if plan.swapped else sides

        def vector(row: Int, v: Vector) -> None:
            at = (row - rows.start) * row_step + (v.start - columns.start) * step
            total = code.load(self._totals, spaced(v.lanes, step), at)
            Values(self._task, {**self._at, outer: row}, inner, v).store({self._product: total})

        lanes = math.gcd(plan.band if plan.swapped else plan.width, 2 * plan.lanes)
        code.loop(rows[:2], lambda row: code.sweep(columns, lanes, partial(vector, row)))

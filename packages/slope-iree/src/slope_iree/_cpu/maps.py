"""Writes a map or an update."""

from __future__ import annotations

from slope_iree._cpu.code import SQUARE, Int, Vector
from slope_iree._cpu.schedule import Map
from slope_iree._cpu.values import At, Task, Values, step_of
from slope_loops.nests import Node, loads_in

_ROWS_TOGETHER = 16  # of a transpose, so that each cache line is used up before it is evicted


def write_map(task: Task, plan: Map) -> None:
    """Over the task's span."""
    code, loop, down = task.code, plan.loop, plan.down

    def row(at: At) -> None:
        code.sweep(task.span(loop), plan.lanes, lambda v: Values(task, at, loop, v).store())

    def rows(at: At) -> None:
        assert down is not None
        start, stop = task.span(down)[:2]

        def strip(first: Int) -> None:
            bounds = first, code.least(first + _ROWS_TOGETHER, stop)
            code.sweep(task.span(loop), plan.lanes, lambda v: _column(task, plan, at, bounds, v))

        code.loop((start, stop), strip, _ROWS_TOGETHER)

    task.each([x for x in task.nest.loops if x not in (loop, down)], rows if down else row)


def _column(task: Task, plan: Map, at: At, rows: tuple[Int, Int], vector: Vector) -> None:
    """One vector of each of some rows. What is adjacent down them is transposed in registers."""
    code, loop, down, (first, stop) = task.code, plan.loop, plan.down, rows
    assert down is not None

    def square(top: Int) -> None:
        turned: dict[Node, list[str]] = {}
        for load in loads_in(task.nest.nodes):
            if step_of(load.index, down) == 1 and step_of(load.index, loop, vector.window) not in (
                0,
                1,
            ):
                places = ({**at, loop: vector.start + i} for i in range(vector.lanes))
                lines = [Values(task, there, down, Vector(top, SQUARE))[load] for there in places]
                turned[load] = code.turned(lines, load.dtype, SQUARE)
        for i in range(SQUARE):
            given = {load: lines[i] for load, lines in turned.items()}
            Values(task, {**at, down: top + i}, loop, vector).store(given)

    if plan.squares and vector.lanes == SQUARE:
        middle = first + (stop - first) // SQUARE * SQUARE
        code.loop((first, middle), square, SQUARE)
        first = middle
    code.loop((first, stop), lambda row: Values(task, {**at, down: row}, loop, vector).store())

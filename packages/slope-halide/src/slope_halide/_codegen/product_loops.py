"""Halide's side of a matrix product: packing, the register tile, and the loops around them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import halide as hl

from slope_halide._codegen.loops import GUARD, SHIFT, Func, Pipeline
from slope_halide._codegen.scalars import Expr, expression

if TYPE_CHECKING:
    from slope_halide._schedule.products import Tiles

_ROUND = hl.TailStrategy.RoundUp


def _is_ragged(extent: Any, step: int) -> bool:
    return not isinstance(extent, int) or extent % step > 0


class Product:
    """A stack of matrix products. Each operand is a Func of (depth, its free axis, batch).

    Rows that are read in place have the step within a run first, and then the run's first depth.
    """

    def __init__(self, left: Func, right: Func, sizes: tuple[Any, Any, Any], **tiles: Any) -> None:
        t = self._tiling = cast("Tiles", SimpleNamespace(**tiles))
        height, breadth, length = sizes
        if t.swapped:
            left, right, height, breadth = right, left, breadth, height
        passes, width = (length + t.depth - 1) // t.depth, t.vectors * t.lanes
        self._height, self._is_one_pass = height, isinstance(passes, int) and passes == 1
        depth, run = t.depth, t.run
        if (
            not isinstance(length, int) and run == depth
        ):  # equal passes, so a short one packs little
            depth = run = (length + passes - 1) // passes
        x, y, k, b, lane, part = self._variables = [hl.Var(name) for name in "xykblp"]

        def below(at: Expr, end: Any, step: int) -> Expr:
            return hl.min(hl.likely(at), end - 1) if _is_ragged(end, step) else at

        # Tiles that overhang an edge repeat the last row or column, and that part is never read.
        self._columns, self._rows = hl.Func("columns"), hl.Func("rows")
        deep = below(k, length, t.depth)
        self._loaded = hl.Func("loaded")
        self._loaded[lane, k, x, b] = right[deep, below(x * width + lane, breadth, width), b]
        self._columns[lane, k, x, b] = self._loaded[lane, k, x, b]
        row = hl.min(y, height - 1) if _is_ragged(height, t.rows) else y

        self._tile, self._total, self._once = hl.Func("tile"), hl.Func("total"), hl.Var("once")
        self._step = hl.RDom([(0, run), (0, t.depth // t.run)])
        first = part * depth + self._step.y * t.run
        at = first + self._step.x
        self._ragged = _is_ragged(length, t.depth)
        if self._ragged:
            self._step.where((at if t.run == t.depth else first) < length)
        zero = hl.cast(left.type(), 0)
        self._tile[x, y, part, b] = zero
        packed = t.column_order == "direct"  # in whole panels, so a tile may overhang
        column = right[at, x, b] if packed else self._columns[x % width, at, x // width, b]
        if t.row_order == "direct":
            factor = left[self._step.x, first, row, b]
        else:
            self._rows[k, y, b] = left[deep, row, b]
            factor = self._rows[at, y, b]
        self._tile[x, y, part, b] += factor * column
        if self._is_one_pass:
            self._total[x, y, b, self._once] = self._tile[x, y, 0, b]
        else:
            self._pass = hl.RDom([(0, passes)])
            self._total[x, y, b, self._once] = zero
            self._total[x, y, b, self._once] += self._tile[x, y, self._pass.x, b]

    def at(self, column: Any, row: Any, batch: Any = 0) -> Expr:
        x, y = (row, column) if self._tiling.swapped else (column, row)
        return expression(self._total[x, y, batch, 0])

    def schedule(self, kernel: Pipeline) -> None:
        t, out, total, tile = self._tiling, kernel.out, self._total, self._tile
        x, y, *_ = self._variables
        width, (inner, outer, *batch) = t.vectors * t.lanes, out.args()
        across, down = (outer, inner) if t.swapped else (inner, outer)
        task, strip, xi, yi = (hl.Var(name) for name in ("task", "strip", "xi", "yi"))
        high = t.rows * (4 if t.swapped else 1)

        # The result is finished a strip of tiles at a time, while that is in the nearest cache.
        out.split(across, across, xi, t.task_columns, GUARD)
        tall: Any = t.task_rows
        if t.parts:  # equal tasks, as many times `parts` as it takes
            tasks = (self._height + t.parts * tall - 1) // (t.parts * tall) * t.parts
            strips = (self._height + tasks * high - 1) // (tasks * high)
            tall = hl.clamp(strips * high, 1, tall)
        out.split(down, down, yi, tall, GUARD).split(yi, strip, yi, high, GUARD)
        first, second = (yi, xi) if t.swapped else (xi, yi)
        out.reorder(first, second, strip, across, down, *batch)
        out.fuse(across, down, task)
        if batch:
            out.fuse(task, *batch, task)
        out.never_partition([task, strip, second])
        if t.finish > 1:
            out.vectorize(first, t.finish, GUARD)
        if t.parallel:
            out.parallel(task)

        once = self._is_one_pass
        total.compute_at(out, strip if once else task).store_in(hl.MemoryType.Stack)
        total.align_bounds(x, width).bound_storage(x, t.task_columns)
        total.bound_storage(y, high if once else t.task_rows)
        for stage in [total] if once else [total, total.update()]:
            stage.tile(x, y, xi, yi, width, t.rows, _ROUND).vectorize(xi).never_partition_all()
        (total if once else total.update()).unroll(yi)
        if not once:
            total.update().reorder(xi, yi, x, y, self._pass.x)
        # A tile needs nearly every register, and LLVM spills it to keep other loops' constants.
        # A parallel loop of one pass, which Halide cannot tell, gives it a function of its own.
        total.bound(self._once, 0, 1 - hl.i32(kernel.start >> 63)).bound_storage(self._once, 2)
        (total if once else total.update()).parallel(self._once)
        tile.compute_at(total, x).vectorize(x).unroll(y)
        tile.update().reorder(x, y, self._step.x, self._step.y).vectorize(x).unroll(y)
        if t.unrolled and not self._ragged:
            tile.update().unroll(self._step.x, 2)

        if t.column_order != "direct":
            self._pack_columns(*((out, task) if once else (total, self._pass.x)))
        if t.row_order != "direct":
            self._pack_rows()

    def _pack_columns(self, *level: Any) -> None:
        t, (x, _, k, _, lane, _), xi, yi = self._tiling, self._variables, hl.Var(), hl.Var()
        width = t.vectors * t.lanes
        columns = self._columns.store_in(hl.MemoryType.Stack).bound(lane, 0, width)
        columns.compute_at(*level)
        columns.bound_storage(k, t.depth).bound_storage(x, t.task_columns // width)
        if t.column_order == "free":
            columns.reorder(lane, x, k).vectorize(lane).never_partition([k])
        else:
            columns.split(lane, lane, xi, t.lanes).reorder(xi, k, lane, x).vectorize(xi)
            columns.never_partition_all()
        if t.column_order == "depth":  # load squares along the depth, and shuffle them
            columns.split(k, k, yi, t.lanes, SHIFT).unroll(yi)
            self._loaded.compute_at(columns, k).vectorize(k).unroll(lane)

    def _pack_rows(self) -> None:
        t, (_, y, k, *_) = self._tiling, self._variables
        rows = self._rows.compute_at(self._total, y).store_in(hl.MemoryType.Stack)
        rows.bound_storage(k, t.depth)
        if t.row_order == "free":
            rows.reorder_storage(y, k).reorder(y, k).vectorize(y)
        elif t.row_order == "depth":
            rows.vectorize(k, 1 << min(t.lanes, t.depth).bit_length() - 1, GUARD)

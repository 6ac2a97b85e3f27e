"""Halide's side of a matrix product: packing, the register tile, and the loops around them."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import halide as hl

from slope_halide._codegen.loops import GUARD, SHIFT, Func, Pipeline
from slope_halide._codegen.scalars import Expr, bits, expression

if TYPE_CHECKING:
    from slope_halide._schedule.products import Tiles

_ROUND = hl.TailStrategy.RoundUp


def _is_ragged(extent: Any, step: int) -> bool:
    return not isinstance(extent, int) or extent % step > 0


class _Terms(NamedTuple):
    """The two factors of each term of a tile, over a domain of their own."""

    steps: list[Any]
    factor: Expr
    column: Expr


class Product:
    """A stack of matrix products. Each operand is a Func of (depth, its free axis, batch).

    Rows that are read in place have the step within a run first, and then the run's first depth.
    """

    _group = 1  # elements of the depth that a step takes

    def __init__(self, left: Func, right: Func, sizes: tuple[Any, Any, Any], **tiles: Any) -> None:
        t = self._tiling = cast("Tiles", SimpleNamespace(**tiles))
        height, breadth, length = sizes
        if t.swapped:
            left, right, height, breadth = right, left, breadth, height
        left, right, length = self._grouped(left, right, length)
        passes, width = (length + t.depth - 1) // t.depth, t.vectors * t.lanes
        self._height, self._is_one_pass = height, isinstance(passes, int) and passes == 1
        depth, run = t.depth, t.run
        if not isinstance(length, int) and run == depth:  # equal passes, so that none is short
            depth = run = (length + passes - 1) // passes
        x, y, k, b, lane, part = self._variables = [hl.Var(name) for name in "xykblp"]
        g = self._member = [hl.Var("g")] if self._group > 1 else []

        def below(at: Expr, end: Any, step: int) -> Expr:
            return hl.min(hl.likely(at), end - 1) if _is_ragged(end, step) else at

        # Tiles that overhang an edge repeat the last row or column, and that part is never read.
        self._columns, self._rows = hl.Func("columns"), hl.Func("rows")
        deep, across = below(k, length, t.depth), below(x * width + lane, breadth, width)
        self._loaded = hl.Func("loaded")
        self._loaded[*g, lane, k, x, b] = right[*g, deep, across, b]
        self._columns[*g, lane, k, x, b] = self._loaded[*g, lane, k, x, b]
        row = hl.min(y, height - 1) if _is_ragged(height, t.rows) else y
        if t.row_order != "direct":
            self._rows[*g, k, y, b] = left[*g, deep, row, b]

        self._place = [x, panel := hl.Var("panel"), y, part, b]  # of a tile's element

        def terms() -> _Terms:
            steps = hl.RDom([*[(0, self._group)] * len(g), (0, run), (0, t.depth // t.run)])
            *member, step, runs = (steps[i] for i in range(steps.dimensions()))
            first = part * depth + runs * t.run
            at = first + step
            if self._ragged:
                steps.where((at if t.run == t.depth else first) < length)
            packed = t.column_order == "direct"  # in whole panels, so a tile may overhang
            return _Terms(
                [*member, step, runs],
                left[*member, step, first, row, b]
                if t.row_order == "direct"
                else self._rows[*member, at, y, b],
                right[at, panel * width + x, b]
                if packed
                else self._columns[*member, x, at, panel, b],
            )

        self._tile, self._total, self._once = hl.Func("tile"), hl.Func("total"), hl.Var("once")
        self._ragged = _is_ragged(length, t.depth)
        self._steps = self._define_tile(terms)

        def sums(number: Any) -> Expr:  # integers are added unsigned, since they may wrap round
            value = expression(self._tile[x % width, x // width, y, number, b])
            return bits(value) if value.type().is_int() else value

        if self._is_one_pass:
            self._total[x, y, b, self._once] = sums(0)
        else:
            self._pass = hl.RDom([(0, passes)])
            self._total[x, y, b, self._once] = hl.cast(sums(0).type(), 0)
            self._total[x, y, b, self._once] += sums(self._pass.x)

    def _grouped(self, left: Func, right: Func, length: Any) -> tuple[Func, Func, Any]:
        return left, right, length

    def _define_tile(self, terms: Callable[[], _Terms]) -> list[Any]:
        """Returns the variables of its steps."""
        steps, factor, column = terms()
        self._tile[self._place] = hl.cast(expression(factor).type(), 0)
        self._tile[self._place] += factor * column
        return steps

    def _schedule_tile(self) -> None:
        x, y, *_ = self._variables
        self._tile.update().reorder(x, y, *self._steps).vectorize(x).unroll(y)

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
        tile.compute_at(total, x).bound(x, 0, width).vectorize(x).unroll(y)
        self._schedule_tile()
        if t.unrolled and not self._ragged:
            tile.update().unroll(self._steps[-2], 2)

        if t.column_order != "direct":
            self._pack_columns(*((out, task) if once else (total, self._pass.x)))
        if t.row_order != "direct":
            self._pack_rows()

    def _pack_columns(self, *level: Any) -> None:
        t, (x, _, k, _, lane, _), xi, yi = self._tiling, self._variables, hl.Var(), hl.Var()
        width, g = t.vectors * t.lanes, self._member
        columns = self._columns.store_in(hl.MemoryType.Stack).bound(lane, 0, width)
        columns.compute_at(*level)
        columns.bound_storage(k, t.depth).bound_storage(x, t.task_columns // width)
        if t.column_order == "free":
            columns.reorder(lane, *g, x, k).vectorize(lane).never_partition([k])
        else:
            columns.split(lane, lane, xi, t.lanes).reorder(*g, xi, k, lane, x).vectorize(xi)
            columns.never_partition_all()
        if t.column_order == "depth":  # load squares along the depth, and shuffle them
            columns.split(k, k, yi, t.lanes, SHIFT).unroll(yi)
            self._loaded.compute_at(columns, k).vectorize(k).unroll(lane)
        for member in g:
            columns.bound(member, 0, self._group)
            if t.column_order == "depth":
                columns.vectorize(member)
                self._loaded.reorder_storage(member, k, lane).reorder(member, k).vectorize(member)
            else:
                columns.unroll(member)

    def _pack_rows(self) -> None:
        t, (_, y, k, *_), g = self._tiling, self._variables, self._member
        rows = self._rows.compute_at(self._total, y).store_in(hl.MemoryType.Stack)
        rows.bound_storage(k, t.depth)
        if t.row_order == "free":
            rows.reorder_storage(*g, y, k).reorder(y, *g, k).vectorize(y)
        elif t.row_order == "depth":
            rows.vectorize(k, 1 << min(t.lanes, t.depth).bit_length() - 1, GUARD)
        for member in g:
            rows.bound(member, 0, self._group)
            (rows.vectorize if t.row_order == "depth" else rows.unroll)(member)


_FACTORS = {"bfloat16": hl.BFloat(16), "int16": hl.Int(16), "int8": hl.Int(8), "uint8": hl.UInt(8)}


class NarrowProduct(Product):
    """Each step takes a group of neighbours along the depth, which one instruction adds up.

    The operands have the dtype `source`. `dot` has the size of a group, and the dtypes in which
    that instruction takes the rows and the columns.
    """

    def __init__(
        self, left: Func, right: Func, source: str, dot: Any, sizes: Any, **tiles: Any
    ) -> None:
        self._source, (self._group, *self._dtypes) = source, dot
        self._offsets: Func = None
        super().__init__(left, right, sizes, **tiles)

    def _grouped(self, left: Func, right: Func, length: Any) -> tuple[Func, Func, Any]:
        """Both with a first axis over the group, in the instruction's dtypes, and their depth."""
        size, member, found = self._group, hl.Var("member"), []
        for operand, dtype in zip((left, right), self._dtypes, strict=True):
            *step, k, free, b = (hl.Var() for _ in operand.args())
            if step:
                value = expression(operand[step[0] * size + member, k * size, free, b])
            elif _is_ragged(length, size):
                value = expression(operand[hl.min(k * size + member, length - 1), free, b])
                value = hl.select(k * size + member < length, value, hl.cast(value.type(), 0))
            else:
                value = expression(operand[k * size + member, free, b])
            if dtype == "int16":
                value = hl.u16(hl.reinterpret(_FACTORS[self._source], value))
            elif dtype != self._source:
                value = value ^ hl.u8(128)
            found.append(hl.Func("grouped"))
            found[-1][member, *step, k, free, b] = value
        return found[0], found[1], (length + size - 1) // size

    def _define_tile(self, terms: Callable[[], _Terms]) -> list[Any]:
        (_, y, _, b, _, part), (rows, columns) = self._variables, self._dtypes
        wide = hl.Float(32) if rows == "bfloat16" else hl.Int(32)

        def widened(factor: Expr, dtype: str) -> Expr:
            return hl.cast(wide, hl.reinterpret(_FACTORS[dtype], factor))

        start = hl.cast(wide, 0)
        if rows != columns:  # what moving the columns adds to each sum is taken off beforehand
            self._offset_steps, factor, _ = terms()
            self._offsets = hl.Func("offsets")
            self._offsets[y, part, b] = start
            self._offsets[y, part, b] += widened(factor, rows)
            start = self._offsets[y, part, b] * (128 if columns == "int8" else -128)
        steps, factor, column = terms()
        self._tile[self._place] = start
        self._tile[self._place] += widened(factor, rows) * widened(column, columns)
        return steps

    def _schedule_tile(self) -> None:
        t, (x, y, *_), (member, *steps), lane = self._tiling, self._variables, self._steps, hl.Var()
        update = self._tile.update().split(x, x, lane, t.lanes).reorder(member, lane, x, y, *steps)
        update.atomic().vectorize(member).vectorize(lane).unroll(x).unroll(y)
        if self._offsets is not None:
            (member, step, _), inner = self._offset_steps, hl.RVar("inner")
            update = self._offsets.compute_at(self._total, y).update().atomic().vectorize(member)
            if not self._ragged:
                update.split(step, step, inner, math.gcd(t.run, t.lanes)).vectorize(inner)

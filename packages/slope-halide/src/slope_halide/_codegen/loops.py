"""Halide's side of each kind of kernel: the stages that it adds, and its schedule.

Generated source calls these with the sizes that `tiling` chose. Sequences of dimensions are
innermost first, and the outermost one covers only the block that the kernel is called for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import halide as hl

from slope_halide._codegen import products, tiling
from slope_halide._codegen.scalars import (
    Expr,
    Scope,
    combine,
    expression,
    identity,
    stored_type,
)

Func = Any

_SHIFT, _GUARD = hl.TailStrategy.ShiftInwards, hl.TailStrategy.GuardWithIf
_ROUND = hl.TailStrategy.RoundUp
_PAGE_BITS = 30  # Halide's coordinates have 32 bits, so a huge array is a matrix of such pages


def _paged(position: Expr) -> list[Expr]:
    position = hl.i64(position)
    return [hl.i32(position & 2**_PAGE_BITS - 1), hl.i32(position >> _PAGE_BITS)]


def _lay_out_flat(buffer: Any) -> None:
    buffer.dim(0).set_min(0)
    if buffer.dimensions() > 1:
        buffer.dim(1).set_min(0).set_stride(2**_PAGE_BITS)


class Array:
    """An input, indexed by position."""

    def __init__(self, dtype: str, huge: bool) -> None:
        self.buffer = hl.ImageParam(stored_type(dtype), 1 + huge)
        _lay_out_flat(self.buffer)

    def __getitem__(self, position: Expr) -> Expr:
        return self.buffer[
            _paged(position) if self.buffer.dimensions() > 1 else [hl.i32(expression(position))]
        ]


class Kernel:
    """A pipeline that computes `count` passes of its outermost loop, from `start`."""

    def __init__(self, *, huge: bool = False) -> None:
        self.huge = huge
        self.start, self.count = hl.Param(hl.Int(64), "start"), hl.Param(hl.Int(32), "count")
        self.zero = hl.u32(self.start >> 63)
        self.inputs: list[Array] = []
        self.tiles: list[tuple[Func, Func]] = []
        self.holders: list[Func] = []
        self.out: Func = None
        self.autoscheduler: str | None = None

    def input(self, dtype: str, *, huge: bool = False) -> Array:
        self.inputs.append(Array(dtype, huge))
        return self.inputs[-1]

    def scope(self, *variables: Any) -> Scope:
        return Scope(self.zero, *variables)

    def opaque(self, position: Expr) -> Expr:
        """A row's start, hidden so that Halide does not fold it into the steps along the row.

        LLVM would then compute the addresses of a tile's rows as a vector, anew at each step.
        """
        hidden = position ^ hl.cast(position.type(), self.zero)
        return hl.unsafe_promise_clamped(hidden, position, position)

    def held(self, scope: Scope, load: Expr) -> Expr:
        """A load of an element that the map overwrites, which is made once, before any store."""
        self.holders.append(scope.define("held", load))
        return expression(self.holders[-1][scope.variables])

    def transposed(self, scope: Scope, load: Expr) -> Expr:
        """A load that `schedule_map` makes along another dimension, and then shuffles."""
        loaded = scope.define("loaded", load)
        self.tiles.append((loaded, scope.define("turned", expression(loaded[scope.variables]))))
        return expression(self.tiles[-1][1][scope.variables])

    def output(
        self, out: Func, dtypes: Sequence[str], extents: Sequence[int], strides: Sequence[int]
    ) -> None:
        """Store a Func's values with these strides. The outermost extent is left out."""
        if out.types() != list(map(stored_type, dtypes)):  # it would overrun its arrays
            raise hl.HalideError(f"The results have the types {out.types()}, not {dtypes}.")
        self.out = out
        for number, buffer in enumerate(out.output_buffers()):
            for i, (extent, step) in enumerate(zip([*extents, self.count], strides, strict=True)):
                buffer.dim(i).set_stride(step)
                if number == 0:
                    buffer.dim(i).set_bounds(0, extent)

    def leave_to(self, autoscheduler: str, extents: Sequence[int], sizes: Sequence[int]) -> None:
        """Have an autoscheduler decide, for these extents of the output and sizes of the inputs."""
        self.autoscheduler = autoscheduler
        self.out.set_estimates([(0, extent) for extent in extents])
        self.start.set_estimate(0)
        self.count.set_estimate(extents[-1])
        for array, size in zip(self.inputs, sizes, strict=True):
            array.buffer.set_estimates([(0, size)])


def schedule_map(
    kernel: Kernel, dimension: int, width: int, tile: tuple[int, int] | None, edges: bool
) -> None:
    """The last vector of a row overlaps the one before, so the body is compiled only once."""
    out = kernel.out
    variables, lane = out.args(), hl.Var("lane")
    x, inside = variables[dimension], variables[:dimension]
    out.never_partition_all()
    if width > 1:
        out.split(x, x, lane, width, _SHIFT).reorder(lane, *inside, x).vectorize(lane)
    for variable in inside:
        out.unroll(variable)
    if tile:
        y, run = variables[tile[0]], hl.Var("run")
        out.split(y, y, run, tile[1], _SHIFT).reorder(run, *variables[: tile[0]], y)
        for loaded, turned in kernel.tiles:
            turned.compute_at(out, x).split(y, y, run, width).vectorize(x).unroll(run)
            loaded.compute_at(turned, y).vectorize(y).unroll(x)
    if edges:
        out.partition(x, hl.Partition.Auto)


def schedule_overwrite(kernel: Kernel, width: int) -> None:
    """No element may be done twice, so a row's last vector keeps the lanes that it overlaps."""
    out, lane = kernel.out, hl.Var("lane")
    x = out.args()[0]
    if width > 1:
        out.split(x, x, lane, width, hl.TailStrategy.ShiftInwardsAndBlend).vectorize(lane)
    for holder in kernel.holders:
        holder.compute_at(out, x)
        if width > 1:
            holder.vectorize(x, width)


def _domain(extents: Sequence[Any]) -> list[Any]:
    domain = hl.RDom([(0, extent) for extent in extents])
    return [domain[i] for i in range(len(extents))]


def _tree(op: Callable[[Expr, Expr], Expr], terms: list[Expr]) -> Expr:
    while len(terms) > 1:
        half = len(terms) // 2
        terms = [*map(op, terms[:half], terms[half : 2 * half]), *terms[2 * half :]]
    return expression(terms[0])


class Reduction:
    """Combines a Func over its first dimensions, which have the extents `steps`."""

    def __init__(self, term: Func, op: str, dtype: str, steps: Sequence[int]) -> None:
        self._term, self._steps, self._kept = term, steps, term.args()[len(steps) :]
        self._op: Callable[[Expr, Expr], Expr] = lambda a, b: combine(op, dtype, a, b)
        self._identity, self._total = identity(op, dtype), hl.Func("total")

    def in_order(self) -> Expr:
        """The result, from one accumulator."""
        total, kept, self._r = self._total, self._kept, _domain(self._steps)
        total[kept] = self._identity
        total[kept] = self._op(total[kept], self._term[[*self._r, *kept]])
        return expression(total[kept])

    def schedule_across(self, out: Func, strip: int, width: int, unroll: int) -> None:
        total, x, r = self._total, self._kept[0], self._r
        column, lane, step = hl.Var("column"), hl.Var("lane"), hl.RVar("step")
        out.never_partition_all().split(x, x, column, strip, _SHIFT)
        out.split(column, column, lane, width, _SHIFT)
        total.compute_at(out, x).store_in(hl.MemoryType.Stack).bound_extent(x, strip)
        total.split(x, x, lane, width, _SHIFT)
        update = total.update().split(x, x, lane, width, _GUARD).split(r[0], r[0], step, unroll)
        update.reorder(lane, step, x, *r).unroll(step)
        if width > 1:
            for stage in (out, total, update):
                stage.vectorize(lane)

    def in_lanes(self, width: int, lanes: int, rows: int) -> Expr:
        """The result, from `width` accumulators that take the terms in turn."""
        total, kept, lane = self._total, self._kept, hl.Var("lane")
        at, row, self._rows = [lane, *kept], kept[0], rows
        whole, rest = divmod(self._steps[0], width)
        total[at] = self._identity
        total.bound(lane, 0, width).vectorize(lane).unroll(row)
        r, *outer = _domain([whole, *self._steps[1:]])
        total[at] = self._op(total[at], self._term[[r * width + lane, *outer, *kept]])
        total.update().reorder(lane, row, r, *outer).vectorize(lane).unroll(row)
        if rest:
            r, *outer = _domain([rest, *self._steps[1:]])
            term = self._term[[whole * width + r, *outer, *kept]]
            total[[r, *kept]] = self._op(total[[r, *kept]], term)
            tail = total.update(1).unroll(row)
            (tail.vectorize if rest > 1 else tail.unroll)(r)
        vectors = [total[[lane + i, *kept]] for i in range(0, width, lanes)]
        self._folded = hl.Func("folded")
        self._folded[at] = _tree(self._op, vectors)
        self._folded.bound(lane, 0, lanes).vectorize(lane).unroll(row)
        return _tree(self._op, [self._folded[[i, *kept]] for i in range(lanes)])

    def schedule_along(self, out: Func) -> None:
        row = self._kept[0]
        if self._rows > 1:
            out.never_partition_all().vectorize(row, self._rows, _SHIFT)
        for stage in (self._total, self._folded):
            stage.compute_at(out, row)


def update(
    kernel: Kernel, entry: Func, op: str, dtype: str, extents: Sequence[int], width: int, back: int
) -> None:
    """Combine values into the output, in order.

    `entry` gives a position and a value. With `back`, the value is instead the output's own
    element that many places earlier.
    """
    out, r = hl.Func("out"), _domain([*extents, kernel.count])
    position = expression(entry[r][0])

    def at(place: Expr) -> list[Expr]:
        return _paged(place) if kernel.huge else [place]

    out[[hl.Var() for _ in at(position)]] = hl.undef(stored_type(dtype))
    value = out[at(position - back)] if back else entry[r][1]
    out[at(position)] = combine(op, dtype, out[at(position)], value)
    if width > 1:
        out.update().allow_race_conditions().vectorize(r[0], width, _GUARD)
    _lay_out_flat(out.output_buffer())
    kernel.out = out


class Product:
    """A stack of matrix products. Each operand is a Func of (depth, its free axis, batch).

    Rows that are read in place have the step within a run first, and then the run's first depth.
    """

    def __init__(self, left: Func, right: Func, sizes: tuple[int, int, int], **tiles: Any) -> None:
        t = self._tiling = products.Tiles(**tiles)
        height, breadth, length = sizes
        if t.swapped:
            left, right, height, breadth = right, left, breadth, height
        self._passes, width = -(-length // t.depth), t.vectors * t.lanes
        x, y, k, b, lane, part = self._variables = [hl.Var(name) for name in "xykblp"]

        def below(at: Expr, end: int, step: int) -> Expr:
            return hl.min(hl.likely(at), end - 1) if end % step else at

        # Tiles that overhang an edge repeat the last row or column, and that part is never read.
        self._columns, self._rows = hl.Func("columns"), hl.Func("rows")
        deep = below(k, length, t.depth)
        self._loaded = hl.Func("loaded")
        self._loaded[lane, k, x, b] = right[deep, below(x * width + lane, breadth, width), b]
        self._columns[lane, k, x, b] = self._loaded[lane, k, x, b]
        row = hl.min(y, height - 1) if height % t.rows else y

        self._tile, self._total, self._once = hl.Func("tile"), hl.Func("total"), hl.Var("once")
        self._step = hl.RDom([(0, t.run), (0, t.depth // t.run)])
        first = part * t.depth + self._step.y * t.run
        at = first + self._step.x
        self._ragged = length % t.depth > 0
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
        if self._passes == 1:
            self._total[x, y, b, self._once] = self._tile[x, y, 0, b]
        else:
            self._pass = hl.RDom([(0, self._passes)])
            self._total[x, y, b, self._once] = zero
            self._total[x, y, b, self._once] += self._tile[x, y, self._pass.x, b]

    def at(self, column: Any, row: Any, batch: Any) -> Expr:
        x, y = (row, column) if self._tiling.swapped else (column, row)
        return expression(self._total[x, y, batch, 0])

    def schedule(self, kernel: Kernel, lanes: int) -> None:
        t, out, total, tile = self._tiling, kernel.out, self._total, self._tile
        x, y, *_ = self._variables
        width, (inner, outer, batch) = t.vectors * t.lanes, out.args()
        across, down = (outer, inner) if t.swapped else (inner, outer)
        task, strip, xi, yi = (hl.Var(name) for name in ("task", "strip", "xi", "yi"))
        high = t.rows * (4 if t.swapped else 1)

        # The result is finished a strip of tiles at a time, while that is in the nearest cache.
        out.split(across, across, xi, t.task_columns, _GUARD)
        out.split(down, down, yi, t.task_rows, _GUARD).split(yi, strip, yi, high, _GUARD)
        first, second = (yi, xi) if t.swapped else (xi, yi)
        out.reorder(first, second, strip, across, down, batch)
        out.fuse(across, down, task).fuse(task, batch, task).never_partition([task, strip, second])
        if lanes > 1:
            out.vectorize(first, lanes, _GUARD)
        if t.parallel:
            out.parallel(task)

        once = self._passes == 1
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
        if t.run % 2 == 0 and not self._ragged:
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
            columns.split(k, k, yi, t.lanes, _SHIFT).unroll(yi)
            self._loaded.compute_at(columns, k).vectorize(k).unroll(lane)

    def _pack_rows(self) -> None:
        t, (_, y, k, *_) = self._tiling, self._variables
        rows = self._rows.compute_at(self._total, y).store_in(hl.MemoryType.Stack)
        rows.bound_storage(k, t.depth)
        if t.row_order == "free":
            rows.reorder_storage(y, k).reorder(y, k).vectorize(y)
        elif t.row_order == "depth":
            rows.vectorize(k, tiling.power_of_two(min(t.lanes, t.depth)), _GUARD)

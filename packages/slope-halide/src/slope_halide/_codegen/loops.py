"""Halide's side of maps, reductions and updates: the stages that each adds, and its schedule.

Generated source calls these with the sizes of its schedule. Sequences of dimensions are
innermost first, and the outermost one covers only the block that the kernel is called for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import halide as hl

from slope_halide._codegen.scalars import (
    Expr,
    Scope,
    combine,
    expression,
    identity,
    stored_type,
)

Func = Any

SHIFT, GUARD = hl.TailStrategy.ShiftInwards, hl.TailStrategy.GuardWithIf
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
            _paged(position) if self.buffer.dimensions() > 1 else [expression(position)]
        ]


class Pipeline:
    """A pipeline that computes `count` passes of its outermost loop, from `start`."""

    def __init__(self, *, huge: bool = False) -> None:
        self.huge = huge
        self.start, self.count = hl.Param(hl.Int(64), "start"), hl.Param(hl.Int(32), "count")
        self.zero = hl.u32(self.start >> 63)
        self.sizes: list[Any] = []
        self.inputs: list[Array] = []
        self.tiles: list[tuple[Func, Func]] = []
        self.holders: list[Func] = []
        self.out: Func = None
        self.autoscheduler: str | None = None
        self.features = ""  # LLVM's, if Halide's target lacks dot products that the processor has

    def size(self) -> Expr:
        """The next parameter."""
        self.sizes.append(hl.Param(hl.Int(32), f"s{len(self.sizes)}"))
        return hl.Expr(self.sizes[-1])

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
        self, out: Func, dtypes: Sequence[str], extents: Sequence[Any], strides: Sequence[Any]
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
    kernel: Pipeline,
    dimension: int,
    width: int,
    tile: tuple[int, int] | None,
    edges: bool,
    masked: bool,
) -> None:
    """Unless `masked`, a row's last vector overlaps the one before, so the body comes once."""
    out = kernel.out
    variables, lane = out.args(), hl.Var("lane")
    x, inside, tail = variables[dimension], variables[:dimension], GUARD if masked else SHIFT
    out.never_partition_all()
    if width > 1:
        out.split(x, x, lane, width, tail).reorder(lane, *inside, x).vectorize(lane)
    for variable in inside:
        out.unroll(variable)
    if tile:
        y, run = variables[tile[0]], hl.Var("run")
        out.split(y, y, run, tile[1], tail).reorder(run, *variables[: tile[0]], y)
        for loaded, turned in kernel.tiles:
            turned.compute_at(out, x).split(y, y, run, width).vectorize(x).unroll(run)
            loaded.compute_at(turned, y).vectorize(y).unroll(x)
    if edges or masked:
        out.partition(x, hl.Partition.Auto)


def schedule_overwrite(kernel: Pipeline, width: int, masked: bool) -> None:
    """No element may be done twice, so a row's last vector keeps the lanes that it overlaps."""
    out, lane = kernel.out, hl.Var("lane")
    x = out.args()[0]
    if width > 1:
        tail = GUARD if masked else hl.TailStrategy.ShiftInwardsAndBlend
        out.split(x, x, lane, width, tail).vectorize(lane)
    for holder in kernel.holders:
        holder.compute_at(out, x)
        if masked:
            holder.bound_storage(x, width)
        if width > 1:
            holder.vectorize(x, width, GUARD if masked else hl.TailStrategy.Auto)


def _domain(extents: Sequence[Any]) -> list[Any]:
    domain = hl.RDom([(0, extent) for extent in extents])
    return [domain[i] for i in range(len(extents))]


Totals = list[Expr]  # one for each reduction


class Reductions:
    """Combines each of a Func's values over its first dimensions, which have the extents `steps`.

    `ops` has the name of the op that combines each value's terms, and their dtype.
    """

    def __init__(self, term: Func, ops: Sequence[tuple[str, str]], steps: Sequence[Any]) -> None:
        self._term, self._steps, self._kept = term, steps, term.args()[len(steps) :]
        self._ops, self._total = ops, hl.Func("total")
        self._identities = [identity(*op) for op in ops]

    def _read(self, function: Func, at: Sequence[Any]) -> Totals:
        call, count = function[list(at)], len(self._ops)
        return [expression(call[i] if count > 1 else call) for i in range(count)]

    def _write(self, function: Func, at: Sequence[Any], values: Totals) -> None:
        function[list(at)] = tuple(values) if len(values) > 1 else values[0]

    def _combined(self, a: Totals, b: Totals) -> Totals:
        return [combine(*op, x, y) for op, x, y in zip(self._ops, a, b, strict=True)]

    def _add(self, at: Sequence[Any], step: Sequence[Any]) -> None:
        terms = self._read(self._term, [*step, *self._kept])
        self._write(self._total, at, self._combined(self._read(self._total, at), terms))

    def _tree(self, terms: list[Totals]) -> Totals:
        while len(terms) > 1:
            half = len(terms) // 2
            terms = [*map(self._combined, terms[:half], terms[half : 2 * half]), *terms[2 * half :]]
        return terms[0]

    def in_order(self) -> Totals:
        """The results, from one accumulator each."""
        self._r = _domain(self._steps)
        self._write(self._total, self._kept, self._identities)
        self._add(self._kept, self._r)
        return self._read(self._total, self._kept)

    def schedule_across(
        self, out: Func, strip: int, width: int, unroll: int, masked: bool, rows: int
    ) -> None:
        total, x, r = self._total, self._kept[0], self._r
        column, lane, step = hl.Var("column"), hl.Var("lane"), hl.RVar("step")
        tail = GUARD if masked else SHIFT
        out.never_partition_all().split(x, x, column, strip, tail)
        out.split(column, column, lane, width, tail)
        total.compute_at(out, x).store_in(hl.MemoryType.Stack)
        if masked:
            out.partition(x if strip == width else column, hl.Partition.Auto)
        (total.bound_storage if masked else total.bound_extent)(x, strip)
        total.split(x, x, lane, width, tail)
        update = total.update().split(x, x, lane, width, GUARD).split(r[0], r[0], step, unroll)
        if rows > 1:
            y, row = self._kept[1], hl.Var("row")
            out.split(y, y, row, rows, SHIFT).reorder(row, x, y).unroll(row)
            total.bound_extent(y, rows).unroll(y)
            update.reorder(lane, step, x, y, *r).unroll(step).unroll(y)
        else:
            update.reorder(lane, step, x, *r).unroll(step)
        if width > 1:
            for stage in (out, total, update):
                stage.vectorize(lane)

    def in_lanes(self, width: int, lanes: int, rows: int, masks: bool) -> Totals:
        """The results, each from `width` accumulators that take the terms in turn."""
        total, kept, lane = self._total, self._kept, hl.Var("lane")
        at, row, self._rows = [lane, *kept], kept[0], rows
        whole, rest = self._steps[0] // width, self._steps[0] % width
        self._write(total, at, self._identities)
        total.bound(lane, 0, width).vectorize(lane).unroll(row)
        r, *outer = _domain([whole, *self._steps[1:]])
        self._add(at, [r * width + lane, *outer])
        total.update().reorder(lane, row, r, *outer).vectorize(lane).unroll(row)
        if not isinstance(rest, int):
            domain = hl.RDom([(0, extent) for extent in (width, *self._steps[1:])])
            r, *outer = (domain[i] for i in range(len(self._steps)))
            domain.where(r < rest)
            self._add([r, *kept], [whole * width + r, *outer])
            tail = total.update(1).unroll(row)
            if masks and width > 1:
                tail.vectorize(r)
        elif rest:
            r, *outer = _domain([rest, *self._steps[1:]])
            self._add([r, *kept], [whole * width + r, *outer])
            tail = total.update(1).unroll(row)
            (tail.vectorize if rest > 1 else tail.unroll)(r)
        vectors = [self._read(total, [lane + i, *kept]) for i in range(0, width, lanes)]
        self._folded = hl.Func("folded")
        self._write(self._folded, at, self._tree(vectors))
        self._folded.bound(lane, 0, lanes).vectorize(lane).unroll(row)
        return self._tree([self._read(self._folded, [i, *kept]) for i in range(lanes)])

    def schedule_along(self, out: Func) -> None:
        row = self._kept[0]
        if self._rows > 1:
            out.never_partition_all().vectorize(row, self._rows, SHIFT)
        for stage in (self._total, self._folded):
            stage.compute_at(out, row)


def update(
    kernel: Pipeline,
    entry: Func,
    op: str,
    dtype: str,
    extents: Sequence[Any],
    width: int,
    back: Any,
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
    value = entry[r][1] if isinstance(back, int) and not back else out[at(position - back)]
    out[at(position)] = combine(op, dtype, out[at(position)], value)
    if width > 1:
        out.update().allow_race_conditions().vectorize(r[0], width, GUARD)
    _lay_out_flat(out.output_buffer())
    kernel.out = out

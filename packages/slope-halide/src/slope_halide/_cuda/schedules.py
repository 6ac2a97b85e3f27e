"""Halide's side of each kind of kernel on a GPU. Generated source calls these.

Every array is flat. A kernel's `entry` gives, for each point of its loops, a position and then the
values to store there. Sequences of dimensions are innermost first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import halide as hl

from slope.errors import BackendError
from slope_halide._codegen import scalars
from slope_halide._codegen.scalars import Expr, Scope, combine, expression, identity, stored_type
from slope_halide._machine import host_target

Func = Any

_GUARD = hl.TailStrategy.GuardWithIf
_THREADS = 128  # of a block
_LANES = 64  # threads that share a reduction
_SQUARE = 4  # the side of the part of a product that one thread keeps in registers

# An entry also ranges over the number of its thread's `point`, and in a product over `x` and `y`
# within the square. Totals are indexed by those, since the loops' own variables are remainders,
# and Halide would compute a total for every value that a remainder can have.
point, x, y = (hl.Var(name) for name in ("point", "x", "y"))


class Array:
    """An input, indexed by position."""

    def __init__(self, dtype: str) -> None:
        self.buffer = hl.ImageParam(stored_type(dtype), 1)
        self.buffer.dim(0).set_min(0)

    def __getitem__(self, position: Expr) -> Expr:
        return self.buffer[hl.i32(expression(position))]


class GpuPipeline:
    """A pipeline. Its arguments are a 0 that the compiler cannot see, and the inputs."""

    def __init__(self) -> None:
        self.start, self._zero = hl.Expr(0), hl.Param(hl.Int(32), "zero")
        self.arguments, self.out = [self._zero], hl.Func("out")

    def input(self, dtype: str) -> Array:
        array = Array(dtype)
        self.arguments.append(array.buffer)
        return array

    def scope(self, *variables: Any) -> Scope:
        return Scope(hl.u32(self._zero), *variables)

    def needing(self, total: Expr, value: Expr) -> Expr:
        """`value`, made to depend on `total`, so that Halide sees no case in which to skip that.

        It would test for the case on the host, in its copy of an input, without downloading it.
        """
        raw = scalars.bits(value)
        nothing = hl.cast(raw.type(), hl.u32(scalars.bits(total)) & hl.u32(self._zero))
        return hl.reinterpret(value.type(), raw ^ nothing)

    def store(self, entry: Func, at: Sequence[Expr]) -> Any:
        """Store an entry, leaving the other elements as they are. Returns the stage to schedule."""
        place, *values = (expression(entry[list(at)][i]) for i in range(entry.outputs()))
        undefined = [hl.undef(value.type()) for value in values]
        self.out[hl.Var("position")] = tuple(undefined) if values[1:] else undefined[0]
        self.out[hl.i32(place)] = tuple(values) if values[1:] else values[0]
        return self.out.update().allow_race_conditions()


def _digits(number: Any, extents: Sequence[int]) -> list[Expr]:
    return [number // math.prod(extents[:i]) % n for i, n in enumerate(extents)]


def _count(*extents: int) -> list[Any]:
    domain = hl.RDom([(0, extent) for extent in extents])
    return [domain[i] for i in range(len(extents))]


def _spread(stage: Any, variable: Any, extent: int) -> None:
    block, thread = hl.RVar("block"), hl.RVar("thread")
    stage.gpu_tile(variable, block, thread, min(_THREADS, extent), _GUARD).never_partition_all()


def one_thread_each(kernel: GpuPipeline, entry: Func, extents: Sequence[int]) -> None:
    (number,) = _count(math.prod(extents))
    _spread(kernel.store(entry, [*_digits(number, extents), number]), number, math.prod(extents))


class Reduction:
    """Combines a Func over its first dimensions, `steps`. The results are numbered by `point`."""

    def __init__(
        self, term: Func, op: str, dtype: str, steps: Sequence[int], extents: Sequence[int]
    ) -> None:
        self._terms, self._op, self._dtype = term, op, dtype
        self._steps, self._extents = steps, extents

    def _term(self, step: Sequence[Expr]) -> Expr:
        return expression(self._terms[[*step, *_digits(point, self._extents)]])

    def _fold(self, at: Sequence[Any], term: Expr) -> Expr:
        total = hl.Func("total")
        total[at] = identity(self._op, self._dtype)
        total[at] = combine(self._op, self._dtype, total[at], term)
        return expression(total[at])

    def in_order(self) -> Expr:
        """The result, from one accumulator."""
        return self._fold([point], self._term(_count(*self._steps)))

    def in_lanes(self) -> Expr:
        """The result, from an accumulator for each thread of a block, which take terms in turn."""
        length, lane = math.prod(self._steps), hl.Var("lane")
        (turn,), (each,) = _count(-(-length // _LANES)), _count(_LANES)
        number = turn * _LANES + lane
        term = self._term(_digits(hl.min(number, length - 1), self._steps))
        term = scalars.select(number < length, term, identity(self._op, self._dtype))
        self._lanes = hl.Func("lanes")
        self._lanes[lane, point] = self._fold([lane, point], term)
        return self._fold([point], self._lanes[each, point])

    def one_block_each(self, kernel: GpuPipeline, entry: Func, extents: Sequence[int]) -> None:
        (number,), block, thread = _count(math.prod(extents)), hl.RVar("block"), hl.RVar("thread")
        kernel.store(entry, [*_digits(number, extents), number]).gpu_tile(number, block, thread, 1)
        lanes = self._lanes.compute_at(kernel.out, block).store_in(hl.MemoryType.GPUShared)
        lanes.gpu_threads(lanes.args()[0])


class Product:
    """A stack of matrix products. Each operand is a Func of (depth, its free axis, batch).

    The threads of a block cover a patch of the result, so they share rows and columns in the cache.
    """

    def __init__(self, left: Func, right: Func, extents: Sequence[int], depth: int) -> None:
        squares = [-(-n // _SQUARE) for n in extents[:2]]
        across = min(squares[0], 16)
        self._patch = [across, min(squares[1], _THREADS // across)]
        patches = [-(-n // side) for n, side in zip(squares, self._patch, strict=True)]
        self._grid, (self._step,) = [*self._patch, *patches, extents[2]], _count(depth)
        *corner, batch = self._corner(point)
        k, self._factors = hl.Var("k"), (hl.Func("columns"), hl.Func("rows"))
        for side, (operand, along) in enumerate([(right, x), (left, y)]):
            # A square that overhangs an edge repeats the last row or column.
            place = hl.min(corner[side] + along, extents[side] - 1)
            self._factors[side][along, k, point] = operand[k, place, batch]
        columns, rows = self._factors
        self._total = hl.Func("total")
        self._total[x, y, point] = hl.cast(left.type(), 0)
        self._total[x, y, point] += columns[x, self._step, point] * rows[y, self._step, point]

    def _corner(self, number: Any) -> list[Expr]:
        """The first column, the first row and the batch of a thread's square."""
        digits = _digits(number, self._grid)
        starts = ((digits[2 + i] * self._patch[i] + digits[i]) * _SQUARE for i in (0, 1))
        return [*starts, digits[4]]

    def element(self) -> Expr:
        return expression(self._total[x, y, point])

    def in_squares(self, kernel: GpuPipeline, entry: Func, extents: Sequence[int]) -> None:
        # Of a side that is shorter than a square, Halide would drop the clamp but not the overhang.
        sides = [(0, min(extent, _SQUARE)) for extent in extents[:2]]
        domain = hl.RDom([*sides, (0, math.prod(self._grid))])
        (*corner, batch), place = self._corner(domain.z), []
        for first, offset, extent in zip(corner, (domain.x, domain.y), extents, strict=False):
            domain.where(first + offset < extent)
            place.append(hl.min(first + offset, extent - 1))
        stage = kernel.store(entry, [*place, batch, domain.x, domain.y, domain.z])
        block, thread = hl.RVar("block"), hl.RVar("thread")
        stage.gpu_tile(domain.z, block, thread, math.prod(self._patch))
        stage.unroll(domain.x).unroll(domain.y).never_partition_all()
        total = self._total.compute_at(kernel.out, thread).bound(x, 0, _SQUARE).bound(y, 0, _SQUARE)
        total.unroll(x).unroll(y).update().reorder(x, y, self._step).unroll(x).unroll(y)
        for factor, along in zip(self._factors, (x, y), strict=True):
            factor.compute_at(total, self._step).unroll(along)


def update(
    kernel: GpuPipeline,
    entry: Func,
    op: str,
    dtype: str,
    extents: Sequence[int],
    apart: Sequence[bool],
    back: int,
) -> None:
    """Combine values into the output. A thread takes, in order, all the points that may meet.

    With `back`, the value is the output's own element that many places earlier.
    """
    groups = [[n for n, a in zip(extents, apart, strict=True) if a == side] for side in (0, 1)]
    counters = _count(*map(math.prod, groups))
    digits = [iter(_digits(*pair)) for pair in zip(counters, groups, strict=True)]
    at, out = [next(digits[side]) for side in apart], kernel.out
    place = hl.i32(expression(entry[at][0]))
    out[hl.Var("position")] = hl.undef(stored_type(dtype))
    value = out[place - back] if back else entry[at][1]
    out[place] = combine(op, dtype, out[place], value)
    _spread(out.update().allow_race_conditions(), counters[1], math.prod(groups[1]))


def pipeline(source: str) -> tuple[Any, list[Any]]:
    """The pipeline that a kernel's source builds, and its arguments."""
    kernel = GpuPipeline()
    exec(compile(source, "<slope kernel>", "exec"), {**vars(scalars), **globals(), "k": kernel})
    return hl.Pipeline(kernel.out), kernel.arguments


class Compiled:
    """A kernel that is ready to launch, by one thread at a time.

    It is not one of Halide's `Callable`s, which upload every input and download every output.
    """

    def __init__(self, source: str, target: str) -> None:
        self._pipeline, (zero, *self._inputs) = pipeline(source)
        self._target = hl.Target(target.replace("host", host_target()))
        zero.set(0)
        self._pipeline.compile_jit(self._target)

    def launch(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Queue it. An input is uploaded only if it is marked as changed on the host."""
        try:
            for parameter, buffer in zip(self._inputs, inputs, strict=True):
                parameter.set(buffer)
            self._pipeline.realize(list(outputs), self._target)
        finally:
            for parameter in self._inputs:
                parameter.reset()  # or it would keep the buffer's memory


def compiled(source: str, target: str) -> Compiled:
    """Compile a kernel's source."""
    try:
        return Compiled(source, target)
    except hl.HalideError as error:
        raise BackendError(
            f"halide: a kernel failed to compile for the GPU. Use the iree backend, and report "
            f"this.\n{error}\n{source}"
        ) from error

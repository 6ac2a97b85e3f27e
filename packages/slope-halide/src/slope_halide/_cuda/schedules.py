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

Func = Any

_GUARD = hl.TailStrategy.GuardWithIf
_THREADS = 128  # of a block
_LANES = 64  # threads that share a reduction
# A block of 16 by 16 threads computes a tile of a product, each thread a square of it in
# registers, from panels of the operands in shared memory.
_SIDE, _DEPTH = 16, 8

# An entry also ranges over the number of its point, or over its place in a product's tiles. Totals
# are indexed by those, since Halide takes a loop's variable, a remainder, to have every value.
point, x, y, tile = (hl.Var(name) for name in ("point", "x", "y", "tile"))


class Array:
    """An input, indexed by position."""

    def __init__(self, dtype: str) -> None:
        self.buffer = hl.ImageParam(stored_type(dtype), 1)
        self.buffer.dim(0).set_min(0)

    def __getitem__(self, position: Expr) -> Expr:
        return self.buffer[hl.i32(expression(position))]


class Kernel:
    """A pipeline. Its arguments are the integer 0, which the compiler cannot see, and the inputs."""

    def __init__(self) -> None:
        self.start, self._zero = hl.Expr(0), hl.Param(hl.Int(32), "zero")
        self.arguments, self.out = [self._zero], hl.Func("out")

    def input(self, dtype: str) -> Array:
        array = Array(dtype)
        self.arguments.append(array.buffer)
        return array

    def scope(self, *variables: Any) -> Scope:
        return Scope(hl.u32(self._zero), *variables)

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


def one_thread_each(kernel: Kernel, entry: Func, extents: Sequence[int]) -> None:
    (number,) = _count(math.prod(extents))
    _spread(kernel.store(entry, [*_digits(number, extents), number]), number, math.prod(extents))


class Reduction:
    """Combines a Func over its first dimensions, `steps`. The results are numbered by `point`."""

    def __init__(
        self, term: Func, op: str, dtype: str, steps: Sequence[int], extents: Sequence[int]
    ) -> None:
        self._op, self._dtype, self._steps = op, dtype, steps
        self._term = lambda step: expression(term[[*step, *_digits(point, extents)]])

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

    def one_block_each(self, kernel: Kernel, entry: Func, extents: Sequence[int]) -> None:
        (number,), block, thread = _count(math.prod(extents)), hl.RVar("block"), hl.RVar("thread")
        kernel.store(entry, [*_digits(number, extents), number]).gpu_tile(number, block, thread, 1)
        lanes = self._lanes.compute_at(kernel.out, block).store_in(hl.MemoryType.GPUShared)
        lanes.gpu_threads(lanes.args()[0])


class Product:
    """A stack of matrix products. Each operand is a Func of (depth, its free axis, batch)."""

    def __init__(self, left: Func, right: Func, extents: Sequence[int], depth: int) -> None:
        self._each = 2 if left.type().bits() == 64 else 4  # the side of a thread's square
        width = _SIDE * self._each
        self._tiles = [-(-extents[0] // width), -(-extents[1] // width), extents[2]]
        k, corner = hl.Var("k"), _digits(tile, self._tiles)

        def panel(operand: Func, along: Any, side: int) -> Func:
            # Past its last row an operand repeats that row, and past its depth it is zero.
            row = hl.min(corner[side] * width + along, extents[side] - 1)
            value, padded = expression(operand[hl.min(k, depth - 1), row, corner[2]]), hl.Func()
            padded[along, k, tile] = scalars.select(k < depth, value, hl.cast(value.type(), 0))
            return padded

        self._panels = panel(right, x, 0), panel(left, y, 1)
        self._step, self._turn = _count(_DEPTH, -(-depth // _DEPTH))
        at = self._turn * _DEPTH + self._step
        self._total = hl.Func("total")
        self._total[x, y, tile] = hl.cast(left.type(), 0)
        self._total[x, y, tile] += self._panels[0][x, at, tile] * self._panels[1][y, at, tile]

    def element(self) -> Expr:
        """The result at `x` and `y` in a `tile`."""
        return expression(self._total[x, y, tile])

    def in_tiles(self, kernel: Kernel, entry: Func, extents: Sequence[int]) -> None:
        each, width = self._each, _SIDE * self._each
        domain = hl.RDom([(0, n) for n in (each, each, _SIDE, _SIDE, math.prod(self._tiles))])
        across, down, thread_x, thread_y, block = (domain[i] for i in range(5))
        *corner, batch = _digits(block, self._tiles)
        within, place = [thread_x * each + across, thread_y * each + down], []
        for first, offset, extent in zip(corner, within, extents, strict=False):
            domain.where(first * width + offset < extent)
            place.append(hl.min(first * width + offset, extent - 1))
        stage = kernel.store(entry, [*place, batch, *within, block]).never_partition_all()
        stage.gpu_blocks(block).gpu_threads(thread_x, thread_y).unroll(across).unroll(down)

        total = self._total.compute_at(kernel.out, block).store_in(hl.MemoryType.Register)
        total.bound(x, 0, width).bound(y, 0, width)
        xi, yi = hl.Var("xi"), hl.Var("yi")
        for part in (total, total.update()):
            part.tile(x, y, xi, yi, each, each, hl.TailStrategy.RoundUp)
            part.unroll(xi).unroll(yi).gpu_threads(x, y).never_partition_all()
        total.update().reorder(xi, yi, self._step, x, y, self._turn)
        for panel, along in zip(self._panels, (x, y), strict=True):
            k = panel.args()[1]
            panel.compute_at(total, self._turn).store_in(hl.MemoryType.GPUShared)
            panel.split(along, along, xi, _SIDE).reorder(along, xi, k)
            panel.unroll(along).gpu_threads(xi, k).never_partition_all()


def update(
    kernel: Kernel,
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
    kernel = Kernel()
    exec(compile(source, "<slope kernel>", "exec"), {**vars(scalars), **globals(), "k": kernel})
    return hl.Pipeline(kernel.out), kernel.arguments


def compiled(source: str, target: str) -> Any:
    """A function of 0, the inputs and the outputs, which launches the kernel."""
    try:
        built, arguments = pipeline(source)
        return built.compile_to_callable(arguments, hl.Target(target))
    except hl.HalideError as error:
        raise BackendError(
            f"halide: a kernel failed to compile for the GPU. Use the iree backend, and report "
            f"this.\n{error}\n{source}"
        ) from error

"""How a product with a matrix of codes is shared out. It has a kernel of its own, and no nest."""

from __future__ import annotations

from typing import Any, NamedTuple

import slope
from slope.backend import Equation, Extent, Params, is_static
from slope_halide._machine import Machine
from slope_loops.access import bytes_of
from slope_loops.extents import is_dynamic, may_exceed
from slope_loops.stages import Blocks

PANEL = 16  # columns of the result
_STREAMS = 3  # runs of panels that are read side by side
_MOST_KEPT = 256  # blocks, each of which takes 1 KiB of the stack
_TALLEST = 12  # rows of a tile
_TASK_BYTES = 1 << 16  # of codes, which stay in cache while all the rows go by
_LEAST_TASKS = 2  # for each thread
_PARALLEL_WORK = 1 << 16  # multiplications


class Band(NamedTuple):
    """`count` rows from `first`, in tiles of `tile` rows."""

    first: Extent
    count: Extent
    tile: int

    def kept(self, blocks: int) -> int:
        """How many of a panel's blocks it keeps unpacked: all or none."""
        return blocks if self.tile not in (1, self.count) and blocks <= _MOST_KEPT else 0


def has_packed_kernel(args: Any, params: Params) -> bool:
    """Whether these operands of `packed_dot` suit it. Any others are unpacked to float32."""
    x, codes, _ = args
    if x.dtype is not slope.int16 or x.ndim != 2 or params["transposed"]:
        return False
    if not is_static(codes.shape) or bytes_of(codes) >= 2**31:
        return False
    widest = max(x.shape[1], codes.shape[0] * PANEL)
    return is_dynamic(x.shape[0]) or x.shape[0] * widest < 2**31


def bands(rows: Extent, machine: Machine) -> list[Band]:
    """Tiles whose sums take half of the registers, and then the rows that are left over."""
    tile = min(machine.registers // 2 * machine.lanes // PANEL, _TALLEST)
    whole, rest = rows // tile * tile, rows % tile
    found = Band(0, whole, tile), Band(whole, rest, 1 if is_dynamic(rest) else rest)
    return [band for band in found if band.count != 0]


def streams(panels: int, machine: Machine) -> int:
    """Into how many runs, which are read side by side, to cut so many panels."""
    fits = (n for n in range(_STREAMS, 1, -1) if panels % (n * machine.threads) == 0)
    return next(fits, 1)


def tasks(equation: Equation, machine: Machine) -> Blocks:
    """Their rows are the panels of one stream."""
    (x, codes, _), threads = equation.inputs, machine.threads
    count = codes.shape[0] // streams(codes.shape[0], machine)
    work = x.shape[0] * x.shape[1] * codes.shape[0] * PANEL
    parallel = threads > 1 and count > 1 and may_exceed(work, _PARALLEL_WORK - 1)
    most = min(_TASK_BYTES * count // bytes_of(codes), count // (_LEAST_TASKS * threads))
    sizes = range(max(most, 1), most // 2, -1)
    size = next((n for n in sizes if count % (n * threads) == 0), sizes[0])
    return Blocks(count, size, parallel, count)

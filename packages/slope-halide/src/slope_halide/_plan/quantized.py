"""The launch for a product with a matrix of codes."""

from __future__ import annotations

from collections.abc import Sequence

from slope.backend import Equation
from slope_halide._plan.instructions import Call, Launch, Operand, Plan
from slope_halide._plan.memory import Block
from slope_halide._schedule import quantized
from slope_loops.access import bytes_of
from slope_loops.extents import unless_empty


def packed_launch(plan: Plan, equation: Equation, homes: Sequence[Block]) -> Launch:
    """`homes` has the blocks of the operands, and then that of the result."""
    (x, codes, scales), (out,), machine = equation.inputs, equation.outputs, plan.machine
    (panels, blocks, bits, _), (rows, columns), size = codes.shape, out.shape, out.dtype.itemsize
    streams, calls = quantized.streams(panels, machine), list[Call]()
    for band in quantized.bands(rows, machine):
        first, count, tile = band
        operands = (
            Operand(homes[0], first * x.shape[1] * x.dtype.itemsize),
            Operand(homes[1], per_row=bytes_of(codes) // panels),
            Operand(homes[2], per_row=bytes_of(scales) // panels),
            Operand(homes[3], first * columns * size, per_row=quantized.PANEL * size),
        )
        settings = f"bits={bits}, rows={tile}, streams={streams}, lanes={machine.lanes}"
        source = f"k = Pipeline()\npacked_dot(k, {settings}, kept={band.kept(blocks)})"
        source += f"\nk.features = {machine.features!r}" * bool(machine.features)
        kernel = plan.kernels.setdefault(source, len(plan.kernels))
        whole = [] if calls else [equation]  # a profile counts its work once
        traffic = sum(map(bytes_of, (x, codes, scales, out))) * len(whole)
        sizes = count, columns, columns // streams, blocks
        calls.append(Call(None, unless_empty(count), operands, traffic, kernel, sizes, whole))
    return Launch(quantized.tasks(equation, machine), calls)

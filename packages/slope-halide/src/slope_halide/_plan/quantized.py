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
    """Its rows are the matrix's panels. `homes` has the operands' blocks and then the result's."""
    (x, codes, scales), (out,), calls = equation.inputs, equation.outputs, list[Call]()
    (panels, blocks, bits, _), (rows, columns) = codes.shape, out.shape
    machine = plan.machine
    for first, count, tile in quantized.bands(rows, machine):
        operands = (
            Operand(homes[0], first * x.shape[1] * x.dtype.itemsize),
            Operand(homes[1], per_row=bytes_of(codes) // panels),
            Operand(homes[2], per_row=bytes_of(scales) // panels),
            Operand(
                homes[3], *(n * out.dtype.itemsize for n in (first * columns, columns // panels))
            ),
        )
        source = f"k = Pipeline()\npacked_dot(k, bits={bits}, rows={tile}, lanes={machine.lanes})"
        source += f"\nk.features = {machine.features!r}" * bool(machine.features)
        kernel = plan.kernels.setdefault(source, len(plan.kernels))
        whole = [] if calls else [equation]  # a profile counts its work once
        traffic = sum(map(bytes_of, (x, codes, scales, out))) * len(whole)
        sizes = count, columns, blocks
        calls.append(Call(None, unless_empty(count), operands, traffic, kernel, sizes, whole))
    return Launch(quantized.panels(equation, machine), calls)

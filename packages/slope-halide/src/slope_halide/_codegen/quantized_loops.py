"""Halide's side of a product of int16 rows with codes, which are unpacked in registers."""

from __future__ import annotations

import halide as hl

from slope_halide._codegen.loops import SHIFT, Pipeline
from slope_halide._codegen.scalars import as_float, expression, signed


def packed_dot(kernel: Pipeline, bits: int, rows: int, lanes: int) -> None:
    """Its outermost loop is over panels. It takes `rows` rows at a time, of a multiple of that."""
    height, breadth, blocks = kernel.size(), kernel.size(), kernel.size()
    x, codes, scales = (kernel.input("int16") for _ in range(3))  # a word is a pair of these
    column, row, block, panel, within = map(hl.Var, ("column", "row", "block", "panel", "within"))
    fields = 16 // bits  # in half a word

    # The sum over a block is exact. Both halves of a word take one instruction.
    sums, step = hl.Func("sums"), hl.RDom([(0, 2), (0, fields), (0, bits)])
    half, field, word = step.x, step.y, step.z
    pairs = signed(codes[((panel * blocks + block) * bits + word) * 32 + column * 2 + half])
    code = (pairs << hl.u16(16 - bits - bits * field)) >> 16 - bits
    level = signed(x[(row * blocks + block) * 32 + (word * fields + field) * 2 + half])
    sums[column, row, block, panel] = 0
    sums[column, row, block, panel] += hl.i32(level) * hl.i32(code)

    total, each = hl.Func("total"), hl.RDom([(0, blocks)]).x
    scale = as_float(hl.u32(scales[(panel * blocks + each) * 16 + column]) << 16)
    total[column, row, panel] = hl.f32(0)
    total[column, row, panel] += hl.f32(sums[column, row, each, panel]) * scale
    out = hl.Func("out")
    out[column, row, panel] = expression(total[column, row, panel])
    kernel.output(out, ["float32"], extents=[16, height], strides=[1, breadth, 16])

    out.split(row, row, within, rows, SHIFT).reorder(column, within, panel, row)
    out.vectorize(column).unroll(within).never_partition_all()
    total.compute_at(out, panel).vectorize(column).unroll(row)
    total.update().reorder(column, row, each).vectorize(column).unroll(row)
    sums.compute_at(total, each).vectorize(column).unroll(row)
    update = sums.update().split(column, column, within, lanes).atomic()
    update.reorder(half, within, column, row, field, word).vectorize(half).vectorize(within)
    update.unroll(column).unroll(row).unroll(field)
    if rows == 1:
        update.unroll(word)

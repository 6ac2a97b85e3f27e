"""Halide's side of a product of int16 rows with codes, which it unpacks as it goes."""

from __future__ import annotations

import halide as hl

from slope_halide._codegen.loops import GUARD, SHIFT, Pipeline
from slope_halide._codegen.scalars import as_float, expression, signed

_BAND = 256  # rows, which stay in cache while the panels go by


def packed_dot(kernel: Pipeline, bits: int, rows: int, streams: int, lanes: int, kept: int) -> None:
    """It takes `rows` rows at a time, of a multiple of that.

    The panels are in `streams` equal runs, and its outermost loop goes along all of those. If
    `kept` is not 0, it is the number of blocks, and a panel is unpacked once for many rows.
    """
    height, breadth, apart, blocks = (kernel.size() for _ in range(4))
    blocks = kept or blocks
    x, codes, scales = (kernel.input("int16") for _ in range(3))  # a word is a pair of these
    place = column, row, stream, panel = [hl.Var(x) for x in ("column", "row", "stream", "panel")]
    block, within, fields = hl.Var("block"), hl.Var("within"), 16 // bits
    first = (stream * (apart // 16) + panel) * blocks  # of the panel's blocks

    unpacked, (h, f, w) = hl.Func("unpacked"), (hl.Var(x) for x in "hfw")
    pairs = signed(codes[((first + block) * bits + w) * 32 + column * 2 + h])
    code = (pairs << hl.u16(16 - bits - bits * f)) >> 16 - bits
    unpacked[h, column, f, w, block, stream, panel] = code

    # The sum over a block is exact. Both halves of a word take one instruction.
    sums, step = hl.Func("sums"), hl.RDom([(0, 2), (0, fields), (0, bits)])
    half, field, word = step.x, step.y, step.z
    level = signed(x[(row * blocks + block) * 32 + (word * fields + field) * 2 + half])
    code = unpacked[half, column, field, word, block, stream, panel]
    sums[*place, block] = 0
    sums[*place, block] += hl.i32(level) * hl.i32(code)

    total, each, out = hl.Func("total"), hl.RDom([(0, blocks)]).x, hl.Func("out")
    scale = as_float(hl.u32(scales[(first + each) * 16 + column]) << 16)
    total[place] = hl.f32(0)
    total[place] += hl.f32(sums[*place, each]) * scale
    out[place] = expression(total[place])
    kernel.output(out, ["float32"], [16, height, streams], strides=[1, breadth, apart, 16])

    out.split(row, row, within, rows, SHIFT).vectorize(column).unroll(within)
    if kept:
        band = hl.Var("band")
        out.split(row, band, row, _BAND // rows, GUARD)
        out.reorder(column, within, row, panel, stream, band)
        unpacked.compute_at(out, panel).store_in(hl.MemoryType.Stack)
        unpacked.vectorize(h).vectorize(column).unroll(f)
    elif rows == 1:  # it is bound by memory, which delivers several streams faster than one
        out.reorder(column, within, stream, panel, row)
    else:
        out.reorder(column, within, panel, stream, row)
    out.never_partition_all()
    total.compute_at(out, row if kept else panel).vectorize(column).unroll(row).unroll(stream)
    total.update().reorder(column, row, stream, each).vectorize(column).unroll(row).unroll(stream)
    sums.compute_at(total, stream).vectorize(column).unroll(row)
    update = sums.update().split(column, column, within, lanes).atomic()
    update.reorder(half, within, column, row, field, word).vectorize(half).vectorize(within)
    update.unroll(column).unroll(row).unroll(field)
    if rows == 1:
        update.unroll(word)

"""Matrix products on the CPU: both operands are packed into panels that a register tile streams.

That is several times faster than IREE's own lowering of `stablehlo.dot_general`. A transposed
operand costs nothing extra, because packing reads it in either order.
"""

from __future__ import annotations

from slope.backend import Extent, Params, Shape, Size
from slope_iree._builder import Builder, Operand, element, listed

# A tile of 6 rows by two 256-bit vectors takes 12 of AVX2's 16 registers.
_ROWS, _ROW_BYTES = 6, 64
_WORTH_PACKING = 1 << 14  # multiplications


def _tiles(b: Builder, size: Extent, tile: int) -> Extent:
    """How many tiles cover a size. For a symbolic size, that is a new symbol."""
    if not isinstance(size, Size):
        return -(-size // tile)
    count = b.let(f"arith.ceildivui {b.index(size)}, {b.index(tile)} : index")
    b.symbols[count] = count
    return Size.symbol(count)


def _packed(
    b: Builder, x: Operand, batch: Shape, contract: int, tile: int, count: Extent
) -> Operand:
    """`x` as ([batch,] panels, depth, tile, 1)."""
    (free,) = (axis for axis in range(len(x.shape)) if axis not in (*batch, contract))
    target = b.empty((*(x.shape[i] for i in batch), count, x.shape[contract], tile, 1), x.dtype)
    zero = f"{b.constant(0, x.dtype)} : {element(x.dtype)}"
    return b.tensor(
        f"linalg.pack {x.name} padding_value({zero}) outer_dims_perm = {listed([*batch, free, contract])} "
        f"inner_dims_pos = [{free}, {contract}] inner_tiles = [{tile}, 1] into {target.name} : {x.type} ->",
        target.shape,
        x.dtype,
    )


def matmul(b: Builder, x: Operand, y: Operand, params: Params, shape: Shape) -> Operand:
    """A `dot_general` with one contracted, one free and at most one batch axis in each operand."""
    contract, batch, dtype = params["contract"], params["batch"], x.dtype
    work = shape[-2] * shape[-1] * x.shape[contract[0][0]]
    if isinstance(work, int) and work < _WORTH_PACKING:
        paired = f"batching_dims = {listed(batch[0])} x {listed(batch[1])}, " * bool(batch[0])
        return b.tensor(
            f"stablehlo.dot_general {x.name}, {y.name}, {paired}contracting_dims = "
            f"{listed(contract[0])} x {listed(contract[1])} : ({x.type}, {y.type}) ->",
            shape,
            dtype,
        )
    tile = (_ROWS, _ROW_BYTES // dtype.itemsize)
    counts = [_tiles(b, size, width) for size, width in zip(shape[-2:], tile, strict=True)]
    x, y = (
        _packed(b, v, batch[i], contract[i][0], tile[i], counts[i]) for i, v in enumerate((x, y))
    )
    zeros, n = b.full((*shape[:-2], *counts, *tile), 0, dtype), len(shape)
    op = "linalg.batch_mmt4d" if batch[0] else "linalg.mmt4d"
    tiled = b.tensor(
        f"{op} ins({x.name}, {y.name} : {x.type}, {y.type}) outs({zeros}) ->", zeros.shape, dtype
    )
    return b.tensor(
        f"linalg.unpack {tiled.name} inner_dims_pos = [{n - 2}, {n - 1}] inner_tiles = {listed(tile)} "
        f"into {b.empty(shape, dtype).name} : {tiled.type} ->",
        shape,
        dtype,
    )

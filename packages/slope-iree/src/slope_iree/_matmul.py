"""Matrix products on the CPU: both operands are packed into panels that a register tile streams.

That is several times faster than IREE's own lowering of `stablehlo.dot_general`. Packing reads an
operand in either order, so a transposed one needs no pass of its own.
"""

from __future__ import annotations

from slope import TensorSpec
from slope.backend import Extent, Params, Shape, Size
from slope_iree._builder import Builder, Operand, element, listed

# A tile of 6 rows by two 256-bit vectors takes 12 of AVX2's 16 registers.
_ROWS, _ROW_BYTES = 6, 64
# IREE tiles a loop by a divisor of its length, so an awkward depth would be packed element by
# element. It is padded to a multiple of this instead.
_DEPTH_STEP = 8
_WORTH_PACKING = 1 << 14  # multiplications


def _tiles(b: Builder, size: Extent, tile: int) -> Extent:
    """How many tiles cover a size. For a symbolic size, that is a new symbol."""
    if not isinstance(size, Size):
        return -(-size // tile)
    count = b.let(f"arith.ceildivui {b.index(size)}, {b.index(tile)} : index")
    b.symbols[count] = count
    return Size.symbol(count)


def _packed(
    b: Builder, x: Operand, batch: Shape, contract: int, tile: int, panels: Extent, steps: Extent
) -> Operand:
    """`x` as ([batch,] panels, depth, tile, 1), padded with zeros."""
    (free,) = (axis for axis in range(len(x.shape)) if axis not in (*batch, contract))
    outer = (*(x.shape[i] for i in batch), panels)
    shape = (*outer, steps, _DEPTH_STEP, tile)

    def pack() -> list[Operand]:
        zero = f"{b.constant(0, x.dtype)} : {element(x.dtype)}"
        packed = b.tensor(
            f"linalg.pack {x.name} padding_value({zero}) "
            f"outer_dims_perm = {listed([*batch, free, contract])} "
            f"inner_dims_pos = [{contract}, {free}] inner_tiles = [{_DEPTH_STEP}, {tile}] "
            f"into {b.empty(shape, x.dtype).name} : {x.type} ->",
            shape,
            x.dtype,
        )
        return [packed]

    (result,) = b.kernel([TensorSpec(shape, x.dtype)], pack)
    return b.reshape(result, (*outer, steps * _DEPTH_STEP, tile, 1))


def matmul(b: Builder, x: Operand, y: Operand, params: Params, shape: Shape, cpu: bool) -> Operand:
    """A `dot_general` with one contracted, one free and at most one batch axis in each operand."""
    contract, batch, dtype = params["contract"], params["batch"], x.dtype
    depth = x.shape[contract[0][0]]
    work = shape[-2] * shape[-1] * depth
    if not cpu or (isinstance(work, int) and work < _WORTH_PACKING):
        paired = f"batching_dims = {listed(batch[0])} x {listed(batch[1])}, " * bool(batch[0])
        text = (
            f"stablehlo.dot_general {x.name}, {y.name}, {paired}contracting_dims = "
            f"{listed(contract[0])} x {listed(contract[1])} : ({x.type}, {y.type}) ->"
        )
        return b.tensor(text, shape, dtype)
    tile, steps = (_ROWS, _ROW_BYTES // dtype.itemsize), _tiles(b, depth, _DEPTH_STEP)
    panels = [_tiles(b, size, width) for size, width in zip(shape[-2:], tile, strict=True)]
    x, y = (
        _packed(b, operand, batch[i], contract[i][0], tile[i], panels[i], steps)
        for i, operand in enumerate((x, y))
    )
    op, n = "linalg.batch_mmt4d" if batch[0] else "linalg.mmt4d", len(shape)

    def multiply() -> list[Operand]:
        zeros = b.full((*shape[:-2], *panels, *tile), 0, dtype)
        text = f"{op} ins({x.name}, {y.name} : {x.type}, {y.type}) outs({zeros}) ->"
        tiled = b.tensor(text, zeros.shape, dtype)
        text = (
            f"linalg.unpack {tiled.name} inner_dims_pos = [{n - 2}, {n - 1}] inner_tiles = "
            f"{listed(tile)} into {b.empty(shape, dtype).name} : {tiled.type} ->"
        )
        return [b.tensor(text, shape, dtype)]

    # A consumer that is fused into the unpacking runs several times slower than on its own.
    return b.kernel([TensorSpec(shape, dtype)], multiply)[0]

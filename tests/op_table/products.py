"""Products, convolutions and pooling."""

import functools
from math import inf, nan

from op_table import rows
from op_table.rows import NUMBER, Given, T, more, row

product = functools.partial(rows.row, kinds=NUMBER)
MATMULS = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((3, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 3, 5), (5,)),
    ((2, 3, 5), (5, 7)),
    ((3, 5), (2, 5, 7)),
    ((2, 3, 5), (2, 5, 7)),
    ((1, 3, 1), (2, 1, 1)),
    ((0,), (0,)),
    ((1, 0), (0, 2)),
    ((0, 3, 2), (1, 2, 5)),
]

ROWS = [
    product("matmul", T(3, 5), T(5, 7)),
    product("matmul", T(2, 1, 3, 5), T(3, 5, 2)),
    product("dot", T(7), T(7)),
    product("outer", T(3), T(5)),
    product("tensordot", T(2, 3, 5), T(5, 7, 2), ([0, 2], [2, 0])),
    product("einsum", "bij,jk,bk->bi", T(2, 3, 5), T(5, 7), T(2, 7)),
    row("einsum", "iij->ji", T(3, 3, 2)),
    product("conv", T(2, 4, 11), T(6, 2, 3), T(6), 2, [(2, 1)], 2, 2),
    product("conv", T(2, 3, 7, 5), T(2, 3, 3, 2), None, (2, 1), [(0, 1), 1]),
    row("conv", T(1, 2, 3, 5, 4), T(4, 1, 2, 3, 1), padding=1, groups=2),
    row("conv_transpose", T(2, 4, 5), T(4, 3, 3), T(6), 2, [(2, 1)], 1, 2, 2),
    row("conv_transpose", T(1, 2, 3, 5), T(2, 3, 2, 3), stride=(2, 1), padding=(0, 1)),
    row("max_pool", T(2, 3, 7, 5), 3, 2, [(1, 0), 1], kinds="fiu"),
    row("avg_pool", T(2, 3, 7, 5), (3, 2), (2, 1), [(0, 1), 1]),
    row("F.max_pool1d", T(2, 3, 11), 3, 2, 1, 2, True, True),
    row("F.avg_pool2d", T(3, 6, 5), 3, 2, 1, True, False),
    row("F.max_pool2d", Given([[[1, 1, 0], [1, 1, 1]]]), 2, 1),
]
ROWS += more(
    *(product("matmul", T(*a), T(*b)) for a, b in MATMULS),
    product("operator.matmul", T(3, 5), T(5, 2)),
    product("dot", T(0), tensor=T(0)),
    product("outer", T(1), vec2=T(0), kinds="fiubc"),
    product("tensordot", T(2, 3, 5), T(3, 5, 7)),
    product("tensordot", T(2), T(3), dims=0),
    product("tensordot", T(2, 1), T(3, 5), 1, kinds="f"),
    row("einsum", "ii", T(3, 3)),
    row("einsum", "ba", T(2, 3)),
    row("einsum", "...ij, ...jk -> ...ik", T(2, 1, 3, 5), T(3, 5, 2)),
    row("einsum", "i,j->ij", [T(3), T(5)]),
    row("einsum", ",i->", T(), T(3)),
    row("einsum", "ij,jk", T(2, 0), T(0, 3)),
    row("einsum", "...i->i", T(2, 3, 5)),
    row("einsum", T(2, 3), [0, 1], T(3, 5), [1, 2], [2, 0]),
    row("einsum", T(2, 3), [..., 1], T(3), [1]),
    row("conv", Given([[range(5), range(5, 10)]]), T(2, 1, 2), stride=2, groups=2),
    row("conv", T(2, 2, 3), T(1, 2, 2), padding=[(4, 0)], stride=3),
    row("conv", T(2, 4, 3, 5), T(2, 2, 2, 1, 3), padding=[(0, 1), (2, 0), 1], dilation=(2, 1, 1)),
    row("conv_transpose", T(2, 2, 3, 2), T(2, 1, 2, 1, 3), stride=2, padding=[(0, 1), 0, (2, 1)]),
    row("max_pool", T(3, 7), (2,), 1, dilation=3, kinds="fiu"),
    row("max_pool", T(1, 2, 5, 3, 4), 2, padding=[(1, 0), (0, 1), 0]),
    row("avg_pool", T(5, 7), (2, 3)),
    row("F.max_pool1d", Given([[1, nan, 2, -inf, -inf, 3]]), 2, 1, order=0),
    row("F.max_pool1d", Given([[-inf, -inf, 1, 1]]), 2, 1, 1, return_indices=True, order=0),
)

for n in (1, 2, 3):
    size, kernel, ones = (7, 6, 5)[:n], (3, 2, 3)[:n], (1,) * n
    steps, gaps, widths = (2, 3, 1)[:n], (2, 1, 2)[:n], (1, 1, 0)[:n]
    conv, back, top, mean = (
        f"F.{name}{n}d" for name in ("conv", "conv_transpose", "max_pool", "avg_pool")
    )
    ROWS += more(
        row(conv, T(2, 3, *size), T(2, 3, *kernel), T(2), kinds="fc"),
        row(conv, T(2, 4, *size), T(6, 2, *kernel), None, steps, widths, gaps, 2),
        row(conv, T(3, *size), weight=T(6, 1, *kernel), bias=T(6), groups=3, padding="valid"),
        row(conv, T(1, 2, *size), T(1, 2, *kernel), padding="same", dilation=gaps),
        row(conv, T(1, 2, *size), T(1, 2, *(2,) * n), padding="same"),
        row(conv, T(1, 2, *size), T(3, 2, *ones), stride=3, padding=2),
        row(conv, T(1, 1, *kernel), T(1, 1, *kernel)),
        row(conv, T(0, 2, *size), T(3, 2, *kernel), T(3)),
        row(back, T(2, 3, *kernel), T(3, 2, *kernel), T(2), kinds="fc"),
        row(back, T(2, 4, *kernel), T(4, 3, *kernel), T(6), steps, widths, 1, 2, (2,) * n),
        row(back, T(2, *kernel), weight=T(2, 1, *ones), stride=3, output_padding=2, groups=2),
        row(back, T(1, 1, *size), T(1, 2, *ones), stride=2, padding=2),
        row(back, T(0, 2, *kernel), T(2, 3, *kernel), stride=2),
        row(top, T(2, 2, *size), 2),
        row(top, T(2, *size), kernel_size=kernel, stride=1),
        row(top, T(1, 2, *size), kernel, steps, widths, gaps, return_indices=True),
        row(top, T(1, 2, *size), 3, 2, 1, ceil_mode=True),
        row(top, T(1, 2, *size), 2, 3, 1, ceil_mode=True),
        row(top, T(1, 1, *(2,) * n), 3, 2, ceil_mode=True),
        row(top, T(0, 2, *size), 2),
        row(mean, T(2, 2, *size), 2),
        row(mean, T(2, *size), kernel_size=kernel, stride=1),
        row(mean, T(0, 2, *size), 2),
        *(
            row(mean, T(1, 2, *size), k, s, 1, ceil_mode=ceil, count_include_pad=counted)
            for k, s in [(3, 2), (2, 3)]
            for ceil in (False, True)
            for counted in (False, True)
        ),
    )
    if n > 1:
        ROWS += more(row(mean, T(1, 2, *size), 3, 2, 1, True, divisor_override=5))

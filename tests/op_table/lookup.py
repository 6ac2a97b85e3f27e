"""Ops that go through indices, and those whose result's shape depends on the data."""

import functools

from op_table import rows
from op_table.rows import ANY, NUMBER, ORDERED, Given, Index, Mask, Positive, T, more

row = functools.partial(rows.row, kinds=ANY)
untraceable = functools.partial(row, traceable=False)
COUNTS = Given([2, 0, 3], "int64")
REPEATED = Given([[1, 0, 1], [0, 1, 1], [1, 0, 1], [0, 1, 0]])

ROWS = [
    row("gather", T(3, 5), 1, Index(5, 2, 7)),
    row("scatter", T(3, 5), 1, Index(5, 3, 2, distinct=1), T(3, 2)),
    row("scatter", T(3, 5), 0, Index(3, 7, 5), Positive(7, 5), reduce="multiply", kinds="fi"),
    row("scatter_add", T(3, 5), 0, Index(3, 7, 2), T(7, 2)),
    row("take", T(3, 5), Index(15, 2, 3, low=-15)),
    row("take", T(3, 5), Index(9, 7, low=-9), 1, mode="clip"),
    row("take", T(3, 5), Index(9, 7, low=-9), 1, mode="fill", fill_value=1),
    row("index_select", T(3, 5, 2), 1, Index(5, 7)),
    row("one_hot", Index(5, 2, 3), 5),
    row("gather_nd", T(2, 3, 5, 2), Index(3, 2, 7, 2, low=-3), 1),
    row("scatter_nd", T(3, 5, 2), Index(3, 7, 2, low=-3), T(7, 2)),
    row("repeat_interleave", T(2, 3), 2, 1),
    row("repeat_interleave", T(2, 3), COUNTS, 1, output_size=5),
    row("operator.getitem", T(3, 5, 2), (Index(3, 7), slice(1, None, 2), Index(2, 7))),
]
ROWS += more(
    row("gather", T(3, 5, 2), dim=-3, index=Index(3, 4, 5, 1)),
    row("gather", T(3, 5), 1, Index(5, 3, 0)),
    row("gather", T(), 0, Index(1)),
    row("scatter", T(3, 5), 0, Index(3, 2, 4, distinct=0), value=1),
    row("scatter", T(3, 5), 1, Index(5, 2, 2, distinct=1), T(3, 3), order=0),
    row("scatter", T(5), 0, Index(5, 7), T(7), reduce="add", kinds=NUMBER),
    row("scatter", T(3), 0, Index(3, 0), T(0)),
    row("scatter", T(), 0, Index(1), T()),
    row("scatter_add", T(1), dim=0, index=Index(1, 7), src=T(7)),
    row("take", T(3, 5, 2), Index(5, 2, 3), dim=1),
    row("take", T(3), Index(3)),
    row("take", T(), Index(1, 2)),
    row("take", T(3), Index(3, 0)),
    row("take", T(0), Index(3, 2), mode="fill", fill_value=1),
    row("index_select", T(3, 5), -1, Index(5)),
    row("index_select", T(3, 0), 0, Index(3, 2)),
    row("index_select", T(3, 5), 0, Index(3, 0)),
    row("one_hot", Index(1), num_classes=1),
    row("one_hot", Index(3, 0), 3),
    row("F.one_hot", Index(5, 7), 5),
    untraceable("one_hot", Index(5, 7)),
    row("gather_nd", T(3, 5), Index(3, 2)),
    row("gather_nd", T(3, 5), Index(3, 2, 2, 1)),
    row("gather_nd", T(2, 3, 5), Index(5, 2, 3, 1), batch_dims=2),
    row("gather_nd", T(3, 5), Index(3, 0, 2)),
    row("scatter_nd", T(3, 5), Index(3, 2), T()),
    row("scatter_nd", T(3, 5), Index(3, 2, 2, 1), T(2, 2, 5)),
    row("scatter_nd", T(3), Index(3, 0, 1), T(0)),
    row("repeat_interleave", T(2, 3), repeats=2),
    row("repeat_interleave", T(), 3),
    row("repeat_interleave", T(3), 0),
    row("repeat_interleave", COUNTS, output_size=5),
    untraceable("repeat_interleave", T(3, 2), Index(3, 3), dim=0),
    untraceable("repeat_interleave", T(3), Given([2], "int64")),
    untraceable("repeat_interleave", T(0), Index(3, 0)),
    *(untraceable("nonzero", T(*shape)) for shape in [(3, 5, 2), (7,), (), (0, 2)]),
    untraceable("nonzero", Mask(3, 5), as_tuple=True),
    untraceable("masked_select", T(3, 5), Mask(5)),
    untraceable("masked_select", T(5), mask=Mask(3, 1)),
    untraceable("masked_select", T(), Mask()),
    untraceable("operator.getitem", T(3, 5, 2), Mask(3, 5)),
    *(
        untraceable("unique", x, return_inverse=True, return_counts=True, kinds=ORDERED, order=0)
        for x in (T(3, 7), T(), T(0), REPEATED)
    ),
    untraceable("unique", T(13), kinds=ORDERED, order=0),
    *(
        untraceable(
            "unique",
            REPEATED,
            dim=dim,
            return_inverse=True,
            return_counts=True,
            kinds=ORDERED,
            order=0,
        )
        for dim in (0, -1)
    ),
)

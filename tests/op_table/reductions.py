"""Reductions, running totals and sorting."""

from math import inf, nan

from op_table.rows import ANY, ORDERED, REAL, Given, Named, Positive, T, more, row

OVER_DIMS = {
    **dict.fromkeys(["sum", "any", "all"], ANY),
    **dict.fromkeys(["amax", "amin", "max", "min"], ORDERED),
    **dict.fromkeys(["mean", "var", "std", "norm"], "fc"),
    "logsumexp": ORDERED,
}
OVER_ONE_DIM = {"prod": ANY, "argmax": REAL, "argmin": REAL}
ALONG = {
    **dict.fromkeys(["cumsum", "cumprod"], ANY),
    **dict.fromkeys(["softmax", "log_softmax"], "f"),
    **dict.fromkeys(["sort", "argsort"], ORDERED),
}
NEED_ELEMENTS = {"amax", "amin", "max", "min", "argmax", "argmin"}
SPECIAL = [[1, nan, 2, nan], [-inf, -inf, -inf, -inf], [inf, 1, -inf, 0], [0.5, -inf, 0.5, -1]]

ROWS = []
for name, kinds in {**OVER_DIMS, **OVER_ONE_DIM}.items():
    one = 0 if name in ("var", "std") else 2  # the variance of one element is NaN
    ROWS.append(row(name, T(2, 7, 3), dim=1, kinds=kinds))
    ROWS += more(
        row(name, T(2, 3, 5), dim=-1, keepdim=True, kinds=kinds),
        row(name, T(3, 1), dim=1, kinds=kinds, order=one),
        row(name, T(), dim=0, kinds=kinds, order=one),
        row(name, T(0, 3), dim=1, kinds=kinds),
        row(name, Given(SPECIAL), dim=1, order=0),
    )
    if name != "logsumexp":
        ROWS += more(row(name, T(3, 5), kinds=kinds), row(name, T(), kinds=kinds, order=one))
    if name in OVER_DIMS:
        ROWS += more(row(name, T(2, 3, 5), dim=(2, 0), keepdim=True, kinds=kinds))
    if name not in NEED_ELEMENTS:
        ROWS += more(row(name, T(3, 0), dim=1, kinds=kinds, order=0))

for name, kinds in ALONG.items():
    ROWS.append(row(name, T(3, 7), dim=-1, kinds=kinds))
    shapes = [(5, 2, 3), (), (1, 2), (0, 2), (2, 0)]
    ROWS += more(*(row(name, T(*shape), dim=0, kinds=kinds) for shape in shapes))
    ROWS += more(row(name, Given(SPECIAL), dim=1, order=0))

ROWS += [
    row("topk", T(3, 17), 2, kinds=REAL),
    row("norm", T(3, 7), 3, 1, kinds="fc"),
    # Gradients at ties and zeros.
    row("max", Given([3, 1, 3])),
    row("amin", Given([[1, 1], [2, 1]]), 1),
    row("norm", Given([0, 0, 0]), order=1),
    row("std", Given([2, 2, 2]), order=1),
    row("prod", Given([[4, 0, 5], [0, 5, 0]]), 1),
    row("cumprod", Given([4, 0, 5]), 0),
    row("logsumexp", Given([[-inf, -inf], [0, 0]]), 1, order=0),
    row("softmax", Given([[1000, 999, -inf]]), 1),
]
ROWS += more(
    row("sum", T(3, 5), 0, True, dtype=Named("float64"), kinds=ORDERED),
    row("sum", T(3, 5), dim=(), kinds=ANY),
    row("sum", Positive(5), dtype=Named("int8"), kinds="iub"),
    row("sum", T(4099)),
    row("any", T(3, 5), dim=(), kinds=ANY),
    row("prod", T(5), dtype=Named("float64"), kinds=ORDERED),
    row("mean", T(3, 5), 1, dtype=Named("float64"), kinds=ORDERED),
    row("cumsum", T(5), 0, dtype=Named("float64"), kinds=ORDERED),
    row("cumsum", Positive(131), 0),
    row("cumprod", Given([0, 2, 0, 3]), 0),
    row("softmax", T(3, 5), 1, Named("float64"), kinds=ORDERED),
    row("log_softmax", Given([[1000, 999, -1000]]), 1),
    row("logsumexp", Given([[1000, 999, -inf]]), 1, order=1),
    row("var", T(3, 5), 1, False, True, kinds="fc"),
    row("var", T(3, 5), False),
    row("var", T(3, 5), correction=2),
    row("var", Given([1000, 1000.5, 1001])),
    row("std", T(3, 5), 0, correction=0, keepdim=True),
    row("std", T(3, 5), unbiased=False),
    row("max", T(3, 5), T(5), kinds=ORDERED),
    row("min", T(3, 5), T(), kinds=ORDERED),
    row("argmax", T(3, 5), keepdim=True, kinds=REAL),
    row("argmax", Given([1, 3, 3, 0]), kinds=REAL),
    row("argmin", Given([1, 0, 3, 0]), kinds=REAL),
    *(row("norm", T(3, 5), p, 1) for p in (0, 1, 0.5, 2.5, -1, inf, -inf, "fro")),
    *(row("norm", Given([[0, 0], [0, 3]]), p, 1, order=1) for p in (1, 2, 3, inf)),
    row("norm", T(3, 5), dtype=Named("float64")),
    row("sort", T(3, 13), 1, True, kinds=ORDERED),
    row("sort", Given([0.0, -0.0, nan, 1, 1, -inf]), descending=True, order=0),
    row("argsort", T(13, 2), 0, descending=True, kinds=ORDERED),
    row("topk", T(7, 3), 7, dim=0, largest=False, kinds=REAL),
    row("topk", T(2, 37), k=3, kinds=REAL),
    row("topk", T(3, 5), 0),
    row("topk", T(), 1),
    row("topk", Given(SPECIAL), 2, order=0),
)

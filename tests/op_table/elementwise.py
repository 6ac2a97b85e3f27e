"""Elementwise ops, operators, casts and creation."""

from math import inf, nan

from op_table.rows import ANY, NUMBER, ORDERED, REAL, Given, Mask, Named, Positive, T, more, row

SPECIAL = [-inf, -2.5, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 1.5, 2.5, inf, nan]
WITHIN_ONE, ABOVE_ONE = {"low": -0.9, "high": 0.9}, {"low": 1.1, "high": 3}
POSITIVE = {"low": 0.3, "high": 2}

# Each name with the kinds that it takes and its domain.
UNARY = {
    **dict.fromkeys(["neg", "abs", "square"], (NUMBER, {})),
    **dict.fromkeys(["floor", "ceil", "trunc", "round", "relu"], (REAL, {})),
    **dict.fromkeys(["sign", "isnan", "isinf", "isfinite", "logical_not"], (ANY, {})),
    **dict.fromkeys(["clone", "detach", "conj", "real"], (ANY, {})),
    **dict.fromkeys(["signbit", "nan_to_num", "sigmoid", "erf"], (ORDERED, {})),
    **dict.fromkeys(["exp", "exp2", "expm1", "sin", "cos", "atan"], (ANY, {})),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh"], (ANY, {})),
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log1p", "log2", "log10"], (ANY, POSITIVE)),
    **dict.fromkeys(["tan", "asin", "acos", "atanh"], (ANY, WITHIN_ONE)),
    "reciprocal": (ANY, POSITIVE),
    "acosh": (ANY, ABOVE_ONE),
}

# Each name with the kinds that it takes and the domains of its two operands.
BINARY = {
    **dict.fromkeys(["add", "mul", "eq", "ne", "isclose"], (ANY, {}, {})),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], (ANY, {}, {})),
    **dict.fromkeys(["lt", "le", "gt", "ge", "maximum", "minimum"], (ORDERED, {}, {})),
    **dict.fromkeys(["atan2", "copysign"], (ORDERED, {}, {})),
    **dict.fromkeys(["hypot", "logaddexp"], ("f", {}, {})),
    **dict.fromkeys(["remainder", "fmod", "floor_divide"], (REAL, {}, POSITIVE)),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], ("iub", {}, {})),
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift"], ("iu", {}, POSITIVE)),
    "sub": (NUMBER, {}, {}),
    "div": (ANY, {}, POSITIVE),
    "pow": (NUMBER, POSITIVE, POSITIVE),
}
BROADCASTS = [((2, 1, 3), (5, 1)), ((), (3,)), ((3,), ()), ((), ()), ((0, 1), (3,))]
OPERATORS = {
    **dict.fromkeys(["add", "mul", "truediv", "eq", "ne"], ANY),
    **dict.fromkeys(["lt", "le", "gt", "ge"], ORDERED),
    **dict.fromkeys(["sub", "pow"], NUMBER),
    **dict.fromkeys(["floordiv", "mod"], REAL),
    **dict.fromkeys(["and_", "or_", "xor"], "iub"),
    **dict.fromkeys(["lshift", "rshift"], "iu"),
}
NO_TORCH_DERIVATIVE = {"floor_divide", "floordiv"}

ROWS = []
for name, (kinds, domain) in UNARY.items():
    ROWS.append(row(name, T(3, 7, **domain), kinds=kinds))
    ROWS += more(*(row(name, T(*shape, **domain), kinds=kinds) for shape in [(), (0, 3), (1,)]))
    ROWS += more(row(name, Given(SPECIAL), order=0))

for name, (kinds, left, right) in BINARY.items():
    how = {"kinds": kinds, "order": 0 if name in NO_TORCH_DERIVATIVE else 2}
    ROWS.append(row(name, T(3, 7, **left), T(7, **right), **how))
    ROWS += more(*(row(name, T(*a, **left), T(*b, **right), **how) for a, b in BROADCASTS))
    if "f" in kinds:
        ROWS += more(row(name, Given([[x] for x in SPECIAL]), Given(SPECIAL), order=0))

for name, kinds in OPERATORS.items():
    how = {"kinds": kinds, "order": 0 if name in NO_TORCH_DERIVATIVE else 2}
    ROWS += more(row(f"operator.{name}", Positive(2, 3), Positive(3), **how))
    how["kinds"] = kinds.replace("b", "")
    for number in (3, 1.25) if "f" in kinds else (3,):
        ROWS += more(
            row(f"operator.{name}", Positive(5), number, **how),
            row(
                f"operator.{name}",
                number,
                Positive(5),
                **{**how, "order": how["order"] * (name != "mod")},
            ),
        )

ROWS += [
    row("bitwise_not", T(7), kinds="iub"),
    row("imag", T(7), kinds="c"),
    row("clamp", T(3, 7), -1, 1, kinds="fi"),
    row("clamp", T(3, 7), min=T(7), max=T(3, 1), kinds=REAL),
    row("where", Mask(3, 1), T(3, 7), T(7), kinds=ANY),
    row("masked_fill", T(3, 7), Mask(7), -inf, order=1),
    row("cast", T(7), Named("float64"), kinds=ORDERED),
    row("cast", Positive(7), Named("int32"), kinds=ORDERED),
    row("to", T(7), Named("bool"), kinds=ANY),
    row("round", Given([0.123, -4.567, 12.34]), decimals=1),
    row("div", T(7), Positive(7), rounding_mode="trunc", kinds=REAL),
    row("pow", T(7), 3, kinds=NUMBER),
    # Gradients at kinks, ties and zeros.
    row("pow", Given([0.0]), Given([0.0, 1.0, 3.0]), order=1),
    row("pow", Given([0.0, 3.0]), Given([2.0, 2.0]), order=1),
    row("maximum", Given([3, 1, 2]), Given([3, 2, 1])),
    row("minimum", Given([3, 1, 2]), Given([3, 2, 1])),
    row("abs", Given([-1, 0, 1])),
    row("relu", Given([-1, 0, 1])),
    row("clamp", Given([-2, -1, 0, 1, 2]), -1, 1),
    row("logaddexp", Given([0, -200, 200]), Given([0, 200, -200]), order=1),
    row("sigmoid", Given([-200, 0, 200])),
    row("tanh", Given([-200, 0, 200])),
    # Creation.
    row("tensor", T(2, 3), kinds=ANY),
    row("zeros", 2, 3),
    row("ones", (2, 3), dtype=Named("int8")),
    row("full", (2, 3), 1.5),
    row("eye", 3, 5),
    row("arange", 2, 13, 3),
    row("linspace", -1, 2, 7),
    row("zeros_like", T(2, 3), kinds=ANY),
    row("ones_like", T(2, 3), kinds=ANY),
    row("full_like", T(2, 3), 3, kinds=ANY),
]
ROWS += more(
    row("operator.neg", T(5), kinds=NUMBER),
    row("operator.pos", T(5), kinds=NUMBER),
    row("operator.abs", T(5), kinds=NUMBER),
    row("operator.invert", T(5), kinds="iub"),
    row("add", T(2, 3), T(3), alpha=2, kinds=NUMBER),
    row("add", T(3), 2, alpha=0.5),
    row("sub", input=T(2, 3), other=T(3), alpha=0.5),
    row("add", T(3, dtype="float64"), T(3, dtype="int32"), alpha=0.1),
    row("div", T(7), Positive(7), rounding_mode="floor", kinds=REAL),
    row("remainder", T(7), T(7, low=-2, high=-1), kinds="fi"),
    row("fmod", T(7), T(7, low=-2, high=-1), kinds="fi"),
    row("floor_divide", Given([-9, 9]), Given([4, -4]), kinds="fi", order=0),
    *(row("pow", Positive(5), exponent) for exponent in (0, 1, 2, -1, -2, 0.5, -0.5, 2.5)),
    *(row("pow", Given([-2, 0, 3]), exponent, kinds="fi") for exponent in (0, 1, 2, 3, 4)),
    row("pow", 2, exponent=T(5)),
    row("round", Given([123.0, -4560.0, 250.0, 350.0]), decimals=-2),
    row("clamp", T(5), max=1, kinds=REAL),
    row("clamp", T(5), min=0.5, kinds=REAL),
    row("clamp", T(5), 1, 0, kinds=REAL, order=0),
    row("clamp", Given(SPECIAL), -1, 1, order=0),
    row("clamp", T(3), Given([nan, 0, 0]), Given([1, nan, 1]), order=0),
    row("clamp", T(0, 2), -1, 1),
    row("where", Mask(5), T(5), 0, kinds=NUMBER),
    row("where", Mask(5), 1.5, T()),
    row("where", Mask(), T(0, 2), T(2)),
    row("where", Mask(5), 1, 0.5),
    row("where", Mask(3, 5), traceable=False),
    row("masked_fill", T(3, 5), Mask(3, 1), T(), kinds=ANY),
    row("masked_fill", T(), Mask(), 2, kinds=ANY),
    row("nan_to_num", Given(SPECIAL), nan=1.0, posinf=2.0, neginf=-3.0),
    row("isclose", T(7), T(7), rtol=0.5, atol=0.25, kinds="fi"),
    row("isclose", Given(SPECIAL), Given(SPECIAL), equal_nan=True),
    row("allclose", Given([1, 2]), Given([1, 2]), traceable=False),
    row("allclose", T(7), T(7), traceable=False),
    row("to", T(5), "cpu", Named("float64"), kinds=ORDERED),
    row("to", T(5), T(2, dtype="float64"), kinds=ORDERED),
    row("to", T(5), dtype=Named("complex128"), kinds=ANY, order=0),
    *(
        row(f"Tensor.{name}", Positive(5), kinds=ORDERED, order=0)
        for name in ("half", "bfloat16", "float", "double", "int", "long", "bool")
    ),
    row("Tensor.type_as", T(5), T(2, dtype="float64")),
    row("Tensor.where", T(5), Mask(5), T(5), kinds=ANY),
    row("Tensor.contiguous", T(5), kinds=ANY),
    row("Tensor.real", T(5), kinds="fc"),
    row("Tensor.imag", T(5), kinds="c"),
    row("zeros", size=(0, 3), dtype=Named("bool")),
    row("ones", size=[]),
    row("full", size=(3,), fill_value=7),
    row("full", (1,), True),
    row("full_like", T(3), 2.5, dtype=Named("int32")),
    row("eye", 3, dtype=Named("int32")),
    row("eye", 0),
    row("arange", 7),
    row("arange", 0),
    row("arange", end=3),
    row("arange", 5, -6, -2, dtype=Named("int8")),
    row("arange", 0, 1, 0.125),
    row("arange", 0.5, 3, dtype=Named("float64")),
    row("arange", 2**53, 2**53 + 4, 2),
    row("linspace", 0, 1, 0),
    row("linspace", 3, 5, 1),
    row("linspace", 0, 10, steps=6, dtype=Named("int64")),
    row("linspace", 0.1, 0.7, 13, dtype=Named("float64")),
)

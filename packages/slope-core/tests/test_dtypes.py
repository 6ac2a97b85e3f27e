"""Dtypes, promotion, and the numbers that literals hold."""

import itertools
import math
import pickle

import pytest

import slope
from slope.backend import Literal, as_dtype, limits
from slope.errors import DTypeError

INTEGERS = [as_dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("u", "")]


def test_integers_promote_to_the_narrowest_that_holds_both():
    for pair in itertools.product(INTEGERS, repeat=2):
        ends = [end for dtype in pair for end in limits(dtype)]
        fitting = [d for d in INTEGERS if limits(d)[0] <= min(ends) and max(ends) <= limits(d)[1]]
        if fitting:
            assert slope.promote_types(*pair) is fitting[0]
        else:
            with pytest.raises(DTypeError, match="uint64"):
                slope.promote_types(*pair)


@pytest.mark.parametrize(
    "row",
    [
        "bool uint8 uint8",
        "int64 float16 float16",
        "float16 bfloat16 float32",
        "bfloat16 float64 float64",
        "float32 complex64 complex64",
        "float64 complex64 complex128",
    ],
)
def test_promotion_across_kinds(row):
    a, b, expected = map(as_dtype, row.split())
    assert slope.promote_types(a, b) is slope.promote_types(b, a) is expected


@pytest.mark.parametrize(
    ("dtype", "scalar", "expected"),
    [
        ("int8", 1, "int8"),
        ("int8", 1.0, "float32"),
        ("bool", 1, "int64"),
        ("float16", 1.0, "float16"),
        ("float64", True, "float64"),
    ],
)
def test_a_python_scalar_adopts_the_dtype_unless_its_kind_is_higher(dtype, scalar, expected):
    program = slope.jit(lambda x: x * scalar).lower(slope.TensorSpec((), dtype)).program
    assert program.outputs[0].dtype is as_dtype(expected)


@pytest.mark.parametrize(
    ("number", "dtype", "stored"),
    [
        (0.1, "float32", 13421773 / 2**27),
        (0.1, "float16", 819 / 2**13),
        (1 + 2**-8, "bfloat16", 1.0),
        (1 + 3 * 2**-8, "bfloat16", 1 + 2**-6),
        (1e39, "float32", math.inf),
        (-1e5, "float16", -math.inf),
        (-0.0, "bfloat16", -0.0),
        (math.nan, "bfloat16", math.nan),
        (200, "int8", -56),
        (-1, "uint64", 2**64 - 1),
        (-2.9, "int32", -2),
        (2, "bool", True),
    ],
)
def test_a_literal_holds_what_its_dtype_would(number, dtype, stored):
    assert repr(Literal(number, as_dtype(dtype)).number) == repr(stored)


def test_names():
    assert [as_dtype(kind) for kind in (bool, int, float)] == [
        slope.bool,
        slope.int64,
        slope.float32,
    ]
    assert pickle.loads(pickle.dumps(slope.bfloat16)) is slope.bfloat16
    with pytest.raises(DTypeError, match="float32"):
        as_dtype("float128")

"""Promotion, casts and the arithmetic of integers."""

import itertools
import math
import operator

import numpy as np
import pytest
import torch

import slope
from slope.errors import DTypeError

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NAMES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]


def ones(name, shape=(2,)):
    return slope.ones(shape, dtype=name)


def promoted(a, b):
    """NumPy's answer among integers, where torch has gaps, and otherwise torch's."""
    if {a, b} <= {"bool", *INTEGERS}:
        name = np.promote_types(a, b).name
        return None if name == "float64" else name
    a, b = (getattr(torch, name.removeprefix("u")) for name in (a, b))
    return str(torch.promote_types(a, b)).removeprefix("torch.")


@pytest.mark.parametrize("a", NAMES)
@pytest.mark.filterwarnings("ignore:.*a 0-d tensor promotes")
def test_promotion_of_tensors(a):
    for b, shape in itertools.product(NAMES, [(2,), ()]):
        x, y, want = ones(a), ones(b, shape), promoted(a, b)
        if want is None:
            with pytest.raises(DTypeError, match="no integer dtype holds both"):
                x * y
            continue
        assert slope.promote_types(x.dtype, y.dtype).name == want
        for out in (x * y, y * x, slope.where(x != 0, x, y), x * y.numpy(), y.numpy() * x):
            assert (out.dtype.name, out.tolist()) == (want, [1, 1]), (a, b, shape)
        assert (x / y).dtype.name == ("float32" if want in ("bool", *INTEGERS) else want)


@pytest.mark.parametrize("name", NAMES)
def test_a_scalar_adopts_the_dtype_unless_its_kind_is_higher(name):
    x, whole = ones(name), name in ("bool", *INTEGERS)
    wants = {
        bool: name,
        int: "int64" if name == "bool" else name,
        float: "float32" if whole else name,
        complex: "complex128" if name in ("float64", "complex128") else "complex64",
    }
    for kind, want in wants.items():
        for number in (kind(1), np.array(kind(1))[()]):
            assert ((x * number).dtype.name, (number * x).dtype.name) == (want, want), kind


def test_python_numbers_keep_all_their_bits(mode):
    def program(double, long, number):
        return double * 0.1, double * number, double * [0.1], long + (2**62 + 1), long / 2

    results = mode(program)(ones("float64", (1,)), ones("int64", (1,)), 0.1)
    assert [x.item() for x in results] == [0.1, 0.1, 0.1, 2**62 + 2, 0.5]


@pytest.mark.parametrize("exponent", [0.5, 2.0, -1.0])
def test_a_float_exponent_gives_one_answer_whether_traced_or_not(exponent, mode):
    x = np.array([-math.inf, -2, -0.0, 0, 4, math.inf], np.float32)
    got = mode(slope.pow)(x, exponent).numpy()
    with np.errstate(all="ignore"):
        want = x**exponent
    np.testing.assert_allclose(got, want, 1e-6)
    assert np.signbit(got[2]) == np.signbit(want[2])


@pytest.mark.filterwarnings("ignore:.*a 0-d tensor promotes")
def test_a_0d_tensor_promotes_like_any_other(mode):
    out = mode(operator.add)(slope.tensor([200], slope.uint8), slope.tensor(100, slope.int32))
    assert (out.dtype, out.tolist()) == (slope.int32, [300])


def test_an_int_beyond_the_dtype():
    x = slope.tensor([0, 255], slope.uint8)
    assert [(x + 257).tolist(), (x * -1).tolist(), (x & -2).tolist()] == [[1, 0], [0, 1], [0, 254]]
    for number, compare in itertools.product(
        [-1, 256, 2**70], ["eq", "ne", "lt", "le", "gt", "ge"]
    ):
        compare = getattr(operator, compare)
        assert compare(x, number).tolist() == [compare(n, number) for n in (0, 255)]
    for call in (lambda: x // 256, lambda: x.at[0].set(-1), lambda: x.eq([2**70])):
        with pytest.raises(OverflowError):
            call()


def test_alpha_scales_in_the_common_dtype():
    assert slope.add(ones("float64"), [1, 2], alpha=0.1).tolist() == [1.1, 1.2]
    assert slope.sub(ones("int64"), [1, 2], alpha=2).tolist() == [-1, -3]


def test_isclose_tells_large_integers_apart():
    assert slope.isclose([2**24 + 1, 5], [2**24, 5], 0, 0).tolist() == [False, True]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_ops(bits):
    """Each op with its value in Python's unbounded integers."""

    def power(a, b):
        return pow(a, b, 2**bits) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0

    return [
        *((op, op) for op in (operator.add, operator.sub, operator.mul)),
        (operator.floordiv, lambda a, b: b and a // b),
        (operator.mod, lambda a, b: b and a % b),
        (lambda x, y: x.div(y, rounding_mode="trunc"), lambda a, b: b and truncated(a, b)),
        (slope.fmod, lambda a, b: b and a - truncated(a, b) * b),
        (operator.lshift, lambda a, b: a << b if 0 <= b < bits else 0),
        (operator.rshift, lambda a, b: a >> (b if 0 <= b < bits else bits)),
        (operator.pow, power),
        (lambda x, y: -x, lambda a, b: -a),
        (lambda x, y: abs(x), lambda a, b: abs(a)),
        (slope.maximum, max),
        (operator.lt, operator.lt),
    ]


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_floor_and_never_trap(name, mode):
    info = np.iinfo(name)
    edges = {info.min, info.min + 1, -9, -4, -1, 0, 1, 2, 4, 9, info.bits - 1, info.bits, info.max}
    pairs = list(itertools.product(sorted(n for n in edges if n >= info.min), repeat=2))
    ops = integer_ops(info.bits)
    results = mode(lambda x, y: [op(x, y) for op, _ in ops])(*slope.tensor(pairs, name).unbind(1))
    for number, ((_, exact), got) in enumerate(zip(ops, results, strict=True)):
        want = [(exact(*pair) - info.min) % 2**info.bits + info.min for pair in pairs]
        assert got.tolist() == want, number


def test_division_by_a_constant_zero_or_minus_one(mode):
    results = mode(lambda x: (x // 0, x % 0, x // -1, x % -1))(slope.tensor([-(2**63), 7]))
    assert [x.tolist() for x in results] == [[0, 0], [0, 0], [-(2**63), -7], [0, 0]]


@pytest.mark.parametrize("source", FLOATS)
def test_a_float_made_an_integer_saturates(source, mode):
    numbers = [-math.inf, -(2.0**63), -300, -1.75, -0.5, 0.75, 128, 256, 2.0**31, 2.0**64, math.nan]
    x = slope.tensor(numbers, source)
    results = mode(lambda x: [x.to(name) for name in INTEGERS])(x)
    for name, got in zip(INTEGERS, results, strict=True):
        low, high = np.iinfo(name).min, np.iinfo(name).max
        assert got.tolist() == [0 if n != n else int(min(max(n, low), high)) for n in x.tolist()]


def test_sums_of_narrow_dtypes_do_not_overflow_or_stall(mode):
    def program(*xs):
        return [x.sum() for x in xs] + [xs[-1].mean(), xs[-1].cumsum(0)[-1]]

    names = ["bool", "uint8", "uint32", "uint64", "bfloat16", "float16"]
    results = mode(program)(*(ones(name, (4096,)) for name in names))
    assert [x.item() for x in results] == [4096] * 6 + [1, 4096]
    assert [x.dtype.name for x in results[:6]] == ["int64"] * 3 + names[3:]


def test_float_division_by_a_constant_zero(mode):
    def fn(x):
        return slope.stack([x / 0.0, x / -0.0]), slope.zeros(()) / 0.0

    quotients, undefined = mode(fn)(slope.tensor([2.0, 0.0]))
    np.testing.assert_array_equal(quotients, [[np.inf, np.nan], [-np.inf, np.nan]])
    assert undefined.isnan()


@pytest.mark.filterwarnings("ignore:.*a 0-d tensor promotes")
def test_a_numpy_scalar_adopts_a_tensors_dtype_as_an_argument_too(mode):
    def fn(x, *others):
        return [x + other for other in others]

    others = np.int64(3), np.uint64(3), np.True_, np.array(3)
    results = mode(fn)(slope.tensor([1], slope.int8), *others)
    assert [x.dtype.name for x in results] == ["int8", "int8", "int8", "int64"]
    assert [x.item() for x in results] == [4, 4, 2, 4]

"""Products and special functions, against NumPy in higher precision."""

import functools
import math

import numpy as np
import pytest

import slope
from slope.nn import functional as F
from slope.testing import assert_close
from slope.testing._programs.checking import _within
from slope_halide import HalideBackend, _machine


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"),
    [
        (125, 781, 67, "float32"),
        (7, 2053, 301, "float32"),
        (300, 9, 5, "float64"),
        (20, 9001, 11, "float32"),
        (33, 70, 129, "int8"),
        (403, 517, 1, "float32"),
    ],
)
def test_products_in_every_layout(rows, depth, columns, dtype):
    a, b, bias = (whole(*s, dtype=dtype) for s in ((rows, depth), (depth, columns), (columns,)))

    def products(a, at, b, bt, bias):
        return [x @ y + bias.flip(0) for x in (a, at.T) for y in (b, bt.T)]

    results = slope.jit(products, "halide")(a, a.T.copy(), b, b.T.copy(), bias)
    assert_close(results, [a @ b + bias[::-1]] * 4, 0, 0)


@pytest.mark.parametrize(("runs", "depth"), [(3, 25), (3, 30), (211, 2110)])
def test_a_product_whose_depth_is_in_pieces(runs, depth):
    def product(a, b):
        return a[:, :, :10].reshape(40, -1)[:, :depth] @ b

    a, b = whole(40, runs, 12), whole(depth, 50)
    assert_close(slope.jit(product, "halide")(a, b), product(a, b), 0, 0)


def test_a_product_whose_depth_is_in_long_pieces():
    def product(a, b):
        return a[:, :, :1100].reshape(13, -1) @ b

    a, b = whole(13, 3, 1101), whole(3300, 17)
    assert_close(slope.jit(product, "halide")(a, b), product(a, b), 0, 0)


def test_long_attention_in_blocks_of_rows():
    def both(q, k, v):
        attend = functools.partial(F.scaled_dot_product_attention, attn_mask=seen)
        out, pullback = slope.vjp(attend, q, k, v)
        return out, pullback(v)

    seen = slope.ones(601, 601).tril().bool()
    args = [slope.tensor(normal(3, 601, 16 + i)[..., :16]) for i in range(3)]
    compiled = slope.jit(both, "halide")
    assert "of 1803 rows" in compiled.lower(*args).code
    assert_close(compiled(*args), both(*args), 1e-4, 1e-4)


def test_a_transpose_of_parts():
    def joined(x):
        x = F.pad(x, (0, 1)).permute(0, 2, 1)
        return slope.cat([x, x.flip(1, -1)], 1)[:, 1:]

    for fn, x in (joined, whole(5, 16, 8)), (lambda x: F.pad(x.mT, (0, 1)) + 1, whole(5, 8, 16)):
        assert_close(slope.jit(fn, "halide")(x), fn(slope.tensor(x)), 0, 0)


def test_products_keep_nan_and_infinity():
    a, b = whole(40, 50), np.abs(whole(50, 30)) + 1
    a[1, 2], a[3, 4] = np.nan, np.inf
    flags = slope.jit(lambda a, b: (a @ b).isnan() * 1 + (a @ b).isinf() * 2, "halide")(a, b)
    expected = np.zeros((40, 30), np.int64)
    expected[1], expected[3] = 1, 2
    assert_close(flags, expected)


@pytest.mark.parametrize(
    ("name", "exact", "ulps"),
    [
        ("exp", np.exp, 2),
        ("log", np.log, 2),
        ("tanh", np.tanh, 6),
        ("erf", np.vectorize(math.erf), 7),
        ("sin", np.sin, 3),
    ],
)
@np.errstate(all="ignore")
def test_special_functions(name, exact, ulps):
    everywhere = np.arange(0, 2**32, 40009).astype(np.uint32).view(np.float32)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 88.72, 88.73, -103.9, 1e-45]
    x = np.concatenate([everywhere, np.linspace(-12, 12, 50001), edges]).astype(np.float32)
    got = slope.jit(getattr(slope, name), "halide")(x).numpy()
    wanted = exact(x.astype(np.float64))
    rounded = wanted.astype(np.float32)
    ordinary = np.isfinite(rounded) & (wanted != 0)
    assert (np.abs(got - wanted) / np.spacing(np.abs(rounded)))[ordinary].max() <= ulps
    assert list(map(repr, got[~ordinary])) == list(map(repr, rounded[~ordinary]))


@np.errstate(all="ignore")
def test_no_algebra_changes_a_float():
    def identities(x):
        narrowed = x.double() * 1.0000001
        return [
            *(x - x, x * 0, x + 0.0, -x, (x + 1e8) - 1e8, x / x, x / 3, x * x - x * x),
            *(x != x, x <= 1, x >= 1, x.sqrt().isnan(), x.double().isnan(), x.half().isinf()),
            *(narrowed.float().double(), x.half().float(), x.clamp(min=0), x.round(), x.trunc()),
        ]

    x = slope.tensor([0.0, -0.0, 0.1, -2.5, 7e4, 1e-40, 3e38, np.inf, -np.inf, np.nan] * 4)
    for got, wanted in zip(slope.jit(identities, "halide")(x), identities(x), strict=True):
        assert_close(got, wanted, 0, 0)
    for got, wanted in zip(slope.jit(identities, "halide")(x)[:4], identities(x), strict=False):
        assert repr(got.tolist()) == repr(wanted.tolist())  # the signs of zeros too


def test_long_sums_and_variance_are_accurate():
    x = normal(1_000_003, 3) + 1000
    sums, total, variance = slope.jit(lambda x: (x.sum(0), x.sum(), x.var(0)), "halide")(x)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(sums.numpy(), wide.sum(0), 1e-6)
    np.testing.assert_allclose(total.numpy(), wide.sum(), 1e-6)
    np.testing.assert_allclose(variance.numpy(), wide.var(0, ddof=1), 1e-5)


def test_a_long_chain_of_shared_values():
    def chain(x):
        for _ in range(400):
            x = slope.maximum(x * x * 0.5 - 1, -x)
        return x

    x = slope.tensor(normal(19) / 2)
    assert_close(slope.jit(chain, "halide")(x), chain(x), 0, 0)


def test_a_long_chain_of_reshapes_and_transposes():
    def shuffled(x):
        for i in range(40):
            x = x.reshape([(60, 77), (42, 110), (35, 132)][i % 3]).T + 1
        return x

    x = whole(60, 77)
    assert_close(slope.jit(shuffled, "halide")(x), shuffled(x), 0, 0)


def mixed(x, w):
    y = (x @ w).softmax(-1)
    return y.T.exp(), (y * x[:, :1]).sum(0)


@pytest.mark.parametrize("name", ["Adams2019", "Li2018", "Mullapudi2016"])
def test_autoschedulers(name):
    args = slope.tensor(normal(100, 30)), slope.tensor(normal(30, 67))
    compiled = slope.jit(mixed, HalideBackend(autoscheduler=name))
    assert name in compiled.lower(*args).code
    assert_close(compiled(*args), mixed(*args))


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 32), (64, 32)])
def test_the_schedules_for_other_vector_widths(vector_bytes, registers, monkeypatch):
    machine = _machine.host()._replace(vector_bytes=vector_bytes, registers=registers)
    monkeypatch.setattr(_machine, "host", lambda: machine)
    args = slope.tensor(normal(301, 70)), slope.tensor(normal(70, 131))
    assert_close(slope.jit(mixed, "halide")(*args), mixed(*args))


@pytest.mark.sweep
def test_more_than_two_billion_elements():
    rows, columns = 2**16 + 3, 2**15 + 1

    def large(row, at):
        x = slope.arange(rows).to(slope.int8)[:, None] + row
        x = x.at[at, at % columns].set(77)
        flat = x.reshape(-1)
        return (
            x[-1],
            x[:, -1],
            x.amax(1),
            flat[at * columns + 5],
            (flat == 77).sum(),
            x[at, at % columns],
        )

    row, at = whole(columns, dtype="int8"), np.array([7, rows - 3])
    last, side, peaks, picked, count, written = slope.jit(large, "halide")(row, at)
    starts = np.arange(rows).astype(np.int8)
    assert_close([last, side, picked], [starts[-1] + row, starts + row[-1], starts[at] + row[5]])
    assert written.tolist() == peaks.numpy()[at].tolist() == [77, 77]
    assert count.item() == 2 + sum(int((starts + v == 77).sum()) for v in row)


@np.errstate(all="ignore")
def test_nan_in_the_last_lanes_of_a_row():
    def tails(x, w, at):
        return [
            *(x.amax(0), x.amin(0), x.amax(1), x.isnan().sum(0), x.isinf().sum(0)),
            *(x.at[at].max(x.flip(0)[:9]), x.at[at].add(x[:9].isnan().float())),
            *((w @ x).isnan(), slope.maximum(w @ x.nan_to_num(0, 0, 0), x), (x.T @ w).isinf()),
        ]

    x = whole(40, 77)
    x[[0, 5, 39], [76, 74, 73]], x[[2, 38], [75, 72]] = np.nan, np.inf
    args = list(map(slope.tensor, (x, np.abs(whole(40, 40)) + 1, np.arange(9) % 7)))
    assert_close(slope.jit(tails, "halide")(*args), tails(*args), 0, 0)


def repeated(times, fn, x):
    for _ in range(times):
        x = fn(x)
    return x


CHAINS = {
    "a constant base": lambda x, at: 2 ** (at % 60),
    "squares of a constant": lambda x, at: x + repeated(40, lambda y: y * y, slope.ones(())),
    "squares of an element": lambda x, at: at + repeated(40, lambda y: y * y - y, at[3]),
    "squares of a lookup": lambda x, at: at + repeated(40, lambda y: y * y - y, at[at[3]]),
    "lookups in lookups": lambda x, at: repeated(40, lambda y: y[at], x),
    "lookups of indices": lambda x, at: x[repeated(40, lambda y: at[y], at)],
    "special functions": lambda x, at: repeated(40, lambda y: (y.exp() + 1).log() - 1, x),
}


@pytest.mark.parametrize("fn", CHAINS.values(), ids=CHAINS)
def test_chains_that_halide_would_expand_compile_in_bounded_time(fn):
    x, at = slope.tensor(normal(100)), slope.tensor(np.random.default_rng(0).permutation(100))
    with _within(120):
        assert_close(slope.jit(fn, "halide")(x, at), fn(x, at))


def test_a_few_rows_take_large_packed_weights_in_short_passes():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype("float32") for shape in [(13, 272), (203, 272)])
    run = slope.jit(lambda x, w: x @ slope.lasting(w).T, "halide")
    assert "depth=16," in run.lower(x, w).code
    np.testing.assert_array_equal(run(x, w), x @ w.T)

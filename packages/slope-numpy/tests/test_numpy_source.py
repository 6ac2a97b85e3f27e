"""The generated source, and kernels at the sizes where they change method."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

import slope
from slope_numpy import kernels


def jit(fn, **options):
    return slope.jit(fn, backend="numpy", **options)


def test_the_source_is_plain_numpy():
    code = jit(lambda x, y: (x * y).exp()).lower(slope.ones(3), slope.ones(3)).code
    assert code == (
        "def run(v0, v1):\n"
        "    v2 = v0 * v1  # float32[3]\n"
        "    v3 = np.exp(v2)  # float32[3]\n"
        "    del v2\n"
        "    return [v3]\n"
    )


def test_intermediates_are_freed_after_their_last_use():
    def chain(x):
        for _ in range(30):
            x = slope.cat([x[1:], x[:1]]).sin()
        return x

    compiled, x = jit(chain), slope.tensor(np.ones(250_000, np.float32))
    compiled(x)
    tracemalloc.start()
    compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 1_000_000


def test_an_intermediate_is_not_overwritten_while_a_view_of_it_lives():
    def fn(x):
        y = x + 1
        view = y.reshape(100, 100).T
        return (y * 2).exp(), view, slope.scan(lambda c, _: (c * 0.5 + 1, c), x - 1, length=2)

    x = slope.rand(10_000)
    assert "out=" in jit(fn).lower(x).code
    for actual, expected in zip(*(slope.tree_flatten(f(x))[0] for f in (jit(fn), fn)), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_users_names_stay_out_of_the_source():
    compiled = jit(lambda x: x.reshape(-1).sum(), dynamic_dims={"x": {0: "np", 1: "kernels"}})
    assert compiled(slope.ones(2, 3)).item() == 6
    assert "np =" not in compiled.lower(slope.ones(2, 3)).code


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf(dtype):
    x = np.concatenate([np.linspace(-7, 7, 40_001), np.geomspace(1e-30, 1, 100)]).astype(dtype)
    expected = [math.erf(value) for value in x.tolist()]
    np.testing.assert_allclose(kernels.erf(x), expected, 3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float32, np.float64])
def test_select_on_bits(dtype):
    rng = np.random.default_rng(0)
    mask = rng.random((40, 50)) < 0.5
    full = rng.choice([-0.0, 1, 2] if dtype in (np.bool_, np.int8) else [-0.0, np.nan, 2], (50, 40))
    options = [full.astype(dtype).T, *(np.array(number).astype(dtype) for number in (0, -0.0, 3))]
    options.append(np.broadcast_to(options[0][0], mask.shape))
    for flag, a, b in itertools.product([mask, np.array(True), np.array(False)], options, options):
        assert kernels.select(flag, a, b).tobytes() == np.where(flag, a, b).tobytes()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_long_sums_are_accurate_in_any_layout(order):
    shape = np.array([2000, 3, 300])
    x = np.full(shape[list(order)], 0.1, np.float32).transpose(np.argsort(order))
    np.testing.assert_allclose(kernels.reduce_sum(x, (0, 2)), [60_000] * 3, 1e-6)
    np.testing.assert_allclose(kernels.reduce_sum(x[::2, :, ::2], (0, 2)), [15_000] * 3, 1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_reductions_of_a_few_slices(dtype):
    x = np.random.default_rng(0).integers(-100, 100, (3, 9000, 4)).astype(dtype)
    if dtype != np.int8:
        x[1, 0, 2], x[0, 1, 0] = np.nan, np.inf
    before = x.copy()
    for name in ("sum", "max", "min"):
        actual = getattr(kernels, f"reduce_{name}")(x, (0, 2))
        np.testing.assert_array_equal(actual, getattr(x, name)((0, 2)).astype(dtype), strict=True)
    np.testing.assert_array_equal(x, before)


def test_top_few_matches_a_stable_sort():
    x = np.random.default_rng(0).integers(0, 20, (3, 200)).astype(np.float32)
    np.testing.assert_array_equal(
        kernels.argsort(x, 15, True), np.argsort(-x, kind="stable")[:, :15]
    )


def test_random_bits_are_splitmix64():
    def terms(state):
        while True:
            z = state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    expected = [term for term, _ in zip(terms(2**64 - 5), range(40_000), strict=False)]
    assert kernels.random_bits(np.array(2**64 - 5, np.uint64), 40_000).tolist() == expected

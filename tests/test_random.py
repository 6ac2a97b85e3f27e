"""The distributions of the random ops, their errors, and their agreement across backends."""

import math

import numpy as np
import pytest

import slope
from slope.errors import DTypeError, ShapeError

N = 40_000


@pytest.fixture(autouse=True)
def seeded():
    slope.manual_seed(0)


def assert_distributed(x, cdf):
    """Kolmogorov-Smirnov, at a level of about one in a million."""
    levels = cdf(np.sort(x.double().numpy().ravel()))
    assert np.abs(levels - np.arange(len(levels)) / len(levels)).max() < 2.7 / math.sqrt(
        len(levels)
    )


def assert_frequencies(x, chances):
    """Each count lies within five standard deviations."""
    x, chances = np.asarray(x, int).ravel(), np.asarray(chances)
    counts = np.bincount(x, minlength=len(chances))
    assert np.all(
        np.abs(counts - len(x) * chances) <= 5 * np.sqrt(len(x) * chances * (1 - chances))
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_rand_and_randn(dtype):
    uniform, normal = slope.rand(N, dtype=dtype), slope.randn((N // 2, 2), dtype=dtype)
    assert uniform.dtype.name == normal.dtype.name == dtype
    assert uniform.min() >= 0 and uniform.max() < 1
    assert_distributed(uniform, lambda x: x)
    assert_distributed(normal, np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2))
    assert_frequencies(normal.abs() > 3, [0.9973, 0.0027])


def test_draws_are_independent():
    first, second = slope.randn(N + 1).numpy(), slope.randn(N + 1).numpy()
    slope.manual_seed(1)
    series = [first[1:], first[:-1], second[1:], second[:-1], slope.randn(N).numpy()]
    assert np.abs(np.corrcoef(series) - np.eye(5)).max() < 5 / math.sqrt(N)


def test_randint():
    assert_frequencies(slope.randint(7, (N,)), [1 / 7] * 7)
    assert_frequencies(slope.randint(-2, 1, size=(N,), dtype=slope.int8) + 2, [1 / 3] * 3)
    assert_frequencies(slope.randint(high=256, size=[N], dtype=slope.uint8), [1 / 256] * 256)
    assert_frequencies(slope.randint(2, (N,), dtype=slope.bool), [0.5, 0.5])
    assert_frequencies(slope.randint(-(2**63), 2**63, (N,)) < 0, [0.5, 0.5])
    assert_frequencies(slope.randint(2**64, (N,), dtype=slope.uint64) >> 63, [0.5, 0.5])
    assert_frequencies(slope.randint(2**62, 2**62 + 2, (N,)) - 2**62, [0.5, 0.5])
    assert_frequencies(slope.randint(3 * 2**61, (N,)) >> 61, [1 / 3] * 3)
    assert_frequencies(slope.randint(3 * 2**61, (N,)) % 6, [1 / 6] * 6)


def test_randperm():
    assert sorted(slope.randperm(101).tolist()) == list(range(101))
    assert slope.randperm(0, dtype=slope.int32).dtype is slope.int32
    orders = slope.vmap(lambda _: slope.randperm(3), randomness="different")(slope.zeros(N))
    kinds, which = np.unique(orders, axis=0, return_inverse=True)
    assert len(kinds) == 6
    assert_frequencies(which, [1 / 6] * 6)


def test_bernoulli():
    chances = [0, 0.01, 0.7, 1]
    hits = slope.tensor(chances).expand(N, 4).bernoulli()
    assert hits.dtype is slope.float32
    for column, chance in zip(hits.T, chances, strict=True):
        assert_frequencies(column, [1 - chance, chance])
    for dtype in (slope.bool, slope.bfloat16):
        assert_frequencies(slope.zeros(N, dtype=dtype).bernoulli(0.001), [0.999, 0.001])


def test_multinomial():
    weights, chances = slope.tensor([0.0, 2, 0, 5, 3, 0]), np.array([0, 0.2, 0, 0.5, 0.3, 0])
    assert_frequencies(weights.multinomial(N, replacement=True), chances)
    draws = slope.multinomial(weights.expand(N, 6), 3)
    assert draws.dtype is slope.int64
    assert (draws.sort().values == [1, 3, 4]).all()
    assert_frequencies(draws[:, 0], chances)
    odds = chances / (1 - chances)
    assert_frequencies(draws[:, 1], chances * (odds.sum() - odds))


@pytest.mark.parametrize("shape", [(), (0, 2), (1,), (3, 7)])
def test_shapes_and_dtypes(shape):
    like = slope.zeros(shape, dtype=slope.float64)
    for x in (like.rand_like(), like.randn_like(), like.randint_like(high=3), like.bernoulli()):
        assert (x.shape, x.dtype) == (shape, slope.float64)
    for x in (slope.rand(*shape), slope.randn(size=shape), like.rand_like(dtype=slope.float32)):
        assert (x.shape, x.dtype) == (shape, slope.float32)


def test_one_seed_gives_one_stream(backend):
    def draw(weights):
        whole = (
            slope.randint(7, (9,)),
            slope.randint(-5, 10**15, (7,)),
            slope.randperm(13),
            (weights / 8).bernoulli(),
        )
        picks = weights.multinomial(2), weights.multinomial(11, True)
        return slope.rand(3, 5), slope.randn(17), slope.randn(3, dtype="float64"), *whole, *picks

    weights, streams = slope.arange(8.0).reshape(2, 4), []
    for fn in (draw, slope.jit(draw)):
        slope.manual_seed(7)
        streams.append([*fn(weights), *fn(weights)])
    for eager, compiled in zip(*streams, strict=True):
        tolerance = 1e-5 if eager.is_floating_point() else 0
        np.testing.assert_allclose(compiled, eager, tolerance, tolerance, strict=True)
    assert (streams[1][0] != streams[1][9]).all()


@pytest.mark.parametrize(
    ("error", "name", "args", "dtype"),
    [
        (DTypeError, "rand", (2,), "int32"),
        (DTypeError, "randn", (2,), "complex64"),
        (DTypeError, "rand_like", ([1],), None),
        (ShapeError, "randn", (-1,), None),
        (TypeError, "rand", (2.5,), None),
        (TypeError, "randint", (0, 5), None),
        (ValueError, "randint", (5, 5, (2,)), None),
        (ValueError, "randint", (257, (2,)), "uint8"),
        (ValueError, "randint", (10**9, (2,)), "float32"),
        (ShapeError, "randperm", (-1,), None),
        (ValueError, "randperm", (200,), "int8"),
        (DTypeError, "bernoulli", ([1],), None),
        (DTypeError, "multinomial", ([1, 2], 1), None),
        (ShapeError, "multinomial", ([1.0, 2.0], 3), None),
        (ShapeError, "multinomial", (1.0, 1), None),
    ],
)
def test_bad_arguments(error, name, args, dtype):
    with pytest.raises(error, match=f"^{name.removesuffix('_like')}: "):
        getattr(slope, name)(*args, **({"dtype": dtype} if dtype else {}))


def test_bad_probabilities(mode):
    flip, pick = mode(slope.bernoulli), mode(lambda x: x.multinomial(2))
    for bad in (-0.5, math.inf, math.nan):
        with pytest.raises(ValueError, match="from 0 to 1"):
            flip(slope.tensor([0.5, bad]))
        with pytest.raises(ValueError, match="finite and not negative"):
            pick(slope.tensor([1, 1, bad]))
    with pytest.raises(ValueError, match="too few positive weights"):
        pick(slope.tensor([0.0, 1.0, 0.0]))

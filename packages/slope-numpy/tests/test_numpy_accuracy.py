"""Core's decompositions of the math functions, against NumPy in extended precision."""

import math

import numpy as np
import pytest

import slope
from slope import primitives as p
from slope.extend import apply
from slope_numpy import NumpyBackend

EXTENDED = np.finfo(np.longdouble).eps < 1e-18


class ArithmeticOnly(NumpyBackend):
    def supports(self, primitive):
        return primitive.decompose is None and super().supports(primitive)


def spread(dtype, seed):
    """Numbers of both signs and every magnitude, and many near 1 and near multiples of π/2."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    anywhere = 2.0 ** rng.uniform(info.minexp - 10, info.maxexp - 1, 4000)
    near_one = 1 + rng.uniform(-1, 1, 2000) * 2.0 ** -rng.integers(0, 24, 2000)
    sizes = [anywhere, near_one, rng.uniform(0, 8, 6000), rng.uniform(0, 750, 2000)]
    sizes.append(rng.integers(1, 10**6, 2000) * (math.pi / 2))
    return rng.permutation(np.concatenate(sizes) * rng.choice([-1, 1], 16_000)).astype(dtype)


ORACLES = {
    **{
        name: getattr(np, name)
        for name in ["exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan"]
    },
    **{
        name: getattr(np, name)
        for name in ["asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]
    },
    **{name: getattr(np, name) for name in ["atan2", "hypot", "power", "remainder"]},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.vectorize(math.erf)(x.astype(np.float64)),
}


@pytest.mark.parametrize("dtype", [np.float32, *[np.float64] * int(EXTENDED)])
@pytest.mark.parametrize("name", ORACLES)
@np.errstate(all="ignore")
def test_within_four_ulp(name, dtype):
    args = [spread(dtype, seed) for seed in range(getattr(ORACLES[name], "nin", 1))]
    compiled = slope.jit(lambda *xs: apply(getattr(p, name), *xs), ArithmeticOnly())
    actual, exact = compiled(*args).numpy(), ORACLES[name](*(x.astype(np.longdouble) for x in args))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    errors = np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= 4, [x[finite][errors.argmax()] for x in args]


@pytest.mark.parametrize("dtype", [np.float32, *[np.float64] * int(EXTENDED)])
@pytest.mark.parametrize("n", [-16, -7, -1, 1, 4, 5, 15, 16])
@np.errstate(all="ignore")
def test_small_whole_powers(n, dtype):
    x = np.concatenate([spread(dtype, 0), dtype([0, -0.0, np.inf, -np.inf, np.nan])])
    actual = slope.jit(lambda x: x**n, ArithmeticOnly())(x).numpy()
    exact = x.astype(np.longdouble) ** np.longdouble(n)
    rounded = exact.astype(dtype)
    normal = np.isfinite(rounded) & (np.abs(rounded) >= np.finfo(dtype).tiny)
    np.testing.assert_allclose(actual[~normal], rounded[~normal], 0, np.finfo(dtype).tiny)
    np.testing.assert_array_equal(np.signbit(actual[:-1]), np.signbit(rounded[:-1]))
    errors = np.abs(actual - exact)[normal] / np.spacing(np.abs(rounded[normal]))
    assert errors.max() <= (1 if dtype is np.float32 else abs(n))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_small_whole_powers_and_their_derivatives_are_products(dtype):
    seen = set()

    class Watched(ArithmeticOnly):
        def supports(self, primitive):
            seen.add(primitive)
            return super().supports(primitive)

    second = slope.grad(slope.grad(lambda r: r**-12 - r**6))
    got = slope.jit(second, Watched())(np.array(1.25, dtype)).item()
    assert got == pytest.approx(156 * 1.25**-14 - 30 * 1.25**4, 8 * float(np.finfo(dtype).eps))
    assert p.mul in seen
    assert p.select not in seen

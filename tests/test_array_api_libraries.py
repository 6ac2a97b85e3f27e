"""Libraries that are written against the Array API standard, on Slope's arrays."""

import importlib
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from einops import array_api as einops

import slope
import slope.array_api as xp

EXAMPLES = Path(__file__).parent.parent / "examples"
RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.1, 0.9, (2, 4, 9))
IMAGES = RNG.normal(size=(2, 3, 4, 6)).astype(np.float32)
LABELS, GUESSES = RNG.integers(3, size=(2, 20))


def check(got, expected):
    assert type(got) is xp.Array
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-6, strict=True)


def test_einops_rearranges_reduces_repeats_and_packs():
    x = xp.asarray(IMAGES)
    check(einops.rearrange(x, "b c h w -> b (h w) c"), IMAGES.reshape(2, 3, 24).transpose(0, 2, 1))
    check(einops.rearrange([x, x], "n b ... -> b n ..."), np.stack([IMAGES, IMAGES], 1))
    pooled = IMAGES.reshape(2, 3, 2, 2, 3, 2).max((3, 5))
    check(einops.reduce(x, "b c (h 2) (w 2) -> b c h w", "max"), pooled)
    check(einops.repeat(x, "b c h w -> b c (h 2) w"), IMAGES.repeat(2, 2))
    packed, shapes = einops.pack([x, x[:, 0]], "b * w")
    check(packed, np.concatenate([IMAGES.reshape(2, 12, 6), IMAGES[:, 0]], 1))
    check(einops.unpack(packed, shapes, "b * w")[0], IMAGES)
    np.testing.assert_array_equal(einops.asnumpy(x), IMAGES)


def test_jit_of_grad_passes_through_einops(mode):
    weights = np.arange(12, dtype=np.float32).reshape(2, 6)

    def loss(x):
        patches = einops.rearrange(x, "b c (h p) (w q) -> b (h w) (c p q)", p=2, q=2)
        return xp.sum(einops.reduce(patches**2, "b n d -> b n", "mean") * xp.asarray(weights))

    # Each pixel counts with the weight of its patch, which has 12 elements.
    spread = weights.reshape(2, 1, 2, 3).repeat(2, 2).repeat(2, 3)
    check(mode(slope.grad(loss))(xp.asarray(IMAGES)), 2 * IMAGES * spread / 12)


def enable_scipy():
    os.environ["SCIPY_ARRAY_API"] = "1"


@pytest.fixture(scope="module")
def with_scipy():
    """Calls a function in a process of its own, since SciPy reads its switch on import."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), enable_scipy) as process:
        yield lambda fn, *args: process.submit(fn, *args).result()


def named(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def on_both(path, arrays, options):
    """The results of a function for Slope's arrays and for NumPy's, as two lists."""
    import sklearn

    with sklearn.config_context(array_api_dispatch=True):
        results = [named(path)(*map(lib.asarray, arrays), **options) for lib in (xp, np)]
    return [list(out) if isinstance(out, tuple) else [out] for out in results]


SCIPY = [
    ("stats.zscore", [X], {"axis": 1}),
    ("stats.skew", [X], {"axis": 1}),
    ("stats.kurtosis", [X], {"axis": 1, "bias": False}),
    ("stats.moment", [X], {"order": 3}),
    ("stats.gmean", [X], {}),
    ("stats.entropy", [X, Y], {"axis": 1}),
    ("stats.ttest_ind", [X, Y], {"axis": 1}),
    ("stats.pearsonr", [X, Y], {"axis": 1}),
    ("stats.tmean", [X], {"limits": (0.2, 0.8)}),
    ("stats.quantile", [X, np.array(0.3)], {"axis": 1}),
    ("special.logsumexp", [X], {"axis": 1}),
    ("special.softmax", [X], {"axis": 0}),
    ("special.log_softmax", [X], {"axis": 0}),
    ("special.erf", [X], {}),
    ("special.gammaln", [X], {}),
    ("special.xlogy", [X, Y], {}),
]


@pytest.mark.parametrize(("name", "arrays", "options"), SCIPY, ids=[row[0] for row in SCIPY])
def test_scipy_returns_slope_arrays_with_numpys_values(with_scipy, name, arrays, options):
    for got, expected in zip(*with_scipy(on_both, f"scipy.{name}", arrays, options), strict=True):
        check(got, expected)


def gradient_and_differences(path):
    def total(x):
        return x.__array_namespace__().sum(named(path)(x, axis=1) ** 3)

    steps = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    differences = np.reshape([total(X + h) - total(X - h) for h in steps], X.shape) / 2e-6
    return slope.jit(slope.grad(total), backend="numpy")(xp.asarray(X)), differences


@pytest.mark.parametrize("name", ["special.logsumexp", "special.softmax", "stats.skew"])
def test_scipy_can_be_differentiated_and_compiled(with_scipy, name):
    gradient, differences = with_scipy(gradient_and_differences, f"scipy.{name}")
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-7)


def test_scikit_learn_metrics(with_scipy):
    options = {"multioutput": "raw_values"}
    (got,), (expected,) = with_scipy(on_both, "sklearn.metrics.r2_score", [X, Y], options)
    check(got, expected)
    (got,), _ = with_scipy(on_both, "sklearn.metrics.accuracy_score", [LABELS, GUESSES], {})
    assert got == pytest.approx(np.mean(LABELS == GUESSES))


@pytest.fixture
def scipy_fit(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("scipy_fit")


def test_the_examples_hessian_product_is_the_change_in_its_gradient(scipy_fit):
    point, vector = np.random.default_rng(1).normal(size=(2, 30))
    data = xp.asarray(X), xp.asarray(LABELS[:4]), 0.1
    with slope.use_backend("numpy"):
        ahead, behind = (
            scipy_fit.loss_and_gradient(xp.asarray(point + h * vector), *data)[1]
            for h in (1e-5, -1e-5)
        )
        product = scipy_fit.hessian_times(xp.asarray(point), xp.asarray(vector), *data)
    np.testing.assert_allclose(product, (ahead - behind) / 2e-5, atol=1e-8)


def test_the_example_finds_the_weights_that_scikit_learn_finds(scipy_fit, backend):
    from sklearn.linear_model import LogisticRegression

    x = np.random.default_rng(1).normal(size=(20, 4))
    peer = LogisticRegression(C=1 / (0.05 * len(x)), fit_intercept=False, tol=1e-10)
    weights = peer.fit(np.c_[x, np.ones(len(x))], LABELS).coef_.T.ravel()
    for method in scipy_fit.METHODS:
        result = scipy_fit.fit(x, LABELS, 0.05, method)
        assert result.success and result.nhev > 0
        np.testing.assert_allclose(result.x, weights, atol=1e-5)


def test_the_example_runs():
    command = [sys.executable, EXAMPLES / "scipy_fit.py", "--backend", "numpy"]
    printed = subprocess.check_output(command, text=True)
    assert float(printed.rpartition("Test accuracy: ")[2].strip("%\n")) > 95

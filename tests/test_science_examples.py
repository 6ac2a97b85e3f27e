"""The scientific examples, against scikit-learn and against answers that are known exactly."""

import argparse
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import slope

pytestmark = pytest.mark.sweep_on("iree", "numpy")


@pytest.fixture
def example(monkeypatch, backend):
    """Imports a module of the examples, which all work in float64."""
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "examples")
    slope.manual_seed(0)
    slope.set_default_dtype(slope.float64)
    yield __import__
    slope.set_default_dtype(slope.float32)


def printed_by(module, tmp_path, capsys, **options):
    module.main(argparse.Namespace(plot=tmp_path / "plot.png", seed=0, **options))
    assert Image.open(tmp_path / "plot.png").size == (700, 400)
    return capsys.readouterr().out


def test_the_gaussian_process_is_scikit_learns(example, backend, tmp_path, capsys):
    gp = example("gaussian_process")
    x, y = gp.observations(60)
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel(0.1)
    theirs = GaussianProcessRegressor(kernel, alpha=0).fit(x.numpy()[:, None], y.numpy())
    logs, at = gp.fit(x, y), slope.linspace(-1, 11, 300)
    np.testing.assert_allclose(logs * slope.tensor([2, 1, 2]), theirs.kernel_.theta, atol=1e-3)
    mean, deviation = gp.predict(logs, x, y, at)
    noisy = deviation.hypot(logs[2].exp())
    np.testing.assert_allclose([mean, noisy], theirs.predict(at.numpy()[:, None], True), atol=1e-3)
    assert "noise 0." in printed_by(gp, tmp_path, capsys, points=60)


def test_nuts_draws_from_the_exact_posterior(example, backend, tmp_path, capsys, monkeypatch):
    nuts, line = example("nuts"), np.linspace(0, 100, 4001)
    density, mean = nuts.exact(line)
    # With the schools' own effects integrated out, the data are one multivariate normal.
    others = [
        stats.multivariate_normal(cov=np.diag(nuts.ERRORS**2 + s**2) + 25).pdf(nuts.EFFECTS)
        * stats.halfcauchy.pdf(s, scale=5)
        for s in line[::400]
    ]
    np.testing.assert_allclose(density[::400] / density[0], others / others[0])

    means, spreads = drawn = nuts.sample(16, 1000, 0.3, 0)
    assert len(set(means[:, 0])) == 16
    assert abs(means.mean() - mean) < 0.12
    levels = np.interp(spreads, line, np.cumsum(density) / density.sum())
    assert stats.kstest(levels.ravel(), "uniform").statistic < 0.02
    monkeypatch.setattr(nuts, "sample", lambda *_: drawn)
    assert "(exactly 4.40)" in printed_by(nuts, tmp_path, capsys, chains=16, draws=1000)


def test_the_spectral_solver_recovers_the_viscosity(example, backend, tmp_path, capsys):
    words = printed_by(example("burgers"), tmp_path, capsys, viscosity=0.07).split()
    assert abs(float(words[1]) - 0.07) < 1e-6 and float(words[words.index("is") + 1]) < 1e-7

"""`slope.special` against SciPy, far into the tails, and its derivatives against differences."""

import functools
import math

import numpy as np
import pytest
import scipy.special as sp
import torch
from numpy.testing import assert_allclose

import slope
from slope import special
from slope.errors import DTypeError, TransformError
from slope.testing import check_grads

SIZES = np.concatenate([np.geomspace(1e-300, 1e-3, 12), np.linspace(0.013, 27, 150), [1e2, 1e8]])
LINE = np.concatenate([SIZES, -SIZES[:-2], [-40.3, -1000.25]])
SHARES = np.concatenate([np.geomspace(1e-300, 0.4, 120), 0.5 + np.geomspace(1e-12, 0.4999999, 60)])
EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, math.inf, -math.inf, math.nan]
# The points, and the size below which an error is absolute, as it is near a root.
FUNCTIONS = {
    **dict.fromkeys(["erfc", "erfcx", "i0", "i0e", "i1", "i1e", "entr"], (LINE, 0)),
    **dict.fromkeys(["gammaln", "digamma"], (LINE, 1)),
    **dict.fromkeys(["ndtr", "log_ndtr"], (LINE, 0)),
    "ndtri": (SHARES, 0),
    "erfinv": (np.concatenate([SHARES, 1 - SHARES[-70:], -SHARES]), 0),
}


def check(names, dtype, run):
    with np.errstate(all="ignore"):
        points = {name: FUNCTIONS[name][0].astype(dtype) for name in names}
    found = run(lambda xs: {name: getattr(special, name)(x) for name, x in xs.items()})(points)
    for name, x in points.items():
        with np.errstate(all="ignore"):
            wanted = getattr(sp, name)(x.astype(float)).astype(dtype)
        # A normal tail or a pole magnifies the rounding of the argument, in SciPy too.
        is_steep = name in ("ndtr", "log_ndtr", "erfc", "erfcx", "digamma")
        ulps = 4 if dtype == "float32" else 2000 if is_steep else 30
        tolerance, tiny = ulps * np.finfo(dtype).eps, np.finfo(dtype).tiny * 100
        assert_allclose(
            found[name], wanted, tolerance, FUNCTIONS[name][1] * tolerance + tiny, err_msg=name
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_eagerly(dtype):
    check(FUNCTIONS, dtype, lambda fn: fn)


def test_compiled(backend):
    check(["gammaln", "erfc"], "float32", slope.jit)


@pytest.mark.sweep
def test_everything_compiled(backend):
    check(FUNCTIONS, "float64", slope.jit)
    a, x = np.geomspace(0.01, 300, 20), np.geomspace(0.1, 250, 20)
    found = slope.jit(lambda a, x: (special.gammainc(a, x), special.zeta(a + 1, x)))(a, x)
    assert_allclose(found, (sp.gammainc(a, x), sp.zeta(a + 1, x)), 1e-11, 1e-300)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in ("i0", "i1")])
def test_edges_are_torchs(name):
    ours, theirs = (getattr(lib.special, name)(lib.tensor(EDGES)) for lib in (slope, torch))
    assert_allclose(ours, theirs, 1e-6)


def test_tails_keep_their_digits():
    mpmath = pytest.importorskip("mpmath")
    with mpmath.workdps(40):
        for name, exact, points in [
            ("erfc", mpmath.erfc, [3.3, 11.7, 26.1]),
            ("gammaln", mpmath.loggamma, [1 + 1e-9, 2 - 1e-9, 0.999, 2.001]),
        ]:
            wanted = [float(exact(x)) for x in points]
            assert_allclose(getattr(special, name)(np.array(points)), wanted, 2e-15)


@pytest.mark.parametrize("n", [0, 1, 2, 5])
def test_polygamma(n):
    x = LINE[abs(LINE) > 1e-9]
    wanted = torch.polygamma(n, torch.tensor(x)) if n > 1 else sp.polygamma(n, x)
    assert_allclose(special.polygamma(n, x), wanted, 1e-9 if n else 1e-12, 1e-11)


def test_zeta():
    s, q = np.array([0.5, 1, 1.001, 2.5, 7, 40])[:, None], np.array([-3, -1.5, 0, 0.01, 1, 30, 1e9])
    assert_allclose(special.zeta(s, q), torch.special.zeta(torch.tensor(s), torch.tensor(q)), 1e-11)


def test_incomplete_gamma():
    a = np.geomspace(1e-3, 1e5, 33)[:, None]
    near = a + np.sqrt(a) * np.linspace(-9, 9, 19)
    x = np.concatenate([a * np.geomspace(1e-6, 300, 30), abs(near), a * 0 + [0.99, 1, 1.01]], 1)
    assert_allclose(special.gammainc(a, x), sp.gammainc(a, x), 1e-10, 1e-300)
    assert_allclose(special.gammaincc(a, x), sp.gammaincc(a, x), 1e-10, 1e-300)
    edges = torch.tensor([0, -1, 1, math.inf, math.nan])
    for name in "igamma", "igammac":
        ours = getattr(slope, name)(edges.numpy()[:, None], edges.numpy())
        assert_allclose(ours[:4, :4], getattr(torch, name)(edges[:, None], edges)[:4, :4], 1e-6)
        assert ours[4].isnan().all() and ours[:, 4].isnan().all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives(name):
    is_share = name in ("ndtri", "erfinv", "entr")
    points = [0.03, 0.4, 0.9] if is_share else [-4.6, -1.2, -0.3, 0.7, 2.2, 11.0]
    check_grads(getattr(special, name), [np.array(points)])


def test_derivatives_in_two_arguments():
    a, x = np.array([0.2, 1.0, 3.5, 40.0]), np.array([0.1, 1.7, 2.0, 47.0])
    for fn in special.gammainc, special.gammaincc, special.xlog1py:
        check_grads(fn, [a, x])
    check_grads(functools.partial(special.zeta, 2.5), [x])
    check_grads(lambda x: special.multigammaln(x + 1, 3), [x])
    assert slope.hessian(slope.i0)(0.0).item() == 0.5
    assert slope.grad(special.log_ndtr)(np.float64(-1e4)).item() == pytest.approx(1e4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: slope.lgamma(1j), DTypeError, "lgamma: takes floating-point"),
        (lambda: slope.polygamma(-1, 1.0), ValueError, "n must lie"),
        (lambda: slope.mvlgamma(0.5, 3), ValueError, "must exceed 1.0"),
        (lambda: slope.grad(special.zeta)(2.0, 1.0), TransformError, "first argument"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()

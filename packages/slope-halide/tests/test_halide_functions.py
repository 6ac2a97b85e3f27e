"""Kernels that call long functions, in vectors that are written as LLVM IR."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln

import slope
from slope import primitives as p
from slope._compiler import outlining
from slope._primitives.outlined import Function
from slope.backend import Program, Var
from slope.testing import _cases, _conformance
from slope_halide._codegen.objects import jobs_for
from slope_halide._ir import lanes


def series(lib, x):
    return sum(lib.sin(k * x) / k for k in range(1, 11))


def jit(fn, **options):
    return slope.jit(fn, "halide", **options)


@pytest.fixture
def written(monkeypatch):
    """The source of each such kernel that is made."""
    found, kernel = [], lanes.kernel
    monkeypatch.setattr(lanes, "kernel", lambda *args: found.append(x := kernel(*args)) or x)
    return found


def after_calls(case):
    """The case, in a nest with calls of a function that changes nothing."""

    def same(x):
        return p.apply_each(x, function=Function("same", Program([y := Var((), x.dtype)], [], [y])))

    return case._replace(fn=lambda *values: case.fn(*map(same, values)))


@pytest.mark.parametrize(
    "dtype",
    [
        x if x.name in ("float32", "int8") else pytest.param(x, marks=pytest.mark.sweep)
        for x in _cases.DTYPES
    ],
    ids=str,
)
def test_the_conformance_cases_in_vectors(dtype, monkeypatch, written):
    monkeypatch.setattr(outlining, "_MANY_USES", 0)
    monkeypatch.setattr(outlining, "_LONG", 0)
    cases = [*_cases.elementwise(dtype), *_cases.casts(dtype)]
    assert _conformance._problems(list(map(after_calls, cases)), "halide") == []
    assert written or (dtype.is_floating_point and dtype.bits == 16)


def test_a_series_is_one_kernel_with_no_temporaries():
    def fn(a, x):
        return sum(a[k] * slope.sin(k * x + x[0]) for k in range(1, 30))

    a, x = np.cos(np.arange(30.0)), np.linspace(-3, 3, 20_003)
    assert jit(fn).lower(a, x).code.startswith("plan: 1 kernel(s), an arena of 0 bytes")
    wanted = sum(a[k] * np.sin(k * x + x[0]) for k in range(1, 30))
    assert_allclose(jit(fn)(a, x), wanted, 1e-12, 1e-12)


def test_every_length_of_the_last_vector_and_a_donation():
    fn = jit(lambda x: series(slope, x), dynamic_dims={"x": {0: "n"}}, donate_argnums=0)
    for n in [*range(1, 35), 50_001]:
        x = np.linspace(1, 9, n)
        assert_allclose(fn(slope.tensor(x)), series(np, x), 1e-12, 1e-12)


@pytest.mark.parametrize("shape", [(), (3,), (19,)])
def test_in_a_native_loop(shape):
    def step(lgamma, x):
        return sum(lgamma(x + k) / 50 for k in range(10))

    def fn(x):
        return slope.scan(lambda x, _: (step(slope.lgamma, x), x), x, None, 3)[1]

    x = np.linspace(0.5, 2, int(np.prod(shape))).reshape(shape)
    code = jit(fn).lower(x).code
    assert len(re.findall(r"^kernel\d+:", code, re.M)) == 1 and "@function0" in code
    assert_allclose(jit(fn)(x), [x, y := step(gammaln, x), step(gammaln, y)], 1e-11, 1e-11)


def test_what_is_not_in_lanes_stays_outside(written):
    def fn(lib, x, w):
        return series(lib, (x @ w).T + w[0][:, None]).sum(0), series(lib, x[::2])

    x, w = np.linspace(-1, 1, 600).reshape(30, 20), np.linspace(0, 1, 140).reshape(20, 7)
    for got, wanted in zip(jit(lambda *xs: fn(slope, *xs))(x, w), fn(np, x, w), strict=True):
        assert_allclose(got, wanted, 1e-11, 1e-11)
    assert written


def test_kernels_share_a_function_only_for_one_target(written):
    fn = jit(lambda x, y: (series(slope, x), series(slope, y) * 2))
    assert fn.lower(np.ones(40), np.ones(50)).code.startswith("plan: 2 kernel(s)")
    targets = "x86-64-linux", "x86-64-linux-sse41-avx"
    first, second, other = (
        jobs_for(written[i][0], targets[j]) for i, j in ((0, 0), (1, 0), (0, 1))
    )
    assert first[0] != second[0] and first[1:] == second[1:] != []
    assert first[1].name != other[1].name

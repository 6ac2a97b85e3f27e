"""SLOPE_LOG, debug_nans and drawing a Program."""

import re

import numpy as np
import pytest
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import errors

X = np.float32([0.0, 1.0])


def test_log_jit_prints_the_code_once(backend, monkeypatch, capsys):
    monkeypatch.setenv("SLOPE_LOG", "jit")
    f = slope.jit(lambda x: x * 3)
    f(X), f(X)
    assert capsys.readouterr().err.count(f.lower(X).code) == 1


def test_log_compile_says_what_changed(monkeypatch, capsys):
    @slope.jit
    def step(p, n):
        return p["w"] * 2

    step({"w": X}, 0)
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("SLOPE_LOG", "compile")
    for args, kwargs, reason in [
        (({"w": X[:1]}, 0), {}, "p['w'] changed from float32[2] to float32[1]"),
        (({"w": X}, 1), {}, "n changed from 0 (static) to 1 (static)"),
        (({"w": X}, 1.0), {}, "n changed from 1 (static) to a Python float"),
        (({"w": X, "b": X}, 1), {}, "p changed from dict('w'=*) to dict('w'=*, 'b'=*)"),
        (({"w": X},), {"n": 1}, "the call changed from (p, n) to (p, n=)"),
    ]:
        step(*args, **kwargs), step(*args, **kwargs)
        assert capsys.readouterr().err == f"slope: compiling step again: {reason}\n"


def test_an_unknown_log_topic_raises(monkeypatch):
    monkeypatch.setenv("SLOPE_LOG", "verbose")
    with pytest.raises(ValueError, match="jit or compile"):
        slope.jit(slope.sin)(X)


def bad_forward(x):
    y = x - 1
    z = y.log()
    return (z * 2).sum()


def bad_backward(x):
    y = x + 0
    z = y.sqrt()
    return (z * 0).sum()


def third_line(function):
    return f"{re.escape(__file__)}:{function.__code__.co_firstlineno + 2}\\."


INSIDE = {
    "eager": lambda f: f,
    "jit": slope.jit,
    "dynamic": lambda f: slope.jit(f, dynamic_dims={"x": {0: "n"}}),
    "vmap": lambda f: lambda x: slope.vmap(f)(x).sum(),
    "checkpoint": slope.checkpoint,
    "cond": lambda f: lambda x: slope.cond(x[1] > 0, f, slope.sum, x),
    "scan": lambda f: lambda x: slope.scan(lambda c, row: (c + f(row), None), 0.0, x)[0],
}


@pytest.mark.parametrize("outside", ["eager", "jit"])
@pytest.mark.parametrize("inside", INSIDE)
def test_debug_nans_names_the_op_and_the_line(inside, outside):
    forward = INSIDE[outside](INSIDE[inside](bad_forward))
    backward = INSIDE[outside](slope.grad(INSIDE[inside](bad_backward)))
    x = slope.tensor(X)
    assert np.isnan(forward(x).item())
    assert np.isnan(backward(x).tolist()[0])
    with slope.debug_nans():
        with pytest.raises(errors.NaNError, match=f"^log.* in {third_line(bad_forward)}"):
            forward(x)
        with pytest.raises(errors.NaNError, match=f"backward pass of {third_line(bad_backward)}"):
            backward(x)
        with slope.debug_nans(False):
            assert np.isnan(forward(x).item())
    assert np.isnan(forward(x).item())


def test_debug_nans_ignores_a_nan_that_was_passed_in():
    with slope.debug_nans():
        assert_close(slope.jit(lambda x: x + 1)(np.float32([np.nan, 1])), [np.nan, 2])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x ** slope.tensor([0.0, 3.0]),
        lambda x: slope.tensor([0.0, 3.0]) ** (x + 2),
        lambda x: (x * 0).norm() ** 2,
        lambda x: x.prod() + x.cumprod(0),
        lambda x: slope.where(x > 0, x, -np.inf).softmax(0),
        lambda x: slope.logaddexp(x, -np.inf),
        lambda x: slope.hypot(x, x + 1) + x.abs(),
    ],
)
def test_debug_nans_is_quiet_where_the_gradient_is_finite(f):
    g = slope.grad(lambda x: f(x).sum())
    expected = g(X).numpy()
    assert np.isfinite(expected).all()
    with slope.debug_nans():
        assert_close(g(X), expected)


def test_to_dot_draws_the_data_flow():
    def f(x):
        return slope.scan(lambda c, row: (c * row.sin(), None), 1.0, x.exp())[0]

    dot = slope.jit(f).lower(X).program.to_dot()
    names = {label: name for name, label in re.findall(r'(\w+) \[label="(\w+)', dot)}
    edges = set(re.findall(r"(\w+) -> (\w+)", dot))
    assert {(names["exp"], names["scan"]), (names["sin"], names["mul"])} <= edges
    assert {end for edge in edges for end in edge} == set(re.findall(r"(\w+) \[label=", dot))
    assert dot.startswith("digraph")
    assert dot.count("{") == dot.count("}") == 2

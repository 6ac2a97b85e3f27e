"""Slices with a traced start and a static length, against torch with ints."""

import numpy as np
import pytest
import torch
from transform_checks import assert_close

import slope
from slope import errors

X = np.random.default_rng(0).standard_normal((12, 20), np.float32)
SLICES = {
    "rows": lambda x, i: x[i : i + 3],
    "columns": lambda x, i: x[:, i + 1 : 10 + i],
    "around": lambda x, i: x[2, i - 1 : i + 2],
    "blocks": lambda x, i: x[i * 2 : (i + 1) * 2],
    "both": lambda x, i: x[i : i + 2, 2 * i : 2 * i + 5],
    "stepped": lambda x, i: x[i : i + 5 : 2, ::3],
    "from the end": lambda x, i: x[i - 9 : i - 6],
    "with an array": lambda x, i: x[[3, 0], i : i + 4],
    "empty": lambda x, i: x[i:i],
    "narrow": lambda x, i: x.narrow(1, i, 9),
    "narrow from the end": lambda x, i: x.narrow(-1, -i - 3, 4),
}


def total(x, i):
    return sum((f(x, i) ** 2).sum() for f in SLICES.values())


def test_values_and_gradients(backend):
    f = slope.jit(lambda x, i: ([g(x, i) for g in SLICES.values()], slope.grad(total)(x, i)))
    x = torch.tensor(X)
    for i in 1, 2, 5:
        wanted = [g(x, i) for g in SLICES.values()], torch.func.grad(total)(x, i)
        assert_close(f(X, slope.tensor(i, slope.int32)), wanted)


def test_under_vmap(mode):
    starts, x = [1, 5, 2], torch.tensor(X)
    got = mode(slope.vmap(slope.value_and_grad(total), (None, 0)))(X, slope.tensor(starts))
    grads, values = zip(*(torch.func.grad_and_value(total)(x, i) for i in starts), strict=True)
    assert_close(got, (torch.stack(values), torch.stack(grads)), 1e-4)


def test_assignment(backend):
    def f(x, i):
        y = x.clone()
        y[i : i + 2, 1:] = -x[:2, 1:]
        y[0, i : i + 6 : 2] += 1
        return y

    assert_close(slope.jit(f)(X, slope.tensor(4)), f(torch.tensor(X), 4))


def test_a_dynamic_length(backend):
    f = slope.jit(
        lambda x, i: x + slope.tensor(X)[i : i + x.shape[0]], dynamic_dims={"x": {0: "n"}}
    )
    for n, i in (3, 9), (12, 0), (1, 4):
        assert_close(f(X[:n], slope.tensor(i)), X[:n] + X[i : i + n])


@pytest.mark.parametrize("start", [10, 2**40, -13, -3, -1])
def test_a_slice_that_python_would_cut_short_raises(backend, start):
    with pytest.raises(IndexError, match=f"3 elements from the start {start} do not fit"):
        slope.jit(SLICES["rows"])(X, slope.tensor(start))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: x[i:],
        lambda x, i: x[:i],
        lambda x, i: x[i : 2 * i],
        lambda x, i: x[i + 2 : i : -1],
    ],
)
def test_a_length_that_is_not_static_raises(f):
    with pytest.raises(errors.TracedValueError, match="static length"):
        slope.jit(f, "numpy")(X, slope.tensor(2))


def test_a_start_that_is_the_end_of_a_long_chain():
    def f(x, i):
        for _ in range(2000):
            i = i * -1 + 3
        return x[i : i + 2]

    assert_close(slope.jit(f, "numpy")(X, slope.tensor(2)), X[2:4])


def windowed(x):
    def step(total, i):
        return total + (x[i : i + 3] * x[i + 1 : i + 4]).sum(), None

    return slope.scan(step, 0.0, slope.arange(8))[0]


def test_a_loops_gradient_makes_no_pass_over_the_whole_array(backend):
    f = slope.jit(slope.grad(windowed))
    wanted = torch.func.grad(
        lambda x: sum((x[i : i + 3] * x[i + 1 : i + 4]).sum() for i in range(8))
    )
    assert_close(f(X), wanted(torch.tensor(X)))
    bodies = [body for eq in f.lower(X).program.equations for body in eq.programs.values()]
    whole = [
        eq.primitive
        for body in bodies
        for eq in body.walk()
        for y in eq.outputs
        if y.shape == X.shape
    ]
    assert whole == [slope.primitives.moving_add] * 2

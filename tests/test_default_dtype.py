"""float64 that stays float64: the default dtype, and Python floats in a loop's carry."""

import math

import numpy as np
import pytest
import torch

import slope
from slope import nn
from slope.errors import DTypeError
from slope.testing import assert_close

MADE = """
    tensor(0.1); tensor([0.1, 2]); tensor([1j]); zeros(2); ones(2); empty(0); eye(2); rand(2)
    full((2,), 0.1); arange(0.5, 3); linspace(0, 1, 3); randn(2); scalar_tensor(1); hann_window(4)
    arange(3) / 2; arange(3) * 0.1; arange(3).sqrt(); arange(3) * 1j; tensor(1.0).float() * 1j
    tensor(1.0).float() * 0.1; nn.Linear(2, 2).weight; nn.BatchNorm1d(2).running_var
    nn.Embedding(2, 2).weight; nn.LSTMCell(2, 2).bias_ih; nn.LayerNorm(2).weight
"""


@pytest.fixture
def wide():
    for library in slope, torch:
        library.set_default_dtype(library.float64)
    yield
    for library in slope, torch:
        library.set_default_dtype(library.float32)


@pytest.mark.parametrize("source", MADE.replace("\n", ";").strip("; ").split(";"))
def test_what_follows_the_default(source, wide):
    ours, theirs = (eval(f"library.{source.strip()}", {"library": x}) for x in (slope, torch))
    assert f"torch.{ours.dtype}" == str(theirs.dtype)


def test_no_digit_is_lost_on_the_way(wide, mode):
    assert slope.get_default_dtype() is slope.float64
    assert slope.finfo().eps == 2**-52
    got = mode(lambda h: (h, slope.tensor([0.1]) + h, slope.grad(slope.sin)(h)))(0.1)
    assert_close(got, (np.float64(0.1), np.array([0.2]), np.cos(0.1)), 1e-15, 0)
    assert nn.Linear(2, 3)(slope.ones(2)).dtype is slope.float64


def test_a_jitted_function_traces_again():
    fn, x = slope.jit(lambda x: x / 3, "numpy"), slope.arange(2)
    found = []
    for dtype in slope.float32, slope.float64, slope.float32:
        slope.set_default_dtype(dtype)
        found += [fn(x).dtype, fn(x).dtype, slope.vmap(fn)(x).dtype]
    assert found == [slope.float32] * 3 + [slope.float64] * 3 + [slope.float32] * 3


@pytest.mark.parametrize("dtype", [slope.int64, slope.bfloat16, slope.complex128])
def test_other_defaults_are_refused(dtype):
    with pytest.raises(DTypeError, match="float32 or float64"):
        slope.set_default_dtype(dtype)
    assert slope.get_default_dtype() is slope.float32


def test_a_python_float_beside_float64_state_keeps_its_digits(backend):
    steps, dt = 5000, 0.01

    def step(carry):
        t, y = carry
        return t + dt, y + dt * t.cos()

    def run(y, start):
        return (
            slope.scan(lambda carry, _: (step(carry), None), (0.0, y), length=steps)[0],
            slope.fori_loop(0, steps, lambda _, carry: step(carry), (start, y)),
            slope.while_loop(lambda carry: carry[0] < (steps - 0.5) * dt, step, (0.0, y)),
        )

    wanted = np.float64(steps * dt), np.float64(sum(dt * math.cos(i * dt) for i in range(steps)))
    assert_close(slope.jit(run)(np.zeros(()), 0.0), (wanted,) * 3, 1e-10, 1e-10)


def test_one_that_adds_up_float32_stays_float32():
    def step(carry, x):
        return (carry[0] + x, carry[1] * 2), None

    total, _ = slope.scan(step, (0.0, np.ones(2)), slope.ones(3))[0]
    assert_close(total, np.float32(3))


def test_one_that_float32_state_needs_is_warned_of():
    def step(carry, _):
        t, narrow, state = carry
        return (t + 0.5, narrow + t, state), None

    with pytest.warns(RuntimeWarning, match=r"carry\[0\] is carried in float32"):
        carry, _ = slope.scan(step, (0.0, slope.zeros(()), np.ones(2)), length=3)
    assert_close(carry, (np.float32(1.5), np.float32(1.5), np.ones(2)))

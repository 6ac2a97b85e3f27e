"""What the tests of transforms share: comparing pytrees, and stacking transforms in any order."""

import itertools

import numpy as np
import pytest
import torch

import slope


@pytest.fixture(autouse=True)
def numpy_by_default():
    """Tests about tracing use the backend that compiles fastest; `mode` and `backend` override."""
    with slope.use_backend("numpy"):
        yield


def assert_close(got, expected, tolerance=1e-5, path="result"):
    """Compare a pytree of tensors with one of torch tensors, arrays, numbers or lists of them."""
    if isinstance(got, dict):
        assert got.keys() == expected.keys()
        for key in got:
            assert_close(got[key], expected[key], tolerance, f"{path}[{key!r}]")
    elif isinstance(got, tuple | list):
        for i, (a, b) in enumerate(zip(got, expected, strict=True)):
            assert_close(a, b, tolerance, f"{path}[{i}]")
    else:
        expected = np.asarray(expected.detach() if torch.is_tensor(expected) else expected)
        assert got.shape == expected.shape, path
        np.testing.assert_allclose(got.numpy(), expected, tolerance, tolerance, err_msg=path)


def _along(x):
    return x * 0.5 + 1


def _examples(x):
    return [x, x * -0.5, x + 0.3]


def _mixed(ys):
    return ys[0] + 0.5 * ys[1] - 0.25 * ys[2]


def _by_jvp(lib, f):
    return lambda x: lib.jvp(f, (x,), (_along(x),))[1]


def _by_vjp(lib, f):
    return lambda x: lib.vjp(f, x)[1](_along(x))[0]


def _by_grad(lib, f):
    return lib.grad(lambda x: (f(x) * x).sum())


# Each entry turns a function from vectors to vectors into another: first in Slope, then in torch,
# where mapping is a Python loop so that the function may use Python's control flow.
TRANSFORMS = {
    "jvp": (lambda f: _by_jvp(slope, f), lambda f: _by_jvp(torch.func, f)),
    "vjp": (lambda f: _by_vjp(slope, f), lambda f: _by_vjp(torch.func, f)),
    "grad": (lambda f: _by_grad(slope, f), lambda f: _by_grad(torch.func, f)),
    "linearize": (
        lambda f: lambda x: slope.linearize(f, x)[1](_along(x)),
        lambda f: _by_jvp(torch.func, f),
    ),
    "jacfwd": (
        lambda f: lambda x: slope.jacfwd(f)(x) @ _along(x),
        lambda f: _by_jvp(torch.func, f),
    ),
    "jacrev": (
        lambda f: lambda x: _along(x) @ slope.jacrev(f)(x),
        lambda f: _by_vjp(torch.func, f),
    ),
    "vmap": (
        lambda f: lambda x: _mixed(slope.vmap(f)(slope.stack(_examples(x)))),
        lambda f: lambda x: _mixed([f(example) for example in _examples(x)]),
    ),
    "jit": (slope.jit, lambda f: f),
    "checkpoint": (slope.checkpoint, lambda f: f),
}
REVERSE = {"vjp", "grad", "jacrev"}
POINT = [0.7, -0.4, 0.2]


def stacks(depth, names=TRANSFORMS):
    """Every sequence of `depth` transforms, outermost first."""
    return list(itertools.product(names, repeat=depth))


def check_stacks(function, oracle, chosen, mode=lambda fn: fn):
    """Compare `function` with torch's `oracle` under each stack. `mode` wraps them all at once."""

    def apply(side, f, x):
        results = {}
        for stack in chosen:
            transformed = f
            for name in reversed(stack):
                transformed = TRANSFORMS[name][side](transformed)
            results[" of ".join(stack)] = transformed(x)
        return results

    got = mode(lambda x: apply(0, function, x))(slope.tensor(POINT))
    assert_close(got, apply(1, oracle, torch.tensor(POINT, dtype=torch.float64)), 2e-4)

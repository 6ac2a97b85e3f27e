"""Random chains of views, reductions, products and updates, at sizes that reach every schedule.

The values are whole numbers that stay small, so any order of summation gives the same result.
"""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

import slope
from slope import primitives as p
from slope.extend import to_tensor, to_value
from slope.testing import assert_close
from slope_halide import _backend

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 31, 32, 64, 100, 129, 256, 515]
LIMIT = 400_000


def small(x):
    return x - (x * 0.125).floor() * 8 - 3


def some_axes(rng, x):
    return tuple(sorted(rng.sample(range(x.ndim), rng.randint(1, x.ndim))))


def reshape(rng, x):
    rest, shape = x.numel(), []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([n for n in range(1, 600) if rest % n == 0]))
        rest //= shape[-1]
    return x.reshape(rng.sample([*shape, rest], len(shape) + 1))


def cut(rng, x):
    steps = [1, 1, 1, 1, 2, 3, -1]
    return x[tuple(slice(rng.randint(0, n // 3) or None, None, rng.choice(steps)) for n in x.shape)]


def pad(rng, x):
    axis, step = rng.randrange(x.ndim), rng.choice([1, 1, 1, 2])
    before, after = rng.choice([(0, 1), (1, 1), (8, 16), (3, 0)])
    starts, shape, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], shape[axis], steps[axis] = before, before + shape[axis] * step + after, step
    window = {"starts": tuple(starts), "shape": tuple(shape), "steps": tuple(steps)}
    return to_tensor(p.pad(to_value(x), **window, fill=2))


def join(rng, x):
    return slope.cat([x + i for i in range(rng.choice([2, 3, 6]))], rng.randrange(x.ndim))


def centre(rng, x):
    reduce = rng.choice([slope.sum, slope.amax, slope.amin])
    return small(x - reduce(x, some_axes(rng, x), keepdim=True))


def total(rng, x):
    return small(x.sum(some_axes(rng, x), keepdim=True))


def multiply(rng, x):
    shape = (*x.shape[:-2], x.shape[-1], rng.choice(SIZES))[rng.choice([0, -2]) :]
    if math.prod(shape) > LIMIT:
        return x
    other = small(slope.arange(math.prod(shape)).to(x.dtype) * 3)
    other = (
        other.reshape(shape)
        if rng.random() < 0.5
        else other.reshape(shape[::-1]).permute(*reversed(range(len(shape))))
    )
    return small(x @ other + 1)


def positions(rng, size):
    return slope.arange(rng.randint(1, 2 * size)) * rng.randint(1, 9) % size


def take(rng, x):
    axis = rng.randrange(x.ndim)
    return x[(*[slice(None)] * axis, positions(rng, x.shape[axis]))]


def put(rng, x):
    axis = rng.randrange(x.ndim)
    at = (*[slice(None)] * axis, positions(rng, x.shape[axis]))
    return small(getattr(x.at[at], rng.choice(["set", "add", "max"]))(x.flip(0)[at] + 1))


def windows(rng, x):
    axis = rng.randrange(x.ndim)
    window = {"size": min(3, x.shape[axis]), "step": rng.randint(1, 2), "dilation": 1}
    return small(to_tensor(p.unfold(to_value(x), axis=axis, **window)).sum(0))


def loop(rng, x):
    axis = rng.randrange(x.ndim)

    def step(carry, n):
        a, b = carry
        return (b, small(a.flip(axis) + b * n)), a.amax()

    (a, b), peaks = slope.scan(step, (x, x + 1), slope.arange(3).to(x.dtype))
    return small(a - b + peaks.sum())


STEPS = [
    *(reshape, cut, pad, join, centre, centre, total, multiply, multiply, take, put, windows, loop),
    lambda rng, x: x.permute(*rng.sample(range(x.ndim), x.ndim)),
    lambda rng, x: x.permute(*rng.sample(range(x.ndim), x.ndim)),
    lambda rng, x: small(x * x.flip(rng.randrange(x.ndim))),
    lambda rng, x: small(x.cumsum(rng.randrange(x.ndim))),
    lambda rng, x: slope.cond(x.sum() > 0, lambda y: y.flip(0), lambda y: y, x),
]


def check(seed):
    rng = random.Random(seed)
    while not 50 <= math.prod(shape := rng.choices(SIZES, k=rng.randint(1, 4))) <= LIMIT // 2:
        pass
    dtype = rng.choice(["float32", "float32", "float64"])
    data = np.random.default_rng(seed).integers(-3, 5, shape).astype(dtype)

    def program(x):
        rng, values = random.Random(seed), [x]
        for _ in range(7):
            y = rng.choice(STEPS)(rng, rng.choice(values[-2:]))
            y = y.reshape(y.shape or (1,))
            twins = [v for v in values if v.shape == y.shape]
            if y.numel() <= LIMIT:
                values.append(small(y + rng.choice(twins)) if twins else y)
        same = [v for v in values if v.shape == x.shape]
        return small(same[-1] + 1), values[-1], values[len(values) // 2]

    compiled = slope.jit(program, "halide", donate_argnums=0)
    given = slope.tensor(data)
    for _ in range(2):  # the second call overwrites a result of the first
        expected = program(slope.tensor(given.numpy()))
        results = compiled(given)
        assert_close(results, expected, 0, 0)
        given = results[0]


@pytest.fixture(autouse=True)
def eager_to_recompute(seed, monkeypatch):
    """For odd seeds, whatever can be computed again is, however small or short its wait."""
    if seed % 2:
        usual, eager = _backend.policy_for, {"recomputed_bytes": 8, "long_wait": 0}
        monkeypatch.setattr(_backend, "policy_for", lambda *args: replace(usual(*args), **eager))


@pytest.mark.parametrize("seed", range(25))
def test_layouts(seed):
    check(seed)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(25, 600))
def test_many_layouts(seed):
    check(seed)

"""The code that is generated, and how calls use buffers and drivers."""

import numpy as np
import pytest

import slope
from slope import nn, optim
from slope.testing import assert_close
from slope_iree import _buffers, _runtime


def jit(fn, **options):
    return slope.jit(fn, backend="iree", **options)


def address(tensor):
    return tensor.numpy().ctypes.data


def test_dynamic_sizes_get_slopes_own_kernels():
    compiled = jit(lambda a, b: (a.T @ b.T).relu(), dynamic_dims={"a": {1: "n"}, "b": {0: "m"}})
    code = compiled.lower(slope.ones(65, 33), slope.ones(47, 65)).code
    assert "@product" in code and "stablehlo" not in code and "linalg" not in code


def test_donated_arrays_that_share_a_dynamic_size_are_updated_in_place():
    def update(a, b, c, d, at):
        flat = c.reshape(-1).at[at].set(5.0)
        return a + 1, b.at[at].add(2.0), flat.reshape(c.shape), d * 3

    dims = {name: {0: "n"} for name in "abcd"}
    compiled = jit(update, donate_argnums=(0, 1, 2, 3), dynamic_dims=dims)
    for rows in 5, 300:
        at = slope.tensor([2, 4])
        state = compiled(*(slope.randn(rows, 4) for _ in "abcd"), at)
        expected, before = update(*(x + 0 for x in state), at), list(map(address, state))
        state = compiled(*state, at)
        assert_close(state, expected, 0, 0)
        assert list(map(address, state)) == before


def test_a_training_step_matches_eager_ops_and_allocates_nothing(monkeypatch):
    def step(model, opt, x, y):
        loss, grads = slope.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)
        return *opt(model, grads), loss

    def fresh():
        slope.manual_seed(0)
        model = nn.Sequential(nn.Linear(67, 45), nn.ReLU(), nn.Linear(45, 41), nn.Linear(41, 7))
        return model, optim.SGD(model, lr=0.1, momentum=0.9)

    compiled, eager, compiled_step = fresh(), fresh(), jit(step, donate_argnums=(0, 1))
    x, y = slope.randn(29, 67), slope.randint(7, (29,))
    for number in range(8):
        if number == 4:
            monkeypatch.setattr(_buffers, "_Block", None)  # from here on, the pool must suffice
        compiled, eager = compiled_step(*compiled, x, y)[:2], step(*eager, x, y)[:2]
    assert_close(compiled[0], eager[0], 1e-4, 1e-5)


@pytest.mark.usefixtures("either_path")
def test_donated_buffers_are_updated_in_place_where_that_is_safe():
    def update(total, cache, line, a, b, at):
        cache = cache.at[:, at].set(1.0)
        return total * 2, cache, line.at[at].set(2.0), b + 1, a.flip(0), cache.sum()

    compiled = jit(update, donate_argnums=(0, 1, 2, 3, 4))
    state = (
        slope.ones(5),
        slope.zeros(2, 9, 3),
        slope.ones(11),
        *(slope.arange(4.0) * n for n in (1, 3)),
    )
    expected = [x.clone() for x in state]
    for at in map(slope.tensor, ([0], [4], [8])):
        before = [address(x) for x in state]
        *state, total = compiled(*state, at)
        *expected, expected_total = update(*expected, at)
        assert_close((state, total), (expected, expected_total), 0, 0)
    assert [address(x) for x in state[:3]] == before[:3]


@pytest.mark.usefixtures("either_path")
def test_a_donated_cache_beside_a_branch():
    def update(cache, other, at):
        first = cache[0] + other[0]
        row = slope.cond(at > 0, lambda: first * 2, lambda: first + 1)
        return cache.at[at].set(row), other.at[at].add(1.0), row.sum()

    compiled = jit(update, donate_argnums=(0, 1))
    state, expected = ([slope.ones(9, 4), slope.zeros(9, 4)] for _ in "ab")
    for at in map(slope.tensor, (0, 4, 8)):
        state, expected = compiled(*state[:2], at), update(*expected[:2], at)
        assert_close(state, expected, 0, 0)


def test_one_compile_serves_every_size_and_each_call_picks_its_driver(monkeypatch):
    loads, load = [], _runtime.Module._load

    def spy(module, driver):
        loads.append((module, driver))
        return load(module, driver)

    def fn(x, w):
        return (x @ w).relu().mean(0), x.T @ x, x.reshape(-1)[1:].flip(0)

    monkeypatch.setattr(_runtime.Module, "_load", spy)
    compiled, rng = jit(fn, dynamic_dims={"x": {0: "rows"}}), np.random.default_rng(0)
    w = slope.tensor(rng.standard_normal((70, 50), np.float32))
    for rows in (1, 7, 5003):
        x = slope.tensor(rng.standard_normal((rows, 70), np.float32))
        assert_close(compiled(x, w), fn(x, w), 1e-4, 1e-2)
    assert [driver for _, driver in loads] == ["local-sync", "local-task"]
    assert loads[0][0] is loads[1][0]


def test_a_program_whose_results_are_all_empty():
    assert jit(lambda x: x + 1)(slope.zeros(0, 3)).shape == (0, 3)


def test_a_profile_counts_the_runs_of_kernels_in_loops_and_branches():
    def fn(x, flags):
        def step(x, flag):
            return slope.cond(flag, lambda x: x @ (x.T @ x), lambda x: x.flip(0), x), x.amax()

        return slope.scan(step, x, flags)

    compiled, x = jit(fn, dynamic_dims={"x": {0: "rows"}}), slope.eye(50, 40)
    flags = slope.tensor([True, False, True, True, False, False, False])
    with slope.profile(show=False) as profile:
        assert_close(compiled(x, flags), fn(x, flags))
    runs = {(kernel.ops.split()[0], kernel.runs) for kernel in profile.kernels}
    assert {("flip", 4), ("max", 7)} <= runs
    assert sum(kernel.runs for kernel in profile.kernels if "dot_general" in kernel.ops) == 6

"""Dynamic sizes in programs whose temporaries pass through loops, branches and donation.

Their bytes to a row are many and no multiple of 64, so that their offsets must be aligned.
"""

import numpy as np
import pytest
import torch
from exporting import imported
from transform_checks import assert_close

import slope

ROWS = {"x": {0: "n"}}


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) * 100


def ops(x):
    return x % 3, x // 2, x.topk(5)[1], x.argsort(), (-x).argsort()


def test_ops_that_become_loops(backend):
    fn = slope.jit(ops, dynamic_dims=ROWS)
    for rows in (1, 4):
        assert_close(fn(data(rows, 1000)), ops(torch.tensor(data(rows, 1000))))


def test_ops_that_become_loops_in_an_export(tmp_path):
    folder = slope.jit(ops, "iree", dynamic_dims=ROWS).export(tmp_path / "ops", data(2, 1000))
    run = imported(folder).run
    assert_close(tuple(map(slope.tensor, run(data(4, 1000)))), ops(torch.tensor(data(4, 1000))))


def test_a_vmapped_loop_and_the_gradient_of_a_scan_that_scatters(backend):
    def halved(row):
        return slope.while_loop(
            lambda c: c[0].amax() > 9, lambda c: (c[0] / 2, c[1] + c[0]), (row, row)
        )

    def scattered(x):
        def step(carry, i):
            return carry.at[:, i].add(carry[:, i + 1] * 2), None

        return (slope.scan(step, x, slope.arange(3))[0] ** 2).sum()

    def fn(x):
        return slope.vmap(halved)(x), slope.grad(scattered)(x)

    x = slope.tensor(data(5, 1001))
    assert_close(slope.jit(fn, dynamic_dims=ROWS)(x), fn(x))


def test_donation_around_a_loop(backend):
    def fn(x):
        return slope.scan(
            lambda c, _: ((c[1].flip(1), c[0] + 1), None), (x * 2, x), None, length=3
        )[0]

    compiled = slope.jit(fn, dynamic_dims=ROWS, donate_argnums=0)
    x, wanted = slope.tensor(data(3, 1001)), data(3, 1001)
    for _ in range(2):
        x, wanted = compiled(x)[0], fn(slope.tensor(wanted))[0]
    assert_close(x, wanted)


def test_a_result_that_is_empty_at_one_size(backend):
    fn = slope.jit(lambda x: (x[1:] - x[:-1], x * 2), dynamic_dims=ROWS)
    for rows in (1, 2):
        x = data(rows, 3)
        assert_close(fn(x), (np.diff(x, axis=0), x * 2))


def test_the_gradient_of_an_assignment_into_wide_rows(backend):
    def fn(x, i):
        return slope.grad(lambda x: (x.at[:, i].set(1.0) ** 2).sum())(x)

    x = data(2, 32385)
    wanted = 2 * x
    wanted[:, [1, 5]] = 0
    assert_close(slope.jit(fn, dynamic_dims=ROWS)(x, np.array([1, 5])), wanted)


@pytest.mark.parametrize("options", [{}, {"dynamic_dims": ROWS}], ids=["static", "dynamic"])
def test_a_value_is_rounded_in_only_one_way(backend, options):
    fn = slope.jit(lambda x: (x * 1.7).softmax(1), **options)
    assert fn(slope.tensor([[1e9, 2e9]] * 2)).tolist() == [[0, 1]] * 2


def test_a_long_running_sum_is_as_accurate_as_a_static_one(backend):
    x = np.full(100_003, 0.1, np.float32)
    got = slope.jit(lambda x: x.cumsum(0), dynamic_dims=ROWS)(x)
    np.testing.assert_allclose(got, x.astype(np.float64).cumsum(), rtol=1e-6)

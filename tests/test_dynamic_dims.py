"""One trace for every size, against torch at each size."""

import numpy as np
import pytest
import torch
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import errors

ROWS = {"x": {0: "n"}}


def data(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


W = data(4, 3)
OPS = {
    "elementwise": lambda lib, x, w: lib.where(x > 0, x.exp(), w[:, 0]),
    "mean": lambda lib, x, w: x.mean(0) + x.mean(),
    "var": lambda lib, x, w: x.var(0, correction=0),
    "amax": lambda lib, x, w: x.amax(0),
    "prod": lambda lib, x, w: x.prod(0),
    "softmax": lambda lib, x, w: x.softmax(0) + x.logsumexp(0),
    "cumsum": lambda lib, x, w: x.cumsum(0),
    "sort": lambda lib, x, w: x.gather(0, x.argsort(0)),
    "matmul": lambda lib, x, w: (x @ w).tanh(),
    "attention": lambda lib, x, w: (x @ x.T).tril().softmax(-1) @ x,
    "einsum": lambda lib, x, w: lib.einsum("ni,nj,jk->ik", x, x, w),
    "reshape": lambda lib, x, w: x.reshape(x.shape[0] * 2, -1).T.flatten(),
    "cat": lambda lib, x, w: lib.cat([x, w.T, x.flip(0)]),
    "stack": lambda lib, x, w: lib.stack([x, x * x], 1),
    "ends": lambda lib, x, w: x[0] * x[-1] + x[:, 1:3].sum(),
    "lookup": lambda lib, x, w: x[lib.arange(x.shape[0]), x.argmax(1)],
    "repeat": lambda lib, x, w: x.repeat(2, 1),
    "expand": lambda lib, x, w: w[:, 0].expand(x.shape[0], 4) + lib.ones_like(x),
    "size": lambda lib, x, w: x / x.shape[0] + x.shape[0] ** 0.5 + (2 * x.shape[0] - 1),
    "eye": lambda lib, x, w: lib.eye(x.shape[0]) @ x,
}


def with_gradients(lib, grad, x, w):
    def total(op):
        return lambda x, w: op(lib, x, w).sin().sum() + (x.sum() + w.sum())

    return {name: (op(lib, x, w), grad(total(op), (0, 1))(x, w)) for name, op in OPS.items()}


@pytest.mark.sweep_on("iree")
def test_many_ops_and_their_gradients_in_one_trace(backend):
    traces = []

    @slope.jit(dynamic_dims=ROWS)
    def f(x, w):
        traces.append(x.shape)
        return with_gradients(slope, slope.grad, x, w)

    for n in 1, 5:
        x = data(n, 4)
        expected = with_gradients(torch, torch.func.grad, torch.tensor(x), torch.tensor(W))
        assert_close(f(x, W), expected, 2e-4)
    assert len(traces) == 1


def test_transforms_and_loops_inside(backend):
    @slope.jit(dynamic_dims=ROWS)
    def f(x, i):
        def running(x):
            return slope.scan(lambda c, row: (c + row, c * row), x[0] * 0, x)[1].sum()

        return [
            slope.vmap(slope.grad(lambda row: (row * row).sum()))(x),
            slope.grad(running)(x),
            slope.grad(lambda x: slope.jit(slope.checkpoint(slope.mean))(x))(x),
            slope.cond(i > 0, lambda: x.mean(0), lambda: x.sum(0)),
            slope.while_loop(lambda k: k < x.shape[0], lambda k: k + 1, 0),
            x[i],
        ]

    for n in 2, 3:
        x = data(n, 4)
        expected = [2 * x, x.sum(0) - x, np.full_like(x, 1 / x.size), x.mean(0), n, x[1]]
        assert_close(f(x, slope.tensor(1)), expected)
    with pytest.raises(IndexError, match="index 3 "):
        f(x, slope.tensor(3))


def test_transforms_outside():
    traces = []
    f = slope.jit(lambda x: traces.append(1) or (x * x).mean(), dynamic_dims=ROWS)
    for n in 2, 3:
        x = data(n)
        got = [slope.grad(f)(x), slope.jvp(f, (x,), (x,))[1], slope.vmap(f)(np.stack([x, 2 * x]))]
        assert_close(got, [2 * x / n, 2 * (x * x).mean(), (x * x).mean() * np.float32([1, 4])])
    assert len(traces) == 1
    assert_close(slope.jit(slope.grad(f))(x), 2 * x / 3)


def test_custom_rules():
    f = slope.custom_vjp(lambda x: x * 2)
    f.defvjp(lambda x: (f(x), None), lambda _, ct: (ct * ct.shape[0],))
    total = lambda x: f(x).sum()
    inside = slope.jit(slope.grad(total), dynamic_dims=ROWS)
    outside = slope.grad(slope.jit(total, dynamic_dims=ROWS))
    for n in 2, 3:
        assert_close([inside(data(n)), outside(data(n))], [[n] * n] * 2)


def test_several_symbols_pytrees_returned_sizes_and_zero():
    traces = []

    @slope.jit(dynamic_dims={"x": {0: "b", -2: "t"}, "extra": {0: "b"}})
    def f(x, extra):
        traces.append(1)
        b, t, _ = x.shape
        return (x + extra["u"][:, None, None]).reshape(b * t, -1), extra["v"].sum(), b * t

    for b, t in (2, 3), (1, 1), (4, 2):
        x, u = data(b, t, 2), data(b)
        rows, total, count = f(x, extra={"u": u, "v": u})
        assert_close([rows, total], [(x + u[:, None, None]).reshape(-1, 2), u.sum()])
        assert (type(count), count) == (int, b * t)
    assert len(traces) == 1
    assert_close(slope.jit(lambda x: x.sum(0), dynamic_dims=ROWS)(data(0, 2)), [0, 0])


def test_random_draws():
    f = slope.jit(lambda x: slope.rand_like(x), dynamic_dims=ROWS)
    for n in 2, 5:
        slope.manual_seed(n)
        got = f(data(n, 2))
        slope.manual_seed(n)
        assert got.tolist() == slope.rand(n, 2).tolist()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: [x[i] for i in range(x.shape[0])],
        lambda x: x.unbind(0),
        len,
        list,
    ],
)
def test_a_size_is_no_int(f):
    with pytest.raises(errors.TracedValueError, match="dynamic"):
        slope.jit(lambda x: f(x), dynamic_dims=ROWS)(data(4))


@pytest.mark.parametrize(
    ("dims", "error", "message"),
    [
        ({"z": {0: "n"}}, errors.TransformError, "are: x, y"),
        ({"x": [0]}, errors.TransformError, "identifiers"),
        ({"x": {0: "a b"}}, errors.TransformError, "identifiers"),
        ({"x": {1: "n"}}, errors.ShapeError, "dim 1 of x"),
        ({"x": {0: "n"}, "y": {0: "n"}}, errors.ShapeError, "2 in x but 3 in y"),
        ({"x": {0: "n"}, "y": {0: "m"}}, errors.ShapeError, r"\(n,\) and \(m,\)"),
    ],
)
def test_bad_input(dims, error, message):
    with pytest.raises(error, match=message):
        slope.jit(lambda x, y: x + y, dynamic_dims=dims)(data(2), data(3))

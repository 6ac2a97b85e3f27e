"""vmap, against torch.func and Python loops."""

import numpy as np
import pytest
import torch
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import errors

A = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


def test_dims_match_torch(mode):
    def cases(lib, a):
        vmap, m, v = lib.vmap, a[0], a[1, 0]

        def loss(v, row):
            return (v * row).sum().tanh()

        return [
            vmap(lambda x: x.cumsum(0), 1, 2)(a),
            vmap(lambda x: x.sum(0), -1, -1)(a),
            vmap(lambda x, y: x @ y, (0, None))(a, v),
            vmap(lambda x, y: x.T @ y, (None, 0))(m, a),
            vmap(lambda p: p["x"] * p["y"].sum(), ({"x": 1, "y": 0},))({"x": a, "y": m}),
            vmap(lambda x: (x, v * 2), 0, (1, 0))(m),
            vmap(lambda x: (x, v * 2), 0, (0, None))(m),
            vmap(lambda x, *, by: x * by)(m, by=v),
            vmap(lambda x, n: x[:n], (0, None))(m, 2),
            vmap(vmap(lambda x, y: x * y, (None, 0)), (0, None))(v, m),
            vmap(vmap(vmap(lambda x: x.exp()), 1), 2)(a),
            vmap(lambda x: vmap(lambda y: x - y)(m))(m),
            vmap(lambda x: x[x.argmax()])(m),
            vmap(lib.grad(loss), (None, 0))(v, m),
            lib.grad(lambda v: vmap(loss, (None, 0))(v, m).sum())(v),
            vmap(lib.hessian(loss), (None, 0))(v, m),
        ]

    got = mode(lambda a: cases(slope, a))(slope.tensor(A))
    assert_close(got, cases(torch.func, torch.tensor(A)), 1e-4)


def test_batches_of_none_and_of_one():
    for f in slope.grad(lambda x: (x * x).sum()), slope.jit(lambda x: 2 * x):
        assert_close([slope.vmap(f)(A[:n]) for n in (0, 1)], [2 * A[:n] for n in (0, 1)])


def test_a_jitted_function_is_traced_once_for_every_batch_size():
    shapes = []
    f = slope.jit(lambda x: shapes.append(x.shape) or x.sum())
    for n in 1, 2, 3:
        assert_close(slope.vmap(f)(A[0, :n]), A[0, :n].sum(1))
    assert shapes == [(4,)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: slope.vmap(slope.add)(A, A[0]), ValueError, "2 for args.0., 3 for args.1."),
        (lambda: slope.vmap(slope.sin, 3)(A), errors.ShapeError, "in_dims is 3"),
        (lambda: slope.vmap(slope.sin, 0, 3)(A), errors.ShapeError, "out_dims is 3"),
        (lambda: slope.vmap(slope.sin, None)(A), errors.ShapeError, "nothing is mapped"),
        (lambda: slope.vmap(slope.add)(A, 1.0), errors.ShapeError, "None in in_dims"),
        (lambda: slope.vmap(slope.sin, (0, 0))(A), errors.TreeError, "in_dims"),
        (lambda: slope.vmap(slope.sin, 0, None)(A), errors.TransformError, "differs"),
        (lambda: slope.vmap(lambda x: x @ x)(A), errors.ShapeError, r"\(3, 4\)"),
        (lambda: slope.vmap(lambda x: x[x > 0])(A), errors.TracedValueError, "where"),
        (lambda: slope.vmap(lambda x: 1 if x else 0)(A[0, 0]), errors.TracedValueError, "cond"),
        (lambda: slope.vmap(slope.sin, randomness="each"), ValueError, "different"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()

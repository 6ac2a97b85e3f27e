"""What is compiled when shapes vary, and the warning about a function that is traced too often."""

import copy
import math
import warnings

import numpy as np
import pytest
import torch
from transform_checks import assert_close

import slope
from slope import nn
from slope._compiler import sharing
from slope.backend import get_backend
from slope.errors import RetraceWarning

pytestmark = pytest.mark.filterwarnings("ignore::slope.errors.RetraceWarning")
TABLE = np.random.default_rng(0).standard_normal((64, 16), np.float32)


def data(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def watched(name):
    """A backend, and the list of the Programs that it is given."""
    backend, programs = copy.copy(get_backend(name)), []
    emit = backend.emit
    backend.emit = lambda program, options: programs.append(program) or emit(program, options)
    backend.shares_kernels = True
    return backend, programs


def block(lib, x):
    batch, length, _ = x.shape
    x = x + lib.tensor(TABLE)[:length]
    heads = x.reshape(batch, length, 2, 8).transpose(1, 2)
    scores = (heads @ heads.mT).tril() / math.sqrt(length)
    mixed = (scores.softmax(-1) @ heads).transpose(1, 2).reshape(batch * length, 16)
    return mixed[1:] - mixed[:-1], x[:, ::2].mean(1), lib.cat([x, x[:, :1]], 1)


def test_dynamic_dims_compile_once(backend):
    def f(x):
        return slope.grad(lambda x: (x @ x.mT).softmax(-1)[:, ::2].square().sum())(x)

    chosen, programs = watched(backend)
    fn = slope.jit(f, chosen, dynamic_dims={"x": {0: "batch", 1: "length"}})
    for shape in (3, 9), (1, 1), (2, 70), (40, 3), (1, 300):
        assert_close(fn(data(*shape, 16)), f(slope.tensor(data(*shape, 16))).numpy(), 1e-4)
    assert len(programs) == 1


def test_plain_jit_traces_each_shape_and_shares_kernels(backend):
    chosen, programs, traces = *watched(backend), []
    fn = slope.jit(lambda x: traces.append(x.shape) or block(slope, x), chosen)
    shapes = [(3, 9, 16), (5, 14, 16), (2, 33, 16), (7, 7, 16), (4, 5, 16), (3, 9, 16)]
    for shape in shapes:
        assert_close(fn(data(*shape)), block(torch, torch.tensor(data(*shape))), 1e-4)
    assert traces == shapes[:-1]
    assert [bool(program.symbols) for program in programs] == [False, True]


def test_a_wrong_guess_is_never_used():
    """Two lengths suggest that the slice is 3 shorter than the array."""
    chosen, programs = watched("numpy")
    fn = slope.jit(lambda x: x[: {8: 5, 10: 7}.get(len(x), 2)] * len(x), chosen)
    for n in 8, 10, 9, 12, 5, 20:
        assert_close(fn(data(n)), data(n)[: {8: 5, 10: 7}.get(n, 2)] * n)
    assert programs[1].symbols


def test_a_second_dim_that_varies_later_is_learnt():
    chosen, programs = watched("numpy")
    fn = slope.jit(lambda x: x.flatten().cumsum(0), chosen)
    for shape in (4, 5), (4, 7), (4, 9), (3, 6), (8, 2):
        assert_close(fn(data(*shape)), data(*shape).cumsum())
    assert [len(program.symbols) for program in programs] == [0, 1, 2]


def test_loops_and_branches_share_too(backend):
    def f(x):
        def step(total, row):
            return slope.cond(
                row[0] > 0, lambda: total + row.mean(), lambda: total / len(row)
            ), total

        return slope.scan(step, 1.0, x)

    chosen, programs = watched(backend)
    fn = slope.jit(f, chosen)
    for shape in (4, 5), (9, 7), (2, 30):
        assert_close(fn(data(*shape)), [y.numpy() for y in f(slope.tensor(data(*shape)))])
    assert len(programs) == 2


def test_an_error_names_the_calls_own_size(backend):
    fn = slope.jit(lambda x, at: x[at] * 2, watched(backend)[0], donate_argnums=0)
    for n in 4, 6, 9:
        x = slope.tensor(data(n))
        with pytest.raises(IndexError, match=f"index {n} is out of range for a size of {n}"):
            fn(x, slope.arange(n) + 1)
        assert_close(fn(x, slope.arange(n)), data(n) * 2)


def test_a_shape_that_does_much_work_gets_kernels_of_its_own(monkeypatch):
    monkeypatch.setattr(sharing, "_WORTH_ITS_OWN", 100)
    chosen, programs = watched("numpy")
    fn = slope.jit(lambda x: x * 2, chosen)
    for n in 5, *[7] * 20:
        assert_close(fn(data(n)), data(n) * 2)
    assert [str(program.inputs[0].shape[0]) for program in programs] == ["5", "n0", "7"]


class Counting(nn.Module):
    def __init__(self):
        self.inner, self.calls = nn.Linear(2, 2), 0


def count_up(n, model):
    model.calls = n
    return model, data(2), 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda n, m: (m, data(2, n), 0), r"x keeps changing.*dynamic_dims=\{'x': \{1: 'n1'\}\}"),
        (lambda n, m: (m, data(2), n), "step keeps changing.*pass it as a tensor"),
        (lambda n, m: (m, data(2), lambda: n), "step keeps changing.*define it only once"),
        (lambda n, m: (m, [data(2)] * n, 0), "x keeps changing.*one structure"),
        (count_up, r"model\.calls keeps changing.*from 10 to 11.*nn\.Buffer"),
    ],
)
def test_a_function_that_is_traced_again_and_again_warns_once(arguments, message):
    fn, model = slope.jit(lambda model, x, step: x, "numpy"), Counting()
    with pytest.warns(RetraceWarning, match=message) as caught:
        for n in range(1, 30):
            fn(*arguments(n, model))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_bound_that_keeps_breaking_warns():
    fn = slope.jit(lambda x: x.split(2), "numpy", dynamic_dims={"x": {0: "n"}})
    with pytest.warns(RetraceWarning, match="dynamic size n keeps changing.*breaks the bound"):
        for n in range(1, 30):
            fn(data(n))


def test_a_few_shapes_do_not_warn():
    fn = slope.jit(lambda x: x + 1, "numpy")
    with warnings.catch_warnings(action="error"):
        for n in [*range(1, 9)] * 5:
            fn(data(n))

"""What an op does at a special size, it also does when that size is dynamic."""

import copy

import numpy as np
import pytest
from exporting import imported
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import array_api as xp
from slope import errors, nn
from slope._program.passes import simplify, specialise
from slope.nn import functional as F

ROWS = {"x": {0: "n"}}


def rows(n):
    return slope.tensor(np.random.default_rng(n).normal(size=(n, 4)), slope.float32)


def masked_attention(y, x):
    return F.scaled_dot_product_attention(x, y, y, y[:, 0] < 0.5)


def doubled(row):
    return slope.while_loop(lambda v: v < 9, lambda v: v * 2, row[0].abs() + 1)


def normalised(y, x):
    return F.batch_norm(y.reshape(y.shape[0], 2, 2), None, None, x[0, :2], training=True)


# Functions of `y = x[1:]`, which is empty at size 1, and of `x`.
ANSWERS = {
    "any": lambda y, x: slope.stack([(y > 0).any(0), (y > 0).all(0)]),
    "any of all": lambda y, x: slope.stack([y.any(), y.all()]),
    "softmax": lambda y, x: y.softmax(0) + y.log_softmax(0),
    "logsumexp": lambda y, x: y.logsumexp(0),
    "moments": lambda y, x: slope.stack([y.mean(0), y.var(0), x.var(0), y.sum(0), y.prod(0)]),
    "running": lambda y, x: y.cumsum(0) + y.cumprod(0),
    "other dim": lambda y, x: y.amax(1) + y.argmin(1),
    "roll": lambda y, x: y.roll(1, 0),
    "backwards": lambda y, x: y.flatten()[::-2],
    "take": lambda y, x: y.take([0, -1, 9], 0, mode="fill", fill_value=7),
    "take flat": lambda y, x: y.T.take([0, -1, 5], mode="fill", fill_value=7),
    "lookup": lambda y, x: x[0][y.argmax(1)],
    "searchsorted": lambda y, x: slope.tensor(xp.searchsorted(y[:, 0].abs().cumsum(0), x[0])),
    "attention": masked_attention,
    "loop": lambda y, x: slope.vmap(doubled)(y),
    "scan": lambda y, x: slope.scan(lambda total, row: (total + row, None), x[0], y)[0],
    "loss": lambda y, x: F.cross_entropy(y, y.argmax(1), reduction="sum"),
    "batch norm": normalised,
}
REFUSALS = {
    "amax": lambda y, x: y.amax(0),
    "min": lambda y, x: y.min(),
    "argmax": lambda y, x: y.argmax(0),
    "argmin": lambda y, x: y.argmin(),
    "norm": lambda y, x: y.norm(np.inf, 0),
    "standard": lambda y, x: slope.tensor(xp.max(xp.asarray(y), axis=0)),
    "row": lambda y, x: y[-1],
    "clip": lambda y, x: y.take([0, 9], 0, mode="clip"),
}


def answers(x):
    return {name: f(x[1:], x) for name, f in ANSWERS.items()}


def gradients(x):
    names = "softmax", "take", "attention", "loss", "batch norm"
    return {k: slope.grad(lambda x, k=k: ANSWERS[k](x[1:], x).sin().sum())(x) for k in names}


def as_arrays(tree):
    return slope.tree_map(lambda x: x.numpy(), tree)


@pytest.mark.parametrize("f", [answers, gradients])
@pytest.mark.sweep_on("iree")
def test_an_empty_dynamic_dim_gives_the_eager_result(backend, f):
    compiled = slope.jit(f, dynamic_dims=ROWS)
    for n in (1, 3) if backend == "numpy" else (1,):
        assert_close(compiled(rows(n)), as_arrays(f(rows(n))), 1e-4)


def eager_error(f, x):
    with pytest.raises((errors.ShapeError, IndexError)) as caught:
        f(x[1:], x)
    return caught.type


@pytest.mark.parametrize("name", REFUSALS)
def test_an_empty_dynamic_dim_gives_the_eager_error_and_donates_nothing(backend, name):
    f, x, kept = REFUSALS[name], rows(1), slope.ones(3)
    compiled = slope.jit(lambda kept, x: (kept + 1, f(x[1:], x)), None, (), 0, ROWS)
    with pytest.raises(eager_error(f, x)):
        compiled(kept, x)
    assert kept.tolist() == [1, 1, 1]


def test_the_same_ops_work_at_other_sizes(backend):
    def everything(x):
        found = {name: f(x[1:], x) for name, f in REFUSALS.items()}
        return found, slope.grad(lambda x: x[1:].amax(0).sum())(x - np.inf)

    assert_close(slope.jit(everything, dynamic_dims=ROWS)(rows(3)), as_arrays(everything(rows(3))))


def exported(folder, f):
    return imported(slope.jit(f, "numpy", dynamic_dims=ROWS).export(folder, rows(3)))


def test_an_export_gives_the_eager_result(tmp_path):
    assert_close(answers(rows(1)), exported(tmp_path, answers).run(rows(1).numpy()), 1e-4)


def test_an_export_gives_the_eager_error(tmp_path):
    x = rows(1)
    for name, f in REFUSALS.items():
        package = exported(tmp_path / name, lambda x, f=f: f(x[1:], x))
        with pytest.raises((ValueError, IndexError), match=r"out of range|no elements"):
            package.run(x.numpy())


def test_batch_norm_refuses_one_row_and_keeps_its_statistics(backend):
    layer = nn.BatchNorm1d(4)
    twin = copy.deepcopy(layer)
    step = slope.jit(lambda layer, x: (layer(x), layer), donate_argnums=0, dynamic_dims=ROWS)
    with pytest.raises(errors.ShapeError, match="more than one value per channel"):
        step(layer, rows(1))
    out, layer = step(layer, rows(3))
    assert_close(out, twin(rows(3)).numpy())
    assert_close(layer.state_dict(), as_arrays(twin.state_dict()))


def test_batch_norm_keeps_its_statistics_for_an_empty_dynamic_batch(backend):
    layer = nn.BatchNorm1d(4)
    slope.jit(lambda layer, x: layer(x[1:]), dynamic_dims=ROWS)(layer, rows(1))
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0] * 4, [1] * 4)


def test_a_check_that_the_size_passes_leaves_no_code():
    program = slope.jit(lambda x: x[1:].amax(0), dynamic_dims=ROWS).lower(rows(2)).program
    assert program.effectful
    assert not simplify(specialise(program, {"n": 2})).effectful


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: slope.full((2,), x.shape[0], dtype=slope.uint8), OverflowError),
        (lambda x: slope.tensor([200], slope.uint8) // x.shape[0], OverflowError),
        (lambda x: slope.randperm(x.shape[0], dtype=slope.int8).sum(), ValueError),
        (lambda x: slope.randint(x.shape[0], (2,), dtype=slope.uint8) * 0, ValueError),
    ],
)
def test_a_size_that_a_dtype_cannot_hold(f, error):
    compiled = slope.jit(f, dynamic_dims=ROWS)
    assert compiled(rows(100)).tolist() == f(rows(100)).tolist()
    for g in f, compiled:
        with pytest.raises(error, match="dtype"):
            g(rows(300))


def test_a_size_compares_exactly_and_wraps_in_sums(backend):
    def f(x):
        small, n = slope.tensor([44, 200], slope.uint8), x.shape[0]
        return [small < n, small == n, n >= small, small + n, small.to(slope.uint64) - 45 > n]

    got = slope.jit(f, dynamic_dims=ROWS)(rows(300))
    assert [x.tolist() for x in got] == [[1, 1], [0, 0], [1, 1], [88, 244], [1, 0]]


def test_equality_with_a_float_depends_on_the_size():
    f = slope.jit(lambda x: x.sum() * 0 + (x.shape[0] == 2.0), dynamic_dims=ROWS)
    assert [f(rows(n)).item() for n in (2, 3, 1, 2)] == [1, 0, 0, 1]

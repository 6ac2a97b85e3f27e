"""Ordinary code over a dynamic axis: quotients, minima, and bounds that are checked at the call."""

import numpy as np
import pytest
import torch
from exporting import built, command, imported, iree_run_module, needs, output
from numpy.testing import assert_allclose
from transform_checks import assert_close

import slope
from slope import errors
from slope.backend import Emitted, get_backend

LAST = {"x": {2: "n"}}
RNG = np.random.default_rng(0)
TABLE, W = RNG.standard_normal((40, 4), np.float32), RNG.standard_normal((8, 4, 3), np.float32)


def data(n):
    return np.random.default_rng(n).standard_normal((2, 4, n), np.float32)


def functional(lib):
    return lib.nn.functional


def u_net(lib, x, w):
    small = functional(lib).max_pool1d(x, 2, ceil_mode=True)
    return lib.cat([x, small.repeat_interleave(2, -1)[..., : x.shape[-1]]], 1)


OPS = {
    "table": lambda lib, x, w: x + lib.tensor(TABLE)[: x.shape[2]].T,
    "every other": lambda lib, x, w: x[..., ::2],
    "backwards": lambda lib, x, w: x[..., 1::3] if lib is torch else x.flip(2)[..., -2::-3],
    "first four": lambda lib, x, w: x[..., :4],
    "last three": lambda lib, x, w: x[..., -3:],
    "half": lambda lib, x, w: x[..., : x.shape[2] // 2] - x[..., (x.shape[2] + 1) // 2 :],
    "remainder": lambda lib, x, w: x * (x.shape[2] % 3) + x.shape[2] // 4,
    "at most five": lambda lib, x, w: x.narrow(2, 0, lib.sym_min(x.shape[2], 5)),
    "to a multiple": lambda lib, x, w: (
        functional(lib).pad(x, (0, -x.shape[2] % 4)).unflatten(2, (-1, 4)).sum(3)
    ),
    "to a length": lambda lib, x, w: functional(lib).pad(x, (0, 12 - x.shape[2])),
    "reflected": lambda lib, x, w: functional(lib).pad(x, (2, 1), "reflect"),
    "conv": lambda lib, x, w: functional(lib).conv1d(x, w),
    "strided conv": lambda lib, x, w: functional(lib).conv1d(x, w, None, 2, 1).relu(),
    "transposed conv": lambda lib, x, w: functional(lib).conv_transpose1d(x, w[:4], None, 2),
    "max pool": lambda lib, x, w: functional(lib).max_pool1d(x, 3, 2, 1),
    "avg pool": lambda lib, x, w: functional(lib).avg_pool1d(x, 2, ceil_mode=True),
    "skip connection": u_net,
    "chunk": lambda lib, x, w: lib.cat(x.chunk(2, 2)[::-1], 2),
    "split": lambda lib, x, w: lib.cat(x.split([2, x.shape[2] - 2], 2)[::-1], 2),
    "branch": lambda lib, x, w: x * 2 if x.shape[2] > 2 else -x,
}


def results(lib, x, w):
    return {name: op(lib, x, w) for name, op in OPS.items()}


def counted(fn, **options):
    """The jitted function, and a list that grows with each trace."""
    traces = []

    def noted(x):
        traces.append(x.shape)
        return fn(x)

    return slope.jit(noted, **options), traces


@pytest.mark.sweep_on("iree")
def test_one_trace_agrees_with_torch_at_every_size(backend):
    def both(lib, x, w):
        def loss(x, w):
            return sum((y * y).sum() for y in results(lib, x, w).values())

        grad = torch.func.grad if lib is torch else slope.grad
        return results(lib, x, w), grad(loss, (0, 1))(x, w)

    f, traces = counted(lambda x: both(slope, x, slope.tensor(W)), dynamic_dims=LAST)
    for n in 9, 4, 5, 16, 33, 40:
        assert_close(f(data(n)), both(torch, torch.tensor(data(n)), torch.tensor(W)), 1e-4)
    assert len(traces) == 1


@pytest.mark.parametrize("name", OPS)
def test_a_size_beyond_a_bound_gets_its_own_trace_or_the_eager_error(name):
    op = OPS[name]
    f = slope.jit(lambda x: op(slope, x, slope.tensor(W)), "numpy", dynamic_dims=LAST)
    for n in 9, 1, 2, 3, 41, 10:
        try:
            wanted = op(slope, slope.tensor(data(n)), slope.tensor(W))
        except errors.ShapeError:
            with pytest.raises(errors.ShapeError):
                f(data(n))
        else:
            assert_close(f(data(n)), wanted.numpy())


def test_each_side_of_a_bound_is_traced_once():
    f, traces = counted(lambda x: x[..., :4], backend="numpy", dynamic_dims=LAST)
    assert [f(data(n)).shape[2] for n in (9, 2, 4, 3, 30, 1)] == [4, 2, 4, 3, 4, 1]
    assert len(traces) == 2


def test_a_size_that_is_singled_out_is_an_int():
    f = slope.jit(lambda x: x.squeeze(2) if x.shape[2] == 1 else x, "numpy", dynamic_dims=LAST)
    assert [f(data(n)).shape for n in (1, 3, 1)] == [(2, 4), (2, 4, 3), (2, 4)]


def test_two_forms_of_one_size_meet_only_where_they_are_equal(backend):
    f = slope.jit(lambda x: (x[..., ::2] * x[..., 1::2], x.view(2, -1, 8)), dynamic_dims=LAST)
    for n in 4, 10:
        x = data(n)
        assert_close(f(x), (x[..., ::2] * x[..., 1::2], x.reshape(2, -1, 8)))
    with pytest.raises(errors.ShapeError):
        f(data(5))


def test_the_number_of_pieces_is_a_bound():
    f, traces = counted(lambda x: x.split(4, 2), backend="numpy", dynamic_dims=LAST)
    for n in 9, 12, 10, 13:
        assert_close(f(data(n)), torch.tensor(data(n)).split(4, 2))
    assert len(traces) == 2


def test_an_inner_jit_gives_its_bounds_to_each_outer_trace():
    inner = slope.jit(lambda x: x * 2 if x.shape[2] > 3 else -x, "numpy")
    for _ in range(2):
        outer = slope.jit(lambda x: inner(x) + 1, "numpy", dynamic_dims=LAST)
        for n, factor in (5, 2), (2, -1), (9, 2):
            assert_close(outer(data(n)), data(n) * factor + 1)


def test_a_backend_that_knows_only_polynomials_gets_ints_for_the_rest():
    seen = []

    class Older(type(get_backend("numpy"))):
        size_operations = False

        def emit(self, program, options):
            seen.append(bool(program.symbols))
            return super().emit(program, options)

    slope.jit(lambda x: x[..., ::2], Older(), dynamic_dims=LAST)(data(5))
    slope.jit(lambda x: x[..., 1:], Older(), dynamic_dims=LAST)(data(5))
    assert seen == [False, True]


def test_sizes_beyond_the_bounds_of_a_backends_code_are_compiled_by_themselves():
    seen = []

    class Bounded(type(get_backend("numpy"))):
        def emit(self, program, options):
            seen.append(size := program.inputs[0].shape[2])
            return Emitted(*super().emit(program, options)[:3], bounds=[6 - size])

    f = slope.jit(lambda x: x + 1, Bounded(), dynamic_dims=LAST)
    for n in 3, 7, 6:
        assert_close(f(data(n)), data(n) + 1)
    assert list(map(str, seen)) == ["n", "7"]


def model(x):
    y = slope.nn.functional.conv1d(x + slope.tensor(TABLE)[: x.shape[2]].T, W, None, 2, 1)
    return y.softmax(-1), y.shape[2]


def test_an_export_serves_the_sizes_within_its_bounds(backend, tmp_path):
    folder = slope.jit(model, dynamic_dims=LAST).export(tmp_path / "model", data(9))
    run = imported(folder).run
    for n in 1, 2, 9, 40:
        (got, length), (wanted, count) = run(data(n)), model(slope.tensor(data(n)))
        assert_allclose(got, wanted, 1e-4, 1e-6)
        assert length == count
    with pytest.raises(ValueError, match="only where n <= 40, but n is 41"):
        run(data(41))


def test_an_export_that_cannot_be_dynamic_says_so(backend, tmp_path):
    f = slope.jit(lambda x: sum(x[..., i] for i in range(x.shape[2])), dynamic_dims=LAST)
    with pytest.warns(UserWarning, match=r"only the sizes of the examples.*int\(n\)"):
        folder = f.export(tmp_path / "model", data(3))
    assert_allclose(imported(folder).run(data(3)), data(3).sum(2), 1e-5)


@needs("halide", "cc")
def test_a_native_export_takes_sizes_in_c(tmp_path):
    folder = slope.jit(lambda x: model(x)[0], "halide", dynamic_dims=LAST).export(
        tmp_path / "model", data(9)
    )
    start = built(folder, tmp_path / "predict"), folder / "weights.safetensors", tmp_path / "x.npy"
    for n, sizes in (9, []), (1, [1]), (30, [30]):
        np.save(tmp_path / "x.npy", data(n))
        got = np.float32(output(*start, *sizes).split()[1:])
        assert_allclose(got, model(slope.tensor(data(n)))[0].flatten(), 1e-4, 1e-6)
    refusals = {"41": "only where n <= 40", "0": "at least 1", "x": "at least 1", "7": "(2, 4, 7)"}
    for size, message in refusals.items():
        done = command(*start, size)
        assert done.returncode == 1 and message in done.stderr


@needs("iree")
def test_irees_own_runner_refuses_a_size_beyond_a_bound(tmp_path):
    def f(x):
        return x * 2 if x.shape[2] // 2 < 5 else -x

    folder = slope.jit(f, "iree", dynamic_dims=LAST).export(tmp_path / "model", data(3))
    assert "[6 6" in output(*iree_run_module(folder, "--input=2x4x9xf32=3"))
    done = command(*iree_run_module(folder, "--input=2x4x10xf32=3"))
    assert done.returncode and "holds only where" in done.stderr

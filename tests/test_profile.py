"""`slope.profile`. Times are only checked for adding up, never for their size."""

import inspect
import itertools
import json
import threading

import numpy as np
import pytest

import slope
from slope_numpy import NumpyBackend


def layer(x, w):
    y = x @ w
    return y.tanh().sum(0)


PRODUCT_LINE = inspect.getsourcelines(layer)[1] + 1
X, W = slope.ones(96, 64), slope.ones(64, 80) / 64


def busiest(profile):
    return max(profile.kernels, key=lambda kernel: kernel.flops)


def test_a_product_has_its_line_its_arithmetic_and_its_bytes(backend, capsys):
    compiled = slope.jit(layer, backend)
    with slope.profile() as profile:
        results = [compiled(X, W) for _ in range(3)]
    compiled(X, W)
    np.testing.assert_allclose(results[-1].numpy(), np.full(80, 96 * np.tanh(1)), 1e-5)
    product = busiest(profile)
    assert len(profile.kernels) > 1
    assert product.ops.startswith("dot_general")
    assert (product.lines[0].file, product.lines[0].line) == (__file__, PRODUCT_LINE)
    assert product.runs == 3
    assert 1 <= product.flops / (3 * 2 * 96 * 64 * 80) < 1.5
    assert 1 <= product.bytes / (3 * 4 * (96 * 64 + 64 * 80 + 96 * 80)) < 1.5
    assert all(kernel.seconds > 0 for kernel in profile.kernels)
    printed = capsys.readouterr().out
    assert "GFLOP/s" in printed and f"test_profile.py:{PRODUCT_LINE}" in printed


def test_the_backward_pass_is_marked(backend):
    with slope.profile(show=False) as profile:
        slope.jit(slope.grad(lambda w: layer(X, w).sum()), backend)(W)
    products = [k.lines[0] for k in profile.kernels if k.ops.startswith("dot_general")]
    assert sorted(line[1:] for line in products) == [(PRODUCT_LINE, False), (PRODUCT_LINE, True)]


def test_a_loop_counts_every_step_and_an_untaken_branch_none():
    def fn(x, w):
        x = slope.scan(lambda x, _: (x @ w, None), x, slope.arange(300))[0]
        return slope.cond(x.sum() > 0, lambda x: x, lambda x: x.exp(), x)

    with slope.profile(show=False) as profile:
        slope.jit(fn, "halide")(X, slope.eye(64))
    assert (busiest(profile).runs, busiest(profile).flops) == (300, 300 * 2 * 96 * 64 * 64)
    assert not any(kernel.ops.startswith("exp") for kernel in profile.kernels)


def test_each_size_of_a_dynamic_dim_has_its_own_arithmetic(backend):
    product = slope.jit(lambda x, w: x @ w, backend, dynamic_dims={"x": {0: "rows"}})
    with slope.profile(show=False) as profile:
        product(X, W), product(X[:48], W)
    flops = sum(k.flops for k in profile.kernels if k.ops.startswith("dot_general"))
    assert flops == 2 * (96 + 48) * 64 * 80


def test_a_donated_argument_is_updated_once(backend):
    step, x = slope.jit(lambda x: x + 1, backend, donate_argnums=0), slope.zeros(40)
    x = step(x)
    with slope.profile(show=False):
        x = step(step(x))
    assert step(x).tolist() == [4] * 40


def test_the_trace_nests_kernels_in_calls_on_each_thread(backend, tmp_path):
    compiled = slope.jit(layer, backend)
    with slope.profile(tmp_path / "trace.json", show=False) as profile:
        compiled(X, W)
        thread = threading.Thread(target=compiled, args=(X, W))
        thread.start()
        thread.join()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == 2 + sum(kernel.runs for kernel in profile.kernels)
    for tid in (1, 2):
        call, *kernels = (e for e in events if e["tid"] == tid)
        assert call["name"] == f"jit on {backend}"
        ends = [t for e in kernels for t in (e["ts"], e["ts"] + e["dur"])]
        times = [call["ts"], *ends, call["ts"] + call["dur"]]
        assert all(a <= b + 1e-6 for a, b in itertools.pairwise(times))
        assert any(f"{__file__}:{PRODUCT_LINE}" in e["args"]["source"] for e in kernels)


def test_a_backend_that_times_nothing_is_one_kernel():
    class Untimed(NumpyBackend):
        def emit(self, program, options):
            return super().emit(program, options)._replace(load_timed=None)

    with slope.profile(show=False) as profile:
        slope.jit(layer, Untimed())(X, W)
    assert [(k.name, k.flops) for k in profile.kernels] == [("whole program", 96 * 80 * (128 + 2))]


def test_profiles_nest_and_end_with_an_error(tmp_path, capsys):
    compiled = slope.jit(lambda x, i: x[i], "numpy")
    with slope.profile(show=False) as outer:
        with pytest.raises(IndexError), slope.profile(tmp_path / "trace.json") as inner:
            compiled(X, slope.tensor(1))
            compiled(X, slope.tensor(96))
        seen = sum(k.runs for k in inner.kernels)
        compiled(X, slope.tensor(1))
    assert 0 < seen == sum(k.runs for k in inner.kernels) < sum(k.runs for k in outer.kernels)
    assert not capsys.readouterr().out and not list(tmp_path.iterdir())


def test_an_empty_profile_and_a_bad_path(tmp_path, capsys):
    with slope.profile():
        X + 1
    assert "eager ops are not profiled" in capsys.readouterr().out
    with pytest.raises(FileNotFoundError, match="does not exist"):
        slope.profile(tmp_path / "missing" / "trace.json").__enter__()
    with pytest.raises(IsADirectoryError, match=r"trace\.json"):
        slope.profile().save_trace(tmp_path)

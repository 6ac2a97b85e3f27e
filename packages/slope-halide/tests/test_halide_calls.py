"""Memory, threads, the cache and errors, as a caller sees them."""

import copy
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import halide as hl
import numpy as np
import pytest

import slope
from slope.errors import BackendError, DonatedError, DTypeError
from slope.extend import Primitive, apply
from slope.testing import assert_close
from slope_halide import HalideBackend
from slope_halide._codegen import compiling


def compiled(source):
    found = []
    compiling.compile_kernels(
        [compiling.Job(source, "kernel", "host")], lambda _, x: found.append(x)
    )
    return found[0]


COPY = """k, i = Pipeline(), hl.Var()
k.output(k.scope(i).define("out", k.input("int8")[i]), ["int8"], extents=[], strides=[1])"""


def address(x):
    return x.numpy().ctypes.data


def run(script, **env):
    command = [sys.executable, "-c", "import slope, sys\n" + textwrap.dedent(script)]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=300
    )


def test_it_is_the_default():
    assert (
        run("import slope.backend as b; print(b.get_backend().name)", SLOPE_BACKEND="").stdout
        == "halide\n"
    )


def test_memory_is_reused_only_when_nothing_holds_it():
    double, x = slope.jit(lambda x: x * 2, "halide"), slope.ones(1234)
    view = double(x).numpy()[5:]
    first = address(double(x + 1))
    assert first != view.base.ctypes.data
    assert address(double(x + 2)) == first
    assert (view == 2).all()


def test_a_copy_of_a_result_owns_its_memory():
    double = slope.jit(lambda x: x * 2, "halide")
    kept = copy.deepcopy(double(slope.ones(77)))
    others = [double(slope.zeros(77)) for _ in range(3)]
    assert kept.tolist() == [2] * 77
    assert len(set(map(address, others))) == 3


@pytest.mark.parametrize("size", [5, 1000, 300_001])
def test_donation_updates_in_place(size):
    def step(a, b):
        return a + b, a * 2

    donating = slope.jit(step, "halide", donate_argnums=(0, 1))
    expected = (slope.arange(size).float(), slope.ones(size))
    state = donating(*(x + 0 for x in expected))
    places = list(map(address, state))
    for _ in range(3):
        state, expected = donating(*state), step(*expected)
    assert list(map(address, state)) == places
    assert_close(state, step(*expected), 0, 0)


@pytest.mark.parametrize("shape", [(3,), (70_001,), (301, 203)])
def test_results_that_overwrite_each_others_operands(shape):
    def step(a, flag, n, b, row):
        return b.float() + row, (a > 2) ^ flag, n + flag, (a - n).double() * 0.5, a * 3

    donating = slope.jit(step, "halide", donate_argnums=(0, 1, 2, 3))
    start = slope.tensor(np.random.default_rng(0).integers(0, 9, shape))
    row = slope.arange(shape[-1]).float() % 3
    state, expected = (
        [start.float(), start > 4, start.to(slope.int16), start.double()] for _ in "ab"
    )
    for _ in range(3):
        state, expected = donating(*state[:4], row), step(*expected[:4], row)
        assert_close(state, expected, 0, 0)


def test_donating_a_view_spares_what_it_views():
    base = slope.ones(4, 100)
    slope.jit(lambda x: x + 1, "halide", donate_argnums=0)(base[1:3])
    assert base.sum().item() == 400


def test_inputs_with_any_strides():
    x = slope.arange(60).reshape(6, 10)
    for view in (x.T, x[::2, 1:], x.flip(1), x[0].expand(4, 10)):
        assert_close(slope.jit(lambda x: x + 1, "halide")(view), view + 1)


def test_many_threads_call_at_once():
    fn = slope.jit(lambda x: (x @ x).softmax(-1).sum(0) + x[0], "halide")
    inputs = [slope.tensor(np.random.default_rng(i).random((200, 200), "f4")) for i in range(8)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(fn, inputs * 20))
    assert_close(results, [fn(x) for x in inputs] * 20, 0, 0)


WORK = """
f = slope.jit(lambda x: (x @ x.T).amax(1).sum(), "halide")
x = (slope.arange(400 * 300) % 7).float().reshape(400, 300) / 8
right = lambda: all(abs(f(x).item() / (x @ x.T).amax(1).sum().item() - 1) < 1e-6 for _ in range(30))
"""


@pytest.mark.parametrize("threads", ["1", "5"])
def test_any_number_of_threads_and_a_fork(threads):
    script = WORK + (
        "import os, time\nprint(right())\ntime.sleep(0.1)\nprint(right(), flush=True)\n"
        "if not os.fork(): os._exit(0 if right() else 1)\nprint(os.wait()[1])"
    )
    done = run(script, SLOPE_NUM_THREADS=threads)
    assert (done.stdout.split(), done.returncode) == (["True", "True", "0"], 0), done.stderr


def test_a_bad_number_of_threads():
    assert "SLOPE_NUM_THREADS is 'many'" in run(WORK + "right()", SLOPE_NUM_THREADS="many").stderr


def test_a_cached_program_needs_no_halide_and_survives_corruption(tmp_path):
    def attempt():
        script = (
            WORK
            + "from slope_halide._codegen import compiling\nprint(right(), bool(compiling._idle))"
        )
        return run(script, SLOPE_CACHE=str(tmp_path)).stdout.split()

    assert attempt() == ["True", "True"]
    assert attempt() == ["True", "False"]
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert attempt() == ["True", "True"]


def test_an_unknown_autoscheduler():
    with pytest.raises(BackendError, match="Adams2019"):
        HalideBackend(autoscheduler="fastest")


class Steps(Primitive):
    def infer(self, x, *, gap):
        return (x.shape[0], x.shape[1] - 1), x.dtype


def lower_steps(operands, shapes, *, gap):
    (x,), column, row, out = operands, hl.Var(), hl.Var(), hl.Func()
    out[column, row] = x[column + gap, row] - x[column, row] if gap else hl.i8(0)
    return out


steps = Steps("halide_steps")
steps.lowerings["halide"] = lower_steps


@pytest.mark.parametrize("dtype", ["float32", "uint64"])
def test_a_users_lowering(dtype):
    x = np.arange(12, dtype=dtype).reshape(3, 4) ** 2
    result = slope.jit(lambda x: apply(steps, x + 1, gap=1) * 2, "halide")(x)
    assert_close(result, np.diff(x) * 2)


def test_faults_in_a_users_lowering_are_exceptions():
    x = slope.jit(lambda x: x + 1, "halide")(slope.ones(3, 4))
    with pytest.raises(DTypeError, match="halide_steps"):
        slope.jit(lambda x: apply(steps, x, gap=0), "halide")(x)
    with pytest.raises(BackendError, match=r"(?s)halide_steps.*beyond the max"):
        slope.jit(lambda x: (x + 1, apply(steps, x, gap=2)), "halide", donate_argnums=0)(x)
    with pytest.raises(DonatedError):  # it may have been overwritten before the failure
        x.tolist()


def test_a_compiler_that_dies_is_an_error_and_the_next_kernel_compiles():
    with pytest.raises(BackendError, match="failed to compile, with exit status -6"):
        compiled("import os; os.abort()")
    assert compiled(COPY)
    compiling._idle[-1]._process.kill()
    compiling._idle[-1]._process.wait()
    assert compiled(COPY)

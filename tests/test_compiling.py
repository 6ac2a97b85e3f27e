"""What keeps a compile short, and shows that it is going on."""

import io
import sys
import threading

import numpy as np
import pytest
from exporting import needs, output
from numpy.testing import assert_allclose

import slope
from slope._backends import progress
from slope.backend import get_backend, report_progress


def series(lib, x, terms):
    return sum(lib.sin(k * x) / k + lib.cos(x / k) for k in range(1, terms + 1))


def test_a_long_function_with_many_uses_is_right(backend):
    x = np.linspace(-50, 1e9, 1003)
    assert_allclose(slope.jit(lambda x: series(slope, x, 12))(x), series(np, x, 12), 1e-12, 1e-12)


@pytest.mark.parametrize("name", sorted({"halide", "iree"} & set(slope.backends())))
def test_it_is_not_written_out_at_each_use(name):
    x = slope.TensorSpec((1000,), slope.float64)
    codes = (slope.jit(lambda x, n=n: series(slope, x, n), name).lower(x).code for n in (1, 20, 40))
    one, many, more = map(len, codes)
    assert more - many < 2 * one


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        count = super().write(text)
        if "3 of 7" in text:
            self.written.set()
        return count


def test_a_long_compile_shows_on_a_terminal_and_is_then_cleared(monkeypatch):
    class Slow(type(get_backend("numpy"))):
        def emit(self, program, options):
            report_progress(3, 7)
            assert terminal.written.wait(60)
            return super().emit(program, options)

    monkeypatch.setattr(progress, "_PATIENCE", 0.01)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    assert slope.jit(lambda x: x + 1, Slow())(slope.ones(1)).item() == 2
    *_, last, blank, end = terminal.getvalue().split("\r")
    assert last.startswith("slope: compiling with numpy, 3 of 7 kernels, ")
    assert (blank, end) == (" " * len(last), "")


@pytest.mark.parametrize(("stream", "patience"), [(Terminal, 60), (io.StringIO, 0)])
def test_nothing_shows_for_a_short_compile_or_in_a_file(monkeypatch, stream, patience):
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", stream())
    slope.jit(lambda x: x + 1, "numpy")(slope.ones(1))
    assert not sys.stderr.getvalue()


SCRIPT = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
import slope
from slope_halide._codegen import compiling

print("top", flush=True)

def run(k):
    f = slope.jit(lambda x: [(x[: 9 + i] * (k + i)).sum() for i in range(3)], "halide")
    assert [y.item() for y in f(slope.ones(20))] == [(9 + i) * (k + i) for i in range(3)]

run(2)
print(len(compiling._idle), flush=True)
with ThreadPoolExecutor(2) as pool:
    jobs = [pool.submit(run, k) for k in (10, 20)]
    if not (child := os.fork()):
        run(30)
        os._exit(0)
    [job.result() for job in jobs]
print(os.waitpid(child, 0)[1])
"""


@needs("halide")
def test_compilers_run_side_by_side_under_threads_and_a_fork_with_no_main_guard(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("SLOPE_CACHE", "off")
    monkeypatch.setenv("SLOPE_NUM_THREADS", "2")
    (tmp_path / "script.py").write_text(SCRIPT)
    assert output(sys.executable, tmp_path / "script.py", timeout=200).split() == ["top", "2", "0"]

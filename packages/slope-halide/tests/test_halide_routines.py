"""Primitives that a C routine computes, in a plan and in an export."""

import ctypes
import importlib
import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest

import slope
from slope.errors import BackendError
from slope.extend import Primitive, Routine, Traits, apply
from slope.testing import assert_close

SOURCE = """
#include <stdint.h>
int scaled_and_summed(void *const *arrays, const int64_t *settings) {
    const float *x = arrays[0];
    float *scaled = arrays[1], *total = arrays[2];
    *total = 0;
    for (int64_t i = 0; i < settings[0]; i++) scaled[i] = x[i] * settings[1], *total += x[i];
    return *total < 0;
}
"""
numbers = itertools.count()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs cc")
    path = tmp_path_factory.mktemp("routine") / "library.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return ctypes.CDLL(path)


@pytest.fixture
def define(library):
    def define(native=True, source=SOURCE):
        def routine(x, *, factor):
            address = ctypes.cast(library.scaled_and_summed, ctypes.c_void_p).value * native
            found = Routine("scaled_and_summed", (x.shape[0], factor), address, source)
            return found if x.dtype is slope.float32 else None

        def decompose(x, *, factor):
            return [x * factor, slope.primitives.reduce_sum(x, axes=(0,))]

        primitive = Primitive(f"scaled_and_summed_{next(numbers)}", decompose)
        primitive.multiple, primitive.traits = True, Traits(routine=routine)

        def fn(xs):
            def step(carry, x):
                scaled, total = apply(primitive, x + 1, factor=3)
                return carry + total, scaled * 2

            return slope.scan(step, xs[0, 0], xs)

        return fn

    return define


def check(results, xs):
    assert_close(
        results, (slope.tensor(xs[0, 0] + (xs + 1).sum()), slope.tensor((xs + 1) * 6)), 0, 0
    )


XS = np.arange(35, dtype=np.float32).reshape(5, 7)


@pytest.mark.parametrize(
    ("native", "caller"), [(True, "scaled_and_summed:"), (False, "from Python:")]
)
def test_a_routine_runs_within_a_loop(define, native, caller):
    compiled = slope.jit(define(native), "halide")
    check(compiled(XS), XS)
    assert caller in compiled.lower(XS).code


def test_operands_that_it_does_not_take_get_the_decomposition(define):
    compiled, xs = slope.jit(define(), "halide"), slope.tensor(XS, slope.float64)
    assert "scaled_and_summed" not in compiled.lower(xs).code
    assert compiled(xs)[0].item() == (XS + 1).sum()


def test_a_failure_names_the_routine(define):
    compiled = slope.jit(define(), "halide")
    with pytest.raises(BackendError, match=r"routine scaled_and_summed of .* with the code 1"):
        compiled(-XS)
    check(compiled(XS), XS)


def test_an_export_has_the_source_compiled_in(define, tmp_path, monkeypatch):
    slope.jit(define(), "halide").export(tmp_path / "with_routine", XS)
    monkeypatch.syspath_prepend(tmp_path)
    check(tuple(map(slope.tensor, importlib.import_module("with_routine").run(XS))), XS)
    with pytest.raises(BackendError, match="give it a routine that has a `source`"):
        slope.jit(define(source=""), "halide").export(tmp_path / "without", XS)


def test_finding_the_backends_loads_no_compiler():
    code = "import sys, slope.backend; slope.backend.get_backend(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "slope_halide._backend" in loaded and not {"llvmlite", "halide"} & set(loaded)

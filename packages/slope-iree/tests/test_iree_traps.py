"""Inputs on which IREE, used naively, crashes, fails to compile or gives a wrong number."""

import re
import subprocess
import sys

import numpy as np
import pytest

import slope
from slope.errors import BackendError
from slope.testing import assert_close
from slope_iree import _backend, _compiler
from slope_iree._targets import HOST


def jit(fn, **options):
    return slope.jit(fn, backend="iree", **options)


@pytest.mark.usefixtures("either_path")
def test_a_scatter_never_writes_to_an_input_or_a_view_of_one():
    def writes(a, b, c, d, e, i):
        def fill(carry, row):
            return carry.at[row].set(7.0), None

        return (
            a.at[i].set(7.0),
            b.reshape(-1).at[i].add(7.0),
            c[1:].at[i].set(7.0),
            slope.scan(fill, d, slope.arange(2))[0],
            slope.scan(lambda _, row: (0, row.at[i].add(7.0)), 0, e[None])[1],
        )

    inputs, i = [slope.tensor(np.zeros((3, 4), np.float32)) for _ in range(5)], slope.tensor([1])
    actual = jit(writes)(*inputs, i)
    assert not any(x.numpy().any() for x in inputs)
    assert_close(actual, writes(*inputs, i), 0, 0)


@pytest.mark.usefixtures("either_path")
def test_values_that_iree_gets_wrong():
    x = np.array([1e4, 1e8, 3e38, -0.0], np.float32)
    bases, powers = np.float32([-2, 0, -8, np.nan]), np.float32([3, 0, 0.5, 0])
    ties = np.float32([[[1, 3, 3, 2, 3]]])

    def compute(x, bases, powers, tenths, ties, empty):
        return {
            "sin": x.sin(),
            "cos": x.cos(),
            "float64": slope.stack([x.double().sin(), (x.double() / 1e4).tanh()]),
            "atan2": slope.atan2(x * 0, x * 0)[0],
            "pow": bases**powers,
            "long sum": tenths.sum(),
            "empty product": empty @ empty.T,
            "cast": (bases * 1e30).int(),
            "bfloat16": (bases[:1] + 1e-3).to(slope.bfloat16).float(),
            "far index": slope.take(x, slope.tensor([2**50, -(2**50)]), mode="clip"),
            "stepped": x[::-2] + 1,
            "column": ties.mT.expand(1, 5, 2)[..., 0][:, slope.tensor([4, 0])],
            "overlapping pool": slope.grad(lambda t: slope.max_pool(t, 3, 1).sum())(ties),
            "top": tenths.at[123].set(1.0)[:50_000].topk(2).indices,
        }

    wide = x.astype(np.float64)
    tenths, empty = np.full(4_000_000, 0.1, np.float32), np.zeros((2, 0), np.float32)
    expected = {
        "sin": np.sin(wide).astype(np.float32),
        "cos": np.cos(wide).astype(np.float32),
        "float64": np.stack([np.sin(wide), np.tanh(wide / 1e4)]),
        "atan2": np.float32(0),
        "pow": np.float32([-8, 1, np.nan, 1]),
        "long sum": np.float32(400_000),
        "empty product": np.zeros((2, 2), np.float32),
        "cast": np.int32([-(2**31), 0, -(2**31), 0]),
        "bfloat16": np.float32([-2]),
        "far index": x[[3, 0]],
        "stepped": x[::-2] + 1,
        "column": np.float32([[3, 1]]),
        "overlapping pool": np.float32([[[0, 2, 1, 0, 0]]]),
        "top": np.array([123, 0]),
    }
    assert_close(jit(compute)(x, bases, powers, tenths, ties, empty), expected, 2e-5, 0)


@pytest.mark.usefixtures("either_path")
def test_results_that_only_iree_finds_equal_and_pads_that_it_would_merge():
    def compute(x, y, z):
        pairs = [
            x // y,
            x % y,
            x.div(y, rounding_mode="trunc"),
            x.fmod(y),
            x > y,
            (x > y).to("int8"),
        ]
        return pairs, slope.value_and_grad(lambda z: z.cumprod(0).sum())(z)

    x, y = np.uint32([9, 200, 7]), np.uint32([4, 7, 0])
    pairs, (value, gradient) = jit(compute)(x, y, np.float64([4, 0, 5]))
    assert [part.tolist() for part in pairs] == [[2, 28, 0], [1, 4, 0]] * 2 + [[1, 1, 1]] * 2
    assert (value.item(), gradient.tolist()) == (4, [1, 24, 0])


def test_arrays_at_any_alignment_and_results_that_outlive_everything():
    script = """
import numpy as np, slope
slope.jit(lambda x: x + 1, backend="iree")(slope.zeros(0))
big = slope.tensor(np.arange(100_001, dtype=np.float32))
double = slope.jit(lambda x: x * 2, backend="iree")
results = [double(x) for x in (big[:-1], big[1:])]
views = [result.numpy() for result in results]
del double, results
print(views[0][-1], views[1][-1])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "199998.0 200000.0\n", "")


@pytest.mark.usefixtures("iree_schedules")
def test_a_program_that_iree_cannot_fuse_is_compiled_unfused_with_a_warning(monkeypatch):
    sources = []

    def fails_once(source, target):
        sources.append(source)
        if len(sources) == 1:
            raise BackendError("no")
        return _compiler.compile_module(source, target)

    def fn(x):
        return (x.T @ x).softmax(0)[slope.tensor([1, 0])].flip(1), x.at[0].add(1.0) > 0

    monkeypatch.setattr(_backend, "compile_module", fails_once)
    x = slope.randn(3, 4)
    with pytest.warns(RuntimeWarning, match="fusion was switched off"):
        assert_close(jit(fn)(x), fn(x))
    assert sources[1].count("flow.dispatch.region") > sources[0].count("flow.dispatch.region")


def test_what_cannot_be_compiled_is_an_error():
    with pytest.raises(MemoryError, match="not enough memory"):
        jit(lambda x: (x * slope.arange(2**47)[:, None]).cumsum(1).flip(0)[5])(slope.ones(2))
    with pytest.raises(BackendError, match=r"(?s)IREE could not compile.*error"):
        _compiler.compile_module("this is not MLIR")


def test_a_kernel_that_overwrites_an_input_depends_on_its_other_readers():
    # Left to itself, IREE ran the reader of Adam's count after the write in some large programs.
    code = jit(lambda x: (x.amax(), x + 1), donate_argnums=0).lower(slope.ones(3)).code
    launches = re.findall(r"(%\d+) = flow.dispatch \S+?\((.*?)\) .*-> \((.*)\)", code)
    (largest, x, _), (_, operands, result) = launches
    assert (operands, result) == (f"{x}, {largest}", x)


def test_a_dynamic_size_of_an_empty_argument():
    both = jit(lambda x, y: x.sum(1) + y, dynamic_dims={"x": {0: "rows"}, "y": {0: "rows"}})
    assert both(slope.zeros(2, 0), slope.ones(2)).tolist() == [1, 1]
    with pytest.warns(RuntimeWarning, match=r"(?s)compiled for each.*the dynamic size 'rows'"):
        alone = jit(lambda x: x.sum(1), dynamic_dims={"x": {0: "rows"}})
        assert [alone(slope.zeros(n, 0)).tolist() for n in (1, 2)] == [[0], [0, 0]]


def test_no_jump_passes_integers_of_two_widths():
    # IREE's register allocator does not see that the two kinds share registers.
    def fn(i, x, xs):
        y = slope.cond(i < 3, lambda: x.flip(0), lambda: x)

        def step(i, row):
            return i + 1, slope.cond(i < 3, lambda: row.flip(0), lambda: y)

        return slope.scan(step, i, xs)

    code = jit(fn).lower(slope.tensor(0), slope.ones(70_000), slope.ones(5, 70_000)).code
    machine = _compiler._run(code.encode(), HOST, "--compile-to=vm").decode()
    (main,) = (text for text in machine.split("vm.func ") if "@main(" in text.split("\n")[0])
    blocks = re.findall(r"^ *\^bb\d+\((.*)\):", main, re.M)
    widths = [set(re.findall(r": (i\d+)", arguments)) for arguments in blocks]
    assert {"i32", "i64"} not in widths
    assert {"i64"} in widths  # the scan's counter

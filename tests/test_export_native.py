"""Compiled exports outside Python, and on other processors."""

import platform
import sys
from pathlib import Path

import numpy as np
import pytest
from exporting import built, command, imported, iree_run_module, needs, output
from numpy.testing import assert_allclose, assert_array_equal

import slope
from slope.errors import BackendError

RNG = np.random.default_rng(0)
WEIGHT, X = RNG.standard_normal((16, 24), np.float32), RNG.standard_normal((2, 16), np.float32)
AT = np.int32([3, 20])
WANTED = np.tanh(X @ WEIGHT)[:, AT]

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates x86-64's models")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's tools")


def export(backend, folder, target=None):
    weight = slope.tensor(WEIGHT)
    fn = slope.jit(lambda x, at: (x @ weight).tanh()[:, at], backend)
    np.save(folder.parent / "x.npy", X)
    return fn.export(folder, X, AT, target=target, output_names="y")


def predicted(folder, *launcher):
    """What the C program prints."""
    text = output(*launcher, folder / "weights.safetensors", folder.parent / "x.npy", "3,20")
    assert text.startswith("y: ")
    return np.float32(text.split()[1:]).reshape(2, 2)


def run_module(folder, *launcher):
    inputs = f"--input=@{folder.parent}/x.npy", "--input=2xi32=3 20"
    outputs = f"--output=@{folder.parent}/y.npy", "--output=-", "--output=-"
    return command(*launcher, *iree_run_module(folder, *inputs, *outputs))


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    root = tmp_path_factory.mktemp("native")
    folder = export("halide", root / "my model")
    return folder, built(folder, root / "predict")


@needs("halide")
def test_the_c_program(native):
    assert_allclose(predicted(*native), WANTED, 1e-5)


@needs("halide")
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "at: int32 of shape (2,)"),
        (["my model/weights.safetensors", "x.npy", "3,24"], "index 24 is out of range"),
        (["my model/weights.safetensors", "x.npy", "3"], "at must be int32 of shape (2,)"),
        (["my model/weights.safetensors", "x.npy", "3,4,5"], "at must be"),
        (["my model/weights.safetensors", "x.npy", "3,2147483648"], "at must be"),
        (["my model/weights.safetensors", "x.npy", "3,1.5"], "at must be"),
        (["my model/weights.safetensors", "x.npy", "x.npy"], "at must be"),
        (["my model/weights.safetensors", "y.npy", "3,4"], "cannot read y.npy"),
        (["my model", "x.npy", "3,4"], "cannot read my model"),
        (["x.npy", "x.npy", "3,4"], "this export's weights.safetensors"),
    ],
)
def test_the_c_program_refuses_bad_input(native, args, message):
    done = command(native[1], *args, cwd=native[0].parent)
    assert done.returncode in (1, 2) and message in done.stderr and not done.stdout


@needs("halide")
def test_the_c_program_reads_and_prints_every_dtype(tmp_path):
    given = {
        "bool": "1,0",
        "int8": "-128,127",
        "uint16": "0,65535",
        "int64": "-9223372036854775808,7",
        "uint64": "18446744073709551615,1",
        "float32": "-inf,0.100000001",
        "float64": "1.0000000000000001e+300,nan",
    }
    halves = np.float16([-65504, 6e-8, 0.5, np.inf])
    np.save(tmp_path / "halves.npy", halves)
    examples = [np.zeros(2, name) for name in given]
    folder = slope.jit(lambda *xs: xs, "halide").export(tmp_path / "2", *examples, halves)
    program, weights = built(folder, tmp_path / "echo"), folder / "weights.safetensors"
    lines = output(program, weights, *given.values(), tmp_path / "halves.npy").splitlines()
    printed = [line.split()[1:] for line in lines]
    assert printed[:-1] == [text.split(",") for text in given.values()]
    assert_array_equal(np.float16(printed[-1]), halves)


@needs("halide")
def test_two_exports_in_one_program(native, tmp_path):
    slope.jit(lambda: slope.arange(3) * 2, "halide").export(tmp_path / "second")
    (tmp_path / "first").symlink_to(native[0])
    (tmp_path / "both.c").write_text("""
        #include <stdio.h>
        #include "first/model.h"
        #include "second/model.h"
        int main(void) {
            static int64_t weights[64], y[3];
            size_t size = fread(weights, 1, sizeof weights, stdin);
            second_inputs in = {NULL};
            second_outputs out = {.out_output = y}, missing = {NULL};
            char error[8];
            printf("%d ", my_model_run(weights, size, NULL, NULL, error, sizeof error));
            printf("%s|%d ", error, second_run(weights, size, &in, &missing, NULL, 0));
            printf("%d ", second_run(weights, size, &in, &out, NULL, 0));
            printf("%d", (int)y[2]);
        }
    """)
    output("cc", "both.c", "first/libmodel.a", "second/libmodel.a", "-pthread", "-lm", cwd=tmp_path)
    with (tmp_path / "second" / "weights.safetensors").open("rb") as weights:
        assert output(tmp_path / "a.out", stdin=weights) == "-2 the wei|-3 0 4"


@needs("halide")
def test_sorting_in_c(tmp_path):
    special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 1e-7, 2.5]
    rows = [RNG.choice(special, (3, 50)).astype(name) for name in ("f2", "f4", "f8")]
    rows += [RNG.integers(-128, 128, (3, 50)).astype(name) for name in ("i1", "u1", "i8", "u8")]
    rows += [RNG.random((3, 50)) < 0.5]

    def orders(*xs):
        return [(x.argsort(), x.argsort(descending=True), x.topk(4).indices) for x in xs]

    got = imported(slope.jit(orders, "halide").export(tmp_path / "sort", *rows)).run(*rows)
    for x, (up, down, best) in zip(rows, got, strict=True):
        assert_array_equal(up, np.argsort(x, stable=True))
        assert_array_equal(down, 49 - np.argsort(x[:, ::-1], stable=True)[:, ::-1])
        assert_array_equal(best, down[:, :4])


@needs("halide")
def test_halide_without_a_linker(tmp_path, monkeypatch):
    fn = slope.jit(slope.neg, "halide")
    monkeypatch.setenv("CC", "false")
    with pytest.raises(BackendError, match=r"false failed.*a linker"):
        fn.export(tmp_path / "model", X)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BackendError, match="needs the system's C compiler and linker"):
        fn.export(tmp_path / "model", X)
    assert list(tmp_path.iterdir()) == []


@needs("iree")
def test_iree_run_module(tmp_path):
    done = run_module(export("iree", tmp_path / "model"))
    assert done.returncode == 0, done.stderr
    assert_allclose(np.load(tmp_path / "y.npy"), WANTED, 1e-5)


@needs("iree")
def test_iree_run_module_checks_dynamic_sizes(tmp_path):
    fn = slope.jit(lambda x, y: x + y, "iree", dynamic_dims={"x": {0: "n"}, "y": {0: "n"}})
    folder = fn.export(tmp_path / "model", X[0], X[0])

    def added(*sizes):
        return command(*iree_run_module(folder, *(f"--input={n}xf32={'1 ' * n}" for n in sizes)))

    assert "3xf32=2 2 2" in added(3, 3).stdout
    assert "size 0 of input 1 must be that of input 0" in added(3, 2).stderr
    assert "size 0 of input 0 must be at least 1" in added(0, 0).stderr


@needs("iree")
def test_iree_in_a_new_process_under_an_mpi_launcher(tmp_path, monkeypatch):
    export("iree", tmp_path / "model")
    slope.jit(lambda x: x, "iree").export(tmp_path / "no_kernel", X)
    monkeypatch.setenv("PMI_SIZE", "2")
    for name in "model", "no_kernel":
        output(sys.executable, "-c", f"import {name}", cwd=tmp_path)


@needs("iree")
@pytest.mark.parametrize("target", ["x86-64", "aarch64", "cuda", "vulkan", "metal"])
def test_iree_targets_run_or_say_what_is_missing(tmp_path, target):
    folder = export("iree", tmp_path / "model", target)
    format_of = {"x86-64": "x86_64", "aarch64": "arm_64", "cuda": "nvptx", "vulkan": "spirv"}
    assert format_of.get(target, "msl").encode() in (folder / "module.vmfb").read_bytes()
    if target in (*slope.devices(), platform.machine().replace("_", "-")):
        package = imported(folder)
        assert package.manifest["target"] == target
        assert_allclose(package.run(X, AT), WANTED, 1e-5)
        with pytest.raises(IndexError, match="index 24"):
            package.run(X, [3, 24])
    else:
        with pytest.raises(ImportError, match=f"(compiled for|needs a) {target}"):
            imported(folder)


@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize("name", [pytest.param(x, marks=needs(x)) for x in ("halide", "iree")])
def test_an_older_cpu(tmp_path, name):
    def launched(folder, cpu):
        emulator = "qemu-x86_64", "-cpu", cpu
        if name == "iree":
            return run_module(folder, *emulator)
        program = built(folder, tmp_path / "predict")
        return command(
            *emulator, program, folder / "weights.safetensors", tmp_path / "x.npy", "3,4"
        )

    folder = export(name, tmp_path / "model")
    done = launched(folder, "qemu64")
    assert done.returncode > 0 and "this CPU lacks" in done.stderr
    assert launched(export(name, tmp_path / "model", "x86-64"), "qemu64").returncode == 0


@on_x86
@needs("qemu-x86_64")
@pytest.mark.sweep
@pytest.mark.parametrize("name", [pytest.param(x, marks=needs(x)) for x in ("halide", "iree")])
def test_importing_on_an_older_cpu(tmp_path, name):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU is no newer than the emulated one")
    export(name, tmp_path / "model")
    python = "qemu-x86_64", "-cpu", "Nehalem", sys.executable  # the least that NumPy runs on
    error = command(*python, "-c", "import model", cwd=tmp_path).stderr.splitlines()[-1]
    assert error.startswith("ImportError") and "this CPU lacks avx" in error


@on_x86
@needs("halide", "qemu-x86_64")
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "enough", "short", "missing"),
    [
        ("x86-64-v2", "Nehalem", "Penryn", "sse4.2"),
        ("x86-64-v3", "Haswell", "IvyBridge", "avx2"),
        ("x86-64-v3", "Haswell", "Haswell,-bmi2", "bmi2"),
        ("x86-64-v4", None, "Haswell", "avx512f"),  # which QEMU cannot emulate
    ],
)
def test_each_level_of_x86(tmp_path, target, enough, short, missing):
    folder = export("halide", tmp_path / "model", target)
    program = built(folder, tmp_path / "predict")
    with pytest.raises(AssertionError, match=f"this CPU lacks {missing},"):
        predicted(folder, "qemu-x86_64", "-cpu", short, program)
    if enough:
        assert_allclose(predicted(folder, "qemu-x86_64", "-cpu", enough, program), WANTED, 1e-5)


@on_x86
@needs("halide", "qemu-aarch64", "aarch64-linux-gnu-gcc")
@pytest.mark.sweep
def test_halide_for_aarch64(tmp_path):
    folder = export("halide", tmp_path / "model", "aarch64")
    program = built(folder, tmp_path / "predict", "-static", compiler="aarch64-linux-gnu-gcc")
    assert_allclose(predicted(folder, "qemu-aarch64", program), WANTED, 1e-5)
    with pytest.raises(ImportError, match="compiled for aarch64 linux, but this is x86_64"):
        imported(folder)


@on_x86
@needs("halide")
@pytest.mark.parametrize(
    "target",
    [
        "host",
        pytest.param("x86-64", marks=pytest.mark.sweep),
        pytest.param(
            "aarch64", marks=[pytest.mark.sweep, needs("qemu-aarch64", "aarch64-linux-gnu-gcc")]
        ),
    ],
)
def test_kernels_that_share_a_function(tmp_path, target):
    def series(lib, x, at):
        y = sum(lib.sin(x * k) for k in range(10))[:, at]
        return sum(lib.sin(y * k / 8) for k in range(10))

    np.save(tmp_path / "x.npy", x := np.tile(X, 2))
    fn = slope.jit(lambda x, at: series(slope, x, at), "halide")
    folder = fn.export(tmp_path / "model", x, AT, target=target, output_names="y")
    if target == "aarch64":
        program = built(folder, tmp_path / "predict", "-static", compiler="aarch64-linux-gnu-gcc")
        found = predicted(folder, "qemu-aarch64", program)
    else:
        found = predicted(folder, built(folder, tmp_path / "predict"))
    assert_allclose(found, series(np, x, AT), 1e-4, 1e-4)

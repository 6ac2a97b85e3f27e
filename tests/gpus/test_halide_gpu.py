"""Halide's GPU schedules: compiled to PTX always, and run through CUDA or OpenCL if present.

OpenCL runs the same schedules and the same Python as CUDA, and PoCL provides it on any CPU.
"""

import re
import shutil
import subprocess
import textwrap

import halide as hl
import numpy as np
import pytest

import slope
from slope import testing
from slope.backend import get_backend
from slope.errors import BackendError, DeviceError
from slope.extend import Elementwise, apply
from slope_halide._cuda import schedules
from slope_halide._cuda.backend import CUDA, CudaBackend

OPENCL = "host-opencl-cl_doubles"
REAL_DTYPES = {x for x in vars(slope).values() if isinstance(x, slope.DType) and x.kind != "c"}


@pytest.fixture(params=["cuda", "opencl"])
def gpu(request, absent):
    """A backend that runs everything on the device, wherever its operands are."""
    if request.param == "opencl":
        if not hl.host_supports_target_device(hl.Target(OPENCL)):
            absent("opencl")
        return CudaBackend(OPENCL)
    if "cuda" not in slope.devices():
        absent("cuda")
    return get_backend("halide").on("cuda")


def assembled(code, folder):
    """The PTX of each kernel in a listing, which NVIDIA's assembler must accept if it is here."""
    target, path = hl.Target(f"{CUDA}-no_runtime"), folder / "kernel.ptx"
    for source in re.split(r"\nkernel\d+:\n", code)[1:]:
        pipeline, arguments = schedules.pipeline(textwrap.dedent(source))
        module = pipeline.compile_to_module(arguments, "kernel", target)
        module.compile({hl.OutputFileType.device_code: str(path)})
        if shutil.which("ptxas"):
            subprocess.run(["ptxas", "--gpu-name=sm_80", path, "-o", folder / "cubin"], check=True)
        yield path.read_text()


def test_train_steps_compile(training, tmp_path):
    kernels = list(assembled(training.code(get_backend("halide").on("cuda")), tmp_path))
    assert kernels
    for ptx in kernels:
        assert ".entry" in ptx
        assert ".local" not in ptx  # every accumulator is in a register


def test_ptx_rounds_every_product_and_keeps_subnormals(tmp_path):
    def fn(x, y):
        return x * y + 1, x / 4 - y, x.floor(), x.ceil(), x.double() * y.double() + 1

    x = slope.ones(8)
    code = slope.jit(fn, get_backend("halide").on("cuda")).lower(x, x).code
    ptx = "".join(assembled(code, tmp_path))
    assert "fma" not in ptx and "ftz" not in ptx
    # The driver would fuse a product that an addition reads.
    products = re.findall(r"mul\.f\d\d\s+(%\w+)", ptx)
    assert len(products) >= 2
    for product in products:
        assert not re.search(rf"(add|sub)\.f\d\d\s+%\w+,.*{product}\b", ptx)


def test_one_value_is_rounded_in_one_way(gpu):
    x = np.float32([[1e9, 2e9], [1e9, 2e9]])
    assert slope.jit(lambda x: (x * 1.7).softmax(1), gpu)(x).tolist() == [[0, 1], [0, 1]]


def test_totals_that_a_flag_on_the_device_chooses(gpu):
    """The host's copy of the flag is stale, and often holds that of the call before."""

    def fn(x, y):
        flag, wide = x.sum() > 0, y.repeat(1, 50)
        totals = y.sum(0), wide.amax(1), y @ y.T, (y > 4).any(0), y.long().sum(1), y.double().sum(1)
        return [slope.where(flag, t, slope.zeros_like(t)) for t in totals], y[flag.long()], flag

    compiled = slope.jit(fn, gpu)
    for n, sign in enumerate([1, -1, 1, 1, -1, -1, 1]):
        x, y = slope.ones(2) * sign, slope.arange(12.0).reshape(4, 3) + n
        testing.assert_close(compiled(x, y), fn(x, y))


def test_floor_and_ceil(gpu):
    x = np.float32([0, 1e-40, 0.3, 0.5, 0.7, 1, 1.5, 2.5, 2**23 - 0.5, 1e30, np.inf])
    x = np.concatenate([x, -x])
    got = slope.jit(lambda x: slope.stack([x.floor(), x.ceil()]), gpu)(x)
    assert got.numpy().tobytes() == np.stack([np.floor(x), np.ceil(x)]).tobytes()


@pytest.mark.sweep
def test_train_steps_run(training, gpu):
    training.check(gpu, "cpu")


def test_each_schedule(gpu):
    def fn(x, y, at):
        rows = y[0].at[at].add(y[1, :4])
        return (x @ y).relu(), y.sum(2), y.amax(1), slope.cat([x.cumsum(1), x]), rows

    random = np.random.default_rng(0)
    x, y, at = random.normal(size=(2, 70, 19)), random.normal(size=(2, 19, 131)), [3, 0, 3, 3]
    rows = y[0].copy()
    np.add.at(rows, at, y[1, :4])
    wanted = np.maximum(x @ y, 0), y.sum(2), y.max(1), np.concatenate([x.cumsum(1), x]), rows
    testing.assert_close(slope.jit(fn, gpu)(x, y, np.array(at)), wanted)


def cases():
    yield "calls", "float32"
    for group in sorted(set(testing.GROUPS) - {"calls"}):
        for name in sorted(map(str, REAL_DTYPES)):
            yield pytest.param(group, name, marks=pytest.mark.sweep)


@pytest.mark.parametrize(("group", "dtype"), list(cases()))
def test_conformance(gpu, group, dtype, request):
    # Halide's OpenCL source, unlike its PTX, has no float16, rounds float64 constants to float32,
    # and does not guard an unsigned division by zero. So arithmetic is checked in float32.
    names = {"casts": "", "elementwise": "float32 bool"}.get(group, "float32 bool int8 uint64")
    if request.node.callspec.params["gpu"] == "opencl" and dtype not in names.split():
        pytest.skip("OpenCL cannot check this dtype")
    testing.check_conformance(gpu, group, [getattr(slope, dtype)])


@pytest.mark.sweep
@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_programs(gpu, first):
    testing.check_random_programs(gpu, range(first, first + 10), together=1)


@pytest.mark.parametrize(("rows", "columns"), [(3, 3), (2, 5)])
def test_a_product_that_is_smaller_than_a_threads_square(gpu, rows, columns):
    a, b = np.arange(rows * 3.0).reshape(rows, 3), np.arange(columns * 3.0).reshape(3, columns)
    assert slope.jit(slope.matmul, gpu)(a, b).tolist() == (a @ b).tolist()


def test_a_users_lowering_is_for_the_cpu():
    double = Elementwise("double_on_the_cpu", "f", lambda t, *_: t * 2)
    double.lowerings["halide"] = lambda operands, shapes: None
    fn = slope.jit(lambda x: apply(double, x), CudaBackend())
    with pytest.raises(DeviceError, match="runs only on the CPU"):
        fn(slope.ones(2))


def test_an_array_too_large_for_32_bit_positions_is_refused():
    lowered = slope.jit(slope.neg, CudaBackend()).lower(slope.TensorSpec((2**29,), slope.float32))
    with pytest.raises(BackendError, match="less than 2 GiB"):
        assert lowered.code

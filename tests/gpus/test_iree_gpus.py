"""IREE's GPU targets: compiled always, and run on whichever devices this machine has."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exporting import imported

import slope
from slope import nn, optim, testing
from slope.backend import get_backend
from slope.errors import DeviceError, DonatedError, DTypeError
from slope_iree import IreeBackend
from slope_iree._compiler import compile_module
from slope_iree._gpu import stages
from slope_iree._targets import REAL_DTYPES
from slope_numpy import NumpyBackend

KINDS = "cuda", "vulkan", "metal"
# What a module for each target must hold: PTX, SPIR-V, and Metal source.
SIGNS = {"cuda": b".target sm_60", "vulkan": b"\x03\x02\x23\x07", "metal": b"<metal_stdlib>"}


@pytest.fixture(params=KINDS)
def device(request, absent):
    if request.param not in slope.devices():
        absent(request.param)
    return request.param


@pytest.fixture
def on_device(device):
    """A backend that runs everything on the device, wherever its operands are."""
    return get_backend("iree").on(device)


@pytest.mark.parametrize("kind", KINDS)
def test_train_steps_compile(training, kind):
    backend = get_backend("iree").on(kind)
    assert SIGNS[kind] in compile_module(training.code(backend), backend.target)


def test_train_steps_run(training, device):
    training.check("iree", device)


def cases():
    yield "calls", "float32"
    for group in sorted(set(testing.GROUPS) - {"calls"}):
        for name in sorted(map(str, REAL_DTYPES)):
            always = (group, name) == ("control", "uint8")
            yield pytest.param(group, name, marks=[] if always else pytest.mark.sweep)


@pytest.mark.parametrize(("group", "dtype"), list(cases()))
def test_conformance(on_device, group, dtype):
    if on_device.target.dtypes != REAL_DTYPES and (group == "casts" or "64" in dtype):
        pytest.skip("these cases need every dtype")
    testing.check_conformance(on_device, group, [getattr(slope, dtype)])


@pytest.mark.sweep
@pytest.mark.parametrize("first", range(0, 30, 5))
def test_random_programs(on_device, first):
    largest = 400_000 if on_device.target.driver == "cuda" else 400  # Vulkan may be in software
    testing.check_random_programs(on_device, range(first, first + 5), together=1, largest=largest)


def test_a_reduction_does_not_race_with_what_broadcasts_it(device):
    x = np.random.default_rng(0).integers(99, size=(3, 5, 37))
    got = slope.jit(lambda x: x.argmin(0), "iree")(slope.tensor(x, device=device))
    assert got.tolist() == x.argmin(0).tolist()


def test_a_product_does_not_race_with_the_cast_of_its_operand(device):
    def fn(x, w):
        return slope.nn.functional.conv2d(x, w, padding=1)

    random = np.random.default_rng(0)
    x, w = (slope.tensor(random.integers(3, size=(2, 3, n, n)), slope.bfloat16) for n in (9, 3))
    assert slope.jit(fn, "iree")(x.to(device), w.to(device)).tolist() == fn(x, w).tolist()


def test_the_driver_does_not_rearrange_arithmetic(device):
    x = slope.tensor([1e-3, -2.0, np.inf], device=device)
    got = slope.jit(lambda x: slope.stack([x + 1e8 - 1e8, x - x, x * 0]), "iree")(x)
    np.testing.assert_array_equal(got, [[0, 0, np.inf], [0, 0, np.nan], [0, 0, np.nan]])


def test_long_reductions_and_products(device):
    x = np.random.default_rng(0).integers(9, size=(70_001, 2)).astype(np.float32)
    x[-1, 0] = 9
    largest, square = slope.jit(lambda x: (x.max(), x.T @ x), "iree")(slope.tensor(x).to(device))
    assert (largest.item(), square.tolist()) == (9, (x.T @ x).tolist())


@pytest.mark.sweep
def test_a_large_scatter(device):
    random, sums = np.random.default_rng(0), np.zeros((100, 128), np.int64)
    updates, at = random.integers(9, size=(1024, 128)), random.integers(100, size=1024)
    fn = slope.jit(lambda x, at, updates: x.at[at].add(updates), "iree")
    got = fn(slope.tensor(sums, device=device), at, updates)
    np.add.at(sums, at, updates)
    assert got.tolist() == sums.tolist()


@pytest.mark.parametrize("mode", ["set", "add", "multiply", "min", "max"])
def test_a_scatter_by_sorting(mode, monkeypatch):
    """On the CPU, so that it needs neither a device nor IREE's compiler."""

    class Sorting(NumpyBackend):
        def rewrite(self, primitive, args, params):
            return stages.scatters(primitive, args, params)

    def fn(x, at, updates):
        return getattr(x.at[at], mode)(updates)

    monkeypatch.setattr(stages, "_UPDATES", 0)
    random, jitted = np.random.default_rng(0), slope.jit(fn, Sorting())
    for count in (1, 2, 8, 9, 40):
        sizes = (9, 3), count, (count, 3)
        arguments = [slope.tensor(random.integers(-9, 9, size)) for size in sizes]
        assert "scatter" not in jitted.lower(*arguments).code
        testing.assert_close(jitted(*arguments), fn(*arguments))


def test_a_sort_of_one_and_a_negated_sum_compile_for_cuda():
    backend = get_backend("iree").on("cuda")
    code = slope.jit(lambda x: (x.sort(), (-x).sum()), backend).lower(slope.ones(1024, 1)).code
    assert compile_module(code, backend.target)


def test_ptx_rounds_every_result_correctly():
    backend = get_backend("iree").on("cuda")
    fn = slope.jit(lambda x: (x.sqrt() * x + 1, 1 / (x + 1).sqrt()), backend)
    module = compile_module(fn.lower(slope.ones(8)).code, backend.target)
    # With `.rn`, the driver may not fuse them either.
    assert all(op in module for op in (b"sqrt.rn.f32", b"mul.rn.f32", b"add.rn.f32"))
    assert not any(op in module for op in (b".approx", b"fma.", b".ftz"))


def test_an_export_keeps_a_dynamic_dim(device, tmp_path):
    model = nn.Sequential(nn.Linear(5, 4), nn.LayerNorm(4))

    def fn(x):
        return model(x).softmax(1), x.sum(0), slope.stack([x * 100, x], 1)

    compiled = slope.jit(fn, "iree", dynamic_dims={"x": {0: "batch"}})
    run = imported(compiled.export(tmp_path / "model", slope.ones(6, 5), target=device)).run
    for batch in 1, 300:
        x = slope.randn(batch, 5)
        testing.assert_close(run(x.numpy()), fn(x), rtol=1e-4, atol=1e-4)


def twice(x):
    return x * 2


def test_results_stay_on_the_device(device, monkeypatch):
    from slope_iree import _engine

    copies, copy = [], _engine.copy
    monkeypatch.setattr(_engine, "copy", lambda *args: copies.append(copy(*args)))
    x, fn = slope.ones(5, device=device), slope.jit(twice, "iree", donate_argnums=0)
    for _ in range(4):
        x = fn(x)
    assert len(copies) == 1
    seen = x.numpy()
    assert (x.tolist(), len(copies)) == ([16.0] * 5, 2)
    assert (fn(x).tolist(), seen.tolist()) == ([32.0] * 5, [16.0] * 5)


def test_an_interrupted_call_does_not_leave_new_values_in_a_donated_tensor(device, monkeypatch):
    from slope_iree._gpu.module import Module

    def interrupted(*args, invoke=Module._invoke):
        invoke(*args)
        raise KeyboardInterrupt

    fn = slope.jit(twice, "iree", donate_argnums=0)
    x = fn(slope.ones(5, device=device))
    monkeypatch.setattr(Module, "_invoke", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fn(x)
    with pytest.raises(DonatedError):
        x.tolist()


def test_threads_share_a_function(device):
    fn = slope.jit(twice, "iree", donate_argnums=0)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: fn(slope.full((5,), n / 2, device=device)).tolist(), range(32))
        assert list(results) == [[n] * 5 for n in range(32)]


def test_too_little_memory_is_a_memory_error(device):
    from slope_iree._gpu.memory import Storage, open_gpu

    gpu = open_gpu(device, 0)
    with pytest.raises(MemoryError, match=f"not enough memory on '{device}'"), gpu.in_use():
        Storage(gpu, ((2**48,), slope.uint8))


def test_an_array_too_large_for_a_shaders_positions_is_refused():
    fn = slope.jit(slope.neg, get_backend("iree").on("vulkan"))
    with pytest.raises(DeviceError, match="less than 2 GiB"):
        assert fn.lower(slope.TensorSpec((2**29,), slope.float32)).code


def run_python(code, **environment):
    environment = {**os.environ, "SLOPE_BACKEND": "", **environment}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_automatic_choice_is_a_backend_with_the_device_even_under_mpi(device):
    code = f"import slope; y = slope.jit(slope.abs)(slope.ones(5, device='{device}'))\n"
    code += "print(y.device, type(y._value.storage).__module__, y.sum().item())"
    assert run_python(code, PMI_SIZE="2") == [device, "slope_iree._gpu.memory", "5.0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_gets_an_error_rather_than_a_hang(device):
    code = f"""
import os, signal, slope
fn, x = slope.jit(lambda x: x * 2, "iree"), slope.ones(5, device={device!r})
fn(x)
if os.fork() == 0:
    signal.alarm(20)
    try:
        fn(x)
    except slope.errors.DeviceError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)
print(os.wait()[1], fn(x).sum().item())
"""
    assert run_python(code) == ["True", "0", "10.0"]


def test_ctrl_c_stops_a_loop(device):
    code = f"""
import signal, threading, slope
fn = slope.jit(lambda x, end: slope.while_loop(lambda y: y != end, lambda y: y + 1, x), "iree")
x = slope.zeros((), device={device!r})
fn(x, 3.0)
signal.alarm(60)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
try:
    fn(x, -1.0)
except KeyboardInterrupt:
    print(fn(x, 5.0).item())
"""
    assert run_python(code) == ["5.0"]


def test_a_backend_that_was_named_does_not_give_way(device):
    with slope.use_backend("numpy"), pytest.raises(DeviceError, match="choose the iree backend"):
        slope.jit(twice)(slope.ones(5, device=device))


def test_a_missing_device_says_why():
    missing = next(kind for kind in ("metal", "cuda") if kind not in slope.devices())
    with pytest.raises(DeviceError, match=f"no device '{missing}' .iree: .*driver"):
        slope.ones(2).to(missing)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_the_cpus_workers_follow_slope_num_threads():
    code = "import os; from slope_iree._buffers import config; config('local-sync')\n"
    code += "count = lambda: len(os.listdir('/proc/self/task'))\n"
    code += "before = count(); config('local-task'); print(count() - before)"
    one, five = (int(run_python(code, SLOPE_NUM_THREADS=n)[0]) for n in "15")
    assert five - one == 4


def test_float64_is_refused_where_there_is_none():
    fn = slope.jit(lambda x: x.double().sum(), get_backend("iree").on("metal"))
    with pytest.raises(DTypeError, match=r"cast at .*test_iree_gpus.*metal device has no float64"):
        fn(slope.ones(2))


def test_float64_scalars_stay_on_the_host_where_there_is_no_float64(on_device):
    backend = IreeBackend(on_device.target._replace(dtypes=REAL_DTYPES - {slope.float64}))

    def fn(scale, x, steps, unused):
        rate = optim.cosine_decay(0.1, 10)(steps)
        return scale / 3, x * (scale * 1e-60 * 1e60) * rate.float(), rate, steps + 1

    def arguments():
        return 0.5, slope.arange(3.0), slope.tensor(4), 1.0

    jitted = slope.jit(fn, backend, donate_argnums=(1, 2))
    assert "f64" not in jitted.lower(*arguments()).code
    got, wanted = jitted(*arguments()), fn(*arguments())
    assert got[0].item() == 0.5 / 3
    testing.assert_close(got[1:], wanted[1:])

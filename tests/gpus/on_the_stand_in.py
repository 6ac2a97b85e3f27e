"""Tests that need the stand-in for NVIDIA's driver. test_cuda.py runs them in a new process.

Its kernels do nothing, so these look at what the runtimes ask of it, and at copies.
"""

import ctypes
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_stand_in import break_the_device, counting, current_device, driver
from exporting import command, imported

import slope
from slope import nn, optim
from slope.errors import DeviceError

BACKENDS = pytest.mark.parametrize("name", ["iree", "halide"])
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def _nothing_is_refused():
    with counting() as seen:
        yield
        gc.collect()
    assert seen.refused == 0


def on_a_new_thread(fn, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(fn, *args).result()


def scaled(x):
    return x * x.sum()


def test_the_stand_in_needs_a_context():
    driver.cuInit(0)
    with counting() as seen:
        status = on_a_new_thread(driver.cuMemAlloc_v2, ctypes.byref(ctypes.c_void_p()), 4)
    assert (status, seen.refused) == (201, 1)
    ctypes.c_long.in_dll(driver, "seen").value -= 1


@BACKENDS
def test_any_thread_may_call_and_read(name):
    fn, x = slope.jit(scaled, name), slope.tensor(X, device="cuda")
    fn(x)
    with counting() as seen:
        y = on_a_new_thread(fn, slope.tensor(X, device="cuda"))
        on_a_new_thread(y.tolist)
    assert (seen.uploads, seen.downloads) == (1, 1)
    assert seen.launches[0] > 0
    assert on_a_new_thread(x.tolist) == X.tolist()


def test_each_device_gets_its_own_buffers_and_kernels():
    fn = slope.jit(scaled, "iree")
    for device in "cuda", "cuda:1":
        fn(slope.tensor(X, device=device))
    held = []  # so that no buffer is reused
    for index in 0, 1, 0:
        with counting() as seen:
            held += [slope.tensor(X, device=f"cuda:{index}") for _ in range(4)]
            held += list(map(fn, held[-4:]))
        assert seen.allocations[index] > 0 and seen.launches[index] > 0
        assert seen.allocations[1 - index] == seen.launches[1 - index] == 0


def test_a_thread_keeps_the_context_that_another_library_gave_it():
    def work():
        context = ctypes.c_void_p()
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1)
        driver.cuCtxSetCurrent(context)
        slope.jit(scaled, "iree")(slope.tensor(X, device="cuda")).tolist()
        return current_device()

    assert on_a_new_thread(work) == 1
    assert current_device() is None  # on the thread that opened both devices


def test_any_thread_may_free():
    from slope_iree._gpu.memory import open_gpu

    gpu = open_gpu("cuda", 1)
    gc.collect()
    with counting(until=lambda seen: seen.modules <= 0) as seen:
        fn = slope.jit(lambda x: scaled(x), "iree")
        fn(slope.tensor(X, device="cuda:1"))
        with gpu.in_use():
            held = [fn, gpu.take(((1 << 20,), slope.uint8))]
        del fn
        on_a_new_thread(lambda: (held.clear(), gc.collect()))
    assert seen.modules <= 0
    assert seen.bytes_held[1] < 1 << 20


def test_a_buffer_that_was_in_a_cycle_can_be_reused():
    fn = slope.jit(scaled, "iree")
    for _ in range(2):
        cycle = [x := slope.tensor(X, device="cuda"), fn(x)]
        assert x.tolist() == X.tolist()
        cycle.append(cycle)
        del cycle, x
        gc.collect()


def test_downloads_go_to_cached_memory():
    with counting() as seen:
        slope.jit(scaled, "iree")(slope.tensor(X, device="cuda")).tolist()
    assert (seen.downloads, seen.uncached_downloads) == (1, 0)


@BACKENDS
def test_a_model_stays_on_the_device(name):
    @slope.jit(backend=name, donate_argnums=(0, 1))
    def step(model, opt, x):
        return opt(model, slope.grad(lambda model: model(x).square().sum())(model))

    model, x = nn.Linear(4, 2, device="cuda"), slope.tensor(X, device="cuda")
    state = step(model, optim.SGD(model, 0.1, momentum=0.9), x)
    with counting() as seen:
        step(*step(*state, x), x)
    assert (seen.uploads, seen.downloads) == (2, 0)  # the learning rate, which is a Python float
    assert seen.uploaded <= 2 * 16
    assert seen.launches[0] >= 4


@BACKENDS
def test_too_little_memory_is_a_memory_error(name):
    x = slope.ones(1, device="cuda")
    with pytest.raises(MemoryError, match="not enough memory"):
        slope.jit(lambda x: x + slope.arange(3 << 27, dtype=x.dtype), name)(x)
    assert slope.jit(scaled, name)(x).device == "cuda"


def in_a_child(fn):
    """Whether `fn` returns in a forked child."""
    if (child := os.fork()) == 0:
        try:
            signal.alarm(20)
            fn()
            gc.collect()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@BACKENDS
def test_a_forked_child_is_told_to_spawn(name):
    fn = slope.jit(scaled, name)
    held = [fn(slope.tensor(X, device="cuda"))]

    def child():
        for use in fn, slope.jit(slope.neg, name), slope.Tensor.tolist:
            with pytest.raises(DeviceError, match=r"forked.*'spawn'"):
                use(held[0])
        held.clear()

    assert in_a_child(child)
    fn(held[0]).tolist()


@BACKENDS
def test_ctrl_c_stops_a_loop(name):
    # The kernels do nothing, so the loop's flag stays as it is.
    endless = slope.jit(
        lambda go, x: slope.while_loop(lambda c: c[0], lambda c: (c[0], c[1] + 1), (go, x)),
        name,
    )
    x = slope.tensor(X, device="cuda")
    endless(slope.tensor(False), x)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with counting() as seen, pytest.raises(KeyboardInterrupt):
        endless(slope.tensor(True), x)
    assert seen.launches[0] > 1
    assert on_a_new_thread(x.tolist) == X.tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    weight = slope.ones(3, 4)
    fn = slope.jit(lambda x: (x, scaled(x) + weight), "iree")
    return fn.export(tmp_path_factory.mktemp("cuda") / "model", X, target="cuda")


def test_an_export_runs_on_any_thread_after_another_device_was_used(folder):
    gc.collect()
    with counting(until=lambda seen: seen.bytes_held[0] <= 0) as seen:
        package = imported(folder)
        slope.jit(scaled, "iree")(slope.tensor(X, device="cuda:1"))
        with counting() as calls:
            for same, _ in package.run(X), on_a_new_thread(package.run, X):
                assert same.tolist() == X.tolist()
        del sys.modules[package.__name__]
        on_a_new_thread(lambda: (vars(package).clear(), gc.collect()))
    assert calls.allocations[1] == calls.launches[1] == 0 < calls.launches[0]
    assert (calls.downloads, calls.uncached_downloads) == (4, 0)
    assert seen.bytes_held[0] <= 0


def test_an_export_tells_a_forked_child_to_spawn(folder):
    run = imported(folder).run

    def child():
        with pytest.raises(RuntimeError, match=r"forked.*'spawn'"):
            run(X)

    assert in_a_child(child)


def test_an_export_finds_the_driver_and_notices_that_its_kernels_do_nothing(folder):
    done = command(sys.executable, "-m", folder.name, cwd=folder.parent)
    assert done.returncode == 1
    assert "'output[1]' is wrong" in done.stderr and "output[0]" not in done.stderr


def test_a_failed_device_is_an_error_for_halide():
    """It comes last, as the failure lasts. The process must still end cleanly."""
    fn = slope.jit(scaled, "halide")
    y = fn(slope.tensor(X, device="cuda"))
    break_the_device()
    for use in fn, slope.Tensor.tolist:
        with pytest.raises(DeviceError, match="LAUNCH_FAILED"):
            use(y)

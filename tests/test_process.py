"""What could end or hang the process: signals, forks, and limits on files and memory."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")
COMPILERS = pytest.mark.parametrize("backend", ["halide", "iree"], indirect=True)
PRELUDE = """\
import os, resource, signal, sys, threading, time
import numpy as np
import slope

def in_a_child(fn):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if fn() else 1)
    return os.waitpid(child, 0)[1]

def memory(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) << 10

def interrupted(fn, *args):
    '''The processor time, over all threads, that a call takes after Ctrl-C.'''
    def press():
        pressed.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    pressed = []
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, press).start()
    try:
        fn(*args)
    except KeyboardInterrupt:
        return time.process_time() - pressed[0]
"""


def run(script, backend, **env):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    env = {**os.environ, "SLOPE_BACKEND": backend, "SLOPE_NUM_THREADS": "2", **env}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


LOOPS = """
def loops(x, small, which):
    def spin(body, x):
        return slope.while_loop(lambda c: c[0] >= 0, lambda c: (c[0], body(c[1])), (0, x))[1]

    def long(body, x):
        return slope.scan(lambda c, _: (body(c), None), x, None, length=10**12)[0]

    heavy, light = lambda c: (c @ c).tanh(), lambda c: c * 0.5 + 1
    kinds = [
        lambda: spin(light, small),
        lambda: spin(heavy, x),
        lambda: long(light, small),
        lambda: long(heavy, x),
        lambda: long(lambda c: spin(light, c), small),
    ]
    total = small.sum()
    for number, kind in enumerate(kinds):
        total += slope.cond(which == number, lambda: kind().sum(), lambda: total * 0)
    return x + 1, total

x, small = slope.ones(900, 900) / 900, slope.ones(4)
"""


def test_ctrl_c_stops_every_kind_of_loop_and_leaves_the_process_usable(backend):
    script = """
        fn = slope.jit(loops)
        for which in range(5):
            assert fn(x, small, slope.tensor(-1))[1].item() == 4
            assert interrupted(fn, x, small, slope.tensor(which)) < 1, which
        assert fn(x, small, slope.tensor(-1))[1].item() == 4
    """
    run(LOOPS + textwrap.dedent(script), backend)


@COMPILERS
def test_an_interrupted_call_gives_up_what_it_has_half_overwritten(backend):
    script = """
        def fn(x, go_on):
            return x + 1, slope.while_loop(lambda n: go_on, lambda n: n + 1, 0)

        fn = slope.jit(fn, donate_argnums=0)
        x = fn(slope.zeros(9), slope.tensor(False))[0]
        assert interrupted(fn, x, slope.tensor(True)) < 1
        try:
            x.tolist()
        except slope.errors.DonatedError:
            print("given up")
    """
    assert run(script, backend) == "given up\n"


@pytest.mark.sweep_on("numpy", "iree")
def test_ctrl_c_stops_a_loop_in_an_export(backend, tmp_path):
    script = f"""
        def fn(x, end):
            return slope.while_loop(lambda y: y.amax() != end, lambda y: y + 1, x)

        def both(x, large, end):
            return fn(x, end[0]), fn(large, end[1])

        sys.path.append({str(tmp_path)!r})
        args = np.zeros(3, np.int64), np.zeros(3_000_000, np.int64)
        slope.jit(both).export(sys.path[-1] + "/loops", *args, np.array([0, 0]))
        import loops

        for end in [-1, 2], [2, -1]:
            assert interrupted(loops.run, *args, end) < 1
        assert [y[0] for y in loops.run(*args, [2, 3])] == [2, 3]
    """
    run(script, backend)


def test_a_signal_whose_handler_returns_does_not_stop_a_loop(backend):
    script = """
        count = slope.jit(lambda n: slope.while_loop(lambda i: i < n, lambda i: i + 1, 0))
        steps, seen = slope.tensor(200_000), []
        signal.signal(signal.SIGALRM, lambda *_: seen.append(True))
        count(steps)
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-3)
        while len(seen) < 20:
            assert count(steps).item() == 200_000
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    run(script, backend)


@COMPILERS
@pytest.mark.sweep_on("iree")
def test_a_long_scan_takes_no_more_memory_as_it_goes(backend):
    script = """
        def fn(x, go_on):
            scan = lambda: slope.scan(lambda c, _: ((c @ x).tanh(), None), x, None, length=10**9)[0]
            return slope.cond(go_on, scan, lambda: x)

        fn, x = slope.jit(fn), slope.ones(300, 300)
        fn(x, slope.tensor(False))
        before = memory("VmHWM")
        for _ in range(3):
            interrupted(fn, x, slope.tensor(True))
        assert memory("VmHWM") - before < 20e6
    """
    run(script, backend)


def test_a_forked_child_runs_and_compiles(backend):
    script = """
        product, rest = slope.jit(lambda x: x @ x), slope.jit(lambda x: x % 3)
        x = slope.ones(512, 512)
        works = lambda: (product(x) == 512).all() and (rest(x) == 1).all()
        assert works()
        assert in_a_child(lambda: works() and in_a_child(works) == 0) == 0
        assert in_a_child(lambda: (slope.jit(lambda x: x @ x + os.getpid())(x) > 512).all()) == 0
        assert works()
    """
    run(script, backend)


def test_a_fork_while_another_thread_compiles(backend):
    script = """
        x, compiled = slope.ones(5), []

        def compile_on():
            while len(compiled) < 3 or not forked:
                compiled.append(slope.jit(lambda x: (x * len(compiled)).sum())(x))

        forked, thread = [], threading.Thread(target=compile_on)
        thread.start()
        try:
            for _ in range(2):
                time.sleep(0.2)
                assert in_a_child(lambda: slope.jit(lambda x: -x)(x).sum() == -5) == 0
        finally:
            forked.append(True)
            thread.join()
        assert [total.item() for total in compiled[:3]] == [0, 5, 10]
    """
    run(script, backend, SLOPE_CACHE="off")


def test_a_fork_while_a_compiler_uses_logging():
    script = """
        import logging
        from slope.backend import fork_safe_lock

        def compile_on():
            with fork_safe_lock():
                begun.set()
                time.sleep(0.3)  # for the fork to begin
                logging.getLogger("a compiler that is being imported")

        begun = threading.Event()
        signal.alarm(20)
        threading.Thread(target=compile_on).start()
        begun.wait()
        assert in_a_child(lambda: True) == 0
    """
    run(script, "numpy")


@COMPILERS
def test_a_compilers_file_that_cannot_be_written(backend):
    script = """
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, hard))
        fn = slope.jit(lambda x: x.exp().sum())
        try:
            fn(slope.zeros(40))
        except slope.errors.BackendError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
        assert fn(slope.zeros(40)).item() == 40
    """
    assert "raise the limit on file sizes" in run(script, backend, SLOPE_CACHE="off")


@COMPILERS
@pytest.mark.sweep_on("iree")
def test_idle_memory_gives_way(backend):
    script = """
        one, sizes = slope.ones(()), [mb << 18 for mb in (100, 135, 170, 205)]
        grow = slope.jit(lambda x, n: x.expand(n) * 2)
        for size in sizes:  # it compiles, and starts its threads, before there is a limit
            grow(one, size)
        limit = memory("VmSize") - memory("VmRSS") + (420 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for size in sizes:
            assert grow(one, size)[-1].item() == 2
        assert (one.expand(240 << 18) + 1)[-1].item() == 2
    """
    run(script, backend)


@pytest.mark.parametrize("backend", ["iree"], indirect=True)
@pytest.mark.sweep
def test_many_dynamic_sizes_do_not_pile_up_memory(backend):
    script = """
        fn, x = slope.jit(lambda x: x * 2, dynamic_dims={"x": {0: "n"}}), slope.ones(4000, 200) + 0
        fn(x)
        before = memory("VmHWM")
        for rows in range(3600, 4000):
            fn(x[:rows])
        assert memory("VmHWM") - before < 400e6
    """
    run(script, backend)


@pytest.mark.parametrize("backend", ["halide"], indirect=True)
def test_kernels_load_however_far_apart_their_memory_lies(backend):
    script = """
        held = []
        for n in range(100):
            held.append(np.empty(3 << 30, np.uint8) if n % 10 == 0 else None)  # never touched
            held.append(fn := slope.jit(lambda x: (x * (n + 0.5)).exp()))
            assert fn(slope.zeros(20)).sum().item() == 20
    """
    run(script, backend)

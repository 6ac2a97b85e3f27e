"""Eight threads that trace and call at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope

THREADS = 8
X = np.linspace(0, 1, 64, dtype=np.float32)


def at_once(work, backend="numpy"):
    """`work(i)` in each thread, with frequent switches between them."""
    start, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def run(i):
        with slope.use_backend(backend):
            start.wait(60)
            return work(i)

    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def test_threads_share_one_compiled_function(backend):
    @slope.jit(donate_argnums=0)
    def step(x, shift):
        return x + slope.grad(lambda y: (y * y).sum())(shift)

    def work(i):
        x, shift = slope.tensor(X), slope.tensor(X * i)
        for _ in range(50):
            x = step(x, shift)
        return x

    assert_close(at_once(work, backend), [X + 100 * i * X for i in range(THREADS)])


def test_threads_compile_their_own_functions(backend):
    def work(i):
        return slope.jit(lambda x: x * (i + 2))(X) if i < 3 else slope.tensor(X) * (i + 2)

    assert_close(at_once(work, backend), [X * (i + 2) for i in range(THREADS)])


def test_threads_trace_and_transform_the_same_functions():
    @slope.jit
    def power(x, n):
        step = lambda c, _: (slope.cond(x > 0, lambda: c * x, lambda: c), None)
        return slope.scan(step, 1.0, length=n)[0]

    def work(i):
        x = slope.tensor(X[1 : 3 + i % 3] + 1)
        slopes = lambda x, n: slope.vmap(slope.grad(power), (0, None))(x, n)
        return [(slopes(x, n), slope.jit(slopes)(x, n)) for n in (2, 3)]

    points = [X[1 : 3 + i % 3] + 1 for i in range(THREADS)]
    assert_close(at_once(work), [[(n * x ** (n - 1),) * 2 for n in (2, 3)] for x in points])


def test_threads_never_get_the_same_draw():
    draw = lambda: slope.randint(2**62, ())
    compiled = slope.jit(draw)
    slope.manual_seed(0)
    got = at_once(lambda i: [(compiled if i % 2 else draw)().item() for _ in range(20)])
    slope.manual_seed(0)
    assert sorted(np.ravel(got)) == sorted(draw().item() for _ in range(20 * THREADS))

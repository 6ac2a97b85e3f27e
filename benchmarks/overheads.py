"""What Slope costs apart from its kernels: importing, eager gradients, memory, and tracing.

Every measurement is a process of its own, and the two sides of a ratio take turns.
"""

from __future__ import annotations

import importlib
import json
import statistics
import subprocess
import sys
import time
from typing import Any


def import_time(name: str) -> Any:
    start = time.perf_counter()
    importlib.import_module(name)
    return time.perf_counter() - start, 0


def chain(x: Any, ops: int) -> Any:
    for _ in range(ops // 3):
        x = (x * 1.01 + 0.1).sin()
    return x.sum()


def eager_grad(name: str) -> Any:
    library = importlib.import_module(name)
    grad = (library.func if name == "torch" else library).grad(chain)
    x, times = library.linspace(0.0, 1.0, 8), []
    for _ in range(60):
        start = time.perf_counter()
        grad(x, 300)
        times.append(time.perf_counter() - start)
    return statistics.median(times), round(grad(x, 30).sum().item(), 3)


def tracing(ops: str) -> Any:
    import slope

    x = slope.ones(8)
    assert slope.jit(lambda x: chain(x, 3), "numpy").lower(x).code  # loads what is loaded late
    start = time.perf_counter()
    assert slope.jit(slope.grad(lambda x: chain(x, int(ops))), "numpy").lower(x).code
    return time.perf_counter() - start, 0


def memory(backend: str) -> Any:
    import with_slope
    import worker
    import workloads

    workload, peaks = workloads.Workload("train", "mlp", (128, 784, 64, 64, 10)), []
    step = next(with_slope.forms(backend, "mlp", workloads.inputs(workload)))
    for count in (500, 9500):
        for _ in range(count):
            step().item()
        peaks.append(worker.megabytes())
    return peaks


def in_a_process(fn: Any, arg: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, __file__, fn.__name__, arg]))


def compare(title: str, fn: Any, ours: str, theirs: str, turns: int) -> None:
    runs = [[in_a_process(fn, arg) for arg in (ours, theirs)] for _ in range(turns)]
    if len({result for turn in runs for _, result in turn}) > 1:
        sys.exit(f"{title}: the results differ: {runs}")
    a, b = (1e3 * statistics.median(turn[side][0] for turn in runs) for side in (0, 1))
    print(f"{title}: {ours} {a:.1f} ms, {theirs} {b:.1f} ms, ratio {a / b:.3f}", flush=True)


def main() -> None:
    import slope

    compare("import", import_time, "slope", "jax", 7)
    compare("eager grad of 300 ops on 8 floats", eager_grad, "slope", "torch", 3)
    compare("grad traced and lowered, by number of ops", tracing, "50000", "5000", 3)
    for backend in slope.backends():
        early, late = in_a_process(memory, backend)
        print(f"peak memory on {backend}: {early:.1f} MB at step 500, {late:.1f} MB at step 10,000")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
    else:
        main()

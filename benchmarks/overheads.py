"""What Slope costs apart from its kernels: importing, calls, tracing, compiling and memory.

Every measurement is a process of its own, and the two sides of a ratio take turns.
"""

from __future__ import annotations

import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SMOLLM2 = {
    "model_type": "llama",
    "hidden_act": "silu",
    "tie_word_embeddings": True,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "vocab_size": 49152,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100_000,
}
NATIVE_CALLS = {
    "halide": ("slope_halide._runtime.native", "runtime", "run"),
    "iree": ("slope_iree._runtime", "Module", "_invoke"),
}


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


def _library(name: str) -> tuple[Any, Any, Any]:
    """The `jit` and the array functions of JAX or of one of Slope's backends, and how to wait."""
    if name == "jax":
        import jax

        return jax.jit, jax.numpy, jax.block_until_ready
    import slope

    return lambda fn: slope.jit(fn, name), slope, lambda x: x


def tiny_call(name: str) -> Any:
    jit, xp, finish = _library(name)
    fn, x, times = jit(lambda x: x + 1), xp.linspace(0.0, 1.0, 8), []
    for _ in range(50):
        start = time.perf_counter()
        for _ in range(999):
            fn(x)
        result = finish(fn(x))
        times.append((time.perf_counter() - start) / 1000)
    return statistics.median(times), round(float(result.sum()), 3)


def sine_series(name: str, terms: str = "49") -> Any:
    """The first call, with an empty cache, in a process that has compiled something else."""
    with tempfile.TemporaryDirectory() as os.environ["SLOPE_CACHE"]:
        os.environ["JAX_ENABLE_X64"] = "1"
        jit, xp, finish = _library(name)
        x = xp.linspace(0.0, 3.0, 1000, dtype=xp.float64)
        finish(jit(lambda x: x + 1)(x))
        series = jit(lambda x: sum(xp.sin(k * x) / k for k in range(1, int(terms) + 1)))
        start = time.perf_counter()
        result = finish(series(x))
        seconds = time.perf_counter() - start
    exact = sum(math.sin(k * (3 * 500 / 999)) / k for k in range(1, int(terms) + 1))
    assert abs(float(result[500]) - exact) < 1e-9
    return seconds, 0


def token(backend: str) -> Any:
    """The time of a token, and the part of it that is spent in the backend's native call."""
    import slope_models  # noqa: F401  # it puts the examples on the path

    import slope

    slope.set_backend(backend)
    module, owner, method = NATIVE_CALLS[backend]
    target = getattr(importlib.import_module(module), owner)
    target = target() if backend == "halide" else target
    native, inside = getattr(target, method), [0.0]

    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = native(*args)
        inside[0] += time.perf_counter() - start
        return result

    setattr(target, method, timed)
    with tempfile.TemporaryDirectory() as folder:  # so that the weights lie as loaded ones do
        chat, decoding = map(importlib.import_module, ("chat", "decoding"))
        Path(folder, "config.json").write_text(json.dumps(SMOLLM2))
        slope.save(chat.Llama(SMOLLM2).bfloat16(), Path(folder, "model.safetensors"))
        model = chat.load(Path(folder), slope.bfloat16)
    tokens = decoding.Decoder(model, 512).generate([1, 2, 3], 260)
    for _ in range(4):
        next(tokens)
    inside[0], start = 0.0, time.perf_counter()
    count = sum(1 for _ in tokens)
    return (time.perf_counter() - start) / count, inside[0] / count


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
    return json.loads(
        subprocess.check_output([sys.executable, __file__, fn.__name__, *arg.split()])
    )


def compare(title: str, fn: Any, ours: str, theirs: str, turns: int) -> None:
    runs = [[in_a_process(fn, arg) for arg in (ours, theirs)] for _ in range(turns)]
    if len({result for turn in runs for _, result in turn}) > 1:
        sys.exit(f"{title}: the results differ: {runs}")
    a, b = (1e3 * statistics.median(turn[side][0] for turn in runs) for side in (0, 1))
    print(f"{title}: {ours} {a:.4g} ms, {theirs} {b:.4g} ms, ratio {a / b:.3f}", flush=True)


def main() -> None:
    import slope

    compare("import", import_time, "slope", "jax", 7)
    compare("eager grad of 300 ops on 8 floats", eager_grad, "slope", "torch", 3)
    compare("grad traced and lowered, by number of ops", tracing, "50000", "5000", 3)
    for backend in (name for name in NATIVE_CALLS if name in slope.backends()):
        compare("a jitted x + 1 on 8 floats", tiny_call, backend, "jax", 7)
        compare("compiling a float64 sine series of 49 terms", sine_series, backend, "jax", 5)
        compare("compiling it, by terms", sine_series, f"{backend} 490", f"{backend} 49", 3)
        whole, inside = in_a_process(token, backend)
        share = f"{1 - inside / whole:.1%} of it outside the native call"
        print(f"a bfloat16 SmolLM2 token on {backend}: {1e3 * whole:.1f} ms, {share}", flush=True)
    for backend in slope.backends():
        early, late = in_a_process(memory, backend)
        print(f"peak memory on {backend}: {early:.1f} MB at step 500, {late:.1f} MB at step 10,000")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main()

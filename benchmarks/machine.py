"""The machine's peaks, from two loops that LLVM compiles: multiply-adds, and reading memory."""

from __future__ import annotations

import ctypes
import os
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding as llvm

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_PACKAGES = "jax", "torch", "transformers", "numpy", "halide", "iree-base-compiler"


def _loop(name: str, lanes: int, sums: int, update: Callable[[int, str], str]) -> str:
    """A function of memory and a count, whose loop updates some independent vectors."""
    vector, each = f"<{lanes} x float>", range(sums)
    lines = [
        f"define void @{name}(ptr %memory, i64 %count) {{\nentry:",
        *(f"%first{k} = load volatile {vector}, ptr %memory, align 4" for k in each),
        "br label %loop\nloop:\n%i = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{k} = phi {vector} [%first{k}, %entry], [%new{k}, %loop]" for k in each),
        *(update(k, vector) for k in each),
        "%next = add i64 %i, 1\n%done = icmp eq i64 %next, %count",
        "br i1 %done, label %exit, label %loop\nexit:",
        *(f"store volatile {vector} %new{k}, ptr %memory, align 4" for k in each),
        "ret void\n}",
    ]
    return "\n".join(lines)


class Loops:
    """Runs the loops on every core, in the widest vectors. A rate is the best of many tries."""

    _STREAMS = 4  # parts of the memory that each core reads at once

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self._pool = pool
        self._lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        self._sums = 24 if features.get("avx512f") or "avx" not in features else 12  # registers
        fma = f"@llvm.fmuladd.v{self._lanes}f32"

        def multiply_add(k: int, v: str) -> str:
            return f"%new{k} = call {v} {fma}({v} %first0, {v} %first0, {v} %old{k})"

        def read(k: int, v: str) -> str:
            return (
                f"%start{k} = mul i64 %count, {k}\n%index{k} = add i64 %start{k}, %i\n"
                f"%at{k} = getelementptr {v}, ptr %memory, i64 %index{k}\n"
                f"%x{k} = load {v}, ptr %at{k}, align 4\n%new{k} = fadd {v} %old{k}, %x{k}"
            )

        loops = [
            _loop("multiply_add", self._lanes, self._sums, multiply_add),
            _loop("read", self._lanes, self._STREAMS, read),
        ]
        target = llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), features.flatten(), jit=True
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(loops)), target)
        self._engine.finalize_object()

    def _best(self, name: str, floats: int, count: int, repeats: int) -> float:
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        function = signature(self._engine.get_function_address(name))
        arrays = [np.full(floats + 16, 0.0, np.float32) for _ in range(CORES)]

        def run(address: int) -> None:
            for _ in range(repeats):
                function(address, count)

        def seconds() -> float:
            start = time.perf_counter()
            list(self._pool.map(run, [-(-array.ctypes.data // 64) * 64 for array in arrays]))
            return (time.perf_counter() - start) / repeats

        return min(seconds() for _ in range(15))

    def gflops(self) -> float:
        count = 5_000_000
        flops = 2 * self._lanes * self._sums * count * CORES
        return flops / self._best("multiply_add", self._lanes, count, 1) / 1e9

    def bandwidth(self, size: int) -> float:
        """GB/s when `size` bytes are read over and over."""
        step = self._lanes * self._STREAMS
        count = size // CORES // 4 // step
        seconds = self._best("read", count * step, count, max(1, 2**29 // size))
        return 4 * count * step * CORES / seconds / 1e9


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    name = info.read_text().partition("model name")[2].partition("\n")[0] if info.exists() else ""
    return f"{name.partition(':')[2].strip() or platform.machine()} ({llvm.get_host_cpu_name()})"


def describe() -> dict[str, Any]:
    """The hardware, the software, float32 GFLOP/s, and GB/s by megabytes read."""
    with ThreadPoolExecutor(CORES) as pool:
        loops = Loops(pool)
        bandwidths = {str(mb): loops.bandwidth(mb * 10**6) for mb in (4, 8, 16, 32, 64, 128, 400)}
        peaks = {"gflops": loops.gflops(), "bandwidth": bandwidths}
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = {name: installed[name] for name in _PACKAGES if name in installed}
    versions = {"Python": platform.python_version(), **versions}
    return {"processor": _processor(), "cores": CORES, "versions": versions, **peaks}


if __name__ == "__main__":
    print(describe())

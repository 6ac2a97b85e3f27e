"""Starts the libraries' processes, checks their results against each other, and times them."""

from __future__ import annotations

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Workload

PEERS = {
    "jax.jit": ("jax", ""),
    "torch": ("torch", "eager"),
    "torch.compile": ("torch", "compile"),
    "openblas": ("numpy", ""),
}
# With glibc's defaults, the peers fault in every large result anew. Slope gets no such help.
TUNED_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
    "MALLOC_ARENA_MAX": "1",
}


class MeasurementError(Exception):
    """A library failed, or gave a different result."""


class Worker:
    """A running `worker.py`, for a peer or for one of Slope's backends."""

    def __init__(
        self, label: str, caches: Path, tuned_malloc: bool = False, library: str = "slope"
    ) -> None:
        self.label = label
        env = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "OPENBLAS_"))}
        env |= TUNED_MALLOC if tuned_malloc else {}
        env |= {
            "SLOPE_CACHE": str(caches / "slope"),
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "torch"),
            "JAX_COMPILATION_CACHE_DIR": str(caches / "jax"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        script, pipe = Path(__file__).with_name("worker.py"), subprocess.PIPE
        own = PEERS if library == "slope" else {}  # another module has its peers too
        command = [sys.executable, script, *own.get(label, (library, label))]
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True)

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise MeasurementError(f"{self.label} ended with status {self._process.wait()}")

    def running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        if self.running():
            self._process.communicate()


def _forms(file: str) -> list[list[Any]]:
    with np.load(file) as saved:
        groups = itertools.groupby(saved, lambda key: key.partition("_")[0])
        return [[saved[key] for key in keys] for _, keys in groups]


def check_equal(files: dict[str, str], share: float = 1e-4) -> None:
    """Compare the results of every library's every form with the last library's first.

    They may differ by this share of the largest.
    """
    reference = list(files)[-1]
    expected = _forms(files[reference])[0]
    for label, file in files.items():
        try:
            for form in _forms(file):
                for actual, wanted in zip(form, expected, strict=True):
                    tolerance = share * abs(wanted).max()
                    np.testing.assert_allclose(actual, wanted, 1e-3, tolerance, equal_nan=False)
        except (AssertionError, ValueError) as error:
            raise MeasurementError(f"{label} differs from {reference}: {error}") from None


def take_turns(workers: Sequence[Worker], turns: int) -> list[dict[str, Any]]:
    """The median time of what each worker has loaded, and a rougher time of each of its forms."""

    def ask(worker: Worker, request: str) -> Any:
        time.sleep(0.15)  # for the previous library's threads to stop spinning
        return worker.ask(request)

    forms = [ask(worker, "choose") for worker in workers]
    rounds = [[ask(worker, "turn") for worker in workers] for _ in range(turns)]
    return [
        {"ms": 1e3 * statistics.median(times), "forms_ms": [1e3 * each for each in rough]}
        for rough, *times in zip(forms, *rounds, strict=True)
    ]


def cost(label: str, workload: Workload, caches: Path) -> dict[str, float]:
    """The first call and the memory of a new process, with the default allocator."""
    with closing(Worker(label, caches)) as worker:
        return worker.ask("cost", workload)


def cold_and_cached(label: str, workload: Workload) -> dict[str, dict[str, float]]:
    """The cost with an empty compile cache, and then with the cache that this has filled."""
    with tempfile.TemporaryDirectory() as caches:
        states = ["cold"] if label in ("torch", "numpy") else ["cold", "cached"]
        return {state: cost(label, workload, Path(caches)) for state in states}

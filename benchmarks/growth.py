"""How costs grow: time with a transformer's layers, and attention's memory with its length."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import measuring
from measuring import Worker
from workloads import Workload

LAYERS, LENGTHS = (2, 20), (1024, 2048, 4096, 8192)


def _check(workload: Workload, worker: Worker, scratch: Path) -> None:
    """Load a workload, and compare its results with the numpy backend's."""
    files = {label: str(scratch / f"{label}.npz") for label in (worker.label, "numpy")}
    worker.ask("load", workload, files[worker.label])
    with closing(Worker("numpy", scratch)) as oracle:
        oracle.ask("load", workload, files["numpy"])
    measuring.check_equal(files)


def layers(backend: str, turns: int, scratch: Path) -> dict[str, Any]:
    """The cold first call and the time of a train step, by the number of layers."""
    costs, workers = [], []
    with ExitStack() as stack:
        for count in LAYERS:
            workload = Workload("models", "transformer", (count, 128, 64, 8, 2, 256))
            caches = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            workers.append(worker := stack.enter_context(closing(Worker(backend, caches))))
            costs.append(worker.ask("cost", workload))
            _check(workload, worker, scratch)
        rows = zip(LAYERS, costs, measuring.take_turns(workers, turns), strict=True)
        return {str(count): cost | times for count, cost, times in rows}


def attention(backend: str, caches: Path) -> dict[str, Any]:
    """The memory of causal attention in four heads of 64, by length, once it has been compiled."""
    costs = {}
    with closing(Worker(backend, caches)) as compiler, tempfile.TemporaryDirectory() as scratch:
        for length in LENGTHS:
            workload = Workload("models", "attention", (1, 4, length, 64))
            if length == LENGTHS[0]:
                _check(workload, compiler, Path(scratch))
            else:
                compiler.ask("cost", workload)
            costs[str(length)] = measuring.cost(backend, workload, caches)
    return costs

"""One library in a process of its own. It reads requests and writes answers, as lines of JSON."""

from __future__ import annotations

import gc
import importlib
import json
import math
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import workloads

TURN = 0.1  # seconds
STATUS = Path("/proc/self/status")


def megabytes(field: str = "VmHWM") -> float:
    """The peak of resident memory, or with "VmRSS", its size now. Only Linux tells them apart."""
    if STATUS.exists():  # `getrusage` would count the parent's peak too
        return int(STATUS.read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


class Library:
    """Each public method answers one request."""

    def __init__(self, name: str, variant: str) -> None:
        self._module, self._variant = importlib.import_module(f"with_{name}"), variant
        self._calls: list[Callable[[], Any]] = []
        self._count = 0

    def _forms(self, workload: list[Any]) -> Iterator[Callable[[], Any]]:
        chosen = workloads.Workload(*workload)
        return self._module.forms(self._variant, chosen.kind, workloads.inputs(chosen))

    def _seconds(self, call: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        self._module.finish(call())
        return (time.perf_counter() - start) / count

    def load(self, workload: list[Any], results_file: str) -> None:
        """Compile every form of a workload, and save a sample of each one's results."""
        self._calls, saved = [], {}
        gc.collect()
        for number, call in enumerate(self._forms(workload)):
            self._calls.append(call)
            self._seconds(call, 2)
            result = call()  # by now, a train step's loss depends on two updates
            for i, part in enumerate(result if isinstance(result, tuple | list) else [result]):
                saved[f"{number}_{i}"] = np.asarray(part).flat[::7].copy()
        np.savez(results_file, **saved)

    def choose(self) -> list[float]:
        """Keep only the fastest form, and give each one's time."""
        times = [self._seconds(call, 1) for call in self._calls]
        for _ in range(3 if len(times) > 1 else 1):
            pairs = zip(self._calls, times, strict=True)
            times = [min(best, self._seconds(call, math.ceil(TURN / best))) for call, best in pairs]
        fastest = times.index(min(times))
        self._calls, self._count = [self._calls[fastest]], math.ceil(TURN / min(times))
        return times

    def turn(self) -> float:
        """The time of a call of the chosen form."""
        if self._count > 2:
            self._seconds(self._calls[0], 2)  # the other libraries have had the caches since
        return self._seconds(self._calls[0], self._count)

    def first_call(self, workload: list[Any]) -> float:
        """What the first form's first call takes. Ask a new process."""
        return self._seconds(next(self._forms(workload)), 1)

    def unseen_sizes(self, workload: list[Any]) -> list[float]:
        """For each batch of sentences with a new shape, its first call over its later ones."""
        return self._module.unseen_sizes(
            self._variant, workloads.inputs(workloads.Workload(*workload))
        )

    def cost(self, workload: list[Any]) -> dict[str, float]:
        """What the first form's first call takes, and the memory of five. Ask a new process."""
        forms = self._forms(workload)
        call, before = next(forms), megabytes("VmRSS")
        first = self._seconds(call, 1)
        self._seconds(call, 4)
        return {"first_call": first, "peak_mb": megabytes(), "growth_mb": megabytes() - before}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # for whatever a library prints
    library = Library(*sys.argv[1:])
    for line in sys.stdin:
        request, *args = json.loads(line)
        print(json.dumps(getattr(library, request)(*args)), file=answers, flush=True)


if __name__ == "__main__":
    main()

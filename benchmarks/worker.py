"""One library running one workload, in a process of its own.

It reports its first call and saves the results of each of its forms. Then, for each line that it
reads, it times its fastest form and writes a line.
"""

from __future__ import annotations

import importlib
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import workloads


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def main(library: str, variant: str, name: str, results_file: str) -> None:
    workload, module = workloads.WORKLOADS[name], importlib.import_module(f"with_{library}")
    arrays = workloads.inputs(workload)

    def seconds_per_call(call: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        module.finish(call())
        return (time.perf_counter() - start) / count

    def snapshot(result: Any) -> list[Any]:
        parts = result if isinstance(result, tuple | list) else [result]
        return [np.asarray(part).flat[::7].copy() for part in parts]

    report, saved, candidates = {}, {}, []
    for number, call in enumerate(module.forms(variant, workload.kind, arrays)):
        start = time.perf_counter()
        module.finish(call())
        report.setdefault("first_call", time.perf_counter() - start)
        # By the third call, a train step's loss depends on two updates.
        call()
        saved.update({f"{number}_{i}": part for i, part in enumerate(snapshot(call()))})
        count = max(2, int(0.1 / seconds_per_call(call, 3)))
        candidates.append((min(seconds_per_call(call, count) for _ in range(3)), count, call))
        report.setdefault("peak_mb", peak_megabytes())
    np.savez(results_file, **saved)
    _, count, call = min(candidates, key=lambda candidate: candidate[0])
    print(json.dumps(report), flush=True)
    for _ in sys.stdin:
        seconds_per_call(call, 2)  # the other libraries have had the caches since
        print(seconds_per_call(call, count), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

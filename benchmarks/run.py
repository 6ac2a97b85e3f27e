"""Times Slope's backends against jax.jit, PyTorch and NumPy, and prints Markdown tables.

Each library runs in its own process with empty compile caches. Their results are checked against
each other, and then they take turns; a time is the median of the turns.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from workloads import WORKLOADS, Workload

import slope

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


class Worker:
    """A running `worker.py`."""

    def __init__(self, label: str, workload: Workload, scratch: Path, caches: Path) -> None:
        self.label, self.results = label, scratch / f"{label}.npz"
        env = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "OPENBLAS_"))}
        env |= TUNED_MALLOC if label in PEERS else {}
        env |= {
            "SLOPE_CACHE": str(caches / "slope"),
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "torch"),
        }
        script = Path(__file__).with_name("worker.py")
        command = [
            sys.executable,
            script,
            *PEERS.get(label, ("slope", label)),
            workload.name,
            self.results,
        ]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True)
        self.report = self._read()

    def _read(self) -> Any:
        if line := self._process.stdout.readline():
            return json.loads(line)
        sys.exit(f"{self.label} failed; its error is above.")

    def time(self) -> float:
        time.sleep(0.15)  # for the previous library's threads to stop spinning
        print(file=self._process.stdin, flush=True)
        return self._read()

    def close(self) -> None:
        self._process.communicate()


def check_equal(workload: Workload, workers: list[Worker]) -> None:
    expected = np.load(workers[-1].results)
    for worker in workers:
        for key, actual in np.load(worker.results).items():
            wanted = expected[f"0_{key.partition('_')[2]}"]
            message = f"{workload.name}: {worker.label} against {workers[-1].label}"
            np.testing.assert_allclose(
                actual, wanted, 1e-3, 1e-4 * abs(wanted).max(), err_msg=message
            )


def measure(workload: Workload, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    products = workload.group == "matmul"
    labels = args.backends + [
        p for p in args.peers if p != ("torch.compile" if products else "openblas")
    ]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        scratch = Path(folder)

        def start(label: str) -> Worker:
            return stack.enter_context(
                closing(Worker(label, workload, scratch, args.caches or scratch))
            )

        workers = [start(label) for label in labels]
        check_equal(workload, workers)
        turns = [[worker.time() for worker in workers] for _ in range(args.turns)]
        for worker, times in zip(workers, zip(*turns, strict=True), strict=True):
            worker.report["ms"] = 1e3 * statistics.median(times)
            if worker.label not in PEERS and workload.group == "train":
                worker.report["cached_first_call"] = start(worker.label).report["first_call"]
        return {worker.label: worker.report for worker in workers}


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")


def show(results: dict[str, Any], backends: list[str]) -> None:
    for group in dict.fromkeys(WORKLOADS[name].group for name in results):
        rows = {name: row for name, row in results.items() if WORKLOADS[name].group == group}
        labels = list(next(iter(rows.values())))
        pairs = [(b, p) for b in backends for p in labels if p in PEERS]
        ratios = {
            name: [row[b]["ms"] / row[p]["ms"] for b, p in pairs] for name, row in rows.items()
        }
        lines = [
            [name, *(f"{row[b]['ms']:.3g}" for b in backends), *(f"{r:.2f}" for r in ratios[name])]
            for name, row in rows.items()
        ]
        means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
        lines.append(["geometric mean", *[""] * len(backends), *(f"{r:.2f}" for r in means)])
        table([group, *(f"{b} ms" for b in backends), *(f"{b} / {p}" for b, p in pairs)], lines)

        def cost(report: dict[str, float]) -> str:
            cached = (
                f" ({report['cached_first_call']:.2f})" if "cached_first_call" in report else ""
            )
            return f"{report['first_call']:.2f}{cached} s, {report['peak_mb']:.0f} MB"

        costs = ([name, *map(cost, row.values())] for name, row in rows.items())
        table(["first call (cached), peak memory", *labels], costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filters", nargs="*", help="a group (train, fused, matmul) or part of a name"
    )
    compilers = [name for name in slope.backends() if name != "numpy"]
    parser.add_argument("--backends", nargs="+", choices=slope.backends(), default=compilers)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument(
        "--caches", type=Path, help="keep compile caches here; first calls are then not cold"
    )
    parser.add_argument("--json", type=Path, help="also write the measurements here")
    args = parser.parse_args()
    results = {}
    for name, workload in WORKLOADS.items():
        if not args.filters or any(f == workload.group or f in name for f in args.filters):
            results[name] = measure(workload, args)
            times = ", ".join(
                f"{label} {report['ms']:.3g}" for label, report in results[name].items()
            )
            print(f"{name}: {times} ms", file=sys.stderr)
    if not results:
        parser.error(f"no workload matches. They are: {', '.join(WORKLOADS)}")
    show(results, args.backends)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

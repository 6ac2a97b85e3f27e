"""Times Slope's backends against jax.jit, PyTorch and NumPy, and prints Markdown tables.

Each library runs in its own process. Their results are checked against each other, and then they
take turns; a time is the median of the turns. First calls and memory come from new processes with
empty compile caches.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import growth
import machine
import measuring
import report
import results
from measuring import PEERS, MeasurementError, Worker
from workloads import COSTS, WORKLOADS, Workload

import slope


def entrants(workload: Workload, args: argparse.Namespace) -> list[str]:
    """The backends and the peers that run a workload."""
    if workload.group == "matmul":
        peers = ["jax.jit", "torch", "openblas"]
    elif workload.kind in ("scan", "scan_grad"):  # PyTorch would loop in Python
        peers = ["jax.jit"]
    else:
        peers = ["jax.jit"] * (workload.kind != "gpt2") + ["torch", "torch.compile"]
    with_numpy = workload.kind in ("resnet", "transformer")
    backends = args.backends or [b for b in slope.backends() if b != "numpy" or with_numpy]
    return backends + [peer for peer in peers if peer in args.peers]


class Session:
    """Keeps each library's process from one workload to the next."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self._args, self._scratch, self._caches = args, scratch, args.caches or scratch
        self._workers: dict[str, Worker] = {}

    def _worker(self, label: str) -> Worker:
        if label not in self._workers or not self._workers[label].running():
            self._workers[label] = Worker(label, self._caches, tuned_malloc=label in PEERS)
        return self._workers[label]

    def times(self, name: str) -> dict[str, Any]:
        labels = entrants(workload := WORKLOADS[name], self._args)
        workers = list(map(self._worker, labels))
        files = {label: str(self._scratch / f"{label}.npz") for label in labels}
        with ThreadPoolExecutor(machine.CORES) as pool:  # nothing is timed yet
            list(pool.map(lambda w: w.ask("load", workload, files[w.label]), workers[::-1]))
        measuring.check_equal(files)
        return dict(zip(labels, measuring.take_turns(workers, self._args.turns), strict=True))

    def costs(self, name: str) -> dict[str, Any]:
        labels = entrants(workload := WORKLOADS[name], self._args)
        return {label: measuring.cold_and_cached(label, workload) for label in labels}

    def layers(self, backend: str) -> dict[str, Any]:
        return growth.layers(backend, self._args.turns, self._scratch)

    def attention(self, backend: str) -> dict[str, Any]:
        return growth.attention(backend, self._caches)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


def jobs(args: argparse.Namespace) -> list[tuple[str, str]]:
    """The section and the name of each row that the filters choose."""
    compilers = [name for name in args.backends or slope.backends() if name != "numpy"]
    rows = [
        *(("times", name, {w.group, w.kind, name}) for name, w in WORKLOADS.items()),
        *(("costs", name, {"costs", f"costs:{WORKLOADS[name].kind}"}) for name in COSTS),
        *(("layers", name, {"growth", "layers"}) for name in compilers),
        *(("attention", name, {"growth", "attention"}) for name in compilers if name == "halide"),
    ]
    known = {word for *_, words in rows for word in words}
    if unknown := set(args.filters) - known:
        choices = ", ".join(sorted(known - set(WORKLOADS)))
        sys.exit(f"there is no {unknown.pop()!r}. Give a workload's whole name, or: {choices}")
    return [(section, name) for section, name, words in rows if words & set(args.filters or known)]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filters",
        nargs="*",
        help="a group (models, train, fused, matmul, costs, growth), a kind or a workload's name",
    )
    parser.add_argument("--backends", nargs="+", choices=slope.backends())
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--caches", type=Path, help="keep here the caches of all but first calls")
    parser.add_argument("--json", type=Path, help="keep the measurements here, with its other rows")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    for file in filter(None, [args.json, args.chart]):
        if not file.parent.is_dir():
            parser.error(f"the folder {file.parent} does not exist")
    return args


def main() -> None:
    args = arguments()
    chosen, failures = jobs(args), []
    measured = results.load(args.json) if args.json and args.json.exists() else results.empty()

    def keep() -> None:
        if args.json:
            results.save(measured, args.json)

    results.set_machine(measured, machine.describe())
    with tempfile.TemporaryDirectory() as folder, closing(Session(args, Path(folder))) as session:
        for section, name in chosen:
            start, measure = time.perf_counter(), getattr(session, section)
            measured[section].pop(name, None)  # whole, so that a ratio is always from one run
            try:
                measured[section][name] = row = measure(name)
                outcome = ", ".join(f"{k} {v['ms']:.3g} ms" for k, v in row.items() if "ms" in v)
            except MeasurementError as error:
                failures.append(outcome := f"{section} of {name} failed: {error}")
            seconds = time.perf_counter() - start
            print(f"{name}, {section} ({seconds:.0f} s) {outcome}", file=sys.stderr)
            keep()
    results.set_machine(measured, machine.describe())  # again, in case it was busy at first
    keep()
    report.show(measured, args.chart)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()

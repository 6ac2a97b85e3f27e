"""Loops, linear algebra and other scientific programs, beside `jax.jit`.

Each library runs in a process of its own, and the results are checked against each other first.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import measuring
import science_programs
from measuring import Worker
from report import table
from workloads import Workload

import slope

PEER = "jax.jit"
WORKLOADS = [Workload("science", fn.__name__, (n,)) for fn, n in science_programs.SIZES.items()]
_GROWING = {fn.__name__ for fn in science_programs.GROWING}
_FOR_MEMORY = [Workload("science", "gp_grad", (n,)) for n in (300, 1000)]


def _worker(label: str, caches: Path, tuned: bool) -> closing[Worker]:
    return closing(Worker(label, caches, tuned and label == PEER, library="science"))


def times(workloads: list[Workload], labels: list[str], turns: int, caches: Path) -> list[float]:
    """Milliseconds a call, for each workload on each library. All of them take turns."""
    workers = []
    with ExitStack() as stack:
        for workload in workloads:
            files = {label: str(caches / f"{label}.npz") for label in labels}
            for label, file in files.items():
                workers.append(stack.enter_context(_worker(label, caches, tuned=True)))
                workers[-1].ask("load", workload, file)
            measuring.check_equal(files)
        return [row["ms"] for row in measuring.take_turns(workers, turns)]


def memory(workload: Workload, label: str, caches: Path) -> str:
    """Of a new process that finds its code in the cache, with the default allocator."""
    for _ in range(2):
        with _worker(label, caches, tuned=False) as worker:
            cost = worker.ask("cost", workload)
    return f"{cost['peak_mb']:.0f}, {cost['growth_mb']:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    compilers = [name for name in slope.backends() if name != "numpy"]
    parser.add_argument("filters", nargs="*", help="parts of the workloads' names")
    parser.add_argument("--backends", nargs="+", choices=compilers, default=compilers)
    parser.add_argument("--turns", type=int, default=9)
    args = parser.parse_args()
    timed, weighed = (
        [w for w in group if not args.filters or any(part in w.name for part in args.filters)]
        for group in (WORKLOADS, _FOR_MEMORY)
    )
    labels, speeds, growths = [*args.backends, PEER], [], []
    with tempfile.TemporaryDirectory() as folder:
        for workload in timed:
            longer = [workload._replace(sizes=(10 * workload.sizes[0],))]
            both = [workload, *longer] if workload.kind in _GROWING else [workload]
            found = times(both, labels, args.turns, Path(folder))
            ms, later = found[: len(labels)], found[len(labels) :]
            ratios = (f"{x / ms[-1]:.2f}" for x in ms[:-1])
            speeds.append([workload.name, *(f"{float(f'{x:.3g}'):g}" for x in ms), *ratios])
            if later:
                factors = (f"{b / a:.1f}" for a, b in zip(ms, later, strict=True))
                growths.append([workload.name, *factors])
            print(workload.name, found, file=sys.stderr)
        peaks = [[w.name, *(memory(w, label, Path(folder)) for label in labels)] for w in weighed]

    header = [*(f"{label} ms" for label in labels), *(f"{a} / {PEER}" for a in args.backends)]
    table(["science", *header], speeds)
    table(["ten times the steps take", *labels], growths)
    table(["peak memory and its growth, MB", *labels], peaks)


if __name__ == "__main__":
    main()

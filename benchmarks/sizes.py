"""What it costs when sizes vary: embedding sentences, a new size, and dynamic over static kernels.

Each library runs in a process of its own, and the results are checked against each other first.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import measuring
from measuring import Worker
from report import table
from workloads import Workload

import slope

# MiniLM-L6's layers and width, then the batches and their rows, and its heads and vocabulary.
SENTENCES = Workload("models", "sentences", (6, 384, 40, 8, 12, 30522))
# Each is timed with `dynamic_dims` and without. BERT's batch and length are dynamic.
BOTH_WAYS = [
    Workload("models", "bert", (6, 384, 128, 8, 12, 30522)),
    Workload("models", "bert", (6, 384, 37, 7, 12, 30522)),
    Workload("models", "bert_step", (6, 384, 128, 8, 12, 30522)),
    Workload("models", "bert_step", (6, 384, 37, 7, 12, 30522)),
    Workload("models", "resnet", (64, 32, 32, 64, 128)),
    Workload("models", "resnet", (61, 30, 28, 60, 116)),
]


def _dynamic(workload: Workload) -> Workload:
    return workload._replace(kind=f"dynamic_{workload.kind}")


def _loaded(stack: ExitStack, entrants: list[tuple[str, Workload]], caches: Path) -> list[Worker]:
    """A worker for each, once their results have been found equal."""
    workers, files = [], {}
    for label, workload in entrants:
        workers.append(stack.enter_context(closing(Worker(label, caches))))
        files[f"{label} {workload.kind}"] = file = str(caches / f"{len(workers)}.npz")
        workers[-1].ask("load", workload, file)
    measuring.check_equal(files)
    return workers


def _pass(label: str, workload: Workload, caches: Path) -> float:
    with closing(Worker(label, caches, tuned_malloc=label == "torch")) as worker:
        return float(worker.ask("first_call", workload))


def embedding(backend: str, turns: int, caches: Path) -> list[str]:
    """The first pass over all batches in a new process, over eager PyTorch's."""
    with ExitStack() as stack:
        ours = [(backend, _dynamic(SENTENCES)), (backend, SENTENCES)]
        _loaded(stack, [*ours, ("torch", SENTENCES)], caches)
    rounds = []
    for _ in range(turns):
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            cold = _pass(backend, _dynamic(SENTENCES), Path(first))
            eager = _pass("torch", SENTENCES, caches)
            cached = _pass(backend, _dynamic(SENTENCES), Path(first))
            rounds.append([eager, cold, cached, _pass(backend, SENTENCES, Path(second))])
    eager, *times = map(statistics.median, zip(*rounds, strict=True))
    with closing(Worker(backend, caches)) as worker:
        unseen = worker.ask("unseen_sizes", _dynamic(SENTENCES))
    ratios = (f"{seconds:.2f} s, {seconds / eager:.2f}" for seconds in times)
    return [
        backend,
        f"{eager:.2f} s",
        *ratios,
        f"{statistics.median(unseen):.2f}, {max(unseen):.2f}",
    ]


def both_ways(backend: str, workload: Workload, turns: int, caches: Path) -> list[str]:
    """The static time, and the dynamic over that."""
    with ExitStack() as stack:
        workers = _loaded(stack, [(backend, _dynamic(workload)), (backend, workload)], caches)
        dynamic, static = (row["ms"] for row in measuring.take_turns(workers, turns))
    return [f"{static:.1f}", f"{dynamic / static:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    compilers = [name for name in slope.backends() if name != "numpy"]
    parser.add_argument("--backends", nargs="+", choices=compilers, default=compilers)
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--passes", type=int, default=3, help="turns of the sentences")
    parser.add_argument("--caches", type=Path, help="keep here the caches of all but cold passes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        caches = args.caches or Path(folder)
        caches.mkdir(exist_ok=True)
        ways = ["`dynamic_dims`, cold", "`dynamic_dims`, cached", "plain `jit`, cold"]
        header = [SENTENCES.name, "torch", *ways, "a new size over a later call: median, most"]
        table(
            header, (embedding(name, args.passes, caches) for name in args.backends if args.passes)
        )
        header = [f"{b}{what}" for b in args.backends for what in (" ms", ", dynamic over static")]
        rows = (
            [w.name, *(x for b in args.backends for x in both_ways(b, w, args.turns, caches))]
            for w in BOTH_WAYS
        )
        table(["workload", *header], rows)


if __name__ == "__main__":
    main()

"""PyTorch's models through `torch.compile(backend="slope")`, beside ONNX Runtime and Inductor.

Each library runs in a process of its own, and the results are checked against each other first.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import measuring
from measuring import Worker
from report import table
from workloads import Workload

import slope

# The batch, and then the tokens, the image's side or the frames. T5 has a source and a target.
_MODELS = [
    ("bert", (8, 128)),
    ("bert", (1, 16)),
    ("vit", (1, 224)),
    ("convnext", (1, 224)),
    ("mobilenet", (1, 224)),
    ("whisper", (1, 3000)),
    ("llama", (1, 128)),
    ("t5", (1, 64, 64)),
]
_STEPS = [("bert_step", (8, 128)), ("vit_step", (4, 224)), ("mobilenet_step", (8, 224))]
INFERENCE, TRAINING = ([Workload("transformers", *row) for row in x] for x in (_MODELS, _STEPS))
PEERS = "onnxruntime", "inductor", "eager"


def _worker(variant: str, caches: Path, tuned: bool) -> closing[Worker]:
    return closing(Worker(variant, caches, tuned and variant in PEERS, library="transformers"))


def times(workload: Workload, variants: list[str], turns: int, caches: Path) -> dict[str, float]:
    """Milliseconds a call, by variant."""
    with ExitStack() as stack:
        workers = [stack.enter_context(_worker(name, caches, tuned=True)) for name in variants]
        files = {name: str(caches / f"{name}.npz") for name in variants}
        for worker, file in zip(workers, files.values(), strict=True):
            worker.ask("load", workload, file)
        measuring.check_equal(files)
        rows = measuring.take_turns(workers, turns)
    return {name: row["ms"] for name, row in zip(variants, rows, strict=True)}


def cost(variant: str, workload: Workload, caches: Path) -> dict[str, float]:
    """The first call and the memory of a new process, with the default allocator."""
    with _worker(variant, caches, tuned=False) as worker:
        return worker.ask("cost", workload)


def _print(header: list[str], rows: dict[str, list[float]], plain: int) -> None:
    """A table whose columns from `plain` on are ratios, with their means."""
    lines = [
        [name, *(f"{x:.3g}" if x < 100 else f"{x:.0f}" for x in row[:plain])]
        + [f"{x:.2f}" for x in row[plain:]]
        for name, row in rows.items()
    ]
    columns = list(zip(*rows.values(), strict=True))[plain:]
    means = (f"{statistics.geometric_mean(column):.2f}" for column in columns)
    table(header, [*lines, ["geometric mean", *[""] * plain, *means]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    compilers = [name for name in slope.backends() if name != "numpy"]
    parser.add_argument("filters", nargs="*", help="parts of the workloads' names")
    parser.add_argument("--backends", nargs="+", choices=compilers, default=compilers[:1])
    parser.add_argument("--turns", type=int, default=9)
    args = parser.parse_args()
    inference, training = (
        [w for w in group if not args.filters or any(part in w.name for part in args.filters)]
        for group in (INFERENCE, TRAINING)
    )
    ours, speeds, steps, costs = args.backends, {}, {}, {}
    for workload in inference:
        with tempfile.TemporaryDirectory() as folder:
            # These come first, while the caches are empty, and they fill them for the timing.
            cold = {name: cost(name, workload, Path(folder)) for name in (*ours, *PEERS[1:])}
            unfrozen = workload._replace(kind=f"{workload.kind}_unfrozen")
            peaks = [cost(name, unfrozen, Path(folder))["peak_mb"] for name in ours]
            ms = times(workload, [*ours, *PEERS], args.turns, Path(folder))
        speeds[workload.name] = [*ms.values(), *(ms[a] / ms[b] for a in ours for b in PEERS)]
        first, peak = cold["inductor"]["first_call"], cold["eager"]["peak_mb"]
        costs[workload.name] = [first, peak]
        for name, plain in zip(ours, peaks, strict=True):
            own = cold[name]
            costs[workload.name] += own["first_call"] / first, plain / peak, own["peak_mb"] / peak
        print(workload.name, ms, costs[workload.name], file=sys.stderr)
    for workload in training:
        with tempfile.TemporaryDirectory() as folder:
            ms = times(workload, [*ours, *PEERS[1:]], args.turns, Path(folder))
        best = min(ms[name] for name in PEERS[1:])
        steps[workload.name] = [*ms.values(), *(ms[name] / best for name in ours)]
        print(workload.name, ms, file=sys.stderr)

    if inference:
        header = [f"{name} ms" for name in (*ours, *PEERS)]
        ratios = [f"{a} / {b}" for a in ours for b in PEERS]
        _print(["inference", *header, *ratios], speeds, len(header))
        kinds = "cold first call / inductor's", "peak / eager's", "frozen, peak / eager's"
        header = ["inductor's cold first call, s", "eager's peak memory, MB"]
        _print(["costs", *header, *(f"{a}: {b}" for a in ours for b in kinds)], costs, len(header))
    if training:
        header = [f"{name} ms" for name in (*ours, *PEERS[1:])]
        _print(["training", *header, *(f"{a} / faster torch" for a in ours)], steps, len(header))


if __name__ == "__main__":
    main()

"""Products and training in bfloat16 and int8 beside PyTorch, and language models beside llama.cpp.

Each library runs in a process of its own, and the results are checked against each other first.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import llamas
import measuring
from measuring import Worker
from report import table
from with_precision import ANSWER, PROMPT
from workloads import WORKLOADS, Workload

import slope

_PEERS = "torch", "torch.compile", "llama.cpp"
_TRANSFORMER = WORKLOADS["transformer 4x256x128x8x4x1024"].sizes
_ROOM, _MORE_ROOM = 512, 4096
# Of the largest logit. llama.cpp rounds activations to 8 bits, and bfloat16 has no more.
_LOGITS = 0.1
Entrant = tuple[str, Workload]


def _workload(kind: str, *settings: Any) -> Workload:
    return Workload("precision", kind, settings)


class Run:
    """Each public method gives the rows of one group: a name, and a figure and a ratio for each."""

    def __init__(self, backends: Sequence[str], turns: int, scratch: Path) -> None:
        self._backends, self._turns, self._scratch = backends, turns, scratch

    def _worker(self, variant: str, tuned: bool) -> closing[Worker]:
        return closing(Worker(variant, self._scratch, tuned and variant in _PEERS, "precision"))

    def _times(self, entrants: Sequence[Entrant], share: float) -> list[float]:
        with ExitStack() as stack:
            workers = [stack.enter_context(self._worker(name, True)) for name, _ in entrants]
            files = {f"{x[0]} {i}": str(self._scratch / f"{i}.npz") for i, x in enumerate(entrants)}
            for worker, (_, workload), file in zip(workers, entrants, files.values(), strict=True):
                worker.ask("load", workload, file)
            measuring.check_equal(files, share)
            return [row["ms"] for row in measuring.take_turns(workers, self._turns)]

    def _ours(self, workload: Workload) -> list[Entrant]:
        return [(name, workload) for name in self._backends]

    def _row(self, name: str, ours: Sequence[float], theirs: Sequence[float]) -> list[str]:
        pairs = zip(ours, theirs * (len(ours) // len(theirs)), strict=True)
        cells = [f"{a:.{3 if a < 1000 else 4}g}, {a / b:.2f}" for a, b in pairs]
        print(name, cells, file=sys.stderr)
        return [name, *cells]

    def products(self) -> Iterator[list[str]]:
        for dtype in "bfloat16", "int8":
            workload = _workload("product", dtype, 1024)
            entrants = [*self._ours(workload), ("torch", workload)]
            *ours, peer = self._times(entrants, 2**-7 if dtype == "bfloat16" else 0)
            yield self._row(f"a 1024 product in {dtype}, ms | torch's", ours, [peer])

    def training(self) -> Iterator[list[str]]:
        mixed, plain = (_workload("step", on, *_TRANSFORMER) for on in (True, False))
        peers, n = [(name, mixed) for name in _PEERS[:2]], len(self._backends)
        times = self._times([*self._ours(mixed), *self._ours(plain), *peers], 0.01)
        name = "a transformer's step under autocast, ms"
        yield self._row(f"{name} | float32", times[:n], times[n : 2 * n])
        yield self._row(f"{name} | the faster torch's autocast", times[:n], [min(times[2 * n :])])

    def _model(self, name: str, precision: str) -> Any:
        """Write its files, and return the function from a room and a way to read to a workload."""
        (folder := self._scratch / "model").mkdir(exist_ok=True)
        llamas.write(folder, name, precision)
        return lambda *settings: _workload("llama", str(folder), precision, *settings)

    def _beside_llama_cpp(self, name: str, workload: Workload, count: int) -> list[str]:
        times = self._times([*self._ours(workload), ("llama.cpp", workload)], _LOGITS)
        *ours, peer = (ms / count for ms in times)
        return self._row(f"{name}, ms | llama.cpp", ours, [peer])

    def smollm2(self) -> Iterator[list[str]]:
        for precision in llamas.FORMATS:
            workload, name = self._model("smollm2", precision), f"SmolLM2 in {precision}"
            yield self._beside_llama_cpp(f"{name}: a token", workload(_ROOM, False), ANSWER)
            yield self._beside_llama_cpp(f"{name}: a prompt of {PROMPT}", workload(_ROOM, True), 1)
        entrants = [x for room in (_MORE_ROOM, _ROOM) for x in self._ours(workload(room, False))]
        times, n = [ms / ANSWER for ms in self._times(entrants, 1e-3)], len(self._backends)
        name = f"{name}: a token with room for {_MORE_ROOM}, ms | room for {_ROOM}"
        yield self._row(name, times[:n], times[n:])

    def billion(self) -> Iterator[list[str]]:
        workload, peaks = self._model("billion", "int4")(_ROOM, False), []
        yield self._beside_llama_cpp("a Llama of 1.2B in int4: a token", workload, ANSWER)
        for name in *self._backends, "llama.cpp":
            with self._worker(name, tuned=False) as worker:
                peaks.append(worker.ask("cost", workload)["peak_mb"])
        yield self._row("its peak memory, MB | llama.cpp", peaks[:-1], peaks[-1:])


def main() -> None:
    groups = ["products", "training", "smollm2", "billion"]
    compilers = [name for name in slope.backends() if name != "numpy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--backends", nargs="+", choices=compilers, default=compilers)
    parser.add_argument("--turns", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(args.backends, args.turns, Path(scratch))
        rows = [row for group in args.groups for row in getattr(run, group)()]
    header = ["what", "over", *(f"{name}, and the ratio" for name in args.backends)]
    table(header, [[*name.split(" | "), *cells] for name, *cells in rows])


if __name__ == "__main__":
    main()

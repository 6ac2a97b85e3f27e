"""The share of a data-parallel Adam step that goes to communication, with ranks on this host.

A step is a jitted gradient, `all_reduce`, and a jitted update. The ranks meet at a barrier before
`all_reduce`, so that waiting for the slowest is counted apart. For scale, one process with all the
cores takes the whole batch in one jitted step; the two must get the same gradient.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import slope
from slope import nn, optim

WIDTHS = (784, 512, 512, 10)
ROUNDS, SECONDS = 3, 0.4


def gradient(model: nn.Module, x: slope.Tensor, y: slope.Tensor) -> nn.Module:
    return slope.grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)


def work(backend: str, batch: int, out: Path) -> None:
    """As one rank, write the first step's gradient and the median time of each phase."""
    import slope_mpi as mpi

    slope.set_backend(backend)
    slope.manual_seed(0)
    layers = [part for n in itertools.pairwise(WIDTHS) for part in (nn.ReLU(), nn.Linear(*n))]
    model = nn.Sequential(*layers[1:])
    opt = optim.Adam(model, lr=1e-5)
    x, y = mpi.shard((slope.randn(batch, WIDTHS[0]), slope.randint(0, WIDTHS[-1], (batch,))))
    backward = slope.jit(gradient)
    update = slope.jit(lambda m, opt, grads: opt(m, grads), donate_argnums=(0, 1))
    whole = slope.jit(lambda m, opt, x, y: opt(m, gradient(m, x, y)), donate_argnums=(0, 1))

    def step() -> list[float]:
        nonlocal model, opt
        marks = [time.perf_counter()]
        if mpi.world_size() == 1:
            model, opt = whole(model, opt, x, y)
            return [time.perf_counter() - marks[0], 0, 0]
        grads = backward(model, x, y)
        marks.append(time.perf_counter())
        mpi.barrier()
        marks.append(time.perf_counter())
        grads = mpi.all_reduce(grads, "mean", weight=len(x))
        marks.append(time.perf_counter())
        model, opt = update(model, opt, grads)
        return [time.perf_counter() - marks[0], marks[3] - marks[2], marks[2] - marks[1]]

    first = mpi.all_reduce(backward(model, x, y), "mean", weight=len(x))
    steps = mpi.broadcast(max(5, int(SECONDS / min(step()[0] for _ in range(3)))))
    times = [
        statistics.median(phase) for phase in zip(*(step() for _ in range(steps)), strict=True)
    ]
    times = mpi.all_reduce(times, "mean")
    if mpi.rank() == 0:
        slope.save({"gradient": first, "times": times}, out)


def measure(ranks: int, backend: str, batch: int) -> Any:
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)] if ranks > 1 else []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.safetensors")
        command = [sys.executable, __file__, "--backend", backend, "--batch", str(batch)]
        subprocess.run([*mpiexec, *command, "--out", out], check=True, stdin=subprocess.DEVNULL)
        return slope.load(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--backend", nargs="+", choices=slope.backends(), default=slope.backends())
    parser.add_argument("--batch", nargs="+", type=int, default=[256, 2048], help="over all ranks")
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.out:
        work(args.backend[0], args.batch[0], args.out)
        return
    if args.ranks < 2:
        parser.error("--ranks must be at least 2")
    print("| backend | batch | step ms | all_reduce ms | communicating | waiting | / one process |")
    print("| --- " * 7 + "|")
    for backend, batch in itertools.product(args.backend, args.batch):
        rounds = [[measure(n, backend, batch) for n in (args.ranks, 1)] for _ in range(ROUNDS)]
        shared, single = (run["gradient"] for run in rounds[0])
        for name, wanted in single.items():  # by norm, since rounding may flip a ReLU or two
            assert (shared[name] - wanted).norm() < 0.01 * wanted.norm(), f"{name} differs"
        (step, talk, wait), (alone, _, _) = (
            map(statistics.median, zip(*(run["times"] for run in runs), strict=True))
            for runs in zip(*rounds, strict=True)
        )
        shares = f"{talk / step:.0%} | {wait / step:.0%} | {step / alone:.2f}"
        print(
            f"| {backend} | {batch} | {step * 1e3:.1f} | {talk * 1e3:.2f} | {shares} |", flush=True
        )


if __name__ == "__main__":
    main()

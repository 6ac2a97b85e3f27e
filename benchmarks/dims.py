"""What first-class dims cost: against Slope's positional ops, and against functorch.dim.

Each library runs in its own process. Every form's result is checked against the others first, and
then the forms take turns. A time is the median of the turns; a ratio is the median of the turns'.

    python benchmarks/dims.py [eager] [matmul] [attention] [--backend NAME] [--turns N]
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

Call = Callable[[], Any]
Forms = dict[str, dict[str, Call]]  # by case, then "dims" or "positional"


def inputs(lib: Any, *shapes: tuple[int, ...]) -> list[Any]:
    rng = np.random.default_rng(0)
    return [lib.tensor(rng.standard_normal(shape, dtype=np.float32)) for shape in shapes]


def eager(lib: Any, dims: Any, backend: str) -> Forms:
    """Single ops on tensors so small that only the overhead counts."""
    a, b, w, cube = inputs(lib, (4, 4), (4, 4), (4, 4), (4, 4, 4))
    ids = lib.tensor(np.array([3, 0, 1, 1]))
    i, j, k, h, f, short = dims(sizes=[4, 4, 4, 2, 2, 3])
    x, y, other, rows, at = a[i, j], b[i, j], b[j, k], cube[i, j], ids[i]
    functional = lib.nn.functional
    linear, normalize, mse = functional.linear, functional.normalize, functional.mse_loss
    cases = {
        "bind": (lambda: a[i, j], lambda: a[:, :]),
        "order": (lambda: x.order(j, i), lambda: a.permute(1, 0)),
        "exp": (lambda: x.exp(), lambda: a.exp()),
        "add": (lambda: x + y, lambda: a + b),
        "add, other dims": (lambda: x + other, lambda: a[:, :, None] + b),
        "multiply, order": (lambda: (x * y).order(i, j), lambda: a * b),
        "sum": (lambda: x.sum(j), lambda: a.sum(1)),
        "softmax": (lambda: x.softmax(j), lambda: a.softmax(1)),
        "multiply, sum": (lambda: (x * other).sum(j), lambda: a @ b),
        "linear": (lambda: linear(rows, w), lambda: linear(cube, w)),
        "roll": (lambda: rows.roll(1, 0), lambda: cube.roll(1, 2)),
        "normalize": (lambda: normalize(rows, 2, -1), lambda: normalize(cube, 2, -1)),
        "split an axis": (lambda: a[i, (h, f)], lambda: a.reshape(4, 2, 2)),
        "shift": (lambda: a[short + 1, j], lambda: a[1:]),
        "lookup": (lambda: w[at, j], lambda: w[ids]),
        # These have no shortcut, and so take the path that serves any op.
        "cat": (lambda: lib.cat([rows, rows]), lambda: lib.cat([cube, cube], 2)),
        "flip": (lambda: rows.flip(0), lambda: cube.flip(2)),
        "mse_loss": (lambda: mse(rows, rows), lambda: mse(cube, cube, reduction="none").mean(2)),
    }
    LAYOUT[:] = i, short, j, k, h, f
    return {name: {"dims": pair[0], "positional": pair[1]} for name, pair in cases.items()}


def matmul(lib: Any, dims: Any, backend: str) -> Forms:
    a, b = inputs(lib, (1024, 1024), (1024, 1024))

    def with_dims() -> Any:
        i, j, k = dims(3)
        return (a[i, k] * b[k, j]).sum(k).order(i, j)

    return {"eager matmul, 1024": {"dims": with_dims, "positional": lambda: a @ b}}


def attention(lib: Any, dims: Any, backend: str) -> Forms:
    heads, qkv = 8, inputs(lib, *[(8, 256, 512)] * 3)

    def with_dims(q: Any, k: Any, v: Any) -> Any:
        b, s, t, h, f = dims(sizes=[None, None, None, heads, None])
        scores = (q[b, s, (h, f)] * k[b, t, (h, f)]).sum(f) * f.size**-0.5
        return (scores.softmax(t) * v[b, t, (h, f)]).sum(t).order(b, s, (h, f))

    def positional(*xs: Any) -> Any:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in xs)
        return ((q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)

    def compiled(fn: Any, backward: bool) -> Call:
        grad = lib.grad(lambda *xs: fn(*xs).square().sum(), (0, 1, 2))
        jitted = lib.jit(grad if backward else lambda *xs: (fn(*xs),), backend=backend)
        return lambda: jitted(*qkv)[0]

    return {
        f"attention, {name}, {backend}": {
            "dims": compiled(with_dims, backward),
            "positional": compiled(positional, backward),
        }
        for name, backward in (("forward", False), ("gradient", True))
    }


SUITES = {suite.__name__: suite for suite in (eager, matmul, attention)}
LAYOUT: list[Any] = []  # the order in which the dims of a result are compared


def as_array(x: Any) -> Any:
    own = getattr(x, "dims", ())
    return (x.order(*(d for d in LAYOUT if any(d is e for e in own))) if own else x).numpy()


def seconds(call: Call) -> float:
    """The time of one call, from a batch that lasts at least 20 ms."""
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 0.02 or not count:
        call()
        count += 1
    return elapsed / count


def peak_bytes(call: Call) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def serve(pipe: Any, library: str, suite: str, backend: str) -> None:
    if library == "slope":
        import slope as lib
        from slope_dims import dims
    else:
        import torch as lib
        from functorch.dim import dims
    cases = SUITES[suite](lib, dims, backend)
    pipe.send(list(cases))
    actions = {"result": lambda call: as_array(call()), "time": seconds, "peak": peak_bytes}
    while request := pipe.recv():
        action, case, form = request
        pipe.send(actions[action](cases[case][form]))


class Worker:
    """One library's process."""

    def __init__(self, *job: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far = context.Pipe()
        self._process = context.Process(target=serve, args=(far, *job), daemon=True)
        self._process.start()
        far.close()
        self.cases = self._pipe.recv()

    def ask(self, *request: str) -> Any:
        self._pipe.send(request)
        return self._pipe.recv()

    def close(self) -> None:
        self._pipe.send(None)
        self._process.join()


def compare(suite: str, backend: str, turns: int) -> None:
    """Print a row for each case of a suite."""
    libraries = ["slope", "torch"] if suite == "eager" else ["slope"]
    workers = {library: Worker(library, suite, backend) for library in libraries}
    entrants = [(library, form) for library in libraries for form in ("dims", "positional")]
    for case in workers["slope"].cases:
        first, *rest = (workers[library].ask("result", case, form) for library, form in entrants)
        for result in rest:
            np.testing.assert_allclose(result, first, rtol=1e-3, atol=1e-3, err_msg=case)
        times: dict[tuple[str, str], list[float]] = {entrant: [] for entrant in entrants}
        for turn in range(turns):
            for library, form in entrants[:: -1 if turn % 2 else 1]:
                times[library, form].append(workers[library].ask("time", case, form))
        medians = [statistics.median(each) for each in times.values()]
        if suite == "eager":
            ours, plain, theirs, their_plain = medians
            cells = [f"{1e6 * median:.1f}" for median in medians]
            cells += [f"{(ours - plain) / (theirs - their_plain):.2f}", f"{ours / theirs:.2f}"]
        else:
            ratio = statistics.median(a / b for a, b in zip(*times.values(), strict=True))
            cells = [*(f"{1e3 * median:.2f}" for median in medians), f"{ratio:.3f}"]
        if suite == "matmul":
            cells += [f"{workers['slope'].ask('peak', case, 'dims') / 2**20:.1f}"]
        print("|", " | ".join([case, *cells]), "|", flush=True)
    for worker in workers.values():
        worker.close()


COLUMNS = {
    "eager": "op (us) | slope-dims | Slope | functorch.dim | torch | overhead ratio | time ratio",
    "matmul": "case | dims (ms) | positional (ms) | ratio | peak allocation with dims (MiB)",
    "attention": "case | dims (ms) | positional (ms) | ratio",
}


def main() -> None:
    import slope

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--backend", action="append", choices=slope.backends())
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    for suite in options.suites or SUITES:
        print(f"\n| {COLUMNS[suite]} |\n{'| --- ' * (COLUMNS[suite].count('|') + 1)}|")
        for backend in options.backend or slope.backends() if suite == "attention" else [""]:
            compare(suite, backend, options.turns)


if __name__ == "__main__":
    main()

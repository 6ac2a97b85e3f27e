"""Checks the exported train steps in this folder, and times them beside PyTorch.

It needs NumPy, PyTorch and iree-base-runtime. Each library and mode has a process of its own, and
they take turns. All compute in float32, keep their state and batch on the device, and must give the
same loss after two updates. The ratio is to PyTorch's fastest mode.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import measuring
import steps
from measuring import MeasurementError
from workloads import Workload

MODES = "eager", "compile", "eager+graph", "compile+graph"
measuring.PEERS |= {"slope": ("export", ""), **{mode: ("pytorch", mode) for mode in MODES}}


def times(workload: Any, modes: list[str], turns: int) -> dict[str, float | None]:
    """Milliseconds a step. A mode of PyTorch's that fails, as without Triton, has None."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers, files = [], {}
        for label in "slope", *modes:
            worker = stack.enter_context(closing(measuring.Worker(label, scratch)))
            try:
                worker.ask("load", workload, file := str(scratch / f"{label}.npz"))
            except MeasurementError:
                if label == "slope":
                    raise
            else:
                workers.append(worker)
                files[label] = file
        if len(workers) == 1:
            raise MeasurementError("PyTorch failed in every mode")
        measuring.check_equal(files)
        measured = measuring.take_turns(workers, turns)
        return dict.fromkeys(modes) | {x: m["ms"] for x, m in zip(files, measured, strict=True)}


def main() -> int:
    kit = steps.index()
    usual = list(MODES if kit["target"].startswith("cuda") else MODES[:2])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=kit["steps"], default=list(kit["steps"]))
    parser.add_argument("--modes", nargs="+", choices=usual, default=usual, help="of PyTorch")
    parser.add_argument("--turns", type=int, default=9)
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    rows, failures = [], []
    for kind in args.only:
        workload = Workload(*kit["steps"][kind]["workload"])
        print(f"\n{workload.name}, copying everything to the device and back:", flush=True)
        if subprocess.run([sys.executable, "-m", kind], cwd=steps.HERE).returncode:
            failures.append(f"{kind}: the export did not pass its own check")
            continue
        try:
            ms = times(workload, args.modes, args.turns)
        except MeasurementError as error:
            failures.append(f"{kind}: {error}")
            continue
        cells = ["failed" if ms[x] is None else f"{ms[x]:.4g}" for x in ("slope", *args.modes)]
        ratio = ms["slope"] / min(filter(None, map(ms.get, args.modes)))
        rows.append([workload.name, *cells, f"{ratio:.2f}"])
    heads = ["ms a step", f"Slope on {kit['target']}", *(f"torch {x}" for x in args.modes), "ratio"]
    print()
    for row in heads, ["---"] * len(heads), *rows:
        print(f"| {' | '.join(row)} |")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

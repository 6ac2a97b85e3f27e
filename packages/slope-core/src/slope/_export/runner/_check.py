"""Checks the export against the figures that were recorded with it, and times it."""

from __future__ import annotations

import hashlib
import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _figures
from ._function import Function

_RIGHT, _WRONG, _UNCHECKED = 0, 1, 2
_SECONDS, _MOST_CALLS = 0.3, 1000  # for timing one sample


def _changed_files(folder: Path, manifest: Any) -> Iterator[str]:
    for name, record in manifest["files"].items():
        if (folder / name).is_file():  # those that it needs in order to run have loaded
            with (folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != record["sha256"]:
                    yield name


def _read(path: Path) -> Any:
    try:
        recorded = json.loads(path.read_bytes())
        found = recorded["format"], recorded["version"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"{path} cannot be read ({error}). Copy the folder again, or export it again.")
    if found != (_figures.FORMAT, _figures.VERSION):
        sys.exit(
            f"{path} has version {found[1]!r} of {found[0]!r}, but this code reads version "
            f"{_figures.VERSION} of {_figures.FORMAT!r}. Export it again."
        )
    return recorded


def _faults(manifest: Any, outputs: list[Any], recorded: list[Any]) -> Iterator[str]:
    for port, x, wanted in zip(manifest["outputs"], outputs, recorded, strict=False):
        name = f"the output {port['name']!a}"
        if (x.dtype.name, list(x.shape)) != (port["dtype"], wanted["shape"]):
            yield f"{name} is {x.dtype}{list(x.shape)}, not {port['dtype']}{wanted['shape']}"
        elif wanted["tolerance"] is not None:
            error = _figures.error(_figures.sums(np, x, wanted["scale"]), wanted["sums"], x.size)
            if error <= wanted["tolerance"]:
                continue
            if wanted["scale"] is None:
                yield f"{name} is wrong: its elements differ from the recorded ones"
            else:
                nans = f", and it has {count} NaN" if (count := np.isnan(x).sum()) else ""
                allowed = f"where rounding explains {wanted['tolerance']:.2g}"
                yield f"{name} is wrong: its relative error is {error:.2g}, {allowed}{nans}"


def _sample(run: Function, sample: Any) -> list[str]:
    """Run and time one sample, and say what is wrong with its first or last results."""
    manifest = run.manifest
    dtypes = [x["dtype"] for x in manifest["inputs"]] + ["uint64"] * manifest["seed"]
    pairs = enumerate(zip(dtypes, sample["inputs"], strict=True))
    inputs = [_figures.generated(np, i, dtype, recipe) for i, (dtype, recipe) in pairs]
    times: list[float] = []

    def call() -> list[Any]:
        start = time.perf_counter()
        outputs = run._outputs(inputs, sample["sizes"])
        times.append(time.perf_counter() - start)
        return outputs

    faults = list(_faults(manifest, last := call(), sample["outputs"]))
    while len(times) < 2 or (sum(times[1:]) < _SECONDS and len(times) <= _MOST_CALLS):
        last = call()
    sizes = "".join(f"{name!a} is {size}: " for name, size in sample["sizes"].items())
    print(
        f"{sizes}{1e3 * statistics.median(times[1:]):.3f} ms a call (the median of "
        f"{len(times) - 1}; the first took {1e3 * times[0]:.1f} ms)",
        flush=True,
    )
    return [sizes + fault for fault in faults or _faults(manifest, last, sample["outputs"])]


def main(run: Function) -> int:
    """Print a report, and return the exit status."""
    folder, manifest = Path(__file__).resolve().parent, run.manifest
    print(f"{manifest['backend']} export for {manifest['target']}", flush=True)
    changed = [
        f"{name} is not the file that was exported" for name in _changed_files(folder, manifest)
    ]
    for fault in changed:  # before any damaged code can end the process
        print(fault, file=sys.stderr, flush=True)
    recorded, faults = _read(folder / _figures.FILE), []
    for sample in recorded["samples"]:
        try:
            faults += _sample(run, sample)
        except Exception as error:  # whatever it is, the eager ops did not raise it
            if recorded["unchecked"] is None:
                faults.append(f"the call raised {type(error).__name__}: {error}")
            else:
                print(f"the call raised {type(error).__name__}: {error}", file=sys.stderr)
    for fault in faults:
        print(fault, file=sys.stderr)
    if changed or faults:
        return _WRONG
    if recorded["unchecked"] is not None:
        print(f"not checked: {recorded['unchecked']}", file=sys.stderr)
        return _UNCHECKED
    names = [port["name"] for port in manifest["outputs"]]
    loose = [
        ascii(name)
        for i, name in enumerate(names)
        if all(sample["outputs"][i]["tolerance"] is None for sample in recorded["samples"])
    ]
    if loose:
        print(f"not checked, as rounding alone can change them: {', '.join(loose)}")
    print(f"ok: {len(names) - len(loose)} of {len(names)} outputs agree with Slope's eager ops")
    return _RIGHT

"""The file of measurements. Each section maps the name of a row to what one run found for it."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

VERSION = 1
Results = dict[str, Any]


def empty() -> Results:
    return {"version": VERSION, "times": {}, "costs": {}, "layers": {}, "attention": {}}


def load(path: Path) -> Results:
    try:
        measured = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read the measurements in {path}: {error}")
    if not isinstance(measured, dict) or measured.get("version") != VERSION:
        sys.exit(f"{path} does not hold measurements of version {VERSION}. Name another file.")
    return measured


def save(measured: Results, path: Path) -> None:
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_text(json.dumps(measured, indent=1) + "\n")
    unfinished.replace(path)


def set_machine(measured: Results, machine: dict[str, Any]) -> None:
    """Record the machine, keeping the highest peaks that any run has seen on it."""
    old = measured.setdefault("machine", machine)
    if any(old[key] != machine[key] for key in ("processor", "cores", "versions")):
        sys.exit("those measurements are of another machine or other versions. Name a new file.")
    old["gflops"] = max(old["gflops"], machine["gflops"])
    old["bandwidth"] = {mb: max(x, old["bandwidth"][mb]) for mb, x in machine["bandwidth"].items()}

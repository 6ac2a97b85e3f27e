"""Runs program.py. Each export of the numpy backend has a copy of this file."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def load(folder: Path, manifest: Any, weights: Sequence[Any]) -> Callable[..., list[Any]]:
    """The function from inputs to outputs."""
    program = importlib.import_module(".program", __package__)

    def call(inputs: Sequence[Any], shapes: object) -> list[Any]:
        with np.errstate(all="ignore"):
            results = program.run(*weights, *inputs)
        # A result may be a view, a constant, an input or another result. The caller gets its own.
        outputs, held = [], set(map(id, [*weights, *inputs]))
        for x in results:
            own = x.ndim and x.base is None and id(x) not in held
            outputs.append(x if own else np.array(x, order="C"))
            held.add(id(x))
        return outputs

    return call

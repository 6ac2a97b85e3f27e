"""Maps the weights from their safetensors file."""

from __future__ import annotations

import json
import math
import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_CODES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"}


def load_weights(path: Path, expected: Sequence[Mapping[str, Any]]) -> list[Any]:
    """A read-only array for each of the manifest's weights. bfloat16 comes as its bits."""
    try:
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        start = 8 + int.from_bytes(memory[:8], "little")
        if start > len(memory):
            raise ValueError("it is truncated, or not a safetensors file")
        header = json.loads(memory[8:start])
        return [_array(memory, start, header, **weight) for weight in expected]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ImportError(
            f"{path} cannot be read ({error}). Copy the folder again, or export it again."
        ) from None


def _array(
    memory: mmap.mmap, start: int, header: Any, name: str, dtype: str, shape: list[int]
) -> Any:
    held = np.dtype("uint16" if dtype == "bfloat16" else dtype)
    stored = _CODES.get(dtype, f"{held.kind.upper()}{8 * held.itemsize}"), shape
    if dtype == "complex128":  # which the format lacks
        stored = "F64", [*shape, 2]
    if name not in header or (header[name]["dtype"], header[name]["shape"]) != stored:
        raise ValueError(f"it has no {name} of type {dtype}{shape}")
    first, end = (start + offset for offset in header[name]["data_offsets"])
    if not start <= first <= end <= len(memory) or end - first != math.prod(shape) * held.itemsize:
        raise ValueError(f"it is truncated or damaged at {name}")
    return np.require(np.ndarray(shape, held, memory, first), requirements="A")

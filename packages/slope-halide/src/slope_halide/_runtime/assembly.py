"""Compiles the parts of the runtime that are written in LLVM IR."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from slope.backend import cached
from slope_halide._llvm import object_code

INTERPRETER = "pool.ll", "interpreter.ll"  # the files that an export needs too
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}


def assembled(
    files: Sequence[str], architecture: str, threads: int, prefix: str = "slope"
) -> bytes:
    """The object code for a pool of up to `threads`. Its symbols begin with `prefix`."""
    text = "".join(Path(__file__).with_name(name).read_text(encoding="ascii") for name in files)
    settings = {
        "MONOTONIC": time.CLOCK_MONOTONIC,
        "PAUSE": _PAUSES.get(architecture, ""),
        "MOST_THREADS": threads,
        "THREAD_BYTES": 128 * threads,
        "@slope_": f"@{prefix}_",
    }
    for name, value in settings.items():
        text = text.replace(name, str(value))
    key = "llvmlite", llvmlite.__version__, llvm.get_default_triple(), architecture, text
    return cached(key, lambda: object_code(text, architecture))

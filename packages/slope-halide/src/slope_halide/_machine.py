"""The facts about the processor that schedules depend on."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from slope.errors import BackendError

MOST_THREADS = 256


class Machine(NamedTuple):
    """A processor, as far as the scheduling rules care."""

    vector_bytes: int
    registers: int
    threads: int

    @property
    def lanes(self) -> int:
        """How many float32 values a vector holds."""
        return self.vector_bytes // 4


def _threads() -> int:
    chosen = os.environ.get("SLOPE_NUM_THREADS")
    if not chosen:
        usable = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        return min(usable or 1, MOST_THREADS)
    if not (chosen.isascii() and chosen.isdigit() and 1 <= int(chosen) <= MOST_THREADS):
        raise BackendError(
            f"SLOPE_NUM_THREADS is {chosen!r}. Set it to a whole number from 1 to {MOST_THREADS}, "
            "or unset it to use every core."
        )
    return int(chosen)


@functools.cache
def host() -> Machine:
    """The processor that this process runs on."""
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    if features.get("avx512bw"):
        return Machine(64, 32, _threads())
    if features.get("sse2"):
        return Machine(32 if features.get("avx") else 16, 16, _threads())
    return Machine(16, 32, _threads())

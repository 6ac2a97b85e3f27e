"""The facts about the processor that schedules depend on."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from slope_numpy import MOST_THREADS, chosen_threads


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
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return chosen_threads() or min(usable or 1, MOST_THREADS)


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

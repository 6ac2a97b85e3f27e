"""Divides a host's cores among its ranks.

Halide's and IREE's workers are started later, as many as `usable_threads` then says. BLAS has
started its threads already, so it is told the number.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy  # noqa: F401  # loads the BLAS that is to be limited
from threadpoolctl import ThreadpoolController

from slope_numpy import chosen_threads, usable_threads


def _place(cpu: int) -> tuple[int, ...]:
    """A key that puts the hardware threads of a core, and the cores of a socket, side by side."""
    topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    try:
        return (*(int((topology / f).read_text()) for f in ("physical_package_id", "core_id")), cpu)
    except (OSError, ValueError):
        return (cpu,)


def usable() -> list[int]:
    """The CPUs that this process may run on, with neighbours together."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0), key=_place)
    return list(range(os.cpu_count() or 1))


def share(masks: Sequence[list[int]], me: int) -> list[int]:
    """The CPUs, at least one, for a rank of a host. Ranks that have the same mask split it."""
    cpus = masks[me]
    rivals, place = masks.count(cpus), masks[:me].count(cpus)
    start, stop = (n * len(cpus) // rivals for n in (place, place + 1))
    return cpus[start : max(stop, start + 1)]


def keep_to(cpus: list[int], ranks: int = 1) -> None:
    """Confine this process's threads to these CPUs, and to its part of a quota that ranks share."""
    if hasattr(os, "sched_setaffinity"):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):  # it has just ended
                os.sched_setaffinity(int(thread), cpus)
    threads = min(usable_threads(ranks), len(cpus))
    if threads < usable_threads() and not chosen_threads():
        os.environ["SLOPE_NUM_THREADS"] = str(threads)
    for pool in ThreadpoolController().lib_controllers:
        pool.set_num_threads(min(pool.num_threads, threads))

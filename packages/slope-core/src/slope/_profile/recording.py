"""Collects the times of kernels while any profile is open."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from slope._backends.protocol import Executable, Kernel, Record, TimedExecutable
from slope._base.dispatch import Values
from slope._base.sizes import Extent, numel
from slope._program.ir import Program


class Span(NamedTuple):
    """`runs` runs of a kernel that took `seconds` together, from `start` on `perf_counter`."""

    kernel: Kernel
    start: float
    seconds: float
    runs: int


class Call(NamedTuple):
    """One call of a compiled Program."""

    backend: str
    thread: int
    start: float
    seconds: float
    sizes: dict[str, Extent]
    spans: list[Span]


# The calls that each open profile has seen. Every compiled call looks at this, so it is a global.
open_logs: dict[object, list[Call]] = {}


def as_one_kernel(executable: Executable, program: Program) -> TimedExecutable:
    """For a backend that does not time its kernels."""
    traffic = sum(numel(x.shape) * x.dtype.itemsize for x in (*program.inputs, *program.outputs))
    kernel = Kernel("whole program", program.equations, traffic)

    def run(args: Values, reusable: Collection[int], record: Record) -> Sequence[Any]:
        start = time.perf_counter()
        results = executable(args, reusable)
        record(kernel, start, time.perf_counter() - start, 1)
        return results

    return run


def timed_call(
    executable: TimedExecutable,
    args: Values,
    reusable: Collection[int],
    backend: str,
    sizes: dict[str, Extent],
) -> Sequence[Any]:
    """Run an executable, and add the call to every open profile."""
    spans: list[Span] = []

    def record(kernel: Kernel, start: float, seconds: float, runs: int) -> None:
        spans.append(Span(kernel, start, seconds, runs))

    start = time.perf_counter()
    results = executable(args, reusable, record)
    call = Call(backend, threading.get_ident(), start, time.perf_counter() - start, sizes, spans)
    for log in list(open_logs.values()):
        log.append(call)
    return results

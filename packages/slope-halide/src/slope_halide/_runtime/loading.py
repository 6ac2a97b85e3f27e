"""Loads the plans of one Program as the functions that core calls."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from slope import backend
from slope.backend import Kernel, Record, Values
from slope_halide._packing import Packed
from slope_halide._plan.instructions import Plan
from slope_halide._runtime.executable import Executable
from slope_halide._runtime.profiling import TimedExecutable


def load(plan: Plan, packing: tuple[Plan, Packed] | None) -> backend.Executable:
    main = Executable(plan)
    if packing is None:
        return main
    pack, packed = Executable(packing[0]), packing[1]
    return lambda args, reusable: main(packed.after(args, lambda x: pack(x, ())), reusable)


def load_timed(plan: Plan, packing: tuple[Plan, Packed] | None) -> backend.TimedExecutable:
    main = TimedExecutable(plan).timed
    if packing is None:
        return main
    pack, packed = TimedExecutable(packing[0]).timed, packing[1]

    def run(args: Values, reusable: Collection[int], record: Record) -> Sequence[Any]:
        def renamed(kernel: Kernel, start: float, seconds: float, runs: int) -> None:
            record(kernel._replace(name=f"packing {kernel.name}"), start, seconds, runs)

        return main(packed.after(args, lambda x: pack(x, (), renamed)), reusable, record)

    return run

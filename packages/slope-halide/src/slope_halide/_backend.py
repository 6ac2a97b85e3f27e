"""The halide backend."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from slope import primitives as p
from slope.backend import Backend, Device, Emitted, Options, Params, Primitive, Program, Values
from slope.errors import BackendError
from slope_halide import _machine
from slope_halide._angles import with_c_angles
from slope_halide._libraries import by_library
from slope_halide._lowering import has_kernel, suits_kernel, worked_round
from slope_halide._machine import Machine
from slope_halide._packing import Packed, split
from slope_halide._plan import make_plan, policy_for
from slope_halide._plan.listing import listing
from slope_halide._platform import require_platform
from slope_halide._routines import has_routine, routine_for
from slope_halide._schedule import Scheduler
from slope_halide._schedule.quantized import has_packed_kernel
from slope_loops.rewrites import for_nests
from slope_loops.rewrites.convolutions import WINDOWED
from slope_numpy import poisoned_memory

if TYPE_CHECKING:
    from slope.backend import Exporter

AUTOSCHEDULERS = ("Adams2019", "Li2018", "Mullapudi2016")


class HalideBackend(Backend):
    """Compiles a Program to fused kernels for this CPU.

    Kernels are scheduled by rule. `autoscheduler` names one of Halide's own to schedule the maps
    and reductions instead: "Adams2019", "Li2018" or "Mullapudi2016".
    """

    name = "halide"
    protocol = 1
    priority = 20
    keeps_functions = True
    device_kinds: Mapping[str, int] = {"cuda": 0}  # behind iree, as these schedules are untuned

    def __init__(self, autoscheduler: str | None = None) -> None:
        require_platform()
        if autoscheduler is not None and autoscheduler not in AUTOSCHEDULERS:
            raise BackendError(
                f"halide: there is no autoscheduler {autoscheduler!r}. Choose one of "
                f"{', '.join(AUTOSCHEDULERS)}, or None for Slope's own rules."
            )
        self._autoscheduler = autoscheduler
        # An autoscheduler takes its estimates for the least sizes.
        self.dynamic_shapes = self.size_operations = self.shares_kernels = autoscheduler is None
        self._threads: int | None = None  # under test
        self._target: Machine | None = None  # if it is not this processor

    def devices(self, kind: str) -> Sequence[Device]:
        """The CUDA device, if there is one."""
        from slope_halide._cuda.backend import devices

        return devices()

    def on(self, kind: str, index: int = 0) -> Backend:
        """The backend that gives the kernels GPU schedules."""
        from slope_halide._cuda.backend import CudaBackend

        return CudaBackend()

    def supports(self, primitive: Primitive) -> bool:
        """Whether kernels, the plan or a routine can express it."""
        return (
            has_kernel(primitive)
            or primitive in (p.scan, p.packed_dot, p.argsort)
            or has_routine(primitive)
        )

    def supports_operands(self, primitive: Primitive, args: Values, params: Params) -> bool:
        """Whether they can for these operands."""
        if primitive is p.packed_dot:
            return has_packed_kernel(args, params)
        if primitive is p.dot_general and "accumulator" in params:
            is_usual = params["accumulator"].bits == 32 and params["accumulator"].kind != "u"
            return is_usual and args[0].dtype in policy_for(self._processor()).narrow
        if has_routine(primitive):
            return routine_for(primitive, args, params) is not None
        suits = primitive in (p.scan, p.argsort) or suits_kernel(primitive, args, params)
        return suits and self.supports(primitive)

    def _processor(self) -> Machine:
        return self._target or _machine.host()

    def _for_machine(self, machine: Machine) -> HalideBackend:
        """A copy that rewrites and schedules for another processor."""
        twin = copy.copy(self)
        twin._target = machine
        return twin

    def _scheduler(self) -> Scheduler:
        machine = self._processor()._replace(threads=self._threads or self._processor().threads)
        return Scheduler(machine, policy_for(machine, bool(self._threads)), self._autoscheduler)

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """Bring an application to a form that the kernels take."""
        if (result := worked_round(primitive, args, params)) is not None:
            return result
        if primitive in (p.scan, p.while_loop) and (outs := with_c_angles(primitive, args, params)):
            return outs
        if primitive.traits.library and self._target is None:  # an export must stand alone
            return by_library(primitive, args, params, self._threads or self._processor().threads)
        known = self.supports(primitive) or primitive in WINDOWED
        if not known or self.name in primitive.lowerings or primitive.traits.routine:
            return None
        return for_nests(primitive, args, params, policy_for(self._processor()))

    def emit(self, program: Program, options: Options) -> Emitted:
        """Partition, schedule and plan. Kernels are compiled when the result is loaded."""
        # Choosing a backend loads them all, so llvmlite is imported only to compile.
        from slope_halide._runtime.loading import load, load_timed

        scheduler, parts = self._scheduler(), split(program, options.donations)
        plan = make_plan(parts.rest if parts else program, options.donations, scheduler)
        code, packing = listing(plan), None
        if parts:
            packing = make_plan(parts.packing, {}, scheduler), Packed(parts)
            weights = ", ".join(f"in{position}" for position in parts.positions)
            code += f"\nWhen {weights} change, this packs them into the last inputs.\n"
            code += listing(packing[0])

        return Emitted(
            code, lambda: load(plan, packing), lambda: load_timed(plan, packing), plan.bounds
        )

    @contextmanager
    def under_test(self, threads: int) -> Iterator[Backend]:
        """A copy that verifies its nests, plans for that many threads, and starts them."""
        twin = copy.copy(self)
        twin._threads = threads
        with poisoned_memory():
            yield twin

    def exporter(self, target: str | None) -> Exporter:
        """Exports native code, with a C interface, for this CPU or a generic one."""
        from slope_halide._export import HalideExporter

        return HalideExporter(self._for_machine, target, self._autoscheduler)

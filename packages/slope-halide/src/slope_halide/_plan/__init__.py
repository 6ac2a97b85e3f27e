"""From a Program to a plan: launches of kernels on planned memory, and jumps between them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial

from slope.backend import Equation, Extent, Program
from slope_halide._codegen import source
from slope_halide._ir import lanes
from slope_halide._machine import Machine
from slope_halide._plan.instructions import Launch, Plan
from slope_halide._plan.memory import Arena, ElasticArena
from slope_halide._plan.planner import lay_out
from slope_halide._routines import has_routine
from slope_halide._schedule import Lanes, Schedule, Scheduler
from slope_halide._schedule.dots import dots_of
from slope_halide._schedule.products import panel_width
from slope_loops.access import size_of
from slope_loops.extents import is_dynamic, may_exceed, typical
from slope_loops.partition import partition
from slope_loops.policy import Policy

_MOST_ELEMENTS = 2**30  # of an array whose size is symbolic, since its indices have 32 bits


def _largest(program: Program) -> list[Extent]:
    """Symbolic sizes, one of which is at least as large as any array's or any other in it."""
    arrays = (*program.inputs, *(x for equation in program.walk() for x in equation.outputs))
    sizes = dict.fromkeys([*map(size_of, arrays), *sorted(program.sizes, key=repr)])
    found: list[Extent] = []
    for size in sorted(filter(is_dynamic, sizes), key=typical, reverse=True):
        if all(may_exceed(size, larger) for larger in found):
            found.append(size)
    return found


def _has_own_kernel(equation: Equation) -> bool:
    return "halide" not in equation.primitive.lowerings and not has_routine(equation.primitive)


@cache
def policy_for(machine: Machine, verified: bool = False) -> Policy:
    """What the middle end must know of the kernels for a processor."""
    return Policy(
        _has_own_kernel,
        machine.threads,
        verified,
        in_lanes=lambda equation: _has_own_kernel(equation) and lanes.can_write(equation),
        narrow=tuple(dots_of(machine)),
        keeps_packed=True,
        panel_width=partial(panel_width, machine=machine),
    )


def _written(schedule: Schedule) -> tuple[str, list[Extent]]:
    if isinstance(schedule.loops, Lanes):
        return lanes.kernel(schedule.nest, schedule.loops)
    return source.write(schedule)


def make_plan(program: Program, donations: Mapping[int, int], scheduler: Scheduler) -> Plan:
    """A donated input is taken to be writable, and its output is left in its place."""
    fused = partition(program, scheduler.policy)
    arena = ElasticArena() if program.symbols else Arena()
    plan = Plan(program, donations, scheduler.machine, arena=arena)
    lay_out(plan, fused, dict(scheduler.stages(fused)))
    for launch in plan.instructions:
        for call in launch.calls if isinstance(launch, Launch) else ():
            if call.schedule:
                text, call.sizes = _written(call.schedule)
                call.kernel = plan.kernels.setdefault(text, len(plan.kernels))
    if program.symbols:
        plan.bounds = [*fused.bounds, *(_MOST_ELEMENTS - size for size in _largest(program))]
    return plan

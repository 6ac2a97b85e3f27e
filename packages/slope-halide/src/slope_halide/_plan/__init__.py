"""From a Program to a plan: launches of kernels on planned memory, and jumps between them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial

from slope.backend import Equation, Program
from slope_halide._codegen import source
from slope_halide._machine import Machine
from slope_halide._plan.instructions import Launch, Plan
from slope_halide._plan.planner import lay_out
from slope_halide._routines import has_routine
from slope_halide._schedule import Scheduler
from slope_halide._schedule.products import panel_width
from slope_loops.partition import partition
from slope_loops.policy import Policy


def _has_own_kernel(equation: Equation) -> bool:
    return "halide" not in equation.primitive.lowerings and not has_routine(equation.primitive)


@cache
def policy_for(machine: Machine, verified: bool = False) -> Policy:
    """What the middle end must know of the kernels for a processor."""
    width = partial(panel_width, machine=machine)
    return Policy(_has_own_kernel, machine.threads, verified, panel_width=width)


def make_plan(program: Program, donations: Mapping[int, int], scheduler: Scheduler) -> Plan:
    """A donated input is taken to be writable, and its output is left in its place."""
    fused = partition(program, scheduler.policy)
    plan = Plan(program, donations, scheduler.machine)
    lay_out(plan, fused, dict(scheduler.stages(fused)))
    for launch in plan.instructions:
        for call in launch.calls if isinstance(launch, Launch) else ():
            if call.schedule:
                call.kernel = plan.kernels.setdefault(
                    source.write(call.schedule), len(plan.kernels)
                )
    return plan

"""The conformance kit and the random programs."""

import re

import pytest

from slope import primitives as p
from slope import testing
from slope_halide import _backend
from slope_halide._angles import C_NAMES
from slope_halide._plan.instructions import Again, Launch
from slope_loops import partition


@pytest.mark.parametrize("group", testing.GROUPS)
def test_conformance(group):
    testing.check_conformance("halide", group)


def mechanisms(plan):
    launches = [step for step in plan.instructions if isinstance(step, Launch)]
    nests = [call.schedule.nest for step in launches for call in step.calls if call.schedule]
    source = "\n".join(plan.kernels)
    loops = [eq.params["body"] for eq in plan.program.walk() if "body" in eq.params]
    return {
        "a parallel launch": any(step.blocks.parallel for step in launches),
        "a stage": any(
            sum(call.kernel is not None for call in step.calls) > 1 and step.blocks.number != 1
            for step in launches
        ),
        "a product in a stage": "k.count, " in source,
        "a product that threads share": "parallel=True" in source,
        "an epilogue": any(
            {p.dot_general, p.add} <= {eq.primitive for eq in nest.computes} for nest in nests
        ),
        "several reductions in a nest": any(len(nest.reductions) > 1 for nest in nests),
        "a scan whose step is one launch": any(
            isinstance(step, Again) and step.target == number - 1
            for number, step in enumerate(plan.instructions)
        ),
        "packed weights": any(x.name == "slope.packed" for x in plan.program.primitives),
        "several windows at once": bool(re.search(r"schedule_across\(.*rows=[4-8]", source)),
        "a donation in place": "schedule_overwrite" in source,
        "a carry in place": any(p.scatter in body.primitives for body in loops),
        "nested loops": any(body.primitives & {p.while_loop, p.scan} for body in loops),
        "a native loop": bool(re.search(r"; LLVM IR\n.*%rows0", source)),
        "calls of a function": any(nest.has_calls and len(nest.computes) > 9 for nest in nests),
        "the C library's angles": any(x in C_NAMES for x in plan.program.primitives),
        "a library's routine": any(x.name == "slope.foreign" for x in plan.program.primitives),
        "one thread": plan.machine.threads == 1,
        "eight threads": plan.machine.threads == 8,
    }


def test_random_programs_reach_each_mechanism(monkeypatch):
    make_plan, with_recomputation = _backend.make_plan, partition.with_recomputation
    reached = {"recomputation": False}

    def planned(*args):
        for name, found in mechanisms(plan := make_plan(*args)).items():
            reached[name] = reached.get(name) or found
        return plan

    def recomputed(program, *rest):
        leaner = with_recomputation(program, *rest)
        reached["recomputation"] |= leaner is not program
        return leaner

    monkeypatch.setattr(_backend, "make_plan", planned)
    monkeypatch.setattr(partition, "with_recomputation", recomputed)
    testing.check_random_programs("halide", [*range(22), 33, 52, 57, 95], together=1)
    assert [name for name, found in reached.items() if not found] == []


@pytest.mark.sweep
@pytest.mark.parametrize("start", range(0, 1000, 25))
def test_a_thousand_random_programs(start):
    testing.check_random_programs("halide", range(start, start + 25), together=1)

"""Estimates of work, which decide on threads and on how often a loop may be stopped."""

from __future__ import annotations

from collections.abc import Iterator

from slope import primitives as p
from slope.backend import Equation, Extent, Program, Size, numel
from slope_iree._launches import dispatch

# Waking IREE's worker threads takes about as long as this many elementwise operations. Below it,
# the caller's thread does the work itself.
_WORTH_THREADS = 1 << 21
_MULTIPLY_ADDS_PER_OPERATION = 4
_STRETCH = 1 << 26  # work that takes some milliseconds, or at worst a large part of a second
_LAUNCH = 1 << 16  # work that takes as long as a step of a loop of launches


def _equations(program: Program) -> Iterator[Equation]:
    """Every equation, with those of a kernel in the place of its launch."""
    for equation in program.walk():
        is_launch = equation.primitive is dispatch
        yield from equation.params["launch"].computes if is_launch else [equation]


def work(program: Program) -> Extent:
    """A rough count of operations. A loop's body counts once, since threads meet on every step."""
    total = 0
    for equation in _equations(program):
        shapes = [atom.shape for atom in (*equation.inputs[:1], *equation.outputs[:1])]
        if equation.primitive is p.dot_general:
            depth = numel(shapes[0][axis] for axis in equation.params["contract"][0])
            total += numel(shapes[1]) * depth
        elif not equation.primitive.multiple and equation.primitive not in (p.broadcast, p.reshape):
            reads = "axes" in equation.params and equation.primitive is not p.gather
            total += numel(shapes[0 if reads else -1]) * _MULTIPLY_ADDS_PER_OPERATION
    return total


def driver(work: int) -> str:
    """The CPU driver for a call with this much work."""
    return "local-task" if work > _WORTH_THREADS * _MULTIPLY_ADDS_PER_OPERATION else "local-sync"


def _step_work(loop: Equation) -> Extent | None:
    """The work of one step with all the steps of the loops in it, or None if that has no bound."""
    body: Program = loop.params["body"]
    total = work(body) + (1 if "one_kernel" in loop.params else _LAUNCH)
    for inner in body.walk():
        if inner.primitive is p.while_loop:
            return None
        if inner.primitive is p.scan:
            each = _step_work(inner)
            if each is None:
                return None
            total += each * inner.params["length"]
    return total


def stretch(scan: Equation) -> int | None:
    """How many steps a scan may take without a look at the stop flag. None stands for all."""
    each, length = _step_work(scan), scan.params["length"]
    if each is None or isinstance(each, Size):
        return 1
    steps: int = max(1, _STRETCH // each)
    return None if isinstance(length, int) and length <= steps else steps


def may_run_long(program: Program) -> bool:
    """Whether any of its loops looks at the stop flag."""
    return any(
        loop.primitive is p.while_loop or (loop.primitive is p.scan and stretch(loop))
        for loop in program.walk()
    )

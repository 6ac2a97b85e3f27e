"""Decides whether a Program has enough work to share between threads."""

from __future__ import annotations

from slope import primitives as p
from slope.backend import Extent, Program, numel
from slope_iree._cpu.primitives import standard

# Waking IREE's worker threads takes about as long as this many elementwise operations. Below it,
# the caller's thread does the work itself.
_WORTH_THREADS = 1 << 21
_MULTIPLY_ADDS_PER_OPERATION = 4


def work(program: Program) -> Extent:
    """A rough count of operations. A loop's body counts once, since threads meet on every step."""
    total = 0
    for equation in map(standard, program.walk()):
        shapes = [atom.shape for atom in (*equation.inputs[:1], *equation.outputs[:1])]
        if equation.primitive is p.dot_general:
            depth = shapes[0][equation.params["contract"][0][0]]
            total += numel(shapes[1]) * depth
        elif not equation.primitive.multiple and equation.primitive not in (p.broadcast, p.reshape):
            reads = "axes" in equation.params and equation.primitive is not p.gather
            total += numel(shapes[0 if reads else -1]) * _MULTIPLY_ADDS_PER_OPERATION
    return total


def driver(work: int) -> str:
    """The CPU driver for a call with this much work."""
    return "local-task" if work > _WORTH_THREADS * _MULTIPLY_ADDS_PER_OPERATION else "local-sync"

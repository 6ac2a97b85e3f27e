"""How the operands of a product lie in memory, which decides whether a backend packs them."""

from __future__ import annotations

import math

from slope_loops.access import size_of
from slope_loops.indices import Digit, Index, Loop
from slope_loops.nests import Load, Nest, Node, in_order, loads_in, stride
from slope_loops.policy import Policy


def oriented(nest: Nest, swapped: bool) -> list[tuple[Node, Loop]]:
    """Each operand of a nest's product with its free loop, the left one first unless `swapped`."""
    assert nest.product is not None
    sides = list(zip(nest.product.args, nest.loops[-2:], strict=True))
    return sides[::-1] if swapped else sides


def is_adjacent(operand: Node, loop: Loop) -> bool:
    """Whether a vector along a loop loads neighbouring elements."""
    return all(stride(load.index, loop) == 1 for load in loads_in(in_order([operand])))


def runs(operand: Node, depth: Loop, longest: int, policy: Policy) -> tuple[int, int]:
    """For how many steps in a row an operand is worth reading in place, and how far each moves.

    A run is the whole depth, or divides it and is at most `longest`. With none, both are 0.
    """
    run, jump = depth.extent, 0
    for atom, k in operand.index.terms if isinstance(operand, Load) else ():
        if atom == depth:
            jump += k
        elif type(atom) is Digit and atom.inner == Index.of(depth):
            jump += k * (atom.divisor == 1)
            run = math.gcd(run, atom.extent if atom.divisor == 1 else atom.divisor)
        elif depth in Index.of(atom).atoms():
            return 0, 0
    if run < depth.extent:
        divisors = (
            n for n in range(policy.shortest_depth_run, min(run, longest) + 1) if run % n == 0
        )
        run = max(divisors, default=0)
    return (run, jump) if run and 0 < jump <= policy.longest_jump else (0, 0)


def is_packed(operand: Node, free: Loop, depth: Loop, width: int) -> bool:
    """Whether an operand lies in whole panels of this width, so that it can be read in place."""
    if not isinstance(operand, Load) or operand.index.factor(depth) != width:
        return False
    index, size = operand.index, size_of(operand.array)
    if free.extent <= width:
        return index.factor(free) == 1 and index.high + width - free.extent < size
    return (Digit(Index.of(free), 1, width), 1) in index.terms and index.high < size


def pass_depth(length: int, run: int, deepest: int) -> int:
    """How much of the depth one pass takes: whole runs, and equal parts if that can be had."""
    if length <= deepest:
        return length
    unit = run if 0 < run < length else 1
    passes = min(-(-2 * length // deepest), length // unit)
    even = (n for n in range(passes, 2 * passes) if length // unit % n == 0)
    return -(-(length // unit) // next(even, passes)) * unit

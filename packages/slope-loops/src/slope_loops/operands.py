"""How the operands of a product lie in memory, which decides whether a backend packs them."""

from __future__ import annotations

from slope.backend import Extent, surely_at_most
from slope_loops.access import size_of
from slope_loops.extents import content, gcd, is_dynamic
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


def runs(operand: Node, depth: Loop, longest: int, policy: Policy) -> tuple[Extent, int]:
    """For how many steps in a row an operand is worth reading in place, and how far each moves.

    A run is the whole depth, or divides it and is at most `longest`. With none, both are 0.
    """
    run, jump = depth.extent, 0
    for atom, k in operand.index.terms if isinstance(operand, Load) else ():
        if atom == depth:
            jump += k
        elif type(atom) is Digit and atom.inner == Index.of(depth):
            jump += k * (atom.divisor == 1)
            run = gcd(run, atom.extent if atom.divisor == 1 else atom.divisor)
        elif depth in Index.of(atom).atoms():
            return 0, 0
    if run != depth.extent:
        lengths = range(policy.shortest_depth_run, min(content(run), longest) + 1)
        run = max((n for n in lengths if content(run) % n == 0), default=0)
    is_near = not is_dynamic(jump) and 0 < jump <= policy.longest_jump
    return (run, jump) if run != 0 and is_near else (0, 0)


def is_packed(operand: Node, free: Loop, depth: Loop, width: int) -> bool:
    """Whether an operand lies in whole panels of this width, so that it can be read in place."""
    if not isinstance(operand, Load) or operand.index.factor(depth) != width:
        return False
    index, size = operand.index, size_of(operand.array)
    if surely_at_most(free.extent, width):
        return index.factor(free) == 1 and surely_at_most(
            index.high + width - free.extent + 1, size
        )
    return (Digit(Index.of(free), 1, width), 1) in index.terms and index.lies_in(size)


def pass_depth(length: Extent, run: Extent, deepest: int) -> int:
    """The most depth that one pass takes: whole runs, and equal parts if that can be had."""
    unit: int = 1 if run in (0, length) else run
    if is_dynamic(length):
        return max(deepest // 2 // unit, 1) * unit
    if (whole := int(length)) <= deepest:
        return whole
    passes = min(-(-2 * whole // deepest), whole // unit)
    even = (n for n in range(passes, 2 * passes) if whole // unit % n == 0)
    return -(-(whole // unit) // next(even, passes)) * unit

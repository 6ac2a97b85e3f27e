"""The scheduling rules: from a nest's loops and strides and the machine, to tile sizes.

Dimensions are numbered as Halide does, innermost first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from slope import primitives as p
from slope_halide._machine import Machine
from slope_loops.indices import Clamp, Loop
from slope_loops.nests import Apply, Load, Nest, Node, cost, loads_in, points, stride
from slope_loops.policy import Policy

_CACHE_LINE = 16  # elements
_ACCUMULATORS = 4  # vectors, enough to hide the latency of an addition
_WIDEST_STRIP = 1024  # elements of a row of accumulators
_FEW_NODES = 6  # of a term that is compiled once for each of several rows
_TALL_BLOCK = 96  # rows, a multiple of the height of nearly every register tile
_SHORT = 9  # steps of a reduction, few enough to unroll


class Map(NamedTuple):
    """Vectors of `width` along `dimension`; any dimension inside it is unrolled."""

    dimension: int
    width: int
    tile: tuple[int, int] | None = None  # a dimension to walk in runs, for transposed reads
    edges: bool = False  # give the padded ends of a row their own code


class Along(NamedTuple):
    """A reduction whose `width` accumulators lie along its innermost step, for `rows` results."""

    width: int
    lanes: int
    rows: int


class Across(NamedTuple):
    """A reduction with an accumulator for each of a strip of results, in vectors of `width`."""

    strip: int
    width: int
    unroll: int


class Update(NamedTuple):
    """An update, in order, but for vectors of `width` along the innermost loop."""

    width: int


def power_of_two(most: int) -> int:
    """The greatest up to `most`. Halide aborts on some masked stores of other widths."""
    return 1 << most.bit_length() - 1


def masked_width(nodes: Iterable[Node], loop: Loop, extent: int, lanes: int) -> int:
    """The width for a loop whose last vector is masked. Halide cannot mask a reversed load."""
    width = power_of_two(min(extent, lanes))
    backwards = any((stride(load.index, loop) or 0) < 0 for load in loads_in(nodes))
    return 1 if backwards and extent % width else width


def transposed(nodes: Iterable[Node], inner: Loop, outer: Loop) -> list[Load]:
    """The loads that are adjacent along the outer loop and not the inner."""
    return [n for n in _scattered(nodes, inner) if stride(n.index, outer) == 1]


def _scattered(nodes: Iterable[Node], loop: Loop) -> list[Load]:
    """The loads that a vector along the loop would make one element at a time."""
    return [n for n in loads_in(nodes) if stride(n.index, loop) not in (0, 1, -1, 2)]


def _has_masks(nodes: Iterable[Node]) -> bool:
    """Whether it combines conditions, which LLVM does badly in more than one vector at a time."""
    ops = [(n.primitive if isinstance(n, Apply) else None, n.dtype.kind) for n in nodes]
    return any(op is p.log or (kind == "b" and op not in (p.lt, p.eq)) for op, kind in ops)


def _map(nest: Nest, extents: list[int], machine: Machine) -> Map:
    loops, lanes, small = nest.loops[::-1], machine.lanes, len(nest.nodes) <= 64
    if small and len(loops) > 1 and extents[0] <= 4 and extents[1] >= lanes:
        return Map(1, lanes)
    extent, tile = extents[0], None
    for dimension, loop in enumerate(loops[1:], 1):
        if extents[dimension] >= lanes and transposed(nest.nodes, loops[0], loop):
            tile = dimension, power_of_two(min(extents[dimension], _CACHE_LINE))
    double = small and not tile and not _has_masks(nest.nodes)
    double &= extent % (2 * lanes) == 0 or extent >= 16 * lanes
    atoms = (atom for node in nest.nodes for index in node.indices for atom in index.atoms())
    edges = any(isinstance(atom, Clamp) and atom.inner.factor(loops[0]) for atom in atoms)
    width = min(extent, lanes * (2 if double and not edges else 1))
    return Map(0, width, tile, edges and extent > 4 * width)


def _reduction(nest: Nest, extents: list[int], machine: Machine, policy: Policy) -> Along | Across:
    term, lanes, count = nest.terms, machine.lanes, len(nest.reductions)
    length, extent = nest.steps[-1].extent, extents[0]
    along = (1 + lanes * len(_scattered(term, nest.steps[-1]))) / min(length, lanes)
    across = (1 + lanes * len(_scattered(term, nest.loops[-1]))) / min(extent, lanes)
    steps = points(nest.steps)
    few = len(term) <= 16 and not _has_masks(term)
    most = lanes * power_of_two(max(_ACCUMULATORS // count, 1)) if few else lanes
    if length >= 4 and along + 2 / steps < across:
        # Several rows at once share the loads of what they have in common, such as a vector.
        moves = {
            (stride(n.index, nest.loops[-1]), stride(n.index, nest.steps[-1]))
            for n in loads_in(term)
        }
        shared = (0, 1) in moves and len(term) <= _FEW_NODES and nest.work >= policy.parallel_work
        rows = _ACCUMULATORS if shared and extent >= _ACCUMULATORS and length >= 16 * lanes else 1
        # What follows the reduction is computed for that many rows as a vector.
        finish = cost(nest.finish)
        if len(term) <= _FEW_NODES and extent >= lanes and finish * lanes > 2 * steps + 128:
            rows = lanes if length <= 2 * lanes else _ACCUMULATORS
        width = min(most if rows == 1 else 2 * lanes, most, power_of_two(length))
        return Along(width, min(width, lanes), rows)
    if steps <= _SHORT or extent <= most or across > 1:
        width = min(extent, lanes if steps <= _SHORT or across > 1 else most)
        return Across(width, width, length if steps * len(term) <= 8 * _SHORT else 1)
    # Long rows are read whole, a few at a time, which the prefetcher follows best.
    strip = -(-extent // -(-extent // _WIDEST_STRIP))
    width = masked_width(term, nest.loops[-1], strip, lanes)
    return Across(strip, width, next(n for n in (4, 3, 2, 1) if length % n == 0))


def choose(
    nest: Nest, least: int, machine: Machine, policy: Policy
) -> Map | Along | Across | Update:
    """For any nest but a product. It is given at least `least` passes of its outer loop."""
    extents = [*(loop.extent for loop in nest.loops[:0:-1]), least]
    if nest.update is not None:
        inner = nest.loops[-1]
        dense = nest.destination.factor(inner) == stride(nest.destination, inner) == 1
        return Update(masked_width(nest.nodes, inner, extents[0], machine.lanes) if dense else 1)
    return (
        _reduction(nest, extents, machine, policy) if nest.steps else _map(nest, extents, machine)
    )


def grain(nest: Nest, machine: Machine, policy: Policy) -> int:
    """A number of passes of the outer loop that a block does best to be a multiple of."""
    if nest.period:  # enough whole tiles to make up for packing the other operand for each block
        return _TALL_BLOCK * -(-min(nest.loops[-1].extent, nest.steps[0].extent) // 128)
    if nest.product:
        return 1
    chosen, outer = choose(nest, nest.loops[0].extent, machine, policy), len(nest.loops) - 1
    if isinstance(chosen, Map):
        if chosen.tile and chosen.tile[0] == outer:
            return chosen.tile[1]
        return 2 * machine.lanes if chosen.dimension == outer else 1
    if outer or isinstance(chosen, Update):
        return 1
    return chosen.rows if isinstance(chosen, Along) else power_of_two(min(chosen.strip, 256))

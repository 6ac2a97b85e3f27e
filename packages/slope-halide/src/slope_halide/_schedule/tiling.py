"""The scheduling rules: from a nest's loops and strides and the machine, to tile sizes.

Dimensions are numbered as Halide does, innermost first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from slope import primitives as p
from slope.backend import Extent, is_static
from slope_halide._machine import Machine
from slope_loops.extents import divides, is_dynamic, least_positive, may_exceed, typical
from slope_loops.indices import Clamp, Loop
from slope_loops.nests import Apply, Load, Nest, Node, cost, loads_in, points, stride
from slope_loops.policy import Policy

_CACHE_LINE = 16  # elements
_PAGE_BYTES = 4096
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
    masked: bool = False  # a symbolic extent may be shorter than a vector or a run


class Along(NamedTuple):
    """A reduction whose `width` accumulators lie along its innermost step, for `rows` results."""

    width: int
    lanes: int
    rows: int
    masks: bool = True  # whether what is left of a symbolic length can be taken as a vector


class Across(NamedTuple):
    """A reduction with an accumulator for each of a strip of results, in vectors of `width`."""

    strip: int
    width: int
    unroll: int
    masked: bool = False  # a symbolic extent may be shorter than a strip
    rows: int = 1  # strips of the next dimension, which are done together


class Update(NamedTuple):
    """An update, in order, but for vectors of `width` along the innermost loop."""

    width: int


def power_of_two(most: int) -> int:
    """The greatest up to `most`. Halide aborts on some masked stores of other widths."""
    return 1 << most.bit_length() - 1


def masked_width(nodes: Iterable[Node], loop: Loop, extent: Extent, lanes: int) -> int:
    """The width for a loop whose last vector is masked. Halide cannot mask a reversed load."""
    width = power_of_two(min(typical(extent), lanes))
    steps = (stride(load.index, loop) for load in loads_in(nodes))
    backwards = any(isinstance(step, int) and step < 0 for step in steps)
    return 1 if backwards and not divides(width, extent) else width


def _may_lack(extent: Extent, count: int) -> bool:
    """Whether a loop that runs at all may have fewer passes."""
    return least_positive(extent) < count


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


def _map(nest: Nest, extents: list[Extent], machine: Machine) -> Map:
    loops, lanes, small = nest.loops[::-1], machine.lanes, len(nest.nodes) <= 64
    sizes = list(map(typical, extents))
    if (
        small
        and len(loops) > 1
        and not is_dynamic(extents[0])
        and sizes[0] <= 4 <= lanes <= sizes[1]
    ):
        if not _may_lack(extents[1], lanes):
            return Map(1, lanes)
        return Map(1, masked_width(nest.nodes, loops[1], extents[1], lanes), masked=True)
    extent, tile = extents[0], None
    for dimension, loop in enumerate(loops[1:], 1):
        if sizes[dimension] >= lanes and transposed(nest.nodes, loops[0], loop):
            tile = dimension, power_of_two(min(sizes[dimension], _CACHE_LINE))
    double = small and not tile and not _has_masks(nest.nodes)
    double &= divides(2 * lanes, extent) or not _may_lack(
        extent, 2 * lanes * (1 if is_dynamic(extent) else 8)
    )
    atoms = (atom for node in nest.nodes for index in node.indices for atom in index.atoms())
    edges = any(isinstance(atom, Clamp) and atom.inner.factor(loops[0]) != 0 for atom in atoms)
    width = min(sizes[0], lanes * (2 if double and not edges else 1))
    if masked := _may_lack(extent, width) or bool(tile and _may_lack(extents[tile[0]], tile[1])):
        width = masked_width(nest.nodes, loops[0], extent, width)
    return Map(0, width, tile, edges and sizes[0] > 4 * width, masked)


def _along(nest: Nest, extent: Extent, most: int, machine: Machine, policy: Policy) -> Along:
    term, lanes, step = nest.terms, machine.lanes, nest.steps[-1]
    length, steps = typical(step.extent), typical(points(nest.steps))
    # Several rows at once share the loads of what they have in common, such as a vector.
    moves = {(stride(n.index, nest.loops[-1]), stride(n.index, step)) for n in loads_in(term)}
    few = len(term) <= _FEW_NODES
    shared = (0, 1) in moves and few and typical(nest.work) >= policy.parallel_work
    rows = _ACCUMULATORS if shared and length >= 16 * lanes else 1
    # A prefetcher follows one stream in a page, so short rows of a large matrix go one by one.
    itemsize = min((n.dtype.itemsize for n in loads_in(term)), default=1)
    rows = 1 if length * itemsize < _PAGE_BYTES else rows
    rows = 1 if _may_lack(extent, rows) else rows
    # What follows the reduction is computed for that many rows as a vector.
    if few and not _may_lack(extent, lanes) and cost(nest.finish) * lanes > 2 * steps + 128:
        rows = lanes if length <= 2 * lanes else _ACCUMULATORS
    width = min(most if rows == 1 else 2 * lanes, most, power_of_two(length))
    if is_dynamic(step.extent):  # it may well be short
        width = min(width, max(lanes, power_of_two(least_positive(step.extent))))
    masks = masked_width(term, step, step.extent, width) > 1
    return Along(width, min(width, lanes), rows, masks)


def _window_rows(nest: Nest, lanes: int) -> int:
    """How many neighbouring windows to take at once, if they have the same weights."""
    if len(nest.loops) < 3 or len(nest.reductions) > 1 or len(nest.terms) > 2 * _FEW_NODES:
        return 1
    *_, outer, inner = nest.loops
    if not is_static([outer.extent, inner.extent, nest.steps[-1].extent]) or inner.extent < lanes:
        return 1
    moves = [(stride(n.index, outer), stride(n.index, inner)) for n in loads_in(nest.terms)]
    if (0, 1) not in moves or any(step != 1 for _, step in moves) or nest.steps[-1].extent > _SHORT:
        return 1
    counts = range(_ACCUMULATORS, min(2 * _ACCUMULATORS, outer.extent) + 1)
    return min(counts, key=lambda rows: -(-outer.extent // rows) * (rows + 1), default=1)


def _across(nest: Nest, extent: Extent, most: int, is_dense: bool, lanes: int) -> Across:
    term, length, size = nest.terms, nest.steps[-1].extent, typical(extent)
    if (rows := _window_rows(nest, lanes)) > 1:
        return Across(lanes, lanes, length, rows=rows)
    steps = points(nest.steps)
    is_short = not may_exceed(steps, _SHORT)
    if is_short or size <= most or not is_dense:
        strip = width = min(size, lanes if is_short or not is_dense else most)
        unroll = length if not is_dynamic(steps) and steps * len(term) <= 8 * _SHORT else 1
    else:  # long rows are read whole, a few at a time, which the prefetcher follows best
        strip = _WIDEST_STRIP if is_dynamic(extent) else -(-size // -(-size // _WIDEST_STRIP))
        width = masked_width(term, nest.loops[-1], strip, lanes)
        unroll = next(n for n in (4, 3, 2, 1) if is_dynamic(length) or length % n == 0)
    if not _may_lack(extent, strip):
        return Across(strip, width, unroll)
    masked = masked_width(term, nest.loops[-1], extent, min(width, lanes))
    return Across(masked if strip == width else strip, masked, unroll, masked=True)


def _reduction(nest: Nest, extent: Extent, machine: Machine, policy: Policy) -> Along | Across:
    term, lanes, count = nest.terms, machine.lanes, len(nest.reductions)
    length = typical(nest.steps[-1].extent)
    along = (1 + lanes * len(_scattered(term, nest.steps[-1]))) / min(length, lanes)
    across = (1 + lanes * len(_scattered(term, nest.loops[-1]))) / min(typical(extent), lanes)
    few = len(term) <= 16 and not _has_masks(term)
    most = lanes * power_of_two(max(_ACCUMULATORS // count, 1)) if few else lanes
    if length >= 4 and along + 2 / typical(points(nest.steps)) < across:
        return _along(nest, extent, most, machine, policy)
    return _across(nest, extent, most, across <= 1, lanes)


def choose(
    nest: Nest, least: Extent, machine: Machine, policy: Policy
) -> Map | Along | Across | Update:
    """For any nest but a product. It is given at least `least` passes of its outer loop."""
    extents = [*(loop.extent for loop in nest.loops[:0:-1]), least]
    if nest.update is not None:
        inner = nest.loops[-1]
        dense = nest.destination.factor(inner) == stride(nest.destination, inner) == 1
        return Update(masked_width(nest.nodes, inner, extents[0], machine.lanes) if dense else 1)
    return (
        _reduction(nest, extents[0], machine, policy)
        if nest.steps
        else _map(nest, extents, machine)
    )


def call_width(nest: Nest, machine: Machine) -> int:
    """The lanes in which a nest calls its functions. Each width is compiled by itself."""
    return min(power_of_two(2 * typical(nest.loops[0].extent) - 1), machine.lanes)


def grain(nest: Nest, machine: Machine, policy: Policy) -> int:
    """A number of passes of the outer loop that a block does best to be a multiple of."""
    if nest.by_rows:  # enough whole tiles to make up for packing the other operand for each block
        return _TALL_BLOCK * -(
            -min(typical(nest.loops[-1].extent), typical(nest.steps[0].extent)) // 128
        )
    if nest.product:
        return 1
    if nest.has_calls:
        return call_width(nest, machine)
    chosen, outer = choose(nest, nest.loops[0].extent, machine, policy), len(nest.loops) - 1
    if isinstance(chosen, Map):
        if chosen.tile and chosen.tile[0] == outer:
            return chosen.tile[1]
        return 2 * machine.lanes if chosen.dimension == outer else 1
    if outer or isinstance(chosen, Update):
        return 1
    return chosen.rows if isinstance(chosen, Along) else power_of_two(min(chosen.strip, 256))

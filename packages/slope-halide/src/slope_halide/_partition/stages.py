"""Puts a Program's stored values into kernels, and the kernels into stages.

Values of one size that need each other, or read the same array, share a kernel. Kernels whose
outermost loops walk the same rows share a stage, which runs them all on one block of rows before
the next: softmax is a maximum, a sum and two maps, but it passes over memory once.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from slope import primitives as p
from slope.backend import Equation, Program, Var
from slope_halide._partition import fusion, kernels
from slope_halide._partition.access import bytes_of, product_sizes, size_of
from slope_halide._partition.fusion import Root
from slope_halide._partition.kernels import Kernel
from slope_halide._partition.recomputation import with_recomputation

T = TypeVar("T")

_LOOKBACK = 8  # how many recent clusters are tried, besides those that an item depends on
_MOST_OUTPUTS = 8
_TINY = 16  # elements; unrelated values this small share a kernel, to save launches
_IN_CACHE = 1 << 16  # bytes; a smaller array gains nothing from being used block by block
_BEYOND_CACHE = 1 << 20  # bytes
_THIN = 256  # the most columns or depth of a product that is taken by rows


@dataclass(eq=False)
class Stage:
    """Kernels that run block by block over `rows` equal shares of their outermost loops."""

    kernels: list[Kernel]

    @property
    def rows(self) -> int:
        return math.gcd(*(kernel.loops[0].extent for kernel in self.kernels))

    @property
    def period(self) -> int:
        """A block lies within one run of this many rows."""
        return math.gcd(self.rows, *(kernel.period for kernel in self.kernels))

    @property
    def outputs(self) -> list[Var]:
        return list(dict.fromkeys(var for kernel in self.kernels for var in kernel.results))

    @property
    def inputs(self) -> list[Var]:
        own = set(self.outputs)
        read = (x for kernel in self.kernels for x in (kernel.base, *kernel.loads))
        return [x for x in dict.fromkeys(read) if isinstance(x, Var) and x not in own]


Step = Stage | Equation  # an equation is control flow, a sort or a user's primitive


def _cluster(
    items: Iterable[T],
    reads: Callable[[T], Iterable[object]],
    writes: Callable[[T], Iterable[Var]],
    fits: Callable[[list[T], T], bool],
) -> list[list[T]]:
    """Gather items, given in an order in which they can run, into clusters in such an order."""
    clusters: list[list[T]] = []
    home: dict[object, int] = {}
    needed: set[int] = set()  # clusters that a later one depends on
    for item in items:
        sources = sorted({home[x] for x in reads(item) if x in home}, reverse=True)
        latest = sources[0] if sources else 0
        recent = range(len(clusters) - 1, max(latest, len(clusters) - _LOOKBACK) - 1, -1)
        # A cluster that comes too early can wait for the item, if nothing depends on it yet.
        able = [i for i in (*sources, *recent) if clusters[i] and (i >= latest or i not in needed)]
        at = next((i for i in dict.fromkeys(able) if fits(clusters[i], item)), None)
        needed.update(i for i in sources if i != at)
        joined = [item]
        if at is None or at < latest:
            if at is not None:
                joined, clusters[at] = [*clusters[at], item], []
            at = len(clusters)
            clusters.append([])
        clusters[at] += joined
        home.update((x, at) for member in joined for x in writes(member))
    return [cluster for cluster in clusters if cluster]


def _is_plain(root: Root) -> bool:
    equation = root.equation
    return fusion.is_fusible(equation.primitive) and not fusion.is_written_in_parts(equation)


def _shares_kernel(members: list[Root], root: Root) -> bool:
    everyone = [*members, root]
    if not all(_is_plain(r) and r.heavy is not p.dot_general for r in (members[0], root)):
        return False
    size = size_of(root.equation.outputs[0])
    if (
        size != size_of(members[0].equation.outputs[0])
        or len(everyone) > _MOST_OUTPUTS
        or sum(r.nodes for r in everyone) > fusion.MOST_NODES
        or sum(r.heavy is not None for r in everyone) > 1
    ):
        return False
    uses = [root.reads[x] for r in members if (x := r.equation.outputs[0]) in root.reads]
    if uses:
        return all(uses)
    shared = any(same and r.reads.get(x) for r in members for x, same in root.reads.items())
    alike = not root.heavy and any(not r.heavy and r.reads == root.reads for r in members)
    return shared or alike or size <= _TINY


def _shares_stage(members: list[Kernel | Equation], item: Kernel | Equation, threads: int) -> bool:
    group = [k for k in (*members, item) if isinstance(k, Kernel) and k.whole]
    if len(group) <= len(members):
        return False
    rows, (*earlier, kernel) = Stage(group).rows, group
    if rows < 2 or (rows < 8 * threads and rows % threads):
        return False
    if any(k.is_product and k.loops[0].extent == 1 for k in group):
        return False
    if any(
        k.period and (k.loops[0].extent, k.period) != (rows, Stage(group).period) for k in group
    ):
        return False
    made = {x for k in earlier for x in k.results}
    if not all(kernel.reads_by_rows(x) for x in kernel.loads if x in made):
        return False
    return any(
        bytes_of(x) >= _IN_CACHE
        and kernel.reads_by_rows(x)
        and (x in made or any(x in k.loads and k.reads_by_rows(x) for k in earlier))
        for x in kernel.loads
    )


def _product_in(equation: Equation, fused: dict[Var, Equation]) -> Equation:
    stack, seen = [equation], set[Var]()
    while (equation := stack.pop()).primitive is not p.dot_general:
        fresh = [x for x in equation.inputs if isinstance(x, Var) and x in fused and x not in seen]
        seen.update(fresh)
        stack += [fused[x] for x in fresh]
    return equation


def _is_flat(product: Equation) -> bool:
    """Whether it makes or takes in large matrices for little work, as attention does its scores.

    Such a product is best done a few rows at a time, along with whatever else walks those rows.
    """
    _, rows, *sides = product_sizes(product)
    large = rows * max(sides) * product.outputs[0].dtype.itemsize >= _BEYOND_CACHE
    return large and rows >= 2 * _THIN and min(sides) <= _THIN and max(sides) >= 8 * min(sides)


def _kernels_of(
    members: list[Root], fused: dict[Var, Equation], wanted: Collection[Var], by_rows: bool
) -> Sequence[Kernel | Equation]:
    first = members[0].equation
    if _is_plain(members[0]):
        own = {root.equation.outputs[0]: root.equation for root in members}
        product = _product_in(first, fused) if members[0].heavy is p.dot_general else None
        by_rows &= product is not None and _is_flat(product)
        everything = ChainMap(own, fused)
        return [kernels.fused_kernel(list(own.values()), wanted, everything, product, by_rows)]
    if first.primitive in fusion.UPDATES:
        return [kernels.updating_kernel(first, fused)]
    return kernels.placing_kernels(first, fused) if fusion.is_fusible(first.primitive) else [first]


def partition(program: Program, threads: int) -> list[Step]:
    """The steps that compute a Program, not counting those inside its control flow."""
    roots = fusion.find_roots(program)
    if (leaner := with_recomputation(program, roots)) is not program:
        program, roots = leaner, fusion.find_roots(leaner)
    stored = {x for root in roots for x in root.equation.outputs}
    fused = {x: eq for eq in program.equations for x in eq.outputs if x not in stored}
    clusters = _cluster(roots, lambda r: r.reads, lambda r: r.equation.outputs, _shares_kernel)
    wanted = {x for x in program.outputs if isinstance(x, Var)}
    for members in clusters:
        own = {x for root in members for x in root.equation.outputs}
        wanted.update(x for root in members for x in root.reads if x not in own)

    def reads(item: Kernel | Equation) -> Iterable[object]:
        if isinstance(item, Kernel):  # the parts of a placement keep their order
            return [item.base, *item.loads, *item.results]
        return item.inputs

    items = [
        (item, roots) for roots in clusters for item in _kernels_of(roots, fused, wanted, True)
    ]
    by_rows = {item: roots for item, roots in items if isinstance(item, Kernel) and item.period}
    groups = _cluster(
        (item for item, _ in items),
        reads,
        lambda item: item.results if isinstance(item, Kernel) else item.outputs,
        lambda members, item: _shares_stage(members, item, threads),
    )
    for group in groups:  # alone, a product does better to choose its own blocks
        if len(group) == 1 and isinstance(group[0], Kernel) and group[0] in by_rows:
            group[:] = _kernels_of(by_rows[group[0]], fused, wanted, False)
    return [
        first if isinstance(first, Equation) else Stage([first, *rest])  # type: ignore[list-item]
        for first, *rest in groups
    ]

"""Puts a Program's stored values into nests, and the nests into stages.

Values of one size that need each other, or read the same array, share a nest. Nests whose
outermost loops walk the same rows share a stage, which runs them all on one block of rows before
the next: softmax is a maximum, a sum and two maps, but it passes over memory once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from slope import primitives as p
from slope.backend import Atom, Equation, Program, Shape, Var, is_static, least_of, surely_at_most
from slope_loops import fusion
from slope_loops.access import bytes_of, product_sizes, size_of
from slope_loops.building import Builder
from slope_loops.extents import is_dynamic, may_exceed, typical
from slope_loops.fusion import Root
from slope_loops.homes import homes
from slope_loops.nests import Nest
from slope_loops.policy import Policy
from slope_loops.recomputation import with_recomputation
from slope_loops.rewrites import BARRIERS
from slope_loops.stages import Control, Fused, Stage, Step, is_shared_evenly
from slope_loops.verifier import verify

T = TypeVar("T")


def _cluster(
    items: Iterable[T],
    reads: Callable[[T], Iterable[object]],
    writes: Callable[[T], Iterable[Var]],
    fits: Callable[[list[T], T], bool],
    policy: Policy,
) -> list[list[T]]:
    """Gather items, given in an order in which they can run, into clusters in such an order."""
    clusters: list[list[T]] = []
    home: dict[object, int] = {}
    needed: set[int] = set()  # clusters that a later one depends on
    for item in items:
        sources = sorted({home[x] for x in reads(item) if x in home}, reverse=True)
        latest = sources[0] if sources else 0
        recent = range(len(clusters) - 1, max(latest, len(clusters) - policy.lookback) - 1, -1)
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


def _is_plain(root: Root, policy: Policy) -> bool:
    equation = root.equation
    return fusion.is_fusible(equation, policy) and not fusion.is_written_in_parts(equation, policy)


def _shares_nest(members: list[Root], root: Root, policy: Policy) -> bool:
    everyone = [*members, root]
    if not all(_is_plain(r, policy) and r.heavy is not p.dot_general for r in (members[0], root)):
        return False
    if any(r.calls or r.equation.primitive is p.apply_each for r in (members[0], root)):
        return False
    size, reducing = size_of(root.equation.outputs[0]), [r for r in members if r.heavy]
    arrays = {x for r in everyone for x in (*r.reads, *r.equation.outputs)}
    if (
        size != size_of(members[0].equation.outputs[0])
        or len(everyone) > policy.most_outputs
        or len(arrays) > policy.most_arrays
        or sum(r.nodes for r in everyone) > policy.most_nodes
    ):
        return False
    uses = [root.reads[x] for r in members if (x := r.equation.outputs[0]) in root.reads]
    if root.heavy and reducing:  # reductions go together if that saves a pass over their terms
        room = len(reducing) < policy.most_reductions and root.steps == reducing[0].steps
        return room and all(uses) and any(root.terms & r.terms for r in reducing)
    if uses:
        return all(uses)
    shared = any(same and r.reads.get(x) for r in members for x, same in root.reads.items())
    alike = not root.heavy and any(not r.heavy and r.reads == root.reads for r in members)
    return shared or alike or surely_at_most(size, policy.tiny)


def _shares_stage(members: list[Nest | Equation], item: Nest | Equation, policy: Policy) -> bool:
    group = [k for k in (*members, item) if isinstance(k, Nest) and k.whole]
    if not policy.stages or len(group) <= len(members):
        return False
    stage, (*earlier, nest) = Stage(group), group
    rows = stage.rows
    if rows == 1 or not is_shared_evenly(typical(rows), policy):
        return False
    if not policy.functions_in_stages and any(
        k.equations[0].primitive is p.apply_each for k in group
    ):
        return False
    # With a batch of one, the threads must still have the matrices of a product to share.
    fewest = [least_of(k.loops[0].extent) for k in group if k.product]
    if least_of(rows) < min(policy.threads, max(fewest, default=0)) and is_dynamic(rows):
        return False
    if any(k.by_rows and (k.loops[0].extent, k.period) != (rows, stage.period) for k in group):
        return False
    made = {x for k in earlier for x in k.results}
    if not all(nest.reads_by_rows(x) for x in nest.loads if x in made):
        return False
    return len(stage.inputs + stage.outputs) <= policy.most_arrays and any(
        may_exceed(bytes_of(x), policy.in_cache_bytes - 1)
        and nest.reads_by_rows(x)
        and (x in made or any(x in k.loads and k.reads_by_rows(x) for k in earlier))
        for x in nest.loads
    )


def _product_in(equation: Equation, fused: dict[Var, Equation]) -> Equation:
    stack, seen = [equation], set[Var]()
    while (equation := stack.pop()).primitive is not p.dot_general:
        fresh = [x for x in equation.inputs if isinstance(x, Var) and x in fused and x not in seen]
        seen.update(fresh)
        stack += [fused[x] for x in fresh]
    return equation


def _is_flat(product: Equation, policy: Policy) -> bool:
    """Whether it makes or takes in large matrices for little work, as attention does its scores.

    Such a product is best done a few rows at a time, along with whatever else walks those rows.
    """
    _, rows, *sides = product_sizes(product)
    if is_dynamic(rows) and sum(map(is_dynamic, sides)) == 1:  # the matrices may have any size
        return all(is_dynamic(side) or side <= policy.flat_side for side in sides)
    rows, (short, long) = typical(rows), sorted(map(typical, sides))
    large = rows * long * product.outputs[0].dtype.itemsize >= policy.beyond_cache_bytes
    thin = short <= policy.flat_side and long >= policy.flat_ratio * short
    return large and thin and rows >= 2 * policy.flat_side


class _Clusters:
    """A Program's roots, gathered into those that share a nest."""

    def __init__(self, program: Program, roots: Sequence[Root], policy: Policy) -> None:
        stored = {x for root in roots for x in root.equation.outputs}
        self.fused = {x: eq for eq in program.equations for x in eq.outputs if x not in stored}
        self._builder, self._policy = Builder(self.fused, policy), policy
        self.members = _cluster(
            roots,
            lambda root: root.reads,
            lambda root: root.equation.outputs,
            lambda members, root: _shares_nest(members, root, policy),
            policy,
        )
        self.wanted = {x for x in program.outputs if isinstance(x, Var)}  # outside their clusters
        for members in self.members:
            own = {x for root in members for x in root.equation.outputs}
            self.wanted.update(x for root in members for x in root.reads if x not in own)

    def nests(self, members: list[Root], by_rows: bool) -> Sequence[Nest | Equation]:
        first, builder, policy = members[0].equation, self._builder, self._policy
        if _is_plain(members[0], policy):
            product = _product_in(first, self.fused) if members[0].heavy is p.dot_general else None
            by_rows &= product is not None and _is_flat(product, policy)
            return [builder.whole([r.equation for r in members], self.wanted, product, by_rows)]
        if not fusion.is_nested(first, policy):
            return [first]
        return (
            [builder.update(first)] if fusion.is_update(first.primitive) else builder.parts(first)
        )


def _stages(clusters: _Clusters, policy: Policy) -> Iterator[Stage | Equation]:
    items = [(item, roots) for roots in clusters.members for item in clusters.nests(roots, True)]
    by_rows = {item: roots for item, roots in items if isinstance(item, Nest) and item.by_rows}
    for group in _cluster(
        (item for item, _ in items),
        # The parts of a placement read its result too, so that they stay together.
        lambda item: [*item.inputs, *item.results] if isinstance(item, Nest) else item.inputs,
        lambda item: item.results if isinstance(item, Nest) else item.outputs,
        lambda members, item: _shares_stage(members, item, policy),
        policy,
    ):
        if isinstance(group[0], Equation):
            yield group[0]
            continue
        if len(group) == 1 and group[0] in by_rows:  # alone, a product chooses its own blocks
            group = list(clusters.nests(by_rows[group[0]], False))
        yield Stage([nest for nest in group if isinstance(nest, Nest)])


def _is_straight(step: Step, policy: Policy) -> bool:
    """Whether one thread can run it with no loop of unknown length, and no help."""
    if isinstance(step, Stage):
        return True
    if isinstance(step, Equation):
        return step.primitive in BARRIERS and policy.takes(step)
    is_branch = step.equation.primitive is p.cond and policy.branches_in_small_loops
    return is_branch and policy.takes(step.equation)


def _is_small(loop: Equation, body: Fused, policy: Policy) -> bool:
    steps = list(body.walk())
    plain = policy.takes(loop) and all(_is_straight(step, policy) for step in steps)
    if not plain or len(loop.inputs + loop.outputs) > policy.most_arrays:
        return False
    _, carry, _ = p.sections(body.program.inputs, loop.params)
    branched = [x for step in steps if isinstance(step, Control) for x in step.outputs]
    work = sum(step.work for step in steps if isinstance(step, Stage))
    if is_dynamic(work) or not all(is_static(x.shape) for x in carry + branched):
        return False
    # Copying the carry must be cheap beside the rest of a step.
    found = homes(body, carry) if policy.branches_in_small_loops else {}
    copied = [x for x, y in zip(carry, body.program.outputs, strict=False) if found.get(y) is not x]
    copied += [x for x in branched if x not in found]
    light = sum(map(size_of, copied)) <= policy.small_loop_carry + work // policy.negligible_ratio
    return light and work < policy.small_loop_work


def _controlled(equation: Equation, policy: Policy) -> Step:
    if equation.primitive not in (p.cond, p.scan, p.while_loop):
        return equation
    bodies = {name: _fused(body, policy) for name, body in equation.programs.items()}
    small = "body" in bodies and _is_small(equation, bodies["body"], policy)
    return Control(equation, bodies, small)


def _fused(program: Program, policy: Policy) -> Fused:
    roots = fusion.find_roots(program, policy)
    if (leaner := with_recomputation(program, roots, policy)) is not program:
        program, roots = leaner, fusion.find_roots(leaner, policy)
    steps = _stages(_Clusters(program, roots, policy), policy)
    return Fused(program, [s if isinstance(s, Stage) else _controlled(s, policy) for s in steps])


def partition(program: Program, policy: Policy) -> Fused:
    """The steps that compute a Program."""
    fused = _fused(program, policy)
    if policy.verified:
        verify(fused)
    return fused


class Group(NamedTuple):
    """Elementwise equations of one shape, and those of their results that are needed outside."""

    equations: list[Equation]
    outputs: list[Var]


def elementwise_groups(program: Program, policy: Policy) -> list[Group | Equation]:
    """The steps of a Program for a compiler that makes its own loops. Sizes may be symbolic.

    The policy must take only elementwise equations. Each is computed once.
    """
    # For such equations all that matters is which shapes are equal, so a length stands for each.
    lengths: dict[Shape, int] = {}
    stand_ins: dict[Atom, Var] = {}

    def flat(x: Atom) -> Var:
        if x not in stand_ins:
            length = lengths.setdefault(x.shape, len(lengths) + 2) * (0 not in x.shape)
            stand_ins[x] = Var((length,) if x.shape else (), x.dtype)
        return stand_ins[x]

    def operands(atoms: Iterable[Atom]) -> tuple[Atom, ...]:
        return tuple(flat(x) if isinstance(x, Var) else x for x in atoms)

    equations = [
        eq._replace(inputs=operands(eq.inputs), outputs=tuple(map(flat, eq.outputs)))
        for eq in program.equations
    ]
    positions = {id(equation): i for i, equation in enumerate(equations)}
    shadow = Program(map(flat, program.inputs), equations, operands(program.outputs))
    policy = replace(policy, cheap=-1, tiny=0)
    clusters = _Clusters(shadow, fusion.find_roots(shadow, policy), policy)
    steps: list[Group | Equation] = []
    for members in clusters.members:
        (item,) = clusters.nests(members, by_rows=False)
        if isinstance(item, Equation):
            steps.append(program.equations[positions[id(item)]])
            continue
        own = [program.equations[i] for i in sorted(positions[id(eq)] for eq in item.computes)]
        steps.append(Group(own, [x for eq in own for x in eq.outputs if flat(x) in item.results]))
    return steps

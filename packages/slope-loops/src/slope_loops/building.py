"""Builds the nests of equations whose results are stored."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Literal, Program, Var, sym_max
from slope_loops import access
from slope_loops.access import PLACEMENTS, Window, size_of
from slope_loops.indices import Index, Space, strided, total, unravel
from slope_loops.nests import (
    Apply,
    Call,
    Constant,
    Inside,
    Load,
    Nest,
    Node,
    Position,
    Product,
    Reduce,
    Update,
)
from slope_loops.policy import Policy


def _expanded(function: Program, args: Sequence[Node]) -> Node:
    """The result of a Program on scalars."""
    nodes: dict[Atom, Node] = dict(zip(function.inputs, args, strict=True))

    def node(x: Atom) -> Node:
        return Constant(x.dtype, x.number) if isinstance(x, Literal) else nodes[x]

    for primitive, inputs, _, (out,), _ in function.equations:
        nodes[out] = Apply(out.dtype, primitive, tuple(map(node, inputs)))
    return node(function.outputs[0])


class _Body:
    """Builds the nodes for the elements of values, down to the loads of stored ones."""

    def __init__(self, fused: Mapping[Var, Equation], steps: Space | None, policy: Policy) -> None:
        self._fused, self.steps, self._policy = fused, steps, policy
        self.computed: dict[Var, Equation] = {}
        self._memo: dict[tuple[Atom, Index], Node] = {}

    def element(self, x: Atom, position: Index) -> Node:
        position = position if size_of(x) != 1 else Index()
        if (x, position) not in self._memo:
            if isinstance(x, Literal):
                node: Node = Constant(x.dtype, x.number)
            elif x in self._fused:
                node = self._computed(self._fused[x], position)
                self.computed[x] = self._fused[x]
            else:
                node = Load(x.dtype, position.merged(), x)
            self._memo[x, position] = node
        return self._memo[x, position]

    def _computed(self, equation: Equation, position: Index) -> Node:
        primitive, inputs, params, (out,), _ = equation
        if primitive.traits.view:
            return self.element(inputs[0], access.viewed(equation, position))
        if primitive is p.iota:
            return Position(out.dtype, position)
        if primitive is p.size_of:
            return Position(out.dtype, Index(offset=params["size"]))
        if primitive is p.apply_each:
            body, args = params["function"].body, tuple(self.element(x, position) for x in inputs)
            is_called = self._policy.in_lanes(equation)
            return Call(out.dtype, body, args) if is_called else _expanded(body, args)
        if primitive is p.gather:
            at = access.indexed(inputs[0], inputs[1:], params["axes"], position, self.element)
            return self.element(inputs[0], at)
        if primitive in PLACEMENTS:
            return self._selected(equation, position)
        if primitive.traits.combiner:
            self.steps = self.steps or Space("r", (access.steps_of(equation),))
            term = self.element(inputs[0], access.reduced(equation, position, self.steps.position))
            return Reduce(out.dtype, primitive.traits.combiner, (term,))
        if primitive is p.dot_general:
            *sizes, depth = access.product_sizes(equation)
            self.steps, (batch, *free) = Space("r", (depth,)), unravel(position, sizes)
            factors = []
            for side, x in enumerate(inputs):
                places = batch, free[side], self.steps.position
                pairs = zip(access.product_axes(equation, side), places, strict=True)
                factors.append(self.element(x, total(access.along(x, *pair) for pair in pairs)))
            return Product(out.dtype, (factors[0], factors[1]))
        return Apply(out.dtype, primitive, tuple([self.element(x, position) for x in inputs]))

    def _selected(self, equation: Equation, position: Index) -> Node:
        (out,), result = equation.outputs, None
        if equation.primitive is p.pad:
            result = self.element(Literal(equation.params["fill"], out.dtype), position)
        for part in access.parts_of(equation):
            if place := access.placed(part, out, position, self._policy.shortest_run):
                value = self.element(part.operand, place[0])
                if result is not None and place[1]:
                    value = Apply(
                        out.dtype, p.select, (Inside(slope.bool, place[1]), value, result)
                    )
                result = value
        assert result is not None
        return result


_Fill = Callable[[_Body, Index], tuple[dict[Var, Node], Index]]


class Builder:
    """`fused` has the equation of each value that is computed where it is read."""

    def __init__(self, fused: Mapping[Var, Equation], policy: Policy) -> None:
        self._fused, self._policy = fused, policy

    def _build(
        self, space: Space, fill: _Fill, own: Sequence[Equation] = (), **traits: Any
    ) -> Nest:
        """Start from the fewest loops, and split them while that spares an index a division."""
        fused, steps = ChainMap({eq.outputs[0]: eq for eq in own}, cast(Any, self._fused)), None
        while True:
            body = _Body(fused, steps, self._policy)
            results, destination = fill(body, space.position)
            inner = body.steps.loops if body.steps else []
            nest = Nest(space.loops, inner, results, destination, **traits)
            nest.fused = list(body.computed.values())
            indices = [destination, *(index for node in nest.nodes for index in node.indices)]
            # The destination goes first, since it must come out free of divisions.
            finer = space.refined([destination])
            finer = space.refined(indices) if finer == space else finer
            steps = body.steps.refined(indices) if body.steps else None
            if nest.product or (finer, steps) == (space, body.steps):
                return nest
            space = finer

    def whole(
        self,
        equations: Sequence[Equation],
        outputs: Collection[Var],
        product: Equation | None,
        by_rows: bool = False,
    ) -> Nest:
        """The nest for results of one size, which stores those among `outputs`."""

        def fill(body: _Body, position: Index) -> tuple[dict[Var, Node], Index]:
            nodes = {eq.outputs[0]: body.element(eq.outputs[0], position) for eq in equations}
            return {var: node for var, node in nodes.items() if var in outputs}, position

        if product is None:
            space = Space("i", (size_of(equations[0].outputs[0]),))
            return self._build(space, fill, equations, equations=equations)
        batch, rows, columns, _ = access.product_sizes(product)
        space = Space("i", (batch * rows, columns) if by_rows else (batch, rows, columns))
        return self._build(
            space, fill, equations, equations=equations, period=rows if by_rows else 0
        )

    def parts(self, equation: Equation) -> list[Nest]:
        """One nest for each operand of a placement and each margin. No two write one element."""
        (out,) = equation.outputs

        def copy(x: Atom, window: Window) -> Nest:
            def fill(body: _Body, position: Index) -> tuple[dict[Var, Node], Index]:
                destination = strided(position, window.shape, window.strides) + window.offset
                return {out: body.element(x, position)}, destination

            space = Space("i", (math.prod(window.shape),))
            return self._build(space, fill, whole=False, equations=[equation])

        nests = [copy(part.operand, part.window(out)) for part in access.parts_of(equation)]
        if equation.primitive is p.pad:
            padding = Literal(equation.params["fill"], out.dtype)
            nests += [copy(padding, window) for window in access.margins_of(equation)]
        return nests

    def update(self, equation: Equation) -> Nest:
        """The nest for a scatter or a running total."""
        primitive, (x, *rest), params, (out,), _ = equation
        if primitive is p.scatter:

            def fill(body: _Body, position: Index) -> tuple[dict[Var, Node], Index]:
                destination = access.indexed(x, rest[1:], params["axes"], position, body.element)
                return {out: body.element(rest[0], position)}, destination

            update = Update(x, p.scatter.combiners.get(params["mode"]))
            space = Space("i", (size_of(rest[0]),))
            return self._build(space, fill, whole=False, update=update, equations=[equation])

        # Each element takes in the one before it, which is already a total.
        shape, axis = x.shape, params["axis"]
        extents = math.prod(shape[:axis]), sym_max(shape[axis] - 1, 0), math.prod(shape[axis + 1 :])
        loops = Space("i", extents).loops
        row, step, column = map(Index.of, loops)
        before = (row * shape[axis] + step) * extents[2] + column
        update = Update(x, primitive.traits.combiner, running=True)
        results: dict[Var, Node] = {out: Load(out.dtype, before, out)}
        return Nest(loops, [], results, before + extents[2], False, update, equations=[equation])


def copying(source: Atom, target: Var) -> Nest:
    """The nest that copies an array or a number."""
    space = Space("i", (size_of(target),))
    value = _Body({}, None, Policy()).element(source, space.position)
    return Nest(space.loops, [], {target: value}, space.position)

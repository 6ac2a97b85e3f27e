"""A kernel: one loop nest, and the graph of scalar operations inside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Literal, Var
from slope_halide._partition import access
from slope_halide._partition.access import PLACEMENTS, REDUCTIONS, VIEWS, shape_of, size_of
from slope_halide._partition.fusion import COSTS
from slope_halide._partition.indices import Clamp, Digit, Index, Lookup, Loop, Nest, total, unravel

_COSTS = {primitive.name: cost for primitive, cost in COSTS.items()}
_COMBINERS = {"set": "set", "add": "add", "mul": "mul", "min": "minimum", "max": "maximum"}


@dataclass(eq=False, slots=True)
class Node:
    """A scalar. `op` is an elementwise primitive's name, or one of these, with its `detail`:

    "constant" (the number), "load" (the variable), "position", "inside" (the extents that the
    indices must lie within), "reduce" (the op that combines terms) and "product".
    """

    op: str
    dtype: slope.DType
    args: tuple[Node, ...] = ()
    indices: tuple[Index, ...] = ()
    detail: Any = None

    @property
    def heavy(self) -> bool:
        return self.op in ("reduce", "product")

    @property
    def needs(self) -> list[Node]:
        """The arguments, and the values that its indices depend on."""
        return [*self.args, *(node for index in self.indices for node in looked_up(index))]


def looked_up(index: Index) -> list[Node]:
    """The values that an index depends on."""
    return [a.value for a in index.atoms() if isinstance(a, Lookup) and isinstance(a.value, Node)]


def in_order(results: Iterable[Node], *, into_heavy: bool = True) -> list[Node]:
    """The nodes that the results depend on, each after all that it needs."""
    done: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(results))]
    while stack:
        node, ready = stack.pop()
        if ready or (node.heavy and not into_heavy):
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((need, False) for need in reversed(node.needs))]
    return list(done)


def cost(nodes: Iterable[Node]) -> int:
    """Roughly how many instructions they take."""
    return sum(_COSTS.get(node.op, node.op != "constant") for node in nodes)


def stride(index: Index, loop: Loop) -> int | None:
    """How far an index mostly moves for a step of a loop, or None if it jumps about."""
    step = 0
    for atom, k in index.terms:
        if isinstance(atom, Lookup):
            nodes = in_order([atom.value]) if isinstance(atom.value, Node) else []
            if any(loop in inner.atoms() for node in nodes for inner in node.indices):
                return None
        elif isinstance(atom, Digit | Clamp):
            inner = stride(atom.inner, loop)
            if inner is None:
                return None
            divisor = atom.divisor if isinstance(atom, Digit) else 1
            if inner and isinstance(atom, Digit) and divisor * atom.extent % access.SHORTEST_RUN:
                return None  # it wraps round in the middle of a vector
            step += k * (inner // divisor) if inner % divisor == 0 else 0
        elif atom == loop:
            step += k
    return step


@dataclass(eq=False)
class Kernel:
    """At each point of `loops`, stores each result at `destination` in its variable.

    With a `combine`, the kernel is an update: its one output starts as a copy of `base`, and the
    points are visited in order. `steps` are the loops of its reduction or product.
    """

    loops: list[Loop]
    steps: list[Loop]
    results: dict[Var, Node]
    destination: Index
    whole: bool = True  # it writes every element of its outputs, once and in order
    combine: str | None = None
    base: Atom | None = None
    splittable: bool = True  # passes of the outermost loop are independent
    # For a product whose outermost loop is over the rows of all its matrices: how many each has.
    period: int = 0
    equations: Sequence[Equation] = field(default_factory=list)  # whose results it stores
    fused: Sequence[Equation] = field(default_factory=list)  # that it computes element by element

    @property
    def computes(self) -> list[Equation]:
        return list({eq.outputs[0]: eq for eq in (*self.fused, *self.equations)}.values())

    @property
    def traffic(self) -> int:
        """The bytes that it reads and writes, if each element passes once."""
        points = math.prod(loop.extent for loop in self.loops)
        visits = points * math.prod(loop.extent for loop in self.steps)
        read = (
            min(size_of(x), visits * len(at)) * x.dtype.itemsize for x, at in self.loads.items()
        )
        return sum(read) + sum(points * x.dtype.itemsize for x in self.results)

    @cached_property
    def nodes(self) -> list[Node]:
        return in_order([*self.results.values(), *looked_up(self.destination)])

    @cached_property
    def heavy(self) -> Node | None:
        return next((node for node in self.nodes if node.heavy), None)

    @property
    def is_product(self) -> bool:
        return self.heavy is not None and self.heavy.op == "product"

    @cached_property
    def loads(self) -> dict[Var, list[Index]]:
        """The positions at which it reads each variable."""
        found: dict[Var, list[Index]] = {}
        for node in self.nodes:
            if node.op == "load":
                found.setdefault(node.detail, []).append(node.indices[0])
        return found

    @cached_property
    def work(self) -> int:
        """Roughly how many scalar instructions it takes."""
        points = math.prod(loop.extent for loop in self.loops)
        each, steps = cost(self.nodes) + 2, math.prod(loop.extent for loop in self.steps)
        return points * (steps + each if self.is_product else steps * each)

    def reads_by_rows(self, var: Var) -> bool:
        """Whether each pass of the outermost loop reads only its own share of a variable."""
        outer = self.loops[0]
        row, ragged = divmod(size_of(var), outer.extent)
        rests = [index + Index.of(outer) * -row for index in self.loads[var]]
        return not ragged and all(rest.low >= 0 and rest.high < row for rest in rests)


class _Body:
    """Builds the nodes for the elements of values, down to the loads of stored ones."""

    def __init__(self, fused: Mapping[Var, Equation], steps: Nest | None) -> None:
        self._fused, self.steps = fused, steps
        self.computed: dict[Var, Equation] = {}
        self._memo: dict[tuple[Atom, Index], Node] = {}

    def element(self, x: Atom, position: Index) -> Node:
        position = position if size_of(x) > 1 else Index()
        if (x, position) not in self._memo:
            if isinstance(x, Literal):
                node = Node("constant", x.dtype, detail=x.number)
            elif x in self._fused:
                node = self._computed(self._fused[x], position)
                self.computed[x] = self._fused[x]
            else:
                node = Node("load", x.dtype, indices=(position.merged(),), detail=x)
            self._memo[x, position] = node
        return self._memo[x, position]

    def _computed(self, equation: Equation, position: Index) -> Node:
        primitive, inputs, params, (out,), _ = equation
        if primitive in VIEWS:
            return self.element(inputs[0], access.viewed(equation, position))
        if primitive is p.iota:
            return Node("position", out.dtype, indices=(position,))
        if primitive is p.gather:
            at = access.indexed(inputs[0], inputs[1:], params["axes"], position, self.element)
            return self.element(inputs[0], at)
        if primitive in PLACEMENTS:
            return self._selected(equation, position)
        if primitive in REDUCTIONS:
            self.steps = self.steps or Nest("r", (size_of(inputs[0]) // size_of(out),))
            term = self.element(inputs[0], access.reduced(equation, position, self.steps.position))
            return Node("reduce", out.dtype, (term,), detail=REDUCTIONS[primitive])
        if primitive is p.dot_general:
            *sizes, depth = access.product_sizes(equation)
            self.steps, (batch, *free) = Nest("r", (depth,)), unravel(position, sizes)
            factors = []
            for side, x in enumerate(inputs):
                places = batch, free[side], self.steps.position
                pairs = zip(access.product_axes(equation, side), places, strict=True)
                factors.append(self.element(x, total(access.along(x, *pair) for pair in pairs)))
            return Node("product", out.dtype, tuple(factors))
        return Node(primitive.name, out.dtype, tuple([self.element(x, position) for x in inputs]))

    def _selected(self, equation: Equation, position: Index) -> Node:
        (out,), result = equation.outputs, None
        if equation.primitive is p.pad:
            result = self.element(Literal(equation.params["fill"], out.dtype), position)
        for part in access.parts_of(equation):
            if place := access.placed(part, out, position):
                value = self.element(part.operand, place[0])
                if result is not None and place[1]:
                    indices, extents = zip(*place[1], strict=True)
                    inside = Node("inside", slope.bool, indices=indices, detail=extents)
                    value = Node("select", out.dtype, (inside, value, result))
                result = value
        assert result is not None
        return result


_Fill = Callable[[_Body, Index], tuple[dict[Var, Node], Index]]


def _build(fused: Mapping[Var, Equation], nest: Nest, fill: _Fill, **traits: Any) -> Kernel:
    """Start from the fewest loops, and split them until no index needs a division that can go."""
    steps = None
    while True:
        body = _Body(fused, steps)
        results, destination = fill(body, nest.position)
        kernel = Kernel(
            nest.loops, body.steps.loops if body.steps else [], results, destination, **traits
        )
        kernel.fused = list(body.computed.values())
        indices = [destination, *(index for node in kernel.nodes for index in node.indices)]
        # The destination goes first, since it must come out free of divisions.
        finer = nest.refined([destination])
        finer = nest.refined(indices) if finer == nest else finer
        steps = body.steps.refined(indices) if body.steps else None
        if kernel.is_product or (finer, steps) == (nest, body.steps):
            return kernel
        nest = finer


def fused_kernel(
    equations: Sequence[Equation],
    outputs: Collection[Var],
    fused: Mapping[Var, Equation],
    product: Equation | None,
    by_rows: bool = False,
) -> Kernel:
    """The kernel for results of one size. `fused` has their equations and all that they take in."""

    def fill(body: _Body, position: Index) -> tuple[dict[Var, Node], Index]:
        nodes = {eq.outputs[0]: body.element(eq.outputs[0], position) for eq in equations}
        return {var: node for var, node in nodes.items() if var in outputs}, position

    if product is None:
        nest = Nest("i", (size_of(equations[0].outputs[0]),))
        return _build(fused, nest, fill, equations=equations)
    batch, rows, columns, _ = access.product_sizes(product)
    nest = Nest("i", (batch * rows, columns) if by_rows else (batch, rows, columns))
    return _build(fused, nest, fill, equations=equations, period=rows * by_rows)


def placing_kernels(equation: Equation, fused: Mapping[Var, Equation]) -> list[Kernel]:
    """One kernel for each part of a placement, after one for the padding."""
    (out,) = equation.outputs

    def copy(x: Atom, shape: Sequence[int], starts: Sequence[int], steps: Sequence[int]) -> Kernel:
        def fill(body: _Body, position: Index) -> tuple[dict[Var, Node], Index]:
            destination = access.in_window(position, shape, shape_of(out), starts, steps)
            return {out: body.element(x, position)}, destination

        return _build(
            fused, Nest("i", (math.prod(shape),)), fill, whole=False, equations=[equation]
        )

    kernels = []
    if equation.primitive is p.pad:
        padding = Literal(equation.params["fill"], out.dtype)
        kernels.append(copy(padding, shape_of(out), [0] * out.ndim, [1] * out.ndim))
    return kernels + [copy(x, shape_of(x), *where) for x, *where in access.parts_of(equation)]


def updating_kernel(equation: Equation, fused: Mapping[Var, Equation]) -> Kernel:
    """The kernel for a scatter or a running total."""
    primitive, (x, *rest), params, (out,), _ = equation
    traits = {"whole": False, "base": x, "equations": [equation]}
    if primitive is p.scatter:

        def scatter(body: _Body, position: Index) -> tuple[dict[Var, Node], Index]:
            destination = access.indexed(x, rest[1:], params["axes"], position, body.element)
            return {out: body.element(rest[0], position)}, destination

        nest, combine = Nest("i", (size_of(rest[0]),)), _COMBINERS[params["mode"]]
        return _build(fused, nest, scatter, combine=combine, splittable=False, **traits)

    # Each element takes in the one before it, which is already a total.
    shape, axis = shape_of(x), params["axis"]
    extents = math.prod(shape[:axis]), shape[axis] - 1, math.prod(shape[axis + 1 :])
    loops = Nest("i", extents).loops
    row, step, column = map(Index.of, loops)
    before = (row * shape[axis] + step) * extents[2] + column
    results = {out: Node("load", out.dtype, indices=(before,), detail=out)}
    combine = "add" if primitive is p.cumsum else "mul"
    return Kernel(loops, [], results, before + extents[2], combine=combine, **traits)  # type: ignore[arg-type]

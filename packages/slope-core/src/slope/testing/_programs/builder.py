"""Grows a function step by step, and keeps track of which values all backends must agree on.

Backends may add terms in any order and round special functions differently, and an op with a jump
would turn that into a large difference. So the inputs are small whole numbers, whose sums are exact
in any order. Ops with a jump or a kink are given only exact values, and those are compared exactly.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import slope
from slope import Tensor, TensorSpec
from slope._base.bounds import Bounds
from slope._base.sizes import Extent, Shape, Size, at_sizes, numel
from slope._operands.conversion import wrap
from slope._traces.stream import trace_function
from slope.testing._programs.recipes import extent

Function = Callable[..., Any]


class Unsuitable(Exception):  # noqa: N818
    """An op does not apply to the value that it was offered."""


@dataclass(eq=False)
class Node:
    """A tensor of the function. If `exact`, it holds whole numbers that no backend may change."""

    shape: Shape
    dtype: slope.DType
    exact: bool = True
    small: bool = True  # no larger than an input, so that long sums of its products stay exact
    below: int | None = None  # for an input of indices, their bound

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Step(NamedTuple):
    """`fn` takes the values so far, since a loop's body may close over them, and the operands."""

    fn: Function
    operands: Sequence[Node]
    results: Sequence[Node]


def run(steps: Sequence[Step], values: dict[Node, Tensor]) -> dict[Node, Tensor]:
    """Add the result of each step to `values`."""
    for fn, operands, results in steps:
        values.update(zip(results, fn(values, *map(values.__getitem__, operands)), strict=True))
    return values


def concrete(shape: Shape, sizes: Mapping[str, Extent]) -> Shape:
    return tuple(at_sizes(n, sizes) for n in shape)


def result_specs(
    fn: Function, operands: Sequence[Node], sizes: Mapping[str, int]
) -> list[TensorSpec]:
    """The types of the list that a function returns at sizes near these, found by tracing it."""
    with Bounds(sizes) as bounds:
        specs = [TensorSpec(concrete(x.shape, bounds.sizes), x.dtype) for x in operands]
        traced = trace_function("a step", lambda *xs: [y._value for y in fn(*map(wrap, xs))], specs)
        plain = {name: Size.symbol(name) for name in sizes}
        return [TensorSpec(concrete(x.shape, plain), x.dtype) for x in traced.program.outputs]
    raise Unsuitable  # it holds for only one size


def _reduced_mod_five(x: Tensor) -> Tensor:
    """Any error in `x` but a multiple of five still shows, and the derivative is 1."""
    if not x.dtype.is_floating_point:
        return x % 5
    wide = x.float() if x.dtype.bits == 16 else x
    return (wide - (wide * 0.2).round() * 5).to(x.dtype)


class Builder:
    """The function so far."""

    def __init__(self, limit: int, sizes: dict[str, int], reversible: bool) -> None:
        self.limit, self.sizes = limit, sizes  # the latter by symbol, at their largest
        self.reversible = reversible  # whether reverse mode must be able to pass through it
        self.wide = False  # set on a finished function, it makes every float a float64
        self.rng = random.Random()
        self.inputs: list[Node] = []
        self.values: list[Node] = []  # those that the next step may use
        self.steps: list[Step] = []
        self.names: list[str] = []  # of the ops, for reports
        self.depth = 0  # of loops and branches
        self.keeps_exact = False  # whether a loop's carry forbids ops that round

    def widened(self, dtype: slope.DType) -> slope.DType:
        return slope.float64 if self.wide and dtype.is_floating_point else dtype

    def count(self, *shape: Extent) -> int:
        """The most elements that a shape may have."""
        return int(numel(concrete(shape, self.sizes)))

    def extent(self, *beside: Extent, most: int = 4200) -> int:
        """A length that leaves an array with these other lengths within the limit."""
        return extent(self.rng, max(1, min(most, self.limit // max(self.count(*beside), 1))))

    def axis(self, x: Node, static: bool = False) -> int:
        axes = [i for i, n in enumerate(x.shape) if isinstance(n, int) or not static]
        if not axes:
            raise Unsuitable
        return self.rng.choice(axes)

    def input(self, shape: Shape, dtype: slope.DType, below: int | None = None) -> Node:
        plain = (isinstance(n, int) or n == Size.symbol(min(n.symbols)) for n in shape)
        if not all(plain) or self.count(*shape) > self.limit:
            raise Unsuitable
        self.inputs.append(Node(tuple(shape), dtype, small=below is None, below=below))
        return self.inputs[-1]

    def indices(self, shape: Shape, length: Extent) -> Node:
        """Positions along an axis, at its largest."""
        return self.input(shape, slope.int64, below=self.count(length))

    def like(self, x: Node, broadcasts: bool = True) -> Node:
        """A second operand: an earlier value, or a new input."""
        earlier = [y for y in self.values if y.shape == x.shape and y is not x]
        if earlier and self.rng.random() < 0.6:
            return self.rng.choice(earlier)
        shape = x.shape
        if broadcasts and self.rng.random() < 0.5:
            shape = tuple(n if isinstance(n, int) and self.rng.random() < 0.5 else 1 for n in shape)
        return self.input(shape, x.dtype)

    def apply(self, fn: Function, operands: Sequence[Node], exact: bool, small: bool) -> Node:
        ((shape, dtype),) = result_specs(lambda *xs: [fn(*xs)], operands, self.sizes)
        if not 0 < self.count(*shape) <= self.limit or (self.keeps_exact and not exact):
            raise Unsuitable
        self.values.append(Node(shape, dtype, exact, small or dtype is slope.bool))
        self.steps.append(
            Step(lambda _, *xs: [fn(*xs).to(self.widened(dtype))], operands, self.values[-1:])
        )
        return self.values[-1]

    def tame(self, x: Node) -> Node:
        """`x` if it is small, and otherwise a small value that depends on all of it."""
        if x.small:
            return x
        return self.apply(_reduced_mod_five if x.exact else _levelled, [x], x.exact, True)

    def move(self, fn: Function, *xs: Node) -> Node:
        """An op whose result holds elements of its operands, or constants."""
        data = [x for x in xs if x.below is None]
        return self.apply(fn, xs, all(x.exact for x in data), all(x.small for x in data))

    def add(self, fn: Function, *xs: Node) -> Node:
        """An op that adds a few operands, element by element."""
        return self.apply(fn, xs, all(x.exact for x in xs), False)

    def sum(self, fn: Function, *xs: Node) -> Node:
        """An op that multiplies operands, or adds many terms."""
        return self.add(fn, *(x if x.below else self.tame(x) for x in xs))

    def jump(self, fn: Function, *xs: Node, small: bool = False) -> Node:
        """An op that is exact, but whose result or derivative is not continuous."""
        if not all(x.exact for x in xs):
            raise Unsuitable
        return self.apply(fn, xs, True, small)

    def smooth(self, fn: Function, *xs: Node) -> Node:
        """An op that rounds, and whose result is about as large as its operands."""
        return self.apply(fn, [self.floating(self.tame(x)) for x in xs], False, True)

    def floating(self, x: Node) -> Node:
        return x if x.dtype.is_floating_point else self.cast(x, slope.float32)

    def cast(self, x: Node, dtype: slope.DType) -> Node:
        x = self.tame(x)
        if not (x.exact or dtype.is_floating_point):
            raise Unsuitable
        wraps = x.dtype.kind == "i" and dtype.kind == "u"
        return self.apply(lambda x: x.to(self.widened(dtype)), [x], x.exact, not wraps)


def _levelled(x: Tensor) -> Tensor:
    return (x / 16).tanh()

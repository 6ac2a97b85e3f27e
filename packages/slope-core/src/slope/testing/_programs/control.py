"""Adds steps to a function, among them loops and branches whose bodies are steps in turn."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import slope
from slope import Tensor
from slope._base.sizes import is_static
from slope.errors import DTypeError, ShapeError, TracedValueError
from slope.testing._programs.builder import Builder, Node, Step, Unsuitable, run
from slope.testing._programs.ops import OPS, along

_ATTEMPTS = 12
_DEEPEST = 2
# What an op raises for an operand that it cannot take.
REFUSALS = Unsuitable, ShapeError, DTypeError, TracedValueError, IndexError, OverflowError


def grow(b: Builder, x: Node, seed: int) -> Node:
    """Apply one random op that suits `x`, or else none."""
    seeds = random.Random(seed)
    for _ in range(_ATTEMPTS):
        b.rng = random.Random(seeds.random())
        op = b.rng.choice([*OPS, *[loop, loop, loop, branch] * (b.depth < _DEEPEST)])
        lists: list[list[Any]] = [b.inputs, b.values, b.steps, b.names]
        lengths = list(map(len, lists))
        b.names.append("  " * b.depth + op.__name__)
        try:
            return op(b, x)
        except REFUSALS:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
    return x


@contextmanager
def _body(b: Builder, exact: bool) -> Iterator[list[Step]]:
    """Collect steps apart from the others. Their values cannot be used afterwards."""
    outer = b.steps, b.values, b.keeps_exact, b.limit
    b.steps, b.values, b.keeps_exact = [], list(b.values), b.keeps_exact or exact
    b.depth += 1
    try:
        yield b.steps
    finally:
        b.steps, b.values, b.keeps_exact, b.limit = outer
        b.depth -= 1


def _fitted(y: Tensor, like: Tensor) -> Tensor:
    """The elements of `y`, repeated or cut short to fill another shape."""
    if y._value.shape == like._value.shape:  # the same symbols, and not just equal in this call
        return y
    return y.flatten()[slope.arange(like.numel()) % y.numel()].reshape(like.shape)


def _grown(b: Builder, x: Node) -> Node:
    """A few ops on `x`, which end in a small value of its dtype."""
    y = x
    for seed in [b.rng.getrandbits(32) for _ in range(b.rng.randint(1, 2))]:
        y = grow(b, y, seed)
    return b.tame(b.cast(y, x.dtype))


def loop(b: Builder, x: Node) -> Node:
    """A `scan` or a `while_loop` with two carries, which it updates in place, whole, or swaps.

    An update in place may be under a branch, or take in a row that is read from outside the loop.
    """
    x, rng = b.tame(x), random.Random(b.rng.random())
    if rng.random() < 0.25 and is_static(x.shape):  # small enough for a carry in registers
        few = rng.choice([1, 3, 20])
        x = b.move(lambda x: x.flatten()[:few], x)
    is_scan, reverse = b.reversible or rng.random() < 0.5, rng.random() < 0.3
    length = rng.choice([0, 1, 2, 3, 3, 4, *[37] * (b.count(*x.shape) < 2000 and not b.depth)])
    axis, how = b.axis(x), rng.choice(["set", "set", "add", "branch", "read", "whole", "swap"])
    counter = Node((), slope.int64, small=False, below=length + 1)
    first, second = (Node(x.shape, x.dtype, x.exact) for _ in range(2))

    def updated(carry: Tensor, i: Tensor, y: Tensor, outer: Tensor) -> Any:
        place = along(axis, (i * 7) % carry.shape[axis])
        row = _fitted(y, carry[place])
        if how == "branch":
            return slope.cond(i % 3 != 1, lambda a: a.at[place].set(row), lambda a: a, carry)
        if how == "read":
            return carry.at[place].set(row - outer[place])
        return carry.at[place].set(row) if how == "set" else carry.at[place].add(row)

    with _body(b, x.exact) as steps:
        b.values += [first, second]
        turns = not b.keeps_exact and b.count(*x.shape) <= 4  # a few angles have their own code
        y = _grown(b, b.smooth(lambda x: x.sin() + (x / 8).cos().tan(), first) if turns else first)
        if how not in ("whole", "swap"):
            new = b.apply(updated, [first, counter, y, x], x.exact, True)
        else:
            new = b.tame(b.add(lambda y, old: _fitted(y, old) + old, y, second))
        results = [second, new] if how == "swap" else [new, second if rng.random() < 0.5 else first]
    stacks = is_scan and length > 0 and b.count(length, *y.shape) <= b.limit

    def fn(values: dict[Node, Tensor], x: Tensor, stop: Tensor) -> list[Tensor]:
        def step(carry: Any, i: Tensor) -> Any:
            inner = run(steps, {**values, counter: i, first: carry[0], second: carry[1]})
            return [inner[node] for node in results], [inner[y]] if stacks else []

        init = [x, x.flip(axis)]
        if is_scan:
            carry, ys = slope.scan(step, init, slope.arange(length), reverse=reverse)
            return [*ys, *carry[::-1]]
        # Under vmap, the examples stop at different times.
        final = slope.while_loop(
            lambda c: c[0] < stop, lambda c: (c[0] + 1, step(c[1], c[0])[0]), (0, init)
        )
        return list(final[1][::-1])

    outputs = [Node((length, *y.shape), y.dtype, y.exact)] if stacks else []
    outputs += [Node(x.shape, x.dtype, x.exact, small=False) for _ in range(2)]
    b.steps.append(Step(fn, [x, b.indices((), length + 1)], outputs))
    b.values += outputs
    return outputs[-1]


def branch(b: Builder, x: Node) -> Node:
    """A `cond`, one side of which may return its operand."""
    x, flag, sides = b.tame(x), b.input((), slope.bool), []
    for is_idle in (False, b.rng.random() < 0.4):
        with _body(b, exact=False) as steps:
            sides.append((steps, x if is_idle else b.move(_fitted, _grown(b, x), x)))

    def fn(values: dict[Node, Tensor], flag: Tensor) -> list[Tensor]:
        taken = [lambda side=side: run(side[0], dict(values))[side[1]] for side in sides]
        return [slope.cond(flag, *taken)]

    b.values.append(Node(x.shape, x.dtype, all(y.exact for _, y in sides)))
    b.steps.append(Step(fn, [flag], b.values[-1:]))
    return b.values[-1]

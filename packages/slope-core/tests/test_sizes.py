"""Symbolic sizes, against Python's ints."""

import itertools
import operator
import random

import pytest

from slope.backend import Size
from slope.errors import TracedValueError

A, B = Size.symbol("a"), Size.symbol("b")
POINTS = [{"a": a, "b": b} for a, b in itertools.product((1, 2, 3, 7, 100), repeat=2)]


def at(size, point):
    return size.substitute(point) if isinstance(size, Size) else size


def expression(rng, depth):
    if not depth:
        return rng.choice([A, B, 1, 2, 3])
    op = rng.choice([operator.add, operator.sub, operator.mul])
    return op(expression(rng, depth - 1), expression(rng, rng.randrange(depth)))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", "lt", "le", "gt", "ge"])
def test_whatever_is_decided_holds_at_every_size(name):
    op, rng, decided = getattr(operator, name), random.Random(0), 0
    for _ in range(500):
        x, y = A * expression(rng, 1) + expression(rng, 1), expression(rng, rng.randrange(2))
        if not isinstance(x, Size):
            continue
        try:
            result = op(x, y)
        except (TracedValueError, ZeroDivisionError):
            continue
        decided += 1
        for point in POINTS:
            if at(y, point):
                assert at(result, point) == op(at(x, point), at(y, point)), (x, y)
    assert decided > 20


def test_what_reshapes_need():
    assert (A * B * 6) // (B * 2) == 3 * A
    assert (A * B + A) // (B + 1) == A
    assert (2 * A + 3) % 2 == 1
    assert type(A + 2 - A) is int
    assert len({A * B, B * A}) == 1
    assert repr(2 * A * B - 1) == "2*a*b - 1"


@pytest.mark.parametrize(
    "question", [lambda: A > 1, lambda: A < B, lambda: A // 2, lambda: range(A), lambda: not A - 1]
)
def test_what_cannot_be_decided_raises(question):
    with pytest.raises(TracedValueError, match="dynamic_dims"):
        question()

"""Symbolic sizes, against Python's ints."""

import contextlib
import itertools
import operator
import random

import pytest

from slope.backend import Size, surely_at_most, sym_max, sym_min
from slope.errors import TracedValueError

A, B = Size.symbol("a"), Size.symbol("b")
ARITHMETIC = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod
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
    "question", [lambda: A > 1, lambda: A < B, lambda: range(A), lambda: not A - 1]
)
def test_what_cannot_be_decided_raises(question):
    with pytest.raises(TracedValueError, match="dynamic_dims"):
        question()


def nested(rng, depth):
    """A size, and the function that computes it with ints."""
    if not depth:
        leaf = rng.choice(["a", "b", 1, 2, 3, 8])
        return (Size.symbol(leaf) if isinstance(leaf, str) else leaf), lambda point: point.get(
            leaf, leaf
        )
    (x, f), (y, g) = nested(rng, depth - 1), nested(rng, rng.randrange(depth))
    op = rng.choice([*ARITHMETIC, *ARITHMETIC, min, max])
    return {min: sym_min, max: sym_max}.get(op, op)(x, y), lambda point: op(f(point), g(point))


def test_nested_operations_and_what_is_proved_of_them():
    rng, proved = random.Random(0), 0
    for _ in range(1500):
        with contextlib.suppress(ZeroDivisionError):
            (x, f), (y, g) = nested(rng, 3), nested(rng, 2)
            values = [(f(point), g(point)) for point in POINTS]
            assert [(at(x, point), at(y, point)) for point in POINTS] == values, (x, y)
            if isinstance(x, Size) and surely_at_most(x, y):
                proved += 1
                assert all(a <= b for a, b in values), (x, y)
    assert proved > 50


def test_what_windows_need():
    assert A // 2 // 3 == A // 6
    assert -(-A // 4) == (A + 3) // 4
    assert surely_at_most(2 * ((A - 1) // 2) + 1, A) and surely_at_most(A, 2 * ((A + 1) // 2))
    assert surely_at_most(0, A % 8) and surely_at_most(A % 8, 7) and surely_at_most(A % B, B - 1)
    assert surely_at_most(sym_min(A, 4) * B, 4 * B) and not surely_at_most(sym_min(A, 4), 3)

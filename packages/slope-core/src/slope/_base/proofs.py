"""Shows that a polynomial is never negative. Failing to show it proves nothing.

A proof may use the `Ranges` that a trace has found for its symbols. Of any other symbol, it knows
only that it is at least 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

from slope._base import polynomials as poly
from slope._base.polynomials import Derived, Symbol, Terms

Ranges: TypeAlias = frozenset[tuple[str, int, int | None]]  # a symbol, its least and its greatest

_DEEPEST = 8  # factors that one proof may replace, one after another
_REMEMBERED = 1 << 13  # answers. A model's layers ask the same questions.
NO_RANGES: Ranges = frozenset()


def ranges_in(terms: Terms) -> Ranges:
    """What is known of its symbols by now."""
    symbols = (name for name in poly.symbols_in(terms) if isinstance(name, Symbol))
    return frozenset([(str(x), x.low, x.high) for x in symbols if x.low > 1 or x.high])


def _range(symbol: str, ranges: Ranges) -> tuple[int, int | None]:
    return next(((low, high) for name, low, high in ranges if name == symbol), (1, None))


@lru_cache(maxsize=_REMEMBERED)
def _least_factor(name: str, ranges: Ranges) -> int | None:
    if not isinstance(name, Derived):
        return _range(name, ranges)[0]
    a, b = least(name.a, ranges), least(name.b, ranges)
    if name.op == "max":
        return max((low for low in (a, b) if low is not None), default=None)
    if name.op == "min":
        return None if a is None or b is None else min(a, b)
    if a is None or b is None or b < 0:
        return None
    return a // b if poly.as_constant(name.b) else min(a, 0)


def least(terms: Terms, ranges: Ranges) -> int | None:
    """A lower bound, if it grows with each of its factors from their least values on."""
    lows: dict[str, int] = {}
    for name in {name for names, _ in terms for name in names}:
        if (low := _least_factor(name, ranges)) is None:
            return None
        lows[name] = low
    if min(lows.values(), default=0) < 0 or any(k < 0 for names, k in terms if names):
        # With each factor counted from its least value, no coefficient may be negative.
        shifted: Terms = ()
        for names, k in terms:
            term = poly.constant(k)
            for name in names:
                term = poly.product(term, poly.single(name) + poly.constant(lows[name]))
            shifted += term
        if any(k < 0 for names, k in poly.collected(shifted) if names):
            return None
    return sum(k * math.prod(map(lows.__getitem__, names)) for names, k in terms)


def _with(name: str, slope: Terms, rest: Terms, rises: bool, ranges: Ranges) -> Iterator[Terms]:
    """Polynomials without that factor, any of which is negative if `slope * name + rest` is."""

    def at(value: Terms) -> Terms:
        return poly.collected(poly.product(slope, value) + rest)

    if not isinstance(name, Derived):
        high = _range(name, ranges)[1]
        if high is not None and not rises:
            yield at(poly.constant(high))
    elif name.op != "//":
        if rises == (name.op == "max"):
            yield from map(at, (name.a, name.b))
    elif is_nonnegative(name.b, ranges):
        # The quotient times the divisor lies from `a - b + 1` to `a`.
        end = poly.difference(name.a + poly.constant(1), name.b) if rises else name.a
        if divisor := poly.as_constant(name.b):
            scaled = poly.product(slope, end) + poly.scaled(rest, divisor)
            yield poly.collected(scaled + poly.constant(divisor - 1))  # all are whole numbers
            return
        times, left = poly.divided(slope, name.b)
        if not left:
            yield poly.collected(poly.product(times, end) + rest)
        if not rises and is_nonnegative(name.a, ranges):
            yield at(name.a)
    if rises and (low := _least_factor(name, ranges)) is not None:
        yield at(poly.constant(low))


@lru_cache(maxsize=_REMEMBERED)
def is_nonnegative(terms: Terms, ranges: Ranges, depth: int = _DEEPEST) -> bool:
    """Whether it can be shown to be, by replacing its factors with their limits."""
    low = least(terms, ranges)
    if low is not None and low >= 0:
        return True
    # The longest is within no other. A symbol is worth replacing only if it has an upper limit.
    names = [
        name
        for names, _ in terms
        for name in names
        if isinstance(name, Derived) or _range(name, ranges)[1]
    ]
    if not names or not depth:
        return False
    name = max(names, key=lambda name: (isinstance(name, Derived), len(name), name))
    split = [(poly.without(names, [name]), names, k) for names, k in terms]
    slope = poly.collected((left, k) for left, _, k in split if left is not None)
    rest = tuple((names, k) for left, names, k in split if left is None)

    def holds(terms: Terms) -> bool:
        return is_nonnegative(terms, ranges, depth - 1)

    rises = holds(slope)
    if (rises or holds(poly.scaled(slope, -1))) and any(
        map(holds, _with(name, slope, rest, rises, ranges))
    ):
        return True
    if not isinstance(name, Derived) or name.op == "//":
        return False
    return all(holds(poly.collected(poly.product(slope, x) + rest)) for x in (name.a, name.b))

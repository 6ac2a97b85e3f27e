"""The polynomials that symbolic sizes are, as plain tuples, and the factors that they multiply."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

Term: TypeAlias = tuple[tuple[str, ...], int]  # sorted factors, and their coefficient
Terms: TypeAlias = tuple[Term, ...]  # sorted in reverse, so a constant is the last. Zero has none.


class Symbol(str):
    """A name for a size, with what its trace has found out. A plain string knows only `low`."""

    low = 1
    high: int | None = None
    scope: Any = None  # its `Bounds`, while it is being traced


class Derived(str):
    """A factor that is `a // b`, `min(a, b)` or `max(a, b)`. As a string, it is that expression."""

    op: str
    a: Terms
    b: Terms
    symbols: frozenset[str]

    @classmethod
    def of(cls, op: str, a: Terms, b: Terms) -> Derived:
        def operand(terms: Terms) -> str:
            simple = len(terms) == 1 and len(terms[0][0]) + (terms[0][1] != 1) <= 1
            return text(terms) if simple else f"({text(terms)})"

        self = cls(
            f"({operand(a)} // {operand(b)})" if op == "//" else f"{op}({text(a)}, {text(b)})"
        )
        self.op, self.a, self.b, self.symbols = op, a, b, frozenset(symbols_in(a + b))
        return self


def constant(number: int) -> Terms:
    return (((), number),) if number else ()


def single(factor: str) -> Terms:
    return (((factor,), 1),)


def as_constant(terms: Terms) -> int | None:
    """The number, if that is all there is."""
    if not terms:
        return 0
    return None if terms[0][0] else terms[0][1]


def collected(terms: Iterable[Term]) -> Terms:
    """The sum of some terms."""
    totals: dict[tuple[str, ...], int] = {}
    for names, k in terms:
        totals[names] = totals.get(names, 0) + k
    return tuple(sorted([term for term in totals.items() if term[1]], reverse=True))


def scaled(terms: Terms, by: int) -> Terms:
    return tuple([(names, k * by) for names, k in terms]) if by else ()


def difference(a: Terms, b: Terms) -> Terms:
    return collected(a + scaled(b, -1))


def product(a: Terms, b: Terms) -> Terms:
    if len(a) == len(b) == 1:
        return ((tuple(sorted(a[0][0] + b[0][0])), a[0][1] * b[0][1]),)
    return collected([(tuple(sorted(x + y)), j * k) for x, j in a for y, k in b])


def without(names: tuple[str, ...], some: Iterable[str]) -> tuple[str, ...] | None:
    """The factors that are left, or None if it lacks one."""
    left = list(names)
    for name in some:
        if name not in left:
            return None
        left.remove(name)
    return tuple(left)


def divided(a: Terms, b: Terms) -> tuple[Terms, Terms]:
    """The quotient and the remainder of long division. If `b` divides `a`, no remainder is left."""
    leading, scale = max(b, key=lambda term: (len(term[0]), term[0]))
    quotient: Terms = ()
    while True:
        steps = ((without(names, leading), k // scale) for names, k in a if k % scale == 0)
        step = tuple([(names, k) for names, k in steps if names is not None])
        if not step:
            return quotient, a
        quotient, a = collected(quotient + step), difference(a, product(step, b))


def symbols_in(terms: Terms) -> set[str]:
    """The symbols that it depends on."""
    found: set[str] = set()
    for names, _ in terms:
        for name in names:
            if isinstance(name, Derived):
                found |= name.symbols
            else:
                found.add(name)
    return found


def factors(terms: Terms) -> Iterator[str]:
    """Every factor, each after those that it is derived from."""
    for names, _ in terms:
        for name in names:
            if isinstance(name, Derived):
                yield from factors(name.a + name.b)
            yield name


def text(terms: Terms) -> str:
    """As Python writes it."""
    parts = ("*".join(names if k == 1 and names else (str(k), *names)) for names, k in terms)
    return " + ".join(parts).replace("+ -", "- ") or "0"

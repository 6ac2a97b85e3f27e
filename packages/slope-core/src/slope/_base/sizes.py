"""Symbolic sizes: polynomials, with integer coefficients, in symbols that are at least 1."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from slope.errors import TracedValueError

# An `int` or a `Size`. Both do the same arithmetic, which a union cannot tell a type checker.
Extent: TypeAlias = Any
Shape: TypeAlias = tuple[Extent, ...]
Term: TypeAlias = tuple[tuple[str, ...], int]


class Size:
    """A size that is known only at run time. Arithmetic whose result is constant gives an `int`.

    `==` compares the expressions, which is what a type checker needs. An ordering or a division
    that does not hold for every value of the symbols raises `TracedValueError`.
    """

    __slots__ = ("terms",)

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms

    @classmethod
    def symbol(cls, name: str) -> Size:
        """The size that is the symbol `name`."""
        return cls((((name,), 1),))

    @property
    def symbols(self) -> set[str]:
        """The names that this size depends on."""
        return {name for names, _ in self.terms for name in names}

    def substitute(self, values: Mapping[str, Extent]) -> Extent:
        """This size with the given symbols replaced."""
        return sum(
            factor * math.prod(values[n] if n in values else Size.symbol(n) for n in names)
            for names, factor in self.terms
        )

    def _collect(self, terms: Iterable[Term]) -> Extent:
        totals: dict[tuple[str, ...], int] = {}
        for names, factor in terms:
            totals[names] = totals.get(names, 0) + factor
        kept = sorted(((names, factor) for names, factor in totals.items() if factor), reverse=True)
        return type(self)(tuple(kept)) if kept and kept[0][0] else totals.get((), 0)

    def __add__(self, other: Any) -> Extent:
        if not isinstance(other, int | Size):
            return NotImplemented
        return self._collect(self.terms + _terms(other))

    def __mul__(self, other: Any) -> Extent:
        if not isinstance(other, int | Size):
            return NotImplemented
        pairs = ((a + b, m * n) for a, m in self.terms for b, n in _terms(other))
        return self._collect((tuple(sorted(names)), factor) for names, factor in pairs)

    def __radd__(self, other: Any) -> Extent:
        return self.__add__(other)

    def __rmul__(self, other: Any) -> Extent:
        return self.__mul__(other)

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Any) -> Extent:
        return self + -other

    def __rsub__(self, other: Any) -> Extent:
        return -self + other

    def __floordiv__(self, other: Any) -> Extent:
        if not isinstance(other, int | Size):
            return NotImplemented
        if other.__class__ is int and other == 0:
            raise ZeroDivisionError("division of a size by zero")
        (divisor, scale), rest, quotient = _terms(other)[0], self + 0, 0
        # Long division. A constant that is left over rounds down like any integer.
        for _ in self.terms:
            if isinstance(rest, int):
                break
            names, factor = rest.terms[0]
            left = list(names)
            if factor % scale or any(names.count(n) < divisor.count(n) for n in divisor):
                break
            for name in divisor:
                left.remove(name)
            step = self._collect([(tuple(left), factor // scale)])
            quotient, rest = quotient + step, rest - step * other
        if isinstance(rest, int) and (isinstance(other, int) or rest == 0):
            return quotient + (rest // other if rest else 0)
        raise self._undecided(f"({self}) // ({other})")

    def __rfloordiv__(self, other: int) -> Extent:
        if other == 0:
            return 0
        raise self._undecided(f"{other} // ({self})")

    def __mod__(self, other: Any) -> Extent:
        return self - self // other * other

    def __rmod__(self, other: int) -> Extent:
        return other - other // self * self

    def _at_least(self, small: Extent, large: Extent, question: str) -> bool:
        if surely_at_most(small, large):
            return True
        if surely_at_most(large + 1, small):
            return False
        raise self._undecided(question)

    def __ge__(self, other: Extent) -> bool:
        return self._at_least(other, self, f"{self} >= {other}")

    def __gt__(self, other: Extent) -> bool:
        return self._at_least(other + 1, self, f"{self} > {other}")

    def __le__(self, other: Extent) -> bool:
        return self._at_least(self, other, f"{self} <= {other}")

    def __lt__(self, other: Extent) -> bool:
        return self._at_least(self + 1, other, f"{self} < {other}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __index__(self) -> int:
        raise self._undecided(f"int({self})")

    def _undecided(self, question: str) -> TracedValueError:
        return TracedValueError(
            f"`{question}` depends on a dynamic size, which is not known while tracing. "
            "Compute with tensors instead (slope.arange(n), slope.where), or take that axis out "
            "of dynamic_dims."
        )

    def __repr__(self) -> str:
        parts = (
            "*".join(names if factor == 1 and names else (str(factor), *names))
            for names, factor in self.terms
        )
        return " + ".join(parts).replace("+ -", "- ")


def _terms(size: Extent) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Size) else (((), size),)


def surely_at_most(small: Extent, large: Extent) -> bool:
    """Whether `small <= large` can be shown for every value of the symbols."""
    terms = _terms(large - small)
    return all(factor > 0 for names, factor in terms if names) and sum(f for _, f in terms) >= 0


def may_equal(size: Extent, number: int) -> bool:
    """Whether `size` is `number`, or is symbolic and cannot be shown to differ from it."""
    if not isinstance(size, Size):
        return bool(size == number)
    return not (surely_at_most(number + 1, size) or surely_at_most(size, number - 1))


def is_static(shape: Iterable[Extent]) -> bool:
    """Whether every size is an `int`."""
    return not any(isinstance(size, Size) for size in shape)


def numel(shape: Iterable[Extent]) -> Extent:
    """The number of elements in a shape."""
    return math.prod(shape)

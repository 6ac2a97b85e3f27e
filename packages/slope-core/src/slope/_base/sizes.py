"""Symbolic sizes: polynomials in symbols that are at least 1, quotients, minima and maxima."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from slope._base import polynomials as poly
from slope._base import proofs
from slope._base.polynomials import Derived, Terms
from slope._base.proofs import NO_RANGES
from slope.errors import TracedValueError

# An `int` or a `Size`. Both do the same arithmetic, which a union cannot tell a type checker.
Extent: TypeAlias = Any
Shape: TypeAlias = tuple[Extent, ...]

_TYPICAL = 128


class Size:
    """A size that is known only at run time. Arithmetic whose result is constant gives an `int`.

    `==` compares the expressions, which is what a type checker needs. While `jit` traces, an
    ordering that holds for only some values is answered for the call's own, and becomes a bound
    that later calls are checked against. At any other time it raises `TracedValueError`.
    """

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    @classmethod
    def symbol(cls, name: str) -> Size:
        """The size that is the symbol `name`."""
        return cls(poly.single(name))

    @property
    def symbols(self) -> set[str]:
        """The names that this size depends on."""
        return poly.symbols_in(self.terms)

    @property
    def operations(self) -> dict[str, Operation]:
        """Its factors that are not symbols, by their names in `terms`, each after its operands."""
        found = (name for name in poly.factors(self.terms) if isinstance(name, Derived))
        return {name: Operation(name.op, _extent(name.a), _extent(name.b)) for name in found}

    def substitute(self, values: Mapping[str, Extent]) -> Extent:
        """This size with the given symbols replaced."""
        return _substituted(self.terms, values)

    def _like(self, terms: Terms) -> Extent:
        number = poly.as_constant(terms)
        return type(self)(terms) if number is None else number

    def __add__(self, other: Any) -> Extent:
        if not isinstance(other, int | Size):
            return NotImplemented
        return self._like(poly.collected(self.terms + _terms(other)))

    def __mul__(self, other: Any) -> Extent:
        if isinstance(other, int):
            return self._like(poly.scaled(self.terms, other))
        if not isinstance(other, Size):
            return NotImplemented
        return self._like(poly.product(self.terms, other.terms))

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
        return self._like(_quotient(self, other))

    def __rfloordiv__(self, other: Any) -> Extent:
        return self._like(_quotient(other, self)) if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Any) -> Extent:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Extent:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Extent, Extent]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Extent, Extent]:
        return other // self, other % self

    def _at_least(self, small: Extent, large: Extent, relation: str, other: Extent) -> bool:
        answer = _answer(small, large)
        if answer is None:
            raise self._undecided(f"{self} {relation} {other}")
        return answer

    def __ge__(self, other: Extent) -> bool:
        return self._at_least(other, self, ">=", other)

    def __gt__(self, other: Extent) -> bool:
        return self._at_least(other + 1, self, ">", other)

    def __le__(self, other: Extent) -> bool:
        return self._at_least(self, other, "<=", other)

    def __lt__(self, other: Extent) -> bool:
        return self._at_least(self + 1, other, "<", other)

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
        return poly.text(self.terms)


class Operation(NamedTuple):
    """`a // b`, which is rounded down, and is 0 if `b` is; or `min` or `max` of the two."""

    op: str  # "//", "min" or "max"
    a: Extent
    b: Extent


def _terms(size: Extent) -> Terms:
    return size.terms if isinstance(size, Size) else poly.constant(size)


def _extent(terms: Terms) -> Extent:
    number = poly.as_constant(terms)
    return Size(terms) if number is None else number


def _substituted(terms: Terms, values: Mapping[str, Extent]) -> Extent:
    def value(name: str) -> Extent:
        if not isinstance(name, Derived):
            return values[name] if name in values else Size.symbol(name)
        a, b = _substituted(name.a, values), _substituted(name.b, values)
        if name.op == "//":
            return 0 if b == 0 else a // b
        return (sym_min if name.op == "min" else sym_max)(a, b)

    return sum([k * math.prod(map(value, names)) for names, k in terms])


# Arithmetic makes no use of a symbol's range, which narrows as the trace goes on. So a shape that
# is worked out again later is the same expression.


def _by_number(terms: Terms, divisor: int) -> Terms:
    if poly.as_constant(terms) is None and terms[0][1] < 0:  # so that rounding up has one form
        return poly.scaled(
            _by_number(poly.difference(poly.constant(divisor - 1), terms), divisor), -1
        )
    whole = poly.collected((names, k // divisor) for names, k in terms)
    rest = poly.collected((names, k % divisor) for names, k in terms)
    common = math.gcd(divisor, *(k for names, k in rest if names))
    rest, divisor = poly.collected((names, k // common) for names, k in rest), divisor // common
    if not rest:
        return whole
    for names, k in rest:
        inner = names[0] if len(names) == 1 and k == 1 else None
        if isinstance(inner, Derived) and inner.op == "//" and (by := poly.as_constant(inner.b)):
            others = poly.scaled(poly.difference(rest, poly.single(inner)), by)
            return poly.collected(
                whole + _by_number(poly.collected(inner.a + others), by * divisor)
            )
    return poly.collected(whole + poly.single(Derived.of("//", rest, poly.constant(divisor))))


def _quotient(a: Extent, b: Extent) -> Terms:
    if (not isinstance(b, Size) or _scope_of(b)) and not b:
        raise ZeroDivisionError("division of a size by zero")
    if not isinstance(b, Size):
        return _by_number(_terms(a if b > 0 else -a), abs(b))
    whole, rest = poly.divided(_terms(a), b.terms)
    for carry in (0, -1) if rest else ():
        left = poly.difference(rest, poly.scaled(b.terms, carry))
        room = poly.difference(b.terms, left + poly.constant(1))
        if proofs.is_nonnegative(left, NO_RANGES) and proofs.is_nonnegative(room, NO_RANGES):
            return poly.collected(whole + poly.constant(carry))
    return poly.single(Derived.of("//", _terms(a), b.terms)) if rest else whole


def _extreme(op: str, a: Extent, b: Extent) -> Extent:
    if not (isinstance(a, Size) or isinstance(b, Size)):
        return min(a, b) if op == "min" else max(a, b)
    a, b = (x if isinstance(x, Size) else operator.index(x) for x in (a, b))
    for small, large in (a, b), (b, a):
        if proofs.is_nonnegative(poly.difference(_terms(large), _terms(small)), NO_RANGES):
            return small if op == "min" else large
    factor = Derived.of(op, *sorted([_terms(a), _terms(b)], reverse=True))
    return (a if isinstance(a, Size) else b)._like(poly.single(factor))


def sym_min(a: Extent, b: Extent) -> Extent:
    """The smaller of two sizes. Unlike `min`, it puts no bound on one that is dynamic."""
    return _extreme("min", a, b)


def sym_max(a: Extent, b: Extent) -> Extent:
    """The larger of two sizes. Unlike `max`, it puts no bound on one that is dynamic."""
    return _extreme("max", a, b)


def surely_at_most(small: Extent, large: Extent) -> bool:
    """Whether `small <= large` can be shown for every value that the symbols may have."""
    if not (isinstance(small, Size) or isinstance(large, Size)):
        return bool(small <= large)
    margin = poly.difference(_terms(large), _terms(small))
    return proofs.is_nonnegative(margin, proofs.ranges_in(margin))


def least_of(size: Extent) -> int:
    """A lower bound of a size that is not negative."""
    if not isinstance(size, Size):
        return int(size)
    return max(proofs.least(size.terms, proofs.ranges_in(size.terms)) or 0, 0)


def typical_of(size: Extent) -> int:
    """What to reckon with in choosing how to compute: its value for symbols of a middling size."""
    if not isinstance(size, Size):
        return int(size)
    return _typical(size.terms, proofs.ranges_in(size.terms))


@lru_cache(maxsize=4096)
def _typical(terms: Terms, ranges: proofs.Ranges) -> int:
    values = dict.fromkeys(poly.symbols_in(terms), _TYPICAL)
    for name, low, high in ranges:
        values[name] = max(low, _TYPICAL if high is None else min(_TYPICAL, (low + high) // 2))
    return int(_substituted(terms, values))


def exact_quotient(a: Extent, b: Extent) -> Extent | None:
    """`a // b`, if the expressions show that nothing is left over."""
    if b == 0:
        return None
    if not (isinstance(a, Size) or isinstance(b, Size)):
        return None if a % b else a // b
    whole, rest = poly.divided(_terms(a), _terms(b))
    return None if rest else _extent(whole)


def _scope_of(size: Size) -> Any:
    """The `Bounds` of the trace that is running, if all of the symbols are its own."""
    scope, *others = {getattr(name, "scope", None) for name in size.symbols}
    return None if others else scope


def _answer(small: Extent, large: Extent) -> bool | None:
    """Whether `small <= large`, or None if neither a proof nor a running trace can say."""
    if surely_at_most(small, large):
        return True
    if surely_at_most(large + 1, small):
        return False
    margin = Size(poly.difference(_terms(large), _terms(small)))
    scope = _scope_of(margin)
    return None if scope is None else bool(scope.is_nonnegative(margin))


def taken_as_at_most(small: Extent, large: Extent) -> bool:
    """`small <= large`, for a type rule. After the trace, what it did not refuse still holds."""
    return _answer(small, large) is not False


def taken_as_equal(a: Extent, b: Extent) -> bool:
    """`a == b`, for a type rule. Different expressions can be equal only if one has operations."""
    if a == b or not (has_operations(a) or has_operations(b)):
        return bool(a == b)
    return taken_as_at_most(a, b) and taken_as_at_most(b, a)


def pinned(size: Extent) -> int:
    """A size as an int. One that is symbolic is bound to the value that it has in this call."""
    if not isinstance(size, Size) or (scope := _scope_of(size)) is None:
        return int(size)
    number: int = size.substitute(scope.values)
    for margin in size - number, number - size:
        scope.is_nonnegative(Size(margin.terms))
    return number


def has_operations(size: Extent) -> bool:
    """Whether it has a quotient, a minimum or a maximum in it."""
    names = (name for names, _ in size.terms for name in names) if isinstance(size, Size) else ()
    return any(isinstance(name, Derived) for name in names)


def may_equal(size: Extent, number: int) -> bool:
    """Whether `size` is `number`, or is symbolic and cannot be shown to differ from it."""
    if not isinstance(size, Size):
        return bool(size == number)
    return not (surely_at_most(number + 1, size) or surely_at_most(size, number - 1))


def at_sizes(size: Extent, values: Mapping[str, Extent]) -> Extent:
    """`Size.substitute`, for what may be an int already."""
    return size.substitute(values) if isinstance(size, Size) else size


def is_static(shape: Iterable[Extent]) -> bool:
    """Whether every size is an `int`."""
    return not any(isinstance(size, Size) for size in shape)


def numel(shape: Iterable[Extent]) -> Extent:
    """The number of elements in a shape."""
    return math.prod(shape)

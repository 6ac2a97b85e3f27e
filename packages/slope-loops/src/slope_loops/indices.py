"""Integer arithmetic on positions in row-major arrays.

An `Index` is a sum of multiples of atoms, each of which ranges over `0 <= atom < atom.extent`.
Knowing the ranges lets most of the divisions that reshapes and transposes call for cancel.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Loop(NamedTuple):
    """The variable of a loop."""

    name: str
    extent: int


class Digit(NamedTuple):
    """`inner // divisor % extent`."""

    inner: Index
    divisor: int
    extent: int


class Clamp(NamedTuple):
    """`inner`, limited to the range."""

    inner: Index
    extent: int


class Lookup(NamedTuple):
    """An int64 that is computed from data, limited to the range."""

    value: Hashable
    extent: int


Term: TypeAlias = Loop | Digit | Clamp | Lookup


@dataclass(frozen=True, slots=True)
class Index:
    """`offset` plus each atom times its factor."""

    terms: tuple[tuple[Term, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(atom: Term) -> Index:
        return Index(((atom, 1),)) if atom.extent > 1 else Index()

    @property
    def low(self) -> int:
        return self.offset + sum(k * (atom.extent - 1) for atom, k in self.terms if k < 0)

    @property
    def high(self) -> int:
        return self.offset + sum(k * (atom.extent - 1) for atom, k in self.terms if k > 0)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        factors = dict(self.terms)
        for atom, k in other.terms:
            factors[atom] = factors.get(atom, 0) + k
        terms = sorted((term for term in factors.items() if term[1]), key=lambda t: -abs(t[1]))
        return Index(tuple(terms), self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        terms = tuple((atom, k * factor) for atom, k in self.terms) if factor else ()
        return Index(terms, self.offset * factor)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._separated(divisor)
        if rest.high < divisor:
            return whole, rest
        # With rest = g * a + b and 0 <= b < g, only `a` is divided by a multiple of g.
        for g in sorted({math.gcd(k, divisor) for _, k in rest.terms} - {1}, reverse=True):
            a, b = rest._separated(g)
            if b.high < g:
                quotient, remainder = divmod(a, divisor // g)
                return whole + quotient, remainder * g + b
        inner, scale, extent = rest, 1, rest.high + 1
        atom = rest.terms[0][0]
        if isinstance(atom, Digit) and rest == Index.of(atom) and atom.extent % divisor == 0:
            inner, scale, extent = atom
        quotient = Index.of(Digit(inner, scale * divisor, -(-extent // divisor)))
        return whole + quotient, Index.of(Digit(inner, scale, divisor))

    def _separated(self, divisor: int) -> tuple[Index, Index]:
        """`a` and `b` such that this is `a * divisor + b`, with `b` as low as it can be from 0."""
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        carried = rest.low // divisor
        whole = tuple((atom, k // divisor) for atom, k in self.terms if k % divisor == 0)
        return Index(whole, carried), rest + -carried * divisor

    def clamped(self, extent: int) -> Index:
        """Limited to `range(extent)`."""
        if self.low >= 0 and self.high < extent:
            return self
        return Index.of(Clamp(self, extent))

    def merged(self) -> Index:
        """The same, with neighbouring digits of one number joined where their factors follow on."""
        factors = dict(self.terms)
        for low, k in self.terms:
            for high, m in self.terms if isinstance(low, Digit) else ():
                follows = isinstance(high, Digit) and m == k * low.extent
                if follows and high[:2] == (low.inner, low.divisor * low.extent):  # type: ignore[union-attr]
                    del factors[low], factors[high]
                    rest = Index(tuple(factors.items()), self.offset)
                    return (rest + _digit(*low[:2], low.extent * high.extent) * k).merged()  # type: ignore[arg-type]
        return self

    def factor(self, loop: Loop) -> int:
        """What `loop` is multiplied by, not counting its part in other atoms."""
        return dict(self.terms).get(loop, 0)

    def atoms(self) -> Iterator[Term]:
        """Every atom, those inside others included."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Digit | Clamp):
                yield from atom.inner.atoms()


def _digit(inner: Index, divisor: int, extent: int) -> Index:
    whole = divisor == 1 and inner.low >= 0 and inner.high < extent
    return inner if whole else Index.of(Digit(inner, divisor, extent))


def total(parts: Iterable[Index]) -> Index:
    return sum(parts, Index())


def strides_of(shape: Sequence[int]) -> list[int]:
    """The steps, in elements, of a row-major array."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def unravel(position: Index, shape: Sequence[int]) -> list[Index]:
    """The coordinates of a position in a row-major array."""
    coordinates = []
    for size in reversed(shape[1:]):
        position, coordinate = divmod(position, size)
        coordinates.append(coordinate)
    return [position, *reversed(coordinates)][: len(shape)]


def strided(position: Index, shape: Sequence[int], strides: Sequence[int]) -> Index:
    """Where the element at a position in `shape` lies, if the axes have these strides."""
    sizes: list[int] = []
    steps: list[int] = []
    for size, stride in zip(shape, strides, strict=True):
        if steps and steps[-1] == size * stride:  # axes that follow on need no division
            sizes[-1], steps[-1] = sizes[-1] * size, stride
        elif size > 1:
            sizes.append(size)
            steps.append(stride)
    return total(at * step for at, step in zip(unravel(position, sizes), steps, strict=True))


class Space(NamedTuple):
    """Loops, outermost first, that together count through `range(extent)`."""

    prefix: str
    extents: tuple[int, ...]

    @property
    def loops(self) -> list[Loop]:
        """Each is named by the prefix and its depth."""
        return [Loop(f"{self.prefix}{i}", extent) for i, extent in enumerate(self.extents)]

    @property
    def position(self) -> Index:
        pairs = zip(self.loops, strides_of(self.extents), strict=True)
        return total(Index.of(loop) * stride for loop, stride in pairs)

    def refined(self, indices: Iterable[Index]) -> Space:
        """The same range, with loops split wherever that spares one of the indices a division."""
        cuts: dict[Term, set[int]] = {loop: set() for loop in self.loops}
        for digit in {a for index in indices for a in index.atoms() if isinstance(a, Digit)}:
            for atom, k in digit.inner.terms:
                for edge in (digit.divisor, digit.divisor * digit.extent):
                    if atom in cuts and edge % k == 0:
                        cuts[atom].add(edge // abs(k))
        extents = []
        for loop, places in cuts.items():
            rest = loop.extent
            for place in sorted(places, reverse=True):
                if 1 < place < rest and rest % place == 0:
                    extents.append(rest // place)
                    rest = place
            extents.append(rest)
        return Space(self.prefix, tuple(extents))

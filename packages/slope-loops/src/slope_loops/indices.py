"""Integer arithmetic on positions in row-major arrays.

An `Index` is a sum of multiples of atoms, each of which ranges over `0 <= atom < atom.extent`.
Knowing the ranges lets most of the divisions that reshapes and transposes call for cancel. Extents,
factors and offsets may be symbolic.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from slope.backend import Extent, exact_quotient, surely_at_most, sym_max
from slope_loops.extents import divides, gcd, lies_in, magnitude, may_exceed, typical


class Loop(NamedTuple):
    """The variable of a loop."""

    name: str
    extent: Extent


class Digit(NamedTuple):
    """`inner // divisor % extent`."""

    inner: Index
    divisor: Extent
    extent: Extent


class Clamp(NamedTuple):
    """`inner`, limited to the range."""

    inner: Index
    extent: Extent


class Lookup(NamedTuple):
    """An int64 that is computed from data, limited to the range."""

    value: Hashable
    extent: Extent


Term: TypeAlias = Loop | Digit | Clamp | Lookup


@dataclass(frozen=True, slots=True)
class Index:
    """`offset` plus each atom times its factor."""

    terms: tuple[tuple[Term, Extent], ...] = ()
    offset: Extent = 0

    @staticmethod
    def of(atom: Term) -> Index:
        return Index(((atom, 1),)) if may_exceed(atom.extent, 1) else Index()

    def _end(self, sign: int) -> Extent:
        """The greatest value for a sign of 1, and the least for -1."""
        total = self.offset
        for atom, k in self.terms:
            if surely_at_most(0, sign * k):
                total += k * (atom.extent - 1)
            elif not surely_at_most(sign * k, 0):
                total += sign * sym_max(sign * k, 0) * (atom.extent - 1)
        return total

    @property
    def low(self) -> Extent:
        return self._end(-1)

    @property
    def high(self) -> Extent:
        return self._end(1)

    def lies_in(self, extent: Extent) -> bool:
        """Whether it surely stays in `range(extent)`."""
        return lies_in(self.low, self.high, extent)

    def __add__(self, other: Index | Extent) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.offset + other)
        factors = dict(self.terms)
        for atom, k in other.terms:
            factors[atom] = factors.get(atom, 0) + k
        terms = [term for term in factors.items() if term[1] != 0]
        terms.sort(key=lambda term: -abs(typical(term[1])))
        return Index(tuple(terms), self.offset + other.offset)

    def __mul__(self, factor: Extent) -> Index:
        terms = tuple((atom, k * factor) for atom, k in self.terms) if factor != 0 else ()
        return Index(terms, self.offset * factor)

    def __divmod__(self, divisor: Extent) -> tuple[Index, Index]:
        whole, rest = self._separated(divisor)
        if surely_at_most(rest.high + 1, divisor):
            return whole, rest
        # With rest = g * a + b and 0 <= b < g, only `a` is divided by a multiple of g.
        shared = dict.fromkeys(gcd(divisor, magnitude(k)) for _, k in rest.terms)
        for g in sorted((g for g in shared if g not in (1, divisor)), key=typical, reverse=True):
            a, b = rest._separated(g)
            if surely_at_most(b.high + 1, g):
                quotient, remainder = divmod(a, divisor // g)
                return whole + quotient, remainder * g + b
        if not rest.terms:
            return whole, rest
        inner, scale, extent = rest, 1, rest.high + 1
        atom = rest.terms[0][0]
        if isinstance(atom, Digit) and rest == Index.of(atom) and divides(divisor, atom.extent):
            inner, scale, extent = atom
        quotient = Index.of(Digit(inner, scale * divisor, (extent - 1) // divisor + 1))
        return whole + quotient, Index.of(Digit(inner, scale, divisor))

    def _separated(self, divisor: Extent) -> tuple[Index, Index]:
        """`a` and `b` such that this is `a * divisor + b`, with `b` as low as it can be from 0."""
        shares = [(atom, k, exact_quotient(k, divisor)) for atom, k in self.terms]
        rest = Index(tuple((atom, k) for atom, k, share in shares if share is None), self.offset)
        low = rest.low
        carried = 0 if lies_in(low, low, divisor) else low // divisor
        whole = tuple((atom, share) for atom, _, share in shares if share is not None)
        return Index(whole, carried), rest + -carried * divisor

    def clamped(self, extent: Extent) -> Index:
        """Limited to `range(extent)`."""
        return self if self.lies_in(extent) else Index.of(Clamp(self, extent))

    def merged(self) -> Index:
        """The same, with neighbouring digits of one number joined where their factors follow on."""
        factors = dict(self.terms)
        for low, k in self.terms:
            for high, m in self.terms if isinstance(low, Digit) else ():
                follows = isinstance(high, Digit) and m == k * low.extent
                if follows and high[:2] == (low.inner, low.divisor * low.extent):  # type: ignore[union-attr]
                    del factors[low], factors[high]
                    rest = Index(tuple(factors.items()), self.offset)
                    joined: Index = _digit(*low[:2], low.extent * high.extent) * k  # type: ignore[arg-type]
                    return (rest + joined).merged()
        return self

    def factor(self, loop: Loop) -> Extent:
        """What `loop` is multiplied by, not counting its part in other atoms."""
        return dict(self.terms).get(loop, 0)

    def atoms(self) -> Iterator[Term]:
        """Every atom, those inside others included."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Digit | Clamp):
                yield from atom.inner.atoms()


def _digit(inner: Index, divisor: Extent, extent: Extent) -> Index:
    whole = divisor == 1 and inner.lies_in(extent)
    return inner if whole else Index.of(Digit(inner, divisor, extent))


def total(parts: Iterable[Index]) -> Index:
    return sum(parts, Index())


def strides_of(shape: Sequence[Extent]) -> list[Extent]:
    """The steps, in elements, of a row-major array."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def unravel(position: Index, shape: Sequence[Extent]) -> list[Index]:
    """The coordinates of a position in a row-major array."""
    coordinates = []
    for size in reversed(shape[1:]):
        position, coordinate = divmod(position, size)
        coordinates.append(coordinate)
    return [position, *reversed(coordinates)][: len(shape)]


def strided(position: Index, shape: Sequence[Extent], strides: Sequence[Extent]) -> Index:
    """Where the element at a position in `shape` lies, if the axes have these strides."""
    sizes: list[Extent] = []
    steps: list[Extent] = []
    for size, stride in zip(shape, strides, strict=True):
        if steps and steps[-1] == size * stride:  # axes that follow on need no division
            sizes[-1], steps[-1] = sizes[-1] * size, stride
        elif may_exceed(size, 1):
            sizes.append(size)
            steps.append(stride)
    return total(at * step for at, step in zip(unravel(position, sizes), steps, strict=True))


class Space(NamedTuple):
    """Loops, outermost first, that together count through `range(extent)`."""

    prefix: str
    extents: tuple[Extent, ...]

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
        cuts: dict[Term, set[Extent]] = {loop: set() for loop in self.loops}
        for digit in {a for index in indices for a in index.atoms() if isinstance(a, Digit)}:
            for atom, k in digit.inner.terms:
                for edge in (digit.divisor, digit.divisor * digit.extent):
                    if atom in cuts and divides(magnitude(k), edge):
                        cuts[atom].add(edge // magnitude(k))
        extents = []
        for loop, places in cuts.items():
            rest = loop.extent
            for place in sorted(places, key=lambda n: (typical(n), repr(n)), reverse=True):
                if place not in (1, rest) and divides(place, rest):
                    extents.append(rest // place)
                    rest = place
            extents.append(rest)
        return Space(self.prefix, tuple(extents))

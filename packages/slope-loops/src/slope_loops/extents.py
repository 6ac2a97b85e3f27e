"""Questions about an extent, which is an int or a symbolic size.

What must be right is decided by proof: where none is found, the more general code is written. What
need only be quick is decided by `typical` values. A symbolic extent may be 0 when the code runs.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import reduce
from operator import and_

from slope.backend import (
    Extent,
    Size,
    exact_quotient,
    least_of,
    surely_at_most,
    sym_max,
    sym_min,
    typical_of,
)


def is_dynamic(x: Extent) -> bool:
    return isinstance(x, Size)


def typical(x: Extent) -> int:
    """An int as it is, and otherwise a likely magnitude."""
    return max(abs(typical_of(x)), 1) if isinstance(x, Size) else int(x)


def may_exceed(x: Extent, limit: Extent) -> bool:
    """Whether it cannot be shown to stay within a limit."""
    return not surely_at_most(x, limit)


def lies_in(low: Extent, high: Extent, extent: Extent) -> bool:
    """Whether all from `low` to `high` can be shown to be in `range(extent)`."""
    return surely_at_most(0, low) and surely_at_most(high + 1, extent)


def divides(divisor: Extent, x: Extent) -> bool:
    """Whether `x` can be shown to be a multiple of it."""
    return exact_quotient(x, divisor) is not None


def content(x: Extent) -> int:
    """The largest int that it is surely a multiple of."""
    return math.gcd(*(k for _, k in x.terms)) if isinstance(x, Size) else abs(x)


def least_positive(x: Extent) -> int:
    """The least that it can be, if it is not 0."""
    return max(least_of(x), content(x))


def magnitude(x: Extent) -> Extent:
    """`abs(x)`."""
    return x if surely_at_most(0, x) else -x if surely_at_most(x, 0) else sym_max(x, -x)


def unless_empty(*extents: Extent) -> Extent:
    """1, or 0 where any of the extents is not positive."""
    doubtful = (x for x in extents if not surely_at_most(1, x))
    return math.prod(sym_min(sym_max(x, 0), 1) for x in doubtful)


def _common(a: Extent, b: Extent) -> Extent:
    if a == 0 or b == 0:
        return a if b == 0 else b
    number = math.gcd(content(a), content(b))
    if not (isinstance(a, Size) and isinstance(b, Size)):
        return number
    rests = [x // content(x) for x in (a, b)]
    for one, other in rests, rests[::-1]:
        if divides(one, other):
            return number * one
    names = reduce(and_, (Counter(names) for x in (a, b) for names, _ in x.terms))
    return number * math.prod(map(Size.symbol, names.elements()))


def gcd(*extents: Extent) -> Extent:
    """A common divisor of extents that are not negative. For ints, it is the greatest."""
    return reduce(_common, extents, 0)

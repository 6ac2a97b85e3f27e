"""What a trace finds out about its symbolic sizes, and so takes for granted in later calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Self

from slope._base.polynomials import Symbol
from slope._base.sizes import Extent, Size, at_sizes, has_operations, surely_at_most

_MOST_TRIED = 4096  # values, in search of the least that a symbol can have


class _Pinned(BaseException):
    """Not an Exception, so that the traced function does not catch it."""


class Bounds:
    """The sizes of one call, for tracing it with symbols. `margins` are never negative.

    As a context, it swallows a trace in which a symbol turned out to have only one value. That is
    an int in the next one, since ops treat a size of 1, say, unlike any symbol.
    """

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = values
        self.margins: list[Size] = []
        self.sizes: dict[str, Extent] = {}
        self._pinned: list[str] = []

    def __enter__(self) -> Self:
        self._symbols = [Symbol(name) for name in self.values if name not in self._pinned]
        for symbol in self._symbols:
            symbol.scope = self
        self.sizes = {**self.values, **{symbol: Size.symbol(symbol) for symbol in self._symbols}}
        excess = [Size.symbol(name) - self.values[name] for name in self._pinned]
        self.margins = [margin for each in excess for margin in (each, -each)]
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        for symbol in self._symbols:
            symbol.scope = None
        return isinstance(error, _Pinned) and error.args[0] is self

    def is_nonnegative(self, margin: Size) -> bool:
        """The answer for this call, which later ones must share."""
        answer: bool = margin.substitute(self.values) >= 0
        margin = margin if answer else -margin - 1
        if not any(surely_at_most(known, margin) for known in self.margins if _is_loose(known)):
            self.margins.append(margin)
            if len(symbols := margin.symbols) == 1:
                self._narrow(symbols.pop(), margin)
        return answer

    def _narrow(self, symbol: str, margin: Size) -> None:
        assert isinstance(symbol, Symbol)
        slope, offset = margin.terms[0][1], margin.substitute({symbol: 0})
        if _is_loose(margin):
            tried = range(symbol.low, symbol.low + _MOST_TRIED)
            symbol.low = next((n for n in tried if margin.substitute({symbol: n}) >= 0), tried.stop)
        elif slope > 0:
            symbol.low = max(symbol.low, -(offset // slope))
        else:
            symbol.high = min(symbol.high or offset, offset // -slope)
        if symbol.low == symbol.high:
            self._pinned.append(str(symbol))
            raise _Pinned(self)


def _is_loose(margin: Size) -> bool:
    """Whether it says more than a symbol's range can."""
    return has_operations(margin) or sum(len(names) for names, _ in margin.terms) > 1


def hold(margins: Iterable[Size], values: Mapping[str, int]) -> bool:
    """Whether a call of these sizes is within the bounds."""
    return all(at_sizes(margin, values) >= 0 for margin in margins)


def in_words(margin: Size) -> str:
    """A bound as an inequality with no minus sign."""
    left, right = (
        Size(tuple((names, k * sign) for names, k in margin.terms if k * sign > 0))
        for sign in (1, -1)
    )
    return f"{left} >= {right}" if left.symbols else f"{right} <= {left}"

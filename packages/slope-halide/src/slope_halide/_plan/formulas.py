"""The arithmetic that takes a call's sizes to the numbers in its plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from slope.backend import Extent, Size

_FUNCTIONS = {"//": "quotient", "min": "least", "max": "most"}
_IN_PYTHON = {"quotient": lambda a, b: b and a // b, "least": min, "most": max}


class Formulas:
    """Assignments that read alike in Python and in C. The symbols are `v0`, `v1` and so on.

    `maxima` defines more symbols, each as the greatest of some sizes, which may use earlier ones.
    """

    def __init__(self, symbols: Iterable[str], maxima: Mapping[str, Sequence[Extent]]) -> None:
        self._names = {symbol: f"v{i}" for i, symbol in enumerate(symbols)}
        self.parameters = list(self._names.values())
        self._variables: dict[str, str] = {}  # by expression
        for symbol, sizes in maxima.items():
            greatest, *others = map(self.name, sizes or [0])
            for other in others:
                greatest = self._assigned(f"most({greatest}, {other})")
            self._names[symbol] = greatest

    @property
    def lines(self) -> list[str]:
        return [f"{name} = {expression}" for expression, name in self._variables.items()]

    def _assigned(self, expression: str) -> str:
        return self._variables.setdefault(
            expression, f"v{len(self.parameters) + len(self._variables)}"
        )

    def name(self, size: Extent) -> str:
        """The variable that holds a size, or the number that it is."""
        if not isinstance(size, Size):
            return str(int(size))
        if any(name not in self._names for names, _ in size.terms for name in names):
            for name, (op, a, b) in size.operations.items():
                if name not in self._names:
                    call = f"{_FUNCTIONS[op]}({self.name(a)}, {self.name(b)})"
                    self._names[name] = self._assigned(call)
        terms = (
            [*map(self._names.__getitem__, names), *[str(k)] * (k != 1)] for names, k in size.terms
        )
        text = " + ".join(" * ".join(factors) or "1" for factors in terms)
        return self._assigned(text) if " " in text else text

    def function(self, sizes: Iterable[Extent]) -> Callable[..., list[int]]:
        """From the values of the symbols to those of some sizes."""
        results = ", ".join(map(self.name, sizes))
        body = "".join(f"\n    {line}" for line in (*self.lines, f"return [{results}]"))
        namespace: dict[str, Any] = dict(_IN_PYTHON)
        exec(f"def evaluate({', '.join(self.parameters)}):{body}", namespace)
        evaluate: Callable[..., list[int]] = namespace["evaluate"]
        return evaluate

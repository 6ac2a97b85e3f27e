"""Symbolic sizes as arithmetic on values of type `index`."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from slope.backend import Extent, Size, surely_at_most


def spell(size: Extent, symbol: Callable[[str], str], let: Callable[[str], str]) -> str:
    """The name of a size's value. `symbol` gives a symbol's, and `let` names an op's result."""

    def apply(op: str, a: str, b: str) -> str:
        return let(f"arith.{op} {a}, {b} : index")

    def value(size: Extent) -> str:
        if not isinstance(size, Size):
            return let(f"arith.constant {size} : index")
        terms = []
        for names, k in size.terms:
            factors = [*map(factor, names), *([value(k)] if k != 1 or not names else [])]
            terms.append(reduce(lambda a, b: apply("muli", a, b), factors))
        return reduce(lambda a, b: apply("addi", a, b), terms)

    def factor(name: str) -> str:
        if name not in operations:
            return symbol(name)
        op, a, b = operations[name]
        if op != "//":
            return apply(f"{op}si", value(a), value(b))
        if surely_at_most(1, b):
            return apply("divui" if surely_at_most(0, a) else "floordivsi", value(a), value(b))
        is_zero = let(f"arith.cmpi eq, {value(b)}, {value(0)} : index")
        pairs = (value(0), value(a)), (value(1), value(b))
        top, bottom = (let(f"arith.select {is_zero}, {x}, {y} : index") for x, y in pairs)
        return apply("floordivsi", top, bottom)

    operations = size.operations if isinstance(size, Size) else {}
    return value(size)

"""PyTorch's symbolic numbers, which are SymPy's expressions, as ints or as Slope's sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

import slope

Expr: TypeAlias = Any

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: lambda base, count: math.prod([base] * count),
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Min: slope.sym_min,
    functions.Max: slope.sym_max,
}


def expression(number: Any) -> Expr:
    """The expression of a number that may be symbolic."""
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def _is_arithmetic(expr: Expr) -> bool:
    """Whether Slope's sizes have its outermost operation."""
    if type(expr) not in _ARITHMETIC or (expr.is_Pow and not expr.exp.is_Integer):
        return False
    return all(getattr(arg, "is_integer", False) for arg in (expr, *expr.args))


def atoms(expr: Expr) -> Iterator[Expr]:
    """The symbols in an expression, and the parts that only Python can compute from them."""
    if _is_arithmetic(expr):
        for arg in expr.args:
            yield from atoms(arg)
    elif expr.free_symbols:
        yield expr


def factors(expr: Expr) -> tuple[list[Expr], int] | None:
    """The atoms and the number that an expression is the product of, if it is."""
    number, terms = expr.as_coeff_mul()
    powers = [term.as_base_exp() if _is_arithmetic(term) else (term, 1) for term in terms]
    if not number.is_Integer or any(_is_arithmetic(base) for base, _ in powers):
        return None
    return [base for base, count in powers for _ in range(count)], int(number)


@lru_cache(maxsize=1024)
def formula(expr: Expr) -> tuple[Callable[..., Any], list[Expr]]:
    """An expression as a Python function, as in Dynamo's guards, and the symbols that it takes."""
    symbols = sorted(expr.free_symbols, key=str)
    source = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expr)}"
    names = {"math": math, "torch": torch, "__name__": __name__}  # FX asks for its module and name
    function: Callable[..., Any] = eval(source, names)
    function.__name__ = function.__qualname__ = "formula"
    return function, symbols


class Sizes:
    """Evaluates expressions. The known values may be numbers, Slope's sizes or FX's proxies."""

    def __init__(self) -> None:
        self.known: dict[Expr, Any] = {}

    def solves(self, expr: Expr) -> bool:
        """Whether its value would tell that of a symbol that is not known yet."""
        if len(expr.free_symbols) != 1 or expr.free_symbols <= self.known.keys():
            return False
        is_sum = isinstance(expr, sympy.Add | sympy.Mul) and expr.is_polynomial()
        return bool(expr.is_Symbol or expr.is_Equality or (is_sum and sympy.degree(expr) == 1))

    def learn(self, expr: Expr, value: Any) -> None:
        """Take note of an expression's value, given that it `solves` a symbol."""
        (symbol,) = expr.free_symbols
        if expr.is_Equality:  # a bool that was read from a tensor stands as `symbol == 1`
            value = value * 1
        elif expr != symbol:
            value = (value - int(expr.coeff(symbol, 0))) // int(expr.coeff(symbol))
        self.known[symbol] = value

    def value(self, number: Any) -> Any:
        """The value of a number or of an expression."""
        if isinstance(number, int | float):
            return number
        expr = expression(number)
        if expr not in self.known:
            if _is_arithmetic(expr):
                self.known[expr] = reduce(_ARITHMETIC[type(expr)], map(self.value, expr.args))
            else:
                compute, symbols = formula(expr)
                self.known[expr] = compute(*(self.known[symbol] for symbol in symbols))
        return self.known[expr]

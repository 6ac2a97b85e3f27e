"""Python's arithmetic for the numbers that a trace makes symbolic: floats and sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slope._base.dtypes import default_float, float64
from slope._base.sizes import Size
from slope._base.values import Literal, Value
from slope._operands import handles
from slope._operands.conversion import is_operand, value_of, weak, wrap
from slope._ops import elementwise as ops
from slope._primitives.elementwise import to_dtype
from slope._tensor import foreign


def as_default(exact: Value) -> Value:
    """A float64 scalar in the default dtype."""
    dtype = default_float()
    return Literal(exact.number, dtype) if isinstance(exact, Literal) else to_dtype(exact, dtype)


def _like_python(op: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if swap and (updated := foreign.in_place_update(operands[1], operands[0])) is not None:
            return updated
        operands = operands[::-1] if swap else operands
        if not all(map(is_operand, operands)):
            return NotImplemented
        if not all((scalar := weak(x)) and scalar[1].kind != "c" for x in operands):
            return op(*operands)
        result = op(*(wrap(value_of(op.__name__, x, float64)) for x in operands))
        return handles.PythonFloat(result._value) if result.dtype is float64 else result

    return method


def _both_ways(op: Callable[..., Any]) -> tuple[Any, Any]:
    return _like_python(op), _like_python(op, swap=True)


class FloatArithmetic:
    """Operators that compute in float64 as long as every operand is a Python number."""

    __slots__ = ()
    __add__, __radd__ = _both_ways(ops.add)
    __sub__, __rsub__ = _both_ways(ops.sub)
    __mul__, __rmul__ = _both_ways(ops.mul)
    __truediv__, __rtruediv__ = _both_ways(ops.div)
    __floordiv__, __rfloordiv__ = _both_ways(ops.floor_divide)
    __mod__, __rmod__ = _both_ways(ops.remainder)
    __pow__, __rpow__ = _both_ways(ops.pow)
    __lt__, __gt__ = _both_ways(ops.lt)
    __le__, __ge__ = _both_ways(ops.le)
    __eq__, __ne__ = _both_ways(ops.eq)[0], _both_ways(ops.ne)[0]
    __neg__, __abs__ = _both_ways(ops.neg)[0], _both_ways(ops.abs)[0]
    __hash__ = object.__hash__


def _size_or_float(name: str) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        owner = Size if isinstance(other, int | Size) else FloatArithmetic
        return getattr(owner, name)(self, other)

    return method


class DynamicSize(Size):
    """A symbolic size as users see it in `Tensor.shape`: even `==` can set a bound."""

    __slots__ = ()
    __add__, __radd__ = _size_or_float("__add__"), _size_or_float("__radd__")
    __mul__, __rmul__ = _size_or_float("__mul__"), _size_or_float("__rmul__")
    __lt__, __gt__ = _size_or_float("__lt__"), _size_or_float("__gt__")
    __le__, __ge__ = _size_or_float("__le__"), _size_or_float("__ge__")
    __floordiv__, __rfloordiv__ = _size_or_float("__floordiv__"), _size_or_float("__rfloordiv__")
    __truediv__, __rtruediv__ = _both_ways(ops.div)
    __rpow__ = _both_ways(ops.pow)[1]

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent >= 0:
            return self * self ** (exponent - 1) if exponent else 1
        return FloatArithmetic.__pow__(self, exponent)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, float) and other.is_integer():
            other = int(other)
        if not isinstance(other, int | Size):
            return NotImplemented
        difference = Size(self.terms) - other
        if isinstance(difference, int):
            return difference == 0
        return not difference

    __hash__ = Size.__hash__

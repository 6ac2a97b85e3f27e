"""How an op takes part in `autocast`. Whatever it calls in turn does not."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from slope._base.dispatch import state
from slope._base.dtypes import DType, float32, float64
from slope._operands import handles
from slope._operands.conversion import is_array, value_of, weak, wrap
from slope._primitives.elementwise import to_dtype

F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def casting_to(dtype: DType | None) -> Iterator[None]:
    """In a `with` block, products take this dtype, or with None, their operands'."""
    before, state.autocast = state.autocast, dtype
    try:
        yield
    finally:
        state.autocast = before


def _converted(x: Any, dtype: DType) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_converted(item, dtype) for item in x)
    if not (isinstance(x, handles.Tensor) or is_array(x)) or weak(x):
        return x
    value = value_of("autocast", x)
    takes_part = value.dtype.kind == "f" and value.dtype is not float64
    return wrap(to_dtype(value, dtype)) if takes_part else x


def lowered(x: Any) -> Any:
    """A tensor as a product would take it now."""
    return x if state.autocast is None else _converted(x, state.autocast)


def _with_operands(convert: Callable[[Any], Any], fn: F) -> F:
    @functools.wraps(fn)
    def op(*args: Any, **kwargs: Any) -> Any:
        if state.autocast is None:
            return fn(*args, **kwargs)
        args, kwargs = convert(args), {key: convert(x) for key, x in kwargs.items()}
        with casting_to(None):
            return fn(*args, **kwargs)

    return cast("F", op)


def in_low_precision(fn: F) -> F:
    """A decorator for a product, whose operands `autocast` narrows."""
    return _with_operands(lowered, fn)


def in_float32(fn: F) -> F:
    """A decorator for an op that needs the precision, such as a loss, whose operands it widens."""
    return _with_operands(functools.partial(_converted, dtype=float32), fn)


def in_own_precision(fn: F) -> F:
    """A decorator for an op that has a product in it, but that `autocast` leaves alone."""
    return _with_operands(lambda x: x, fn)

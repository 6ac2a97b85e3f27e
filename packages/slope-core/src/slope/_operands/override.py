"""The hook through which other packages' types take part in Slope's ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from slope._base.dtypes import DType

F = TypeVar("F", bound=Callable[..., Any])

# Types that are never asked. `slope._wiring` adds Tensor and PythonFloat.
KNOWN: set[type] = {int, float, bool, complex, str, type(None), type(...), DType}


def _overriders(items: Iterable[Any], found: list[Any]) -> list[Any]:
    for item in items:
        kind = type(item)
        if kind in KNOWN or kind in found:
            continue
        if isinstance(item, (tuple, list)):
            _overriders(item, found)
        elif kind is slice:
            _overriders((item.start, item.stop, item.step), found)
        elif hasattr(kind, "__slope_function__"):
            found.append(kind)
    return found


def overridable(fn: F) -> F:
    """Let an argument's type take over calls of `fn`.

    If an argument, or an item of a tuple, list or slice among them, has a class method
    `__slope_function__(cls, func, args, kwargs)`, the call goes to that method, with the decorated
    function as `func`. If it returns `NotImplemented`, the next such type is asked.
    """

    def ask(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kinds = _overriders((*args, *kwargs.values()) if kwargs else args, [])
        for kind in kinds:
            result = kind.__slope_function__(dispatch, args, kwargs)
            if result is not NotImplemented:
                return result
        if kinds:
            names = ", ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"{fn.__name__}: not implemented for arguments of type {names}.")
        return fn(*args, **kwargs)

    @functools.wraps(fn)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return ask(args, kwargs)
        for arg in args:
            if type(arg) not in KNOWN:
                return ask(args, kwargs)
        return fn(*args)

    return cast("F", dispatch)

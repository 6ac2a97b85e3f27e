"""Blocks whose results are constants to the derivatives around them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any

from slope._base.dispatch import state, tick
from slope._operands.conversion import grad_is_off


class _Mode:
    """A context manager and a decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[int] = []

    def __enter__(self) -> None:
        self._before.append(state.no_grad)
        state.no_grad = 0 if self._enabled else tick()

    def __exit__(self, *exception: object) -> None:
        state.no_grad = self._before.pop()

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        import inspect  # slow to import, so not at the top

        def function(*args: Any, **kwargs: Any) -> Any:
            with _Mode(self._enabled):
                return fn(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            steps, sent = fn(*args, **kwargs), None
            while True:
                try:
                    with _Mode(self._enabled):
                        item = steps.send(sent)
                except StopIteration as end:
                    return end.value
                sent = yield item

        return functools.wraps(fn)(generator if inspect.isgeneratorfunction(fn) else function)


class _Switch(_Mode):
    """It takes effect when it is made."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(enabled)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(fn)


def no_grad(fn: Callable[..., Any] | None = None) -> Any:
    """A block, or a decorator: what is computed in it is a constant to every enclosing derivative.

    A `grad` that begins inside it works as usual.
    """
    return _Mode(False) if fn is None else _Mode(False)(fn)


def enable_grad(fn: Callable[..., Any] | None = None) -> Any:
    """A block, or a decorator, that undoes a `no_grad` around it."""
    return _Mode(True) if fn is None else _Mode(True)(fn)


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, or for False, `enable_grad`."""
    return no_grad(mode) if callable(mode) else _Mode(not mode)


def set_grad_enabled(mode: bool) -> Any:
    """`enable_grad` or `no_grad`. Outside a `with`, it holds until the next such call."""
    return _Switch(bool(mode))


def is_grad_enabled() -> bool:
    """False inside `no_grad`, unless a transform has begun since."""
    return not grad_is_off()

"""Axes with an identity, which a pytree node may hide at the front of its tensor."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any, Protocol

from slope._base.dispatch import tick
from slope._base.sizes import Extent


class Axis:
    """An axis that is known by identity. The `name` is for messages; the `size` may be None yet.

    `owner` is for the package that uses it. It starts as None in the copies that `jit` makes.
    With `like`, the axis counts as having been made when that one was.
    """

    __slots__ = ("__weakref__", "born", "name", "owner", "size")

    def __init__(self, name: str, size: Extent = None, like: Axis | None = None) -> None:
        self.name, self.size = name, size
        self.born: int = tick() if like is None else like.born
        self.owner: Any = None

    def __repr__(self) -> str:
        return self.name if self.size is None else f"{self.name}={self.size}"


class Watcher(Protocol):
    """What hears of the axes that a function uses while it is traced."""

    def saw(self, axis: Axis) -> None: ...


class _Watching(threading.local):
    watchers: tuple[Watcher, ...] = ()


watching = _Watching()


def use_axes(axes: Iterable[Axis]) -> None:
    """Declare that a result depends on which axes these are. Every op on an axis must call it.

    This is how `jit` tells an axis that a function closes over from one that it only receives.
    """
    if watchers := watching.watchers:
        for axis in axes:
            for watcher in watchers:
                watcher.saw(axis)

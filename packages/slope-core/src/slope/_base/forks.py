"""Locks that a forked child never inherits from another thread, which would never release them.

A fork waits for a moment at which no other thread holds one. So the child also finds whatever they
guard, such as a compiler's state, whole.
"""

from __future__ import annotations

# A fork runs the latest hook first, and this module's must come before that of `logging`. Otherwise
# the fork would hold its lock while it waits for a compiler that needs it.
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_listing = threading.RLock()
_locks = weakref.WeakSet([_listing])
_held: list[threading.RLock] = []  # by the thread that is forking


def fork_safe_lock() -> threading.RLock:
    """A new re-entrant lock. A fork in another thread waits until it is free."""
    lock = threading.RLock()
    with _listing:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    """Waits for only one lock at a time, with no other in hand, so their order cannot matter."""
    busy: threading.RLock | None = _listing
    while busy is not None:
        with busy:
            busy = _try_all()


def _try_all() -> threading.RLock | None:
    """Take every lock; or take none, and return one that another thread holds."""
    if not _listing.acquire(blocking=False):
        return _listing
    _held.append(_listing)
    for lock in list(_locks):
        if not lock.acquire(blocking=False):
            _release_all()
            return lock
        _held.append(lock)
    return None


def _release_all() -> None:
    held, _held[:] = _held[::-1], []
    for lock in held:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


class lazy(Generic[T]):  # noqa: N801
    """`functools.cached_property` without the lock that all instances share before Python 3.12."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value

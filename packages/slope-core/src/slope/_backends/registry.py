"""The installed backends, and the choice among them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from slope._backends.protocol import Backend
from slope._base import plugins
from slope._base.forks import fork_safe_lock
from slope.errors import BackendError, PlatformError

_BACKENDS = "slope.backends"

_lock = fork_safe_lock()
_loaded: dict[str, Backend] = {}
_scoped: ContextVar[Backend | None] = ContextVar("slope_backend", default=None)
_default: Backend | None = None
_automatic = False  # whether `_default` is Slope's choice rather than the user's


def backends() -> list[str]:
    """The names of the installed backends. None of them is imported."""
    return sorted(plugins.entry_points(_BACKENDS))


def distribution(name: str) -> str:
    """The package that provides an installed backend, with its version. It is not imported."""
    entry = plugins.entry_points(_BACKENDS)[name]
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else str(entry.module)


def get_backend(choice: str | Backend | None = None) -> Backend:
    """The backend of that name, or the one that `jit` would use now."""
    if choice is None:
        return _scoped.get() or _default or _choose_default()
    if isinstance(choice, Backend):
        return choice
    if choice not in _loaded:
        with _lock:
            installed = plugins.entry_points(_BACKENDS)
            if choice not in installed:
                raise BackendError(
                    f"there is no backend named {choice!r}. Installed: "
                    f"{', '.join(backends()) or 'none'}. Choose one of those, or install the "
                    "package that provides it."
                )
            if choice not in _loaded:
                _loaded[choice] = plugins.instantiate(installed[choice])
    return _loaded[choice]


def scoped() -> Backend | None:
    """The backend of the innermost `use_backend` block, if there is one."""
    return _scoped.get()


def named() -> Backend | None:
    """The backend that the user chose for `jit`, or None if the choice is left to Slope."""
    if _scoped.get() or (_default and not _automatic):
        return get_backend()
    return _choose_default() if _default is None and os.environ.get("SLOPE_BACKEND") else None


def _choose_default() -> Backend:
    global _default, _automatic
    if name := os.environ.get("SLOPE_BACKEND"):
        try:
            _default, _automatic = get_backend(name), False
        except BackendError as error:
            raise type(error)(f"SLOPE_BACKEND: {error}") from error
        return _default
    working, failures = [], []
    for name in backends():
        try:
            working.append(get_backend(name))
        except BackendError as error:
            failures.append(error)
    if not working:
        raise BackendError(" ".join(map(str, failures)) or plugins.NONE_INSTALLED)
    _automatic, _default = True, max(working, key=lambda backend: backend.priority)
    for failure in failures:
        if not isinstance(failure, PlatformError):  # which the user could do nothing about
            warnings.warn(f"{failure} Using {_default.name!r}.", RuntimeWarning, stacklevel=2)
    return _default


def set_backend(name: str | Backend | None) -> None:
    """Choose the backend that `jit` uses in every thread. None restores the automatic choice."""
    global _default, _automatic
    _default, _automatic = None if name is None else get_backend(name), False


@contextmanager
def use_backend(name: str | Backend) -> Iterator[None]:
    """Choose the backend that `jit` uses in this thread, for the length of a `with` block."""
    token = _scoped.set(get_backend(name))
    try:
        yield
    finally:
        _scoped.reset(token)

"""Discovery of backends through entry points, and the choice among them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from slope._backends.protocol import PROTOCOL_VERSION, Backend, Host
from slope._base.forks import fork_safe_lock
from slope.errors import BackendError, PlatformError

_BACKENDS, _HOSTS = "slope.backends", "slope.hosts"
_NONE_INSTALLED = (
    "no backend is installed, so Slope can trace programs but not run them. Install one of its "
    "backend packages, which the README lists, into this environment."
)

_lock = fork_safe_lock()
_loaded: dict[str, Backend] = {}
_scoped: ContextVar[Backend | None] = ContextVar("slope_backend", default=None)
_default: Backend | None = None
_automatic = False  # whether `_default` is Slope's choice rather than the user's
loaded_host: Host | None = None


@cache
def _entry_points(group: str) -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import, so not at the top

    return {entry.name: entry for entry in entry_points(group=group)}


def _instantiate(entry: Any) -> Any:
    package = entry.dist.name if entry.dist else entry.module
    try:
        cls = entry.load()
        version = getattr(cls, "protocol", None)
        if version == PROTOCOL_VERSION:
            return cls()
    except PlatformError as error:
        raise PlatformError(
            f"the backend {entry.name!r} is not available on this platform: "
            f"{str(error).rstrip('.')}. Use another backend."
        ) from error
    except Exception as error:
        raise BackendError(
            f"the backend {entry.name!r} is installed but failed to load "
            f"({type(error).__name__}: {error}). Reinstall {package} with its dependencies."
        ) from error
    outdated = "slope-core" if isinstance(version, int) and version > PROTOCOL_VERSION else package
    raise BackendError(
        f"the backend {entry.name!r} was built for protocol {version}, but this slope-core speaks "
        f"protocol {PROTOCOL_VERSION}. Install a newer {outdated}."
    )


def backends() -> list[str]:
    """The names of the installed backends. None of them is imported."""
    return sorted(_entry_points(_BACKENDS))


def distribution(name: str) -> str:
    """The package that provides an installed backend, with its version. It is not imported."""
    entry = _entry_points(_BACKENDS)[name]
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else str(entry.module)


def get_backend(choice: str | Backend | None = None) -> Backend:
    """The backend of that name, or the one that `jit` would use now."""
    if choice is None:
        return _scoped.get() or _default or _choose_default()
    if isinstance(choice, Backend):
        return choice
    if choice not in _loaded:
        with _lock:
            installed = _entry_points(_BACKENDS)
            if choice not in installed:
                raise BackendError(
                    f"there is no backend named {choice!r}. Installed: "
                    f"{', '.join(backends()) or 'none'}. Choose one of those, or install the "
                    "package that provides it."
                )
            if choice not in _loaded:
                _loaded[choice] = _instantiate(installed[choice])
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
        raise BackendError(" ".join(map(str, failures)) or _NONE_INSTALLED)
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


def host() -> Host:
    """The library that runs eager ops, loaded on first use."""
    global loaded_host
    if loaded_host is None:
        with _lock:
            entries = _entry_points(_HOSTS)
            if not entries:
                raise BackendError(_NONE_INSTALLED)
            loaded_host = loaded_host or _instantiate(entries[min(entries)])
    return loaded_host

"""Finding and loading the hosts and backends that other packages install."""

from __future__ import annotations

from functools import cache
from typing import Any

from slope.errors import BackendError, PlatformError

PROTOCOL_VERSION = 1
NONE_INSTALLED = (
    "no backend is installed, so Slope can trace programs but not run them. Install one of its "
    "backend packages, which the README lists, into this environment."
)


@cache
def entry_points(group: str) -> dict[str, Any]:
    """Those of one group, by name."""
    from importlib import metadata  # slow to import, so not at the top

    return {entry.name: entry for entry in metadata.entry_points(group=group)}


def instantiate(entry: Any) -> Any:
    """An instance of the class that an entry point names, if it speaks this protocol."""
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

"""Whether the backend can run here. pyproject.toml's markers name the same platforms."""

from __future__ import annotations

import platform
import re
import sys
from importlib import metadata
from importlib.util import find_spec

from slope.errors import PlatformError
from slope_halide._machine import ARCHITECTURES, SYSTEMS, architecture


def _missing_wheel() -> str | None:
    if sys.version_info >= (3, 14):
        return "Halide 21 has no wheel for Python 3.14 or later"
    if (sys.platform, architecture()) == ("linux", "aarch64"):
        return "Halide 21 has no wheel for Linux on aarch64"
    return None


def _version(package: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, re.findall(r"\d+", metadata.version(package))))
    except metadata.PackageNotFoundError:
        return ()


def require_platform() -> None:
    """Raise unless Halide and llvmlite can be used. Neither is imported."""
    if sys.platform not in SYSTEMS or architecture() not in ARCHITECTURES:
        system = "Windows" if sys.platform == "win32" else sys.platform
        raise PlatformError(
            "its runtime is written for Linux and macOS on x86-64 and aarch64, and this is "
            f"{system} on {platform.machine()}"
        )
    # Where pip installs neither, they may have been built from source, or be other versions.
    if (reason := _missing_wheel()) and not (
        _version("halide")[:1] == (21,) and _version("llvmlite") >= (0, 45, 1)
    ):
        raise PlatformError(reason)
    for package in "halide", "llvmlite":
        if find_spec(package) is None:
            raise ModuleNotFoundError(f"{package} is not installed")

"""`python -m slope`: what is installed, whether it works, and the compile cache."""

from __future__ import annotations

import argparse
import contextlib
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import slope
from slope._backends import cache, devices
from slope.backend import get_backend
from slope.errors import BackendError, PlatformError


def _requirements(package: metadata.Distribution) -> Iterator[str]:
    """The installed version of each thing that a package needs."""
    for requirement in package.requires or ():
        marker = requirement.partition(";")[2]
        if "extra" not in marker and not requirement.startswith("slope-"):
            name = re.split(r"[^\w.-]", requirement)[0]
            try:
                yield f"{name} {metadata.version(name)}"
            except metadata.PackageNotFoundError:
                if not marker:  # or it may be for other platforms, and the backend will say
                    yield f"{name} is missing"


def _packages() -> Iterator[str]:
    """A line for each package that is Slope's or provides a backend."""
    found: dict[str, metadata.Distribution] = {}
    for package in metadata.distributions():
        name = package.metadata.get("Name", "")  # type: ignore[attr-defined]
        if name.startswith("slope-") or package.entry_points.select(group="slope.backends"):
            found.setdefault(name, package)
    for name, package in sorted(found.items()):
        needs = ", ".join(_requirements(package))
        yield f"{name} {package.version}" + (f" ({needs})" if needs else "")


def _fault(name: str, run: bool) -> BackendError | None:
    """Why a backend does not load or, with `run`, does not compute a small gradient."""
    try:
        backend = get_backend(name)
        if run:
            gradient = slope.jit(slope.grad(lambda x: (x * x).sum()), backend)
            if (result := gradient(slope.tensor([1.0, 2.0])).tolist()) != [2, 4]:
                return BackendError(f"it computed {result} in the place of [2.0, 4.0].")
    except BackendError as error:
        return error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        return BackendError(f"it loads, but failed to run a program ({cause}).")
    return None


def _default() -> tuple[str, bool]:
    """The line for the default backend, and whether there is one."""
    try:
        with warnings.catch_warnings(action="ignore"):  # each fault has a line of its own
            return get_backend().name, True
    except BackendError as error:
        return f"none: {error}", False


def _devices() -> Iterator[str]:
    try:
        survey = list(devices.survey())
    except Exception as error:
        yield f"others are unknown ({type(error).__name__}: {error})"
        return
    for found in survey:
        for name, device in found.devices.items():
            yield f"{name} through {found.backend.name}: {device.description}"
        if not found.devices:
            yield f"no {found.kind} through {found.backend.name}: {found.reason}"


def _files(sizes: list[int]) -> str:
    return f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}, {sum(sizes) / 1e6:.1f} MB"


def _visit_cache(root: Path, remove: bool) -> list[int]:
    """The size of each of Slope's own entries, which are removed on request."""
    sizes = []
    for entry in cache.entries(root) if root.exists() else ():
        with contextlib.suppress(FileNotFoundError):  # another process swept it away
            size = entry.stat().st_size
            if remove:
                Path(entry).unlink()
            sizes.append(size)
    return sizes


def _cache() -> str:
    if (root := cache.folder()) is None:
        return "off"
    try:
        return f"{root} ({_files(_visit_cache(root, remove=False))})"
    except OSError as error:
        return f"{root} cannot be read ({error.strerror}). Set SLOPE_CACHE to another folder."


def _show(heading: str, *lines: str) -> None:
    for line in lines or ["none"]:
        print(f"{heading:<10}{line}")
        heading = ""


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(
        "python -m slope", description="List Slope's packages, backends, devices and cache."
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--version", action="version", version=f"slope-core {slope.__version__}")
    action.add_argument(
        "--check", action="store_true", help="also run a program on each backend; fail on a fault"
    )
    action.add_argument(
        "--clear-cache", action="store_true", help="remove Slope's entries from the compile cache"
    )
    options = parser.parse_args(arguments)

    if options.clear_cache:
        if (root := cache.folder()) is None:
            print("The compile cache is off, so there is nothing to clear.")
            return 0
        try:
            print(f"Removed {_files(_visit_cache(root, remove=True))}, from {root}")
        except OSError as error:
            print(f"error: cannot clear the cache: {error}", file=sys.stderr)
            return 1
        return 0

    _show("python", f"{platform.python_version()} on {sys.platform} {platform.machine()}")
    _show("packages", *_packages())
    faults = {name: _fault(name, options.check) for name in slope.backends()}
    fine = "works" if options.check else "loads"
    _show("backends", *(f"{name}: {fault or fine}" for name, fault in faults.items()))
    default, usable = _default()
    _show("default", default)
    _show("devices", "cpu", *_devices())
    _show("cache", _cache())
    broken = any(fault and not isinstance(fault, PlatformError) for fault in faults.values())
    return int(options.check and (broken or not usable))


if __name__ == "__main__":
    sys.exit(main())

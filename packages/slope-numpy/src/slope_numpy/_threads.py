"""How many worker threads the compiled backends start."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from slope.errors import BackendError

MOST_THREADS = 256

_PROCESS = Path("/proc/self")
_GROUP = re.compile(r"^\d+:(.*?):(.*)$", re.M)  # controllers, path
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .*? - (\S+)", re.M)  # root, folder, kind


def chosen_threads() -> int | None:
    """The number in `SLOPE_NUM_THREADS`, or None if it is not set."""
    chosen = os.environ.get("SLOPE_NUM_THREADS")
    if not chosen:
        return None
    if not (chosen.isascii() and chosen.isdigit() and 1 <= int(chosen) <= MOST_THREADS):
        raise BackendError(
            f"SLOPE_NUM_THREADS is {chosen!r}. Set it to a whole number from 1 to {MOST_THREADS}, "
            "or unset it to use every core."
        )
    return int(chosen)


def usable_threads(processes: int = 1) -> int:
    """`SLOPE_NUM_THREADS`, or else how many threads this process can keep busy.

    That is one for each CPU that it may run on, but no more than its cgroup's CPU quota, rounded
    up. `processes` is how many share that quota.
    """
    if chosen := chosen_threads():
        return chosen
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shares = [quota // processes for quota in map(_quota, _cgroups()) if quota]
    return max(1, min(cpus or 1, MOST_THREADS, *shares))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # this is not Linux, or the cgroup does not have the controller
        return ""


def _unescaped(field: str) -> str:
    """A path in mountinfo, which writes spaces and the like in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _cgroups() -> Iterator[Path]:
    """The folders of this process's cgroups, and of those above them, whose quotas hold too."""
    groups = {}
    for controllers, path in _GROUP.findall(_read(_PROCESS / "cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for root, folder, kind in _MOUNT.findall(_read(_PROCESS / "mountinfo")):
        # A container often mounts only its own part of the tree.
        group, top = groups.get(kind), _unescaped(root)
        if group and group.is_relative_to(top) and ".." not in group.parts:
            inner = group.relative_to(top)
            yield from (Path(_unescaped(folder), level) for level in (inner, *inner.parents))


def _quota(cgroup: Path) -> int | None:
    """How many CPUs' time a cgroup of version 2 or 1 gets, if it has a limit."""
    files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    match " ".join(_read(cgroup / name) for name in files).split():
        case [time, period] if time.isdecimal() and period.isdecimal() and int(period):
            return math.ceil(int(time) / int(period))
    return None

"""The compile cache on disk, which all backends share.

An entry is one file named after the hash of its key. It holds a header with the format's version,
a SHA-256 of the key and the payload together, and the payload. Entries appear by an atomic rename,
so processes need no lock. Whatever goes wrong with the folder only costs a compilation.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

_HEADER = b"slope-cache 1\n"
_OURS = re.compile(r"[0-9a-f]{64}\.slope(\..*\.tmp)?")  # nothing else in the folder is ever removed
LIMIT = 1 << 30  # bytes; past it, the entries that were used longest ago go
_unswept: dict[Path, int] = {}


def folder() -> Path | None:
    """Where the cache is, or None if `SLOPE_CACHE` is "off" or "0"."""
    if chosen := os.environ.get("SLOPE_CACHE"):
        return None if chosen.lower() in ("off", "0") else Path(os.path.expanduser(chosen))
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}
    root = os.environ.get("XDG_CACHE_HOME") or usual.get(sys.platform) or "~/.cache"
    path = Path(os.path.expanduser(root), "slope")
    return path if path.is_absolute() else None  # there is no home folder


@functools.cache
def _processor() -> str:
    """The CPU's model and features; where the system does not list them, this very machine."""
    wanted = (
        "vendor_id",
        "cpu family",
        "model",
        "flags",
        "Features",
        "CPU implementer",
        "CPU part",
    )
    try:
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
    except OSError:
        lines = []
    facts = sorted({line for line in lines if line.partition(":")[0].strip() in wanted})
    return repr((sys.platform, platform.machine(), facts or platform.node()))


def cached(key_parts: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """`build()`, or what it gave earlier for the same key on the same kind of CPU.

    The key must hold all that decides the result: the source, the options, the compiler's version.
    """
    root = folder()
    if root is None:
        return build()
    key = hashlib.sha256(ascii((_HEADER, _processor(), *key_parts)).encode()).digest()
    path = root / f"{key.hex()}.slope"

    def prefix(payload: bytes) -> bytes:
        return _HEADER + hashlib.sha256(key + payload).digest()

    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        payload = entry[len(_HEADER) + 32 :]
        if entry.startswith(prefix(payload)):
            with contextlib.suppress(OSError):
                os.utime(path)
            return payload
    payload = build()
    with contextlib.suppress(OSError):
        _store(path, prefix(payload) + payload)
    return payload


def _store(path: Path, entry: bytes) -> None:
    root = path.parent
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(".tmp", f"{path.name}.", root)
    try:
        with open(handle, "wb") as file:
            file.write(entry)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    # Listing the folder is slow, so do it on a process's first write and then only now and again.
    _unswept[root] = _unswept.get(root, LIMIT) + len(entry)
    if _unswept[root] > LIMIT // 16:
        _unswept[root] = 0
        _sweep(root)


def entries(root: Path) -> list[os.DirEntry[str]]:
    """The files in the folder that are Slope's own."""
    with os.scandir(root) as items:
        return [i for i in items if _OURS.fullmatch(i.name) and i.is_file(follow_symlinks=False)]


def _sweep(root: Path) -> None:
    found = []
    for item in entries(root):
        with contextlib.suppress(OSError):  # another process may be sweeping too
            found.append((item.stat().st_mtime, item.stat().st_size, item.path))
    room = LIMIT - LIMIT // 16
    for _, size, path in sorted(found, reverse=True):
        room -= size
        if room < 0:
            Path(path).unlink(missing_ok=True)

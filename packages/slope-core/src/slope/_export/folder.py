"""Putting an export in place in one step, and only where nothing of the user's would be lost.

A manifest lists the export's files with their digests. A folder may be replaced only if it is empty
or its manifest accounts for everything in it, apart from Python's caches.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

MANIFEST, FORMAT, VERSION = "manifest.json", "slope-export", 1
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def inventory(folder: Path) -> dict[str, dict[str, Any]]:
    """The size and digest of each file, for the manifest."""
    return {name: _record(path) for name, path in _entries(folder) if not path.is_dir()}


def _record(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"bytes": path.stat().st_size, "sha256": digest}


def _entries(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    """Everything in a folder by its relative name, with contents before their folders."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from _entries(path, f"{prefix}{path.name}/")
        yield prefix + path.name, path


def _replaceable(folder: Path) -> list[Path]:
    """What is in the folder, all of which an export put there."""

    def refusal(reason: str) -> FileExistsError:
        return FileExistsError(
            f"export: {folder} {reason}, so it was left as it is. Choose another folder, or move "
            "that out of the way."
        )

    if not os.path.lexists(folder):
        return []
    if not folder.is_dir():
        raise refusal("is not a folder")
    if not any(folder.iterdir()):
        return []
    files = None
    if (folder / MANIFEST).is_file():
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] == FORMAT and manifest["version"] > VERSION:
                raise refusal("was exported by a newer Slope")
            files = dict(manifest["files"]) if manifest["format"] == FORMAT else None
    if files is None:
        raise refusal("holds files that are not an export's")
    folders = {"__pycache__", *(str(name).rpartition("/")[0] for name in files)}
    entries = list(_entries(folder))
    for name, path in entries:
        cached = name.startswith("__pycache__/") and name.endswith(".pyc")
        if path.is_dir() and not path.is_symlink():
            ours = name in folders
        else:
            plain = path.is_file() and not path.is_symlink()
            ours = plain and (cached or name == MANIFEST or name in files)
        if not ours:
            raise refusal(f"holds {name!r}, which the export did not write")
        if name in files and _record(path) != files[name]:
            raise refusal(f"holds {name!r}, which was changed after the export")
    return [path.relative_to(folder) for _, path in entries]


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A new folder, which takes the place of `folder` once all of it has reached the disk."""
    with suppress(FileNotFoundError):
        if Path.cwd().is_relative_to(folder):
            raise FileExistsError(
                f"export: {folder} is or holds the current folder, which cannot be replaced. "
                "Name a new folder inside it."
            )
    with _locked(folder.parent):
        _replaceable(folder)  # before the long part, as well as after it
    folder.parent.mkdir(parents=True, exist_ok=True)
    new = _beside(folder, "partial")
    new.mkdir()
    try:
        yield new
        for path in (*(path for _, path in _entries(new)), new):
            _sync(path)
    except BaseException:
        shutil.rmtree(new, ignore_errors=True)
        raise
    _install(new, folder)


def _install(new: Path, folder: Path) -> None:
    ours = new.stat()
    try:
        with _locked(folder.parent):
            contents = _replaceable(folder)
            if not folder.exists():
                new.rename(folder)
            else:
                shutil.copymode(folder, new)
                old = _swap(new, folder)
                with suppress(OSError):  # whatever was added in the meantime stays
                    for path in (*(old / name for name in contents), old):
                        (path.rmdir if path.is_dir() else path.unlink)()
    except BaseException:
        if new.exists() and os.path.samestat(new.stat(), ours):
            shutil.rmtree(new, ignore_errors=True)
        raise
    _sync(folder.parent)


def _swap(new: Path, folder: Path) -> Path:
    """Put `new` in the place of `folder`, and say where the old one is now."""
    if sys.platform == "linux" and (exchange := getattr(ctypes.CDLL(None), "renameat2", None)):
        if exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0:
            return new
    # Elsewhere the name is missing for a moment, but never stands for half an export.
    old = folder.rename(_beside(folder, "old"))
    try:
        new.rename(folder)
    except BaseException:
        old.rename(folder)
        raise
    return old


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f".slope-{os.urandom(8).hex()}.{suffix}")


@contextmanager
def _locked(parent: Path) -> Iterator[None]:
    """Make exports into one parent take turns, where the system can lock a folder."""
    descriptor = None
    with suppress(ImportError, OSError):
        import fcntl

        descriptor = os.open(parent, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not path.is_dir():  # some systems cannot sync a folder
            raise

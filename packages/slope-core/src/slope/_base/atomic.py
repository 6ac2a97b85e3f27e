"""Replacing a file in one step."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(
    path: str, op: str = "save", example: str = "model.safetensors"
) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once all of it has reached the disk.

    Until then the old file stays whole, whatever goes wrong. A symbolic link is followed.
    """
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.exists(target) and not os.path.isfile(target):
        error = IsADirectoryError if os.path.isdir(target) else OSError
        raise error(f"{op}: {path} is not a regular file. Name one, such as {example}.")
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"{op}: the folder {folder} does not exist. Create it first.")
    partial = os.path.join(folder, f".slope-{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(partial, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, f"{error.strerror}; nothing was saved", path) from None
        raise
    with suppress(OSError):  # some systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

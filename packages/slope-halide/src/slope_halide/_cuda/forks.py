"""A GPU's driver does not survive a fork: in the child, its calls fail or hang."""

from __future__ import annotations

import functools
import os

from slope.errors import DeviceError

_first_user = functools.cache(os.getpid)


def refuse() -> None:
    """Call this before using the driver. It raises in a forked child of a process that has."""
    if _first_user() != os.getpid():
        raise DeviceError(
            "halide: this process was forked from one that had loaded the GPU's driver, which does "
            "not survive a fork. Start it with multiprocessing's 'spawn', or use the CPU in it."
        )

"""The GPUs that IREE's runtime sees."""

from __future__ import annotations

import functools
import os
from typing import Any

from slope.backend import Device
from slope.errors import DeviceError
from slope_iree._gpu import vulkan
from slope_iree._targets import target_named

_loaded_by: dict[str, int] = {}  # the process that loaded each kind of device's driver


def refuse_fork(kind: str) -> None:
    """Raise in a forked child of the process that loaded a driver. It would fail there, or hang."""
    if _loaded_by.setdefault(kind, os.getpid()) != os.getpid():
        raise DeviceError(
            f"iree: this process was forked from one that had loaded the {kind} driver, which does "
            "not survive a fork. Start it with multiprocessing's 'spawn', or use the CPU in it."
        )


@functools.cache
def listed(kind: str) -> tuple[Any, list[dict[str, Any]]]:
    """IREE's driver for a kind of device, and its record of each one."""
    import iree.runtime as rt

    from slope_iree._engine import cuda_driver, reason

    if kind not in rt.query_available_drivers():
        raise DeviceError(f"IREE's runtime for this system has no {kind} driver")
    refuse_fork(kind)
    try:
        if kind == "cuda":
            cuda_driver()
        driver = rt.get_driver(kind)
        return driver, driver.query_available_devices()
    except OSError as error:
        raise DeviceError(f"NVIDIA's driver cannot be loaded: {error}") from None
    except (RuntimeError, ValueError) as error:
        raise DeviceError(reason(error).splitlines()[0]) from None


def devices(kind: str) -> list[Device]:
    """The devices of one kind, in IREE's order."""
    names = [record["name"] for record in listed(kind)[1]]
    if kind != "vulkan" or not names:
        return [Device(name, target_named(kind).dtypes) for name in names]
    refuse_fork(kind)
    known = vulkan.dtypes_by_name()
    # IREE adds the driver's name to the device's.
    return [Device(name, known[max(filter(name.startswith, known), key=len)]) for name in names]

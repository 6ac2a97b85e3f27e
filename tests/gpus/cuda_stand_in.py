"""What the stand-in for NVIDIA's driver has seen, for a process that runs on it."""

import ctypes
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

driver = ctypes.CDLL("libcuda.so.1")
_TOTALS = [
    "refused",
    "uploads",
    "downloads",
    "uploaded",
    "downloaded",
    "uncached_downloads",
    "modules",
]
_BY_DEVICE = ["allocations", "bytes_held", "launches"]


def _seen():
    counters = ctypes.c_long * (len(_TOTALS) + 2 * len(_BY_DEVICE))
    return np.array(counters.in_dll(driver, "seen"))


@contextmanager
def counting(until=lambda change: True):
    """Gives how much each counter of `seen` changed in the block, once that has ended.

    IREE frees some things later, on its own threads. `until` is what to wait a while for.
    """
    change, before = SimpleNamespace(), _seen()
    yield change
    for _ in range(500):
        totals, by_device = np.split(_seen() - before, [len(_TOTALS)])
        vars(change).update(zip(_TOTALS, totals.tolist(), strict=True))
        vars(change).update(zip(_BY_DEVICE, by_device.reshape(-1, 2).tolist(), strict=True))
        if until(change):
            break
        time.sleep(0.01)


def current_device():
    """The device of this thread's context, or None."""
    context = ctypes.POINTER(ctypes.c_int)()
    driver.cuCtxGetCurrent(ctypes.byref(context))
    return context[0] if context else None


def break_the_device():
    ctypes.c_int.in_dll(driver, "broken").value = 1

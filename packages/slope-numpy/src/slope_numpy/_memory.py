"""Values as NumPy arrays. A storage is an array, or anything that `np.asarray` views in place."""

from __future__ import annotations

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np

import slope
from slope.backend import Buffer, Literal, Value
from slope_numpy._pool import host_pool

ALIGNMENT = 64  # what compiled backends need in order to use an array without copying it
_POISON = 0xFF  # a NaN in every float dtype
_M_PERTURB = -6  # glibc's option that fills each allocation with the complement of a byte
_poisons = False


class _Dtypes(dict[slope.DType, np.dtype[Any]]):
    def __missing__(self, dtype: slope.DType) -> np.dtype[Any]:
        self[dtype] = np.dtype(ml_dtypes.bfloat16 if dtype is slope.bfloat16 else dtype.name)
        return self[dtype]


_DTYPES = _Dtypes()


def numpy_dtype(dtype: slope.DType) -> np.dtype[Any]:
    """NumPy's counterpart of a dtype."""
    return _DTYPES[dtype]


def as_array(value: Value) -> Any:
    """The contents of a concrete value, without a copy. Do not write to it."""
    if type(value) is Buffer:
        storage = value.storage
        return storage if type(storage) is np.ndarray else np.asarray(value.read())
    assert isinstance(value, Literal)
    return np.asarray(value.number, _DTYPES[value.dtype])


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """An uninitialised C-contiguous array whose first byte lies on an `ALIGNMENT` boundary."""
    raw = host_pool.making_room(np.empty, math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    if _poisons:
        raw.fill(_POISON)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % ALIGNMENT)


@contextmanager
def poisoned_memory() -> Iterator[None]:
    """For tests: reuse no memory, and fill what is new, so that a read before a write shows.

    With glibc that extends to all that NumPy and the backends' runtimes allocate for themselves.
    """

    def switch(on: bool, limit: int) -> None:
        global _poisons
        _poisons, host_pool.limit = on, limit
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(_M_PERTURB, 0x100 | ~_POISON & 0xFF if on else 0)

    before = _poisons, host_pool.limit
    switch(True, 0)
    host_pool.release()
    try:
        yield
    finally:
        switch(*before)

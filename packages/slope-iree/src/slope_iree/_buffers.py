"""IREE's devices, and its buffers as the storage of tensors."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Callable
from typing import Any

import iree.runtime as rt
import numpy as np

import slope
from slope.backend import Buffer, Literal, Value, fork_safe_lock
from slope_iree._engine import outside_mpi
from slope_numpy import (
    ALIGNMENT,
    aligned_empty,
    array_at,
    as_array,
    chosen_threads,
    host_pool,
    numpy_dtype,
    usable_threads,
)

_MEMORY = rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE
_USAGE = rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING
_MOST_WORKERS = 64

Key = tuple[tuple[int, ...], slope.DType]

_lock = fork_safe_lock()


def open_device(create: Callable[[], Any]) -> Any:
    """The `Config` that `create` makes, kept for ever."""
    with _lock, outside_mpi():
        config = create()
    # A buffer that outlives its device crashes the process, at exit too.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(config))
    rt._binding.disable_leak_checker()
    return config


@functools.cache
def _config(driver: str, threads: int | None) -> Any:
    if driver == "local-task":
        # With no count, IREE starts a worker for each physical core, up to the second number.
        count, most = threads or chosen_threads() or 0, usable_threads()
        rt.flags.parse_flags(
            f"--task_topology_group_count={min(count, _MOST_WORKERS)}",
            f"--task_topology_max_group_count={min(max(count, most), _MOST_WORKERS)}",
        )
    # Not IREE's cached driver, whose workers may be those of the process that this one forked from.
    create = rt._binding.create_hal_driver
    return open_device(lambda: rt.Config(device=create(driver).create_default_device()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_config.cache_clear)


def config(driver: str, threads: int | None = None) -> Any:
    """The one device and VM instance for "local-sync" or "local-task". They share buffers."""
    with _lock:
        return _config(driver, threads)


def element_type(dtype: slope.DType) -> Any:
    """IREE's name for a dtype."""
    family = "BFLOAT" if dtype is slope.bfloat16 else "FLOAT" if dtype.kind == "f" else "INT"
    return getattr(rt.HalElementType, f"{family}_{dtype.bits}")


class _Block:
    """An IREE buffer over aligned host memory, with the references that a call passes."""

    __slots__ = ("array", "buffer", "key", "nbytes", "view")

    def __init__(self, key: Key, array: Any) -> None:
        allocator = config("local-sync").device.allocator
        buffer = allocator.import_host_allocation(array.reshape(-1).view(np.uint8), _MEMORY, _USAGE)
        self.key, self.array, self.buffer = key, array, buffer.ref
        self.nbytes = array.nbytes
        self.view = rt.HalBufferView(buffer, key[0], element_type(key[1])).ref


def _new_block(key: Key) -> _Block:
    return _Block(key, aligned_empty(key[0], numpy_dtype(key[1])))


class Storage:
    """A tensor's contents in an IREE buffer. One that is not `owned` shares a NumPy array's."""

    __slots__ = ("block", "owned")

    def __init__(self, block: _Block, owned: bool = True) -> None:
        self.block, self.owned = block, owned

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.block.array
        return array_at(array.ctypes.data, array.shape, array.dtype, self) if self.owned else array

    def __del__(self, give: Any = host_pool.give) -> None:
        if self.owned:
            give(self.block.key, self.block.nbytes, self.block)


def allocate(key: Key) -> Storage:
    """A storage whose contents are yet to be written."""
    return Storage(host_pool.take(key, math.prod(key[0]) * key[1].itemsize, _new_block))


def copy_of(value: Value) -> Storage:
    """A storage that nothing else refers to."""
    storage = allocate((value.shape, value.dtype))
    storage.block.array[...] = value.number if isinstance(value, Literal) else as_array(value)
    return storage


def storage_of(value: Value) -> Storage:
    """Move a value into an IREE buffer, where it stays for the next call."""
    if not isinstance(value, Buffer):
        return copy_of(value)
    array = as_array(value)
    # IREE accepts a misaligned array and then crashes on it. A small one is quicker to copy.
    shares = array.nbytes > 1 << 16 and array.flags.carray and array.ctypes.data % ALIGNMENT == 0
    storage = (
        Storage(_Block((value.shape, value.dtype), array), owned=False)
        if shares
        else copy_of(value)
    )
    value.storage = storage
    return storage

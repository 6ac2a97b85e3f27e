"""IREE's devices, and its buffers as the storage of tensors."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections import OrderedDict
from typing import Any

import iree.runtime as rt
import numpy as np

import slope
from slope.backend import Buffer, Literal, Value
from slope_numpy import ALIGNMENT, aligned_empty, as_array, numpy_dtype

_MEMORY = rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE
_USAGE = rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING
_POOL_BYTES = 1 << 28

Key = tuple[tuple[int, ...], slope.DType]

_lock = threading.RLock()


@functools.cache
def _config(driver: str) -> Any:
    config = rt.Config(driver)
    # A buffer that outlives its device crashes the process, at exit too, so devices live for ever.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(config))
    rt._binding.disable_leak_checker()
    return config


def config(driver: str) -> Any:
    """The one device and VM instance for "local-sync" or "local-task". They share buffers."""
    with _lock:
        return _config(driver)


def _element_type(dtype: slope.DType) -> Any:
    family = "BFLOAT" if dtype is slope.bfloat16 else "FLOAT" if dtype.kind == "f" else "INT"
    return getattr(rt.HalElementType, f"{family}_{dtype.bits}")


class _Block:
    """An IREE buffer over aligned host memory, with the references that a call passes."""

    __slots__ = ("array", "buffer", "key", "view")

    def __init__(self, key: Key, array: Any) -> None:
        allocator = config("local-sync").device.allocator
        buffer = allocator.import_host_allocation(array.reshape(-1).view(np.uint8), _MEMORY, _USAGE)
        self.key, self.array, self.buffer = key, array, buffer.ref
        self.view = rt.HalBufferView(buffer, key[0], _element_type(key[1])).ref


class _Pool:
    """Blocks that no tensor uses. Reusing one saves its page faults and IREE's wrapping."""

    def __init__(self) -> None:
        self._free: OrderedDict[Key, list[_Block]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def take(self, key: Key) -> _Block:
        with self._lock:
            if blocks := self._free.get(key):
                self._bytes -= _cost(blocks[-1])
                return blocks.pop()
        return _Block(key, aligned_empty(key[0], numpy_dtype(key[1])))

    def give(self, block: _Block) -> None:
        # A finaliser can run inside `take`, so it must not wait.
        if self._lock.acquire(blocking=False):
            try:
                self._free.setdefault(block.key, []).append(block)
                self._free.move_to_end(block.key)
                self._bytes += _cost(block)
                while self._bytes > _POOL_BYTES or len(self._free) > 1024:
                    self._bytes -= sum(map(_cost, self._free.popitem(last=False)[1]))
            finally:
                self._lock.release()


def _cost(block: _Block) -> int:
    return int(block.array.nbytes) + 1024


_pool = _Pool()


class _Exposed:
    """Shows NumPy a storage's bytes, and keeps the storage alive for as long as a view is."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.__array_interface__ = (
            storage.block.array.reshape(-1).view(np.uint8).__array_interface__
        )


class Storage:
    """A tensor's contents in an IREE buffer. One that is not `owned` shares a NumPy array's."""

    __slots__ = ("block", "owned")

    def __init__(self, block: _Block, owned: bool = True) -> None:
        self.block, self.owned = block, owned

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.block.array
        return (
            np.asarray(_Exposed(self)).view(array.dtype).reshape(array.shape)
            if self.owned
            else array
        )

    def __del__(self, give: Any = _pool.give) -> None:
        if self.owned:
            give(self.block)


def allocate(key: Key) -> Storage:
    """A storage whose contents are yet to be written."""
    return Storage(_pool.take(key))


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

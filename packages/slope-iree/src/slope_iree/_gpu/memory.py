"""A GPU's memory, as the storage of tensors."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import iree.runtime as rt
import numpy as np

from slope.backend import Buffer, Value
from slope.errors import DeviceError
from slope_iree import _engine
from slope_iree._buffers import Key, element_type, open_device
from slope_iree._engine import ON_DEVICE, ON_HOST, TO_READ, WORD, Access
from slope_iree._gpu.discovery import listed, refuse_fork
from slope_numpy import Pool, aligned_empty, as_array, numpy_dtype

_POOL_BYTES = 1 << 28


def _padded_size(key: Key) -> int:
    return -(-math.prod(key[0]) * key[1].itemsize // WORD) * WORD


class Block:
    """A buffer on the device, with the references that a call passes."""

    def __init__(self, key: Key, buffer: Any, access: Access) -> None:
        self.key, self.buffer, self.nbytes, self._access = key, buffer, _padded_size(key), access
        self.view = rt.HalBufferView(buffer, key[0], element_type(key[1]))

    def __del__(self) -> None:  # on whichever thread
        self._access.free(self.__dict__)


class Gpu:
    """One open device. Work on it goes within `in_use`."""

    def __init__(self, kind: str, index: int) -> None:
        self.name, self._kind = f"{kind}:{index}" if index else kind, kind
        (driver, records), self.access = listed(kind), Access(kind)
        with self._reporting(), self.access.opening():
            self.config = open_device(
                lambda: rt.Config(device=driver.create_device(records[index]))
            )
        self._allocator = self.config.device.allocator
        self.pool = Pool(_POOL_BYTES)
        # Or the cycle collector would free a block along with the storage that gives it back.
        self.lent: set[Block] = set()

    def take(self, key: Key) -> Block:
        """A block from the pool, or a new one."""
        return self.pool.take(key, _padded_size(key), self._new_block)

    def _new_block(self, key: Key) -> Block:
        with self._reporting():  # so that the pool hears of a lack of memory
            return Block(key, self._allocate(ON_DEVICE, _padded_size(key)), self.access)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Let this thread use the device."""
        refuse_fork(self._kind)
        with self._reporting(), self.access:
            yield

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turn the runtime's failures into errors that name the device."""
        try:
            yield
        except DeviceError:
            raise
        except (RuntimeError, ValueError, IndexError) as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise MemoryError(
                    f"iree: there is not enough memory on {self.name!r}. Use smaller inputs, or "
                    "slope.checkpoint for a gradient."
                ) from error
            raise DeviceError(f"iree: the device {self.name!r} failed: {error}") from error

    def _allocate(self, kind: tuple[Any, Any], size: int) -> Any:
        return self._allocator.allocate_buffer(*kind, size)

    def upload(self, array: Any, block: Block) -> None:
        """Fill a block with an array's elements."""
        staging = self._allocate(ON_HOST, block.nbytes)
        _mapped(staging, block)[...] = array
        _engine.copy(self.config.device, staging, block.buffer)

    def download(self, block: Block) -> Any:
        """A block's elements as a new array."""
        out = aligned_empty(block.key[0], numpy_dtype(block.key[1]))
        with self.in_use():
            staging = self._allocate(TO_READ, block.nbytes)
            _engine.copy(self.config.device, block.buffer, staging)
            out[...] = _mapped(staging, block)
            del staging  # while the device is in use
        return out


def _mapped(staging: Any, block: Block) -> Any:
    shape, dtype = block.key
    raw = staging.map().asarray([math.prod(shape) * dtype.itemsize], np.dtype(np.uint8))
    return raw.view(numpy_dtype(dtype)).reshape(shape)


_lock = threading.Lock()
_opened = functools.cache(Gpu)


def open_gpu(kind: str, index: int) -> Gpu:
    """The device, which is opened once."""
    refuse_fork(kind)
    with _lock:
        return _opened(kind, index)


class Storage:
    """A tensor's contents on a GPU. The first look from the host makes a copy, which is kept."""

    __slots__ = ("block", "gpu", "host")

    def __init__(self, gpu: Gpu, key: Key) -> None:
        self.block, self.gpu, self.host = gpu.take(key), gpu, None
        gpu.lent.add(self.block)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.host is None:
            self.host = self.gpu.download(self.block)
        return np.array(self.host, dtype, copy=copy)

    def __del__(self) -> None:
        if hasattr(self, "block"):
            self.gpu.lent.discard(self.block)
            self.gpu.pool.give(self.block.key, self.block.nbytes, self.block)


def held_by(gpu: Gpu, value: Value) -> Storage | None:
    """The value's storage, if it is on this device already."""
    storage = value.storage if isinstance(value, Buffer) else None
    return storage if isinstance(storage, Storage) and storage.gpu is gpu else None


def copy_of(gpu: Gpu, value: Value) -> Storage:
    """A storage on the device that nothing else refers to."""
    copy = Storage(gpu, (tuple(map(int, value.shape)), value.dtype))
    if (source := held_by(gpu, value)) is not None:
        _engine.copy(gpu.config.device, source.block.buffer, copy.block.buffer)
    else:
        gpu.upload(as_array(value), copy.block)
    return copy


def storage_of(gpu: Gpu, value: Value) -> Storage:
    """Move a value to the device, where it stays for the next call."""
    storage = held_by(gpu, value)
    if storage is None:
        storage = copy_of(gpu, value)
        if isinstance(value, Buffer):
            value.storage = storage
    return storage

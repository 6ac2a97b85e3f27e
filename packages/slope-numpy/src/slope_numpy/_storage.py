"""Arrays in pooled memory, for a backend whose kernels take addresses."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

import slope
from slope_numpy._foreign import array_at
from slope_numpy._memory import aligned_empty, numpy_dtype
from slope_numpy._pool import host_pool


class Layout(NamedTuple):
    """What a `PooledArray` is made from. Work it out once, with `of`."""

    size: int  # in bytes, rounded up by at most an eighth so that similar arrays share memory
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def of(shape: tuple[int, ...], dtype: slope.DType) -> Layout:
        """The layout of a dense array."""
        size = math.prod(shape) * dtype.itemsize
        step = max(64, 1 << max(size.bit_length() - 4, 0))
        return Layout(max(-(-size // step), 1) * step, shape, numpy_dtype(dtype))


def _new_memory(size: int) -> tuple[int, Any]:
    array = aligned_empty((size,), np.dtype(np.uint8))
    return array.ctypes.data, array


class PooledArray:
    """A storage at `address`, whose memory goes back when neither it nor a view of it is held."""

    __slots__ = ("_layout", "_memory", "address")
    pooled_address: ClassVar[Any]
    owned = True  # no other storage has its memory

    def __init__(self, layout: Layout) -> None:
        size = layout.size
        self._memory = memory = host_pool.take(size, size, _new_memory)
        self.address, self._layout = memory[0], layout

    def __del__(self, give: Any = host_pool.give) -> None:  # globals may be gone at exit
        if hasattr(self, "_layout"):
            size = self._layout.size
            give(size, size, self._memory)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = array_at(self.address, self._layout.shape, self._layout.dtype, owner=self)
        return np.array(array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (np.asarray(self),)  # a copy must not give the same memory back twice


# For `getattr` on a storage of any backend's, whose own `address` might mean something else.
PooledArray.pooled_address = vars(PooledArray)["address"]

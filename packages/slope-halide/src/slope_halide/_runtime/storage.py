"""The memory of results and arenas, which comes from the pool by size class."""

from __future__ import annotations

from typing import Any

import numpy as np

from slope_numpy import aligned_empty, array_at, host_pool

Memory = tuple[int, Any]  # an address, and the array that owns it


def size_class(size: int) -> int:
    """A size rounded up, by at most an eighth, so that similar requests share memory."""
    step = max(64, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


def new_memory(size: int) -> Memory:
    array = aligned_empty((size,), np.dtype(np.uint8))
    return array.ctypes.data, array


class Storage:
    """An array in pooled memory, which goes back when neither it nor a view of it is held."""

    __slots__ = ("address", "layout", "memory")

    def __init__(self, layout: tuple[int, tuple[int, ...], np.dtype[Any]]) -> None:
        """`layout` is the size class, the shape and the dtype."""
        self.memory = memory = host_pool.take(layout[0], layout[0], new_memory)
        self.address, self.layout = memory[0], layout

    def __del__(self, give: Any = host_pool.give) -> None:  # globals may be gone at exit
        if hasattr(self, "layout"):
            give(self.layout[0], self.layout[0], self.memory)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = array_at(self.address, *self.layout[1:], owner=self)
        return np.array(array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (np.asarray(self),)  # a copy must not give the same memory back twice

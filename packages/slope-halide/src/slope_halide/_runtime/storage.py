"""The memory of results and arenas, which is pooled: fresh pages cost more than many kernels."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from slope_numpy import aligned_empty, array_at

Memory = tuple[int, Any]  # an address, and the array that owns it


def size_class(size: int) -> int:
    """A size rounded up, by at most an eighth, so that similar requests share memory."""
    step = max(64, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


class Pool:
    """Idle memory by size class, up to `limit` bytes.

    It takes no lock, since a finaliser may give memory back at any moment. Each operation on a
    list is atomic, and `idle` is counted afresh whenever it seems to pass the limit.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.idle = limit, 0
        self._free: defaultdict[int, list[Memory]] = defaultdict(list)

    def take(self, size: int) -> Memory:
        try:
            memory = self._free[size].pop()
        except IndexError:
            array = aligned_empty((size,), np.dtype(np.uint8))
            return array.ctypes.data, array
        self.idle -= size
        return memory

    def give(self, size: int, memory: Memory) -> None:
        self._free[size].append(memory)
        self.idle += size
        if self.idle > self.limit:
            # Whatever is in steady use comes back within a call or two.
            self._free, self.idle = defaultdict(list), 0


pool = Pool(limit=2 << 30)


class Storage:
    """An array in pooled memory, which goes back when neither it nor a view of it is held."""

    __slots__ = ("address", "layout", "memory")

    def __init__(self, layout: tuple[int, tuple[int, ...], np.dtype[Any]]) -> None:
        """`layout` is the size class, the shape and the dtype."""
        self.memory = memory = pool.take(layout[0])
        self.address, self.layout = memory[0], layout

    def __del__(self, give: Any = pool.give) -> None:  # globals may be gone at exit
        if hasattr(self, "layout"):
            give(self.layout[0], self.memory)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = array_at(self.address, *self.layout[1:], owner=self)
        return np.array(array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (np.asarray(self),)  # a copy must not give the same memory back twice

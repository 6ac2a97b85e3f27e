"""Idle memory, kept for the next call: fresh pages cost more than many kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_ALWAYS_KEPT = 1 << 28  # bytes
_OVERHEAD = 1 << 10  # bytes of Python objects that each block counts for


class Pool:
    """Blocks that nothing uses, by a key that says what each is good for.

    It lets all of them go if they take more than `limit` bytes, if an allocation fails, or if a new
    block is needed while they take twice as much as was ever in use at once. Whatever is in steady
    use comes back within a call or two.

    It takes no lock, since a finaliser may give a block back at any moment. Each operation on a
    list is atomic, and the counts need only be about right.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.idle = limit, 0
        self._held = self._peak = 0  # the bytes of all blocks, and the most that were in use
        self._free: defaultdict[Hashable, list[Any]] = defaultdict(list)

    def take(self, key: Hashable, size: int, make: Callable[[Any], T]) -> T:
        """An idle block of `size` bytes, or else `make(key)`."""
        try:
            block: T = self._free[key].pop()
        except IndexError:
            return self._new(key, size + _OVERHEAD, make)
        self.idle -= size + _OVERHEAD
        return block

    def _new(self, key: Hashable, size: int, make: Callable[[Any], T]) -> T:
        if self.idle > max(_ALWAYS_KEPT, 2 * self._peak):
            self.release()
        block = self.making_room(make, key)
        self._held += size
        self._peak = max(self._peak, self._held - self.idle)
        return block

    def give(self, key: Hashable, size: int, block: object) -> None:
        """Take back a block that nothing uses any more."""
        self._free[key].append(block)
        self.idle += size + _OVERHEAD
        if self.idle > self.limit:
            self.release()

    def release(self) -> bool:
        """Let every idle block go, and say whether there was any."""
        idle, self.idle, self._free = self.idle, 0, defaultdict(list)
        self._held -= idle
        return idle > 0

    def making_room(self, allocate: Callable[..., T], *args: Any) -> T:
        """`allocate(*args)`, which gets a second try if it lacked memory that lay idle."""
        try:
            return allocate(*args)
        except MemoryError:
            if not self.release():
                raise
        return allocate(*args)


host_pool = Pool(limit=2 << 30)  # that all backends share

"""Where a plan keeps each array."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

ARENA, CONSTANTS, FIRST_ARGUMENT = range(3)  # the slots: addresses that each call supplies
_ALIGNMENT = 128  # two cache lines, which processors fetch together


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


@dataclass(eq=False, frozen=True)
class Block:
    """`size` bytes, from `offset` past the address in a slot."""

    slot: int
    offset: int
    size: int


class Arena:
    """Lays out temporaries in one allocation, reusing the space of those that are released."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # starts and ends, in order

    def allocate(self, size: int) -> Block:
        """The start of the smallest gap that fits, or else new space at the end."""
        needed = aligned(size)
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= needed]
        last = [gap for gap in self._gaps[-1:] if gap[1] == self.size]
        start = end = self.size
        if fitting or last:
            start, end = min(fitting or last, key=lambda gap: gap[1] - gap[0])
            self._gaps.remove((start, end))
        if start + needed < end:
            bisect.insort(self._gaps, (start + needed, end))
        self.size = max(self.size, start + needed)
        return Block(ARENA, start, size)

    def release(self, block: Block) -> None:
        start, end = block.offset, block.offset + aligned(block.size)
        if start < end:
            for gap in [gap for gap in self._gaps if gap[1] == start or gap[0] == end]:
                self._gaps.remove(gap)
                start, end = min(start, gap[0]), max(end, gap[1])
            bisect.insort(self._gaps, (start, end))

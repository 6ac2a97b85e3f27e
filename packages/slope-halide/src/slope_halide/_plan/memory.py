"""Where a plan keeps each array."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

from slope.backend import Extent, Size
from slope_loops.extents import typical

ARENA, CONSTANTS, FIRST_ARGUMENT = range(3)  # the slots: addresses that each call supplies
_ALIGNMENT = 128  # two cache lines, which processors fetch together


def aligned(size: Extent) -> Extent:
    return (size + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT


@dataclass(eq=False, frozen=True)
class Block:
    """`size` bytes, from `offset` past the address in a slot."""

    slot: int
    offset: Extent
    size: Extent


class Arena:
    """Lays out temporaries in one allocation, reusing the space of those that are released."""

    def __init__(self) -> None:
        self.size: Extent = 0
        self._gaps: list[tuple[int, int]] = []  # starts and ends, in order

    def maxima(self) -> dict[str, list[Extent]]:
        """The definitions of the symbols among its offsets and its size, for `Formulas`."""
        return {}

    def allocate(self, size: Extent) -> Block:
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


class ElasticArena(Arena):
    """An arena for blocks with symbolic sizes.

    It lays them out at typical sizes, and keeps only the order of that layout. In a call, each
    block starts where the last of those ends that lay just below it while both were in use.
    """

    def __init__(self) -> None:
        self.size = Size.symbol("@end")
        self._model, self._models = Arena(), dict[Block, Block]()
        self._live: list[tuple[int, Block]] = []  # by their starts in the model
        self._below: dict[Block, list[Block]] = {}

    def allocate(self, size: Extent) -> Block:
        block, live = Block(ARENA, Size.symbol(f"@{len(self._models)}"), size), self._live
        self._models[block] = model = self._model.allocate(max(typical(size), 1))
        at = bisect.bisect(live, model.offset, key=lambda pair: pair[0])
        self._below[block] = [live[at - 1][1]] if at else []
        if at < len(live):
            self._below[live[at][1]].append(block)
        live.insert(at, (model.offset, block))
        return block

    def release(self, block: Block) -> None:
        self._model.release(model := self._models[block])
        self._live.remove((model.offset, block))

    def maxima(self) -> dict[str, list[Extent]]:
        ends = {block: block.offset + aligned(block.size) for block in self._models}
        upwards = sorted(self._models, key=lambda block: self._models[block].offset)
        covered = {low for lows in self._below.values() for low in lows}
        found = {repr(block.offset): [ends[low] for low in self._below[block]] for block in upwards}
        return found | {repr(self.size): [ends[x] for x in upwards if x not in covered]}

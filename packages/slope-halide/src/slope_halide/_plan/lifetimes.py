"""When each block of a plan is in use, counted in the order in which its parts are written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from slope_halide._plan.instructions import External, Launch
from slope_halide._plan.memory import ARENA, Block
from slope_halide._plan.nesting import Branch, Part


def inner_parts(part: Part) -> Sequence[Part]:
    """The steps of a branch or a loop."""
    if isinstance(part, Launch | External):
        return ()
    return [*part.if_true, *part.if_false] if isinstance(part, Branch) else part.body


def walk(parts: Sequence[Part]) -> Iterator[Part]:
    """Each part, before those within it."""
    for part in parts:
        yield part
        yield from walk(inner_parts(part))


def own_blocks(part: Part) -> list[Block]:
    """Those that it uses itself."""
    if isinstance(part, Launch):
        return [x.block for call in part.calls for x in call.operands]
    if isinstance(part, External):
        return [*part.inputs, *part.outputs]
    cursors = () if isinstance(part, Branch) else part.cursors
    return [*(x.array for x in cursors), *([part.flag] if part.flag else [])]


class Lifetimes:
    """A block that a loop takes over from before it is in use to the end of that loop."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._first, self._last = dict[Block, int](), dict[Block, int]()
        self._spans: dict[int, tuple[int, int]] = {}
        self._now = 0
        for part in parts:
            self._visit(part)

    def _visit(self, part: Part) -> set[Block]:
        start = self._now = self._now + 1
        used = set(own_blocks(part))
        for block in used:
            self._first.setdefault(block, start)
            self._last[block] = start
        for inner in inner_parts(part):
            used |= self._visit(inner)
        self._now += 1
        if not isinstance(part, Branch):
            self._last.update((block, self._now) for block in used if self._first[block] <= start)
        self._spans[id(part)] = start, self._now
        return used

    def is_used_before(self, block: Block, part: Part) -> bool:
        """Whether it may hold something when a part begins."""
        return block.slot != ARENA or self._first[block] < self._spans[id(part)][0]

    def is_used_after(self, block: Block, part: Part) -> bool:
        """Whether what it holds when a part ends may be needed."""
        return block.slot != ARENA or self._last[block] > self._spans[id(part)][1]

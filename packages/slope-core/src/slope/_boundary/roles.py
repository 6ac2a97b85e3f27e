"""How one trace of a jitted function serves any axes of the same sizes.

An axis among the arguments enters the cache key as a role: its size, and the order of its first
appearance. The function is traced with a stand-in for each role, and each call's results get that
call's axes. This holds unless the function also reaches the axis by another way, such as a
closure. Then the trace is abandoned, and from then on that axis enters the key as itself.
"""

from __future__ import annotations

from collections.abc import Callable, MutableSet
from typing import Any, NamedTuple, Self

from slope._base import tree
from slope._base.axes import Axis, use_axes, watching
from slope._base.dispatch import state, tick
from slope._boundary.layout import Layout


class _Role(NamedTuple):
    number: int
    size: int | str

    def __repr__(self) -> str:
        return f"<axis {self.number} of size {self.size}>"


class Usage(NamedTuple):
    """What one trace did with axes. Those born after `start` are stand-ins or its own."""

    start: int
    stand_ins: tuple[Axis, ...]
    closed_over: tuple[Axis, ...]


class _Abandon(BaseException):
    """Not an Exception, so that the traced function does not catch it."""


def _renamed(structure: tree.Structure, rename: Callable[[Any], Any]) -> tree.Structure:
    if structure is None:
        return None
    kind, metadata, parts = structure
    if kind in tree.HIDING:
        return kind, tuple(map(rename, tree.hidden_axes(structure))), parts
    return kind, metadata, tuple([part and _renamed(part, rename) for part in parts])


class Roles:
    """The axes of one call. As a context, it swallows a trace that had to be abandoned.

    `closed_over` belongs to the function, and grows with each trace.
    """

    def __init__(self, arguments: tree.Structure, closed_over: MutableSet[Axis]) -> None:
        self._closed_over = closed_over
        self._roles: dict[Axis, _Role] = {}
        self.key = _renamed(arguments, self._role)

    def _role(self, axis: Axis) -> Axis | _Role:
        if axis not in self._roles and axis not in self._closed_over:
            size = axis.size  # `==` on a dynamic size may raise, so it is compared as text
            self._roles[axis] = _Role(len(self._roles), size if type(size) is int else repr(size))
        return self._roles.get(axis, axis)

    def __enter__(self) -> Self:
        self._outer = watching.watchers
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        watching.watchers = self._outer
        return isinstance(error, _Abandon) and error.args[0] is self

    def begin(self, arguments: Layout) -> Layout:
        """Start a trace. Returns the layout of its arguments, with a stand-in for each role."""
        self._start, self._seen = tick(), dict[Axis, None]()
        self._stand_ins = {role: Axis(axis.name, axis.size) for axis, role in self._roles.items()}
        watching.watchers = (*self._outer, self)
        structure = _renamed(arguments.structure, lambda key: self._stand_ins.get(key, key))
        return arguments._replace(structure=structure)

    def saw(self, axis: Axis) -> None:
        if axis.born < self._start and axis not in self._seen:
            self._seen[axis] = None
            self._closed_over.add(axis)
            if axis in self._roles:
                raise _Abandon(self)

    def end(self, *results: Layout) -> Usage | None:
        """Finish a trace. None means that axes play no part in it."""
        watching.watchers, returned = self._outer, list[Axis]()
        for layout in results:
            _renamed(layout.structure, returned.append)
        if not (returned or self._roles or self._seen):
            return None
        return Usage(self._start, tuple(self._stand_ins.values()), tuple(self._seen))

    def returned(self, usage: Usage | None, *results: Layout) -> list[Layout]:
        """The layouts that a trace returned, for this call.

        As in a call without `jit`, sizes that the function bound are now bound, and the axes that
        it made are new.
        """
        if usage is None:
            return list(results)
        use_axes(usage.closed_over)
        actual = dict(zip(usage.stand_ins, self._roles, strict=True))

        def size_of(axis: Axis) -> Any:
            return axis.size if isinstance(axis.size, int) or state.staging else None

        for stand_in, axis in actual.items():
            if axis.size is None:
                axis.size = size_of(stand_in)

        def rename(axis: Axis) -> Axis:
            if axis.born > usage.start and axis not in actual:
                actual[axis] = Axis(axis.name, size_of(axis))
            return actual.get(axis, axis)

        return [each._replace(structure=_renamed(each.structure, rename)) for each in results]

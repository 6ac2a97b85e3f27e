"""Recognises the arguments of an earlier call, without taking them apart in Python.

It goes through them one depth at a time, and hands each depth whole to `map` and `itemgetter`. So
the Python that runs depends on how deeply a model is nested, and not on how many weights it has.
It reads every field on every call and keeps none, so no change escapes it, and no tensor is held.

Arguments with equal keys have equal signatures. The reverse need not hold.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import chain, compress, count
from operator import attrgetter, eq, itemgetter
from types import FunctionType, MethodType
from typing import Any

from slope._base import tree
from slope._base.dtypes import DType
from slope._base.static import Static, static_key
from slope._base.values import TensorSpec, Value
from slope._boundary.signature import traced_leaf
from slope._boundary.state import Names, Stateful
from slope._tensor.tensor import Tensor

Pick = Callable[[Sequence[Any]], Sequence[Any]]

# Those that `==` tells apart, given their type.
_PLAIN = frozenset({int, bool, str, bytes, type(None), type, FunctionType, DType, Names, Static})
_DEEPEST, _WIDEST = 100, 1 << 20  # a container may hold itself
_MOST_SORTERS = 4096
_value_of, _type_of = attrgetter("_value"), attrgetter("shape", "dtype", "device", "trace")
_flat = chain.from_iterable


class _UnknownError(Exception):
    """Something that only `signature.read` can take."""


def picker(positions: Sequence[int]) -> Pick:
    """The function from a sequence to its items at these positions."""
    first = positions[0] if positions else 0
    if list(positions) == list(range(first, first + len(positions))):
        return itemgetter(slice(first, first + len(positions)))
    return itemgetter(*positions)


def _role(kind: type, in_module: bool) -> str:
    node = tree.NODES[kind]
    if kind is Tensor:
        return "tensors"
    if kind in _PLAIN:
        return "plain"
    if kind in (tuple, list, dict):
        return "dicts" if kind is dict else "sequences"
    if issubclass(kind, Stateful) and (in_module or node is kind._node):
        return "modules"
    if kind in tree.HIDING or issubclass(kind, TensorSpec | tree.Wrapper | Stateful):
        return "unknown"
    if not in_module:
        return "nodes" if node else "leaves"
    if hasattr(kind, "__len__") and hasattr(kind, "__array__"):
        return "unknown"
    if node and node.implicit:
        return "shared_nodes"
    if node:  # with no tensor in it, a dataclass counts by all of its fields
        return "unknown" if hasattr(kind, "__dataclass_fields__") else "nodes"
    return "floats" if kind is float else "methods" if kind is MethodType else "settings"


class _Sorter:
    """Picks the objects of each role out of a sequence that has certain types."""

    def __init__(self, kinds: tuple[type, ...], in_module: bool) -> None:
        roles = {kind: _role(kind, in_module) for kind in set(kinds)}
        found: dict[str, list[int]] = {}
        for position, kind in enumerate(kinds):
            found.setdefault(roles[kind], []).append(position)
        self.steps = [(getattr(Fingerprint, f"_{role}"), picker(at)) for role, at in found.items()]


_sorters: tuple[dict[tuple[type, ...], _Sorter], ...] = {}, {}  # outside modules, and in them
tree.DEPENDENT_CACHES.extend(_sorters)


def _firsts(items: Sequence[Any]) -> tuple[int, ...]:
    """For each item, the position of the first that is the same object."""
    seen: dict[int, int] = {}
    return tuple(map(seen.setdefault, map(id, items), count()))


class Fingerprint:
    """`values` has those of the `leaves`, in an order of its own."""

    __slots__ = (
        *("_converted", "_ids", "_inner", "_met", "_next", "_others"),
        *("key", "leaves", "modules", "values"),
    )

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.key: list[Hashable] = []
        self._inner: list[Any] = []  # what waits to be read as a module's fields are
        self._others: list[Any] = []  # leaves that are not plain tensors
        self._converted: list[Value] = []
        self._met: list[Stateful] = []  # the modules, once for each place where one stands
        self._ids: set[int] = set()
        self.leaves: list[Any] = []
        self.modules: list[Stateful] = []
        self._read(args, in_module=False)
        self._read(self._inner, in_module=True)
        self.values: list[Value] = [*map(_value_of, self.leaves), *self._converted]
        self.leaves += self._others
        distinct = len(set(map(id, self.leaves))) == len(self.leaves)
        ties = None if distinct else _firsts(self.leaves)
        self.key += ties, *map(_type_of, self.values)

    def _read(self, level: Sequence[Any], in_module: bool) -> None:
        sorters = _sorters[in_module]
        for _ in range(_DEEPEST):
            if not level:
                return
            kinds = tuple(map(type, level))
            if (sorter := sorters.get(kinds)) is None:
                if len(kinds) > _WIDEST:
                    break
                if len(sorters) >= _MOST_SORTERS:
                    sorters.clear()
                sorter = sorters[kinds] = _Sorter(kinds, in_module)
            self.key.append(sorter)
            self._next: list[Any] = []
            if in_module:
                self._inner = self._next
            for step, pick in sorter.steps:
                step(self, pick(level))
            level = self._next
        raise _UnknownError

    def _tensors(self, tensors: Sequence[Tensor]) -> None:
        self.leaves += tensors

    def _plain(self, items: Sequence[Hashable]) -> None:
        self.key += items

    def _floats(self, numbers: Sequence[float]) -> None:
        self.key += map(float.hex, numbers)

    def _sequences(self, sequences: Sequence[Sequence[Any]]) -> None:
        self.key += map(len, sequences)
        self._next += _flat(sequences)

    def _dicts(self, dicts: Sequence[dict[Any, Any]]) -> None:
        self.key += map(len, dicts)
        keys = list(_flat(dicts))
        self.key += keys if set(map(type, keys)) <= {str} else map(Static, keys)
        self._next += _flat(map(dict.values, dicts))

    def _modules(self, modules: Sequence[Stateful]) -> None:
        self._met += modules
        self._ids.update(map(id, modules))
        if len(self._ids) < len(self._met):  # a module that stands in two places is read once
            start = len(self._met) - len(modules)
            self.key.append(firsts := _firsts(self._met)[start:])
            modules = list(compress(modules, map(eq, firsts, count(start))))
        self.modules += modules
        fields = list(map(vars, modules))
        self.key += map(len, fields)
        self.key += _flat(fields)
        self._inner += _flat(map(dict.values, fields))

    def _nodes(self, nodes: Sequence[Any]) -> None:
        for node in nodes:
            children, metadata = tree.NODES[type(node)].split(node)  # type: ignore[union-attr]
            before = len(self._next)
            self._next += children
            self.key += metadata, len(self._next) - before

    def _shared_nodes(self, nodes: Sequence[Any]) -> None:
        """Layers often share one object, such as a configuration."""
        self.key.append(firsts := _firsts(nodes))
        self._nodes(list(compress(nodes, map(eq, firsts, count()))))

    def _methods(self, methods: Sequence[MethodType]) -> None:
        for method in methods:
            is_module = isinstance(method.__self__, Stateful)
            self.key.append(method.__func__ if is_module else method)
            self._next += [method.__self__] * is_module

    def _settings(self, settings: Sequence[Any]) -> None:
        firsts = _firsts(settings)
        self.key += firsts, *map(static_key, compress(settings, map(eq, firsts, count())))

    def _leaves(self, leaves: Sequence[Any]) -> None:
        for leaf in leaves:
            entry, value = traced_leaf(leaf)
            self.key.append(entry)
            if value is not None:
                self._others.append(leaf)
                self._converted.append(value)

    def _unknown(self, items: Sequence[Any]) -> None:
        raise _UnknownError


def fingerprint(args: tuple[Any, ...]) -> Fingerprint | None:
    """None for arguments that it cannot read, of which `signature.read` may have more to say."""
    try:
        return Fingerprint(args)
    except (_UnknownError, TypeError):
        return None

"""The containers around a function's arrays, as JSON for the manifest.

None, bools, ints and strings stand for themselves. The rest are objects with one key:

    {"array": 0}                    an input or an output, by position
    {"scalar": 0}                   the same, where the function had a Python float
    {"float": "0.5"}, {"complex": "1j"}
    {"size": "2*batch + 1"}         a dynamic size that the function returned
    {"tuple": [...]}, {"list": [...]}, {"dict": [[key, value], ...]}
    {"namedtuple": [name, [[field, value], ...]]}
    {"fixed": "function"}           a static argument that JSON cannot hold, and its type
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from slope._base import tree
from slope._base.names import key_of
from slope._base.sizes import Size
from slope._boundary.layout import FLOAT, TENSOR, Layout
from slope._operands.conversion import weak
from slope.errors import TransformError


def encoded(layout: Layout, name: str, first: int = 0, *, is_result: bool = False) -> Any:
    """A layout whose arrays are numbered from `first`.

    An export has none of the user's classes. So a container with named children, such as a
    module, becomes a dict, and any other registered class a list.
    """
    slots: Iterator[Any] = iter(layout.slots)
    numbers = itertools.count(first)

    def node(structure: tree.Structure, path: str) -> Any:
        if structure is None:
            slot = next(slots)
            if slot is TENSOR or slot is FLOAT:
                return {"array" if slot is TENSOR else "scalar": next(numbers)}
            if is_result and isinstance(slot[0], Size):
                return {"size": repr(slot[0])}
            return _constant(slot[0], path if is_result else None)
        kind, metadata, children = structure
        if kind is type(None):
            return None
        labels, container = tree.labels(structure), tree.NODES[kind]
        items = [node(child, path + label) for child, label in zip(children, labels, strict=True)]
        if tree.is_single(structure):
            return items[0]
        assert container is not None
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return {"namedtuple": [kind.__name__, list(zip(kind._fields, items, strict=True))]}
        if container.labels is None:
            return {"tuple" if issubclass(kind, tuple) else "list": items}
        if issubclass(kind, Mapping):
            keys = [_constant(key, f"a key of {path}") for key in container.build(metadata, items)]
        else:
            keys = list(map(key_of, labels))
        return {"dict": list(zip(keys, items, strict=True))}

    return node(layout.structure, name)


def _constant(value: Any, needed_as: str | None) -> Any:
    """`needed_as` names a value that the export must be able to make."""
    if hasattr(value, "item") and weak(value):  # a scalar of NumPy's
        value = value.item()
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind in (float, complex):
        return {kind.__name__: repr(value)}
    if kind in (tuple, list):
        return {kind.__name__: [_constant(item, needed_as) for item in value]}
    if kind is dict and all(type(key) in (str, int) for key in value):
        return {"dict": [[_constant(x, needed_as) for x in item] for item in value.items()]}
    if needed_as is None:
        return {"fixed": kind.__name__}
    raise TransformError(
        f"export: {needed_as} is a {kind.__name__}, which cannot exist without Slope or your own "
        "code. Use tensors, numbers, strings and containers of them."
    )

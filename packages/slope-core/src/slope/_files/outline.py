"""The outline of a saved pytree: JSON that says how the file's flat tensors were nested.

In format version 1, None, bools, ints, floats and strings stand for themselves, and the rest are
objects with one key: `{"tensor": name}`, `{"list": [...]}`, `{"tuple": [...]}` and
`{"dict": [[key, value], ...]}`. Tensors that were one handle have one name; `copies` lists the
file's other names for them.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from slope._base import tree
from slope._base.dispatch import concrete
from slope._base.names import joined, key_of
from slope._base.values import Value
from slope._files.safetensors import METADATA, damaged, parse_json
from slope._files.saveable import Saveable
from slope._operands.conversion import is_array, value_of, weak
from slope._tensor.tensor import Tensor
from slope.errors import FileFormatError, TreeError

VERSION = 1
_PLAIN = (type(None), bool, int, float, str)


class Outline:
    """A pytree as `text`, and its tensors as `values`, by dotted name."""

    def __init__(self, pytree: Any) -> None:
        self.values: dict[str, Value] = {}
        self._first: dict[int, tuple[str, Any]] = {}  # holds each tensor, so its id stays its own
        self._copies: list[str] = []
        whole = {"version": VERSION, "tree": self._part(pytree, "", False), "copies": self._copies}
        self.text = json.dumps(whole, separators=(",", ":"))

    def _tensor(self, x: Any, name: str, in_module: bool) -> Any:
        name = name or "tensor"
        if name in self.values or name == METADATA:
            raise TreeError(f"save: the name {name!r} is taken. Rename one of the keys in it.")
        first = self._first.setdefault(id(x), (name, x))[0]
        # A module's tied weights are stored once. A dict's keys all stay, for other readers.
        if first == name or not in_module:
            self.values[name] = concrete(value_of("save", x), "slope.save", "Save it outside.")
            self._copies += [name] * (first != name)
        return {"tensor": first}

    def _part(self, x: Any, name: str, in_module: bool) -> Any:
        if isinstance(x, Tensor) and x._exact is not None:  # a float that passed through `jit`
            return x.item()
        if isinstance(x, Tensor | tree.Wrapper) or (is_array(x) and hasattr(x, "__len__")):
            return self._tensor(x, name, in_module)
        if isinstance(x, _PLAIN) or (is_array(x) and weak(x) and isinstance(x := x.item(), _PLAIN)):
            return x
        if isinstance(x, Saveable):
            return self._part(x.state_dict(), name, True)
        node = tree.NODES[type(x)]
        if isinstance(x, Mapping):
            if odd := [key for key in x if type(key) not in (str, int)]:
                raise TreeError(
                    f"save: the key {odd[0]!r} in {name or 'the dict'} must be a str or an int."
                )
            items = list(x.items())
        elif node is None:
            raise TreeError(
                f"save: {name or 'the first argument'} is a {type(x).__name__}. Only tensors, "
                "numbers, strings, modules, optimisers and containers of them can be saved."
            )
        else:
            children, metadata = node.split(x)
            keys = map(key_of, node.labels(metadata)) if node.labels else None
            items = list(enumerate(children) if keys is None else zip(keys, children, strict=False))
        parts = [[key, self._part(item, joined(name, str(key)), in_module)] for key, item in items]
        if isinstance(x, Mapping) or (node and node.labels):
            return {"dict": parts}
        return {"tuple" if isinstance(x, tuple) else "list": [part for _, part in parts]}


def rebuild(path: str, text: str, names: Collection[str], tensor: Callable[[str], Any]) -> Any:
    """The pytree of an outline, with `tensor(name)` for each tensor.

    If the outline is of other tensors than `names`, it gives a dict by name instead: another
    program has split or edited the file and kept the metadata.
    """
    outline = parse_json(path, "its outline", text)
    if (version := outline.get("version")) != VERSION:
        raise FileFormatError(
            f"cannot load {path}: it has format version {version!r}, but this Slope reads version "
            f"{VERSION}. Install a newer slope-core."
        )

    def part(x: Any, leaf: Callable[[str], Any]) -> Any:
        match x:
            case {"tensor": str(name)}:
                return leaf(name)
            case {"list": list(items)}:
                return [part(item, leaf) for item in items]
            case {"tuple": list(items)}:
                return tuple(part(item, leaf) for item in items)
            case {"dict": list(items)} if all(_is_pair(item) for item in items):
                return {key: part(item, leaf) for key, item in items}
        if not isinstance(x, _PLAIN):
            raise damaged(path, "its outline is malformed")
        return x

    whole, named = outline.get("tree", {}), outline.get("copies")
    if type(named) is not list or not all(type(name) is str for name in named):
        raise damaged(path, "its outline is malformed")
    try:
        part(whole, named.append)
        if set(named) == set(names):
            return part(whole, tensor)
    except RecursionError:
        raise damaged(path, "its outline is nested too deeply") from None
    return {name: tensor(name) for name in names}


def _is_pair(item: Any) -> bool:
    return type(item) is list and len(item) == 2 and type(item[0]) in (str, int)

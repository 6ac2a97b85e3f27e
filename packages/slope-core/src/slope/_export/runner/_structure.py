"""Takes arguments apart and puts results together, by the structures in the manifest."""

from __future__ import annotations

import collections
import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Leaf(NamedTuple):
    """What was passed for an input, and where it stood."""

    value: Any
    container: Any
    key: Any


def _parts(node: Any) -> tuple[str, Any]:
    return next(iter(node.items())) if isinstance(node, dict) else ("plain", node)


def _children(kind: str, content: Any) -> list[Any]:
    if kind in ("dict", "namedtuple"):
        return [child for _, child in (content if kind == "dict" else content[1])]
    return list(content) if kind in ("tuple", "list") else []


def holds_arrays(node: Any) -> bool:
    """Whether anything has to be passed for it."""
    kind, content = _parts(node)
    return kind in ("array", "scalar") or any(map(holds_arrays, _children(kind, content)))


def leaves(node: Any, given: Leaf, path: str) -> Iterator[Leaf]:
    """The inputs in an argument, in order. Raises unless the rest is as it was when exported."""
    (kind, content), value = _parts(node), given.value
    if kind in ("array", "scalar"):
        yield given
    elif kind == "dict":
        keys = [build(key, (), {}) for key, _ in content]
        if not isinstance(value, Mapping):
            raise TypeError(f"{path} must be a dict with the keys {keys}, not {_kind_of(value)}.")
        if missing := [key for key in keys if key not in value]:
            raise TypeError(f"{path} lacks the key(s) {missing}.")
        if len(value) > len(keys):
            extra = [key for key in value if key not in keys]
            raise TypeError(f"{path} has the key(s) {extra}, which the export does not take.")
        for key, child in zip(keys, _children(kind, content), strict=True):
            yield from leaves(child, Leaf(value[key], value, key), f"{path}[{key!r}]")
    elif kind in ("tuple", "list", "namedtuple"):
        children = _children(kind, content)
        if not isinstance(value, tuple | list) or len(value) != len(children):
            raise TypeError(
                f"{path} must be a tuple or a list of {len(children)}, not {_kind_of(value)}."
            )
        for i, child in enumerate(children):
            yield from leaves(child, Leaf(value[i], value, i), f"{path}[{i}]")
    else:
        # Types and signs count, as they do for `jit`, and NaN equals itself.
        value = value.item() if isinstance(value, np.generic) else value
        expected = build(node, (), {})
        if type(value) is not type(expected) or repr(value) != repr(expected):
            was = f"a {content}; pass None" if kind == "fixed" else f"{expected!r}; pass that"
            raise ValueError(
                f"{path} is static, and was exported as {was} or leave the argument out. For "
                "another value, export the function again."
            )


def _kind_of(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"a {type(value).__name__}{length}"


def extent(size: int | str, sizes: Mapping[str, int]) -> int:
    """The value of a size, which may be an expression such as `2*batch*((length + 1) // 2) - 1`."""
    if isinstance(size, int):
        return size
    while inner := re.search(r"(min|max)?\(([^()]*)\)", size):
        parts = [extent(part, sizes) for part in re.split(", | // ", inner[2])]
        if inner[1]:
            value = min(parts) if inner[1] == "min" else max(parts)
        else:
            value = parts[1] and parts[0] // parts[1] if parts[1:] else parts[0]
        size = f"{size[: inner.start()]}{value}{size[inner.end() :]}"
    terms = size.replace(" - ", " + -").split(" + ")
    return sum(math.prod(sizes.get(f) or int(f) for f in term.split("*")) for term in terms)


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    kind = collections.namedtuple("Result", fields, rename=True)  # type: ignore[misc]
    kind.__name__ = name
    return kind


def build(node: Any, arrays: Sequence[Any], sizes: Mapping[str, int]) -> Any:
    """The value of a structure, with these arrays in it."""
    kind, content = _parts(node)
    if kind == "array":
        return arrays[content]
    items = [build(child, arrays, sizes) for child in _children(kind, content)]
    match kind:
        case "scalar":
            return float(arrays[content])
        case "tuple":
            return tuple(items)
        case "list":
            return items
        case "dict":
            return dict(zip([build(key, (), {}) for key, _ in content], items, strict=True))
        case "namedtuple":
            return _named_tuple(content[0], tuple(field for field, _ in content[1]))(*items)
        case "float":
            return float(content)
        case "complex":
            return complex(content)
        case "size":
            return extent(content, sizes)
    return None if kind == "fixed" else content


def sketch(node: Any, types: Sequence[str]) -> str:
    """A structure as text, with these types for its arrays."""
    kind, content = _parts(node)
    items = [sketch(child, types) for child in _children(kind, content)]
    match kind:
        case "array":
            return types[int(content)]
        case "scalar":
            return "float"
        case "size":
            return str(content)
        case "list":
            return f"[{', '.join(items)}]"
        case "tuple" | "namedtuple":
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        case "dict":
            pairs = zip(content, items, strict=True)
            return f"{{{', '.join(f'{sketch(key, ())}: {item}' for (key, _), item in pairs)}}}"
    return repr(build(node, (), {}))

"""The base that makes distributions, transforms and constraints pytrees."""

from __future__ import annotations

from typing import Any, ClassVar

from slope._base import tree


class Node:
    """Its fields are its children, except for those that `_static` names."""

    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        def split(node: Node) -> tuple[list[Any], Any]:
            fields = dict(vars(node))
            fixed = tuple((name, fields.pop(name)) for name in cls._static if name in fields)
            return list(fields.values()), (tuple(fields), fixed)

        def build(metadata: Any, children: list[Any]) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip(metadata[0], children, strict=True), **dict(metadata[1]))
            return node

        tree.NODES[cls] = tree.Node(split, build, lambda metadata: [f".{x}" for x in metadata[0]])

    def __repr__(self) -> str:
        shown = {name: x for name, x in vars(self).items() if name != "_validate_args"}
        parts = (f"{name.lstrip('_')}={field!r}" for name, field in shown.items())
        return f"{type(self).__name__}({', '.join(parts)})"

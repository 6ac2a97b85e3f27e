"""Dotted names for the leaves of a pytree, as state dicts and files have them."""

from __future__ import annotations

from slope._base import tree


def key_of(label: str) -> str:
    """What a pytree's label such as `.bias`, `[0]` or `['head']` adds to a dotted name."""
    if label.startswith(("['", '["')):
        return label[2:-2]
    return label[1:-1] if label.startswith("[") else label.removeprefix(".")


def joined(*keys: str) -> str:
    """A dotted name, from parts of which some may be empty."""
    return ".".join(filter(None, keys))


def dotted(structure: tree.Structure, name: str = "") -> list[str]:
    """A name such as `layers.0.bias` for each leaf."""
    if structure is None:
        return [name]
    children = zip(map(key_of, tree.labels(structure)), structure[2], strict=True)
    return [leaf for key, part in children for leaf in dotted(part, joined(name, key))]

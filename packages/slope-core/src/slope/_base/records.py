"""Dataclasses, namespaces and mappings: the containers that transforms open without being told."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any


def is_namespace(kind: type) -> bool:
    """Whether it is `types.SimpleNamespace` or `argparse.Namespace`, or derives from one."""
    parsed = getattr(sys.modules.get("argparse"), "Namespace", SimpleNamespace)
    return issubclass(kind, SimpleNamespace | parsed)


def is_mapping(kind: type) -> bool:
    """Whether it is a mapping that can be made again from a dict."""
    return issubclass(kind, Mapping) and not issubclass(kind, defaultdict)


def is_record(kind: type) -> bool:
    """Whether its attributes are all there is to it. What can be called counts as a function."""
    if any("__call__" in vars(base) for base in kind.__mro__):
        return False
    return hasattr(kind, "__dataclass_fields__") or is_namespace(kind)


def attributes(record: Any) -> dict[str, Any]:
    """A record's fields, and any other attributes that it has been given."""
    found = dict(getattr(record, "__dict__", ()))
    if hasattr(record, "__slots__"):
        names = getattr(record, "__dataclass_fields__", ())
        found |= {name: getattr(record, name) for name in names if hasattr(record, name)}
    return found


def with_attributes(kind: Any, items: Any) -> Any:
    """A record, made without running its `__init__` or `__post_init__` on traced values."""
    record = kind.__new__(kind)
    for name, value in items:
        object.__setattr__(record, name, value)
    return record

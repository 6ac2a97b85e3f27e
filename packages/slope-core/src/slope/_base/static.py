"""Cache keys for Python values that a trace treats as constants."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import Any

from slope._base.records import is_namespace
from slope._base.sizes import Size

_PLAIN = frozenset({int, bool, str, bytes, type(None)})


class Static:
    """Wraps a value so that it compares by type and bits, recursively: 1, 1.0 and True differ."""

    __slots__ = ("_hash", "key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = static_key(value)
        self._hash = hash(self.key)

    def __eq__(self, other: object) -> bool:
        return type(other) is Static and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        # The hash of a string or of a type differs from process to process.
        Static.__init__(self, state[1]["value"])

    def __repr__(self) -> str:
        return repr(self.value)


def static_key(value: Any) -> Hashable:
    """A snapshot of `value` that is equal only for values that no program could tell apart."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return kind, value
    if isinstance(value, tuple | list):
        return kind, tuple([static_key(item) for item in value])
    if isinstance(value, float | complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, dict):
        return kind, static_key(tuple(value.items()))
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(static_key, value))
    if isinstance(value, Size):
        return Size, value.terms
    if isinstance(value, slice):
        return kind, static_key((value.start, value.stop, value.step))
    if hasattr(kind, "__dataclass_fields__"):
        return kind, static_key([getattr(value, name) for name in kind.__dataclass_fields__])
    if kind.__hash__ is None and is_namespace(kind):
        return kind, static_key(vars(value))
    if hasattr(kind, "__slope_static__"):  # a tensor-like type that says what identifies it
        return kind, value.__slope_static__()
    if kind.__hash__ is None:
        raise TypeError(
            f"a {kind.__name__} cannot be static, because it is not hashable. If it holds numbers, "
            "make it a tensor with slope.tensor; otherwise use a hashable type."
        )
    if hasattr(kind, "tobytes"):  # a NumPy scalar, whose zeros and NaNs are those of a float
        return kind, value.tobytes()
    if hasattr(kind, "__array_priority__"):
        raise TypeError(
            "a tensor cannot be static. Pass it as an ordinary argument, or pass a Python number."
        )
    return kind, value

"""Which device a computation belongs to.

A buffer's `device` is a name, or None if it goes wherever it is used: an array or a list that was
passed as an operand, or a constant that an op made for itself. So does any 0-d value on the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from slope._base import hosts
from slope._base.values import CPU, PRIMITIVES, Buffer, Value
from slope.errors import DeviceError

CPU_OR_ANY = frozenset({CPU, None})
_device_of = attrgetter("device")


def none_elsewhere(values: Sequence[Any]) -> bool:
    """Whether the CPU will do for all of the values. It is quicker to ask than `common`."""
    try:
        return CPU_OR_ANY.issuperset(map(_device_of, values))
    except AttributeError:  # a TensorSpec has no device
        return all(getattr(x, "device", None) in CPU_OR_ANY for x in values)


def common(op: str, values: Sequence[Any], name: Callable[[int], str] | None = None) -> str | None:
    """The one device that the values are bound to, if any. `name` describes one by its position."""
    found, first = None, 0
    for position, value in enumerate(values):
        device: str | None = getattr(value, "device", None)  # a TensorSpec has none
        if device is None or device == found or (device == CPU and not value.shape):
            continue
        if found is not None:
            a, b = (name(i) if name else f"a {values[i].spec} tensor" for i in (first, position))
            raise DeviceError(
                f"{op}: {a} is on {found!r}, but {b} is on {device!r}. Move one of them, as in "
                f"x.to({device if found == CPU else found!r})."
            )
        found, first = device, position
    return found


def tagged(value: Value, device: str | None) -> Value:
    """A concrete value as one that belongs to `device`. A backend uploads it when it needs it."""
    if isinstance(value, Buffer):
        same = value.device == device
        return value if same else Buffer(value.shape, value.dtype, value.read(), device)
    if device is None or device == CPU:
        return value
    return Buffer((), value.dtype, hosts.get().to_array(value), device)


def following(value: Value, like: Any) -> Value:
    """`value`, on the device of `like` if it has none of its own."""
    device = getattr(like, "device", None) if value.device is None else None
    if device is None:
        return value
    if value.trace is None:
        return tagged(value, device)
    return value if device == CPU else PRIMITIVES["transfer"](value, device=device)

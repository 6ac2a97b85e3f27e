"""What the namespace says about itself."""

from __future__ import annotations

from typing import Any

from slope._backends import devices
from slope._base import dtypes
from slope._base.dtypes import DEFAULTS, DTYPES, DType
from slope._base.values import CPU
from slope.array_api._dtypes import Kind, isdtype

_STANDARD = [d for d in DTYPES.values() if d not in (dtypes.float16, dtypes.bfloat16)]


def _held(op: str, device: str | None) -> list[DType]:
    name = CPU if device is None else devices.canonical(op, device)
    return [d for d in _STANDARD if name == CPU or d in devices.describe(op, name)[1].dtypes]


class Info:
    """The result of `__array_namespace_info__`."""

    def capabilities(self) -> dict[str, Any]:
        """What works eagerly. Under `jit` and `vmap`, no shape may depend on the data."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def devices(self) -> list[str]:
        """The names of the devices that an array can be on."""
        return devices.devices()

    def default_device(self) -> str:
        """Where a new array is, unless a device is named."""
        return CPU

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        """The dtypes that Python's numbers make, and that of indices."""
        _held("default_dtypes", device)  # they are the same on every device that exists
        return {
            "real floating": DEFAULTS[float],
            "complex floating": DEFAULTS[complex],
            "integral": DEFAULTS[int],
            "indexing": dtypes.int64,
        }

    def dtypes(self, *, device: str | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """The standard's dtypes that a device holds, by name. `kind` is as in `isdtype`."""
        return {d.name: d for d in _held("dtypes", device) if kind is None or isdtype(d, kind)}


def __array_namespace_info__() -> Info:  # noqa: N807
    """The namespace's capabilities, devices and dtypes."""
    return Info()

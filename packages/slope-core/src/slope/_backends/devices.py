"""Discovery of devices, and the choice of a backend for one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from slope._backends import registry
from slope._backends.protocol import Backend, Device
from slope._base.values import CPU
from slope.errors import BackendError, DeviceError


class Found(NamedTuple):
    """The devices of one kind that one backend sees, or why it sees none."""

    backend: Backend
    kind: str
    devices: dict[str, Device]
    reason: str


@cache
def _probe(backend: Backend, kind: str) -> Found:
    try:
        seen = backend.devices(kind)
    except DeviceError as error:
        return Found(backend, kind, {}, str(error))
    names = {f"{kind}:{i}" if i else kind: device for i, device in enumerate(seen)}
    return Found(backend, kind, names, "" if seen else "the driver lists no device")


def _candidates() -> list[Backend]:
    found = []
    for name in (None, *registry.backends()):
        with suppress(BackendError):  # `python -m slope` explains a broken one
            found.append(registry.get_backend(name) if name else registry.named())
    return [backend for backend in dict.fromkeys(found) if backend is not None]


def survey(kind: str | None = None) -> Iterator[Found]:
    """What each backend sees of one kind of device or of all, the preferred backend first."""
    offers = [
        (name, -rank, backend)
        for backend in _candidates()
        for name, rank in backend.device_kinds.items()
        if kind in (None, name)
    ]
    return (_probe(backend, name) for name, _, backend in sorted(offers, key=lambda o: o[:2]))


def devices() -> list[str]:
    """The names of the devices that tensors can be put on, beginning with "cpu"."""
    return [CPU, *dict.fromkeys(name for found in survey() for name in found.devices)]


def canonical(op: str, device: object) -> str:
    """A device's name in one spelling: the first device of a kind has no number."""
    match = re.fullmatch(r"([a-z][a-z0-9_]*)(?::([0-9]+))?", str(device))
    if match is None or isinstance(device, int):
        raise DeviceError(
            f"{op}: {device!r} does not name a device. Pass one of {_listed()}, as a string."
        )
    return f"{match[1]}:{int(match[2])}" if match[2] and int(match[2]) else match[1]


def _listed() -> str:
    return ", ".join(map(repr, devices()))


def describe(op: str, name: str) -> tuple[Backend, Device]:
    """The preferred backend for a device other than the CPU, and what it says of the device."""
    reasons = []
    for found in survey(name.partition(":")[0]):
        if name in found.devices:
            return found.backend, found.devices[name]
        reasons.append(f"{found.backend.name}: {found.reason or f'it sees {len(found.devices)}'}")
    why = "; ".join(reasons) or "no installed backend has such a device"
    raise DeviceError(f"{op}: there is no device {name!r} ({why}). Use one of {_listed()}.")


@cache
def _bound(backend: Backend | None, name: str) -> Backend:
    kind, _, index = name.partition(":")
    if backend is None:
        backend = describe("jit", name)[0]
    elif kind not in backend.device_kinds or name not in _probe(backend, kind).devices:
        raise DeviceError(
            f"jit: the tensors are on {name!r}, where the {backend.name} backend cannot run. Move "
            f"them with .to('cpu'), or choose the {describe('jit', name)[0].name} backend."
        )
    return _on(backend, kind, int(index or 0))


@cache
def _on(backend: Backend, kind: str, index: int) -> Backend:
    return backend.on(kind, index)


def backend_for(device: str | None, choice: str | Backend | None) -> Backend:
    """The backend that compiles for a device. One that the user named never gives way."""
    if device is None or device == CPU:
        return registry.get_backend(choice)
    return _bound(registry.named() if choice is None else registry.get_backend(choice), device)

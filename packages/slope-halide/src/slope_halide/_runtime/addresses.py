"""Finds where arrays lie that another backend, an eager op or a file has made."""

from __future__ import annotations

import weakref
from itertools import compress, count, repeat
from operator import attrgetter, not_
from typing import Any

import numpy as np

from slope.backend import Buffer, Value, Values
from slope_numpy import PooledArray, as_array

_MANY = 12  # operands, for which `map` is quicker than a loop
_SMALL_BYTES = 1 << 16
_storage_of = attrgetter("storage")
# By the id of a dense storage, for as long as it lives. Asking NumPy takes microseconds.
_known: dict[int, int] = {}
_watchers: dict[int, weakref.ref[Any]] = {}


def _remember(storage: Any, address: int) -> None:
    key = id(storage)

    def forget(_: object, known: Any = _known, watchers: Any = _watchers) -> None:
        known.pop(key, None)  # globals may be gone at exit
        watchers.pop(key, None)

    _watchers[key] = weakref.ref(storage, forget)
    _known[key] = address


def _dense(value: Value) -> Any:
    """A row-major array of a value."""
    found = as_array(value)
    if found.flags.c_contiguous and found.flags.aligned:
        return found
    dense = np.array(found, order="C")
    if 0 not in found.strides or dense.nbytes <= _SMALL_BYTES:  # keep it, unless it is much larger
        value.storage = dense
    return dense


def _found(value: Value, held: list[Any]) -> int:
    held.append(array := _dense(value))
    address: int = array.ctypes.data
    if type(value) is Buffer and value.storage is array:
        _remember(array, address)
    return address


def addresses_of(args: Values, held: list[Any]) -> list[int]:
    """What must outlive the call is added to `held`."""
    addresses: list[int] = []
    if len(args) < _MANY:
        for value in args:
            held.append(storage := value.storage)
            known = storage.address if type(storage) is PooledArray else _known.get(id(storage))
            addresses.append(known or _found(value, held))
        return addresses
    storages = list(map(_storage_of, args))
    held += storages
    others = map(_known.get, map(id, storages), repeat(0))
    addresses += map(getattr, storages, repeat("pooled_address"), others)
    for i in compress(count(), map(not_, addresses)):
        addresses[i] = _found(args[i], held)
    return addresses

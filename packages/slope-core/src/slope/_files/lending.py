"""Memory that passes between Slope and another library without a copy."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from slope._base import hosts
from slope._base.dtypes import DType, uint8
from slope._base.values import Buffer, TensorSpec
from slope._operands.conversion import wrap
from slope._tensor.tensor import Tensor
from slope.errors import TracedValueError

_storage_of = attrgetter("storage")


def _holders(value: Any) -> int:
    return sys.getrefcount(_storage_of(value))


_SOLE_HOLDER = _holders(Buffer((), uint8, object()))


def borrow(address: int, shape: Sequence[int], dtype: DType) -> Tensor:
    """A tensor on the row-major array at an address, which must stay there while it is in use.

    Slope never writes to that memory, but takes a tensor's value never to change. So once the
    memory has been written to, borrow it again, or take an `alias` of a tensor that was not used.
    """
    return wrap(hosts.get().borrow(address, TensorSpec(tuple(shape), dtype)))


def surrender(tensor: Tensor) -> Any:
    """A row-major NumPy array of a tensor, which is the caller's to change.

    It is the tensor's own memory unless something else uses that. The tensor is gone afterwards,
    as if it had been donated.
    """
    value = tensor._value
    if value.trace is not None:
        raise TracedValueError("surrender: a traced tensor has no memory. Return it first.")
    array = hosts.get().writable(value, _holders(value) == _SOLE_HOLDER)
    if type(value) is Buffer:
        value.storage = None
    return array

"""`from_dlpack`. The other direction is `Tensor.__dlpack__`."""

from __future__ import annotations

from typing import Any

from slope._base import hosts
from slope._operands.conversion import wrap
from slope._primitives.transfer import moved
from slope._tensor.tensor import Tensor


def from_dlpack(source: Any, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor with the contents of another library's array or tensor.

    It is a copy, since that library could change its own and a tensor's value never changes.
    """
    if isinstance(source, Tensor):
        result = source.clone().to(device=device)
        if copy is False and result.device != source.device:
            raise BufferError("from_dlpack: moving a tensor copies it. Leave out copy=False.")
        return result
    if not (hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__")):
        raise TypeError(
            f"from_dlpack: a {type(source).__name__} has no __dlpack__ method. Pass the array or "
            "tensor itself, not a capsule; for lists, use slope.tensor."
        )
    if copy is False:
        raise BufferError("from_dlpack: Slope cannot share mutable memory. Leave out copy=False.")
    return wrap(moved("from_dlpack", hosts.get().from_dlpack(source), device))

"""A tensor as a module's parameter. The module knows what is frozen, so the tensor asks it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from slope._operands.origins import Mark
from slope._tensor import updating
from slope.errors import DTypeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

# Modules in whose fields something was put. Some may be gone, or may have let it go since.
Owners: TypeAlias = tuple[weakref.ref[Any], ...] | None


def adopt(item: Any, owner: tuple[weakref.ref[Any]]) -> None:
    """Note that a tensor or a module stands in a field of a module."""
    others = [
        ref
        for ref in getattr(item, "_held_by", None) or ()
        if ref is not owner[0] and ref() is not None
    ]
    object.__setattr__(item, "_held_by", (*others, *owner))


def places(item: Any) -> Iterator[tuple[Any, str, str]]:
    """Each module that has a tensor or a module, with the field, and the dotted name in it."""
    for ref in item._held_by or ():
        if (module := ref()) is not None:
            yield from ((module, field, name) for field, name in module._places_of(item))


def _fields(tensor: Tensor) -> list[tuple[Any, str]]:
    return [(module, field) for module, field, _ in places(tensor) if field not in module._buffers]


def is_parameter(tensor: Tensor) -> bool:
    """Whether it is one of a module, or was made to be."""
    marked = tensor._origin is Mark.PARAMETER or tensor._origin is Mark.FROZEN
    return marked or bool(_fields(tensor))


def is_trained(tensor: Tensor) -> bool:
    """Whether it is a parameter of floats that is frozen nowhere."""
    if not tensor.dtype.is_inexact or tensor._origin is Mark.FROZEN or not is_parameter(tensor):
        return False
    return not any(field in module._frozen for module, field in _fields(tensor))


def set_trained(tensor: Tensor, trained: bool) -> None:
    """Freeze or unfreeze it in its modules, or mark it for the field that it will be put in."""
    if trained and not tensor.dtype.is_inexact:
        raise DTypeError(f"requires_grad: only floats have gradients, and this is {tensor.dtype}.")
    if trained == tensor.requires_grad:
        return
    if not trained or _fields(tensor):  # a running derivative has chosen what it follows
        updating.require_own(tensor)
    for module, field in _fields(tensor):
        module._freeze_field(field, tensor, not trained)
    if not _fields(tensor):
        tensor._origin = Mark.PARAMETER if trained else Mark.FROZEN

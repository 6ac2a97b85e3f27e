"""What a handle remembers of where it came from.

PyTorch's tensors share memory and carry flags, and Slope's do not. These notes are how Slope knows
when that would show. They last no longer than the handle, so none crosses a transform.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from slope._base.values import Value
from slope._operands import handles

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


class Mark(enum.Enum):
    """A flag that PyTorch would keep on the tensor."""

    PARAMETER = enum.auto()
    FROZEN = enum.auto()  # a parameter, which will freeze the field that it is assigned to
    UNUSED = enum.auto()  # the gradient of what the loss does not depend on, which would be None


class View(NamedTuple):
    """In PyTorch, it would share memory with `base`."""

    base: weakref.ref[Tensor]
    whole: bool  # it has every element of the base
    dense: bool  # PyTorch could reshape it without a copy


class Data(NamedTuple):
    """It is `owner.data`. An update reaches the owner, for as long as that has the value `seen`."""

    owner: Tensor
    seen: Value


class Extreme(NamedTuple):
    """It is a `max` or a `min` over a dim, for which PyTorch gives a pair."""

    op: str
    values: Callable[[], Tensor]
    indices: Callable[[], Tensor]


Origin: TypeAlias = Mark | View | Data | Extreme | None
_tuple = tuple.__new__  # makes a named tuple in half the time that its class takes


def viewing(
    source: Any, out: Tensor, how: Literal["same", "reshaped", "reordered", "part"]
) -> Tensor:
    """`out`, noted as what PyTorch would make a view of `source`."""
    if type(source) is not handles.Tensor:
        return out
    base, whole, dense, origin = source, True, True, source._origin
    if type(origin) is View:
        dense = origin.dense
        if (older := origin.base()) is not None:
            base, whole = older, origin.whole
    elif type(origin) is Data:
        base = origin.owner
    if how == "reshaped" and not dense:
        return out
    if how == "part":
        inner, outer = out._value.shape[1:], source._value.shape
        whole, dense = False, dense and inner == outer[len(outer) - len(inner) :]
    out._origin = _tuple(View, (weakref.ref(base), whole, dense and how != "reordered"))
    if not is_viewed(base, wholly=whole):
        base._view = weakref.ref(out)
    return out


def base_of(tensor: Tensor) -> Tensor | None:
    """The tensor that it would be a view of, if the program still has that."""
    return tensor._origin.base() if type(tensor._origin) is View else None


def is_viewed(tensor: Tensor, wholly: bool) -> bool:
    """Whether the program still has what would be a view of it, or of all of it."""
    origin = getattr(tensor._view and tensor._view(), "_origin", None)
    return type(origin) is View and (origin.whole or not wholly)

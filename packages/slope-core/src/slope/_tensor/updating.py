"""Pointing a handle at a new value, and what is said where PyTorch would do otherwise."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slope._base import porting
from slope._base.dispatch import state
from slope._base.dtypes import RANK
from slope._base.values import Value
from slope._operands import handles
from slope._operands.conversion import grad_is_off
from slope._operands.handles import ARGUMENT, INDEXED
from slope._operands.origins import Data, Extreme, Mark, base_of, is_viewed
from slope._primitives.markers import with_derivative_of
from slope.errors import MutationError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def require_own(tensor: Tensor) -> None:
    """Raise unless whoever owns the tensor would see an update."""
    if tensor._born == INDEXED:
        raise MutationError(
            "cannot assign into the result of indexing, or change it in place: it is not a view, "
            "so the tensor it came from would not change. Write x[i, j] = v instead of "
            "x[i][j] = v, and x[i] = 0 instead of x[i].zero_(); or assign into a .clone()."
        )
    if tensor._born == ARGUMENT or (state.traces and tensor._born < state.traces[-1].level):
        raise MutationError(
            "cannot assign into a tensor that a transform received or closed over, or change it "
            "in place: its owner would not see the change. Use y = x.at[index].set(v) and return "
            "y, assign into a .clone(), or for a buffer, assign a new tensor to the module's field."
        )


def update(tensor: Tensor, value: Value, unseen: bool = False) -> None:
    """Give a handle a new value in place. With `unseen`, derivatives do not notice."""
    origin = tensor._origin
    if type(origin) is Data and origin.owner._value is origin.seen:
        require_own(origin.owner)
        update(origin.owner, value, unseen=True)
        tensor._origin = Data(origin.owner, origin.owner._value)
    elif base_of(tensor) is not None:
        porting.warn(
            "this changes a tensor that in PyTorch would be a view of another, which is still in "
            "use and here stays as it was. Change that one, as in x[i] = v, or if it should not "
            "change, work on a .clone()."
        )
    if is_viewed(tensor, wholly=True):
        warn_of_view()
    replace(tensor, value, unseen)


def warn_of_view() -> None:
    """Say that a change does not reach what would be a view."""
    porting.warn(
        "this changes a tensor of which another, still in use, would be a view in PyTorch. "
        "Here that one stays as it was. Make it again after the change, or if it should not "
        "change, make it from a .clone()."
    )


def replace(tensor: Tensor, value: Value, unseen: bool) -> None:
    """`update`, of a kind that in PyTorch too leaves other tensors alone."""
    if type(tensor._origin) is Extreme or tensor._origin is Mark.UNUSED:
        tensor._origin = None
    old = tensor._value
    hidden = (unseen or grad_is_off()) and old.trace is not None and old.spec == value.spec
    tensor._value = with_derivative_of(value, old) if hidden and old.dtype.is_inexact else value


def _holders(operand: object) -> int:
    return sys.getrefcount(operand)


def _with_one_name() -> int:
    """What `_holders` gives inside `x += y`, if one variable or field has `x`."""

    class Probe:
        def __iadd__(self, other: object) -> Any:
            return _holders(self)

    field: Any = [Probe()]
    field[0] += 0
    return int(field[0])


_ONE_NAME = _with_one_name()


def augmented(op: Callable[[Any, Any], Any], symbol: str) -> Callable[[Tensor, Any], Any]:
    """The method for `x += y` or the like, which means `x = x + y`.

    Only the count of references shows whether anything else would see PyTorch's update.
    """

    def method(self: Tensor, other: Any) -> Any:
        names = _holders(self) - (other is self) - _ONE_NAME + 1
        out = op(self, other)
        if type(self) is not handles.Tensor or type(out) is not handles.Tensor:
            return out
        viewed = is_viewed(self, wholly=True)
        shared = base_of(self) is not None or type(self._origin) is Data
        if names > 1 or viewed or (names == 1 and shared):
            porting.warn_of_op(
                f"`x {symbol}= y` makes a new tensor, so what else holds or views the old one, "
                "such as a module, a list or the caller, does not see the change as it would in "
                f"PyTorch. Write x[...] = x {symbol} y if it should, and x = x {symbol} y if not."
            )
        elif out.dtype is not self.dtype and RANK[out.dtype.kind] == RANK[self.dtype.kind]:
            porting.warn_of_op(
                f"`x {symbol}= y` makes a new tensor, which is {out.dtype}, where PyTorch would "
                f"keep {self.dtype}. Cast y first, or write x = x {symbol} y."
            )
        return out

    return method

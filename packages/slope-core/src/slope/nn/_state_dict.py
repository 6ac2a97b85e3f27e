"""Naming the tensors of a pytree, and checking a state dict against what it is to replace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from slope._base.dispatch import state
from slope._base.dtypes import DType
from slope._base.values import Value
from slope._files.dlpack import from_dlpack
from slope._operands.conversion import value_of
from slope._operands.handles import INDEXED
from slope._primitives.markers import copy
from slope._primitives.transfer import moved
from slope._tensor.tensor import Tensor
from slope._tensor.updating import update
from slope.errors import MutationError, StateDictError

_MOST_LISTED = 12


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def repoint(
    op: str, tensor: Tensor, value: Value, device: Any = None, in_place: bool = False
) -> None:
    """Give a handle a new value, for every module that shares it. By default its device stays.

    `in_place` is for a tensor of the user's choice, which may be what PyTorch makes a view.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: needs a Tensor to change, but got {type(tensor).__name__}.")
    if state.traces and tensor._born < state.traces[-1].level and tensor._born != INDEXED:
        raise MutationError(
            f"{op} changes tensors in place, which cannot be done inside {state.traces[-1].name} "
            "to ones that it received or closed over. Do it outside. A changed copy from "
            "slope.tree_map works too, but updates of its buffers do not reach the original."
        )
    value = moved(op, value, device or tensor._value.device)
    if in_place:
        update(tensor, value)
    else:
        tensor._value = value


def converted(entry: Any, dtype: DType | None) -> Value:
    """An entry of a state dict as a value of `dtype`, sharing its memory if it can."""
    if hasattr(entry, "read"):  # `slope.load` passes entries that are still on disk
        entry = entry.read()
    elif hasattr(entry, "__dlpack__"):  # PyTorch's bfloat16 cannot pass through NumPy
        entry = from_dlpack(entry)
    return copy(value_of("load_state_dict", entry, dtype))


def require_mapping(owner: object, given: Any) -> None:
    """Raise unless it can be a state dict."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{type(owner).__name__}.load_state_dict: expected a dict of tensors, but got "
            f"{type(given).__name__}. To read a file, use slope.load(path)."
        )


def compare(
    owner: object,
    wanted: Mapping[str, Any],
    given: Any,
    strict: bool,
    ties: Sequence[list[str]] = (),
) -> IncompatibleKeys:
    """Raise an error that lists every mismatch. Of the keys in a tie, one is enough."""
    what = f"{type(owner).__name__}.load_state_dict"
    covered = {key for keys in ties if any(key in given for key in keys) for key in keys}
    missing = [key for key in wanted if key not in given and key not in covered]
    unexpected = [key for key in given if key not in wanted]
    shapes = {key: getattr(given[key], "shape", None) for key in wanted if key in given}
    misshapen = [
        f"{key} is {f'a {type(given[key]).__name__}' if shape is None else tuple(shape)}, not "
        f"{tuple(wanted[key].shape)}"
        for key, shape in shapes.items()
        if shape is None or tuple(shape) != tuple(wanted[key].shape)
    ]
    faults = {"missing": missing, "unexpected": unexpected} if strict else {}
    if lines := [_listed(*pair) for pair in {**faults, "mis-shaped": misshapen}.items() if pair[1]]:
        hint = "Fix the shapes" if misshapen else "Rename the keys, or pass strict=False"
        if any(f"{key}.codes" in given for key in missing):
            hint = "These weights are quantized, so call nn.quantize on the model first"
        raise StateDictError(
            f"{what} changed nothing, because of these keys:\n{''.join(lines)}{hint}."
        )
    return IncompatibleKeys(missing, unexpected)


def _listed(kind: str, keys: list[Any]) -> str:
    more = f" and {len(keys) - _MOST_LISTED} more" if len(keys) > _MOST_LISTED else ""
    return f"  {kind}: {'; '.join(map(str, keys[:_MOST_LISTED]))}{more}\n"

"""The C routines that a plan calls in the place of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slope.backend import Literal, Params, Primitive, Routine
from slope_numpy import as_array


def bits_of(x: Literal) -> int:
    """A number as it is stored."""
    return int.from_bytes(as_array(x).tobytes(), "little")


def has_routine(primitive: Primitive) -> bool:
    """Whether a routine may compute it."""
    return primitive.traits.routine is not None


def routine_for(primitive: Primitive, args: Sequence[Any], params: Params) -> Routine | None:
    """The routine for one application, if there is one."""
    find = primitive.traits.routine
    return find(*args, **params) if find else None

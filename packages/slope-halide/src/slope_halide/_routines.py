"""The C routines that a plan calls in the place of kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from slope import primitives as p
from slope.backend import Atom, Literal, Params, Primitive, Routine, Value
from slope_numpy import as_array


def bits_of(x: Literal) -> int:
    """A number as it is stored."""
    return int.from_bytes(as_array(x).tobytes(), "little")


def _argsort(x: Atom | Value, *, count: int, descending: bool) -> Routine:
    """It has no address, since in this process NumPy's sort is the quicker."""
    (*rows, length), dtype = x.shape, x.dtype
    infinity = bits_of(Literal(math.inf, dtype)) if dtype.kind == "f" else 0
    settings = (
        math.prod(rows),
        length,
        count,
        dtype.itemsize,
        int(dtype.kind == "i"),
        int(descending),
        infinity,
    )
    source = (Path(__file__).parent / "_export" / "native" / "sort.c").read_text(encoding="ascii")
    return Routine("argsort", settings, source=source)


_OWN: dict[Primitive, Callable[..., Routine]] = {p.argsort: _argsort}


def has_routine(primitive: Primitive) -> bool:
    """Whether a routine may compute it."""
    return primitive in _OWN or primitive.traits.routine is not None


def routine_for(primitive: Primitive, args: Sequence[Any], params: Params) -> Routine | None:
    """The routine for one application, if there is one."""
    find = _OWN.get(primitive) or primitive.traits.routine
    return find(*args, **params) if find else None

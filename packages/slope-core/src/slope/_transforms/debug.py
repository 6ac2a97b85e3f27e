"""`debug_nans`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from slope._base import hosts
from slope._base.dispatch import Primitive, Values, current_source, watched_by
from slope._base.values import Value
from slope.errors import NaNError


def _has_nan(value: Value) -> bool:
    if value.dtype.kind not in "fc":
        return False
    array = hosts.get().to_array(value)
    return bool((array != array).any())


def _watch(primitive: Primitive, args: Values, out: Value) -> None:
    if _has_nan(out) and not any(map(_has_nan, args)):
        operands = ", ".join(str(x.spec) for x in args)
        raise NaNError(
            f"{primitive}({operands}) made the first NaN, in {current_source()}. Keep its operands "
            "within its domain; to mask elements, apply slope.where before the op as well as after."
        )


@contextmanager
def debug_nans(enabled: bool = True) -> Iterator[None]:
    """In a `with` block, raise NaNError at the first op that makes a NaN from operands with none.

    The error names the op and your line, in the forward or the backward pass. Jitted functions
    run op by op meanwhile, so this is slow.
    """
    with watched_by(_watch if enabled else None):
        yield

"""`autocast`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from slope._base import dtypes
from slope._base.dispatch import state
from slope._operands.autocasting import casting_to
from slope.errors import DTypeError


class _Entered(threading.local):
    """What was in force before each of this thread's blocks."""

    before: tuple[dtypes.DType | None, ...] = ()


_entered = _Entered()


class autocast:  # noqa: N801
    """A block, or a decorator, in which products and convolutions take and give `dtype`.

    That is bfloat16 by default, and float16 for "cuda". They add in float32, and losses are
    computed in it. Weights and their gradients keep their dtypes, and float64 is left alone.
    It holds for tensors on every device. `cache_enabled` makes no difference.
    """

    def __init__(
        self,
        device_type: str = "cpu",
        dtype: Any = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if device_type not in ("cpu", "cuda", "vulkan", "metal"):
            raise ValueError(
                f"autocast: {device_type!r} is no kind of device. Write "
                'autocast("cpu", dtype=slope.bfloat16).'
            )
        default = dtypes.float16 if device_type == "cuda" else state.autocast or dtypes.bfloat16
        chosen = default if dtype is None else dtypes.as_dtype(dtype)
        if enabled and chosen not in (dtypes.bfloat16, dtypes.float16):
            raise DTypeError(
                f"autocast: dtype is {chosen}, but must be bfloat16 or float16. To switch it off, "
                "pass enabled=False."
            )
        self._dtype = chosen if enabled else None

    def __enter__(self) -> None:
        _entered.before += (state.autocast,)
        state.autocast = self._dtype

    def __exit__(self, *exception: object) -> None:
        state.autocast, _entered.before = _entered.before[-1], _entered.before[:-1]

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn`, run in such a block."""

        @functools.wraps(fn)
        def function(*args: Any, **kwargs: Any) -> Any:
            with casting_to(self._dtype):
                return fn(*args, **kwargs)

        return function


def is_autocast_enabled(device_type: str = "cpu") -> bool:
    """Whether this thread is in an `autocast` block that is enabled."""
    return state.autocast is not None

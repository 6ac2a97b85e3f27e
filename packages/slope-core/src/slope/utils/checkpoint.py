"""PyTorch's spelling of `slope.checkpoint`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from slope._transforms.control import checkpoint as _checkpointed

__all__ = ["checkpoint"]


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """`function(*args, **kwargs)`, whose steps the backward pass computes again."""
    return _checkpointed(function)(*args, **kwargs)

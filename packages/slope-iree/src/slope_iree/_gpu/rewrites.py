"""What IREE compiles for a CPU, but not, or not correctly, for a GPU."""

from __future__ import annotations

from typing import Any

from slope.backend import Params, Primitive, Values
from slope_iree import _rewrites
from slope_iree._targets import Target


def rewrite(primitive: Primitive, args: Values, params: Params, target: Target) -> Any:
    """The replacement for one application, or None."""
    return _rewrites.rewrite(primitive, args, params, cpu=False)

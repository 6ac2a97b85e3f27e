"""The `inplace` argument of activations and dropout, which changes nothing in place."""

from __future__ import annotations

from slope._base import porting


def require_use(op: str, inplace: bool) -> None:
    """Warn if the user's line counts on the update, since it drops the result."""
    if inplace and porting.result_is_dropped():
        porting.warn(
            f"{op}: inplace=True leaves the input as it was, and this line drops the result. "
            "Assign it, as in x = layer(x)."
        )

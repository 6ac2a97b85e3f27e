"""The setting that compiled backends share for their worker threads."""

from __future__ import annotations

import os

from slope.errors import BackendError

MOST_THREADS = 256


def chosen_threads() -> int | None:
    """The number in `SLOPE_NUM_THREADS`, or None if it is not set."""
    chosen = os.environ.get("SLOPE_NUM_THREADS")
    if not chosen:
        return None
    if not (chosen.isascii() and chosen.isdigit() and 1 <= int(chosen) <= MOST_THREADS):
        raise BackendError(
            f"SLOPE_NUM_THREADS is {chosen!r}. Set it to a whole number from 1 to {MOST_THREADS}, "
            "or unset it to use every core."
        )
    return int(chosen)

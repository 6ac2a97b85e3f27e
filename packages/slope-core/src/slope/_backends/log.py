"""The messages that `SLOPE_LOG` switches on."""

import os
import sys

_TOPICS = ("jit", "compile")


def enabled(topic: str) -> bool:
    """Whether `SLOPE_LOG`, a comma-separated list, names the topic."""
    chosen = {name.strip() for name in os.environ.get("SLOPE_LOG", "").split(",")} - {""}
    if unknown := chosen.difference(_TOPICS):
        raise ValueError(f"SLOPE_LOG: {min(unknown)!r} is not a topic. Use {' or '.join(_TOPICS)}.")
    return topic in chosen


def write(message: str) -> None:
    """Print to standard error."""
    print(f"slope: {message}", file=sys.stderr)

"""Which line of the user's code an op came from."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# Slope's other packages are installed as slope_<name>, and their frames are not the user's either.
_SIBLING = "slope_"


class Source(NamedTuple):
    """A line of the user's code, and whether the op belongs to that line's backward pass."""

    file: str
    line: int
    backward: bool = False

    def __str__(self) -> str:
        return f"{'the backward pass of ' if self.backward else ''}{self.file}:{self.line}"


def user_line() -> Source | None:
    """The innermost frame on the stack that is not Slope's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_PACKAGE + os.sep) and not (
            frame.f_globals.get("__package__") or ""
        ).startswith(_SIBLING):
            return Source(file, frame.f_lineno)
        frame = frame.f_back
    return None

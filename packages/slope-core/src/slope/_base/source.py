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


def _is_slopes(frame: FrameType) -> bool:
    if frame.f_code.co_filename.startswith(_PACKAGE + os.sep):
        return True
    package: str = frame.f_globals.get("__package__") or ""
    return package.startswith(_SIBLING)


def boundary() -> tuple[FrameType | None, FrameType]:
    """The innermost frame on the stack that is not Slope's, and the frame that it called."""
    called = sys._getframe(1)
    frame = called.f_back
    while frame is not None and _is_slopes(frame):
        called, frame = frame, frame.f_back
    return frame, called


def user_line() -> Source | None:
    """The innermost frame on the stack that is not Slope's."""
    frame, _ = boundary()
    return frame and Source(frame.f_code.co_filename, frame.f_lineno)

"""Shows on a terminal that a long compile is going on."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_PATIENCE, _INTERVAL = 3.0, 0.25  # seconds


class _Line:
    """One line of standard error, which a thread of its own keeps up to date and then clears."""

    def __init__(self, backend: str) -> None:
        self.detail, self.finished = "", threading.Event()
        self._backend, self._stream, self._start = backend, sys.stderr, time.monotonic()

    def show(self) -> None:
        width = 0
        with suppress(OSError, ValueError):  # the terminal may have gone
            while not self.finished.wait(_INTERVAL if width else _PATIENCE):
                seconds = time.monotonic() - self._start
                text = f"slope: compiling with {self._backend}{self.detail}, {seconds:.0f} s"
                width = max(width, len(text))
                print(f"\r{text:{width}}", end="", file=self._stream, flush=True)
            if width:
                print(f"\r{'':{width}}\r", end="", file=self._stream, flush=True)


_current: ContextVar[_Line | None] = ContextVar("slope_progress", default=None)


def _on_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # there may be no stream, or a closed one
        return sys.stderr.isatty()
    return False


@contextmanager
def shown(backend: str) -> Iterator[None]:
    """Put this around a compile."""
    if _current.get() or not _on_terminal():
        yield
        return
    line = _Line(backend)
    thread = threading.Thread(target=line.show, name="slope-progress", daemon=True)
    thread.start()
    token = _current.set(line)
    try:
        yield
    finally:
        _current.reset(token)
        line.finished.set()
        thread.join()


def report_progress(done: int, total: int) -> None:
    """Say how many kernels are compiled. A terminal shows it if the compile takes long."""
    if line := _current.get():
        line.detail = f", {done} of {total} kernels"

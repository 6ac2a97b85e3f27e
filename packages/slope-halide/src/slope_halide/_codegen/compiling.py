"""Has kernels compiled in processes of their own.

Halide and LLVM end the process that they are in when they fail in some ways, as on a full disk, and
cannot be interrupted. There that is only an exception here.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import selectors
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from multiprocessing import spawn
from pathlib import Path
from typing import NamedTuple

from slope.backend import report_progress
from slope.errors import BackendError
from slope_halide._machine import host

_DONE = "the kernel is compiled"
_START = f"""\
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from slope_halide._codegen.compiler import serve
serve({_DONE!r})"""


_MOST_COMPILERS, _MOST_IDLE = 16, 2  # each takes over 100 MB
_PRODUCT = 3000  # characters of other source that take as long as a product


class Job(NamedTuple):
    """A kernel to compile, as the function `name` and its wrapper `name_argv`."""

    source: str
    name: str
    target: str


class _Compiler:
    """A process that compiles one kernel at a time, and ends when its input is closed."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [spawn.get_executable(), "-P", "-c", _START, json.dumps(list(map(str, sys.path)))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C at a terminal is for the user's process
        )

    def is_alive(self) -> bool:
        """False in a forked child too, which cannot wait for its parent's processes."""
        return self._process.poll() is None

    def fileno(self) -> int:
        """For a selector, which waits for its replies."""
        assert self._process.stdout is not None
        return self._process.stdout.fileno()

    def begin(self, path: Path, job: Job) -> None:
        """Ask it to write a kernel's object file."""
        requests, self._said, self._source = self._process.stdin, b"", job.source
        assert requests is not None
        with contextlib.suppress(BrokenPipeError):  # what it printed says why it has ended
            requests.write(f"{json.dumps([str(path), *job, host().threads])}\n".encode())
            requests.flush()

    def is_done(self) -> bool:
        """Read what it has said. Call this only when there is something to read."""
        if not (more := os.read(self.fileno(), 1 << 16)):
            raise _failure(self._said.decode(errors="replace"), self._process.wait(), self._source)
        self._said += more
        return self._said.endswith(f"\n{_DONE}\n".encode())

    def end(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)


def _failure(said: str, status: int, source: str) -> BackendError:
    if "IO failure" in said:
        return BackendError(
            f"halide: a kernel's object file could not be written ({said.splitlines()[-1]}). Make "
            "room in the temporary folder, set TMPDIR to another, or raise the limit on file sizes."
        )
    return BackendError(
        f"halide: a kernel failed to compile, with exit status {status}. Use another backend, and "
        f"report this.\n{said}\n{source}"
    )


_idle: list[_Compiler] = []


def _take() -> _Compiler:
    while True:
        try:
            compiler = _idle.pop()
        except IndexError:
            return _Compiler()
        if compiler.is_alive():
            return compiler
        compiler.end()


def compile_kernels(jobs: Sequence[Job], keep: Callable[[Job, bytes], None]) -> None:
    """Give `keep` each job's object file as it comes. There is a compiler for each core."""
    # A long source mostly takes long, and should not be what the others wait for.
    waiting = sorted(jobs, key=lambda job: len(job.source) + _PRODUCT * ("Product(" in job.source))
    compilers = list[_Compiler]()
    with (
        tempfile.TemporaryDirectory(prefix="slope-") as folder,
        selectors.DefaultSelector() as busy,
    ):

        def start(compiler: _Compiler) -> None:
            job, path = waiting.pop(), Path(folder, f"{len(waiting)}.o")
            compiler.begin(path, job)
            busy.register(compiler, selectors.EVENT_READ, (compiler, job, path))

        try:
            for _ in range(min(len(jobs), host().threads, _MOST_COMPILERS)):
                compilers.append(_take())
            for compiler in compilers:
                start(compiler)
            for done in range(len(jobs)):
                report_progress(done, len(jobs))
                ready = (key.data for _ in itertools.count() for key, _ in busy.select())
                compiler, job, path = next(each for each in ready if each[0].is_done())
                busy.unregister(compiler)
                if waiting:
                    start(compiler)
                keep(job, path.read_bytes())
        except BaseException:
            for compiler in compilers:
                compiler.end()
            raise
    _idle.extend(compilers)
    while len(_idle) > _MOST_IDLE:
        with contextlib.suppress(IndexError):  # another thread has taken it
            _idle.pop(0).end()


def _end_all() -> None:
    """In a forked child, this only closes its copies of the pipes."""
    while _idle:
        _idle.pop().end()


atexit.register(_end_all)
os.register_at_fork(after_in_child=_end_all)

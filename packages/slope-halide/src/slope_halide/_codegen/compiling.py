"""Has kernels compiled in a process of their own.

Halide and LLVM end the process that they are in when they fail in some ways, as on a full disk, and
cannot be interrupted. There that is only an exception here.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from multiprocessing import spawn
from pathlib import Path

from slope.errors import BackendError
from slope_halide._machine import host

_DONE = "the kernel is compiled"
_START = f"""\
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from slope_halide._codegen.compiler import serve
serve({_DONE!r})"""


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

    def compile(self, path: Path, source: str, name: str, target: str) -> None:
        requests, replies, said = self._process.stdin, self._process.stdout, []
        assert requests is not None and replies is not None
        with contextlib.suppress(BrokenPipeError):  # what it printed says why it has ended
            request = json.dumps([str(path), source, name, target, host().threads])
            requests.write(f"{request}\n".encode())
            requests.flush()
        for line in replies:
            if line.strip() == _DONE.encode():
                return
            said.append(line)
        raise _failure(b"".join(said).decode(errors="replace"), self._process.wait(), source)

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


def compile_kernel(source: str, name: str, target: str) -> bytes:
    """The object file that defines the function `name` and its wrapper `name_argv`."""
    compiler = _take()
    try:
        with tempfile.TemporaryDirectory(prefix="slope-") as folder:
            compiler.compile(path := Path(folder, "kernel.o"), source, name, target)
            code = path.read_bytes()
    except BaseException:
        compiler.end()
        raise
    _idle.append(compiler)
    return code


def _end_all() -> None:
    """In a forked child, this only closes its copies of the pipes."""
    while _idle:
        _idle.pop().end()


atexit.register(_end_all)
os.register_at_fork(after_in_child=_end_all)

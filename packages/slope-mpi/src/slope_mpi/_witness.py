"""A small process beside a rank, which reports the two endings that the rank itself cannot.

A rank that fails before it starts MPI leaves the others waiting in `MPI_Init`, where no Python
thread runs. And when a rank exits without cleaning up, `mpiexec` may kill the rest in silence.
This file is also the process's program, so it imports only the standard library.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading

_JOINED, _DONE = b"j", b"d"


class Witness:
    """A rank's handle on its witness, which ends the rank unless it joins within `seconds`."""

    def __init__(self, seconds: int) -> None:
        command = [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(seconds)]
        # In a session of its own, it outlives the killing of the rank's process group.
        self._process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True)

    def joined(self) -> None:
        """Stop the clock. From now on the witness speaks if this process vanishes."""
        assert self._process.stdin
        self._process.stdin.write(_JOINED)

    def dismiss(self) -> None:
        """End the witness quietly."""
        if self._process.returncode is None:
            self._process.communicate(_DONE)


def _attend(pid: int, seconds: int) -> None:
    def give_up() -> None:
        print(
            f"slope_mpi: not every rank has joined the job after {seconds} s, so it ends. If no "
            "rank has failed, import slope_mpi earlier, or raise SLOPE_MPI_TIMEOUT.",
            file=sys.stderr,
            flush=True,
        )
        os.kill(pid, signal.SIGKILL if os.name == "posix" else signal.SIGTERM)

    (clock := threading.Timer(seconds, give_up)).start()
    word = os.read(0, 1)
    clock.cancel()
    if word == _JOINED and not os.read(0, 1):
        print("slope_mpi: the job was cut short, since a rank died or was killed.", file=sys.stderr)


if __name__ == "__main__":
    _attend(*map(int, sys.argv[1:]))

"""The job's ranks, and what keeps them from waiting for each other for ever.

Every collective starts with a roll call: a fixed-size message that says what the rank is about to
do. A rank answers one more as it exits. So ranks that disagree, or wait for one that has left, all
find out in the same call, before any data moves.
"""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import os
import stat
import struct
import sys
import time
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from slope.errors import SlopeError
from slope_mpi import _cores, _launchers
from slope_mpi._witness import Witness

_ANSWER = struct.Struct("<16sd")  # the digest of a call, and the rank's weight
_LEAVING = bytes(16)


class RankError(SlopeError, RuntimeError):
    """The ranks disagree about a collective call, one of them has left, or the job cannot start."""


def _where_they_differ(*texts: str) -> list[str]:
    """The texts, cut down to their first difference: a model's structure fills pages."""
    first = next(i for i, letters in enumerate(zip_longest(*texts)) if len(set(letters)) > 1)
    start = max(first - 80, 0)
    stop = start + 160
    return ["..." * bool(start) + text[start:stop] + "..." * bool(text[stop:]) for text in texts]


class World:
    """The ranks of the job. `comm` is None in a world of one, which does not use MPI."""

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = comm.rank if comm else 0
        self.size: int = comm.size if comm else 1
        self._gone: list[int] = []

    def _roll_call(self, digest: bytes, weight: float) -> list[tuple[bytes, float]]:
        received = bytearray(_ANSWER.size * self.size)
        self.comm.Allgather(_ANSWER.pack(digest, weight), received)
        answers = list(_ANSWER.iter_unpack(received))
        self._gone = [rank for rank, (digest, _) in enumerate(answers) if digest == _LEAVING]
        return answers

    def agree(self, name: str, facts: Sequence[str] = (), weight: float = 1.0) -> list[float]:
        """Each rank's weight, once all are in the call `name` with the same facts."""
        if not self.comm:
            return [weight]
        mine = [f"a call of {name}", *facts]
        digest = hashlib.blake2b(ascii(mine).encode(), digest_size=16).digest()
        answers = [] if self._gone else self._roll_call(digest, weight)
        if self._gone:
            raise RankError(
                f"{name}: rank {self._gone[0]} has exited, so rank {self.rank} would wait for "
                "ever. Every rank must make the same collective calls."
            )
        if any(other != digest for other, _ in answers):
            rows = zip_longest(*self.comm.allgather(mine), fillvalue="nothing")
            row = next(row for row in rows if len(set(row)) > 1)
            odd = next(rank for rank, fact in enumerate(row) if fact != row[0])
            first, other = _where_they_differ(row[0], row[odd])
            raise RankError(
                f"{name}: rank 0 has {first}, but rank {odd} has {other}. Every rank must make "
                "the same calls in the same order, with the same structure, shapes and dtypes."
            )
        return [weight for _, weight in answers]

    def leave(self) -> None:
        """Answer a last roll call, in which any rank that still expects this one hears of it."""
        if not self._gone:
            self._roll_call(_LEAVING, 0)


def _await_readers(seconds: float = 5) -> None:
    """Wait until the launcher has read this rank's output, of which an abort discards the rest."""
    if sys.platform == "win32":
        return
    import fcntl
    import termios

    def has_unread(descriptor: int) -> bool:
        is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        return is_pipe and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))

    deadline = time.monotonic() + seconds
    while (has_unread(1) or has_unread(2)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _watch(joined: World, witness: Witness) -> None:
    """Make an uncaught exception end the job, and any other exit known to the other ranks."""
    from mpi4py import MPI

    previous = sys.excepthook

    def fail(*exception: Any) -> None:
        previous(*exception)
        if not MPI.Is_finalized():
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
                message = f"slope_mpi: rank {joined.rank} failed, so the job ends."
                print(message, file=sys.stderr, flush=True)
                _await_readers()
            witness.dismiss()
            MPI.COMM_WORLD.Abort(1)

    def leave() -> None:
        if not MPI.Is_finalized():
            joined.leave()
        witness.dismiss()

    sys.excepthook = fail
    atexit.register(leave)
    if joined.rank:
        witness.dismiss()  # any rank's death takes rank 0 with it, and one report is enough
    else:
        witness.joined()


def _patience() -> int:
    text = os.environ.get("SLOPE_MPI_TIMEOUT") or "60"
    if not (text.isdecimal() and 0 < int(text) <= 86400):
        raise RankError(f"SLOPE_MPI_TIMEOUT is {text!r}. Set it to seconds, from 1 to 86400.")
    return int(text)


def _join() -> World:
    if "mpi4py.MPI" not in sys.modules and not _launchers.launched():
        return World()
    witness = Witness(_patience())
    try:
        from mpi4py import MPI

        comm = MPI.COMM_WORLD.Dup()  # apart from the program's own messages
    except BaseException:
        witness.dismiss()
        raise
    if comm.size == 1:
        witness.dismiss()
        if found := _launchers.several_started():
            started, remedy = found
            raise RankError(
                f"{started}, but they cannot find each other: the launcher does not belong to "
                f"{MPI.get_vendor()[0]}, which mpi4py loaded. {remedy}"
            )
        return World()
    _watch(joined := World(comm), witness)
    host = comm.Split_type(MPI.COMM_TYPE_SHARED)
    _cores.keep_to(_cores.share(host.allgather(_cores.usable()), host.rank), host.size)
    host.Free()
    return joined


world = _join()


def rank() -> int:
    """This process's number, from 0 to `world_size() - 1`."""
    return world.rank


def world_size() -> int:
    """The number of processes in the job. It is 1 without `mpiexec`."""
    return world.size

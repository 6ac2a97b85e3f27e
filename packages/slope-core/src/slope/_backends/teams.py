"""Another library's OpenMP threads, which a backend may use in the place of its own."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Team(NamedTuple):
    """The addresses of two functions of an OpenMP runtime, and how many threads to ask it for."""

    parallel: int  # GOMP_parallel
    thread_number: int  # omp_get_thread_num
    size: int


class _Lent(threading.local):
    team: Team | None = None


_lent = _Lent()


@contextmanager
def lend_team(team: Team | None) -> Iterator[None]:
    """In a `with` block, offer a team to the compiled functions that this thread calls.

    OpenMP's threads spin for some milliseconds after their work, and so would hold the cores that
    a backend's own threads need.
    """
    before, _lent.team = _lent.team, team
    try:
        yield
    finally:
        _lent.team = before


def lent_team() -> Team | None:
    """The team that the caller of a compiled function has offered, if any."""
    return _lent.team

"""Lets Ctrl-C stop a loop in native code.

Python handles a signal only on the main thread, between two of its own instructions. So a call that
may run for long is made on another thread while the main one waits. If a handler raises, the main
thread sets a flag at which every loop ends, and waits for the call to return.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

_PATIENCE = 0.1  # seconds; on Windows a signal does not end a wait


class _Job:
    """A call for another thread. Whoever takes `claim` first decides whether it is made."""

    def __init__(self, call: Callable[[], None]) -> None:
        self.call, self.claim, self.running = call, threading.Lock(), threading.Lock()
        self.error: BaseException | None = None
        self.has_ended = False
        self.running.acquire()

    def run(self) -> None:
        if self.claim.acquire(blocking=False):
            try:
                self.call()
            except BaseException as error:
                self.error = error
            del self.call  # and with it the arguments, before their owner goes on
            self.has_ended = True
            self.running.release()

    def wait(self) -> None:
        while not self.has_ended:
            self.running.acquire(timeout=_PATIENCE)


def _serve(jobs: queue.SimpleQueue[_Job]) -> None:
    while True:
        jobs.get().run()


_idle: list[queue.SimpleQueue[_Job]] = []  # a signal handler may make a call during another
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _new_thread() -> queue.SimpleQueue[_Job]:
    jobs = queue.SimpleQueue[_Job]()
    threading.Thread(target=_serve, args=[jobs], name="slope-loop", daemon=True).start()
    return jobs


def interruptibly(call: Callable[[], None], flag: Any) -> None:
    """Make a call whose loops end once the first byte of the buffer `flag` is not 0.

    The call has ended by the time that this returns or raises.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()
    job, jobs = _Job(call), _idle.pop() if _idle else _new_thread()
    try:
        jobs.put(job)
        job.wait()
    except BaseException:
        memoryview(flag).cast("B")[0] = 1
        has_begun = not job.claim.acquire(blocking=False)
        while has_begun and not job.has_ended:
            with contextlib.suppress(KeyboardInterrupt):  # it still writes to the caller's memory
                job.wait()
        raise
    finally:
        _idle.append(jobs)
    if job.error:
        raise job.error
    return None

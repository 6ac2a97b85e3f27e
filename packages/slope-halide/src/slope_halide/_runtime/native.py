"""Loads machine code into this process, with LLVM's in-memory linker."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from llvmlite import binding as llvm

from slope.backend import fork_safe_lock
from slope_halide._codegen.objects import jobs_for, object_files
from slope_halide._machine import architecture, host, host_target
from slope_halide._runtime.assembly import INTERPRETER, assembled
from slope_numpy import MOST_THREADS

_EXPORTS = (
    *("slope_run", "slope_copy", "slope_work", "slope_add_worker", "slope_reset"),
    *("slope_run_with", "slope_foreign"),
    *("slope_lap", "slope_timed"),  # for profiles
)

_lock = fork_safe_lock()
_linking = fork_safe_lock()  # a finaliser takes it, so nothing else is waited for while it is held


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


class Runtime:
    """The interpreter and its worker threads. It lasts as long as the process."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        files = *INTERPRETER, "for_kernels.ll", "stopwatch.ll", "team.ll", "foreign.ll"
        code = assembled(files, architecture(), MOST_THREADS)

        # The older linker aborts if memory for a kernel lies 2 GiB from what that refers to.
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        # Python's own locks are portable, and need no GIL.
        builder.import_symbol("slope_sleep", _address(ctypes.pythonapi.PyThread_acquire_lock))
        builder.import_symbol("slope_wake", _address(ctypes.pythonapi.PyThread_release_lock))
        for name in _EXPORTS:
            builder.export_symbol(name)
        self._library = builder.link(self._linker, "runtime")
        # Workers are still in this code while Python shuts down, so it must never be unloaded.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

        pointer, word = ctypes.c_void_p, ctypes.c_int64
        self.run = self._function("slope_run", word, pointer, pointer, word)
        team = pointer, pointer, ctypes.c_int32
        self.run_with = self._function("slope_run_with", word, *team, pointer, pointer, word)
        self._numbers = itertools.count()
        self.threads = 1  # the workers, and whichever thread calls
        os.register_at_fork(after_in_child=self._forget_workers)

    def address(self, name: str) -> int:
        """Where one of the runtime's functions is."""
        return int(self._library[name])

    def _function(self, name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *arguments)(self._library[name])  # releases the GIL

    def start_workers(self, threads: int) -> None:
        """Call this before running a plan for more threads than there are."""
        with _lock:
            new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(
                ("PyThread_allocate_lock", ctypes.pythonapi)
            )
            hold = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
                ("PyThread_acquire_lock", ctypes.pythonapi)
            )
            work = self._function("slope_work", None, ctypes.c_int32)
            add = self._function("slope_add_worker", None, ctypes.c_void_p, ctypes.c_int32)
            for number in range(self.threads, threads):
                hold(lock := new_lock(), 0)
                add(lock, number < host().threads)
                self.threads += 1
                threading.Thread(
                    target=work, args=[number], name="slope-halide", daemon=True
                ).start()

    def _forget_workers(self) -> None:
        self._function("slope_reset", None)()
        self.threads = 1

    def kernel(self, source: str, name: str, files: Iterable[bytes]) -> LoadedKernel:
        """Link a kernel's object files, unless that has been done."""
        with _lock:
            if (kernel := _kernels.get(source)) is None:
                builder, entry = llvm.JITLibraryBuilder(), f"{name}_argv"
                for code in files:
                    builder.add_object_img(code)
                builder.add_jit_library("runtime").add_current_process().export_symbol(entry)
                with _linking:
                    library = builder.link(self._linker, f"library{next(self._numbers)}")
                kernel = _kernels[source] = LoadedKernel(library, library[entry])
            return kernel


class LoadedKernel:
    """The address of a kernel, whose code stays loaded for as long as this object lives."""

    def __init__(self, library: Any, address: int) -> None:
        self.address = address
        weakref.finalize(self, _unload, library).atexit = False


def _unload(library: Any) -> None:
    with _linking:
        library.close()


_runtime = functools.cache(Runtime)
_kernels: weakref.WeakValueDictionary[str, LoadedKernel] = weakref.WeakValueDictionary()


def runtime() -> Runtime:
    """The one runtime, which is loaded on first use."""
    with _lock:
        return _runtime()


def kernels(sources: Iterable[str]) -> list[LoadedKernel]:
    """The code for each source: from this process, the disk cache or the compilers."""
    found = {source: _kernels.get(source) for source in sources}
    jobs = {source: jobs_for(source, host_target()) for source in found if not found[source]}
    code = object_files([job for each in jobs.values() for job in each])

    def linked(source: str) -> LoadedKernel:
        return runtime().kernel(source, jobs[source][0].name, [code[job] for job in jobs[source]])

    return [kernel or linked(source) for source, kernel in found.items()]

"""Calls a compiled module."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import iree.runtime as rt
import numpy as np

import slope
from slope.backend import (
    Buffer,
    Program,
    Record,
    Values,
    at_sizes,
    fork_safe_lock,
    interruptibly,
)
from slope_iree._buffers import Storage, allocate, config, copy_of, storage_of
from slope_iree._drivers import driver, work
from slope_iree._emit import Source
from slope_iree._engine import give_stop, new_stop
from slope_iree._timing import report
from slope_numpy import host_pool, numpy_dtype

_MOST_SIZES = 1024
_NO_MEMORY = (
    "iree: there is not enough memory for this program's intermediate values. Use smaller inputs, "
    "or slope.checkpoint for a gradient."
)


class _Context(NamedTuple):
    """A loaded module, which serves one call at a time."""

    vm: Any
    module: Any
    main: Any
    stop: Any


class Module:
    """An `Executable`. Calls from several threads run side by side, each in its own context."""

    def __init__(
        self, bytecode: bytes, program: Program, source: Source, threads: int | None = None
    ) -> None:
        config("local-sync")  # with no VM instance, freeing a list of arguments crashes
        self._source, self._threads = source, threads
        self._scratch_bytes: dict[tuple[int, ...], int] = {}  # by the dynamic sizes
        self._bytecode, self._symbols, self._work = bytecode, program.symbols, work(program)
        self._inputs = [i for i, var in enumerate(program.inputs) if 0 not in var.shape]
        self._donors = set(source.in_place)
        homes = {output: position for position, output in source.in_place.items()}
        # The results that take over donated inputs, each by its number and with that input's.
        returned = [i for i, var in enumerate(program.outputs) if 0 not in var.shape]
        self._strays = [(returned.index(output), position) for output, position in homes.items()]
        self._outputs = [
            ((var.shape, var.dtype), homes.get(i), 0 in var.shape)
            for i, var in enumerate([*program.outputs, *filter(None, [source.clock])])
        ]
        # By device, since a forked child has other devices.
        self._idle: defaultdict[Any, list[_Context]] = defaultdict(list)
        self._lock = fork_safe_lock()

    def _load(self, driver: str) -> _Context:
        device = config(driver, self._threads)
        with self._lock:
            module = rt.VmModule.copy_buffer(device.vm_instance, self._bytecode)
            vm = rt.VmContext(device.vm_instance, [*device.default_vm_modules, module])
        context = _Context(vm, module, module.lookup_function("main"), new_stop())
        if self._source.can_stop:
            give_stop(vm, module, context.stop)
        return context

    def _scratch(self, context: _Context, refs: Any, sizes: tuple[int, ...]) -> Storage:
        """Memory for the temporaries of a call with these other arguments."""
        if (size := self._scratch_bytes.get(sizes)) is None:
            answer, question = rt.VmVariantList(1), rt.VmVariantList(len(refs) + 1)
            for i in range(len(refs)):
                question.push_ref(refs.get_as_ref(i))
            question.push_ref(allocate(((1,), slope.uint8)).block.buffer)
            if query := context.module.lookup_function("main_transients_size"):
                context.vm.invoke(query, question, answer)
            size = max(answer.get_variant(0), 1) if query else 1
            if sizes:  # with few lengths, a new size finds memory whose pages are mapped already
                size = 1 << size.bit_length()
            if len(self._scratch_bytes) >= _MOST_SIZES:
                self._scratch_bytes.clear()
            self._scratch_bytes[sizes] = size
        try:
            return allocate(((size,), slope.uint8))
        except MemoryError as error:
            raise MemoryError(_NO_MEMORY) from error

    def __call__(
        self, args: Values, reusable: Collection[int], span: list[float] | None = None
    ) -> list[Any]:
        """Run it. When it began and ended is added to `span`."""
        sizes = {name: args[i].shape[axis] for name, (i, axis) in self._symbols.items()}
        refs = rt.VmVariantList(len(args) + len(self._outputs) + 1)
        push, held = refs.push_ref, {}
        for i in self._inputs:
            storage = getattr(args[i], "storage", None)
            if i in self._donors:
                if type(storage) is not Storage or not storage.owned or i not in reusable:
                    storage = copy_of(args[i])
            elif type(storage) is not Storage:
                storage = storage_of(args[i])
            held[i] = storage
            push(storage.block.view)
        results: list[Any] = []
        for key, home, is_left_out in self._outputs:
            if sizes:
                key = tuple([at_sizes(size, sizes) for size in key[0]]), key[1]
            if is_left_out:
                results.append(np.empty(key[0], numpy_dtype(key[1])))
            elif home is not None:
                results.append(held[home])
            else:
                results.append(storage := allocate(key))
                push(storage.block.buffer)
        if not self._bytecode:  # every result is empty
            return results
        chosen = driver(at_sizes(self._work, sizes))
        if self._threads:
            chosen = "local-task" if self._threads > 1 else "local-sync"
        idle = self._idle[config(chosen, self._threads)]
        try:
            context = idle.pop()
        except IndexError:
            context = self._load(chosen)
        scratch = (
            self._scratch(context, refs, (*sizes.values(),)) if self._source.takes_scratch else None
        )
        if scratch:
            push(scratch.block.buffer)
        start = time.perf_counter()
        try:
            if self._donors:  # a second try would read what the first overwrote
                self._fetch_strays(self._invoke(context, refs), held)
            else:
                host_pool.making_room(self._invoke, context, refs)
        except BaseException as error:
            if isinstance(error, MemoryError):
                host_pool.release()
            for i in self._donors:  # what is half overwritten must not pass for the old value
                if isinstance(arg := args[i], Buffer) and arg.storage is held[i]:
                    arg.storage = None
            raise
        if span is not None:
            span += start, time.perf_counter()
        idle.append(context)
        return results

    def _invoke(self, context: _Context, refs: Any) -> Any:
        views = rt.VmVariantList(len(self._outputs))

        def call() -> None:
            context.vm.invoke(context.main, refs, views)

        try:
            interruptibly(call, context.stop) if self._source.can_stop else call()
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(_NO_MEMORY) from error
        return views

    def _fetch_strays(self, views: Any, held: Mapping[int, Storage]) -> None:
        """Copy the results that IREE has put into buffers of its own, and not where it was told.

        It does that if it cannot prove that an input is done with. Which results those are is
        settled when it compiles, so the others need only be looked at once.
        """
        strays = []
        for result, position in self._strays:
            home = held[position].block.array
            if home.size:
                view = views.get_as_object(result, rt.HalBufferView)
                found = view.map().asarray([home.nbytes], np.dtype(np.uint8))
                if found.ctypes.data == home.ctypes.data:
                    continue
                home.reshape(-1).view(np.uint8)[:] = found
            strays.append((result, position))
        self._strays = strays

    def timed(self, args: Values, reusable: Collection[int], record: Record) -> list[Any]:
        """For a module with a clock, a `TimedExecutable`."""
        span: list[float] = []
        results = self(args, reusable, span)
        if span:
            report(self._source.kernels, np.asarray(results.pop()), span[0], span[1], record)
        return results

"""Calls a compiled module."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from typing import Any

import iree.runtime as rt
import numpy as np

from slope.backend import Extent, Program, Size, Values
from slope_iree._buffers import Storage, allocate, config, copy_of, storage_of
from slope_iree._drivers import driver, work
from slope_numpy import numpy_dtype


def _concrete(size: Extent, sizes: Mapping[str, int]) -> Any:
    return size.substitute(sizes) if isinstance(size, Size) else size


class Module:
    """An `Executable`. Calls from several threads run side by side, each in its own context."""

    def __init__(self, bytecode: bytes, program: Program, donations: Mapping[int, int]) -> None:
        self._bytecode, self._symbols, self._work = bytecode, program.symbols, work(program)
        self._inputs = [i for i, var in enumerate(program.inputs) if 0 not in var.shape]
        self._donors = set(donations)
        homes = {output: position for position, output in donations.items()}
        self._outputs = [
            ((var.shape, var.dtype), homes.get(i)) for i, var in enumerate(program.outputs)
        ]
        self._idle: dict[str, list[tuple[Any, Any]]] = {"local-sync": [], "local-task": []}
        self._lock = threading.Lock()

    def _context(self, driver: str) -> tuple[Any, Any]:
        try:
            return self._idle[driver].pop()
        except IndexError:
            return self._load(driver)

    def _load(self, driver: str) -> tuple[Any, Any]:
        device = config(driver)
        with self._lock:
            module = rt.VmModule.copy_buffer(device.vm_instance, self._bytecode)
            context = rt.VmContext(device.vm_instance, [*device.default_vm_modules, module])
        return context, module.lookup_function("main")

    def __call__(self, args: Values, reusable: Collection[int]) -> list[Any]:
        sizes = {name: args[i].shape[axis] for name, (i, axis) in self._symbols.items()}
        refs = rt.VmVariantList(len(args) + len(self._outputs))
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
        for key, home in self._outputs:
            if sizes:
                key = tuple([_concrete(size, sizes) for size in key[0]]), key[1]
            if 0 in key[0]:
                results.append(np.empty(key[0], numpy_dtype(key[1])))
            elif home is not None:
                results.append(held[home])
            else:
                results.append(storage := allocate(key))
                push(storage.block.buffer)
        if not self._bytecode:  # every result is empty
            return results
        chosen = driver(_concrete(self._work, sizes))
        try:
            context, function = self._context(chosen)
            context.invoke(function, refs, rt.VmVariantList(len(results)))
        except RuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(
                "iree: there is not enough memory for this program's intermediate values. Use "
                "smaller inputs, or slope.checkpoint for a gradient."
            ) from error
        self._idle[chosen].append((context, function))
        return results

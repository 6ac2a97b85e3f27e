"""Calls a compiled module."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from typing import Any

import iree.runtime as rt
import numpy as np

from slope import primitives as p
from slope.backend import Extent, Program, Size, Values, numel
from slope_iree._buffers import Storage, allocate, config, copy_of, storage_of
from slope_numpy import numpy_dtype

# Waking IREE's worker threads, and meeting them after every kernel, takes about as long as this
# many elementwise operations. Below it, the caller's thread does the work itself.
_WORTH_THREADS = 1 << 21
_MULTIPLY_ADDS_PER_OPERATION = 4


def _work(program: Program) -> Extent:
    """A rough count of operations. A loop's body counts once, since threads meet on every step."""
    total = 0
    for equation in program.walk():
        shapes = [atom.shape for atom in (*equation.inputs[:1], *equation.outputs[:1])]
        if equation.primitive is p.dot_general:
            depth = shapes[0][equation.params["contract"][0][0]]
            total += numel(shapes[1]) * depth
        elif not equation.primitive.multiple and equation.primitive not in (p.broadcast, p.reshape):
            reads = "axes" in equation.params and equation.primitive is not p.gather
            total += numel(shapes[0 if reads else -1]) * _MULTIPLY_ADDS_PER_OPERATION
    return total


def _concrete(size: Extent, sizes: Mapping[str, int]) -> Any:
    return size.substitute(sizes) if isinstance(size, Size) else size


class Module:
    """An `Executable`. Calls from several threads run side by side, each in its own context."""

    def __init__(self, bytecode: bytes, program: Program, donations: Mapping[int, int]) -> None:
        self._bytecode, self._symbols, self._work = bytecode, program.symbols, _work(program)
        self._inputs = [i for i, var in enumerate(program.inputs) if 0 not in var.shape]
        self._donors = set(donations)
        homes = {output: position for position, output in donations.items()}
        self._outputs = [
            ((var.shape, var.dtype), homes.get(i)) for i, var in enumerate(program.outputs)
        ]
        self._idle: dict[str, list[tuple[Any, Any]]] = {"local-sync": [], "local-task": []}
        self._lock = threading.Lock()

    def driver(self, sizes: Mapping[str, int]) -> str:
        """The driver for a call with these dynamic sizes."""
        large = _concrete(self._work, sizes) > _WORTH_THREADS * _MULTIPLY_ADDS_PER_OPERATION
        return "local-task" if large else "local-sync"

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
        driver = self.driver(sizes)
        try:
            context, function = self._context(driver)
            context.invoke(function, refs, rt.VmVariantList(len(results)))
        except RuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(
                "iree: there is not enough memory for this program's intermediate values. Use "
                "smaller inputs, or slope.checkpoint for a gradient."
            ) from error
        self._idle[driver].append((context, function))
        return results

"""Calls a module that was compiled for a GPU."""

from __future__ import annotations

import threading
from collections.abc import Collection
from typing import Any

import iree.runtime as rt
import numpy as np

from slope.backend import Buffer, Program, Values, interruptibly
from slope_iree._emit import Source
from slope_iree._engine import give_stop, new_stop
from slope_iree._gpu.memory import Gpu, Storage, copy_of, held_by, storage_of
from slope_numpy import numpy_dtype


class Module:
    """An `Executable`. A call returns when the device is done, and calls take turns."""

    def __init__(self, gpu: Gpu, bytecode: bytes, program: Program, source: Source) -> None:
        self._gpu, self._program, self._in_place = gpu, program, source.in_place
        self._can_stop = source.can_stop
        self._homes = {output: position for position, output in source.in_place.items()}
        self._lock = threading.Lock()
        self._main = None
        if bytecode:  # else every result is empty
            instance = gpu.config.vm_instance
            with gpu.in_use():
                module = rt.VmModule.copy_buffer(instance, bytecode)
                self._context = rt.VmContext(instance, [*gpu.config.default_vm_modules, module])
            self._module, self._main = module, module.lookup_function("main")

    def __del__(self) -> None:  # on whichever thread
        self._gpu.access.free(self.__dict__)

    def _input(self, position: int, args: Values, reusable: Collection[int]) -> Storage:
        if position not in self._in_place:
            return storage_of(self._gpu, args[position])
        storage = held_by(self._gpu, args[position]) if position in reusable else None
        if storage is None:
            return copy_of(self._gpu, args[position])
        storage.host = None
        return storage

    def __call__(self, args: Values, reusable: Collection[int]) -> list[Any]:
        with self._gpu.in_use():
            return self._run(args, reusable)

    def _run(self, args: Values, reusable: Collection[int]) -> list[Any]:
        refs, results = rt.VmVariantList(len(args) + len(self._program.outputs)), list[Any]()
        held = {i: self._input(i, args, reusable) for i, x in enumerate(args) if all(x.shape)}
        for storage in held.values():
            refs.push_ref(storage.block.view)
        for i, var in enumerate(self._program.outputs):
            shape = tuple(map(int, var.shape))
            if 0 in shape:
                results.append(np.empty(shape, numpy_dtype(var.dtype)))
            elif i in self._homes:
                results.append(held[self._homes[i]])
            else:
                results.append(Storage(self._gpu, (shape, var.dtype)))
                refs.push_ref(results[-1].block.buffer)
        if self._main is not None:
            try:
                self._invoke(refs)
            except BaseException:
                for i in self._in_place:  # what is overwritten must not pass for the old value
                    if isinstance(arg := args[i], Buffer) and arg.storage is held.get(i):
                        arg.storage = None
                raise
        return results

    def _invoke(self, refs: Any) -> None:
        def call() -> None:
            with self._lock, self._gpu.access:  # it may be on another thread
                if self._can_stop:
                    give_stop(self._context, self._module, stop)
                self._context.invoke(self._main, refs, rt.VmVariantList(len(self._program.outputs)))

        if not self._can_stop:
            return call()
        return interruptibly(call, stop := new_stop())

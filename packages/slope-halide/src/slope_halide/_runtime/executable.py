"""A loaded plan. A call gathers addresses in Python, and the interpreter does the rest."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Collection, Sequence
from ctypes import addressof, c_char, c_int32
from typing import Any

import numpy as np

import slope
from slope.backend import Atom, Buffer, Values
from slope.errors import BackendError
from slope_halide._plan.encoding import Encoded
from slope_halide._plan.instructions import CONSTANT_BYTES, Call, External, Plan
from slope_halide._plan.memory import FIRST_ARGUMENT, Block
from slope_halide._runtime import native
from slope_halide._runtime.host_calls import host_function
from slope_loops.access import shape_of
from slope_numpy import Layout, PooledArray, array_at, as_array, numpy_dtype


class Executable(Encoded):
    """Runs a plan. Any number of threads may call it at once."""

    def __init__(self, plan: Plan) -> None:
        self._runtime = native.runtime()
        self._kernels = [self._runtime.kernel(source) for source in plan.kernels]
        super().__init__(plan)
        self._words, self._end = array("q", itertools.chain(*self.words)), self.starts[-1]
        steps = zip(self.starts, plan.instructions, strict=False)
        self._externals = {at: step for at, step in steps if isinstance(step, External)}
        self._host_calls = {
            at: host_function(step)
            for at, step in self._externals.items()
            if not self._address(step)
        }
        constants = (as_array(x).tobytes().ljust(CONSTANT_BYTES, b"\0") for x in plan.constants)
        self._constants = array("q", b"".join(constants) or bytes(CONSTANT_BYTES))
        self._addresses = self._words.buffer_info()[0], self._constants.buffer_info()[0]
        self._arena, self._scan_slots = (
            Layout.of((plan.arena.size,), slope.uint8),
            [0] * plan.scan_slots,
        )
        donors = {output: position for position, output in plan.donations.items()}
        outputs = enumerate(plan.program.outputs)
        self._outputs = [(donors.get(i), Layout.of(shape_of(x), x.dtype)) for i, x in outputs]

    def _address(self, step: Call | External) -> int:
        if isinstance(step, External):
            return step.routine.address if step.routine else 0
        copy = self._runtime.address("slope_copy")
        return copy if step.kernel is None else self._kernels[step.kernel].address

    def __call__(
        self,
        args: Values,
        reusable: Collection[int],
        begin: Callable[[list[int]], None] | None = None,
    ) -> list[Any]:
        """`begin` gets the slots just before the plan starts, and may add to them."""
        runtime = self._runtime
        if runtime.threads < self._threads:
            runtime.start_workers(self._threads)
        plan, constants = self._addresses
        addresses, held = [0, constants], []
        for arg in args:
            storage: Any = arg.storage if type(arg) is Buffer else None
            if type(storage) is PooledArray:
                addresses.append(storage.address)
            else:
                try:  # the quickest way to an array's address, and it refuses one with gaps
                    addresses.append(addressof(c_char.from_buffer(storage)))
                except (TypeError, ValueError, BufferError):
                    storage = _dense(arg)
                    addresses.append(storage.ctypes.data)
            held.append(storage)
        results = []
        for donor, layout in self._outputs:
            if donor is None:
                storage = PooledArray(layout)
                addresses.append(storage.address)
            else:
                storage = held[donor]
                # Memory that is not ours may be a view of an array that something else holds.
                if type(storage) is not PooledArray or donor not in reusable:
                    storage = PooledArray(layout)
                    np.asarray(storage)[...] = held[donor]
                    addresses[FIRST_ARGUMENT + donor] = storage.address
            results.append(storage)
        arena = PooledArray(self._arena)
        addresses[0] = arena.address
        addresses += self._scan_slots
        if begin:
            begin(addresses)
        slots = array("Q", addresses)
        try:
            at = runtime.run(plan, slots.buffer_info()[0], 0)
            while at != self._end:
                at = runtime.run(plan, slots.buffer_info()[0], self._attend(at, slots))
        except BaseException:
            for arg in args:  # what is half overwritten must not pass for the old value
                if type(arg) is Buffer and any(arg.storage is result for result in results):
                    arg.storage = None
            raise
        return results

    def _attend(self, at: int, addresses: Sequence[int]) -> int:
        """Do what the interpreter stopped for, and say where it goes on."""
        if at < 0:
            step = self._externals.get(~at >> 32)
            what = f"the routine {step.caller} of {step.equation.primitive}" if step else "a kernel"
            raise BackendError(f"halide: {what} failed with the code {c_int32(~at).value}.")
        if at not in self._host_calls:
            return at

        def viewed(x: Atom, block: Block) -> Any:
            address = addresses[block.slot] + block.offset
            return array_at(address, shape_of(x), numpy_dtype(x.dtype), None)

        equation, _, inputs, outputs = self._externals[at]
        self._host_calls[at](
            list(map(viewed, equation.inputs, inputs)), list(map(viewed, equation.outputs, outputs))
        )
        return at + 2


def _dense(value: Any) -> Any:
    """A row-major array of a value that another backend or an eager op made."""
    found = as_array(value)
    if found.flags.c_contiguous and found.flags.aligned:
        return found
    dense = np.array(found, order="C")
    if 0 not in found.strides:  # keep the copy for the next call, unless it is the larger
        value.storage = dense
    return dense

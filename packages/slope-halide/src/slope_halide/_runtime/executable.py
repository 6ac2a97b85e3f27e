"""A loaded plan. A call gathers addresses in Python, and the interpreter does the rest."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Collection, Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np

from slope.backend import Atom, Buffer, Values
from slope.errors import BackendError
from slope_halide._plan.instructions import (
    CONSTANT_BYTES,
    Again,
    Begin,
    Call,
    External,
    Instruction,
    Jump,
    Plan,
)
from slope_halide._plan.memory import FIRST_ARGUMENT, Block
from slope_halide._runtime import native
from slope_halide._runtime.host_calls import host_function
from slope_halide._runtime.storage import Storage, new_memory, size_class
from slope_loops.access import bytes_of, shape_of
from slope_numpy import array_at, as_array, host_pool, numpy_dtype

_LAUNCH, _JUMP, _UNLESS, _LEAVE, _POLL, _BEGIN, _AGAIN, _ROUTINE = range(
    8
)  # as interpreter.ll has them
_BRIEF = 1 << 16  # bytes; a launch that moves fewer is over too soon to look at the clock after


def _layout(x: Atom) -> tuple[int, tuple[int, ...], np.dtype[Any]]:
    return size_class(bytes_of(x)), shape_of(x), numpy_dtype(x.dtype)


def launch_words(blocks: Sequence[int], *calls: Sequence[int]) -> list[int]:
    """A launch as the interpreter reads it."""
    words = list(itertools.chain(blocks, *calls))
    return [_LAUNCH, len(words) + 2, *words]


class Executable:
    """Runs a plan. Any number of threads may call it at once."""

    def __init__(self, plan: Plan) -> None:
        self._runtime, self._threads = native.runtime(), plan.machine.threads
        self._kernels = [self._runtime.kernel(source) for source in plan.kernels]
        encoded = list(map(self._encoded, plan.instructions))
        starts = list(itertools.accumulate(map(len, encoded), initial=0))
        words = list(itertools.chain(*encoded))
        for start, step in zip(starts, plan.instructions, strict=False):
            if isinstance(step, Jump | Again):
                words[start + 1] = starts[step.target]
        self._words, self._end = array("q", [*words, _LEAVE, 0]), len(words)
        self._host_calls = {
            start: (host_function(step), step)
            for start, step in zip(starts, plan.instructions, strict=False)
            if isinstance(step, External)
        }
        constants = (as_array(x).tobytes().ljust(CONSTANT_BYTES, b"\0") for x in plan.constants)
        self._constants = array("q", b"".join(constants) or bytes(CONSTANT_BYTES))
        self._addresses = self._words.buffer_info()[0], self._constants.buffer_info()[0]
        self._arena, self._scan_slots = size_class(plan.arena.size), [0] * plan.scan_slots
        donors = {output: position for position, output in plan.donations.items()}
        self._outputs = [(donors.get(i), _layout(x)) for i, x in enumerate(plan.program.outputs)]

    def _encoded(self, step: Instruction) -> list[int]:
        """A target is filled in once every length is known."""
        if isinstance(step, External):
            if not (step.routine and step.routine.address):
                return [_LEAVE, 0]
            arrays = [word for x in (*step.inputs, *step.outputs) for word in (x.slot, x.offset)]
            words = [step.routine.address, len(arrays) // 2, *arrays, *step.routine.settings]
            return [_ROUTINE, len(words) + 2, *words, _POLL, 0]
        if isinstance(step, Begin):
            firsts = [
                (at.slot, at.first.block.slot, at.first.block.offset + at.first.offset)
                for at in step.cursors
            ]
            return [_BEGIN, step.length, step.counter, len(firsts), *itertools.chain(*firsts)]
        if isinstance(step, Again):
            moves = [(at.slot, at.slot, at.step) for at in step.scan.cursors]
            return [_AGAIN, 0, step.scan.counter, len(moves), *itertools.chain(*moves)]
        if isinstance(step, Jump):
            flag = step.unless
            return [_UNLESS, 0, flag.slot, flag.offset] if flag else [_JUMP, 0]
        rows, size, parallel, period = step.blocks
        blocks = rows, size, self._threads if parallel else 1, period
        words = launch_words(blocks, *map(self._call_words, step.calls))
        return words if sum(call.traffic for call in step.calls) < _BRIEF else [*words, _POLL, 0]

    def _call_words(self, call: Call) -> list[int]:
        copy = self._runtime.address("slope_copy")
        function = copy if call.kernel is None else self._kernels[call.kernel].address
        words = [function, call.passes, len(call.operands)]
        for block, offset, per_row, per_thread in call.operands:
            words += [block.slot, block.offset + offset, per_row, per_thread]
        return words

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
            if type(storage) is Storage:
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
                storage = Storage(layout)
                addresses.append(storage.address)
            else:
                storage = held[donor]
                # Memory that is not ours may be a view of an array that something else holds.
                if type(storage) is not Storage or donor not in reusable:
                    storage = Storage(layout)
                    np.asarray(storage)[...] = held[donor]
                    addresses[FIRST_ARGUMENT + donor] = storage.address
            results.append(storage)
        arena = host_pool.take(self._arena, self._arena, new_memory)
        addresses[0] = arena[0]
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
        finally:
            host_pool.give(self._arena, self._arena, arena)
        return results

    def _attend(self, at: int, addresses: Sequence[int]) -> int:
        """Do what the interpreter stopped for, and say where it goes on."""
        if at < 0:
            raise BackendError(f"halide: a kernel failed with Halide's error code {at}.")
        if at not in self._host_calls:
            return at

        def viewed(x: Atom, block: Block) -> Any:
            address = addresses[block.slot] + block.offset
            return array_at(address, shape_of(x), numpy_dtype(x.dtype), None)

        function, (equation, _, inputs, outputs) = self._host_calls[at]
        function(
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

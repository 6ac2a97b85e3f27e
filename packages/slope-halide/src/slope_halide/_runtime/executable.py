"""A loaded plan. A call gathers addresses in Python, and the interpreter does the rest."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Collection, Sequence
from ctypes import c_int32
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import slope
from slope.backend import Buffer, Values, at_sizes, lent_team
from slope.errors import BackendError
from slope_halide._plan.encoding import Encoded
from slope_halide._plan.instructions import CONSTANT_BYTES, Call, External, Plan
from slope_halide._plan.memory import FIRST_ARGUMENT
from slope_halide._runtime import native
from slope_halide._runtime.addresses import addresses_of
from slope_halide._runtime.host_calls import HostCall
from slope_numpy import Layout, PooledArray, as_array

_MOST_SIZES = 256  # for which a plan's numbers are kept


class _Numbers(NamedTuple):
    """All that follows from a call's sizes."""

    words: array[int]
    plan: int  # their address
    arena: Layout | None
    fresh: list[Layout]  # of the outputs that have no donor
    donated: list[Layout]
    sizes: dict[str, int]


class Executable(Encoded):
    """Runs a plan. Any number of threads may call it at once."""

    def __init__(self, plan: Plan) -> None:
        self._kernels = native.kernels(plan.kernels)
        self._runtime, self._plan = native.runtime(), plan
        super().__init__(plan)
        self._is_parallel = plan.is_parallel
        self._end = self.starts[-1]
        steps = zip(self.starts, plan.instructions, strict=False)
        self._externals = {at: step for at, step in steps if isinstance(step, External)}
        self._host_calls = {
            at: HostCall(step) for at, step in self._externals.items() if not self._address(step)
        }
        constants = (as_array(x).tobytes().ljust(CONSTANT_BYTES, b"\0") for x in plan.constants)
        self._constants = array("q", b"".join(constants) or bytes(CONSTANT_BYTES))
        self._constants_at, self._scan_slots = (
            self._constants.buffer_info()[0],
            [0] * plan.scan_slots,
        )
        self._donors = list(plan.donations)
        # The results are made with the fresh ones first, and then put in order.
        fresh = [i for i in range(len(plan.program.outputs)) if i not in plan.donations.values()]
        self._made = [*fresh, *plan.donations.values()]
        self._order = sorted(range(len(self._made)), key=self._made.__getitem__)
        self._words = [*itertools.chain(*self.words), plan.arena.size]
        self._symbols = list(plan.program.symbols.values())
        self._offsets: dict[int, Callable[..., list[int]]] = {}  # of each host call's arrays
        self._by_sizes: dict[tuple[int, ...], _Numbers] = {}
        if self._symbols:
            self._evaluate = plan.formulas().function(self._words)
        self._static = None if self._symbols else self._numbers((), self._words)

    def _address(self, step: Call | External) -> int:
        if isinstance(step, External):
            return step.routine.address if step.routine else 0
        copy = self._runtime.address("slope_copy")
        return copy if step.kernel is None else self._kernels[step.kernel].address

    def _numbers(self, values: tuple[int, ...], words: list[int]) -> _Numbers:
        program, stored = self._plan.program, array("q", words)
        sizes, size = dict(zip(program.symbols, values, strict=True)), words[-1]
        outputs = (program.outputs[i] for i in self._made)
        layouts = [
            Layout.of(tuple([at_sizes(n, sizes) for n in x.shape]), x.dtype) for x in outputs
        ]
        # With few lengths of arena, a new size finds memory whose pages are mapped already.
        size = 1 << size.bit_length() if sizes and size else size
        arena, split = Layout.of((size,), slope.uint8), len(layouts) - len(self._donors)
        plan = stored.buffer_info()[0]
        return _Numbers(
            stored, plan, arena if size else None, layouts[:split], layouts[split:], sizes
        )

    def _numbers_for(self, args: Values) -> _Numbers:
        values = tuple([args[position].shape[axis] for position, axis in self._symbols])
        if (numbers := self._by_sizes.get(values)) is None:
            if len(self._by_sizes) >= _MOST_SIZES:
                self._by_sizes.clear()
            numbers = self._by_sizes[values] = self._numbers(values, self._evaluate(*values))
        return numbers

    def __call__(
        self,
        args: Values,
        reusable: Collection[int],
        begin: Callable[[list[int]], None] | None = None,
    ) -> list[Any]:
        """`begin` gets the slots just before the plan starts, and may add to them."""
        runtime, numbers = self._runtime, self._static or self._numbers_for(args)
        if runtime.threads < self._threads:
            runtime.start_workers(self._threads)
        held: list[Any] = []
        # Nothing is read or written at the address of an arena that is empty.
        arena = numbers.arena and PooledArray(numbers.arena)
        addresses = [arena.address if arena else self._constants_at, self._constants_at]
        addresses += addresses_of(args, held)
        results = []
        for layout in numbers.fresh:
            results.append(storage := PooledArray(layout))
            addresses.append(storage.address)
        if self._donors:
            results += self._overwritten(args, addresses, set(reusable), numbers.donated)
            results = list(map(results.__getitem__, self._order))
        addresses += self._scan_slots
        if begin:
            begin(addresses)
        slots = array("Q", addresses)
        team = self._is_parallel and lent_team()
        run = partial(runtime.run_with, *team) if team else runtime.run
        try:
            at = run(numbers.plan, slots.buffer_info()[0], 0)
            while at != self._end:
                at = self._attend(at, slots, numbers.sizes)
                at = run(numbers.plan, slots.buffer_info()[0], at)
        except BaseException:
            for arg in args:  # what is half overwritten must not pass for the old value
                if type(arg) is Buffer and any(arg.storage is result for result in results):
                    arg.storage = None
            raise
        return results

    def _overwritten(
        self, args: Values, addresses: list[int], reusable: set[int], layouts: list[Layout]
    ) -> list[Any]:
        """The storage of each donated input, or of a copy, whose address then takes its place."""
        storages = []
        for donor, layout in zip(self._donors, layouts):  # noqa: B905  # `strict` is slow to pass
            # Memory that is not ours may be a view of an array that something else holds.
            if type(storage := args[donor].storage) is not PooledArray or donor not in reusable:
                np.asarray(storage := PooledArray(layout))[...] = as_array(args[donor])
                addresses[FIRST_ARGUMENT + donor] = storage.address
            storages.append(storage)
        return storages

    def _attend(self, at: int, addresses: Sequence[int], sizes: dict[str, int]) -> int:
        """Do what the interpreter stopped for, and say where it goes on."""
        if at < 0:
            step = self._externals.get(~at >> 32)
            what = f"the routine {step.caller} of {step.equation.primitive}" if step else "a kernel"
            raise BackendError(f"halide: {what} failed with the code {c_int32(~at).value}.")
        if at not in self._host_calls:
            return at
        step = self._externals[at]
        blocks = [*step.inputs, *step.outputs]
        if at not in self._offsets:
            self._offsets[at] = self._plan.formulas().function(block.offset for block in blocks)
        offsets = self._offsets[at](*sizes.values())
        places = [addresses[x.slot] + offset for x, offset in zip(blocks, offsets, strict=True)]
        self._host_calls[at](places, sizes)
        return at + 2

"""Runs a plan on a GPU, through Halide's own runtime. Python makes the launches."""

from __future__ import annotations

import functools
import math
import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import halide as hl
import numpy as np

import slope
from slope import primitives as p
from slope.backend import Atom, Buffer, Equation, Literal, Value, Values
from slope.errors import DeviceError
from slope_halide._codegen.scalars import stored_type
from slope_halide._cuda import forks, schedules
from slope_loops.stages import Control, Fused, Stage
from slope_numpy import as_array, numpy_dtype

_MOST_IDLE = 1 << 28  # bytes
_COPY = """\
i0 = hl.Var('i0')
entry = k.scope(i0, point).define('entry', hl.Expr(i0), k.input({dtype!r})[i0])
one_thread_each(k, entry, [{size}])"""
# Reading an element on the host downloads the array. `copy_to_host` would abort if that failed.
_DOWNLOAD = "k.out[x] = k.input({dtype!r})[0]"

_lock = threading.RLock()  # Halide's buffers note which side has their contents, without one
_compiled = functools.lru_cache(4096)(schedules.compiled)
# Buffers that nothing uses, by target, dtype and size. Allocating one makes the device wait.
_idle: defaultdict[tuple[str, slope.DType, int], list[Any]] = defaultdict(list)


@contextmanager
def _turn() -> Iterator[None]:
    """A turn on the GPU, whose failures become errors of Slope's."""
    forks.refuse()
    with _lock:
        try:
            yield
        except hl.HalideError as error:
            if "OUT_OF_MEMORY" not in str(error):
                raise DeviceError(f"halide: the GPU failed: {error}") from error
            _idle.clear()
            raise MemoryError(
                "halide: there is not enough memory on the GPU. Use smaller inputs, or "
                "slope.checkpoint for a gradient."
            ) from error


class Storage:
    """An array on the GPU. Halide copies it between there and the host when a side is behind."""

    def __init__(self, target: str, x: Atom | Value) -> None:
        self.shape, self.dtype, self.target = x.shape, x.dtype, target
        self.size = math.prod(self.shape)
        idle = _idle[target, x.dtype, self.size]
        self.buffer = idle.pop() if idle else hl.Buffer(stored_type(x.dtype.name), [self.size or 1])
        self.buffer.set_host_dirty(False)

    def on_host(self) -> Any:
        """The host's side of the buffer."""
        flat = np.asarray(self.buffer)[: self.size]
        return flat.view(numpy_dtype(self.dtype)).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        with _turn():
            if self.buffer.device_dirty():
                download = _compiled(_DOWNLOAD.format(dtype=self.dtype.name), self.target)
                download.launch([self.buffer], [hl.Buffer(self.buffer.type(), [1])])
            return np.array(self.on_host(), dtype)

    def __del__(self, idle: Any = _idle) -> None:  # globals may be gone at exit
        if hasattr(self, "buffer"):
            idle[self.target, self.dtype, self.size].append(self.buffer)


def _uploaded(target: str, value: Value) -> Storage:
    storage = value.storage if isinstance(value, Buffer) else None
    if not (isinstance(storage, Storage) and storage.target == target):
        storage = Storage(target, value)
        storage.on_host()[...] = as_array(value)
        storage.buffer.set_device_dirty(False)
        storage.buffer.set_host_dirty(True)
        if isinstance(value, Buffer):
            value.storage = storage
    return storage


def _holders(values: dict[Any, Any], key: object) -> int:
    return sys.getrefcount(values[key])


_SOLE_HOLDER = _holders({0: object()}, 0)


class Executable:
    """A loaded plan. Calls take turns."""

    def __init__(self, fused: Fused, sources: Mapping[Stage, str], target: str) -> None:
        self._fused, self._target = fused, target
        with _turn():
            self._kernels = {stage: _compiled(text, target) for stage, text in sources.items()}

    def __call__(self, args: Values, reusable: Collection[int]) -> list[Any]:
        with _turn():
            try:
                return self._run(self._fused, [_uploaded(self._target, x) for x in args])
            finally:
                sizes = (key[1].itemsize * key[2] * len(idle) for key, idle in list(_idle.items()))
                if sum(sizes) > _MOST_IDLE:
                    _idle.clear()

    def _run(self, fused: Fused, args: list[Storage]) -> list[Storage]:
        """It empties `args`, so that an array that only they held can be updated in place."""
        values: dict[Atom, Storage] = dict(zip(fused.program.inputs, args, strict=True))
        args.clear()
        for number, step in enumerate(fused.steps):
            dying = {x for x in (*step.inputs, *step.outputs) if fused.last_uses[x] == number}
            if isinstance(step, Stage):
                self._launch(step, values, dying)
            else:
                values.update(zip(step.outputs, self._nested(step, values), strict=True))
            for x in dying:
                values.pop(x, None)
        return [self._value(x, values) for x in fused.program.outputs]

    def _value(self, x: Atom, values: dict[Atom, Storage]) -> Storage:
        if x in values:
            return values[x]
        # Nothing computes an empty array.
        return _uploaded(self._target, x) if isinstance(x, Literal) else Storage(self._target, x)

    def _launch(self, stage: Stage, values: dict[Atom, Storage], dying: set[Atom]) -> None:
        (nest,), outputs = stage.nests, stage.outputs
        inputs = [x for x in nest.loads if x not in outputs]
        if nest.update:
            base = nest.update.base
            spare = base in dying and base in values and base not in inputs
            if spare and _holders(values, base) == _SOLE_HOLDER:
                values[outputs[0]] = values[base]
            else:
                values[outputs[0]] = self._copy(self._value(base, values), base)
        for x in outputs:
            if x not in values:
                values[x] = Storage(self._target, x)
        operands = [self._value(x, values) for x in inputs]
        self._kernels[stage].launch(
            [x.buffer for x in operands], [values[x].buffer for x in outputs]
        )

    def _copy(self, source: Storage, like: Atom) -> Storage:
        copy, text = (
            Storage(self._target, like),
            _COPY.format(dtype=like.dtype.name, size=source.size),
        )
        _compiled(text, self._target).launch([source.buffer], [copy.buffer])
        return copy

    def _nested(self, step: Control | Equation, values: dict[Atom, Storage]) -> list[Storage]:
        args = [self._value(x, values) for x in step.inputs]
        if not isinstance(step, Control):  # a barrier
            return args
        params, plans = step.equation.params, step.bodies
        if step.equation.primitive is p.cond:
            return self._run(plans["if_true" if np.asarray(args[0]) else "if_false"], args[1:])
        consts, carry = args[: params["consts"]], args[params["consts"] :]
        while np.asarray(carry[0]):
            carry[:0] = consts
            carry = self._run(plans["body"], carry)
        return carry

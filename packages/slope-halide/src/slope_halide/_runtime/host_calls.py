"""The equations that a plan hands back to Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from slope.backend import Atom, Buffer, Equation, Program, Routine, is_static, specialise
from slope.errors import BackendError, DTypeError
from slope_halide._machine import host_target
from slope_halide._plan.instructions import External
from slope_numpy import array_at, as_array, numpy_dtype

HostFunction = Callable[[Sequence[Any], Sequence[Any]], None]  # fills outputs from inputs


class HostCall:
    """What Python does when the plan stops at a step. It is set up for each size as that comes."""

    def __init__(self, step: External) -> None:
        program = Program([], [step.equation], [])

        @functools.lru_cache(maxsize=256)
        def at(*sizes: tuple[str, int]) -> tuple[Equation, HostFunction]:
            (equation,) = specialise(program, dict(sizes)).equations
            return equation, _host_function(equation, step.routine)

        self._at = at
        shapes = (x.shape for x in step.equation.inputs)
        self._is_static = not program.sizes and all(map(is_static, shapes))
        if self._is_static:
            at()  # so that a faulty lowering shows before anything runs

    def __call__(self, addresses: Sequence[int], sizes: Mapping[str, int]) -> None:
        """The addresses are those of its inputs and then its outputs."""
        (_, inputs, _, outputs, _), function = self._at(*() if self._is_static else sizes.items())
        pairs = zip((*inputs, *outputs), addresses, strict=True)
        arrays = [array_at(at, x.shape, numpy_dtype(x.dtype), None) for x, at in pairs]
        function(arrays[: len(inputs)], arrays[len(inputs) :])


def _host_function(equation: Equation, routine: Routine | None) -> HostFunction:
    primitive, atoms, params, _, _ = equation
    if routine is None:
        return _lowered(equation)

    def run(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        args = [Buffer(x.shape, x.dtype, array) for x, array in zip(atoms, inputs, strict=True)]
        result = primitive.run(args, params)
        for output, value in zip(outputs, result if primitive.multiple else [result], strict=True):
            output[...] = as_array(value)

    return run


def _lowered(equation: Equation) -> HostFunction:
    """Compile a user's lowering with Halide's own JIT, which checks every access that it makes."""
    import halide as hl

    primitive, inputs, params, outputs, _ = equation

    def type_of(x: Atom) -> Any:
        if x.dtype.name == "bfloat16":
            return hl.BFloat(16)
        kinds = {"b": lambda _: hl.Bool(), "u": hl.UInt, "i": hl.Int, "f": hl.Float}
        return kinds[x.dtype.kind](x.dtype.bits)

    def buffer(x: Atom, array: Any) -> Any:
        # Halide's buffers take neither of these dtypes from NumPy, so their bits go instead.
        return hl.Buffer(array.view(carrier(x)))

    def carrier(x: Atom) -> Any:
        return np.dtype({"bfloat16": "uint16", "uint64": "int64"}.get(x.dtype.name, x.dtype.name))

    def carried_type(x: Atom) -> Any:
        return hl.Buffer(np.zeros(1, carrier(x))).type()

    def reinterpreted(function: Any, kind: Any) -> Any:
        at, result = [hl.Var() for _ in range(function.dimensions())], hl.Func()
        result[at] = hl.reinterpret(kind, function[at])
        return result

    def failure(error: Exception) -> BackendError:
        return BackendError(f"{primitive}: its halide lowering failed. Correct it.\n{error}")

    try:
        arrays = [hl.ImageParam(carried_type(x), x.ndim) for x in inputs]
        operands = [
            reinterpreted(array, type_of(x)) for array, x in zip(arrays, inputs, strict=True)
        ]
        result = primitive.lowerings["halide"](operands, [x.shape for x in inputs], **params)
        results = list(result) if primitive.multiple else [result]
        found = [(f.dimensions(), f.types()) if isinstance(f, hl.Func) else f for f in results]
        if found != [(x.ndim, [type_of(x)]) for x in outputs]:
            raise DTypeError(
                f"{primitive}: its halide lowering must return a Func for each of "
                f"{', '.join(str(x.spec) for x in outputs)}, but the dimensions and types of what "
                f"it returned are {found}. Make it agree with the type rule."
            )
        results = [
            f if f.type() == carried_type(x) else reinterpreted(f, carried_type(x))
            for f, x in zip(results, outputs, strict=True)
        ]
        target = hl.Target(host_target()).with_feature(hl.TargetFeature.StrictFloat)
        compiled = hl.Pipeline(results).compile_to_callable(arrays, target)
    except hl.HalideError as error:
        raise failure(error) from error

    def run(given: Sequence[Any], wanted: Sequence[Any]) -> None:
        try:
            compiled(*map(buffer, [*inputs, *outputs], [*given, *wanted]))
        except hl.HalideError as error:
            raise failure(error) from error

    return run

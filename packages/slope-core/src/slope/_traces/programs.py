"""The derivative and the batched form of a whole Program. Each is made once per Program."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple, TypeVar

from slope._base.dispatch import Flags
from slope._base.sizes import Extent
from slope._base.values import TensorSpec, Value
from slope._program.ir import Program
from slope._program.staging import Function, Staging, specs_of, stage
from slope._traces.batching import batch_values
from slope._traces.forward import jvp_values
from slope._traces.reverse import vjp_values

T = TypeVar("T")


def present(items: Iterable[T | None]) -> list[T]:
    """The items that are not None."""
    return [item for item in items if item is not None]


def pattern(items: Iterable[object]) -> tuple[bool, ...]:
    """Which items are not None."""
    return tuple([item is not None for item in items])


def refill(items: Iterable[T], flags: Flags) -> list[T | None]:
    """Undo `present`, given the `pattern`."""
    source = iter(items)
    return [next(source) if flag else None for flag in flags]


class Derived(NamedTuple):
    """A Program, the constants that rules brought into it, and a flag for each original output."""

    program: Program
    constants: list[Value]
    flags: tuple[bool, ...]


def jvp_program(program: Program, nonzero: Flags) -> Derived:
    """From inputs and their nonzero tangents to outputs and theirs."""

    def make() -> Derived:
        specs, flags = specs_of(program.inputs), list[bool]()

        def fn(*args: Value) -> list[Value]:
            n = len(specs)
            outs, tangents = jvp_values(program, args[:n], refill(args[n:], nonzero))
            flags.extend(pattern(tangents))
            return outs + present(tangents)

        return Derived(*stage("jvp", fn, [*specs, *compress(specs, nonzero)]), tuple(flags))

    return program.derived(("jvp", *nonzero), make)


def batch_program(program: Program, size: Extent, batched: Flags) -> Derived:
    """The Program for a batch; the flags say which outputs have a batch axis."""

    def make() -> Derived:
        flags: list[bool] = []

        def fn(*args: Value) -> list[Value]:
            outs, has = batch_values(program, size, args, batched)
            flags.extend(has)
            return outs

        pairs = zip(program.inputs, batched, strict=True)
        specs = [TensorSpec((size,) * has + var.shape, var.dtype) for var, has in pairs]
        return Derived(*stage("vmap", fn, specs), tuple(flags))

    return program.derived(("batch", size, *batched), make)


class Halves:
    """Reverse mode of a Program, cut into a forward and a backward Program.

    `forward` returns the outputs and then the residuals, which are whatever the backward pass
    turns out to capture from it. Its flags say which outputs depend on a wanted input.
    """

    def __init__(self, program: Program, wanted: Flags) -> None:
        self._program, self._wanted = program, tuple(wanted)
        with Staging("vjp") as trace:
            args = [trace.new_input(var.spec) for var in program.inputs]
            outs, active, self._pullback = vjp_values(program, args, wanted)
            fn, specs, _ = self._backward_function(active)
            self._residuals = stage("vjp", fn, specs)[1]
            self.forward = Derived(*trace.finish(outs + self._residuals), tuple(active))

    @classmethod
    def of(cls, program: Program, wanted: Flags) -> Halves:
        """The halves for these wanted inputs."""
        return program.derived(("vjp", *wanted), lambda: cls(program, wanted))

    def _backward_function(self, nonzero: Flags) -> tuple[Function, list[TensorSpec], list[bool]]:
        flags: list[bool] = []

        def fn(*cts: Value) -> list[Value]:
            grads = self._pullback(refill(cts, nonzero))
            flags.extend(pattern(grads))
            return present(grads)

        return fn, specs_of(compress(self._program.outputs, nonzero)), flags

    def backward(self, nonzero: Flags) -> Derived:
        """From residuals, constants and nonzero cotangents to the cotangents that it flags.

        There is one for each pattern, since a zero that is multiplied by infinity would be NaN.
        """

        def make() -> Derived:
            fn, specs, flags = self._backward_function(nonzero)
            program, captured = stage("vjp", fn, specs, self._residuals)
            return Derived(program, captured[len(self._residuals) :], tuple(flags))

        return self._program.derived(("pullback", self._wanted, *nonzero), make)

"""Discrete Fourier transforms along one axis, which is not empty. None divides by the length."""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Params
from slope._base.sizes import Extent, taken_as_equal
from slope._base.traits import Traits
from slope._base.values import Literal, TensorSpec, Value
from slope._primitives.elementwise import conj, eq, select, size_as, to_dtype
from slope._primitives.families import Linear, check_axes, check_kind, in_table
from slope._primitives.shape import concatenate, flip, narrow, positions, replaced
from slope.errors import DTypeError, ShapeError


class _Transform(Linear):
    traits = Traits(library=True)

    def check(self, x: Value, axis: int, kinds: str) -> None:
        check_kind(self, x, kinds)
        check_axes(self, (axis,), x.ndim)
        if x.dtype.bits == 16:
            raise DTypeError(f"{self}: cannot work in {x.dtype}. Cast it with .float().")
        if x.shape[axis] == 0:
            raise ShapeError(f"{self}: axis {axis} of shape {x.shape} is empty.")

    def for_batch(self, size: Extent, *, axis: int, **others: Any) -> Params:
        return {"axis": axis + 1, **others}


def _weighted(x: Value, axis: int, length: Extent, weight: float) -> Value:
    """Half of a real signal's spectrum, with each term scaled that stands for its mirror too."""
    at = positions(x.shape, axis)
    is_alone = eq(at, 0) | eq(at * 2, size_as(length, at.dtype))
    return x * to_dtype(select(is_alone, 1, Literal(weight, dtypes.real_part(x.dtype))), x.dtype)


def mirrored(x: Value, axis: int, length: Extent) -> Value:
    """A real signal's whole spectrum, from its first half."""
    rest = conj(flip(narrow(x, axis, 1, length - x.shape[axis]), axes=(axis,)))
    return concatenate(x, rest, axis=axis)


class Fft(_Transform):
    """`fft(x, axis, inverse)` of complex numbers. The exponent is negative unless `inverse`."""

    def infer(self, x: Value, *, axis: int, inverse: bool) -> Any:
        self.check(x, axis, "c")
        return x.spec

    def transpose(self, ct: Value, x: TensorSpec, **params: Any) -> Value:
        return self(ct, **params)  # its matrix is symmetric


class Rfft(_Transform):
    """`rfft(x, axis)`: the first `n // 2 + 1` terms of the transform of `n` real numbers."""

    def infer(self, x: Value, *, axis: int) -> Any:
        self.check(x, axis, "f")
        return replaced(x.shape, axis, x.shape[axis] // 2 + 1), dtypes.complex_of(x.dtype)

    def transpose(self, ct: Value, x: TensorSpec, *, axis: int) -> Value:
        length = x.shape[axis]
        return irfft(_weighted(conj(ct), axis, length, 0.5), axis=axis, length=length)


class Irfft(_Transform):
    """`irfft(x, axis, length)` undoes `rfft` of that many numbers, but for the factor `length`."""

    def infer(self, x: Value, *, axis: int, length: Extent) -> Any:
        self.check(x, axis, "c")
        if not taken_as_equal(x.shape[axis], length // 2 + 1):
            raise ShapeError(f"{self}: axis {axis} of {x.shape} does not suit the length {length}.")
        return replaced(x.shape, axis, length), dtypes.real_part(x.dtype)

    def transpose(self, ct: Value, x: TensorSpec, *, axis: int, length: Extent) -> Value:
        return _weighted(conj(rfft(ct, axis=axis)), axis, length, 2)


fft = Fft("slope.fft", in_table)
rfft = Rfft("slope.rfft", in_table)
irfft = Irfft("slope.irfft", in_table)

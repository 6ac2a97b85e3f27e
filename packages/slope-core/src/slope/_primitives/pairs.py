"""Complex numbers as pairs of reals along a last axis of size 2, which is how they are stored."""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Params, Values
from slope._base.sizes import Extent
from slope._base.values import TensorSpec, Value
from slope._primitives.elementwise import conj, imag, make_complex, real
from slope._primitives.families import Linear, check_kind
from slope._primitives.shape import concatenate, narrow, reshaped
from slope._program.staging import made_by
from slope.errors import ShapeError


def interleaved(first: Value, second: Value) -> Value:
    """Two arrays of one shape, side by side along a new last axis."""
    column = (*first.shape, 1)
    return concatenate(reshaped(first, column), reshaped(second, column), axis=first.ndim)


def halves(x: Value) -> tuple[Value, Value]:
    """Undo `interleaved`."""
    first, second = (reshaped(narrow(x, x.ndim - 1, i, 1), x.shape[:-1]) for i in (0, 1))
    return first, second


class _Reinterpretation(Linear):
    @property
    def inverse(self) -> Linear:
        return from_pairs if self is as_pairs else as_pairs

    def for_batch(self, size: Extent) -> Params:
        return {}

    def simplify(self, args: Values, params: Params) -> Any:
        made = made_by(args[0], self.inverse)
        return made[0][0] if made else None


class AsPairs(_Reinterpretation):
    """The real and the imaginary parts, along a new last axis."""

    def infer(self, x: Value) -> Any:
        check_kind(self, x, "c")
        return (*x.shape, 2), dtypes.real_part(x.dtype)

    def transpose(self, ct: Value, x: TensorSpec) -> Value:
        return conj(from_pairs(ct))


class FromPairs(_Reinterpretation):
    """The inverse of `as_pairs`."""

    def infer(self, x: Value) -> Any:
        if x.shape[-1:] != (2,) or x.dtype not in (dtypes.float32, dtypes.float64):
            raise ShapeError(f"{self}: needs pairs of float32 or float64, not {x.spec}.")
        return x.shape[:-1], dtypes.complex_of(x.dtype)

    def transpose(self, ct: Value, x: TensorSpec) -> Value:
        return as_pairs(conj(ct))


as_pairs: Linear = AsPairs("slope.as_pairs", lambda x: interleaved(real(x), imag(x)))
from_pairs: Linear = FromPairs("slope.from_pairs", lambda x: make_complex(*halves(x)))

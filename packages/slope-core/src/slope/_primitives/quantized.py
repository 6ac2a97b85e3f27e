"""Products with a matrix of 8-bit or 4-bit codes, and the layout that such a matrix has.

Its rows come in panels of 16, and its columns in blocks of 32. `codes` is int32, of shape (panels,
blocks, bits, 16): for each row of a block, `bits` words that take the block's codes in turn. A word
has its even codes in its low half and its odd ones in its high half, lowest bits first, so a shift
of each half gives a pair of neighbours. `scales` is (panels, blocks, 16), and has the bits of
bfloat16 numbers as int16. A weight is its signed code times its block's scale.
"""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.dtypes import float32, int16, int32
from slope._base.values import Value
from slope._primitives.elementwise import bitcast, maximum, round_even, to_dtype
from slope._primitives.products import dot_general
from slope._primitives.reductions import reduce_max
from slope._primitives.shape import (
    all_batched,
    permuted,
    positions,
    reduce_sum,
    reshaped,
    restore,
)
from slope.errors import DTypeError, ShapeError

PANEL, BLOCK = 16, 32
_LEVELS = 2**15 - 1  # on each side of 0, that a row of inputs is rounded to
_LEAST_PEAK = 2.0**-100  # so that the levels over it are finite


def _lowest_bits(shape: tuple[Any, ...], bits: int) -> Value:
    """For each code along the last axis, where it starts in its word."""
    count = positions(shape[-1:], 0, int32)
    return restore((count & 1) * 16 + (count >> 1) * bits, shape, range(len(shape) - 1))


def as_scale(bits: Value) -> Value:
    """The float32 number that an element of `scales` stands for."""
    return bitcast(to_dtype(bits, int32) << 16, dtype=float32)


def decoded(words: Value, scales: Value) -> Value:
    """The float32 rows of words (..., blocks, bits) and scales (..., blocks)."""
    *lead, blocks, bits = words.shape
    shape = (*words.shape, 32 // bits)
    at_top = restore(words, shape, [words.ndim]) << (32 - bits) - _lowest_bits(shape, bits)
    factors = restore(as_scale(scales), shape, [words.ndim - 1, words.ndim])
    return reshaped(to_dtype(at_top >> 32 - bits, float32) * factors, (*lead, blocks * BLOCK))


def encoded(codes: Value, bits: int) -> Value:
    """The words (..., bits) that hold int32 codes (..., 32)."""
    shape = (*codes.shape[:-1], bits, 32 // bits)
    fields = (reshaped(codes, shape) & 2**bits - 1) << _lowest_bits(shape, bits)
    return reduce_sum(fields, axes=(len(shape) - 1,))


def unpacked(codes: Value, scales: Value) -> Value:
    """The whole float32 matrix, or a stack of them."""
    n = scales.ndim - 2  # the axes up to the panels
    words = permuted(codes, (*range(n), n + 2, n, n + 1))
    rows = decoded(words, permuted(scales, (*range(n), n + 1, n)))
    return reshaped(rows, (*rows.shape[: n - 1], rows.shape[n - 1] * PANEL, rows.shape[-1]))


class _WithCodes(Primitive):
    """Takes rows, `codes` and `scales`, which may all be stacked along the same first axes."""

    def infer(self, x: Value, codes: Value, scales: Value, *, transposed: bool = False) -> Any:
        if (codes.dtype, scales.dtype) != (int32, int16) or x.dtype not in (float32, int16):
            raise DTypeError(
                f"{self}: takes float32 or int16, int32 and int16, not {x.dtype}, {codes.dtype} "
                f"and {scales.dtype}."
            )
        if x.ndim >= 2 and scales.ndim == x.ndim + 1:
            *stack, panels, blocks, _ = scales.shape
            sides = [blocks * BLOCK, panels * PANEL][:: -1 if transposed else 1]
            layouts = [(*stack, panels, blocks, bits, PANEL) for bits in (4, 8)]
            fits = x.shape == (*stack, x.shape[-2], sides[0]) and scales.shape[-1] == PANEL
            if fits and codes.shape in layouts:
                return (*x.shape[:-1], sides[1]), float32
        raise ShapeError(
            f"{self}: rows of shape {x.shape} do not fit codes of shape {codes.shape} and scales "
            f"of shape {scales.shape}. Make those with nn.quantize."
        )

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        assert tangents[0] is not None
        transposed = params.get("transposed", False)
        return self.bind(args, params), packed_dot(tangents[0], *args[1:], transposed=transposed)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        matrix, back = args[1:], not params.get("transposed")
        out = self.bind(args, params)
        return out, lambda ct: [packed_dot(ct, *matrix, transposed=back), None, None]

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        x, *matrix = args
        if any(batched[1:]) or x.ndim > 3:
            return self.bind(all_batched(args, batched), params)
        size, rows, depth = x.shape
        out = self.bind([reshaped(x, (size * rows, depth)), *matrix], params)
        return reshaped(out, (size, rows, out.shape[-1]))


class PackedDot(_WithCodes):
    """`x @ matrix.T` in float32, or if `transposed`, `x @ matrix`, for a matrix of codes."""


class QuantizedLinear(_WithCodes):
    """`packed_dot` of rows that are first rounded to 16 bits. Derivatives ignore the rounding."""


def _by_unpacking(x: Value, codes: Value, scales: Value, *, transposed: bool) -> Value:
    stack = tuple(range(x.ndim - 2))
    contract = (x.ndim - 1,), (x.ndim - 1 - transposed,)
    matrix = unpacked(codes, scales)
    return dot_general(to_dtype(x, float32), matrix, contract=contract, batch=(stack, stack))


def _by_rounding(x: Value, codes: Value, scales: Value) -> Value:
    last = (x.ndim - 1,)
    peak = maximum(reduce_max(abs(x), axes=last), _LEAST_PEAK)
    levels = to_dtype(round_even(x * restore(_LEVELS / peak, x.shape, last)), int16)
    out = packed_dot(levels, codes, scales, transposed=False)
    return out * restore(peak / _LEVELS, out.shape, last)


packed_dot = PackedDot("slope.packed_dot", _by_unpacking)
quantized_linear = QuantizedLinear("slope.quantized_linear", _by_rounding)

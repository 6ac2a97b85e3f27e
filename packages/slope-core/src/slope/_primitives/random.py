"""Counter-based random bits: the SplitMix64 sequence, of which any term is computed directly."""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Flags, Params, Primitive, Values
from slope._base.sizes import Extent
from slope._base.values import Value
from slope._primitives.shape import positions, restore
from slope.errors import DTypeError

GAMMA = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31


def term(seed: Value, index: Value) -> Value:
    """Term number `index`, counting from 0, of the sequence that starts at `seed`."""
    z = seed + (index + 1) * GAMMA
    for shift, factor in ROUNDS:
        z = (z ^ (z >> shift)) * factor
    return z ^ (z >> LAST_SHIFT)


def _terms(seed: Value, *, count: Extent) -> Value:
    shape = (*seed.shape, count)
    return term(restore(seed, shape, (seed.ndim,)), positions(shape, seed.ndim, dtypes.uint64))


class RandomBits(Primitive):
    """The first `count` terms for each uint64 seed, along a new last axis."""

    def infer(self, seed: Value, *, count: Extent) -> Any:
        if seed.dtype is not dtypes.uint64:
            raise DTypeError(f"random_bits: the seed must be uint64, not {seed.dtype}.")
        return (*seed.shape, count), seed.dtype

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(args, params)


random_bits = RandomBits("random_bits", _terms)

"""The stream of random seeds, and how it passes through tracing and vmap.

The state is a seed and a count of draws; draw number n uses term n of the seed's sequence. A
traced function takes the state as two hidden inputs, and its caller advances the count by the
number of draws that the trace made, so compiled and eager code see the same stream.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

from slope._base.dispatch import Values, state
from slope._base.dtypes import uint64
from slope._base.values import Literal, TensorSpec, Value
from slope._primitives.random import random_bits, term
from slope._program.ir import Program
from slope._program.staging import Function, Staging
from slope._traces.batching import Batched, Batching
from slope.errors import TransformError

_lock = threading.Lock()
_seed = int.from_bytes(os.urandom(8), "little")
_count = 0


def manual_seed(seed: int) -> None:
    """Restart the stream of random numbers, which all threads share."""
    set_rng_state((seed, 0))


def get_rng_state() -> tuple[int, int]:
    """The seed and the number of draws since it was set."""
    with _lock:
        return _seed, _count


def set_rng_state(rng_state: tuple[int, int]) -> None:
    """Continue the stream from a state that `get_rng_state` returned."""
    global _seed, _count
    seed, count = rng_state
    if not (hasattr(seed, "__index__") and hasattr(count, "__index__")):
        raise TypeError(f"a random seed and its count must be ints, not {rng_state!r}.")
    with _lock:
        _seed, _count = int(seed), int(count)


class _Hidden(Value):
    """Stands for half of the state among the values that a trace captures."""

    __slots__ = ()

    def __init__(self) -> None:
        self.shape, self.dtype = (), uint64


SEED, COUNT = _Hidden(), _Hidden()


class _Drawing(Staging):
    draws = 0


def reserve(draws: int) -> tuple[Value, Value]:
    """The current seed and count. The count then advances by `draws`."""
    global _count
    staging = state.staging
    seed: Value
    count: Value
    if staging is None:
        with _lock:
            seed, count = Literal(_seed, uint64), Literal(_count, uint64)
            _count += draws
    elif isinstance(staging, _Drawing):
        seed, count = SEED + 0, COUNT + staging.draws
        staging.draws += draws
    else:
        raise TransformError(
            "a derivative rule or a decomposition drew random numbers. Draw them outside it and "
            "pass them as an argument."
        )
    for trace in state.traces:
        if isinstance(trace, Batching) and (staging is None or trace.level > staging.level):
            if trace.randomness == "error":
                raise TransformError(
                    'vmap: the function draws random numbers. Pass randomness="different" for '
                    'a draw per example, or randomness="same" for one that they share.'
                )
            if trace.randomness == "different":
                # Inverting the seed keeps the examples' seeds apart from the draws of its stream.
                seed = Batched(trace, random_bits(~seed, count=trace.size))
    return seed, count


def next_seed() -> Value:
    """The seed for one draw."""
    return term(*reserve(1))


class Traced(NamedTuple):
    """A user's function as a Program, with the values that its first inputs take."""

    program: Program
    captured: list[Value]
    draws: int

    def leading(self, stream: Values | None = None) -> list[Value]:
        """The first operands for one run, which uses `stream` or else advances the current one."""
        if not self.draws:
            return self.captured
        hidden: dict[Value, Value] = dict(
            zip((SEED, COUNT), stream or reserve(self.draws), strict=True)
        )
        return [hidden.get(value, value) for value in self.captured]


def trace_function(
    name: str, fn: Function, specs: Sequence[TensorSpec], captured: Values = ()
) -> Traced:
    """Like `stage`, for a function that may draw random numbers."""
    with _Drawing(name, captured) as trace:
        return Traced(*trace.finish(fn(*map(trace.new_input, specs))), trace.draws)

"""The stream of random seeds, and how it passes through tracing and vmap.

The state is a seed and a count of draws; draw number n uses term n of the seed's sequence. A
traced function takes the state as two hidden inputs, and its caller advances the count by the
number of draws that the trace made, so compiled and eager code see the same stream. If
the function sets the state, its later draws are constants, and its caller leaves the stream where
the function did.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from slope._base.dispatch import Values, state
from slope._base.dtypes import uint64
from slope._base.forks import fork_safe_lock
from slope._base.values import Literal, TensorSpec, Value
from slope._primitives.random import random_bits, term
from slope._program.ir import Program
from slope._program.staging import Function, Staging
from slope._traces.batching import Batched, Batching
from slope.errors import TracedValueError, TransformError

_lock = fork_safe_lock()
_seed = int.from_bytes(os.urandom(8), "little")
_count = 0


def manual_seed(seed: int) -> None:
    """Restart the stream of random numbers, which all threads share."""
    set_rng_state((seed, 0))


def get_rng_state() -> tuple[int, int]:
    """The seed and the number of draws since it was set.

    Inside a traced function they may not be known, and the result then serves only for a
    `set_rng_state` in the same function.
    """
    if drawing := _drawing("read the random state"):
        unknown: Any = _Place(drawing, drawing.count)
        return unknown if drawing.seed is None else (drawing.seed, drawing.count)
    with _lock:
        return _seed, _count


def set_rng_state(rng_state: tuple[int, int]) -> None:
    """Continue the stream from a state that `get_rng_state` returned."""
    global _seed, _count
    drawing = _drawing("set the random state")
    if isinstance(rng_state, _Place):
        if rng_state.drawing is not drawing:
            raise TransformError(
                f"set_rng_state: this state was read inside {rng_state.drawing.name}, and holds "
                "only there. Read and set it in the same traced function, or both outside."
            )
        drawing.seed, drawing.count = None, rng_state.count
        return
    seed, count = rng_state
    if not (hasattr(seed, "__index__") and hasattr(count, "__index__")):
        raise TypeError(f"a random seed and its count must be ints, not {rng_state!r}.")
    if drawing:
        drawing.seed, drawing.count, drawing.seeded = int(seed), int(count), True
        return
    with _lock:
        _seed, _count = int(seed), int(count)


class _Hidden(Value):
    """Stands for half of the state among the values that a trace captures."""

    __slots__ = ()

    def __init__(self) -> None:
        self.shape, self.dtype = (), uint64


SEED, COUNT = _Hidden(), _Hidden()


class _Drawing(Staging):
    """The trace of a user's function, and where that function is in the stream."""

    seed: int | None = None  # None in the caller's stream, where `count` starts at 0
    count = 0
    draws = 0  # how far it has gone in the caller's stream
    seeded = False  # whether it has ever left that
    own: tuple[Value, int] | None = None  # the seed and the count inside `seeded`


def _drawing(action: str) -> _Drawing | None:
    """The function that is being traced, if one is."""
    staging = state.staging
    if staging is None or isinstance(staging, _Drawing):
        return staging
    raise TransformError(
        f"a derivative rule or a decomposition {action}. Draw the numbers outside it and pass them "
        "as an argument."
    )


class _Place:
    """A state in the stream of a traced function's caller, which differs from call to call."""

    def __init__(self, drawing: _Drawing, count: int) -> None:
        self.drawing, self.count = drawing, count

    def __repr__(self) -> str:
        return f"<the random state after {self.count} draw(s) in {self.drawing.name}>"

    def _unknown(self, *_: object) -> NoReturn:
        raise TracedValueError(
            f"get_rng_state: inside {self.drawing.name} the state differs from call to call, so it "
            "can only be passed to set_rng_state. Read it outside the traced function."
        )

    __iter__ = __getitem__ = __eq__ = _unknown


def reserve(draws: int) -> tuple[Value, Value]:
    """The current seed and count. The count then advances by `draws`."""
    global _count
    staging = _drawing("drew random numbers")
    seed: Value
    count: Value
    if staging is None:
        with _lock:
            seed, count = Literal(_seed, uint64), Literal(_count, uint64)
            _count += draws
    elif staging.own:
        seed, count = staging.own[0], Literal(staging.own[1], uint64)
        staging.own = seed, staging.own[1] + draws
    elif staging.seed is None:
        seed, count = SEED + 0, COUNT + staging.count
        staging.count += draws
        staging.draws = max(staging.draws, staging.count)
    else:
        seed, count = Literal(staging.seed, uint64), Literal(staging.count, uint64)
        staging.count += draws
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


@contextmanager
def seeded(seed: Value) -> Iterator[None]:
    """Have the function that is being traced draw from a seed that is one of its values."""
    drawing = _drawing("set a seed")
    if drawing is None or seed.spec != ((), uint64):
        raise TransformError(
            f"seeded: needs a 0-d uint64 tensor, inside jit, but got {seed.spec}. For an int, or "
            "outside jit, use slope.manual_seed."
        )
    before, drawing.own = drawing.own, (seed, 0)
    try:
        yield
    finally:
        drawing.own = before


def next_seed() -> Value:
    """The seed for one draw."""
    return term(*reserve(1))


class Traced(NamedTuple):
    """A user's function as a Program, with the values that its first inputs take."""

    program: Program
    captured: list[Value]
    draws: int  # from its caller's stream
    seeded: bool  # whether it sets a seed
    # If it leaves the stream anywhere but `draws` further on: the seed, or None for the caller's,
    # and the count, which for the caller's seed starts at 0.
    leaves_at: tuple[int | None, int] | None

    def leading(self, stream: Values | None = None) -> list[Value]:
        """The first operands for one run, which uses `stream` or else advances the current one."""
        if self.seeded:
            _note_seeding()
        if stream is None and self.leaves_at:
            stream = self.advance(self.draws)
        if not self.draws:
            return self.captured
        hidden: dict[Value, Value] = dict(
            zip((SEED, COUNT), stream or reserve(self.draws), strict=True)
        )
        return [hidden.get(value, value) for value in self.captured]

    def advance(self, draws: int) -> Values:
        """`reserve`, and then move the stream to where the function leaves it."""
        before: Any = get_rng_state()
        stream = reserve(draws) if draws else ()
        if self.leaves_at:
            seed, count = self.leaves_at
            if seed is not None:
                set_rng_state((seed, count))
            elif isinstance(before, _Place):
                before.drawing.count = before.count + count
            else:
                set_rng_state((before[0], before[1] + count))
        return stream


def _note_seeding() -> None:
    """Account for a call of a traced function whose draws may be constants."""
    if any(isinstance(t, Batching) and t.randomness == "different" for t in state.traces):
        raise TransformError(
            'vmap: with randomness="different", a traced function inside it cannot set the seed. '
            "Call manual_seed or set_rng_state before vmap."
        )
    if isinstance(state.staging, _Drawing):
        state.staging.seeded = True


def trace_function(
    name: str, fn: Function, specs: Sequence[TensorSpec], captured: Values = ()
) -> Traced:
    """Like `stage`, for a function that may draw random numbers."""
    with _Drawing(name, captured) as trace:
        program, used = trace.finish(fn(*map(trace.new_input, specs)))
    end = trace.seed, trace.count
    leaves_at = None if end == (None, trace.draws) else end
    return Traced(program, used, trace.draws, trace.seeded, leaves_at)

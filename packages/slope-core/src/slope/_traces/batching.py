"""Vectorisation: each value stands for a batch, which lies along its first axis."""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Flags, Params, Primitive, Trace, Values
from slope._base.sizes import Extent
from slope._base.values import Tracer, Value
from slope._primitives.shape import repeated
from slope._program.staging import Function


class Batched(Tracer):
    """One example of `whole`."""

    __slots__ = ("whole",)

    def __init__(self, trace: Trace, whole: Value) -> None:
        self.trace, self.shape, self.dtype, self.whole = trace, whole.shape[1:], whole.dtype, whole

    @property
    def device(self) -> str | None:  # type: ignore[override]
        return self.whole.device


class Batching(Trace):
    """The trace of `vmap`."""

    def __init__(self, size: Extent, randomness: str = "error") -> None:
        super().__init__("vmap")
        self.size, self.randomness = size, randomness

    def join(self, value: Value, batched: bool) -> Value:
        """The value that the transformed function sees."""
        return Batched(self, value) if batched else value

    def split(self, values: Values) -> tuple[list[Value], list[bool]]:
        """The whole batches, and which values have one."""
        wholes = [x.whole if isinstance(x, Batched) and x.trace is self else x for x in values]
        return wholes, [x.trace is self for x in values]

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        if primitive.decompose and "batch" in primitive.missing_rules:
            return primitive.decompose(*args, **params)
        if not primitive.multiple:
            primitive.infer(*args, **params)  # so that errors speak of one example's shapes
            return Batched(self, primitive.batch(*self.split(args), params))
        return list(map(self.join, *primitive.batch(*self.split(args), params)))


def batch_values(
    fn: Function, size: Extent, args: Values, batched: Flags
) -> tuple[list[Value], list[bool]]:
    """The results of `fn` for a batch, and which of them have a batch axis."""
    with Batching(size) as trace:
        return trace.split(fn(*map(trace.join, args, batched)))


def with_batch(values: Values, has: Flags, needs: Flags, size: Extent) -> list[Value]:
    """The values, with a batch axis given to those that need one and lack it."""
    rows = zip(values, has, needs, strict=True)
    return [repeated(x, size) if need and not have else x for x, have, need in rows]

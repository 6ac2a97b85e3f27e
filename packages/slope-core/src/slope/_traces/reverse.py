"""Reverse mode: a tape of pullbacks. They apply primitives, so they can be transformed in turn.

On the tape, a complex cotangent `c` stands for the map from a tangent `t` to `real(c * t)`, so the
rule of a holomorphic function is that of the real one. Users see its conjugate, as in PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from slope._base.dispatch import (
    Flags,
    Params,
    Primitive,
    Tangents,
    Trace,
    Values,
    current_source,
    state,
    tick,
)
from slope._base.source import Source
from slope._base.values import Tracer, Value
from slope._primitives.elementwise import conjugate
from slope._program.staging import Function
from slope._traces.forward import is_differentiable

Pullback: TypeAlias = Callable[[Tangents], list[Value | None]]
# A pullback, the slots of its operands (0 if not recorded), those of its results, and its line.
_Entry: TypeAlias = tuple[Callable[[Any], Tangents], list[int], int | list[int], Source | None]


class Recorded(Tracer):
    """A value whose cotangent will be gathered in `slot`."""

    __slots__ = ("primal", "slot")

    def __init__(self, trace: Trace, primal: Value) -> None:
        self.trace, self.shape, self.dtype = trace, primal.shape, primal.dtype
        self.primal, self.slot = primal, tick()

    def underlying(self) -> Value:
        return self.primal


class Tape(Trace):
    """The trace of `vjp` and `grad`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._entries: list[_Entry] = []

    def split(self, values: Values) -> tuple[list[Value], list[int]]:
        """The primals, and the slot of each, which is 0 if it does not depend on an input."""
        primals, slots = [], []
        for x in values:
            if x.trace is self:
                assert isinstance(x, Recorded)
                primals.append(x.primal)
                slots.append(x.slot)
            else:
                primals.append(x)
                slots.append(0)
        return primals, slots

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        if primitive.decompose and "vjp" in primitive.missing_rules:
            return primitive.decompose(*args, **params)
        primals, slots, wanted = [], [], []
        x: Any
        for x in args:  # `split`, written out because this runs for every op
            mine = x.trace is self
            primals.append(x.primal if mine else x)
            slots.append(x.slot if mine else 0)
            wanted.append(mine)
        out, pullback = primitive.vjp(primals, wanted, params)
        if pullback is None:
            return out
        # Finding the line is only worth its time where something will report it.
        source = current_source() if state.staging or state.watch else None
        if primitive.multiple:
            outs = [Recorded(self, x) if is_differentiable(self, primitive, x) else x for x in out]
            self._entries.append((pullback, slots, self.split(outs)[1], source))
            return outs
        if (out.trace or out.dtype.kind != "f") and not is_differentiable(self, primitive, out):
            return out
        result = Recorded(self, out)
        self._entries.append((pullback, slots, result.slot, source))
        return result

    def backward(
        self, outputs: Sequence[int], cts: Tangents, inputs: Sequence[int], *, once: bool = False
    ) -> list[Value | None]:
        """Carry cotangents from output slots to input slots. `once` frees residuals on the way."""
        sums: dict[int, Value] = {}

        def accumulate(slots: Sequence[int], grads: Tangents) -> None:
            for i, slot in enumerate(slots):  # a strict zip costs as much as the rest
                if slot and (grad := grads[i]) is not None:
                    sums[slot] = sums[slot] + grad if slot in sums else grad

        accumulate(outputs, cts)
        entries = self._entries if once else list(self._entries)
        outer = state.source
        try:
            while entries:
                pullback, operands, results, source = entries.pop()
                ct: Any
                if isinstance(results, int):
                    ct = sums.pop(results, None)
                    if ct is None:
                        continue
                else:
                    ct = [sums.pop(slot, None) for slot in results]
                    if all(part is None for part in ct):
                        continue
                if source is not None:
                    state.source = Source(source.file, source.line, backward=True)
                accumulate(operands, pullback(ct))
        finally:
            state.source = outer
        return [sums.get(slot) for slot in inputs]


def conjugated(cts: Tangents) -> list[Value | None]:
    """Cotangents on their way between users and the tape."""
    return [ct and conjugate(ct) for ct in cts]


def vjp_values(
    fn: Function, primals: Values, wanted: Flags, kind: type[Tape] = Tape
) -> tuple[list[Value], Flags, Pullback]:
    """The results of `fn`, which of them depend on a wanted operand, and the pullback."""
    with kind("vjp") as tape:
        args = [Recorded(tape, x) if want else x for x, want in zip(primals, wanted, strict=True)]
        outs, outputs = tape.split(fn(*args))
    inputs = tape.split(args)[1]
    return outs, [slot != 0 for slot in outputs], lambda cts: tape.backward(outputs, cts, inputs)

"""Primitives that run one sub-program once, such as `checkpoint`."""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Flags, Params, Tangents, Values
from slope._control.nested import Nested
from slope._control.printing import silent
from slope._primitives.markers import barrier
from slope._primitives.shape import batch_size
from slope._traces.programs import (
    Derived,
    batch_program,
    jvp_program,
    pattern,
    present,
    refill,
)
from slope._traces.reverse import vjp_values


class Whole(Nested):
    """Transforms turn it into the same primitive with a transformed body."""

    def _apply(self, derived: Derived, args: Values, params: Params) -> Any:
        return self.bind([*derived.constants, *args], {**params, "body": derived.program})

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        derived = jvp_program(params["body"], pattern(tangents))
        results, n = self._apply(derived, [*args, *present(tangents)], params), len(derived.flags)
        return results[:n], refill(results[n:], derived.flags)

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        derived = batch_program(params["body"], batch_size(args, batched), batched)
        return self._apply(derived, args, params), derived.flags


class Checkpoint(Whole):
    """Runs `body`. Reverse mode keeps only the operands, and runs it again."""

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        def pullback(cts: Tangents) -> Tangents:
            # The cotangents pass the barrier too, so the second run cannot be moved earlier.
            held, n = barrier.bind([*args, *present(cts)], {}), len(args)
            again = vjp_values(silent(params["body"]), held[:n], wanted)[2]
            return again(refill(held[n:], pattern(cts)))

        return self.bind(args, params), pullback


checkpoint = Checkpoint("checkpoint")

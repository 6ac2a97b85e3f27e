"""`call`, which is a jitted function inside another transform, and `checkpoint`."""

from __future__ import annotations

from typing import Any

from slope._backends.compiled import Compiled, run_placed
from slope._base import placement
from slope._base.dispatch import Flags, Params, Tangents, Values, state
from slope._control.nested import Nested
from slope._primitives.markers import barrier
from slope._primitives.shape import batch_size
from slope._traces.programs import (
    Derived,
    Halves,
    batch_program,
    jvp_program,
    pattern,
    present,
    refill,
)
from slope._traces.reverse import vjp_values


class _Whole(Nested):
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


class Call(_Whole):
    """Runs `body` compiled by `backend`, or by the current backend if that is None."""

    def run(self, args: Values, params: Params) -> Any:
        if state.watch is not None:  # debug_nans has to see every op
            return params["body"].evaluate(args)
        if placement.in_use:
            return run_placed(params["body"], params["backend"], (), args)
        return Compiled.of(params["body"], params["backend"])(args)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        halves = Halves.of(params["body"], wanted)
        results, n = self._apply(halves.forward, args, params), len(halves.forward.flags)
        residuals = results[n:]

        def pullback(cts: Tangents) -> Tangents:
            program, constants, flags = halves.backward(pattern(cts))
            operands = [*residuals, *constants, *present(cts)]
            return refill(self.bind(operands, {**params, "body": program}), flags)

        return results[:n], pullback


class Checkpoint(_Whole):
    """Runs `body`. Reverse mode keeps only the operands, and runs it again."""

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        def pullback(cts: Tangents) -> Tangents:
            # The cotangents pass the barrier too, so the second run cannot be moved earlier.
            held, n = barrier.bind([*args, *present(cts)], {}), len(args)
            return vjp_values(params["body"], held[:n], wanted)[2](refill(held[n:], pattern(cts)))

        return self.bind(args, params), pullback


call = Call("call")
checkpoint = Checkpoint("checkpoint")

"""`call`, which is a jitted function inside another transform."""

from __future__ import annotations

from typing import Any

from slope._base import placement
from slope._base.dispatch import Flags, Params, Tangents, Values, state
from slope._compiler.compiled import run, run_placed
from slope._control.whole import Whole
from slope._traces.programs import Halves, pattern, present, refill


class Call(Whole):
    """Runs `body` compiled by `backend`, or by the current backend if that is None."""

    def run(self, args: Values, params: Params) -> Any:
        if state.watch is not None:  # debug_nans has to see every op
            return params["body"].evaluate(args)
        if placement.none_elsewhere(args):
            return run(params["body"], params["backend"], (), args)
        return run_placed(params["body"], params["backend"], (), args)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        halves = Halves.of(params["body"], wanted)
        results, n = self._apply(halves.forward, args, params), len(halves.forward.flags)
        residuals = results[n:]

        def pullback(cts: Tangents) -> Tangents:
            program, constants, flags = halves.backward(pattern(cts))
            operands = [*residuals, *constants, *present(cts)]
            return refill(self.bind(operands, {**params, "body": program}), flags)

        return results[:n], pullback


call = Call("call")

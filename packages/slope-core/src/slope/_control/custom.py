"""Functions with a derivative rule of the user's own.

`body` is a Program, or the Python function itself where nothing is being staged or mapped, which
lets it use concrete values. `rule` stays a Python function, since it may call the function again.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any, TypeAlias

from slope._base.dispatch import Flags, Params, Tangents, Values
from slope._base.values import Value
from slope._control.nested import Nested
from slope._primitives.shape import batch_size, or_zeros, reduce_sum
from slope._program.staging import specs_of, stage_closed
from slope._traces.batching import Batching, with_batch
from slope._traces.programs import batch_program, pattern, present, refill
from slope._traces.reverse import vjp_values

# (operands, tangents) gives the results and their tangents.
JvpRule: TypeAlias = Callable[[Values, Tangents], tuple[Values, Values]]
# (operands, wanted) gives the results, the residuals, and (residuals, cotangents) -> cotangents.
Backward: TypeAlias = Callable[[Values, Values], Tangents]
VjpRule: TypeAlias = Callable[[Values, Flags], tuple[Values, Values, Backward]]


def _transposed(linear: Callable[[list[Value]], Tangents], at: list[Value], cts: Tangents) -> Any:
    """Apply the transpose of a linear function, by running a tape over it."""
    flags: list[bool] = []

    def fn(*args: Value) -> Values:
        outs = linear(list(args))
        flags.extend(pattern(outs))
        return present(outs)

    pullback = vjp_values(fn, at, [x.dtype.kind == "f" for x in at])[2]
    return pullback(list(compress(cts, flags)))


class _Custom(Nested):
    def _rule_for_batch(self, rule: Any, batched: Flags) -> Any:
        raise NotImplementedError

    def _rule_past_first(self, rule: Any) -> Any:
        raise NotImplementedError

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        size = batch_size(args, batched)
        program, constants, flags = batch_program(params["body"], size, batched)
        assert not constants  # batching calls no rule of the user's
        everything = [True] * len(flags)
        body = stage_closed(
            lambda *xs: with_batch(program(*xs), flags, everything, size), specs_of(args)
        )
        rule = self._rule_for_batch(params["rule"], batched)
        return self.bind(args, {"body": body, "rule": rule}), everything

    def guard(self, live: Value, args: Values, params: Params) -> Any:
        return super().guard(live, args, {**params, "rule": self._rule_past_first(params["rule"])})


def _whole(trace: Batching, values: Values) -> list[Value]:
    return with_batch(*trace.split(values), [True] * len(values), trace.size)


class CustomJvp(_Custom):
    """`custom_jvp(*operands, body, rule)`. Reverse mode transposes the rule."""

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        outs, douts = params["rule"](args, tangents)
        return list(outs), douts

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        def linear(*tangents: Value) -> Values:
            outs, douts = params["rule"](args, refill(tangents, wanted))
            return [*outs, *douts]

        zeros = [or_zeros(None, x) for x in compress(args, wanted)]
        results, _, pullback = vjp_values(linear, zeros, [True] * len(zeros))
        n = len(results) // 2
        return results[:n], lambda cts: refill(pullback([None] * n + list(cts)), wanted)

    def _rule_for_batch(self, rule: JvpRule, batched: Flags) -> JvpRule:
        def mapped(args: Values, tangents: Tangents) -> tuple[Values, Values]:
            with Batching(batch_size(args, batched)) as trace:
                pairs = zip(tangents, batched, strict=True)
                given = [None if t is None else trace.join(t, has) for t, has in pairs]
                outs, douts = rule(list(map(trace.join, args, batched)), given)
                return _whole(trace, outs), _whole(trace, douts)

        return mapped

    def _rule_past_first(self, rule: JvpRule) -> JvpRule:
        return lambda args, tangents: rule(args[1:], tangents[1:])


class CustomVjp(_Custom):
    """`custom_vjp(*operands, body, rule)`. Forward mode transposes the backward function."""

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        outs, residuals, backward = params["rule"](args, wanted)
        specs = specs_of(outs)
        return list(outs), lambda cts: backward(residuals, list(map(or_zeros, cts, specs)))

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        outs, residuals, backward = params["rule"](args, pattern(tangents))
        zeros = [or_zeros(None, out) for out in outs]
        return list(outs), _transposed(lambda cts: backward(residuals, cts), zeros, tangents)

    def _rule_for_batch(self, rule: VjpRule, batched: Flags) -> VjpRule:
        def mapped(args: Values, wanted: Flags) -> tuple[Values, Values, Backward]:
            size = batch_size(args, batched)
            with Batching(size) as trace:
                outs, residuals, backward = rule(list(map(trace.join, args, batched)), wanted)
                outs, (residuals, has) = _whole(trace, outs), trace.split(residuals)

            def mapped_backward(residuals: Values, cts: Values) -> Tangents:
                with Batching(size) as trace:
                    examples = [trace.join(ct, True) for ct in cts]
                    grads = backward(list(map(trace.join, residuals, has)), examples)
                    wholes = refill(_whole(trace, present(grads)), pattern(grads))
                # An operand that the examples share gets the sum of their cotangents.
                pairs = zip(wholes, batched, strict=True)
                return [g if g is None or own else reduce_sum(g, axes=(0,)) for g, own in pairs]

            return outs, residuals, mapped_backward

        return mapped

    def _rule_past_first(self, rule: VjpRule) -> VjpRule:
        def shorter(args: Values, wanted: Flags) -> tuple[Values, Values, Backward]:
            outs, residuals, backward = rule(args[1:], wanted[1:])
            return outs, residuals, lambda *given: [None, *backward(*given)]

        return shorter


custom_jvp = CustomJvp("custom_jvp")
custom_vjp = CustomVjp("custom_vjp")

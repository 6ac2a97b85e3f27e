"""Functions with a derivative rule of the user's own.

`body` is a Program, or the Python function itself where nothing is being staged or mapped, which
lets it use concrete values. `rule` stays a Python function, since it may call the function again.
The first `closed` operands are what the function closed over, of which the rule says nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, compress
from typing import Any, TypeAlias

from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.values import Value
from slope._control.nested import Nested, while_live
from slope._control.whole import Whole
from slope._primitives.markers import copy, stop_gradient
from slope._primitives.shape import batch_size, or_zeros, reduce_sum
from slope._program.staging import specs_of, stage_closed
from slope._traces.batching import Batching, with_batch
from slope._traces.forward import closure_error, jvp_values
from slope._traces.programs import batch_program, pattern, present, refill
from slope._traces.reverse import Tape, vjp_values

# (operands, tangents) gives the results and their tangents.
JvpRule: TypeAlias = Callable[[Values, Tangents], tuple[Values, Values]]
# (residuals, cotangents of the results) gives the cotangents of the operands.
Backward: TypeAlias = Callable[[Values, Values], Tangents]
# The operands give the results, the residuals and the backward function.
VjpRule: TypeAlias = Callable[[Values], tuple[Values, Values, Backward]]


class _Transposing(Tape):
    """A tape over a linear function, which follows what it computes whatever its derivative is.

    The rule of a linear function applies that function to the tangents, so using the rule again
    would never end.
    """

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        hides_one = isinstance(primitive, Whole) and custom_jvp in params["body"].primitives
        if primitive is custom_jvp or hides_one:
            return list(params["body"](*args))
        return super().process(copy if primitive is stop_gradient else primitive, args, params)


def _transposed(linear: Callable[[list[Value]], Tangents], at: list[Value], cts: Tangents) -> Any:
    """Apply the transpose of a linear function, by running a tape over it."""
    flags: list[bool] = []

    def fn(*args: Value) -> Values:
        outs = linear(list(args))
        flags.extend(pattern(outs))
        return present(outs)

    pullback = vjp_values(fn, at, [x.dtype.is_inexact for x in at])[2]
    return pullback(list(compress(cts, flags)))


class _Custom(Nested):
    def _rule_for_batch(self, rule: Any, batched: Flags) -> Any:
        raise NotImplementedError

    def _guarded_rule(self, rule: Any) -> Any:
        raise NotImplementedError

    def _needs_rule(self, active: Flags, params: Params) -> bool:
        """Whether an argument is differentiated. If only the closure is, the body serves."""
        closure, own = any(active[: params["closed"]]), any(active[params["closed"] :])
        if closure and own:
            raise closure_error(self)
        return own

    def _jvp_by_rule(self, rule: Any, args: Values, tangents: Tangents) -> tuple[Any, Any]:
        raise NotImplementedError

    def _vjp_by_rule(self, rule: Any, args: Values, wanted: Flags) -> tuple[Any, Any]:
        raise NotImplementedError

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        if self._needs_rule(pattern(tangents), params):
            return self._jvp_by_rule(params["rule"], args, tangents)
        return jvp_values(params["body"], args, tangents)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        if self._needs_rule(wanted, params):
            return self._vjp_by_rule(params["rule"], args, wanted)
        outs, _, pullback = vjp_values(params["body"], args, wanted)
        return outs, pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        size = batch_size(args, batched)
        program, constants, flags = batch_program(params["body"], size, batched)
        assert not constants  # batching calls no rule of the user's
        everything = [True] * len(flags)
        body = stage_closed(
            lambda *xs: with_batch(program(*xs), flags, everything, size), specs_of(args)
        )
        rule = self._rule_for_batch(params["rule"], batched)
        return self.bind(args, {**params, "body": body, "rule": rule}), everything

    def guard(self, live: Value, args: Values, params: Params) -> Any:
        changed = {"rule": self._guarded_rule(params["rule"]), "closed": params["closed"] + 1}
        return super().guard(live, args, {**params, **changed})


def _whole(trace: Batching, values: Values) -> list[Value]:
    return with_batch(*trace.split(values), [True] * len(values), trace.size)


class CustomJvp(_Custom):
    """`custom_jvp(*operands, closed, body, rule)`. Reverse mode transposes the rule."""

    def _jvp_by_rule(self, rule: JvpRule, args: Values, tangents: Tangents) -> tuple[Any, Any]:
        outs, douts = rule(args, tangents)
        return list(outs), douts

    def _vjp_by_rule(self, rule: JvpRule, args: Values, wanted: Flags) -> tuple[Any, Any]:
        def linear(*tangents: Value) -> Values:
            outs, douts = rule(args, refill(tangents, wanted))
            return [*outs, *douts]

        zeros = [or_zeros(None, x) for x in compress(args, wanted)]
        results, _, pullback = vjp_values(linear, zeros, [True] * len(zeros), _Transposing)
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

    def _guarded_rule(self, rule: JvpRule) -> JvpRule:
        def guarded(args: Values, tangents: Tangents) -> tuple[Values, Values]:
            both = while_live(args[0], lambda: [*chain(*rule(args[1:], tangents[1:]))])
            return both[: len(both) // 2], both[len(both) // 2 :]

        return guarded


class CustomVjp(_Custom):
    """`custom_vjp(*operands, closed, body, rule)`. Forward mode transposes the backward pass."""

    def _vjp_by_rule(self, rule: VjpRule, args: Values, wanted: Flags) -> tuple[Any, Any]:
        outs, residuals, backward = rule(args)
        specs = specs_of(outs)
        return list(outs), lambda cts: backward(residuals, list(map(or_zeros, cts, specs)))

    def _jvp_by_rule(self, rule: VjpRule, args: Values, tangents: Tangents) -> tuple[Any, Any]:
        outs, residuals, backward = rule(args)
        zeros = [or_zeros(None, out) for out in outs]
        return list(outs), _transposed(lambda cts: backward(residuals, cts), zeros, tangents)

    def _rule_for_batch(self, rule: VjpRule, batched: Flags) -> VjpRule:
        def mapped(args: Values) -> tuple[Values, Values, Backward]:
            size = batch_size(args, batched)
            with Batching(size) as trace:
                outs, residuals, backward = rule(list(map(trace.join, args, batched)))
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

    def _guarded_rule(self, rule: VjpRule) -> VjpRule:
        def guarded(args: Values) -> tuple[Values, Values, Backward]:
            found: list[tuple[int, Backward]] = []

            def forward() -> Values:
                outs, residuals, backward = rule(args[1:])
                found.append((len(outs), backward))
                return [*outs, *residuals]

            results = while_live(args[0], forward)
            ((n, backward),) = found

            def guarded_backward(residuals: Values, cts: Values) -> Tangents:
                nonzero: list[bool] = []

                def run() -> Values:
                    grads = backward(residuals[1:], cts)
                    nonzero.extend(pattern(grads))
                    return present(grads)

                return [None, *refill(while_live(residuals[0], run), nonzero)]

            return results[:n], [args[0], *results[n:]], guarded_backward

        return guarded


custom_jvp = CustomJvp("custom_jvp")
custom_vjp = CustomVjp("custom_vjp")

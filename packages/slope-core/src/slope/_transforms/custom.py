"""`custom_jvp` and `custom_vjp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from slope._base import tree
from slope._base.dispatch import Primitive, Tangents, Values, state
from slope._base.values import Value
from slope._boundary.layout import (
    Layout,
    argument,
    matching,
    name_of,
    named_like,
    positions_of,
    split,
    tensors,
)
from slope._boundary.state import unchanged
from slope._control import custom
from slope._operands.autocasting import casting_to
from slope._primitives.elementwise import conjugate
from slope._primitives.markers import stop_gradient
from slope._primitives.shape import or_zeros
from slope._program.staging import Function as Flat
from slope._program.staging import specs_of, stage
from slope._tensor.tensor import Tensor
from slope._traces.forward import Forward
from slope._traces.programs import pattern, present, refill
from slope._traces.reverse import Tape
from slope._traces.stream import trace_function
from slope.errors import TransformError

Function = Callable[..., Any]


def _tracers(pytree: Any) -> list[Value]:
    """The traced values in a pytree that may hold any object."""
    found = (leaf for leaf in tree.tree_flatten(pytree)[0] if isinstance(leaf, Tensor))
    return [x for leaf in found for x in (leaf._value, leaf._exact) if x and x.trace]


def _detached(arg: Any) -> Any:
    if not _tracers(arg):
        return arg
    values, layout = split(arg)
    return layout.build(map(stop_gradient, values), argument)


class _Application:
    """One call of a function with a custom rule, as an application of `primitive`."""

    def __init__(self, primitive: Primitive, owner: _WithRule, args: Sequence[Any]) -> None:
        self.primitive, self.name = primitive, f"{primitive} of {name_of(owner.fn)}"
        self._positions = positions_of(
            f"{primitive}: nondiff_argnums", owner.nondiff_argnums, len(args)
        )
        self.fixed = [_detached(args[i]) for i in sorted(self._positions)]
        self.values, self.layout = split(
            tuple(a for i, a in enumerate(args) if i not in self._positions)
        )
        self._fn = owner.fn
        self.autocast = state.autocast  # of the call, since a rule may run long after it
        self._captured: list[Value] = []
        self._draws, self._seeded = 0, False
        self._results: tuple[Layout, Any] | None = None

    def arguments(self, values: Values) -> list[Any]:
        """All of the call's arguments, in their order."""
        args = list(self.layout.build(values, argument))
        for position, arg in zip(sorted(self._positions), self.fixed, strict=True):
            args.insert(position, arg)
        return args

    def run(self, fn: Function, *args: Any) -> Any:
        """Call the user's function or rule."""
        with unchanged(self.name, args), casting_to(self.autocast):
            return fn(*args)

    def results(self, out: Any) -> tuple[list[Value], Layout]:
        """The values of a result, which must be of one type for the function and for its rule."""
        values, layout = tensors(f"{self.name}: the result", out)
        self._results = self._results or (layout, specs_of(values))
        if self._results != (layout, specs_of(values)):
            got, expected = (
                f"{', '.join(map(str, specs))} in {tree.describe(where.structure)}"
                for where, specs in ((layout, specs_of(values)), self._results)
            )
            raise TransformError(
                f"{self.name}: the rule returns {got}, but the function returns {expected}."
            )
        return values, layout

    def pair(self, out: Any, second: str) -> Any:
        """A rule's result, which must be a pair."""
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TransformError(f"{self.name}: the rule must return a pair (result, {second}).")
        return out

    @property
    def closed(self) -> int:
        """Where the arguments begin among the operands, after what the function closed over."""
        return len(self._captured)

    def reopened(self, fn: Flat, leading: Values, args: Values) -> Values:
        """`fn(*args)`, with `leading` in the place of the tracers that the function closed over.

        A rule may run after those tracers' transform has ended, or for a batch of them.
        """
        if all(value.trace is None for value in self._captured):
            return fn(*args)
        program, captured = stage(self.name, fn, specs_of(args), self._captured)
        return program(*leading, *captured[len(leading) :], *args)

    def instead(self, fn: Flat, leading: Values, args: Values) -> Values:
        """`reopened`, for a rule that stands in for the function and so repeats its draws."""
        if not (self._draws or self._seeded):
            return self.reopened(fn, leading, args)
        traced = trace_function(self.name, fn, specs_of(args), self._captured)
        if traced.draws > self._draws:
            raise TransformError(
                f"{self.name}: the rule draws more random numbers than the function. Draw them "
                "outside and pass them as an argument."
            )
        return traced.program(*leading, *traced.captured[len(leading) :], *args)

    def apply(self, rule: Any) -> Any:
        """Bind the primitive."""
        leading: Values = []

        def body(*values: Value) -> Values:
            return self.results(self.run(self._fn, *self.arguments(values)))[0]

        params = {"closed": 0, "body": body, "rule": rule}
        if not all(isinstance(trace, Tape | Forward) for trace in state.traces):
            # The rule may use a fixed argument that the function itself ignores.
            traced = trace_function(self.name, body, specs_of(self.values), _tracers(self.fixed))
            self._captured, self._draws, leading = traced.captured, traced.draws, traced.leading()
            self._seeded = traced.seeded
            params.update(closed=self.closed, body=traced.program)
        outs = self.primitive.bind([*leading, *self.values], params)
        assert self._results is not None
        return self._results[0].build(outs)


class _WithRule:
    def __init__(self, fn: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        named_like(self, fn)
        self.fn, self.nondiff_argnums = fn, nondiff_argnums
        self._rules: tuple[Function, ...] = ()

    def _apply(self, args: Sequence[Any]) -> Any:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        import inspect  # slow to import, so not at the top

        kind = type(self).__name__
        if not self._rules:
            raise TransformError(
                f"{kind} of {name_of(self.fn)}: give it a rule with .def{kind[-3:]}."
            )
        bound = inspect.signature(self.fn).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TransformError(
                f"{kind} of {name_of(self.fn)}: it cannot have keyword-only arguments."
            )
        return self._apply(bound.args)


class custom_jvp(_WithRule):  # noqa: N801
    """A decorator for a function whose derivative you give with `defjvp`. It serves both modes.

    The arguments at `nondiff_argnums` can be any Python objects, and the rule gets them first.
    """

    def defjvp(self, rule: Function) -> Function:
        """Set `rule(primals, tangents) -> (out, tangent)`, which must be linear in the tangents."""
        self._rules = (rule,)
        return rule

    def _apply(self, args: Sequence[Any]) -> Any:
        call = _Application(custom.custom_jvp, self, args)
        n = len(call.values)
        # A Python number among the arguments is a constant, whose tangent is zero.
        zeroed = tuple(slot if isinstance(slot, str) else (0.0,) for slot in call.layout.slots)

        def flat(*values: Value) -> Values:
            primals = call.layout.build(values[:n], argument)
            tangents = call.layout._replace(slots=zeroed).build(values[n:], argument)
            out, tangent = call.pair(
                call.run(self._rules[0], *call.fixed, primals, tangents), "tangent"
            )
            outs, layout = call.results(out)
            douts = matching(f"{call.name}: the tangent", tangent, layout, outs)
            return [*outs, *map(or_zeros, douts, outs)]

        def rule(operands: Values, tangents: Tangents) -> tuple[Values, Values]:
            k = call.closed
            own = [*operands[k:], *map(or_zeros, tangents[k:], operands[k:])]
            results = call.instead(flat, operands[:k], own)
            return results[: len(results) // 2], results[len(results) // 2 :]

        return call.apply(rule)


class custom_vjp(_WithRule):  # noqa: N801
    """A decorator for a function whose backward pass you give with `defvjp`.

    The arguments at `nondiff_argnums` can be any Python objects, and `backward` gets them first.
    Forward mode uses the transpose of `backward`, which is right if that is linear.
    """

    def defvjp(self, forward: Function, backward: Function) -> None:
        """Set `forward(*args) -> (out, residuals)` and `backward(residuals, cotangent)`.

        `backward` returns a tuple with a cotangent for each argument, in which None means zero.
        """
        self._rules = forward, backward

    def _apply(self, args: Sequence[Any]) -> Any:
        call = _Application(custom.custom_vjp, self, args)
        forward, backward = self._rules

        def rule(operands: Values) -> tuple[Values, Values, custom.Backward]:
            k, layouts = call.closed, list[Layout]()

            def flat_forward(*values: Value) -> Values:
                out, saved = call.pair(call.run(forward, *call.arguments(values)), "residuals")
                (outs, out_layout), (residuals, saved_layout) = call.results(out), split(saved)
                layouts[:] = out_layout, saved_layout
                return [*outs, *residuals]

            results = call.instead(flat_forward, operands[:k], operands[k:])
            n, nonzero = len(layouts[0].slots), list[bool]()

            def flat_backward(*values: Value) -> Values:
                saved = layouts[1].build(values[n:], argument)
                ct = layouts[0].build(values[:n], argument)
                with casting_to(call.autocast):
                    grads = _cotangents(call, backward(*call.fixed, saved, ct))
                nonzero[:] = pattern(grads)
                return present(grads)

            def pull(residuals: Values, cts: Values) -> Tangents:
                given = [*map(conjugate, cts), *residuals[k:]]
                grads = call.reopened(flat_backward, residuals[:k], given)
                return [None] * k + refill(map(conjugate, grads), nonzero)

            return results[:n], [*operands[:k], *results[n:]], pull

        return call.apply(rule)


def _cotangents(call: _Application, grads: Any) -> Tangents:
    structure = call.layout.structure
    assert structure is not None
    if not isinstance(grads, tuple | list) or len(grads) != len(structure[2]):
        raise TransformError(
            f"{call.name}: backward must return a tuple of {len(structure[2])} cotangent(s), one "
            "for each argument that is not in nondiff_argnums."
        )
    what = f"{call.name}: backward's result"
    whole = tree.build(structure, iter(tree.spread(tuple(grads), structure, what)))
    return matching(what, whole, call.layout, call.values)

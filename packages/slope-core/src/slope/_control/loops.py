"""`scan` and `while`.

Both have a `body` from constants and a carry to the next carry; `scan`'s also takes a row of each
sequence and gives a row of each result. The first element of `while`'s carry says whether to go
on. A rule writes the transformed loop as a closure, and tracing finds its constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias, TypeVar

from slope._base import dtypes, hosts
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.sizes import Extent
from slope._base.values import Literal, TensorSpec, Value
from slope._control.nested import FLAG, Nested, guarded
from slope._primitives.elementwise import select, size_as
from slope._primitives.indexing import gather, scatter
from slope._primitives.reductions import any_true
from slope._primitives.shape import (
    batch_size,
    concatenate,
    move_axis,
    narrow,
    or_zeros,
    reshape,
)
from slope._program.ir import Atom, Program
from slope._program.passes import needed_for
from slope._program.staging import Function, specs_of, stage
from slope._traces.batching import batch_values, with_batch
from slope._traces.forward import jvp_values
from slope._traces.programs import Halves, batch_program, jvp_program, pattern, present, refill
from slope.errors import TransformError

T = TypeVar("T")
Step: TypeAlias = Callable[[list[Value], list[Value]], tuple[Values, Values]]


def row_specs(xs: Sequence[Value]) -> list[TensorSpec]:
    """The type of one row of each sequence."""
    return [TensorSpec(x.shape[1:], x.dtype) for x in xs]


def scan_over(
    step: Step, init: Values, xs: Values, length: Extent, reverse: bool = False
) -> tuple[list[Value], list[Value]]:
    """`scan` of a closure."""
    n = len(init)

    def fn(*args: Value) -> Values:
        carry, ys = step(list(args[:n]), list(args[n:]))
        return [*carry, *ys]

    body, consts = stage("scan", fn, specs_of(init) + row_specs(xs))
    params = {"consts": len(consts), "carries": n, "length": length, "reverse": reverse}
    results = scan.bind([*consts, *init, *xs], {**params, "body": body})
    return results[:n], results[n:]


def repeat_while(step: Function, init: Values) -> list[Value]:
    """`while` of a closure."""
    body, consts = stage("while_loop", step, specs_of(init))
    params = {"consts": len(consts), "carries": len(init), "body": body}
    results: list[Value] = while_loop.bind([*consts, *init], params)
    return results


def sections(items: Sequence[T], params: Params) -> tuple[list[T], list[T], list[T]]:
    """Split what belongs to a loop's operands into constants, carry and sequences."""
    a, b = params["consts"], params["consts"] + params["carries"]
    return list(items[:a]), list(items[a:b]), list(items[b:])


def _settled(flags: Flags, start: int, n: int, follow: Callable[[Flags], Flags]) -> list[bool]:
    """Grow the `n` flags of a carry, which begin at `start`, until a step adds no more."""
    flags = list(flags)
    while True:
        carry = flags[start : start + n]
        grown = [a or b for a, b in zip(carry, follow(flags), strict=False)]
        if grown == carry:
            return flags
        flags[start : start + n] = grown


def _with_tangents(nonzero: Flags, params: Params) -> list[bool]:
    """Which inputs of the body have a tangent at some step."""
    body, start, n = params["body"], params["consts"], params["carries"]
    return _settled(nonzero, start, n, lambda flags: jvp_program(body, flags).flags)


class Loop(Nested):
    """The rules that both loops share."""

    prunable = True

    def rebuild(
        self, step: Step, init: Values, xs: Values, params: Params
    ) -> tuple[list[Value], list[Value]]:
        """The same kind of loop around another body."""
        raise NotImplementedError

    def infer(self, *args: Value, **params: Any) -> Any:
        consts, init, xs = sections(args, params)
        body, n = params["body"], len(init)
        lengths = (params["length"],) if "length" in params else ()
        inputs = specs_of(body.inputs)
        rows = [TensorSpec(lengths + s.shape, s.dtype) for s in inputs[len(consts) + n :]]
        self.expect("the operands", specs_of(args), inputs[: len(consts) + n] + rows)
        self.expect("the next carry's types", specs_of(body.outputs[:n]), specs_of(init))
        if not lengths:
            self.expect("the condition and sequences", specs_of(init[:1] + xs), [FLAG])
        return specs_of(init) + [TensorSpec(lengths + y.shape, y.dtype) for y in body.outputs[n:]]

    def inline(self, args: Values, params: Params) -> Any:
        return None

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        body, n = params["body"], params["carries"]
        flags = _with_tangents(pattern(tangents), params)
        consts, init, xs = sections(args, params)
        dconsts, dinit, dxs = sections(tangents, params)
        moving, outputs = sections(flags, params)[1], jvp_program(body, flags).flags

        def with_tangents(carry: Values, dcarry: Tangents) -> Values:
            return [*carry, *map(or_zeros, compress(dcarry, moving), compress(carry, moving))]

        def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
            primals = consts + carry[:n] + rows[: len(xs)]
            given = refill(present(dconsts) + carry[n:] + rows[len(xs) :], flags)
            outs, douts = jvp_values(body, primals, given)
            return with_tangents(outs[:n], douts[:n]), outs[n:] + present(douts[n:])

        carry, ys = self.rebuild(step, with_tangents(init, dinit), xs + present(dxs), params)
        m = len(outputs) - n
        return carry[:n] + ys[:m], refill(carry[n:], moving) + refill(ys[m:], outputs[n:])

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        body, n, size = params["body"], params["carries"], batch_size(args, batched)
        flags = _settled(batched, params["consts"], n, lambda f: batch_program(body, size, f).flags)
        consts, init, xs = sections(args, params)
        fixed, started, rowwise = sections(batched, params)
        carried = sections(flags, params)[1]
        if self is while_loop and carried[0]:
            init = with_batch(init, started, [True] * n, size)
            return _until_all_stop(body, consts, fixed, init, size), [True] * n

        def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
            outs, has = batch_values(body, size, consts + carry + rows, flags)
            return with_batch(outs[:n], has[:n], carried, size), outs[n:]

        def swapped(values: Values, has: Flags) -> list[Value]:
            return [move_axis(x, 0, 1) if h else x for x, h in zip(values, has, strict=True)]

        init = with_batch(init, started, carried, size)
        carry, ys = self.rebuild(step, init, swapped(xs, rowwise), params)
        stacked = batch_program(body, size, flags).flags[n:]
        return carry + swapped(ys, stacked), [*carried, *stacked]


def _until_all_stop(
    body: Program, consts: Values, batched: Flags, init: Values, size: Extent
) -> list[Value]:
    """A `while` whose examples stop at different times; each keeps its carry from then on."""

    def one(*args: Value) -> Values:
        carry = args[len(consts) :]
        pairs = zip(guarded(body)(carry[0], *args), carry, strict=True)
        return [select(carry[0], new, old) for new, old in pairs]

    def step(_: Value, *carry: Value) -> Values:
        outs = batch_values(one, size, [*consts, *carry], [*batched, *[True] * len(carry)])[0]
        return [any_true(outs[0]), *outs]

    return repeat_while(step, [any_true(init[0]), *init])[1:]


class While(Loop):
    """`while(*consts, go_on, *carry, consts, carries, body)`."""

    may_not_end = True

    def rebuild(
        self, step: Step, init: Values, xs: Values, params: Params
    ) -> tuple[list[Value], list[Value]]:
        return repeat_while(lambda *carry: step(list(carry), [])[0], init), []

    def run(self, args: Values, params: Params) -> Any:
        consts, carry, _ = sections(args, params)
        while hosts.get().to_array(carry[0]):
            carry = params["body"].evaluate(consts + carry)
        return carry

    def guard(self, live: Value, args: Values, params: Params) -> Any:
        consts, carry, _ = sections(args, params)
        return self.bind([*consts, carry[0] & live, *carry[1:]], params)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        specs = specs_of(compress(args, wanted))

        def pullback(cts: Tangents) -> Tangents:
            # A carry may depend on the wanted operands only through the number of steps.
            flags = _with_tangents(wanted, params)
            lost = present(compress(cts, sections(flags, params)[1]))
            if not lost:
                return [None] * len(wanted)
            return refill([_irreversible(lost[0], **spec._asdict()) for spec in specs], wanted)

        return self.bind(args, params), pullback


def _refuse(*_: Value, **params: Any) -> Any:
    raise TransformError(
        "while_loop: reverse mode cannot pass through a loop of unknown length. Use scan, which "
        "has a fixed length. If the loop is in the backward pass of a custom_vjp, it is forward "
        "mode that reverses it, so use grad or vjp there, or a custom_jvp. For any other loop, "
        "use forward mode (jvp, jacfwd)."
    )


class _Irreversible(Primitive):
    """A cotangent out of `while`. It raises only if it is needed, which tracing cannot yet tell."""

    def infer(self, ct: Value, *, shape: Any, dtype: Any) -> Any:
        return shape, dtype


def _scan_as_while(*args: Value, **params: Any) -> list[Value]:
    consts, init, xs = sections(args, params)
    body, n = params["body"], len(init)
    stacks = [or_zeros(None, spec) for spec in scan.infer(*args, **params)[n:]]
    if params["length"] == 0:
        return init + stacks
    length = size_as(params["length"], dtypes.int64)

    def step(_: Value, count: Value, *rest: Value) -> Values:
        at = length - 1 - count if params["reverse"] else count
        outs = body(*consts, *rest[:n], *(gather(x, at, axes=(0,)) for x in xs))
        pairs = zip(rest[n:], outs[n:], strict=True)
        filled = [scatter(ys, y, at, axes=(0,), mode="set") for ys, y in pairs]
        return [count + 1 < length, count + 1, *outs[:n], *filled]

    return repeat_while(step, [length > 0, Literal(0, dtypes.int64), *init, *stacks])[2:]


class Scan(Loop):
    """`scan(*consts, *carry, *xs, consts, carries, length, reverse, body)`."""

    def rebuild(
        self, step: Step, init: Values, xs: Values, params: Params
    ) -> tuple[list[Value], list[Value]]:
        return scan_over(step, init, xs, params["length"], params["reverse"])

    def run(self, args: Values, params: Params) -> Any:
        consts, carry, xs = sections(args, params)
        n, direction = len(carry), -1 if params["reverse"] else 1
        if params["length"] == 0:
            return _scan_as_while(*args, **params)
        results = []
        for i in range(params["length"])[::direction]:
            rows = [reshape(narrow(x, 0, i, 1), shape=x.shape[1:]) for x in xs]
            outs = params["body"].evaluate(consts + carry + rows)
            carry = outs[:n]
            results.append([reshape(y, shape=(1, *y.shape)) for y in outs[n:]])
        return carry + [concatenate(*ys, axis=0) for ys in zip(*results[::direction], strict=True)]

    def inline(self, args: Values, params: Params) -> Any:
        return _scan_as_while(*args, **params) if params["length"] == 0 else None

    def guard(self, live: Value, args: Values, params: Params) -> Any:
        return super().guard(live, args, {**params, "consts": params["consts"] + 1})

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        body, n = params["body"], params["carries"]
        flags = _settled(wanted, params["consts"], n, lambda f: Halves.of(body, f).forward.flags)
        halves = Halves.of(body, flags)
        consts, init, xs = sections(args, params)
        program, extra, active = halves.forward
        consts, residuals = extra + consts, program.outputs[len(active) :]

        # Only residuals that change from step to step, and are not rows already, are stacked.
        varying: set[Atom] = set(program.inputs[len(consts) :])
        for equation in program.equations:
            if not varying.isdisjoint(equation.inputs):
                varying.update(equation.outputs)
        fixed = [r for r in residuals if r not in varying]
        sequences: dict[Atom, Value] = dict(zip(program.inputs[len(consts) + n :], xs, strict=True))
        stored = [r in varying and r not in sequences for r in residuals]
        ahead = Program(program.inputs[: len(consts)], needed_for(program, fixed), fixed)
        invariants = dict(zip(fixed, ahead.evaluate(consts), strict=True))

        def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
            outs = program.evaluate(consts + carry + rows)
            return outs[:n], [*outs[n : len(active)], *compress(outs[len(active) :], stored)]

        carry, ys = self.rebuild(step, init, xs, params)
        sequences.update(zip(compress(residuals, stored), ys[len(active) - n :], strict=True))
        saved = [(r in invariants, invariants.get(r) or sequences[r]) for r in residuals]
        specs = specs_of(args)
        return carry + ys[: len(active) - n], lambda cts: _unwind(halves, saved, cts, specs, params)


def _unwind(
    halves: Halves,
    saved: list[tuple[bool, Value]],
    cts: Tangents,
    specs: list[TensorSpec],
    params: Params,
) -> Tangents:
    """The backward scan. `saved` has each residual, and whether it is the same at every step."""
    n, first = params["carries"], params["consts"]
    nonzero = _settled(pattern(cts), 0, n, lambda f: halves.backward(f).flags[first:])
    program, extra, flags = halves.backward(nonzero)
    summed, _, stacked = sections(flags, params)
    const_specs, carry_specs, _ = sections(specs, params)
    sequences, moving = [x for same, x in saved if not same], sum(nonzero[:n])

    def dense(dcarry: Tangents) -> list[Value]:
        return list(map(or_zeros, compress(dcarry, nonzero), compress(carry_specs, nonzero)))

    def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        row = iter(rows)
        residuals = [x if same else next(row) for same, x in saved]
        grads = refill(program(*residuals, *extra, *carry[:moving], *row), flags)
        dconsts, dcarry, drows = sections(grads, params)
        totals = [a + b for a, b in zip(carry[moving:], present(dconsts), strict=True)]
        return dense(dcarry) + totals, present(drows)

    init = dense(cts[:n]) + [or_zeros(None, spec) for spec in compress(const_specs, summed)]
    xs = sequences + present(cts[n:])
    carry, dxs = scan_over(step, init, xs, params["length"], not params["reverse"])
    return (
        refill(carry[moving:], summed) + refill(carry[:moving], nonzero[:n]) + refill(dxs, stacked)
    )


scan = Scan("scan", _scan_as_while)
while_loop = While("while")
_irreversible = _Irreversible("irreversible", _refuse)

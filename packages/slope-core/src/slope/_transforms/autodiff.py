"""`jvp`, `vjp`, `grad` and their kin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from slope._base import tree
from slope._base.dispatch import Params, Primitive, Trace, Values
from slope._base.values import Literal, Value
from slope._boundary.layout import (
    Layout,
    argument,
    densely,
    matching,
    named_like,
    positions_of,
    split,
    tensors,
)
from slope._boundary.state import Assignments, trained
from slope._primitives.shape import or_zeros
from slope._program.ir import Program
from slope._program.passes import needed_for
from slope._program.staging import Staging, specs_of
from slope._traces.forward import Forward
from slope._traces.programs import pattern, present, refill
from slope._traces.reverse import Recorded, Tape, conjugated
from slope.errors import DTypeError, TransformError

Function = Callable[..., Any]
_REDUCE = "Reduce it with .sum() or .mean()"


def differentiable(name: str, primals: Sequence[Any], *, each: bool) -> tuple[list[Value], Layout]:
    """The values of the arguments. With `each`, an argument that has no float in it raises."""
    values, layout = tensors(f"{name}: the argument", tuple(primals))
    start = 0
    for part in layout.structure[2] if each and layout.structure else ():
        own = values[start : start + tree.count(part)]
        start += len(own)
        if own and not any(x.dtype.is_inexact for x in own):
            raise DTypeError(
                f"{name}: cannot differentiate with respect to {own[0].dtype}. Pass a float (3.0, "
                "not 3), cast it with .float(), or choose another argument with argnums."
            )
    return values, layout


def _varying(values: Values, layout: Layout) -> list[bool]:
    """Which arguments have derivatives: floats, other than buffers and frozen parameters."""
    pairs = zip(values, trained(layout.structure), strict=True)
    return [flag and x.dtype.is_inexact for x, flag in pairs]


def _run(
    trace: Any, fn: Function, args: Any, has_aux: bool
) -> tuple[list[Value], Any, Layout, tuple[Any, ...], Callable[[Any], None]]:
    """Call `fn` and split its result: primals, the trace's part, the layout, and any aux.

    Last comes a function to call after the trace, which updates the caller's modules.
    """
    with Assignments(args) as made:
        out = fn(*args)
    extra: tuple[Any, ...] = ()
    if has_aux:
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TransformError(
                f"{trace.name}: with has_aux=True the function must return a pair (result, aux), "
                f"but it returned {type(out).__name__}."
            )
        out, (aux, aux_layout) = out[0], split(out[1])
        extra = (aux_layout.build(trace.split(aux)[0]),)
    values, layout = tensors(f"{trace.name}: the result", out)
    primals, parts = trace.split(values)
    assigned = trace.split(made.values)[0]
    return primals, parts, layout, extra, lambda given: made.writes.apply(given, assigned)


def jvp(
    fn: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`(out, tangent)`: the result of `fn(*primals)` and its derivative along `tangents`.

    With `has_aux`, `fn` returns `(out, aux)` and the result is `(out, tangent, aux)`.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TransformError("jvp: primals and tangents must be tuples, as in jvp(f, (x,), (t,)).")
    values, layout = differentiable("jvp", primals, each=False)
    given = matching("jvp: tangents", tuple(tangents), layout, values)
    if values and not any(x.dtype.is_inexact for x in values):
        differentiable("jvp", primals, each=True)
    given = [t if flag else None for t, flag in zip(given, _varying(values, layout), strict=True)]
    with Forward("jvp") as trace:
        args = layout.build(map(trace.join, values, given), argument)
        outs, douts, out_layout, aux, write_back = _run(trace, fn, args, has_aux)
    write_back(primals)
    return out_layout.build(outs), densely(douts, outs, out_layout), *aux


class _Linearizing(Forward):
    """Forward mode whose tangents are being recorded, while its primals must not be."""

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        result = super().process(primitive, args, params)
        if not primitive.multiple:
            return result
        # A loop or a call computes both in one application, which is therefore recorded whole.
        outs = primitive.bind(self.split(args)[0], params)
        return list(map(self.join, outs, self.split(result)[1]))


class _Alongside(Staging):
    """Records only what depends on its inputs; everything else runs as it would have."""

    __enter__, __exit__ = Trace.__enter__, Trace.__exit__


def linearize(fn: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(out, push)`, where `push(*tangents)` gives the tangent of `jvp` without calling `fn`."""
    values, layout = differentiable("linearize", primals, each=False)
    floats, specs = _varying(values, layout), specs_of(values)
    with _Alongside("linearize") as staging, _Linearizing("linearize") as trace:
        inputs = refill(map(staging.new_input, compress(specs, floats)), floats)
        args = layout.build(map(trace.join, values, inputs), argument)
        outs, douts, out_layout, aux, write_back = _run(trace, fn, args, has_aux)
        program, residuals = staging.finish(present(douts))
    write_back(primals)
    program = Program(program.inputs, needed_for(program, program.outputs), program.outputs)
    nonzero = pattern(douts)

    def push(*tangents: Any) -> Any:
        given = map(or_zeros, matching("linearize: tangents", tangents, layout, values), specs)
        results = program(*residuals, *compress(given, floats))
        return densely(refill(results, nonzero), outs, out_layout)

    return out_layout.build(outs), push, *aux


class _Like:
    """What a gradient has in common with its primal, whose memory it does not keep alive."""

    __slots__ = ("device", "dtype", "shape")

    def __init__(self, x: Value) -> None:
        self.shape, self.dtype, self.device = x.shape, x.dtype, x.device


class _Recording:
    """One call of a function under a tape."""

    def __init__(
        self, name: str, fn: Function, primals: Sequence[Any], has_aux: bool, each: bool
    ) -> None:
        values, self._layout = differentiable(name, primals, each=each)
        self._likes = list(map(_Like, values))
        with Tape(name) as self._tape:
            pairs = zip(values, _varying(values, self._layout), strict=True)
            inputs = [Recorded(self._tape, x) if varies else x for x, varies in pairs]
            args = self._layout.build(inputs, argument)
            results = _run(self._tape, fn, args, has_aux)
        self.outs, self._outputs, self.layout, self.aux, write_back = results
        write_back(primals)
        self._inputs = self._tape.split(inputs)[1]

    def pull(self, cts: Sequence[Value | None], once: bool = False) -> Any:
        grads = self._tape.backward(self._outputs, conjugated(cts), self._inputs, once=once)
        return densely(conjugated(grads), self._likes, self._layout)


def vjp(fn: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(out, pullback)`. `pullback(cotangent)` returns a tuple with a cotangent per primal.

    With `has_aux`, `fn` returns `(out, aux)` and the result is `(out, pullback, aux)`.
    """
    run = _Recording("vjp", fn, primals, has_aux, each=False)

    def pullback(cotangent: Any) -> Any:
        return run.pull(matching("vjp: the cotangent", cotangent, run.layout, run.outs))

    return run.layout.build(run.outs), pullback, *run.aux


def of_chosen(
    name: str, fn: Function, argnums: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, list[Any]]:
    """`fn` as a function of the arguments at `argnums`, and those arguments."""
    positions = positions_of(f"{name}: argnums", argnums, len(args))

    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return fn(*[replaced.get(i, arg) for i, arg in enumerate(args)], **kwargs)

    return partial, [args[i] for i in positions]


def value_and_grad(
    fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """A function that returns `(value, grads)`, or with `has_aux`, `((value, aux), grads)`."""

    def evaluate(*args: Any, **kwargs: Any) -> Any:
        run = _Recording("grad", *of_chosen("grad", fn, argnums, args, kwargs), has_aux, each=True)
        if not tree.is_single(run.layout.structure):
            if tree.hidden_axes(run.layout.structure):
                remedy = "Reduce over them with .sum(dims) or .mean(dims)."
                tree.refuse_hidden(run.layout.structure, "grad: the loss must be a scalar", remedy)
            raise TransformError(
                f"grad: the function must return a scalar, but returned "
                f"{tree.describe(run.layout.structure)}. To return more, use has_aux=True."
            )
        (out,) = run.outs
        if out.shape or out.dtype.kind != "f":
            raise TransformError(
                f"grad: the function must return a floating-point scalar, but returned {out.spec}. "
                f"{'Take its .real or .abs()' if out.dtype.is_complex else _REDUCE}, or use vjp."
            )
        grads, value = run.pull([Literal(1, out.dtype)], once=True), run.layout.build(run.outs)
        chosen = grads[0] if isinstance(argnums, int) else grads
        return ((value, *run.aux) if has_aux else value), chosen

    return named_like(evaluate, fn)


def grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of a scalar function for the argument, or the tuple of them, at `argnums`.

    With `has_aux`, `fn` returns `(value, aux)` and the result is `(grads, aux)`.
    """
    both = value_and_grad(fn, argnums, has_aux)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return named_like(gradient, fn)

"""Forward mode: each value travels with its tangent."""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Params, Primitive, Tangents, Trace, Values
from slope._base.values import Tracer, Value
from slope._program.staging import Function
from slope.errors import TransformError


def closure_error(primitive: Primitive) -> TransformError:
    """The error for a custom rule that would miss part of the derivative."""
    return TransformError(
        f"{primitive}: the function or its rule closes over a tensor that is being differentiated "
        "along with its arguments, which the rule cannot account for. Pass that tensor as an "
        "argument."
    )


def is_differentiable(trace: Trace, primitive: Primitive, out: Value) -> bool:
    """Whether a rule's result can carry a derivative. Raises where one would be lost."""
    if out.trace is not None and out.trace.level >= trace.level:
        raise closure_error(primitive)
    return out.dtype.is_inexact


class Dual(Tracer):
    """A value with a tangent that is not known to be zero."""

    __slots__ = ("primal", "tangent")

    def __init__(self, trace: Trace, primal: Value, tangent: Value) -> None:
        self.trace, self.shape, self.dtype = trace, primal.shape, primal.dtype
        self.primal, self.tangent = primal, tangent

    def underlying(self) -> Value:
        return self.primal


class Forward(Trace):
    """The trace of `jvp`."""

    def join(self, primal: Value, tangent: Value | None) -> Value:
        """The value that the transformed function sees."""
        return primal if tangent is None else Dual(self, primal, tangent)

    def split(self, values: Values) -> tuple[list[Value], list[Value | None]]:
        """The primals and the tangents."""
        duals = [x if isinstance(x, Dual) and x.trace is self else None for x in values]
        primals = [x if d is None else d.primal for x, d in zip(values, duals, strict=True)]
        return primals, [None if d is None else d.tangent for d in duals]

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        if primitive.decompose and "jvp" in primitive.missing_rules:
            return primitive.decompose(*args, **params)
        out, tangent = primitive.jvp(*self.split(args), params)
        pairs = zip(out, tangent, strict=True) if primitive.multiple else [(out, tangent)]
        outs = [
            Dual(self, x, t)
            if t is not None and all(is_differentiable(self, primitive, part) for part in (x, t))
            else x
            for x, t in pairs
        ]
        return outs if primitive.multiple else outs[0]


def jvp_values(
    fn: Function, primals: Values, tangents: Tangents
) -> tuple[list[Value], list[Value | None]]:
    """The results of `fn` and their tangents."""
    with Forward("jvp") as trace:
        return trace.split(fn(*map(trace.join, primals, tangents)))

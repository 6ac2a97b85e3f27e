"""Primitives that compute nothing, and instead tell a transform or a compiler something."""

from __future__ import annotations

import math
import operator
from typing import Any

from slope._base import dtypes, hosts
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.sizes import Extent, may_equal, surely_at_most
from slope._base.values import Buffer, Literal, Value
from slope._primitives.elementwise import ANY, Elementwise, eq, lt, select
from slope._primitives.reductions import reduce_max
from slope._primitives.shape import all_batched, size_of
from slope._program.staging import Staged, made_by
from slope.errors import ShapeError


def alias(x: Value) -> Value:
    """A concrete value that shares memory with `x`, and survives the donation of `x`."""
    return Buffer(x.shape, x.dtype, x.read(), x.device) if isinstance(x, Buffer) else x


class Identity(Elementwise):
    """Returns its operand as a new value."""

    def run(self, args: Values, params: Params) -> Any:
        return alias(args[0])

    def simplify(self, args: Values, params: Params) -> Any:
        return args[0]


class Lasting(Identity):
    """Says that later calls will pass the same value. Lowering leaves that as a hint."""

    def simplify(self, args: Values, params: Params) -> Any:
        return None


def _noted(x: Value) -> Value:
    if isinstance(x, Staged):
        x.var.lasting = True
    return x


class Barrier(Primitive):
    """Returns its operands. Nothing computed from them may be merged with earlier work."""

    multiple = True

    def infer(self, *args: Value) -> Any:
        return [x.spec for x in args]

    def run(self, args: Values, params: Params) -> Any:
        return list(args)

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), tangents

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), lambda cts: cts

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(args, params), batched


class Check(Primitive):
    """`check(bad, detail, error, message)` raises `error` if any of `bad` is true.

    The largest int64 `detail` among the bad elements replaces `{}` in the message.
    """

    multiple = True
    effectful = True

    def infer(self, bad: Value, detail: Value, *, error: type[Exception], message: str) -> Any:
        if (bad.spec, detail.dtype) != ((detail.shape, dtypes.bool_), dtypes.int64):
            raise ShapeError(
                f"check: needs bool and int64 of one shape: {bad.spec}, {detail.spec}."
            )
        return []

    def run(self, args: Values, params: Params) -> Any:
        to_array = hosts.get().to_array
        if 0 not in args[0].shape and to_array(args[0]).any():
            raise self.failure(params, int(to_array(self.worst(*args))))
        return []

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(all_batched(args, batched), params), []

    def simplify(self, args: Values, params: Params) -> Any:
        # A check of a size is decided once the Program has been specialised.
        for primitive, holds in (eq, operator.eq), (lt, operator.lt):
            if made := made_by(args[0], primitive):
                a, b = made[0]
                if isinstance(a, Literal) and isinstance(b, Literal):
                    return None if holds(a.number, b.number) else []
        return None

    def worst(self, bad: Value, detail: Value) -> Value:
        """The detail to report."""
        lowest = dtypes.limits(dtypes.int64)[0]
        return reduce_max(select(bad, detail, lowest), axes=tuple(range(bad.ndim)))

    def failure(self, params: Params, detail: int) -> Exception:
        """The exception to raise."""
        error: Exception = params["error"](params["message"].replace("{}", str(detail)))
        return error


copy = Identity("copy", ANY, lambda t, *_: t, linear=True)
stop_gradient = Identity("stop_gradient", ANY)
lasting = Lasting("slope.lasting", ANY, lambda t, *_: t, linear=True, decompose=_noted)
barrier = Barrier("barrier")
check = Check("check")


def with_derivative_of(x: Value, like: Value) -> Value:
    """Exactly `x`, but with the derivative of `like` wherever that is finite."""
    finite = select(abs(like) < math.inf, like, 0)
    return stop_gradient(x) - (stop_gradient(finite) - finite)


def _refuse(bad: Value, size: Extent, error: Exception) -> None:
    check.bind([bad, size_of(size=size)], {"error": type(error), "message": str(error)})


def refuse_equal(size: Extent, number: int, error: Exception) -> None:
    """Raise `error` if `size` is `number`: at once, or for a symbolic size, when the code runs."""
    if size == number:
        raise error
    if may_equal(size, number):
        _refuse(eq(size_of(size=size), number), size, error)


def refuse_outside(size: Extent, least: int, most: int, error: Exception) -> None:
    """Like `refuse_equal`, for a size below `least` or above `most`."""
    if isinstance(size, int) and not least <= size <= most:
        raise error
    lowest, highest = dtypes.limits(dtypes.int64)
    if least > lowest and not surely_at_most(least, size):
        _refuse(size_of(size=size) < least, size, error)
    if most < highest and not surely_at_most(size, most):
        _refuse(size_of(size=size) > most, size, error)

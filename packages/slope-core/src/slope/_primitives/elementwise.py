"""Elementwise primitives. Operands share a dtype, and each has the result's shape or is 0-d."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from slope._base import dtypes, hosts
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values, state
from slope._base.dtypes import DType
from slope._base.placement import CPU_OR_ANY
from slope._base.sizes import Extent, Shape
from slope._base.traits import Traits
from slope._base.values import CPU, Buffer, Literal, Value
from slope._primitives.families import check_kind, check_same_dtype, in_table, total
from slope._primitives.shape import (
    batch_size,
    broadcast,
    expand_scalar,
    reduce_sum,
    repeated,
    size_of,
)
from slope._program.staging import Staged, made_by
from slope.errors import DTypeError, ShapeError

# (t, result, *operands) gives t times the partial derivative. The Jacobian is diagonal, so the
# same function maps a tangent forwards and a cotangent backwards.
Partial: TypeAlias = Callable[..., Value]
_SHAPE = operator.attrgetter("shape")


class Elementwise(Primitive):
    """Takes dtypes of the given `kinds`, and has one partial per operand, where None is zero.

    With no `partials`, its derivative is that of its decomposition, or zero if it has none.
    """

    def __init__(
        self,
        name: str,
        kinds: str,
        *partials: Partial | None,
        result: Callable[[DType], DType] | None = None,
        decompose: Callable[..., Value] | None = None,
        linear: bool = False,
    ) -> None:
        super().__init__(name, decompose)
        self.kinds, self._result, self._declared = kinds, result, bool(partials)
        self._partials = partials if any(partials) else ()
        self._plain_kinds = kinds if type(self) is Elementwise and result is None else ""
        self._linear = linear  # the partials ignore the operands, so the tape need not keep them

    def __call__(self, *args: Value | float, **params: Any) -> Value:
        """Apply it. A Python number takes the dtype of the other operand."""
        like = args[0] if isinstance(args[0], Value) else args[-1]
        assert isinstance(like, Value)
        values = [x if isinstance(x, Value) else Literal(x, like.dtype) for x in args]
        result: Value = self.bind(values, params)
        return result

    def _lacks(self, rule: str) -> bool:
        return rule != "batch" and not self._declared and self._inherits(Elementwise, rule)

    def _shape(self, args: Values) -> Shape:
        shape: Shape = ()
        for x in args:
            if x.shape:
                if shape and x.shape != shape:
                    raise ShapeError(f"{self}: the shapes {shape} and {x.shape} differ.")
                shape = x.shape
        return shape

    def _run_placed(self, args: Values, params: Params) -> Any:
        # Most eager ops are one kernel on operands whose types and devices plainly agree. They
        # need neither `infer` nor `destination`.
        a, b, host = args[0], args[-1], hosts.loaded
        if (
            host
            and len(args) < 3
            and a.dtype is b.dtype
            and a.dtype.kind in self._plain_kinds
            and (a.shape == b.shape or not a.shape or not b.shape)
            and a.device in CPU_OR_ANY
            and b.device in CPU_OR_ANY
            and state.watch is None
            and (storage := host.run(self, args, params)) is not None
        ):
            placed = (a.shape and a.device) or (b.shape and b.device)
            return Buffer(a.shape or b.shape, a.dtype, storage, CPU if placed else None)
        return super()._run_placed(args, params)

    def infer(self, *args: Value) -> Any:
        first, last = args[0], args[-1]
        if first.dtype.kind not in self.kinds or first.dtype is not last.dtype:
            check_kind(self, first, self.kinds)
            check_same_dtype(self, first, last)
        return self._shape(args), self._result(first.dtype) if self._result else first.dtype

    def _partials_for(self, out: Value, args: Values, reverse: bool) -> Sequence[Partial | None]:
        return self._partials

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        out = self.bind(args, params)
        if not (partials := self._partials_for(out, args, False)):
            return out, None
        pairs = zip(partials, tangents, strict=True)
        tangent = total(f(t, out, *args) for f, t in pairs if f and t is not None)
        return out, None if tangent is None else expand_scalar(tangent, out.shape)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        out = self.bind(args, params)
        if not (partials := self._partials_for(out, args, True)):
            return out, None
        saved = (None,) * (len(args) + 1) if self._linear else (out, *args)
        return out, functools.partial(_pull_back, partials, wanted, tuple(map(_SHAPE, args)), saved)

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        pairs = list(zip(args, batched, strict=True))
        size = batch_size(args, batched)
        shape = (size, *max((x.shape[has:] for x, has in pairs), key=len))

        def aligned(x: Value, has: bool) -> Value:
            if has:
                return x if x.shape == shape else broadcast(x, shape=shape, axes=(0,))
            return repeated(x, size) if x.shape else x

        return self.bind([aligned(*pair) for pair in pairs], params)

    def simplify(self, args: Values, params: Params) -> Any:
        # Compute before broadcasting where every operand repeats in the same way.
        spreads = [made_by(x, broadcast) if x.shape else ([x], {"axes": ()}) for x in args]
        shape = self._shape(args)
        patterns = {spread[1]["axes"] if spread else None for spread in spreads} - {()}
        if shape and len(patterns) <= 1 and None not in patterns:
            inner = self.bind([spread[0][0] for spread in spreads if spread], params)
            return broadcast(inner, shape=shape, axes=patterns.pop() if patterns else ())
        pairs = zip(args, spreads, strict=True)
        bare = [spread[0][0] if spread and not spread[1]["axes"] else x for x, spread in pairs]
        if bare != list(args):
            return self.bind(bare, params)
        if (self is mul or self is div) and _is_one(args[1]):
            return args[0]
        return args[1] if self is mul and _is_one(args[0]) else None


def _pull_back(partials: Any, wanted: Flags, shapes: Any, saved: Any, ct: Value) -> Tangents:
    grads: list[Value | None] = [None] * len(shapes)
    for i, partial in enumerate(partials):
        if partial and wanted[i]:
            grads[i] = grad = partial(ct, *saved)
            if grad.shape != shapes[i]:
                grads[i] = reduce_sum(grad, axes=tuple(range(grad.ndim)))
    return grads


def _is_one(x: Value) -> bool:
    return isinstance(x, Literal) and x.dtype.kind != "c" and x.number == 1


class Select(Elementwise):
    """`a` where the condition holds and `b` elsewhere."""

    def __call__(self, *args: Value | float, **params: Any) -> Value:
        condition, a, b = args
        like = a if isinstance(a, Value) else b
        assert isinstance(like, Value)
        branches = [x if isinstance(x, Value) else Literal(x, like.dtype) for x in (a, b)]
        return super().__call__(condition, *branches)

    def infer(self, *args: Value) -> Any:
        condition, a, b = args
        check_kind(self, condition, "b")
        check_same_dtype(self, a, b)
        return self._shape(args), a.dtype

    def simplify(self, args: Values, params: Params) -> Any:
        if args[1] is args[2]:
            return expand_scalar(args[1], self._shape(args))
        if isinstance(args[0], Literal):
            return expand_scalar(args[1] if args[0].number else args[2], self._shape(args))
        return super().simplify(args, params)


class Add(Elementwise):
    """A term whose primitive has the method `added_to` may take the other in."""

    def simplify(self, args: Values, params: Params) -> Any:
        for other, part in (args, args[::-1]) if args[0].shape == args[1].shape else ():
            maker = part.origin[0] if isinstance(part, Staged) and part.origin else None
            added_to = getattr(maker, "added_to", None)
            if added_to and (total := added_to(other, part)):
                return total
        return super().simplify(args, params)


class Cast(Elementwise):
    """Converts to `dtype`. Integers wrap; a float made an integer saturates, and NaN gives 0."""

    def infer(self, x: Value, *, dtype: DType) -> Any:  # type: ignore[override]
        if x.dtype.kind == "c" and dtype.kind not in "cb":
            raise DTypeError(f"cast: {x.dtype} to {dtype} would drop a part. Use .real or abs().")
        return x.shape, dtype

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        out = self.bind(args, params)
        assert tangents[0] is not None
        return out, self(tangents[0], **params) if out.dtype.kind in "fc" else None

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        out, dtype = self.bind(args, params), args[0].dtype

        def pullback(ct: Value) -> Tangents:
            return [self(real(ct) if ct.dtype.kind != dtype.kind else ct, dtype=dtype)]

        return out, pullback if out.dtype.kind in "fc" else None

    def simplify(self, args: Values, params: Params) -> Any:
        (x,), dtype = args, params["dtype"]
        if x.dtype is dtype:
            return x
        # A larger integer would be rounded twice on its way through a Python float.
        if isinstance(x, Literal) and not (isinstance(x.number, int) and abs(x.number) > 2**53):
            return Literal(x.number, dtype)
        return super().simplify(args, params)


class OfParts(Elementwise):
    """A function that is not holomorphic, so that its partials differ between the two modes.

    Those are given for complex operands or results, as `forward` and `backward`.
    """

    def __init__(
        self, *args: Any, forward: Sequence[Partial], backward: Sequence[Partial], **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self._complex, self._declared = (forward, backward), True

    def _partials_for(self, out: Value, args: Values, reverse: bool) -> Sequence[Partial | None]:
        is_complex = out.dtype.is_complex or args[0].dtype.is_complex
        return self._complex[reverse] if is_complex else self._partials


class Bitcast(Elementwise):
    """The same bits, read as a `dtype` of the same width."""

    def infer(self, x: Value, *, dtype: DType) -> Any:  # type: ignore[override]
        check_kind(self, x, self.kinds)
        if dtype.bits != x.dtype.bits or dtype.kind not in self.kinds:
            raise DTypeError(f"bitcast: {x.dtype} and {dtype} must be numbers of one width.")
        return x.shape, dtype


def to_dtype(x: Value, dtype: DType) -> Value:
    """`cast`, skipped if it would change nothing."""
    return x if x.dtype is dtype else cast(x, dtype=dtype)


def conjugate(x: Value) -> Value:
    """`conj`, skipped if it would change nothing."""
    return conj(x) if x.dtype.kind == "c" else x


def size_as(size: Extent, dtype: DType) -> Value:
    """A size as a scalar."""
    return Literal(size, dtype) if isinstance(size, int) else to_dtype(size_of(size=size), dtype)


def clamped(x: Value, low: Value | float, high: Value | float) -> Value:
    """`x` limited to a range. NaN stays NaN."""
    return minimum(maximum(x, low), high)


def _predicate(name: str, kinds: str) -> Elementwise:
    return Elementwise(name, kinds, result=lambda _: dtypes.bool_)


def _function(name: str, *partials: Partial | None, kinds: str = "fc") -> Elementwise:
    return Elementwise(name, kinds, *partials, decompose=in_table)


def _share(t: Value, mine: Value, other: Value, loses: Value) -> Value:
    return select(loses, 0, select(eq(mine, other), t * 0.5, t))


def _pow_base(t: Value, _: Value, x: Value, y: Value) -> Value:
    if isinstance(y, Literal) and y.dtype.is_inexact and y.number != 0:
        return t * (y * power(x, Literal(y.number - 1, y.dtype)))  # the exponent stays a literal
    # x ** 0 is constant, so 0 * x ** -1 must not become NaN at x = 0.
    return t * (y * power(x, select(eq(y, 0) & eq(x, 0), 1, y - 1)))


def _pow_exponent(t: Value, z: Value, x: Value, y: Value) -> Value:
    return t * (z * log(select(eq(x, 0) & ((real(y) if y.dtype.is_complex else y) >= 0), 1, x)))


def _asinh_partial(t: Value, _: Value, x: Value) -> Value:
    return t / (sqrt(x * x + 1) if x.dtype.is_complex else hypot(x, 1))


def _over_twice_the_size(t: Value, x: Value) -> Value:
    return select(eq(x, 0), 0, t / to_dtype(select(eq(x, 0), 1, abs(x) * 2), x.dtype))


def _from_parts(x: Value, y: Value) -> Value:
    dtype = dtypes.complex_of(x.dtype)
    return to_dtype(x, dtype) + to_dtype(y, dtype) * Literal(1j, dtype)


def _logaddexp_partial(t: Value, mine: Value, other: Value) -> Value:
    same_infinity = eq(mine, other) & eq(abs(mine), math.inf)
    return t * sigmoid(select(same_infinity, 0, mine) - select(same_infinity, 0, other))


def _over_norm(x: Value, norm: Value) -> Value:
    return x / select(eq(norm, 0), 1, norm)


def _atan2_partial(t: Value, top: Value, y: Value, x: Value) -> Value:
    norm = hypot(y, x)
    return t * _over_norm(_over_norm(top, norm), norm)


def _same(t: Value, *_: Any) -> Value:
    return t


def _negated(t: Value, *_: Any) -> Value:
    return -t


ANY, NUMBERS, REALS = "buifc", "uifc", "uif"

cast = Cast("cast", ANY)
bitcast = Bitcast("bitcast", REALS)
select: Select = Select(
    "select",
    ANY,
    None,
    lambda t, _, condition, a, b: select(condition, t, 0),
    lambda t, _, condition, a, b: select(condition, 0, t),
)

eq, ne = _predicate("eq", ANY), _predicate("ne", ANY)
lt, le = _predicate("lt", "buif"), _predicate("le", "buif")
bit_and, bit_or, bit_xor, bit_not = (Elementwise(n, "bui") for n in ("and", "or", "xor", "not"))
# A count outside [0, bits) shifts everything out. Signed types shift right arithmetically.
shift_left, shift_right = Elementwise("shift_left", "ui"), Elementwise("shift_right", "ui")

neg = Elementwise("neg", NUMBERS, _negated, linear=True)
add = Add("add", NUMBERS, _same, _same, linear=True)
sub = Elementwise("sub", NUMBERS, _same, _negated, linear=True)
mul = Elementwise("mul", NUMBERS, lambda t, _, x, y: t * y, lambda t, _, x, y: t * x)
# `x * y + z` for polynomials. Here alone, a backend may round once rather than twice.
mul_add = Elementwise(
    "slope.mul_add",
    "f",
    lambda t, _, x, y, z: t * y,
    lambda t, _, x, y, z: t * x,
    lambda t, *_: t,
    decompose=lambda x, y, z: x * y + z,
)
# On integers, div truncates, and all three give 0 for a divisor of 0.
div = Elementwise("div", NUMBERS, lambda t, z, x, y: t / y, lambda t, z, x, y: -(t * (z / y)))
floor_div = _function("floor_div", None, None, kinds=REALS)
remainder = _function("remainder", _same, lambda t, _, x, y: -(t * floor_div(x, y)), kinds=REALS)
power = _function("pow", _pow_base, _pow_exponent, kinds=NUMBERS)
maximum = Elementwise(
    "maximum",
    "buif",
    lambda t, _, x, y: _share(t, x, y, x < y),
    lambda t, _, x, y: _share(t, y, x, y < x),
)
minimum = Elementwise(
    "minimum",
    "buif",
    lambda t, _, x, y: _share(t, x, y, x > y),
    lambda t, _, x, y: _share(t, y, x, y > x),
)
relu = Elementwise(
    "relu", REALS, lambda t, y, x: select(y <= 0, 0, t), decompose=lambda x: maximum(x, 0)
)
absolute = OfParts(
    *("abs", NUMBERS, lambda t, _, x: t * sign(x)),
    forward=[lambda t, _, x: real(t * conj(sign(x)))],
    backward=[lambda t, _, x: make_complex(t, 0) * conj(sign(x))],
    result=dtypes.real_part,
)
sign: Elementwise = OfParts(
    *("sign", NUMBERS),
    forward=[lambda t, y, x: _over_twice_the_size(t - y * y * conj(t), x)],
    backward=[lambda t, y, x: _over_twice_the_size(t - conj(y * y * t), x)],
    decompose=in_table,
)
floor, ceil = Elementwise("floor", "f"), Elementwise("ceil", "f")
round_even = Elementwise("round", "fc")
trunc = Elementwise("trunc", "f", None, decompose=lambda x: select(x < 0, ceil(x), floor(x)))

sqrt = Elementwise("sqrt", "fc", lambda t, y, x: t * 0.5 / y)
hypot = _function(
    "hypot",
    lambda t, z, x, y: t * _over_norm(x, z),
    lambda t, z, x, y: t * _over_norm(y, z),
    kinds="f",
)

exp = _function("exp", lambda t, y, x: t * y)
expm1 = _function("expm1", lambda t, y, x: t * exp(x))
log = _function("log", lambda t, y, x: t / x)
log1p = _function("log1p", lambda t, y, x: t / (x + 1))
log2 = _function("log2", lambda t, y, x: t / (x * math.log(2)))
log10 = _function("log10", lambda t, y, x: t / (x * math.log(10)))
sigmoid = _function("sigmoid", lambda t, y, x: t * (y * (1 - y)), kinds="f")
logaddexp = _function(
    "logaddexp",
    lambda t, _, x, y: _logaddexp_partial(t, x, y),
    lambda t, _, x, y: _logaddexp_partial(t, y, x),
    kinds="f",
)
erf = _function("erf", lambda t, y, x: t * (exp(-(x * x)) * (2 / math.sqrt(math.pi))), kinds="f")

sinh = _function("sinh", lambda t, y, x: t * cosh(x))
cosh: Elementwise = _function("cosh", lambda t, y, x: t * sinh(x))
tanh = _function("tanh", lambda t, y, x: t * (1 - y * y))
asinh = _function("asinh", _asinh_partial)
acosh = _function("acosh", lambda t, y, x: t / (sqrt(x - 1) * sqrt(x + 1)))
atanh = _function("atanh", lambda t, y, x: t / ((1 - x) * (1 + x)))

sin = _function("sin", lambda t, y, x: t * cos(x))
cos: Elementwise = _function("cos", lambda t, y, x: -(t * sin(x)))
tan = _function("tan", lambda t, y, x: t * (1 + y * y))
asin = _function("asin", lambda t, y, x: t / sqrt((1 - x) * (1 + x)))
acos = _function("acos", lambda t, y, x: -(t / sqrt((1 - x) * (1 + x))))
atan = _function("atan", lambda t, y, x: t / (1 + x * x))
atan2 = _function(
    "atan2",
    lambda t, _, y, x: _atan2_partial(t, x, y, x),
    lambda t, _, y, x: _atan2_partial(t, -y, y, x),
    kinds="f",
)

real: Elementwise = OfParts(
    *("real", "c"),
    forward=[lambda t, *_: real(t)],
    backward=[lambda t, *_: make_complex(t, 0)],
    result=dtypes.real_part,
    linear=True,
)
imag: Elementwise = OfParts(
    *("imag", "c"),
    forward=[lambda t, *_: imag(t)],
    backward=[lambda t, *_: make_complex(0, -t)],
    result=dtypes.real_part,
    linear=True,
)
conj: Elementwise = Elementwise("conj", "c", lambda t, *_: conj(t), linear=True)
# From the real and the imaginary part, which are float32 or float64.
make_complex: Elementwise = OfParts(
    *("slope.complex", "f"),
    forward=[lambda t, *_: make_complex(t, 0), lambda t, *_: make_complex(0, t)],
    backward=[lambda t, *_: real(t), lambda t, *_: -imag(t)],
    result=dtypes.complex_of,
    decompose=_from_parts,
    linear=True,
)

add.traits = Traits(identity=lambda dtype: 0)
mul.traits = Traits(identity=lambda dtype: 1)
maximum.traits = Traits(identity=lambda dtype: dtypes.limits(dtype)[0])
minimum.traits = Traits(identity=lambda dtype: dtypes.limits(dtype)[1])
div.traits, sqrt.traits, log.traits = Traits(cost=5), Traits(cost=6), Traits(cost=25)
exp.traits = tanh.traits = erf.traits = Traits(cost=20)
reduce_sum.traits = Traits(combiner=add)  # here, since `add` is itself defined with `sum`

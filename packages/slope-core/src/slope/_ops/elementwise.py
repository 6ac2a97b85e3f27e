"""Elementwise ops. Operands are promoted to one dtype and broadcast to one shape."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

from slope._base import dtypes, porting
from slope._base.dispatch import Values
from slope._base.placement import following
from slope._base.sizes import Size
from slope._base.values import Literal, Value
from slope._operands.arguments import as_int, conversion, one_of
from slope._operands.conversion import (
    TensorLike,
    aligned,
    floating,
    paired,
    promoted,
    value_of,
    weak,
    wrap,
)
from slope._operands.origins import viewing
from slope._operands.override import overridable
from slope._primitives import elementwise as p
from slope._primitives import markers
from slope._primitives.elementwise import Elementwise, select, to_dtype
from slope._primitives.families import check_kind
from slope._primitives.shape import full
from slope._primitives.transfer import moved
from slope.errors import DTypeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

_LEAST_HALF, _GREATEST_HALF = 2.0**-14, 65504.0  # of the normal numbers of float16


def _apply(op: str, primitive: Elementwise, values: Values) -> Tensor:
    if values[0].dtype.kind not in primitive.kinds:
        check_kind(op, values[0], primitive.kinds)  # so that the error names the op
    return wrap(primitive.bind(values, {}))


def _binary(
    op: str,
    primitive: Elementwise,
    x: TensorLike,
    y: TensorLike,
    at_least: str = "b",
    wraps: bool = False,
) -> Tensor:
    return _apply(op, primitive, paired(op, x, y, at_least, wraps))


def _scaled(op: str, x: TensorLike, y: TensorLike, alpha: TensorLike) -> Values:
    """`x` and `alpha * y`, in the dtype that the three have in common."""
    first, second, scale = map(wrap, promoted(op, x, y, alpha, wraps=True))
    return paired(op, first, mul(second, scale))


def _half_by_scalar(primitive: Elementwise, x: TensorLike, y: TensorLike) -> Tensor | None:
    """A float16 tensor times or over a Python number, which float16 may be unable to hold.

    Such a number is taken in float32, so that it becomes neither infinite nor 0.
    """
    side = 0 if weak(x) else 1
    number, other = (x, y) if side == 0 else (y, x)
    if not weak(number) or weak(other):
        return None
    exact = value_of(primitive.name, number, dtypes.float32)
    if isinstance(exact, Literal):
        if exact.number == 0 or _LEAST_HALF <= math.fabs(exact.number) <= _GREATEST_HALF:
            return None
    else:
        fits = (p.absolute(exact) >= _LEAST_HALF) & (p.absolute(exact) <= _GREATEST_HALF)
        rounded = to_dtype(value_of(primitive.name, number, dtypes.float16), dtypes.float32)
        exact = select(fits, rounded, exact)
    operands = [value_of(primitive.name, other, dtypes.float32)]
    operands.insert(side, exact)
    return wrap(to_dtype(primitive(*operands), dtypes.float16))


def _real_function(primitive: Elementwise, x: TensorLike) -> Tensor:
    return wrap(primitive.bind((floating(primitive.name, x),), {}))


def _rounding(primitive: Elementwise, x: TensorLike) -> Tensor:
    value = value_of(primitive.name, x)
    return wrap(primitive(value) if value.dtype.kind in "fc" else value)


def _holding_sizes(op: str, x: TensorLike) -> TensorLike:
    """An integer tensor as int64, so that it compares exactly with a symbolic size."""
    if weak(x) or (value := value_of(op, x)).dtype.kind not in "ui":
        return x
    if value.dtype is dtypes.uint64:
        value = p.minimum(value, 2**63 - 1)
    return wrap(p.to_dtype(value, dtypes.int64))


def _comparison(op: str, primitive: Elementwise, x: TensorLike, y: TensorLike) -> Tensor:
    if isinstance(x, Size) or isinstance(y, Size):
        x, y = _holding_sizes(op, x), _holding_sizes(op, y)
    try:
        return _binary(op, primitive, x, y)
    except OverflowError:
        others = [value_of(op, side) for side in (x, y) if not weak(side)]
        if any(other.dtype.kind in "fc" for other in others):
            raise
        # An int beyond the dtype's range compares with every element as it does with 0.
        a, b = (side if weak(side) else 0 for side in (x, y))
        answer = {p.eq: a == b, p.ne: a != b, p.lt: a < b, p.le: a <= b}[primitive]
        like = others[0] if others else Literal(0, dtypes.bool_)
        return wrap(following(full(like.shape, answer, dtypes.bool_), like))


def _logical(op: str, primitive: Elementwise, *xs: TensorLike) -> Tensor:
    return wrap(primitive(*aligned(op, [value_of(op, x, dtypes.bool_) for x in xs])))


def _sign_bit(x: Value) -> Value:
    if x.dtype.kind != "f":
        return x < 0
    return p.bitcast(x, dtype=dtypes.of_kind("i", x.dtype.bits)) < 0


@overridable
def add(input: TensorLike, other: TensorLike, *, alpha: TensorLike = None) -> Tensor:
    """`input + alpha * other`; for bools, their logical or."""
    if alpha is None:
        values = paired("add", input, other, "b", True)
    else:
        values = _scaled("add", input, other, alpha)
    return wrap((p.bit_or if values[0].dtype.kind == "b" else p.add).bind(values, {}))


@overridable
def sub(input: TensorLike, other: TensorLike, *, alpha: TensorLike = None) -> Tensor:
    """`input - alpha * other`."""
    if alpha is None:
        return _apply("sub", p.sub, paired("sub", input, other, "b", True))
    return _apply("sub", p.sub, _scaled("sub", input, other, alpha))


@overridable
def mul(input: TensorLike, other: TensorLike) -> Tensor:
    """`input * other`; for bools, their logical and."""
    values = paired("mul", input, other, "b", True)
    if (
        values[0].dtype is dtypes.float16
        and (out := _half_by_scalar(p.mul, input, other)) is not None
    ):
        return out
    return wrap((p.bit_and if values[0].dtype.kind == "b" else p.mul).bind(values, {}))


@overridable
def div(input: TensorLike, other: TensorLike, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, as a float unless `rounding_mode` is "trunc" or "floor"."""
    if rounding_mode is None:
        values = paired("div", input, other, "f")
        half = _half_by_scalar(p.div, input, other) if values[0].dtype is dtypes.float16 else None
        return wrap(p.div.bind(values, {})) if half is None else half
    one_of("div", "rounding_mode", rounding_mode, (None, "trunc", "floor"))
    if rounding_mode == "floor":
        return floor_divide(input, other)
    return trunc(_binary("div", p.div, input, other))


@overridable
def fmod(input: TensorLike, other: TensorLike) -> Tensor:
    """The remainder that has the sign of `input`."""
    x, y = paired("fmod", input, other)
    check_kind("fmod", x, "uif")
    if x.dtype.kind != "f":
        return wrap(select(p.eq(y, 0), 0, x - x / y * y))
    size = p.remainder(select(_sign_bit(x), -x, x), p.absolute(y))
    return wrap(select(_sign_bit(x), -size, size))


@overridable
def pow(input: TensorLike, exponent: TensorLike) -> Tensor:
    """`input ** exponent`. For integers, a negative power in a tensor truncates towards 0."""
    x, y = paired("pow", input, exponent)
    if isinstance(y, Literal) and weak(exponent) and x.dtype.kind != "b":
        if x.dtype.kind == "i" and y.number < 0:
            raise DTypeError(f"pow: {x.dtype} has no negative powers. Cast it with .float().")
        if y.number == 2:
            return wrap(x * x)
        if y.number == 3 and x.dtype.bits > 16:
            return wrap(x * x * x)
        if y.number == 0.5:
            return wrap(p.sqrt(x))
    elif weak(exponent) and x.dtype.kind == "f":
        # A float that jit traces may turn out to be 0.5, where sqrt differs at -0 and -inf.
        odd = select(p.eq(x, 0), Literal(-1, x.dtype), math.nan)
        return wrap(p.power(x, y) * select(p.eq(y, 0.5) & _sign_bit(x), odd, 1))
    return wrap(p.power(x, y))


@overridable
def square(input: TensorLike) -> Tensor:
    """`input * input`."""
    (x,) = promoted("square", input, at_least="i")
    return wrap(x * x)


@overridable
def reciprocal(input: TensorLike) -> Tensor:
    """`1 / input`."""
    return wrap(1 / floating("reciprocal", input))


@overridable
def rsqrt(input: TensorLike) -> Tensor:
    """`1 / sqrt(input)`."""
    return wrap(1 / p.sqrt(floating("rsqrt", input)))


@overridable
def exp2(input: TensorLike) -> Tensor:
    """`2 ** input`."""
    return wrap(p.power(2, floating("exp2", input)))


@overridable
def sign(input: TensorLike) -> Tensor:
    """-1, 0 or 1; NaN stays NaN."""
    x = value_of("sign", input)
    if x.dtype.kind == "c":  # an infinite part must not hide a NaN in the other
        return wrap(select(p.ne(x, x), Literal(complex(math.nan, math.nan), x.dtype), p.sign(x)))
    return wrap(x if x.dtype.kind == "b" else p.sign(x))


@overridable
def round(input: TensorLike, *, decimals: int = 0) -> Tensor:
    """The nearest whole number, or multiple of `10 ** -decimals`. Ties go to the even one."""
    if as_int("round", "decimals", decimals) == 0:
        return _rounding(p.round_even, input)
    x, scale = value_of("round", input), float(f"1e{max(decimals, -decimals)}")
    check_kind(p.round_even, x, "fc")
    wide = to_dtype(x, dtypes.promote_types(x.dtype, dtypes.float32))
    if decimals > 0:
        wide = p.round_even(wide * scale) / scale
    else:
        wide = p.round_even(wide / scale) * scale
    return wrap(to_dtype(wide, x.dtype))


@overridable
def copysign(input: TensorLike, other: TensorLike) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    x, y = paired("copysign", input, other, "f")
    check_kind("copysign", x, "f")
    return wrap(select(_sign_bit(x) ^ _sign_bit(y), -x, x))


@overridable
def clamp(input: TensorLike, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    """`input` limited to a range. At a bound, the gradient goes to `input`."""
    bounds = [bound for bound in (min, max) if bound is not None]
    if not bounds:
        raise ValueError("clamp: give min, max or both.")
    x, *limits = aligned("clamp", promoted("clamp", input, *bounds))
    check_kind("clamp", x, "buif")
    if min is not None:
        x = _limited(x, x < limits[0], limits[0])
    if max is not None:
        x = _limited(x, x > limits[-1], limits[-1])
    return wrap(x)


def _limited(x: Value, beyond: Value, limit: Value) -> Value:
    """A limit that is NaN replaces every element."""
    is_number = isinstance(limit, Literal) and limit.number == limit.number
    return select(beyond if is_number else beyond | p.ne(limit, limit), limit, x)


def as_mask(op: str, mask: TensorLike) -> Value:
    """The value of a bool tensor."""
    value = value_of(op, mask)
    if value.dtype.kind != "b":
        raise DTypeError(f"{op}: the condition must be bool, not {value.dtype}. Compare it with 0.")
    return value


@overload
def where(condition: TensorLike) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, input: TensorLike, other: TensorLike) -> Tensor: ...
@overridable
def where(condition: TensorLike, input: TensorLike = None, other: TensorLike = None) -> Any:
    """`input` where the condition holds, and `other` elsewhere. With neither, `nonzero`'s tuple."""
    if input is None and other is None:
        return wrap(value_of("where", condition)).nonzero(as_tuple=True)
    values = [as_mask("where", condition), *promoted("where", input, other)]
    return wrap(select(*aligned("where", values)))


@overridable
def masked_fill(input: TensorLike, mask: TensorLike, value: TensorLike) -> Tensor:
    """`input` with `value`, cast to its dtype, where the mask holds."""
    x = value_of("masked_fill", input)
    values = [as_mask("masked_fill", mask), value_of("masked_fill", value, x.dtype), x]
    return wrap(select(*aligned("masked_fill", values)))


@overridable
def isnan(input: TensorLike) -> Tensor:
    """Where `input` is NaN."""
    x = value_of("isnan", input)
    return wrap(p.ne(x, x))


@overridable
def isinf(input: TensorLike) -> Tensor:
    """Where `input` is infinite."""
    x = floating("isinf", input)
    if x.dtype.kind == "c":
        return isinf(real(input)) | isinf(imag(input))
    return wrap(p.eq(p.absolute(x), math.inf))


@overridable
def isfinite(input: TensorLike) -> Tensor:
    """Where `input` is neither infinite nor NaN."""
    return ~(isnan(input) | isinf(input))


@overridable
def isclose(
    input: TensorLike,
    other: TensorLike,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Tensor:
    """Where `abs(input - other) <= atol + rtol * abs(other)`, or the two are equal."""
    values = paired("isclose", input, other)
    exact = values[0].dtype if values[0].dtype.kind in "fc" else dtypes.float64
    x, y = (wrap(to_dtype(value, exact)) for value in values)
    close = (x == y) | ((abs(x - y) <= atol + rtol * abs(y)) & isfinite(x - y))
    result: Tensor = close | (isnan(x) & isnan(y)) if equal_nan else close
    return result


@overridable
def signbit(input: TensorLike) -> Tensor:
    """Where the sign bit is set, as it is for -0.0."""
    x = value_of("signbit", input)
    check_kind("signbit", x, "buif")
    return wrap(_sign_bit(x))


@overridable
def nan_to_num(
    input: TensorLike,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    """Replace NaN and the infinities, by default with 0 and the dtype's extremes."""
    x = result = value_of("nan_to_num", input)
    if x.dtype.kind in "fc":
        check_kind("nan_to_num", x, "f")
        largest = dtypes.largest_finite(x.dtype)
        for found, given, default in (
            (p.ne(x, x), nan, 0.0),
            (p.eq(x, math.inf), posinf, largest),
            (p.eq(x, -math.inf), neginf, -largest),
        ):
            stand_in = value_of("nan_to_num", default if given is None else given, x.dtype)
            result = select(found, stand_in, result)
    return wrap(result)


def _same_or_new(input: TensorLike, converted: Value) -> Tensor:
    """If there was nothing to convert, PyTorch would return the input itself."""
    out = wrap(converted)
    return viewing(input, out, "same") if converted is getattr(input, "_value", None) else out


@overridable
def cast(input: TensorLike, dtype: Any) -> Tensor:
    """Convert to a dtype. Integers wrap; a float made an integer saturates, and NaN gives 0."""
    return _same_or_new(input, value_of("cast", input, dtypes.as_dtype(dtype)))


@overridable
def to(
    input: TensorLike,
    *targets: Any,
    dtype: Any = None,
    device: str | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Convert to a dtype, a device, or those of another tensor. With `copy`, as a `clone`."""
    dtype, device = conversion(*targets, dtype=dtype, device=device)
    out = moved("to", value_of("to", input, dtype), device)
    if copy or [x for x in targets if isinstance(x, bool)][1:] == [True]:
        return wrap(markers.copy(out))
    return _same_or_new(input, out)


@overridable
def real(input: TensorLike) -> Tensor:
    """The real part."""
    x = value_of("real", input)
    return wrap(p.real(x) if x.dtype.kind == "c" else x)


@overridable
def conj(input: TensorLike) -> Tensor:
    """The complex conjugate."""
    x = value_of("conj", input)
    return wrap(p.conj(x) if x.dtype.kind == "c" else x)


@overridable
def imag(input: TensorLike) -> Tensor:
    """The imaginary part of a complex tensor."""
    return wrap(p.imag(value_of("imag", input)))


@overridable
def neg(input: TensorLike) -> Tensor:
    """`-input`."""
    return wrap(p.neg(value_of("neg", input)))


@overridable
def abs(input: TensorLike) -> Tensor:
    """The absolute value; its gradient at 0 is 0."""
    return wrap(p.absolute(value_of("abs", input)))


@overridable
def relu(input: TensorLike) -> Tensor:
    """`max(input, 0)`; its gradient at 0 is 0."""
    return wrap(p.relu(value_of("relu", input)))


@overridable
def bitwise_not(input: TensorLike) -> Tensor:
    """`~input`, for bools and integers."""
    return _apply("bitwise_not", p.bit_not, [value_of("bitwise_not", input)])


@overridable
def clone(input: TensorLike, *, memory_format: Any = None) -> Tensor:
    """An equal tensor that can be assigned into, and that survives the donation of `input`."""
    return wrap(markers.copy(value_of("clone", input)))


@overridable
def detach(input: TensorLike) -> Tensor:
    """The same values, which every derivative treats as constants."""
    return viewing(input, wrap(markers.stop_gradient(value_of("detach", input))), "same")


@overridable
def logical_not(input: TensorLike) -> Tensor:
    """Where `input` is zero."""
    return _logical("logical_not", p.bit_not, input)


@overridable
def floor(input: TensorLike) -> Tensor:
    """The greatest whole number that is not above `input`."""
    return _rounding(p.floor, input)


@overridable
def ceil(input: TensorLike) -> Tensor:
    """The least whole number that is not below `input`."""
    return _rounding(p.ceil, input)


@overridable
def trunc(input: TensorLike) -> Tensor:
    """`input` rounded towards 0."""
    return _rounding(p.trunc, input)


@overridable
def sqrt(input: TensorLike) -> Tensor:
    """The square root."""
    return _real_function(p.sqrt, input)


@overridable
def exp(input: TensorLike) -> Tensor:
    """`e ** input`."""
    return _real_function(p.exp, input)


@overridable
def expm1(input: TensorLike) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
    x = floating("expm1", input)
    if x.dtype.kind != "c":
        return wrap(p.expm1(x))
    # The formula that is accurate near 0 meets 0 * inf far from it, where the plain one is right.
    return wrap(select((p.absolute(p.real(x)) < 1) & p.ne(x, 0), p.expm1(x), p.exp(x) - 1))


@overridable
def log(input: TensorLike) -> Tensor:
    """The natural logarithm."""
    return _real_function(p.log, input)


@overridable
def log1p(input: TensorLike) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
    return _real_function(p.log1p, input)


@overridable
def log2(input: TensorLike) -> Tensor:
    """The logarithm to base 2."""
    return _real_function(p.log2, input)


@overridable
def log10(input: TensorLike) -> Tensor:
    """The logarithm to base 10."""
    return _real_function(p.log10, input)


@overridable
def sigmoid(input: TensorLike) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return _real_function(p.sigmoid, input)


@overridable
def erf(input: TensorLike) -> Tensor:
    """The error function."""
    return _real_function(p.erf, input)


@overridable
def sin(input: TensorLike) -> Tensor:
    """The sine of radians."""
    return _real_function(p.sin, input)


@overridable
def cos(input: TensorLike) -> Tensor:
    """The cosine of radians."""
    return _real_function(p.cos, input)


@overridable
def tan(input: TensorLike) -> Tensor:
    """The tangent of radians."""
    return _real_function(p.tan, input)


@overridable
def asin(input: TensorLike) -> Tensor:
    """The inverse sine."""
    return _real_function(p.asin, input)


@overridable
def acos(input: TensorLike) -> Tensor:
    """The inverse cosine."""
    return _real_function(p.acos, input)


@overridable
def atan(input: TensorLike) -> Tensor:
    """The inverse tangent."""
    return _real_function(p.atan, input)


@overridable
def sinh(input: TensorLike) -> Tensor:
    """The hyperbolic sine."""
    return _real_function(p.sinh, input)


@overridable
def cosh(input: TensorLike) -> Tensor:
    """The hyperbolic cosine."""
    return _real_function(p.cosh, input)


@overridable
def tanh(input: TensorLike) -> Tensor:
    """The hyperbolic tangent."""
    return _real_function(p.tanh, input)


@overridable
def asinh(input: TensorLike) -> Tensor:
    """The inverse hyperbolic sine."""
    return _real_function(p.asinh, input)


@overridable
def acosh(input: TensorLike) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _real_function(p.acosh, input)


@overridable
def atanh(input: TensorLike) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _real_function(p.atanh, input)


@overridable
def atan2(input: TensorLike, other: TensorLike) -> Tensor:
    """The angle of the point with y = `input` and x = `other`."""
    return _binary("atan2", p.atan2, input, other, at_least="f")


@overridable
def hypot(input: TensorLike, other: TensorLike) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, without overflow."""
    return _binary("hypot", p.hypot, input, other, at_least="f")


@overridable
def logaddexp(input: TensorLike, other: TensorLike) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    return _binary("logaddexp", p.logaddexp, input, other, at_least="f")


@overridable
def floor_divide(input: TensorLike, other: TensorLike) -> Tensor:
    """`input // other`, as in Python. For integers, division by 0 gives 0."""
    return _binary("floor_divide", p.floor_div, input, other)


@overridable
def remainder(input: TensorLike, other: TensorLike) -> Tensor:
    """`input % other`, which has the sign of `other`. For integers, `% 0` gives 0."""
    return _binary("remainder", p.remainder, input, other)


@overridable
def maximum(input: TensorLike, other: TensorLike) -> Tensor:
    """The larger of the two, or NaN if either is. Ties share the gradient."""
    return _binary("maximum", p.maximum, input, other)


@overridable
def minimum(input: TensorLike, other: TensorLike) -> Tensor:
    """The smaller of the two, or NaN if either is. Ties share the gradient."""
    return _binary("minimum", p.minimum, input, other)


@overridable
def bitwise_left_shift(input: TensorLike, other: TensorLike) -> Tensor:
    """`input << other`. A count outside the dtype's width shifts every bit out."""
    return _binary("bitwise_left_shift", p.shift_left, input, other)


@overridable
def bitwise_right_shift(input: TensorLike, other: TensorLike) -> Tensor:
    """`input >> other`, keeping the sign."""
    return _binary("bitwise_right_shift", p.shift_right, input, other)


@overridable
def bitwise_and(input: TensorLike, other: TensorLike) -> Tensor:
    """`input & other`, for bools and integers."""
    return _binary("bitwise_and", p.bit_and, input, other, wraps=True)


@overridable
def bitwise_or(input: TensorLike, other: TensorLike) -> Tensor:
    """`input | other`, for bools and integers."""
    return _binary("bitwise_or", p.bit_or, input, other, wraps=True)


@overridable
def bitwise_xor(input: TensorLike, other: TensorLike) -> Tensor:
    """`input ^ other`, for bools and integers."""
    return _binary("bitwise_xor", p.bit_xor, input, other, wraps=True)


@overridable
def logical_and(input: TensorLike, other: TensorLike) -> Tensor:
    """The logical and, where anything but zero is true."""
    return _logical("logical_and", p.bit_and, input, other)


@overridable
def logical_or(input: TensorLike, other: TensorLike) -> Tensor:
    """The logical or, where anything but zero is true."""
    return _logical("logical_or", p.bit_or, input, other)


@overridable
def logical_xor(input: TensorLike, other: TensorLike) -> Tensor:
    """The logical xor, where anything but zero is true."""
    return _logical("logical_xor", p.bit_xor, input, other)


@overridable
def eq(input: TensorLike, other: TensorLike) -> Tensor:
    """`input == other`, element by element."""
    return _comparison("eq", p.eq, input, other)


@overridable
def equal(input: TensorLike, other: TensorLike) -> Tensor:
    """`eq`, element by element. It warns, since PyTorch's gives one bool."""
    porting.warn(
        "equal: it compares element by element, where PyTorch's gives one bool. For that, write "
        "x.shape == y.shape and bool((x == y).all()); for this, write x == y."
    )
    return eq(input, other)


@overridable
def ne(input: TensorLike, other: TensorLike) -> Tensor:
    """`input != other`, element by element."""
    return _comparison("ne", p.ne, input, other)


@overridable
def lt(input: TensorLike, other: TensorLike) -> Tensor:
    """`input < other`, element by element."""
    return _comparison("lt", p.lt, input, other)


@overridable
def le(input: TensorLike, other: TensorLike) -> Tensor:
    """`input <= other`, element by element."""
    return _comparison("le", p.le, input, other)


@overridable
def gt(input: TensorLike, other: TensorLike) -> Tensor:
    """`input > other`, element by element."""
    return _comparison("gt", p.lt, other, input)


@overridable
def ge(input: TensorLike, other: TensorLike) -> Tensor:
    """`input >= other`, element by element."""
    return _comparison("ge", p.le, other, input)

"""Elementwise ops that are short formulas in the basic ones."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from slope._base import dtypes
from slope._base.dtypes import DType
from slope._base.values import Value
from slope._operands.conversion import (
    TensorLike,
    aligned,
    floating,
    paired,
    promoted,
    tensor_of,
    value_of,
    widened,
    wrap,
)
from slope._operands.origins import viewing
from slope._operands.override import overridable
from slope._ops import elementwise as ops
from slope._ops.elementwise import where
from slope._primitives import elementwise as p
from slope._primitives.elementwise import select, to_dtype
from slope._primitives.families import check_kind
from slope._primitives.markers import with_derivative_of
from slope._primitives.pairs import as_pairs, from_pairs
from slope.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def wide_operands(op: str, *xs: TensorLike, at_least: str = "f") -> tuple[list[Tensor], DType]:
    """The operands in their common dtype, or for halves in float32; and that common dtype."""
    values = promoted(op, *xs, at_least=at_least)
    dtype = values[0].dtype
    wide = dtypes.promote_types(dtype, dtypes.float32) if dtype.kind == "f" else dtype
    return [wrap(to_dtype(x, wide)) for x in values], dtype


@overridable
def clamp_min(input: TensorLike, min: TensorLike) -> Tensor:
    """`clamp` from below."""
    return ops.clamp(input, min=min)


@overridable
def clamp_max(input: TensorLike, max: TensorLike) -> Tensor:
    """`clamp` from above."""
    return ops.clamp(input, max=max)


@overridable
def positive(input: TensorLike) -> Tensor:
    """`+input`."""
    check_kind("positive", x := value_of("positive", input), "uifc")
    return viewing(input, wrap(x), "same")


@overridable
def rsub(input: TensorLike, other: TensorLike, *, alpha: TensorLike = None) -> Tensor:
    """`other - alpha * input`."""
    return ops.sub(other, input, alpha=alpha)


@overridable
def lerp(input: TensorLike, end: TensorLike, weight: TensorLike) -> Tensor:
    """`input + weight * (end - input)`, which is exact at both ends."""
    (a, b, t), dtype = wide_operands("lerp", input, end, weight)
    return where(t.abs() < 0.5, a + t * (b - a), b - (b - a) * (1 - t)).to(dtype)


@overridable
def addcmul(
    input: TensorLike, tensor1: TensorLike, tensor2: TensorLike, *, value: TensorLike = 1
) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    (x, a, b), dtype = wide_operands("addcmul", input, tensor1, tensor2, at_least="i")
    return (x + tensor_of("addcmul", value, x.dtype) * a * b).to(dtype)


@overridable
def addcdiv(
    input: TensorLike, tensor1: TensorLike, tensor2: TensorLike, *, value: TensorLike = 1
) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    (x, a, b), dtype = wide_operands("addcdiv", input, tensor1, tensor2)
    return (x + tensor_of("addcdiv", value, x.dtype) * a / b).to(dtype)


@overridable
def fmax(input: TensorLike, other: TensorLike) -> Tensor:
    """The larger of the two. NaN loses to any number, and a tie's gradient goes to `input`."""
    x, y = paired("fmax", input, other)
    return wrap(select((x >= y) | p.ne(y, y), x, y))


@overridable
def fmin(input: TensorLike, other: TensorLike) -> Tensor:
    """The smaller of the two. NaN loses to any number, and a tie's gradient goes to `input`."""
    x, y = paired("fmin", input, other)
    return wrap(select((x <= y) | p.ne(y, y), x, y))


@overridable
def float_power(input: TensorLike, exponent: TensorLike) -> Tensor:
    """`pow`, in float64 or complex128."""
    kind = promoted("float_power", input, exponent)[0].dtype.kind
    dtype = dtypes.complex128 if kind == "c" else dtypes.float64
    return ops.pow(*(tensor_of("float_power", x, dtype) for x in (input, exponent)))


@overridable
def frac(input: TensorLike) -> Tensor:
    """`input - trunc(input)`."""
    check_kind("frac", x := value_of("frac", input), "f")
    return wrap(x - p.trunc(x))


@overridable
def deg2rad(input: TensorLike) -> Tensor:
    """Degrees as radians."""
    (x,), dtype = wide_operands("deg2rad", input)
    return (x * (math.pi / 180)).to(dtype)


@overridable
def rad2deg(input: TensorLike) -> Tensor:
    """Radians as degrees."""
    (x,), dtype = wide_operands("rad2deg", input)
    return (x * (180 / math.pi)).to(dtype)


@overridable
def heaviside(input: TensorLike, values: TensorLike) -> Tensor:
    """1 where `input` is positive, `values` where it is 0, and 0 elsewhere."""
    x, at_zero = paired("heaviside", input, values)
    return wrap(select(p.eq(x, 0), at_zero, to_dtype(x > 0, x.dtype)))


@overridable
def ldexp(input: TensorLike, other: TensorLike) -> Tensor:
    """`input * 2 ** other`."""
    (x, power), dtype = wide_operands("ldexp", input, other)
    return (x * power.exp2()).to(dtype)


@overridable
def logaddexp2(input: TensorLike, other: TensorLike) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    (x, y), dtype = wide_operands("logaddexp2", input, other)
    return (ops.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)).to(dtype)


@overridable
def logit(input: TensorLike, eps: float | None = None) -> Tensor:
    """`log(input / (1 - input))`, after limiting `input` to the range from `eps` to `1 - eps`."""
    (x,), dtype = wide_operands("logit", input)
    x = x if eps is None else where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return (x / (1 - x)).log().to(dtype)


@overridable
def xlogy(input: TensorLike, other: TensorLike) -> Tensor:
    """`input * log(other)`, but 0 where `input` is 0, unless `other` is NaN."""
    (x, y), dtype = wide_operands("xlogy", input, other)
    return (x * where((x == 0) & ((y <= 0) | y.isinf()), 1, y).log()).to(dtype)


@overridable
def sinc(input: TensorLike) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    (x,), dtype = wide_operands("sinc", input)
    angle = math.pi * x
    near = angle.abs() < 2.0 ** (-x.dtype.bits // 6)  # the quotient's derivative would cancel there
    far, square = where(near, 1, angle), where(near, angle, 0).square()
    return where(near, 1 - square / 6 * (1 - square / 20), far.sin() / far).to(dtype)


@overridable
def nextafter(input: TensorLike, other: TensorLike) -> Tensor:
    """The neighbour of `input` on the side of `other`. It has the derivative of `input`."""
    x, y = paired("nextafter", input, other, "f")
    check_kind("nextafter", x, "f")
    whole = dtypes.of_kind("i", x.dtype.bits)
    sign, largest = dtypes.limits(whole)

    # Floats are in the order of their bits, read as a sign and a magnitude.
    x_bits, y_bits = (p.bitcast(v, dtype=whole) for v in (x, y))
    start, goal = (select(v < 0, -(v & largest), v) for v in (x_bits, y_bits))
    place = start + to_dtype(start < goal, whole) - to_dtype(start > goal, whole)
    bits = select(p.minimum(start, place) < 0, -place | sign, place)
    out = p.bitcast(select(p.eq(start, goal), y_bits, bits), dtype=x.dtype)
    return wrap(select(p.ne(x, x) | p.ne(y, y), math.nan, with_derivative_of(out, x)))


@overridable
def isposinf(input: TensorLike) -> Tensor:
    """Where `input` is positive infinity."""
    return wrap(p.eq(floating("isposinf", input), math.inf))


@overridable
def isneginf(input: TensorLike) -> Tensor:
    """Where `input` is negative infinity."""
    return wrap(p.eq(floating("isneginf", input), -math.inf))


@overridable
def isreal(input: TensorLike) -> Tensor:
    """Where the imaginary part is 0."""
    x = tensor_of("isreal", input)
    return x.imag == 0 if x.dtype.kind == "c" else x.ones_like(dtype=dtypes.bool_)


@overridable
def sgn(input: TensorLike) -> Tensor:
    """-1, 0 or 1, and for a complex number, its direction. A real NaN gives 0."""
    x = tensor_of("sgn", input)
    return where(x.isnan(), 0, x.sign()) if x.dtype.kind == "f" else x.sign()


@overridable
def angle(input: TensorLike) -> Tensor:
    """The angle of a complex number. That of a negative real one is pi."""
    x = wrap(floating("angle", input))
    if x.dtype.kind == "c":
        return x.imag.atan2(x.real)
    return where(x.isnan(), x.detach(), (x < 0).to(x.dtype) * math.pi)


def _check_parts(op: str, x: Value) -> None:
    if x.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"{op}: the parts must be float32 or float64, not {x.dtype}.")


@overridable
def view_as_complex(input: TensorLike) -> Tensor:
    """Complex numbers from the pairs in the last dim."""
    x = value_of("view_as_complex", input)
    if x.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex: the last dim of {x.shape} must have the size 2.")
    _check_parts("view_as_complex", x)
    return wrap(from_pairs(x))


@overridable
def view_as_real(input: TensorLike) -> Tensor:
    """The real and imaginary parts, in a new last dim."""
    check_kind("view_as_real", x := value_of("view_as_real", input), "c")
    return wrap(as_pairs(x))


@overridable
def complex(real: TensorLike, imag: TensorLike) -> Tensor:
    """Complex numbers from their parts."""
    a, b = aligned("complex", promoted("complex", real, imag))
    _check_parts("complex", a)
    return wrap(p.make_complex(a, b))


@overridable
def polar(abs: TensorLike, angle: TensorLike) -> Tensor:
    """Complex numbers from their sizes and angles."""
    size, turn = (widened("polar", x)[0] for x in (abs, angle))
    return complex(size * turn.cos(), size * turn.sin())

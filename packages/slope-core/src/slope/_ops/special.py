"""The gamma, error, normal and Bessel families. They compute in float64, and round once."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from slope._base.dispatch import Primitive
from slope._base.dtypes import DType, float64
from slope._operands.arguments import as_int
from slope._operands.conversion import TensorLike, aligned, floating, promoted, wrap
from slope._operands.override import overridable
from slope._ops.arithmetic import wide_operands
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.lookup import refuse
from slope._primitives import special
from slope._primitives.elementwise import to_dtype
from slope._primitives.families import check_kind

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def _applied(op: str, primitive: Primitive, input: TensorLike) -> Tensor:
    check_kind(op, x := floating(op, input), "f")
    return wrap(primitive(x))


def in_float64(op: str, *xs: TensorLike) -> tuple[list[Tensor], DType]:
    """Real operands in float64, each with their common shape or 0-d; and their common dtype."""
    values = promoted(op, *xs, at_least="f")
    check_kind(op, values[0], "f")
    return [wrap(to_dtype(x, float64)) for x in aligned(op, values)], values[0].dtype


@overridable
def erfc(input: TensorLike) -> Tensor:
    """`1 - erf(input)`, with all of its digits."""
    return _applied("erfc", special.erfc, input)


@overridable
def erfcx(input: TensorLike) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, which does not underflow."""
    (x,), dtype = in_float64("erfcx", input)
    return wrap(special.erfcx(x._value)).to(dtype)


@overridable
def erfinv(input: TensorLike) -> Tensor:
    """The inverse of `erf`."""
    return _applied("erfinv", special.erfinv, input)


@overridable
def ndtr(input: TensorLike) -> Tensor:
    """The probability that a standard normal number lies below `input`."""
    (x,), dtype = in_float64("ndtr", input)
    return (erfc(x * -math.sqrt(0.5)) * 0.5).to(dtype)


@overridable
def log_ndtr(input: TensorLike) -> Tensor:
    """The logarithm of `ndtr`, which is finite however far out."""
    (x,), dtype = in_float64("log_ndtr", input)
    low, high = where(x < -1, x, -1), where(x < -1, -1, x)
    below = (erfcx(low * -math.sqrt(0.5)) * 0.5).log() - low * low * 0.5
    return where(x < -1, below, (-ndtr(-high)).log1p()).to(dtype)


@overridable
def ndtri(input: TensorLike) -> Tensor:
    """The inverse of `ndtr`."""
    return _applied("ndtri", special.ndtri, input)


@overridable
def lgamma(input: TensorLike) -> Tensor:
    """The logarithm of the size of the gamma function."""
    return _applied("lgamma", special.lgamma, input)


@overridable
def digamma(input: TensorLike) -> Tensor:
    """The derivative of `lgamma`."""
    return _applied("digamma", special.digamma, input)


@overridable
def polygamma(n: int, input: TensorLike) -> Tensor:
    """Derivative number `n` of `digamma`."""
    if not 0 <= (n := as_int("polygamma", "n", n)) <= 170:
        raise ValueError(f"polygamma: n must lie from 0 to 170, not {n}.")
    if n < 2:
        return _applied("polygamma", special.trigamma if n else special.digamma, input)
    (x,), dtype = in_float64("polygamma", input)
    return (zeta(n + 1, x) * float((-1) ** (n + 1) * math.factorial(n))).to(dtype)


@overridable
def zeta(input: TensorLike, other: TensorLike) -> Tensor:
    """The sum of `(other + k) ** -input` over `k` from 0. Only `other` has a gradient."""
    (s, q), dtype = in_float64("zeta", input, other)
    return wrap(special.zeta(s._value, q._value)).to(dtype)


@overridable
def mvlgamma(input: TensorLike, p: int) -> Tensor:
    """The logarithm of the gamma function of `p` variables."""
    if (p := as_int("mvlgamma", "p", p)) < 1:
        raise ValueError(f"mvlgamma: p must be at least 1, not {p}.")
    (x,), dtype = in_float64("mvlgamma", input)
    refuse((x <= (p - 1) / 2)._value, f"mvlgamma: each element must exceed {(p - 1) / 2}.")
    terms = lgamma(x.unsqueeze(-1) - arange(p, dtype=float64, device=x.device) * 0.5)
    return (terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)).to(dtype)


@overridable
def i0e(input: TensorLike) -> Tensor:
    """`exp(-abs(input)) * i0(input)`, which does not overflow."""
    return _applied("i0e", special.i0e, input)


@overridable
def i1e(input: TensorLike) -> Tensor:
    """`exp(-abs(input)) * i1(input)`, which does not overflow."""
    return _applied("i1e", special.i1e, input)


def _unscaled(op: str, scaled: Primitive, input: TensorLike) -> Tensor:
    (x,), dtype = in_float64(op, input)
    x = x.clamp(-1e3, 1e3)  # so that an infinity is not multiplied by 0
    root = (x.abs() * 0.5).exp()
    return (wrap(scaled(x._value)) * root * root).to(dtype)


@overridable
def i0(input: TensorLike) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _unscaled("i0", special.i0e, input)


@overridable
def i1(input: TensorLike) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _unscaled("i1", special.i1e, input)


@overridable
def entr(input: TensorLike) -> Tensor:
    """`-input * log(input)`; 0 at 0, and minus infinity below."""
    (x,), dtype = wide_operands("entr", input)
    return where(x < 0, -math.inf, -x * where(x <= 0, 1, x).log()).to(dtype)


@overridable
def xlog1py(input: TensorLike, other: TensorLike) -> Tensor:
    """`input * log1p(other)`, but 0 where `input` is 0, unless `other` is NaN."""
    (x, y), dtype = wide_operands("xlog1py", input, other)
    return (x * where((x == 0) & ((y <= -1) | y.isinf()), 0, y).log1p()).to(dtype)

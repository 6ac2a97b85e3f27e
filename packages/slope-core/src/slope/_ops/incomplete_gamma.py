"""The incomplete gamma functions, as integrals at fixed nodes.

Unlike a series or a continued fraction, that takes the same time for any arguments, and it can be
differentiated in both of them.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from slope._base.dtypes import float64
from slope._operands.conversion import TensorLike
from slope._operands.override import overridable
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.special import digamma, in_float64, lgamma

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

_NODES, _STEP, _FIRST = 80, 0.1, -3.6  # of a double exponential rule from 0 to infinity
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680  # which is exact from 30 on


class _Tail(NamedTuple):
    """The shorter tail of a gamma distribution from `x`, over `x` times the density there."""

    is_lower: Tensor
    size: Tensor
    slope: Tensor  # of that in the shape


def _tail(a: Tensor, x: Tensor) -> _Tail:
    is_lower = x < a.clamp(min=1)
    is_flat = is_lower & (a < 1)  # it falls too slowly for the nodes, so `a + 1` stands in
    lower, b, end = (each.unsqueeze(-1) for each in (is_lower, where(is_flat, a + 1, a), x))
    u = arange(_NODES, dtype=float64, device=x.device) * _STEP + _FIRST
    # The integrand falls from 1 over about this width, on which the integral does not depend.
    width = 1 / ((end - b).abs() + end.sqrt()).detach()
    t = (u - (-u).exp()).exp() * width
    logs = where(lower, -t, t.log1p())
    exponents = where(lower, b * logs - end * (-t).expm1(), (b - 1) * logs - end * t)
    terms = exponents.exp() * t * ((1 + (-u).exp()) * _STEP)
    size, slope = terms.sum(-1), (terms * logs).sum(-1)
    size = where(is_flat, (1 + x * size) / a, size)
    return _Tail(is_lower, size, where(is_flat, (x * slope - size) / a, slope))


def _log_weight(a: Tensor, x: Tensor) -> Tensor:
    """`log(x ** a * exp(-x) / gamma(a))`, whose three terms nearly cancel for a large `a`."""
    large = a.clamp(min=30)
    gap, is_near = (x - large) / large, (x - large).abs() < large / 2
    ratio = where(is_near, where(is_near, gap, 0).log1p(), x.log() - large.log())
    correction = sum(c / large ** (2 * k + 1) for k, c in enumerate(_STIRLING))
    stirling = large * (ratio - gap) + (large / (2 * math.pi)).log() * 0.5 - correction
    return where(a > 30, stirling, a * x.log() - x - lgamma(a))


def _incomplete(op: str, input: TensorLike, other: TensorLike, lower: bool) -> Tensor:
    (a, x), dtype = in_float64(op, input, other)
    is_usual = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    shape, end = where(is_usual, a, 1), where(is_usual, x, 1)
    tail = _tail(shape, end)
    share = (_log_weight(shape, end).exp() * tail.size).clamp(max=1)
    edge = where((a >= 0) & (x >= 0) & (a != x), ((x > a) == lower).to(float64), math.nan)
    return where(is_usual, where(tail.is_lower == lower, share, 1 - share), edge).to(dtype)


@overridable
def igamma(input: TensorLike, other: TensorLike) -> Tensor:
    """The probability that a gamma number of shape `input` lies below `other`."""
    return _incomplete("igamma", input, other, True)


@overridable
def igammac(input: TensorLike, other: TensorLike) -> Tensor:
    """`1 - igamma(input, other)`, with all of its digits in the tail."""
    return _incomplete("igammac", input, other, False)


def log_quantile_slope(a: Tensor, log_x: Tensor) -> Tensor:
    """How `log(x)` moves with the shape `a` while `igamma(a, x)` stays. Both are float64."""
    tail = _tail(a, log_x.exp())
    moment = tail.slope + tail.size * (log_x - digamma(a))
    return where(tail.is_lower, -moment, moment)

"""Samplers that loop until every element has a number. They compute in float64.

Each takes one seed, so it is one draw however many rounds it needs. A NaN among the parameters is
accepted at once, since compiled code runs on after a failed check.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from slope._base.dispatch import Values
from slope._base.dtypes import bool_, float64, uint64
from slope._base.sizes import Shape
from slope._base.values import Literal, Value
from slope._control.loops import repeat_while
from slope._operands.conversion import TensorLike, wrap
from slope._operands.override import overridable
from slope._ops.incomplete_gamma import log_quantile_slope
from slope._ops.lookup import refuse
from slope._ops.random import Source, fractions, seed_from
from slope._ops.special import in_float64
from slope._primitives import elementwise as p
from slope._primitives.elementwise import Elementwise, select
from slope._primitives.markers import stop_gradient
from slope._primitives.random import term
from slope._primitives.reductions import any_true
from slope._primitives.shape import expand_scalar, full
from slope._primitives.special import lgamma

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

_FEW = 10  # events on average, below which counting up is quicker than rejection


def _uniform(shape: Shape, seed: Value, number: int) -> Value:
    """One of a seed's arrays of numbers between 0 and 1, which are never either."""
    return p.maximum(fractions(shape, term(seed, Literal(number, uint64)), float64), 2.0**-54)


def _first_accepted(shape: Shape, seed: Value, propose: Callable[[Value], Values]) -> Value:
    """For each element, the first number for which `propose(seed)` does not say "rejected"."""

    def step(_: Value, rounds: Value, is_open: Value, found: Value) -> Values:
        candidate, rejected = propose(term(~seed, rounds))
        left = is_open & rejected
        return [any_true(left), rounds + 1, left, select(is_open, candidate, found)]

    start = [Literal(True, bool_), Literal(0, uint64), full(shape, True, bool_)]
    return repeat_while(step, [*start, full(shape, 0, float64)])[-1]


def _counted(u: Value, first: Value, ratio: Callable[[Value], Value]) -> Value:
    """The count at the quantile `u`, from the chance of 0 and the ratio of `k`'s to the last."""

    def goes_on(rest: Value, chance: Value) -> Value:
        return (rest > chance) & (chance > 2.0**-60)  # rounding may leave a little of `u` over

    def step(_: Value, k: Value, rest: Value, chance: Value) -> Values:
        more = goes_on(rest, chance)
        after = select(more, rest - chance, 0), chance * ratio(k + 1)
        return [any_true(goes_on(*after)), select(more & (after[1] > 0), k + 1, k), *after]

    return repeat_while(step, [any_true(goes_on(u, first)), full(u.shape, 0, float64), u, first])[1]


# `(shape, log_x)` gives `log_x`, with the derivative that keeps its quantile as the shape changes.
_at_quantile = Elementwise(
    "slope.at_gamma_quantile",
    "f",
    lambda t, y, a, _: t * log_quantile_slope(wrap(a), wrap(y))._value,
    None,
    decompose=lambda _, log_x: log_x,
)


def log_gamma(concentration: Tensor, generator: Source | None) -> Tensor:
    """The float64 logarithms of gamma numbers of rate 1, by Marsaglia and Tsang's method."""
    given, seed = concentration.to(float64)._value, seed_from(generator)
    a = stop_gradient(given)
    d = select(a < 1, a + 1, a) - 1 / 3

    def propose(seed: Value) -> Values:
        u, v, w = (_uniform(a.shape, seed, i) for i in range(3))
        x = p.sqrt(p.log(v) * -2) * p.cos(w * (2 * math.pi))
        y = x / p.sqrt(d * 9)
        log_cube = p.log1p(y) * 3
        bound = x * x * 0.5 + d * (log_cube - y * (y * (y + 3) + 3))
        return [log_cube, (y <= -1) | (p.log(u) >= bound)]

    boost = select(a < 1, p.log(_uniform(a.shape, seed, 0)) / a, 0)
    return wrap(_at_quantile(given, _first_accepted(a.shape, seed, propose) + p.log(d) + boost))


def _transformed(shape: Shape, seed: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """In Hörmann's transformed rejection, a proposal's offset and the log of its height."""
    u, v = _uniform(shape, seed, 0) - 0.5, _uniform(shape, seed, 1)
    room = 0.5 - abs(u)
    return (a * 2 / room + b) * u, p.log(v / (a / (room * room) + b))


def _log_poisson(k: Value, rate: Value) -> Value:
    """The log of the chance of `k`. Far out, its usual three terms would cancel to noise."""
    large = p.maximum(k, 1e4)
    far = (large - rate) - large * p.log1p((large - rate) / rate)
    far -= p.log(large * (2 * math.pi)) * 0.5 + 1 / (large * 12)
    return select(k < 1e4, k * p.log(rate) - rate - lgamma(k + 1), far)


@overridable
def poisson(input: TensorLike, generator: Source | None = None) -> Tensor:
    """Counts with the rate in each element, in its dtype."""
    ((given,), dtype), seed = in_float64("poisson", input), seed_from(generator)
    rate = stop_gradient(given._value)
    refuse(~((rate >= 0) & (rate < math.inf)), "poisson: rates must be finite and not negative.")
    few, many = p.minimum(rate, _FEW), p.maximum(rate, _FEW)
    b = p.sqrt(many) * 2.53 + 0.931

    def propose(seed: Value) -> Values:
        offset, height = _transformed(rate.shape, seed, b * 0.02483 - 0.059, b)
        k = p.floor(offset + many + 0.43)
        is_above = height + p.log(1.1328 / (b - 3.4) + 1.1239) > _log_poisson(k, many)
        return [k, (rate >= _FEW) & ((k < 0) | is_above)]

    small = _counted(_uniform(rate.shape, seed, 0), p.exp(-few), lambda k: few / k)
    return wrap(select(rate < _FEW, small, _first_accepted(rate.shape, seed, propose))).to(dtype)


@overridable
def binomial(count: TensorLike, prob: TensorLike, generator: Source | None = None) -> Tensor:
    """How many of `count` trials succeed, each with the probability `prob`, as floats."""
    (given, dtype), seed = in_float64("binomial", count, prob), seed_from(generator)
    shape = given[0]._value.shape or given[1]._value.shape
    n, chance = (expand_scalar(stop_gradient(x._value), shape) for x in given)
    is_valid = (chance >= 0) & (chance <= 1) & (n >= 0) & p.eq(n - p.floor(n), 0)
    refuse(~is_valid, "binomial: counts must be whole and not negative, and prob from 0 to 1.")
    rare = select(is_valid, p.minimum(chance, 1 - chance), 0)
    mean, rest = n * rare, n * (1 - rare)
    spread, mode = p.sqrt(mean * (1 - rare)), p.floor((n + 1) * rare)
    b = spread * 2.53 + 1.15

    def log_chance(k: Value) -> Value:
        """But for a constant: two Poisson counts that add up to `n` are binomial."""
        return _log_poisson(k, mean) + _log_poisson(n - k, rest)

    peak = log_chance(mode)

    def propose(seed: Value) -> Values:
        offset, height = _transformed(shape, seed, b * 0.0248 + rare * 0.01 - 0.0873, b)
        k = p.floor(offset + mean + 0.5)
        is_above = height + p.log((5.1 / b + 2.83) * spread) > log_chance(k) - peak
        return [k, (mean >= _FEW) & ((k < 0) | (k > n) | is_above)]

    none = select(mean < _FEW, p.exp(n * p.log1p(-rare)), 1)
    small = _counted(_uniform(shape, seed, 0), none, lambda k: (n - k + 1) / k * rare / (1 - rare))
    k = select(mean < _FEW, small, _first_accepted(shape, seed, propose))
    return wrap(select(chance > 0.5, n - k, k)).to(dtype)


def von_mises(concentration: Tensor, generator: Source | None) -> Tensor:
    """Float64 angles about 0, by Best and Fisher's method."""
    kappa = p.clamped(stop_gradient(concentration.to(float64)._value), 1e-100, 1e14)
    tau = p.sqrt(kappa * kappa * 4 + 1) + 1
    rho = kappa * 2 / (tau + p.sqrt(tau * 2))
    r = (rho * rho + 1) / (rho * 2)

    def propose(seed: Value) -> Values:
        u, v = _uniform(kappa.shape, seed, 0) - 0.5, _uniform(kappa.shape, seed, 1)
        angle = p.atan(p.tan(u * math.pi) * (1 - rho) / (1 + rho)) * 2  # of a wrapped Cauchy
        c = kappa * (r - p.cos(angle))
        return [angle, p.log(c / v) + 1 < c]

    return wrap(_first_accepted(kappa.shape, seed_from(generator), propose))

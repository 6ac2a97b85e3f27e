"""The Kullback-Leibler divergence, for the pairs that have a formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from slope._base import tree
from slope._ops.elementwise import where
from slope._tensor.tensor import Tensor
from slope.distributions import _discrete as discrete
from slope.distributions import _positive as positive
from slope.distributions import _unbounded as unbounded
from slope.distributions._combined import Independent, TransformedDistribution
from slope.distributions._discrete import weighted
from slope.distributions._distribution import Distribution, summed
from slope.distributions._multivariate import Dirichlet, MultivariateNormal
from slope.distributions._unbounded import EULER, log_beta

F = TypeVar("F", bound=Callable[..., Any])
_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[F], F]:
    """A decorator for the function that gives `kl_divergence(p, q)` for these types."""

    def register(formula: F) -> F:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` for `x` from `p`, for each of their batch."""
    pairs = ((a, b) for a in type(p).__mro__ for b in type(q).__mro__)
    formula = next((_FORMULAS[pair] for pair in pairs if pair in _FORMULAS), _unknown)
    return formula(p, q)


def _unknown(p: Distribution, q: Distribution) -> Tensor:
    raise NotImplementedError(
        f"kl_divergence: there is no formula for this {type(p).__name__} and {type(q).__name__}. "
        "Average the difference of their log_prob over samples, or use register_kl."
    )


def _within(*kinds: type) -> Callable[[F], F]:
    """A decorator for the formula for two of one kind."""

    def register(formula: F) -> F:
        _FORMULAS.update({(kind, kind): formula for kind in kinds})
        return formula

    return register


def _of_ratio(ratio: Any) -> Any:
    return ratio - 1 - ratio.log()


@_within(unbounded.Normal, positive.LogNormal)
def _normal(p: Any, q: Any) -> Any:
    return (_of_ratio((p.scale / q.scale).square()) + ((p.loc - q.loc) / q.scale).square()) / 2


@_within(positive.HalfNormal)
def _half_normal(p: Any, q: Any) -> Any:
    return _of_ratio((p.scale / q.scale).square()) / 2


@_within(unbounded.Laplace)
def _laplace(p: Any, q: Any) -> Any:
    gap, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return ratio * (-gap / p.scale).exp() + gap / q.scale - ratio.log() - 1


@_within(unbounded.Cauchy)
def _cauchy(p: Any, q: Any) -> Any:
    return (
        ((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)
    ).log()


@_within(unbounded.Gumbel)
def _gumbel(p: Any, q: Any) -> Any:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return gap + EULER * (ratio - 1) - ratio.log() + ((ratio + 1).lgamma() - gap).expm1()


@_within(unbounded.Uniform)
def _uniform(p: Any, q: Any) -> Any:
    return where((p.low < q.low) | (p.high > q.high), math.inf, q.entropy() - p.entropy())


@_within(positive.Exponential)
def _exponential(p: Any, q: Any) -> Any:
    return _of_ratio(q.rate / p.rate)


@_within(positive.Gamma, positive.InverseGamma)
def _gamma(p: Any, q: Any) -> Any:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@_within(positive.Pareto)
def _pareto(p: Any, q: Any) -> Any:
    inside = q.alpha * (p.scale / q.scale).log() + _of_ratio(q.alpha / p.alpha)
    return where(p.scale < q.scale, math.inf, inside)


@_within(positive.Beta)
def _beta(p: Any, q: Any) -> Any:
    a, b, c, d = p.concentration1, p.concentration0, q.concentration1, q.concentration0
    slopes = (a - c) * a.digamma() + (b - d) * b.digamma() - (a + b - c - d) * (a + b).digamma()
    return log_beta(c, d) - log_beta(a, b) + slopes


@_within(Dirichlet)
def _dirichlet(p: Any, q: Any) -> Any:
    slopes = ((p.concentration - q.concentration) * p._mean_logs()).sum(-1)
    return (q._log_norm() - p._log_norm()).to(slopes.dtype) + slopes


@_within(MultivariateNormal)
def _multivariate_normal(p: Any, q: Any) -> Any:
    squares = q._whitened_squares(p.scale_tril) + q._whitened_squares((p.loc - q.loc).unsqueeze(-1))
    return (squares - p.loc.shape[-1]) / 2 + q._log_scale() - p._log_scale()


@_within(discrete.Bernoulli, discrete.Geometric)
def _linear_in_the_value(p: Any, q: Any) -> Any:
    return p._log_prob(p.mean) - q._log_prob(p.mean)


@_within(discrete.Poisson)
def _poisson(p: Any, q: Any) -> Any:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) - p.rate + q.rate


@_within(discrete.Categorical, discrete.OneHotCategorical)
def _categorical(p: Any, q: Any) -> Any:
    terms = weighted(p.probs, p.logits) - weighted(p.probs, q.logits)
    return where(
        (q.probs == 0) & (p.probs > 0) & (q._given("logits") is None), math.inf, terms
    ).sum(-1)


@_within(Independent)
def _independent(p: Any, q: Any) -> Any:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        return _unknown(p, q)
    return summed(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@_within(TransformedDistribution)
def _transformed(p: Any, q: Any) -> Any:
    """A map that both share changes nothing."""
    (ours, form), (theirs, other) = (tree.tree_flatten(x.transforms) for x in (p, q))
    pairs = zip(ours, theirs, strict=False)
    if form != other or not all(a is b or (a == b) is True for a, b in pairs):
        return _unknown(p, q)
    p, q = (x.expand(x.batch_shape) for x in (p, q))
    more = len(p.event_shape) - len(p.base_dist.event_shape)
    return summed(kl_divergence(p.base_dist, q.base_dist), more)


for _kind in (
    *(unbounded.Laplace, unbounded.Gumbel, unbounded.Uniform),
    *(positive.Exponential, positive.Gamma, positive.Beta),
):

    @register_kl(_kind, unbounded.Normal)
    def _to_normal(p: Any, q: Any) -> Any:
        return p.variance / (2 * q.variance) - q._log_prob(p.mean) - p.entropy()

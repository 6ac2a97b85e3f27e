"""Distributions over the positive numbers, and the beta distribution."""

from __future__ import annotations

import math

from slope._base.sizes import Shape
from slope._operands.conversion import TensorLike, promoted, wrap
from slope._ops import sampling
from slope._ops.elementwise import where
from slope._ops.incomplete_gamma import igamma, igammac
from slope._ops.inspecting import finfo
from slope._ops.special import ndtr, ndtri, xlog1py
from slope._tensor.tensor import Tensor
from slope.distributions import constraints
from slope.distributions._distribution import Distribution, Draws
from slope.distributions._unbounded import EULER, LOG_TWO_PI, log_beta
from slope.distributions.constraints import Constraint, positive, real


def above_zero(x: Tensor, like: Tensor) -> Tensor:
    """A sample in the dtype of `like`, where it may not underflow to a value of no density."""
    return x.to(like.dtype).clamp(min=finfo(like.dtype).tiny)


class _Positive(Distribution):
    has_rsample = True

    @property
    def support(self) -> Constraint:
        return positive


class _Nonnegative(_Positive):
    @property
    def support(self) -> Constraint:
        return constraints.nonnegative


class Exponential(_Nonnegative):
    """The wait for an event that comes at a `rate`."""

    arg_constraints = {"rate": positive}
    rate: Tensor

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.rate.log() - self.rate * x

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-self.rate * x).expm1()

    def _icdf(self, u: Tensor) -> Tensor:
        return -(-u).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.zeros_like()

    @property
    def variance(self) -> Tensor:
        return self.rate**-2


class _OfGamma(_Positive):
    arg_constraints = {"concentration": positive, "rate": positive}
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: TensorLike, rate: TensorLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, concentration=concentration, rate=rate)

    def _logs(self, shape: Shape, generator: Draws) -> Tensor:
        logs = sampling.log_gamma(self.concentration.expand(shape), generator)
        return logs - self.rate.double().log()

    def _log_density(self, x: Tensor, power: int, scaled: Tensor) -> Tensor:
        """The terms cancel for a large concentration, so they are taken in float64."""
        a, rate = self.concentration.double(), self.rate.double()
        return (a * rate.log() - a.lgamma() + (power * a - 1).xlogy(x.double()) - scaled).to(
            x.dtype
        )


class Gamma(_OfGamma, _Nonnegative):
    """The wait for `concentration` events that come at a `rate`."""

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return above_zero(self._logs(shape, generator).exp(), self.rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._log_density(x, 1, self.rate.double() * x.double())

    def _cdf(self, x: Tensor) -> Tensor:
        return igamma(self.concentration, self.rate * x)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    def __init__(self, df: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(wrap(promoted("Chi2", df, at_least="f")[0]) / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return self.concentration * 2


class InverseGamma(_OfGamma):
    """The reciprocal of a `Gamma`."""

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return above_zero((-self._logs(shape, generator)).exp(), self.rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._log_density(x, -1, self.rate.double() / x.double())

    def _cdf(self, x: Tensor) -> Tensor:
        return igammac(self.concentration, self.rate / x)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()

    @property
    def mean(self) -> Tensor:
        return where(self.concentration > 1, self.rate / (self.concentration - 1), math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return where(
            self.concentration > 2, self.mean.square() / (self.concentration - 2), math.inf
        )


class LogNormal(_Positive):
    """The exponential of a `Normal`."""

    arg_constraints = {"loc": real, "scale": positive}
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args, loc=loc, scale=scale)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return (self.loc + self.scale * self._normal(shape, generator)).exp()

    def _log_prob(self, x: Tensor) -> Tensor:
        z = (x.log() - self.loc) / self.scale
        return z.square() * -0.5 - x.log() - (self.scale.log() + LOG_TWO_PI / 2)

    def _cdf(self, x: Tensor) -> Tensor:
        return ndtr((x.log() - self.loc) / self.scale)

    def _icdf(self, u: Tensor) -> Tensor:
        return (self.loc + self.scale * ndtri(u)).exp()

    def entropy(self) -> Tensor:
        return self.loc + self.scale.log() + (LOG_TWO_PI + 1) / 2

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()


class _Half(_Nonnegative):
    arg_constraints = {"scale": positive}
    scale: Tensor

    def __init__(self, scale: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale=scale)

    @property
    def mode(self) -> Tensor:
        return self.scale.zeros_like()


class HalfNormal(_Half):
    """The size of a `Normal` about 0."""

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return self.scale * self._normal(shape, generator).abs()

    def _log_prob(self, x: Tensor) -> Tensor:
        log_norm = self.scale.log() + math.log(math.pi / 2) / 2
        return where(x < 0, -math.inf, (x / self.scale).square() * -0.5 - log_norm)

    def _cdf(self, x: Tensor) -> Tensor:
        return (x / self.scale * math.sqrt(0.5)).erf()

    def _icdf(self, u: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * u.erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (math.log(math.pi / 2) + 1) / 2

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)


class HalfCauchy(_Half):
    """The size of a `Cauchy` about 0."""

    def _log_prob(self, x: Tensor) -> Tensor:
        log_norm = (self.scale * (math.pi / 2)).log()
        return where(x < 0, -math.inf, -(x / self.scale).square().log1p() - log_norm)

    def _cdf(self, x: Tensor) -> Tensor:
        return (x / self.scale).atan() * (2 / math.pi)

    def _icdf(self, u: Tensor) -> Tensor:
        return self.scale * (u * (math.pi / 2)).tan()

    def entropy(self) -> Tensor:
        return (2 * math.pi * self.scale).log()

    @property
    def mean(self) -> Tensor:
        return self.scale.full_like(math.inf)

    variance = mean


class Weibull(_Positive):
    """A wait whose hazard goes as the time to the power `concentration - 1`."""

    arg_constraints = {"scale": positive, "concentration": positive}
    scale: Tensor
    concentration: Tensor

    def __init__(
        self, scale: TensorLike, concentration: TensorLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, scale=scale, concentration=concentration)

    def _log_prob(self, x: Tensor) -> Tensor:
        k, z = self.concentration, x / self.scale
        return (k / self.scale).log() + (k - 1).xlogy(z) - z**k

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-((x / self.scale) ** self.concentration)).expm1()

    def _icdf(self, u: Tensor) -> Tensor:
        return self.scale * (-(-u).log1p()) ** (1 / self.concentration)

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        second = self.scale.square() * (1 + 2 / self.concentration).lgamma().exp()
        return second - self.mean.square()


class Pareto(_Positive):
    """From `scale` up, with a tail that falls as the power `alpha`."""

    arg_constraints = {"scale": positive, "alpha": positive}
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: TensorLike, alpha: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args, scale=scale, alpha=alpha)

    @property
    def support(self) -> Constraint:
        return constraints.greater_than_eq(self.scale)

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self.alpha / x).log() - self.alpha * (x / self.scale).log()

    def _cdf(self, x: Tensor) -> Tensor:
        return -(self.alpha * (self.scale / x).log()).expm1()

    def _icdf(self, u: Tensor) -> Tensor:
        return self.scale * (-(-u).log1p() / self.alpha).exp()

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self._full(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))


class Beta(Distribution):
    """A probability, as if `concentration1` successes and `concentration0` failures were seen."""

    arg_constraints = {"concentration1": positive, "concentration0": positive}
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self,
        concentration1: TensorLike,
        concentration0: TensorLike,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    @property
    def support(self) -> Constraint:
        return constraints.unit_interval

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        both = self.concentration1.expand(shape), self.concentration0.expand(shape)
        ones, zeros = (sampling.log_gamma(x, generator) for x in both)
        return above_zero((ones - zeros).sigmoid(), both[0]).clamp(max=1 - finfo(both[0]).eps / 2)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b, wide = self.concentration1.double(), self.concentration0.double(), x.double()
        return ((a - 1).xlogy(wide) + xlog1py(b - 1, -wide) - log_beta(a, b)).to(x.dtype)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        slopes = (a - 1) * a.digamma() + (b - 1) * b.digamma() - (a + b - 2) * (a + b).digamma()
        return log_beta(a, b) - slopes

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        a, b = (self.concentration1 - 1).clamp(min=0), (self.concentration0 - 1).clamp(min=0)
        return a / (a + b)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration1 + self.concentration0 + 1)

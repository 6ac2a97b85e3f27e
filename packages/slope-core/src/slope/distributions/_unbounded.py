"""Distributions over the whole line, an interval of it, or the circle."""

from __future__ import annotations

import math

from slope._base.sizes import Shape
from slope._operands.conversion import TensorLike
from slope._ops import sampling
from slope._ops.elementwise import where
from slope._ops.special import i0e, i1e, ndtr, ndtri
from slope._tensor.tensor import Tensor
from slope.distributions import constraints
from slope.distributions._distribution import Distribution, Draws
from slope.distributions.constraints import Constraint, positive, real

EULER = 0.5772156649015329
LOG_TWO_PI = math.log(2 * math.pi)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """The logarithm of the beta function, whose terms cancel and so are taken in float64."""
    x, y = a.double(), b.double()
    return (x.lgamma() + y.lgamma() - (x + y).lgamma()).to(a.dtype)


class _Scaled(Distribution):
    """A standard distribution, stretched by `scale` and moved by `loc`."""

    arg_constraints = {"loc": real, "scale": positive}
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args, loc=loc, scale=scale)

    def _standard(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale

    @property
    def mode(self) -> Tensor:
        return self._full(self.loc)

    @property
    def mean(self) -> Tensor:
        return self.mode


class Normal(_Scaled):
    """With the mean `loc` and the standard deviation `scale`."""

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return self.loc + self.scale * self._normal(shape, generator)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._standard(x).square() * -0.5 - (self.scale.log() + LOG_TWO_PI / 2)

    def _cdf(self, x: Tensor) -> Tensor:
        return ndtr(self._standard(x))

    def _icdf(self, u: Tensor) -> Tensor:
        return self.loc + self.scale * ndtri(u)

    def entropy(self) -> Tensor:
        return self._full(self.scale.log() + (LOG_TWO_PI + 1) / 2)

    @property
    def variance(self) -> Tensor:
        return self._full(self.scale.square())


class Laplace(_Scaled):
    """An exponential decay each way from `loc`."""

    def _log_prob(self, x: Tensor) -> Tensor:
        return -self._standard(x).abs() - (2 * self.scale).log()

    def _cdf(self, x: Tensor) -> Tensor:
        z = self._standard(x)
        tail = where(z < 0, z, -z).exp() * 0.5
        return where(z < 0, tail, 1 - tail)

    def _icdf(self, u: Tensor) -> Tensor:
        depth = (where(u < 0.5, u, 1 - u) * 2).log()
        return self.loc + self.scale * where(u < 0.5, depth, -depth)

    def entropy(self) -> Tensor:
        return self._full((2 * self.scale).log() + 1)

    @property
    def variance(self) -> Tensor:
        return self._full(2 * self.scale.square())


class Cauchy(_Scaled):
    """With the median `loc`, and quartiles that lie `scale` from it."""

    def _log_prob(self, x: Tensor) -> Tensor:
        return -self._standard(x).square().log1p() - (math.pi * self.scale).log()

    def _cdf(self, x: Tensor) -> Tensor:
        return self.scale.atan2(self.loc - x) / math.pi

    def _icdf(self, u: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (u - 0.5)).tan()

    def entropy(self) -> Tensor:
        return self._full((4 * math.pi * self.scale).log())

    @property
    def mean(self) -> Tensor:
        return self.mode.full_like(math.nan)

    @property
    def variance(self) -> Tensor:
        return self.mode.full_like(math.inf)


class Gumbel(_Scaled):
    """The limit of the largest of many samples."""

    def _log_prob(self, x: Tensor) -> Tensor:
        z = self._standard(x)
        return -z - (-z).exp() - self.scale.log()

    def _cdf(self, x: Tensor) -> Tensor:
        return (-(-self._standard(x)).exp()).exp()

    def _icdf(self, u: Tensor) -> Tensor:
        return self.loc - self.scale * (-u.log()).log()

    def entropy(self) -> Tensor:
        return self._full(self.scale.log() + (1 + EULER))

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * EULER

    @property
    def variance(self) -> Tensor:
        return self._full((self.scale * math.pi).square() / 6)


class StudentT(_Scaled):
    """With `df` degrees of freedom."""

    arg_constraints = {"df": positive, "loc": real, "scale": positive}
    df: Tensor

    def __init__(
        self,
        df: TensorLike,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        Distribution.__init__(self, validate_args, df=df, loc=loc, scale=scale)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        half = self.df.expand(shape) / 2
        spread = ((half.double().log() - sampling.log_gamma(half, generator)) / 2).exp()
        return self.loc + self.scale * self._normal(shape, generator) * spread.to(half.dtype)

    def _log_norm(self) -> Tensor:
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, self.df.new_tensor(0.5))

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self._standard(x).square() / self.df).log1p() * (
            self.df + 1
        ) / -2 - self._log_norm()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._full(half * (half.digamma() - (half - 0.5).digamma()) + self._log_norm())

    @property
    def mean(self) -> Tensor:
        return where(self.df > 1, self.mode, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / where(self.df > 2, self.df - 2, 1)
        return self._full(where(self.df > 2, finite, where(self.df > 1, math.inf, self.mean)))


class Uniform(Distribution):
    """From `low` up to `high`."""

    arg_constraints = {"low": real, "high": real}
    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: TensorLike, high: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args, low=low, high=high)
        self._require("high - low", positive, self.high - self.low)

    @property
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high)

    def _log_prob(self, x: Tensor) -> Tensor:
        return where((x >= self.low) & (x < self.high), -self.entropy(), -math.inf)

    def _cdf(self, x: Tensor) -> Tensor:
        return ((x - self.low) / (self.high - self.low)).clamp(0, 1)

    def _icdf(self, u: Tensor) -> Tensor:
        return self.low + u * (self.high - self.low)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        x = super()._draw(shape, generator)  # rounding may reach the end, whose density is 0
        return where(x < self.high, x, self.high.nextafter(self.low))

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12


class VonMises(Distribution):
    """Angles about `loc`. Samples lie from -pi to pi, and `variance` is the circular one."""

    arg_constraints = {"loc": real, "concentration": positive}
    loc: Tensor
    concentration: Tensor

    def __init__(
        self, loc: TensorLike, concentration: TensorLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, loc=loc, concentration=concentration)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        angle = sampling.von_mises(self.concentration.expand(shape), generator) + self.loc.double()
        return (angle - (angle / (2 * math.pi)).round() * (2 * math.pi)).to(self.loc.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        fall = ((x - self.loc) / 2).sin().square() * 2
        return -self.concentration * fall - i0e(self.concentration).log() - LOG_TWO_PI

    @property
    def mean(self) -> Tensor:
        return self._full(self.loc)

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._full(1 - i1e(self.concentration) / i0e(self.concentration))

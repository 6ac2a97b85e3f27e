"""Distributions over counts and categories. Samples are floats, except for `Categorical`'s."""

from __future__ import annotations

import math
from typing import ClassVar

from slope._base import dtypes
from slope._base.sizes import Shape, numel
from slope._operands.arguments import as_shape
from slope._operands.conversion import TensorLike, tensor_of, wrap
from slope._ops import sampling
from slope._ops.arranging import broadcast_tensors
from slope._ops.elementwise import where
from slope._ops.inspecting import finfo
from slope._ops.lookup import count_not_above, one_hot
from slope._ops.random import rand
from slope._tensor.tensor import Tensor
from slope.distributions import constraints
from slope.distributions._distribution import Distribution, Draws
from slope.distributions.constraints import Constraint, nonnegative, real, unit_interval


def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`."""
    return x.logaddexp(0)


def weighted(weight: Tensor, log: Tensor) -> Tensor:
    """`weight * log`, in which a weight of 0 prevails over the logarithm of 0."""
    return weight * where((weight == 0) & log.isinf(), 0, log)


class _OfChances(Distribution):
    """It keeps whichever of `probs` and `logits` it was given, and computes the other.

    As in PyTorch, the logits of probabilities stay `eps` away from certainty.
    """

    def __init__(
        self,
        probs: TensorLike,
        logits: TensorLike,
        validate_args: bool | None,
        **others: TensorLike,
    ) -> None:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits.")
        super().__init__(validate_args, probs=probs, logits=logits, **others)

    def _given(self, name: str) -> Tensor | None:
        return vars(self).get(name)

    def _uncertain(self) -> Tensor:
        eps = finfo(self.probs.dtype).eps
        return self.probs.clamp(eps, 1 - eps)

    @property
    def probs(self) -> Tensor:
        return self.logits.sigmoid() if (given := self._given("probs")) is None else given

    @property
    def logits(self) -> Tensor:
        return self._uncertain().logit() if (given := self._given("logits")) is None else given

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        z = self.logits.to(successes.dtype)
        return -weighted(successes, softplus(-z)) - weighted(failures, softplus(z))


class Bernoulli(_OfChances):
    """1 with the probability `probs`, and else 0."""

    arg_constraints = {"probs": unit_interval, "logits": real}

    def __init__(
        self, probs: TensorLike = None, logits: TensorLike = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.boolean

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        u = self._uniform(shape, generator)
        return (u < self.probs.to(u.dtype)).to(self._like.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._log_chance(x, 1 - x)

    def entropy(self) -> Tensor:
        return -self._log_prob(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return where(self.probs == 0.5, math.nan, (self.probs > 0.5).to(self.probs.dtype))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)


class _Counting(Distribution):
    @property
    def support(self) -> Constraint:
        return constraints.nonnegative_integer


class Geometric(_OfChances, _Counting):
    """The number of failures before the first success."""

    arg_constraints = {"probs": unit_interval, "logits": real}

    def __init__(
        self, probs: TensorLike = None, logits: TensorLike = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if probs is not None:
            self._require("probs", constraints.positive, self.probs)

    def _log_failure(self) -> Tensor:
        return -softplus(self.logits) if self._given("probs") is None else (-self.probs).log1p()

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        u = self._uniform(shape, generator)
        return (u.log() / self._log_failure().to(u.dtype)).floor().to(self._like.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        return weighted(x, self._log_failure()) + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_prob(self.mean)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return self.probs.zeros_like()

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs


class Binomial(_OfChances):
    """The number of successes in `total_count` trials."""

    arg_constraints = {**Bernoulli.arg_constraints, "total_count": constraints.nonnegative_integer}
    total_count: Tensor

    def __init__(
        self,
        total_count: TensorLike = 1,
        probs: TensorLike = None,
        logits: TensorLike = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return sampling.binomial(self.total_count.expand(shape), self.probs, generator)

    def _log_prob(self, x: Tensor) -> Tensor:
        n, k = self.total_count.double(), x.double()
        ways = (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
        return (ways + self._log_chance(k, n - k)).to(x.dtype)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)


class NegativeBinomial(_OfChances, _Counting):
    """The number of successes before `total_count` failures, which need not be whole."""

    arg_constraints = {**Bernoulli.arg_constraints, "total_count": constraints.positive}
    total_count: Tensor

    def __init__(
        self,
        total_count: TensorLike,
        probs: TensorLike = None,
        logits: TensorLike = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        logs = sampling.log_gamma(self.total_count.expand(shape), generator) + self.logits.double()
        return sampling.poisson(logs.exp(), generator).to(self._like.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        n, k = self.total_count.double(), x.double()
        ways = (n + k).lgamma() - (k + 1).lgamma() - n.lgamma()
        return (ways + self._log_chance(k, n)).to(x.dtype)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()


class Poisson(_Counting):
    """The number of events that come at a `rate`, in a unit of time."""

    arg_constraints = {"rate": nonnegative}
    rate: Tensor

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return sampling.poisson(self.rate.expand(shape), generator)

    def _log_prob(self, x: Tensor) -> Tensor:
        rate, k = self.rate.double(), x.double()
        return (k.xlogy(rate) - rate - (k + 1).lgamma()).to(x.dtype)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()


class _OfCategories(_OfChances):
    """The last dim of `probs` or `logits` is over the categories, and is normalised."""

    arg_constraints = {
        "probs": constraints.independent(nonnegative, 1),
        "logits": constraints.real_vector,
    }

    def __init__(
        self, probs: TensorLike = None, logits: TensorLike = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if probs is None:
            vars(self)["logits"] = self.logits.log_softmax(-1)
        else:
            vars(self)["probs"] = self.probs / self.probs.sum(-1, keepdim=True)
        self._require("each normalised weight", real, self._like)

    @property
    def probs(self) -> Tensor:
        return self.logits.exp() if (given := self._given("probs")) is None else given

    @property
    def logits(self) -> Tensor:
        return self._uncertain().log() if (given := self._given("logits")) is None else given

    def _choices(self, shape: Shape, generator: Draws) -> Tensor:
        """Each row's samples are found side by side, by searching its running total."""
        batch, like = self.batch_shape, self._like
        lead = shape[: len(shape) - len(batch)]
        ends = self.probs.detach().double().cumsum(-1)
        u = rand(*batch, numel(lead), dtype=dtypes.float64, device=like.device, generator=generator)
        found = wrap(count_not_above(ends._value, (u * ends[..., -1:])._value))
        return found.movedim(-1, 0).reshape(shape)

    def _entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)


class Categorical(_OfCategories):
    """An int64 index into the last dim of `probs` or `logits`."""

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._like.shape[-1] - 1)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return self._choices(shape, generator)

    def log_prob(self, value: TensorLike) -> Tensor:
        self._require("the value", self.support, given := tensor_of("Categorical", value))
        at, logits = broadcast_tensors(given.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, at[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return self._entropy()

    @property
    def mode(self) -> Tensor:
        return self._like.argmax(-1)


class Multinomial(_OfCategories):
    """How often each category comes in `total_count` trials, which is an int."""

    _static: ClassVar[tuple[str, ...]] = ("_validate_args", "total_count")

    def __init__(
        self,
        total_count: int = 1,
        probs: TensorLike = None,
        logits: TensorLike = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        (self.total_count,) = as_shape("Multinomial", [total_count])

    @property
    def event_shape(self) -> Shape:
        return self._like._value.shape[-1:]

    @property
    def support(self) -> Constraint:
        """As in PyTorch, `log_prob` takes counts of any total."""
        return constraints.independent(constraints.nonnegative_integer, 1)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        at = self._choices((self.total_count, *shape), generator).movedim(0, -1)
        counts = at.new_zeros((*shape, *self.event_shape)).scatter_add(-1, at, at.ones_like())
        return counts.to(self._like.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        k = x.double()
        ways = (k.sum(-1) + 1).lgamma() - (k + 1).lgamma().sum(-1)
        return (ways + weighted(k, self.logits.double()).sum(-1)).to(x.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs.mul(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)


class OneHotCategorical(_OfCategories):
    """A `Categorical` as a vector with a 1 at that index."""

    @property
    def event_shape(self) -> Shape:
        return self._like._value.shape[-1:]

    @property
    def support(self) -> Constraint:
        return constraints.one_hot

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return one_hot(self._choices(shape, generator), *self.event_shape).to(self._like.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        return weighted(x, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        return self._entropy()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return one_hot(self._like.argmax(-1), *self.event_shape).to(self._like.dtype)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

"""Distributions that are made of others."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import ClassVar, Self

from slope._base.sizes import Shape
from slope._operands.conversion import common_shape
from slope._ops.elementwise import where
from slope._tensor.tensor import Tensor
from slope.distributions import constraints
from slope.distributions._discrete import Categorical
from slope.distributions._distribution import Distribution, Draws, Sizes, summed
from slope.distributions.constraints import Constraint
from slope.distributions.transforms import ComposeTransform, Transform
from slope.errors import ShapeError


class _OfBase(Distribution):
    base_dist: Distribution

    def __init__(self, base: Distribution, validate_args: bool | None) -> None:
        super().__init__(validate_args)
        self.base_dist = base

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def _like(self) -> Tensor:
        return self.base_dist._like

    def _base_for(self, batch: Shape, event: Shape) -> Distribution:
        """The base, with a batch that makes its samples have the shape of the two together."""
        shape = batch + event
        wanted = shape[: len(shape) - len(self.base_dist.event_shape)]
        return (
            self.base_dist
            if wanted == self.base_dist.batch_shape
            else self.base_dist.expand(wanted)
        )

    def _from_base(self, base: Distribution, shape: Shape, generator: Draws) -> Tensor:
        draw = base.rsample if base.has_rsample else base.sample
        return draw(shape[: len(shape) - len(self.batch_shape)], generator=generator)


class Independent(_OfBase):
    """A distribution with that many of its last batch dims taken into its events."""

    _static: ClassVar[tuple[str, ...]] = ("_validate_args", "reinterpreted_batch_ndims")

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        if not 0 <= reinterpreted_batch_ndims <= len(base_distribution.batch_shape):
            raise ShapeError(
                f"Independent: cannot take {reinterpreted_batch_ndims} dims from a batch of shape "
                f"{base_distribution.batch_shape}."
            )
        super().__init__(base_distribution, validate_args)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    @property
    def batch_shape(self) -> Shape:
        batch = self.base_dist.batch_shape
        return batch[: len(batch) - self.reinterpreted_batch_ndims]

    @property
    def event_shape(self) -> Shape:
        return self.base_dist.batch_shape[len(self.batch_shape) :] + self.base_dist.event_shape

    @property
    def support(self) -> Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    def expand(self, batch_shape: Sizes) -> Self:
        new = copy.copy(self)
        new.base_dist = self._base_for(tuple(batch_shape), self.event_shape)
        return new

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return self._from_base(self.base_dist, shape, generator)

    def log_prob(self, value: Tensor) -> Tensor:
        return summed(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return summed(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)


class TransformedDistribution(_OfBase):
    """The image of a distribution under one transform, or under several in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(base_distribution, validate_args)
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        shape = base_distribution.batch_shape + base_distribution.event_shape
        if len(shape) < self._map.domain.event_dim:
            raise ShapeError(
                f"TransformedDistribution: the transforms need {self._map.domain.event_dim} dims, "
                f"but a sample has the shape {shape}."
            )

    @property
    def _map(self) -> Transform:
        return ComposeTransform(self.transforms)

    def _both_shapes(self) -> tuple[Shape, Shape]:
        base = self.base_dist
        shape = self._map.forward_shape(base.batch_shape + base.event_shape)
        cut = len(shape) - max(self._map.codomain.event_dim, len(base.event_shape))
        return shape[:cut], shape[cut:]

    batch_shape = property(lambda self: self._both_shapes()[0])
    event_shape = property(lambda self: self._both_shapes()[1])

    @property
    def support(self) -> Constraint:
        image = self._map.codomain if self.transforms else self.base_dist.support
        return constraints.independent(image, len(self.event_shape) - image.event_dim)

    def _base(self, batch: Shape) -> Distribution:
        return self._base_for((), self._map.inverse_shape(batch + self.event_shape))

    def expand(self, batch_shape: Sizes) -> Self:
        new = copy.copy(self)
        new.base_dist = self._base(tuple(batch_shape))
        return new

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        return self._map(self._from_base(self._base(self.batch_shape), shape, generator))

    def _log_prob(self, x: Tensor) -> Tensor:
        dims, terms = len(self.event_shape), []
        for part in reversed(self.transforms):
            x, y = part.inv(x), x
            terms.append(summed(part.log_abs_det_jacobian(x, y), dims - part.domain.event_dim))
        own = summed(self.base_dist.log_prob(x), dims - len(self.base_dist.event_shape))
        return own - sum(terms)

    def _turned(self, share: Tensor) -> Tensor:
        """A share of the base's samples, as one of the image's, or the other way."""
        if self.event_shape:
            raise self._lacks("cdf or icdf, since its events are not single numbers")
        return where(self._map.sign < 0, 1 - share, share)

    def _cdf(self, x: Tensor) -> Tensor:
        return self._turned(self.base_dist.cdf(self._map.inv(x)))

    def _icdf(self, u: Tensor) -> Tensor:
        return self._map(self.base_dist.icdf(self._turned(u)))


class MixtureSameFamily(Distribution):
    """One of the components along their last batch dim, chosen by a `Categorical`."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, batch = mixture_distribution._like.shape, component_distribution.batch_shape
        if not isinstance(mixture_distribution, Categorical) or weights[-1:] != batch[-1:]:
            raise ShapeError(
                "MixtureSameFamily: needs a Categorical with a weight for each component, but the "
                f"shapes are {weights} and {batch}."
            )
        super().__init__(validate_args)
        self.mixture_distribution = mixture_distribution
        self.component_distribution = component_distribution

    event_shape = property(lambda self: self.component_distribution.event_shape)
    _like = property(lambda self: self.component_distribution._like)

    @property
    def batch_shape(self) -> Shape:
        batches = (
            self.mixture_distribution.batch_shape,
            self.component_distribution.batch_shape[:-1],
        )
        return common_shape("MixtureSameFamily", batches)

    @property
    def support(self) -> Constraint:
        """Each component checks its own."""
        return constraints.independent(constraints.real, len(self.event_shape))

    def expand(self, batch_shape: Sizes) -> Self:
        new, components = copy.copy(self), self.component_distribution
        new.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        new.component_distribution = components.expand((*batch_shape, components.batch_shape[-1]))
        return new

    @property
    def _axis(self) -> int:
        return -1 - len(self.event_shape)

    def _per_component(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape, *[1] * len(self.event_shape))

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        whole, lead = self.expand(self.batch_shape), shape[: len(shape) - len(self.batch_shape)]
        chosen = whole.mixture_distribution.sample(lead, generator=generator)
        samples = whole.component_distribution.sample(lead, generator=generator)
        at = self._per_component(chosen.unsqueeze(-1))
        return samples.take_along_dim(at, self._axis).squeeze(self._axis)

    def _log_prob(self, x: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(x.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

    def _mixed(self, x: Tensor) -> Tensor:
        return (x * self._per_component(self.mixture_distribution.probs)).sum(self._axis)

    def _cdf(self, x: Tensor) -> Tensor:
        return self._mixed(self.component_distribution.cdf(x.unsqueeze(-1)))

    @property
    def mean(self) -> Tensor:
        return self._mixed(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._mixed(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)).square())

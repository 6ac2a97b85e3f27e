"""What all distributions share."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

from slope._base import dtypes
from slope._base.sizes import Shape
from slope._operands.arguments import as_shape
from slope._operands.conversion import TensorLike, common_shape, promoted, tensor_of, weak, wrap
from slope._ops.lookup import refuse
from slope._ops.random import rand, randn
from slope._tensor.tensor import Tensor
from slope.distributions import constraints
from slope.distributions._node import Node
from slope.distributions.constraints import Constraint
from slope.errors import ShapeError
from slope.nn._generator import Generator

Sizes: TypeAlias = Sequence[int]
Draws: TypeAlias = Generator | None


def summed(x: Tensor, dims: int) -> Tensor:
    """The sum over that many last dims."""
    return x.sum(list(range(-dims, 0))) if dims else x


class Distribution(Node):
    """A batch of distributions over events of one shape. It is a pytree of its parameters.

    Unless `validate_args` is false, a parameter or a value that is out of range raises a
    ValueError, in compiled code too.
    """

    _static: ClassVar[tuple[str, ...]] = ("_validate_args",)
    _validate_args = True
    arg_constraints: ClassVar[Mapping[str, Constraint]] = {}
    has_rsample = False

    def __init__(self, validate_args: bool | None = None, **parameters: TensorLike) -> None:
        """Keep those of `arg_constraints` as fields, in one dtype and broadcast to one batch."""
        if validate_args is not None:
            self._validate_args = bool(validate_args)
        name, given = type(self).__name__, {k: x for k, x in parameters.items() if x is not None}
        for key, value in zip(given, promoted(name, *given.values(), at_least="f"), strict=True):
            constraint = self.arg_constraints[key]
            if value.ndim < constraint.event_dim:
                raise ShapeError(
                    f"{name}: {key} needs at least {constraint.event_dim} dim(s), but has the "
                    f"shape {value.shape}."
                )
            vars(self)[key] = wrap(value)
            self._require(key, constraint, wrap(value))
        common_shape(name, [batch for batch, _ in self._shapes().values()])

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Set `validate_args` for all that are given none. A jitted function keeps its checks."""
        Distribution._validate_args = bool(value)

    def _require(self, what: str, constraint: Constraint, x: Tensor) -> None:
        if self._validate_args:
            message = f"{what} must be {constraint}. To skip this check, pass validate_args=False."
            refuse((~constraint.check(x))._value, f"{type(self).__name__}: {message}")

    def _shapes(self) -> dict[str, tuple[Shape, Shape]]:
        """Each parameter's shape, cut into that of its batch and the rest."""
        found = {}
        for key, constraint in self.arg_constraints.items():
            if key in vars(self):
                shape = vars(self)[key]._value.shape
                cut = len(shape) - constraint.event_dim
                found[key] = shape[:cut], shape[cut:]
        return found

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch of distributions."""
        return common_shape(type(self).__name__, [batch for batch, _ in self._shapes().values()])

    @property
    def event_shape(self) -> Shape:
        """The shape of one sample of one of them."""
        return ()

    @property
    def support(self) -> Constraint:
        """Where its samples lie."""
        return constraints.real

    @property
    def _like(self) -> Tensor:
        """A tensor with the parameters' dtype and device."""
        like: Tensor = vars(self)[next(iter(self._shapes()))]
        return like

    def expand(self, batch_shape: Sizes) -> Self:
        """The same distributions, repeated to a larger batch."""
        new = copy.copy(self)
        for key, (_, rest) in self._shapes().items():
            vars(new)[key] = vars(self)[key].expand((*batch_shape, *rest))
        return new

    def _full(self, x: Tensor) -> Tensor:
        """A statistic of some of the parameters, for the whole batch."""
        return x.expand(self.batch_shape)

    def _value(self, value: TensorLike) -> Tensor:
        """A value to evaluate at, as floats."""
        name, dtype = type(self).__name__, self._like.dtype
        x = tensor_of(name, value, dtype if weak(value) or isinstance(value, list) else None)
        event = self.event_shape
        if x._value.shape[max(x.ndim - len(event), 0) :] != event:
            raise ShapeError(f"{name}: a value's shape must end in {event}, but is {x.shape}.")
        self._require("the value", self.support, x)
        return x.to(dtypes.promote_types(x.dtype, dtype))

    def _uniform(self, shape: Shape, generator: Draws) -> Tensor:
        """Numbers between 0 and 1 that are never either, in at least float32."""
        dtype = dtypes.promote_types(self._like.dtype, dtypes.float32)
        u = rand(shape, dtype=dtype, device=self._like.device, generator=generator)
        return u.clamp(min=2.0 ** -(dtypes.fraction_bits(dtype) + 2))

    def _normal(self, shape: Shape, generator: Draws) -> Tensor:
        return randn(shape, dtype=self._like.dtype, device=self._like.device, generator=generator)

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}.")

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        """Samples whose shape is this, and then `event_shape`. By default they invert the CDF."""
        return self.icdf(self._uniform(shape, generator)).to(self._like.dtype)

    def sample(self, sample_shape: Sizes = (), *, generator: Draws = None) -> Tensor:
        """Samples of the shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        return self._draw(as_shape("sample", sample_shape) + self.batch_shape, generator).detach()

    def rsample(self, sample_shape: Sizes = (), *, generator: Draws = None) -> Tensor:
        """`sample`, with a gradient for the parameters."""
        if not self.has_rsample:
            raise self._lacks("rsample. Use sample, and weight the gradient of log_prob")
        return self._draw(as_shape("rsample", sample_shape) + self.batch_shape, generator)

    def log_prob(self, value: TensorLike) -> Tensor:
        """The logarithm of the density or the mass at each value."""
        return self._log_prob(self._value(value))

    def _log_prob(self, x: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: TensorLike) -> Tensor:
        """The probability of at most each value."""
        return self._cdf(self._value(value))

    def _cdf(self, x: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: TensorLike) -> Tensor:
        """The inverse of `cdf`."""
        return self._icdf(tensor_of("icdf", value, self._like.dtype if weak(value) else None))

    def _icdf(self, u: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """In nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of `entropy`."""
        return self.entropy().exp()

    @property
    def mean(self) -> Any:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Any:
        """The likeliest value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Any:
        """Of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Any:
        """The square root of `variance`."""
        return self.variance.sqrt()

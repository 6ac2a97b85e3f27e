"""Invertible maps with their Jacobians, under the names of PyTorch's `transforms`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from slope._base.sizes import Shape
from slope._operands.conversion import TensorLike, common_shape, tensor_of
from slope._ops.creation import arange
from slope._ops.elementwise import add
from slope._ops.inspecting import finfo
from slope._ops.padding import pad
from slope._tensor.tensor import Tensor
from slope.distributions import constraints
from slope.distributions._discrete import softplus
from slope.distributions._distribution import summed
from slope.distributions._node import Node
from slope.distributions.constraints import Constraint

# fmt: off
__all__ = [
    "AffineTransform", "ComposeTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PowerTransform", "SigmoidTransform", "SoftplusTransform",
    "StickBreakingTransform", "TanhTransform", "Transform", "biject_to", "transform_to",
]
# fmt: on


class Transform(Node):
    """A map from its `domain` to its `codomain`, and a pytree of its parameters.

    A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`. `cache_size` has no effect,
    so a sample is inverted to find its density.
    """

    _static = ("_event_dim",)
    domain: Any = constraints.real
    codomain: Any = constraints.real
    sign: Any = 1  # of the slope, for a map of single numbers

    def __init__(self, cache_size: int = 0) -> None:
        pass

    def __call__(self, x: TensorLike) -> Tensor:
        """Apply it."""
        return self._call(tensor_of(type(self).__name__, x))

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """For each event, where `y` is the image of `x`."""
        raise NotImplementedError

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the image of a tensor of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of a tensor whose image has this shape."""
        return self.forward_shape(shape)

    @property
    def inv(self) -> Transform:
        """The inverse map."""
        return _Inverse(self)


class _Inverse(Transform):
    domain = property(lambda self: self.inv.codomain)
    codomain = property(lambda self: self.inv.domain)
    sign = property(lambda self: self.inv.sign)

    def __init__(self, original: Transform) -> None:
        self._original = original

    @property
    def inv(self) -> Transform:
        return self._original

    def _call(self, x: Tensor) -> Tensor:
        return self.inv._inverse(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.inv._call(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)


def _raised(constraint: Constraint, event_dim: int) -> Constraint:
    """The constraint on events of at least that many dims."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


class ComposeTransform(Transform):
    """The parts, one after another."""

    domain = property(lambda self: self._end(0, "domain"))
    codomain = property(lambda self: self._end(-1, "codomain"))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        self.parts = list(parts)

    def _end(self, at: int, side: str) -> Constraint:
        """No part changes the number of dims, so the widest event holds throughout."""
        widest = max((part.domain.event_dim for part in self.parts), default=0)
        return _raised(getattr(self.parts[at], side), widest) if self.parts else constraints.real

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part._call(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part._inverse(value), self.parts[::-1], y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [] if self.parts else [x.zeros_like()]
        for number, part in enumerate(self.parts, 1):
            image = y if number == len(self.parts) else part._call(x)
            more = self.domain.event_dim - part.domain.event_dim
            terms.append(summed(part.log_abs_det_jacobian(x, image), more))
            x = image
        return functools.reduce(add, terms)

    def forward_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda s, part: part.forward_shape(s), self.parts, shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda s, part: part.inverse_shape(s), self.parts[::-1], shape)


class IndependentTransform(ComposeTransform):
    """A transform whose events have that many more dims."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform])
        self._event_dim = base_transform.domain.event_dim + reinterpreted_batch_ndims

    def _end(self, at: int, side: str) -> Constraint:
        return _raised(super()._end(at, side), self._event_dim)


def _shape_with(shape: Shape, *parameters: Any) -> Shape:
    return common_shape("a transform", [shape, *(getattr(x, "shape", ()) for x in parameters)])


class AffineTransform(Transform):
    """`loc + scale * x`."""

    domain = codomain = property(lambda self: _raised(constraints.real, self._event_dim))
    sign = property(lambda self: tensor_of("AffineTransform", self.scale).sign())

    def __init__(
        self, loc: TensorLike, scale: TensorLike, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    def _call(self, x: Tensor) -> Tensor:
        return x.mul(self.scale).add(self.loc)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.sub(self.loc).div(self.scale)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = tensor_of("AffineTransform", self.scale, y.dtype)
        return summed(scale.abs().log().expand(y.shape), self._event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return _shape_with(shape, self.loc, self.scale)


class ExpTransform(Transform):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class PowerTransform(Transform):
    """`x ** exponent`, of positive numbers."""

    domain = codomain = constraints.positive
    sign = property(lambda self: tensor_of("PowerTransform", self.exponent).sign())

    def __init__(self, exponent: TensorLike, cache_size: int = 0) -> None:
        self.exponent = exponent

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x).mul(self.exponent).abs().log()

    def forward_shape(self, shape: Shape) -> Shape:
        return _shape_with(shape, self.exponent)


def _inside(y: Tensor, low: float) -> Tensor:
    """What rounding took to an end of the range from `low` to 1, brought back."""
    return y.clamp(low * (1 - finfo(y).eps / 2) or finfo(y).tiny, 1 - finfo(y).eps / 2)


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside(x.sigmoid(), 0)

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside(y, 0).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(x) - softplus(-x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    codomain = constraints.interval(-1, 1)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside(y, -1).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x.logaddexp(-x))


class SoftplusTransform(Transform):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(-x)


class StickBreakingTransform(Transform):
    """From `n` numbers to `n + 1` shares: each says how much of the rest to break off."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _offsets(self, like: Tensor, n: int) -> Tensor:
        """They make zeros give equal shares."""
        return (n - arange(n, dtype=like.dtype, device=like.device)).log()

    def _logs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Of the fraction that each break takes, and of what is left after it."""
        z = x - self._offsets(x, x.shape[-1])
        return -softplus(-z), -softplus(z).cumsum(-1)

    def _call(self, x: Tensor) -> Tensor:
        taken, left = self._logs(x)
        return (pad(taken, (0, 1)) + pad(left, (1, 0))).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return y[..., :-1].log() - left.log() + self._offsets(y, y.shape[-1] - 1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return add(*self._logs(x)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class LowerCholeskyTransform(Transform):
    """A matrix's lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.diagonal(0, -2, -1).sum(-1)


def biject_to(constraint: Constraint) -> Transform:
    """A map from unconstrained numbers onto a set, such as a distribution's `support`."""
    if isinstance(constraint, constraints._Independent):
        base = constraint.base_constraint
        return IndependentTransform(biject_to(base), constraint.event_dim - base.event_dim)
    if isinstance(constraint, constraints._Interval) and not constraint.is_discrete:
        low, high = constraint.lower_bound, constraint.upper_bound
        if low is None and high is None:
            return ComposeTransform([])
        if low is None or high is None:
            shift = AffineTransform(high, -1) if low is None else AffineTransform(low, 1)
            return ComposeTransform([ExpTransform(), shift])
        return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])
    for kind in StickBreakingTransform, LowerCholeskyTransform:
        if vars(constraint) == vars(kind.codomain):
            return kind()
    raise NotImplementedError(f"biject_to: there is no map onto what is {constraint}.")


transform_to = biject_to

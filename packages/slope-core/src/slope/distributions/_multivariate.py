"""Distributions over vectors."""

from __future__ import annotations

from slope._base.sizes import Shape
from slope._operands.conversion import TensorLike, tensor_of
from slope._ops import sampling
from slope._ops.creation import eye
from slope._ops.linalg.solving import cholesky, cholesky_inverse, solve_triangular
from slope._tensor.tensor import Tensor
from slope.distributions import constraints
from slope.distributions._distribution import Distribution, Draws
from slope.distributions._positive import above_zero
from slope.distributions._unbounded import LOG_TWO_PI
from slope.distributions.constraints import Constraint
from slope.errors import ShapeError


class Dirichlet(Distribution):
    """Shares that add up to 1, as if each category had been seen `concentration` times."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    has_rsample = True
    concentration: Tensor

    def __init__(self, concentration: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, concentration=concentration)

    @property
    def event_shape(self) -> Shape:
        return self.concentration._value.shape[-1:]

    @property
    def support(self) -> Constraint:
        return constraints.simplex

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        logs = sampling.log_gamma(self.concentration.expand(shape + self.event_shape), generator)
        return above_zero(logs.softmax(-1), self.concentration)

    def _log_norm(self) -> Tensor:
        a = self.concentration.double()
        return a.lgamma().sum(-1) - a.sum(-1).lgamma()

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def _log_prob(self, x: Tensor) -> Tensor:
        powers = (self.concentration.double() - 1).xlogy(x.double())
        return (powers.sum(-1) - self._log_norm()).to(x.dtype)

    def entropy(self) -> Tensor:
        a = self.concentration
        return self._log_norm().to(a.dtype) - ((a - 1) * self._mean_logs()).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        return excess / excess.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)


class MultivariateNormal(Distribution):
    """With the mean `loc`. Give one of the three matrices; it keeps the Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, "scale_tril": constraints.lower_cholesky}
    has_rsample = True
    loc: Tensor
    scale_tril: Tensor

    def __init__(
        self,
        loc: TensorLike,
        covariance_matrix: TensorLike = None,
        precision_matrix: TensorLike = None,
        scale_tril: TensorLike = None,
        validate_args: bool | None = None,
    ) -> None:
        name = "MultivariateNormal"
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ValueError(
                f"{name}: give one of covariance_matrix, precision_matrix, scale_tril."
            )
        loc, matrix = tensor_of(name, loc), tensor_of(name, given[0])
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ShapeError(
                f"{name}: needs vectors and square matrices of one size, not the shapes "
                f"{loc.shape} and {matrix.shape}."
            )
        if covariance_matrix is not None:
            scale_tril = cholesky(matrix)
        elif precision_matrix is not None:  # reversed, the inverse of its factor is the other's
            turned = cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            identity = eye(loc.shape[-1], dtype=matrix.dtype, device=matrix.device)
            scale_tril = solve_triangular(turned, identity, upper=False)
        super().__init__(validate_args, loc=loc, scale_tril=scale_tril)
        if scale_tril is not given[0]:
            skew = (matrix - matrix.mT).abs() / (matrix.abs().amax((-2, -1), keepdim=True))
            self._require("the matrix's relative asymmetry", constraints.less_than(1e-4), skew)

    @property
    def event_shape(self) -> Shape:
        return self.loc._value.shape[-1:]

    @property
    def support(self) -> Constraint:
        return constraints.real_vector

    @property
    def covariance_matrix(self) -> Tensor:
        """`scale_tril @ scale_tril.mT`."""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        return cholesky_inverse(self.scale_tril)

    def _draw(self, shape: Shape, generator: Draws) -> Tensor:
        noise = self._normal(shape + self.event_shape, generator)
        return self.loc + (noise.unsqueeze(-2) @ self.scale_tril.mT).squeeze(-2)

    def _log_scale(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _whitened_squares(self, columns: Tensor) -> Tensor:
        return solve_triangular(self.scale_tril, columns, upper=False).square().sum((-2, -1))

    def _log_prob(self, x: Tensor) -> Tensor:
        distance = self._whitened_squares((x - self.loc).unsqueeze(-1))
        return distance.add(self.loc.shape[-1] * LOG_TWO_PI) * -0.5 - self._log_scale()

    def entropy(self) -> Tensor:
        return self._full(self._log_scale() + self.loc.shape[-1] * (LOG_TWO_PI + 1) / 2)

    @property
    def mean(self) -> Tensor:
        return self.loc.expand(self.batch_shape + self.event_shape)

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1).expand(self.batch_shape + self.event_shape)

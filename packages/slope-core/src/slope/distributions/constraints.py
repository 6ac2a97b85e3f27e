"""The sets that parameters and samples lie in, under the names of PyTorch's `constraints`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from slope._ops.linalg.solving import cholesky_ex
from slope._tensor.tensor import Tensor
from slope.distributions._node import Node

# fmt: off
__all__ = [
    "Constraint", "boolean", "greater_than", "greater_than_eq", "independent", "integer_interval",
    "interval", "less_than", "lower_cholesky", "multinomial", "nonnegative", "nonnegative_integer",
    "one_hot", "positive", "positive_definite", "real", "real_vector", "simplex", "unit_interval",
]
# fmt: on


class Constraint(Node):
    """A set. `event_dim` is how many of a value's last dims make one member."""

    _static = ("event_dim", "is_discrete", "_name", "_test", "_is_open")
    event_dim = 0
    is_discrete = False

    def check(self, value: Tensor) -> Tensor:
        """Whether each member of a batch lies in it."""
        raise NotImplementedError

    def __str__(self) -> str:
        return type(self).__name__


class _Tested(Constraint):
    def __init__(self, name: str, test: Callable[[Tensor], Any], event_dim: int = 0) -> None:
        self._name, self._test, self.event_dim = name, test, event_dim

    def check(self, value: Tensor) -> Tensor:
        found: Tensor = self._test(value)
        return found

    def __str__(self) -> str:
        return self._name


class _Interval(Constraint):
    """A bound of None is absent."""

    def __init__(self, low: Any, high: Any, is_open: bool = False, whole: bool = False) -> None:
        self.lower_bound, self.upper_bound = low, high
        self._is_open, self.is_discrete = is_open, whole

    def check(self, value: Tensor) -> Tensor:
        low, high = self.lower_bound, self.upper_bound
        inside = value.floor() == value if self.is_discrete else value == value
        if low is not None:
            inside = inside & (value > low if self._is_open else value >= low)
        if high is not None:
            inside = inside & (value < high if self._is_open else value <= high)
        return inside

    def __str__(self) -> str:
        words = ("above", "below") if self._is_open else ("of at least", "of at most")
        limits = [
            f" {word} {'its bound' if isinstance(bound, Tensor) else bound}"
            for word, bound in zip(words, (self.lower_bound, self.upper_bound), strict=True)
            if bound is not None
        ]
        return f"a {'whole ' * self.is_discrete}number{' and'.join(limits)}"


class _Independent(Constraint):
    def __init__(self, base: Constraint, dims: int) -> None:
        self.base_constraint = base
        self.event_dim, self.is_discrete = base.event_dim + dims, base.is_discrete

    def check(self, value: Tensor) -> Tensor:
        inside = self.base_constraint.check(value)
        for _ in range(self.event_dim - self.base_constraint.event_dim):
            inside = inside.all(-1)
        return inside

    def __str__(self) -> str:
        return f"in each element {self.base_constraint}"


class _Counts(Constraint):
    event_dim, is_discrete = 1, True

    def __init__(self, total: Any) -> None:
        self.upper_bound = total

    def check(self, value: Tensor) -> Tensor:
        return nonnegative_integer.check(value).all(-1) & value.sum(-1).eq(self.upper_bound)

    def __str__(self) -> str:
        return f"counts that add up to {self.upper_bound}"


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers from one bound to the other."""
    return _Interval(lower_bound, upper_bound)


def integer_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The whole numbers from one bound to the other."""
    return _Interval(lower_bound, upper_bound, whole=True)


def greater_than(lower_bound: Any) -> Constraint:
    """The numbers above a bound."""
    return _Interval(lower_bound, None, is_open=True)


def greater_than_eq(lower_bound: Any) -> Constraint:
    """The numbers from a bound up."""
    return _Interval(lower_bound, None)


def less_than(upper_bound: Any) -> Constraint:
    """The numbers below a bound."""
    return _Interval(None, upper_bound, is_open=True)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """Arrays with that many more dims, of which every member meets a constraint."""
    return _Independent(base_constraint, reinterpreted_batch_ndims)


def multinomial(upper_bound: Any) -> Constraint:
    """Vectors of counts with this total."""
    return _Counts(upper_bound)


def _is_simplex(x: Tensor) -> Any:
    slack = 1e-2 if x.dtype.bits == 16 else 1e-6 * math.sqrt(max(int(x.shape[-1]), 1))
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < slack)


def _is_factor(x: Tensor) -> Any:
    return (x.triu(1) == 0).all((-2, -1)) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_definite(x: Tensor) -> Any:
    return x.isclose(x.mT, atol=1e-6).all((-2, -1)) & (cholesky_ex(x.detach()).info == 0)


real = _Interval(None, None)
real_vector = independent(real, 1)
positive = greater_than(0)
nonnegative = greater_than_eq(0)
unit_interval = interval(0, 1)
boolean = integer_interval(0, 1)
nonnegative_integer = integer_interval(0, None)
one_hot = multinomial(1)
simplex = _Tested("shares that add up to 1", _is_simplex, 1)
lower_cholesky = _Tested("a lower triangle with a positive diagonal", _is_factor, 2)
positive_definite = _Tested("symmetric and positive definite", _is_definite, 2)

"""The methods that end in an underscore. Each is its op, and then `x[...] = result`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

from slope._base import dtypes
from slope._operands import handles
from slope._operands.conversion import TensorLike
from slope._operands.origins import is_viewed
from slope._ops import (
    arithmetic,
    creation,
    elementwise,
    lookup,
    matrices,
    random,
    reductions,
    special,
    updates,
)
from slope._ops import shape as shapes
from slope._tensor.updating import warn_of_view
from slope.errors import DTypeError, ShapeError


def _stored(op: str, tensor: Any, result: Any) -> Any:
    if dtypes.RANK[result.dtype.kind] > dtypes.RANK[tensor.dtype.kind]:
        raise DTypeError(
            f"{op}_: the result is {result.dtype}, which a {tensor.dtype} tensor cannot hold. Use "
            f"x = x.{op}(...), or cast x first."
        )
    if result.shape != tensor.shape:
        raise ShapeError(
            f"{op}_: the result has shape {result.shape}, but the tensor has {tensor.shape}. Use "
            f"x = x.{op}(...)."
        )
    if isinstance(tensor, handles.Tensor) and is_viewed(tensor, wholly=False):
        warn_of_view()
    tensor[...] = result
    return tensor


def _in_place(op: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _stored(op.__name__, self, op(self, *args, **kwargs))

    method.__name__, method.__doc__ = f"{op.__name__}_", f"`{op.__name__}`, in place."
    return method


class InPlaceMethods:
    """They change the tensor that they are called on and no other, and return it."""

    __slots__ = ()

    abs_ = _in_place(elementwise.abs)
    add_ = _in_place(elementwise.add)
    addcdiv_ = _in_place(arithmetic.addcdiv)
    addcmul_ = _in_place(arithmetic.addcmul)
    addmm_ = _in_place(matrices.addmm)
    baddbmm_ = _in_place(matrices.baddbmm)
    bitwise_and_ = _in_place(elementwise.bitwise_and)
    bitwise_not_ = _in_place(elementwise.bitwise_not)
    bitwise_or_ = _in_place(elementwise.bitwise_or)
    bitwise_xor_ = _in_place(elementwise.bitwise_xor)
    ceil_ = _in_place(elementwise.ceil)
    clamp_ = clip_ = _in_place(elementwise.clamp)
    clamp_max_ = _in_place(arithmetic.clamp_max)
    clamp_min_ = _in_place(arithmetic.clamp_min)
    copysign_ = _in_place(elementwise.copysign)
    cos_ = _in_place(elementwise.cos)
    cumprod_ = _in_place(reductions.cumprod)
    cumsum_ = _in_place(reductions.cumsum)
    div_ = divide_ = true_divide_ = _in_place(elementwise.div)
    eq_ = _in_place(elementwise.eq)
    erf_ = _in_place(elementwise.erf)
    erfinv_ = _in_place(special.erfinv)
    erfc_ = _in_place(special.erfc)
    lgamma_ = _in_place(special.lgamma)
    digamma_ = _in_place(special.digamma)
    exp_ = _in_place(elementwise.exp)
    expm1_ = _in_place(elementwise.expm1)
    fill_ = _in_place(updates.fill)
    floor_ = _in_place(elementwise.floor)
    floor_divide_ = _in_place(elementwise.floor_divide)
    fmod_ = _in_place(elementwise.fmod)
    frac_ = _in_place(arithmetic.frac)
    ge_ = _in_place(elementwise.ge)
    gt_ = _in_place(elementwise.gt)
    index_add_ = _in_place(updates.index_add)
    index_copy_ = _in_place(updates.index_copy)
    index_fill_ = _in_place(updates.index_fill)
    index_put_ = _in_place(updates.index_put)
    index_reduce_ = _in_place(updates.index_reduce)
    le_ = _in_place(elementwise.le)
    lerp_ = _in_place(arithmetic.lerp)
    log_ = _in_place(elementwise.log)
    log10_ = _in_place(elementwise.log10)
    log1p_ = _in_place(elementwise.log1p)
    log2_ = _in_place(elementwise.log2)
    logical_and_ = _in_place(elementwise.logical_and)
    logical_not_ = _in_place(elementwise.logical_not)
    logical_or_ = _in_place(elementwise.logical_or)
    logical_xor_ = _in_place(elementwise.logical_xor)
    lt_ = _in_place(elementwise.lt)
    masked_fill_ = _in_place(elementwise.masked_fill)
    masked_scatter_ = _in_place(updates.masked_scatter)
    mul_ = multiply_ = _in_place(elementwise.mul)
    nan_to_num_ = _in_place(elementwise.nan_to_num)
    ne_ = _in_place(elementwise.ne)
    neg_ = negative_ = _in_place(elementwise.neg)
    pow_ = _in_place(elementwise.pow)
    put_ = _in_place(updates.put)
    reciprocal_ = _in_place(elementwise.reciprocal)
    relu_ = _in_place(elementwise.relu)
    remainder_ = _in_place(elementwise.remainder)
    renorm_ = _in_place(matrices.renorm)
    round_ = _in_place(elementwise.round)
    rsqrt_ = _in_place(elementwise.rsqrt)
    scatter_ = _in_place(lookup.scatter)
    scatter_add_ = _in_place(lookup.scatter_add)
    scatter_reduce_ = _in_place(updates.scatter_reduce)
    sigmoid_ = _in_place(elementwise.sigmoid)
    sign_ = _in_place(elementwise.sign)
    sin_ = _in_place(elementwise.sin)
    sqrt_ = _in_place(elementwise.sqrt)
    square_ = _in_place(elementwise.square)
    sub_ = subtract_ = _in_place(elementwise.sub)
    tanh_ = _in_place(elementwise.tanh)
    tril_ = _in_place(shapes.tril)
    triu_ = _in_place(shapes.triu)
    trunc_ = _in_place(elementwise.trunc)

    def copy_(self: Any, src: TensorLike, non_blocking: bool = False) -> Any:
        """Take the values of `src`, broadcast to this shape, in this dtype and on this device."""
        self[...] = elementwise.clone(elementwise.to(src, self.dtype, self.device))
        return self

    def zero_(self) -> Self:
        """Fill with zeros."""
        return self.fill_(0)  # type: ignore[no-any-return]

    def fill_diagonal_(self: Any, fill_value: TensorLike) -> Any:
        """Fill the places at which all indices are equal."""
        line = creation.arange(min(self.shape), device=self.device)
        self[(line,) * self.ndim] = fill_value
        return self

    def uniform_(self: Any, a: float = 0, b: float = 1, *, generator: Any = None) -> Any:
        """Draw uniformly from `a` to `b`."""
        return _stored("uniform", self, random.rand_like(self, generator=generator) * (b - a) + a)

    def normal_(self: Any, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
        """Draw from a normal distribution."""
        return _stored("normal", self, random.randn_like(self, generator=generator) * std + mean)

    def log_normal_(self: Any, mean: float = 1, std: float = 2, *, generator: Any = None) -> Any:
        """Draw numbers whose logarithms are normal."""
        return self.normal_(mean, std, generator=generator).exp_()

    def exponential_(self: Any, lambd: float = 1, *, generator: Any = None) -> Any:
        """Draw from the exponential distribution with that rate."""
        return _stored("exponential", self, -(-_fractions(self, generator)).log1p() / lambd)

    def cauchy_(self: Any, median: float = 0, sigma: float = 1, *, generator: Any = None) -> Any:
        """Draw from a Cauchy distribution."""
        return _stored(
            "cauchy", self, median + sigma * (math.pi * (_fractions(self, generator) - 0.5)).tan()
        )

    def bernoulli_(self: Any, p: TensorLike = 0.5, *, generator: Any = None) -> Any:
        """Draw 1 with the probability `p`, and else 0."""
        return _stored("bernoulli", self, random.bernoulli(self, p, generator=generator))

    def random_(self: Any, start: int, to: int | None = None, *, generator: Any = None) -> Any:
        """Draw integers below `start`, or from `start` up to `to`."""
        return _stored("random", self, random.randint_like(self, start, to, generator=generator))


def _fractions(like: Any, generator: Any) -> Any:
    """Uniform numbers that are fine enough for the tail of a distribution, and are never 0."""
    dtype = dtypes.promote_types(like.dtype, dtypes.float32)
    return random.rand_like(like, dtype=dtype, generator=generator).clamp(
        min=2.0 ** -(dtypes.fraction_bits(dtype) + 2)
    )

"""Products that keep their factors, so that a sum of one is a contraction."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import slope
from slope import DType, Tensor
from slope.errors import TracedValueError
from slope.extend import alias, anywhere, to_tensor, to_value, use_axes
from slope.primitives import dot_general
from slope_dims._along import dims_in, refuse_keepdim
from slope_dims._axiswise import reduction
from slope_dims._batching import Func, elementwise
from slope_dims._ranges import ramp_of
from slope_dims._types import (
    Axes,
    Deferred,
    Dim,
    DimTensor,
    HasDims,
    Parts,
    arranged,
    attach,
    axis_of,
    parts,
    place_of,
    positional,
    union,
)

_FACTORS = (DimTensor, Dim, Tensor)  # exactly: a traced Python float is a kind of Tensor
_MANY = 8  # factors; a longer product, as a loop makes, is shortened where that costs no memory


class Product(Deferred):
    """Factors of one dtype whose positional shapes broadcast."""

    __slots__ = ("factors",)
    retained = False

    def __init__(self, factors: list[Parts], shape: tuple[Any, ...]) -> None:
        super().__init__(shape, factors[0][0].dtype)
        self.factors = factors

    def compute(self, axes: Axes) -> Tensor:
        data, own = functools.reduce(_times, self.factors)
        return arranged(data, own, axes)


def _rank(factor: Parts) -> int:
    return factor[0].ndim - len(factor[1])


def _times(a: Parts, b: Parts) -> Parts:
    axes, rank = union([a[1], b[1]]), max(_rank(a), _rank(b))
    x, y = (arranged(data, own, axes, rank) if own else data for data, own in (a, b))
    return x * y, axes


def _product_of(x: Any) -> Product | None:
    if isinstance(x, DimTensor) and isinstance(x._deferred, Product):
        use_axes(x._axes)
        return x._deferred
    return None


def _common_shape(shapes: Sequence[tuple[Any, ...]]) -> tuple[Any, ...] | None:
    """The shape that these broadcast to, or None if they do not, or if only core can tell."""
    if not any(shapes):
        return ()
    result = [1] * max(map(len, shapes))
    try:
        for shape in shapes:
            for i, size in enumerate(shape, len(result) - len(shape)):
                if isinstance(result[i], int) and result[i] == 1:
                    result[i] = size
                elif not (isinstance(size, int) and size == 1) and size != result[i]:
                    return None
    except TracedValueError:
        return None
    return tuple(result)


def _shortened(factors: list[Parts]) -> list[Parts]:
    """Multiply each factor into an earlier one, if either has all the dims of the other."""
    kept: list[Parts] = []
    for factor in factors:
        for i, other in enumerate(kept):
            if set(factor[1]) <= set(other[1]) or set(other[1]) <= set(factor[1]):
                kept[i] = _times(other, factor)
                break
        else:
            kept.append(factor)
    return kept


def _deferred(factors: list[Parts], shape: tuple[Any, ...]) -> Any:
    factors = _shortened(factors) if len(factors) > _MANY else factors
    axes = union([own for _, own in factors])
    if len(factors) == 1 or not axes:
        return attach(*functools.reduce(_times, factors))
    if not slope.is_grad_enabled():
        factors = [(data.detach(), own) for data, own in factors]
    return attach(None, axes, Product(factors, shape))


def _factors(x: Any, dtype: DType) -> list[Parts]:
    product = _product_of(x)
    if product and product.dtype is dtype:
        return product.factors
    data, axes = parts(x)
    return [(alias(data) if data.dtype is dtype else data.to(dtype), axes)]


def multiply(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`mul`, which waits to see whether a sum follows."""
    if kwargs or len(args) != 2:
        return elementwise(func, args, kwargs)
    if (ramp := ramp_of(func, args)) is not None:
        return ramp
    a, b = args
    if type(a) not in _FACTORS or type(b) not in _FACTORS:
        x, other = (a, b) if isinstance(a, HasDims) else (b, a)
        if getattr(other, "ndim", 0) and isinstance(x, HasDims):
            other = other if isinstance(other, slope.Tensor) else anywhere(other)
        elif _product_of(x) and not isinstance(other, list | tuple):
            other = slope.ones((), dtype=x.dtype) * other  # a number adopts the dtype as usual
        else:
            return elementwise(func, args, kwargs)
        a, b = (x, other) if x is a else (other, x)
    shape = _common_shape([a.shape, b.shape])
    if shape is None:
        return elementwise(func, args, kwargs)
    dtype = a.dtype if a.dtype is b.dtype else slope.promote_types(a.dtype, b.dtype)
    return _deferred(_factors(a, dtype) + _factors(b, dtype), shape)


def _dot(a: Parts, b: Parts, gone: Axes) -> Parts:
    """The commonest contraction, which has no order to choose."""
    left, right = a[1], b[1]
    shared = [axis for axis in left if axis in right]
    batch = [axis for axis in shared if axis not in gone]
    out = dot_general(
        to_value(a[0]),
        to_value(b[0]),
        contract=(tuple(map(left.index, gone)), tuple(map(right.index, gone))),
        batch=(tuple(map(left.index, batch)), tuple(map(right.index, batch))),
    )
    return to_tensor(out), (*batch, *[axis for axis in left + right if axis not in shared])


def _contracted(factors: list[Parts], gone: Axes, summed: list[int]) -> Parts:
    """The sum of a product over the axes `gone` and the positional dims `summed`."""
    rank = max(map(_rank, factors))
    is_plain = len(factors) == 2 and not rank and not slope.is_autocast_enabled()
    if is_plain and set(gone) <= set(factors[0][1]) & set(factors[1][1]):
        return _dot(factors[0], factors[1], gone)
    every = [axis for _, own in factors for axis in own]
    label = {axis: rank + i for i, axis in enumerate(every)}
    # Shared axes come first, as in the result of a dot, which then needs no transpose.
    kept = sorted((a for a in label if a not in gone), key=lambda axis: every.count(axis) == 1)
    operands: list[Any] = []
    for factor in factors:
        data, own = factor
        operands += [data, [*map(label.get, own), *range(rank - _rank(factor), rank)]]
    output = [*map(label.get, kept), *(i for i in range(rank) if i not in summed)]
    return slope.einsum(*operands, output), tuple(kept)


def _cast(factors: list[Parts], dtype: DType) -> list[Parts]:
    return [(data if data.dtype is dtype else data.to(dtype), own) for data, own in factors]


def _of_narrow_integers(factors: list[Parts], gone: Axes, summed: list[int]) -> Parts:
    """Products wrap round in their own dtype but add up in int64. A dot in int64 gives the same
    only if none of them wraps, so the data decides.
    """
    dtype = factors[0][0].dtype
    peaks = [data.double().abs().max() for data, _ in factors]
    fits = math.prod(peaks) < 2 ** (dtype.bits - (dtype.kind == "i"))

    def finish(terms: list[Parts]) -> Any:
        return attach(*_contracted(_cast(terms, slope.int64), gone, summed))

    def wrapping() -> Any:
        return finish([functools.reduce(_times, factors)])

    try:
        known = bool(fits)
    except TracedValueError:
        return parts(slope.cond(fits, lambda: finish(factors), wrapping))
    return parts(finish(factors) if known else wrapping())


def total(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`sum` or `mean`."""
    out = _total(func, *args, **kwargs) if args and _product_of(args[0]) else None
    return reduction(func, args, kwargs) if out is None else out


def _total(func: Func, x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """The sum or mean of a product, or None if it is better multiplied out."""
    op, product, rank = func.__name__, x._deferred, x.ndim
    named = [] if dim is None else dims_in(dim)
    gone = tuple([axis_of(d) for d in named if isinstance(d, Dim)])
    for axis in gone:
        place_of(op, axis, x._axes)
    if keepdim and gone:
        refuse_keepdim(op, gone)
    if not rank and len(gone) < len(named):
        return None
    summed = [positional(op, d, rank) for d in named if not isinstance(d, Dim)]
    summed = sorted(summed) if named else list(range(rank))
    sizes = [axis.size for axis in gone] + [product.shape[i] for i in summed]
    empty = any(0 in to_value(data).shape for data, _ in product.factors)
    if not sizes or empty or len({*gone, *summed}) < len(sizes):
        return None

    own = result = product.dtype
    if dtype is not None or own.kind not in "fc":
        result = func(slope.zeros((), dtype=own), dtype=dtype).dtype
    floats = own.kind in "fc" and slope.promote_types(own, result) is result
    if floats or result is own or own.kind == "b":
        working = slope.promote_types(result, slope.float32) if floats else result
        if working.kind == "b":
            return None
        factors, others = _cast(product.factors, working), list[Parts]()
        if working is result and not summed:
            # What the sum does not touch stays a factor, in case another sum follows.
            others = [factor for factor in factors if set(gone).isdisjoint(factor[1])]
            factors = [factor for factor in factors if not set(gone).isdisjoint(factor[1])]
        data, axes = _contracted(factors, gone, summed)
    elif result is slope.int64 and own.kind in "ui" and own.bits < 64:
        (data, axes), others = _of_narrow_integers(product.factors, gone, summed), []
    else:
        return None

    data = data / math.prod(sizes) if func is slope.mean else data
    for i in summed if keepdim else ():
        data = data.unsqueeze(len(axes) + i)
    return _deferred([*_cast([(data, axes)], result), *others], product.shape)

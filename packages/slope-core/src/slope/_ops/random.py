"""Random tensors. One seed gives the same stream eagerly and on every backend."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Protocol

from slope._base import dtypes
from slope._base.dtypes import DType, float32, float64, int64, uint64
from slope._base.sizes import Extent, Shape, numel
from slope._base.values import Value
from slope._operands.arguments import as_extent, as_shape, listed
from slope._operands.conversion import (
    TensorLike,
    broadcast_to,
    common_shape,
    promoted,
    value_of,
    wrap,
)
from slope._operands.override import overridable
from slope._ops.creation import chosen, device_like
from slope._ops.lookup import count_not_above, refuse
from slope._primitives import elementwise as p
from slope._primitives.elementwise import select, to_dtype
from slope._primitives.families import check_kind
from slope._primitives.markers import refuse_outside, stop_gradient
from slope._primitives.random import random_bits
from slope._primitives.reductions import argsort, cumsum
from slope._primitives.shape import narrow, reduce_sum, reshaped
from slope._primitives.transfer import created
from slope._traces.stream import next_seed
from slope.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


class Source(Protocol):
    """What ops know of `slope.Generator`."""

    def _next_seed(self) -> Value: ...


def seed_from(generator: Source | None) -> Value:
    """The seed for one draw, from a generator or else from the global stream."""
    if generator is None:
        return next_seed()
    if not hasattr(generator, "_next_seed"):
        raise TypeError(f"generator must be a slope.Generator, not a {type(generator).__name__}.")
    return generator._next_seed()


def _bits(shape: Shape, seed: Value) -> Value:
    """An op that needs more bits inverts its seed for them, so that it is still one draw."""
    return reshaped(random_bits(seed, count=numel(shape)), shape)


def _fraction(bits: Value, dtype: DType) -> Value:
    """A float in [0, 1) from as many of the top bits as it can hold exactly."""
    kept = dtypes.fraction_bits(dtype) + 1
    whole = to_dtype(bits >> (64 - kept), int64 if dtype is float64 else dtypes.int32)
    return to_dtype(to_dtype(whole, dtypes.promote_types(dtype, float32)) * 2.0**-kept, dtype)


def fractions(shape: Shape, seed: Value, dtype: DType) -> Value:
    """Uniform numbers in [0, 1)."""
    return _fraction(_bits(shape, seed), dtype)


def _high_half(x: Value, factor: int) -> Value:
    """The top 64 bits of a 128-bit product."""
    (a, b), (c, d) = (x >> 32, x & 0xFFFFFFFF), divmod(factor, 2**32)
    middle = a * d + (b * d >> 32)
    return a * c + (middle >> 32) + (b * c + (middle & 0xFFFFFFFF) >> 32)


def _below(shape: Shape, span: Extent, seed: Value) -> Value:
    """Uniform uint64 numbers below `span`."""
    bits = _bits(shape, seed)
    if span == 2**64:
        return bits
    if not isinstance(span, int) or span <= 2**32:
        return p.remainder(bits, value_of("randint", span, uint64))
    # The remainder of 64 bits would favour the start of so wide a range. Scale a 128-bit fraction.
    low, more = bits * span, _bits(shape, ~seed)
    return _high_half(bits, span) + to_dtype(low + _high_half(more, span) < low, uint64)


def _float_dtype(op: str, dtype: Any) -> DType:
    result: DType = chosen(dtype, dtypes.default_float())
    if result.kind != "f":
        raise DTypeError(f"{op}: makes floats, not {result}. Use randint for integers.")
    return result


def _check_range(op: str, low: Extent, high: Extent, dtype: DType) -> None:
    """Raise unless the dtype holds every integer in [low, high) exactly."""
    least, most = dtypes.limits(dtype)
    if dtype.kind in "fc":
        most = 2 ** (dtypes.fraction_bits(dtypes.real_part(dtype)) + 1)
        least = -most
    error = ValueError(f"{op}: {dtype} cannot hold all of [{low}, {high}). Use a wider dtype.")
    for end in low, high - 1:
        refuse_outside(end, least, most, error)


@overridable
def rand(
    *sizes: Any,
    size: Any = None,
    dtype: Any = None,
    device: str | None = None,
    generator: Source | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform numbers in [0, 1)."""
    dtype, shape = _float_dtype("rand", dtype), as_shape("rand", listed("rand", sizes, size))
    return wrap(created("rand", fractions(shape, seed_from(generator), dtype), device))


@overridable
def randn(
    *sizes: Any,
    size: Any = None,
    dtype: Any = None,
    device: str | None = None,
    generator: Source | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal numbers with mean 0 and variance 1, by the Box-Muller method."""
    dtype = _float_dtype("randn", dtype)
    shape = as_shape("randn", listed("randn", sizes, size))
    wide, seed = dtypes.promote_types(dtype, float32), seed_from(generator)
    bits = _bits(shape, seed)
    more = _bits(shape, ~seed) if wide is float64 else bits << 32
    u, v = _fraction(bits, wide), _fraction(more, wide)
    normal = p.sqrt(p.log(1 - u) * -2) * p.cos(v * (2 * math.pi))
    return wrap(created("randn", to_dtype(normal, dtype), device))


@overridable
def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    dtype: Any = None,
    device: str | None = None,
    generator: Source | None = None,
) -> Tensor:
    """Uniform integers in [low, high), as `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if not isinstance(size, list | tuple):
        raise TypeError(f"randint: the last argument is the shape, as a tuple, not {size!r}.")
    dtype = chosen(dtype, int64)
    low, high = as_extent("randint", low), as_extent("randint", high)
    if high <= low:
        raise ValueError(f"randint: the range [{low}, {high}) is empty. Make high exceed low.")
    _check_range("randint", low, high, dtype)
    bits = _below(as_shape("randint", size), high - low, seed_from(generator))
    whole = uint64 if dtype is uint64 else int64
    numbers = to_dtype(bits, whole) + value_of("randint", low, whole)
    return wrap(created("randint", to_dtype(numbers, dtype), device))


@overridable
def randperm(
    n: int, *, dtype: Any = None, device: str | None = None, generator: Source | None = None
) -> Tensor:
    """The integers below `n`, shuffled."""
    shape, dtype = as_shape("randperm", [n]), chosen(dtype, int64)
    _check_range("randperm", 0, 1 if shape[0] == 0 else shape[0], dtype)
    order = argsort(_bits(shape, seed_from(generator)), count=shape[0], descending=False)
    return wrap(created("randperm", to_dtype(order, dtype), device))


@overridable
def rand_like(
    input: TensorLike,
    *,
    dtype: Any = None,
    device: str | None = None,
    generator: Source | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
    like = value_of("rand_like", input)
    return rand(
        like.shape, dtype=dtype or like.dtype, device=device_like(like, device), generator=generator
    )


@overridable
def randn_like(
    input: TensorLike,
    *,
    dtype: Any = None,
    device: str | None = None,
    generator: Source | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
    like = value_of("randn_like", input)
    return randn(
        like.shape, dtype=dtype or like.dtype, device=device_like(like, device), generator=generator
    )


@overridable
def randint_like(
    input: TensorLike,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: Any = None,
    device: str | None = None,
    generator: Source | None = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """`randint` with the shape, dtype and device of `input`."""
    like = value_of("randint_like", input)
    return randint(
        low,
        high,
        like.shape,
        dtype=dtype or like.dtype,
        device=device_like(like, device),
        generator=generator,
    )


@overridable
def normal(
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    size: Any = None,
    *,
    dtype: Any = None,
    device: str | None = None,
    generator: Source | None = None,
) -> Tensor:
    """Normal numbers of shape `size`, or of that of `mean` and `std`, which get no gradient."""
    centre, spread = (stop_gradient(x) for x in promoted("normal", mean, std, at_least="f"))
    refuse(~(spread >= 0), "normal: std must be 0 or more.")
    shape = common_shape("normal", [centre.shape, spread.shape]) if size is None else size
    device = device_like(centre if centre.shape else spread, device)
    noise = randn(shape, dtype=chosen(dtype, centre.dtype), device=device, generator=generator)
    return noise * wrap(spread).to(noise.dtype) + wrap(centre).to(noise.dtype)


@overridable
def bernoulli(
    input: TensorLike, p: TensorLike = None, *, generator: Source | None = None
) -> Tensor:
    """1 with the probability in each element, or with `p`, and else 0; in the dtype of `input`."""
    x = value_of("bernoulli", input)
    chance = x if p is None else value_of("bernoulli", p, dtypes.promote_types(x.dtype, float32))
    check_kind("bernoulli", chance, "f")
    chance = to_dtype(chance, dtypes.promote_types(chance.dtype, float32))
    refuse(~((chance >= 0) & (chance <= 1)), "bernoulli: probabilities must lie from 0 to 1.")
    hits = fractions(x.shape, seed_from(generator), chance.dtype) < broadcast_to(
        "bernoulli", chance, x.shape
    )
    return wrap(to_dtype(hits, x.dtype))


@overridable
def multinomial(
    input: TensorLike,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Source | None = None,
) -> Tensor:
    """Indices into the last dim, drawn in proportion to its weights."""
    x, (count,) = value_of("multinomial", input), as_shape("multinomial", [num_samples])
    check_kind("multinomial", x, "f")
    if not x.shape or x.shape[-1] == 0 or not (replacement or count <= x.shape[-1]):
        raise ShapeError(
            f"multinomial: cannot draw {count} from weights of shape {x.shape}. Draw fewer, or "
            "pass replacement=True."
        )
    weights, last = to_dtype(stop_gradient(x), float64), x.ndim - 1
    refuse(
        ~((weights >= 0) & (weights < math.inf)),
        "multinomial: weights must be finite and not negative.",
    )
    positive = reduce_sum(to_dtype(weights > 0, int64), axes=(last,))
    needed = value_of("multinomial", 1 if replacement else count)
    refuse(positive < needed, "multinomial: a row has too few positive weights to draw from.")
    if replacement:
        ends, shape = cumsum(weights, axis=last), (*x.shape[:-1], count)
        total = broadcast_to("multinomial", narrow(ends, last, x.shape[-1] - 1, 1), shape)
        return wrap(count_not_above(ends, fractions(shape, seed_from(generator), float64) * total))
    # A race of exponential waiting times, whose rates are the weights.
    waits = -p.log1p(-fractions(x.shape, seed_from(generator), float64))
    speeds = select(weights > 0, weights, -1) / (waits + 1e-300)
    return wrap(argsort(speeds, count=count, descending=True))

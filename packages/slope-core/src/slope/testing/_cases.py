"""Applications of every primitive, over its dtypes, edge shapes and special values."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import slope
from slope import primitives as p
from slope._base import dtypes
from slope._base.values import PRIMITIVES
from slope._primitives.elementwise import Elementwise, OfParts
from slope.backend import Primitive, Value
from slope.extend import to_tensor, to_value

DTYPES = [dtype for dtype in dtypes.DTYPES.values() if dtype.kind != "c"]


class Case(NamedTuple):
    """A function of values, its operands, and how far a float result may be off."""

    name: str
    fn: Callable[..., Any]
    args: Sequence[slope.Tensor]
    ulps: float = 0
    scale: float = 0  # a result smaller than this has the tolerance of one this large
    zeros: bool = True  # whether the sign of a zero matters


def applied(primitive: Primitive, *args: slope.Tensor, ulps: float = 0, **params: Any) -> Case:
    """A case of one primitive. With `ulps`, it counts as a sum, which may be reordered."""
    settings = [f"{key}={value}" for key, value in params.items()]
    name = f"{primitive}({', '.join([*(str(to_value(x).spec) for x in args), *settings])})"
    return Case(name, lambda *values: primitive.bind(values, params), args, ulps, 1, not ulps)


def sample(shape: Sequence[int], dtype: slope.DType, seed: int = 0) -> slope.Tensor:
    """Small numbers that repeat, and whose sums and products are mostly exact."""
    rng = random.Random(f"{seed}{shape}")
    low, unit = {"b": (0, 1), "u": (0, 1), "i": (-8, 1), "f": (-8, 0.25)}[dtype.kind]
    high = 1 if dtype.kind == "b" else 8
    data = [rng.randint(low, high) * unit for _ in range(math.prod(shape))]
    return slope.tensor(data, dtype).reshape(tuple(shape))


def special(dtype: slope.DType) -> list[Any]:
    """The values at which implementations go wrong. Subnormals are left out."""
    if dtype.kind == "b":
        return [False, True]
    if dtype.kind != "f":
        low, high = dtypes.limits(dtype)
        near = [0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, 100, high // 2 + 1, high - 1, high]
        return near + ([-1, -2, -9, low + 1, low] if low else [])
    sizes = [0.0, 1e-3, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 10.0, 88.5, 255.5, 1e4, math.inf]
    if dtype is not slope.float16:
        sizes += [1e-12, 1e8, 2.0**31, 2.0**63, 1e30]
    sizes += [709.5, 1e300] if dtype is slope.float64 else []
    return [*sizes, *(-size for size in sizes), math.nan]


_EXACT = (p.add, p.sub, p.mul, p.neg, p.absolute, p.sign, p.floor, p.ceil, p.trunc, p.round_even)
_EITHER_ZERO = (p.maximum, p.minimum, p.relu)
_BINARY = (
    *(p.add, p.sub, p.mul, p.div, p.floor_div, p.remainder, p.power, p.maximum, p.minimum),
    *(p.eq, p.ne, p.lt, p.le, p.bit_and, p.bit_or, p.bit_xor, p.shift_left, p.shift_right),
    *(p.hypot, p.atan2, p.logaddexp),
)
# Taken now, so that the primitives that users define later are not included.
_ELEMENTWISE = [
    primitive
    for primitive in PRIMITIVES.values()
    if isinstance(primitive, Elementwise)
    and type(primitive) in (Elementwise, OfParts)
    and primitive in vars(p).values()
    and primitive not in (p.mul_add, p.make_complex)
]


def elementwise(dtype: slope.DType) -> Iterator[Case]:
    """Every elementwise primitive on every special value, or pair of them."""
    values = special(dtype)
    pairs = list(itertools.product(values, repeat=2))
    x, y = (slope.tensor([pair[i] for pair in pairs], dtype) for i in (0, 1))
    for primitive in _ELEMENTWISE:
        if dtype.kind in primitive.kinds:
            exact = primitive in _EXACT + _EITHER_ZERO
            yield applied(primitive, *([x, y] if primitive in _BINARY else [x]))._replace(
                ulps=0 if exact else 1 if dtype.bits == 16 else 8,
                scale=float(primitive is p.logaddexp),
                zeros=primitive not in _EITHER_ZERO,
            )
    yield applied(p.select, sample(x.shape, slope.bool), x, y)
    if dtype.kind == "f":
        yield applied(p.mul_add, *(sample((37,), dtype, seed) for seed in range(3)))
        # A fused multiply-add would leave the product's rounding error.
        yield _on_tensors("x * y - z", lambda x, y, z: x * y - z, x, y, x * y)._replace(ulps=0)


def casts(dtype: slope.DType) -> Iterator[Case]:
    """Conversions to every other dtype."""
    x = slope.tensor(special(dtype), dtype)
    for target in DTYPES:
        if target is not dtype:
            yield applied(p.cast, x, dtype=target)
            if "b" not in (dtype.kind, target.kind) and target.bits == dtype.bits:
                yield applied(p.bitcast, sample((7,), dtype), dtype=target)


def shapes(dtype: slope.DType) -> Iterator[Case]:
    """Moving elements about."""
    x, one = sample((3, 5, 7), dtype), sample((), dtype)
    yield applied(p.broadcast, one, shape=(2, 3), axes=())
    yield applied(p.broadcast, x, shape=(3, 2, 5, 1, 7), axes=(0, 2, 4))
    yield applied(p.reshape, x, shape=(7, 1, 15))
    yield applied(p.reshape, one, shape=(1, 1))
    yield applied(p.transpose, x, order=(2, 0, 1))
    yield applied(p.flip, x, axes=(0, 2))
    yield applied(p.strided_slice, x, starts=(1, 0, 2), shape=(1, 3, 2), steps=(1, 2, 3))
    yield applied(p.pad, x, starts=(1, 0, 2), shape=(5, 9, 11), steps=(1, 2, 1), fill=1)
    yield applied(p.concatenate, x, sample((3, 1, 7), dtype), x, axis=1)
    yield applied(p.unfold, x, axis=2, size=2, step=2, dilation=3)
    yield applied(p.barrier, x, one)
    if dtype.kind in "ui":
        yield applied(p.iota, size=131, dtype=dtype)
    if dtype.kind != "b":
        yield applied(p.fold, x, axis=0, length=12, step=2, dilation=1, ulps=1)
        yield applied(p.fold, x, axis=1, length=22, step=3, dilation=1, ulps=1)
    if dtype is slope.uint64:
        yield applied(p.random_bits, sample((2,), dtype), count=37)


def reductions(dtype: slope.DType) -> Iterator[Case]:
    """Reductions, running totals and sorting, with ties and NaN."""
    x, values = sample((3, 5, 37), dtype), special(dtype)
    rng = random.Random(0)
    wild = slope.tensor([rng.choices(values, k=5) for _ in range(41)], dtype)
    for axes in [(2,), (0,), (0, 2), (0, 1, 2)]:
        yield applied(p.reduce_max, x, axes=axes)
        if dtype.kind != "b":
            yield applied(p.reduce_sum, x, axes=axes, ulps=1)
    for primitive in (p.reduce_max, p.reduce_min, p.first_max):
        yield applied(primitive, wild, axes=(1,))._replace(zeros=False)
    for operand, axis in [(x, 0), (x, 2), (wild, 1)]:
        yield applied(p.argmax, operand, axis=axis)
        yield applied(p.argmin, operand, axis=axis)
    yield applied(p.argsort, x, count=37, descending=False)
    yield applied(p.argsort, wild, count=5, descending=True)
    yield applied(p.argsort, wild.reshape(-1), count=4, descending=True)
    if dtype.kind != "b":
        yield applied(p.reduce_prod, x, axes=(0,), ulps=2)
        yield applied(p.cumsum, x, axis=2, ulps=1)
        yield applied(p.cumprod, x, axis=1, ulps=2)


def indexing(dtype: slope.DType) -> Iterator[Case]:
    """Gather and scatter, with repeated indices and ones far out of range."""
    x = sample((5, 3, 7), dtype)
    rows, columns = (
        slope.tensor([[4, 0, 4], [-(2**40), 2, 2**40]]),
        slope.tensor([[1, 6, 1], [6, 0, 1]]),
    )
    for first, second in (1, 4), (-(2**40), 2**40):
        starts = slope.tensor(first), slope.tensor(second)
        yield applied(p.moving_slice, x, *starts, axes=(0, 2), sizes=(2, 3))
        if dtype.kind != "b":
            yield applied(
                p.moving_add, x, sample((2, 3, 3), dtype, 1), *starts, axes=(0, 2), ulps=1
            )
    for indices, axes in [([rows], (0,)), ([rows, columns], (0, 2)), ([slope.tensor(2)], (1,))]:
        yield applied(p.gather, x, *indices, axes=axes)
        updates = sample(p.gather.infer(*map(to_value, (x, *indices)), axes=axes)[0], dtype, 1)
        modes = ["set", "add", "mul", "min", "max"] if len(axes) == 2 else ["set", "add"]
        for mode in modes:
            if dtype.kind != "b" or mode not in ("add", "mul"):
                yield applied(p.scatter, x, updates, *indices, axes=axes, mode=mode, ulps=1)


def products(dtype: slope.DType) -> Iterator[Case]:
    """Matrix products at sizes that are no multiple of a tile, and convolutions."""
    if dtype.kind == "b":
        return
    none = ((), ())
    for a, b, contract, batch in [
        ((37, 53), (53, 41), ((1,), (0,)), none),
        ((53, 37), (41, 53), ((0,), (1,)), none),
        ((3, 29, 31), (31, 3, 43), ((2,), (0,)), ((0,), (1,))),
        ((5, 3, 7), (7, 2, 5), ((0, 2), (2, 0)), none),
        ((131, 67), (67,), ((1,), (0,)), none),
        ((67,), (67, 131), ((0,), (0,)), none),
        ((13,), (13,), ((0,), (0,)), none),
        ((3,), (1, 5), none, none),
    ]:
        operands = sample(a, dtype), sample(b, dtype, 1)
        yield applied(p.dot_general, *operands, contract=contract, batch=batch, ulps=1)
    for image, kernel, stride, padding, dilation, groups in [
        ((2, 3, 7, 9), (5, 3, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
        ((1, 4, 13), (6, 2, 3), (2,), ((3, -1),), (2,), 2),
    ]:
        x, w = sample(image, dtype), sample(kernel, dtype, 1)
        geometry: Any = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
        }
        y = sample(p.conv.infer(to_value(x), to_value(w), **geometry)[0], dtype, 2)
        yield applied(p.conv, x, w, **geometry, ulps=1)
        yield applied(p.conv_input, w, y, size=image[2:], **geometry, ulps=1)
        yield applied(p.conv_weight, x, y, size=kernel[2:], **geometry, ulps=1)
    if dtype in _ACCUMULATORS:
        yield from _widening_products(dtype)
    if dtype is slope.int16:  # a device that lacks it has no scales
        yield from _products_with_codes()


# float32 in float64 is left out, since a device may have the one and not the other.
_ACCUMULATORS = {
    slope.bfloat16: slope.float32,
    slope.float16: slope.float32,
    slope.int8: slope.int32,
    slope.uint8: slope.int32,
}


def _widening_products(dtype: slope.DType) -> Iterator[Case]:
    """Products with an `accumulator`, whose terms would overflow or round in their own dtype."""

    def case(primitive: Primitive, a: Sequence[int], b: Sequence[int], **params: Any) -> Case:
        scale = 15 if dtype.kind == "i" else 31
        operands = sample(a, dtype) * scale, sample(b, dtype, 1) * scale
        return applied(primitive, *operands, **params, accumulator=_ACCUMULATORS[dtype], ulps=1)

    none = ((), ())
    yield case(p.dot_general, (37, 53), (53, 41), contract=((1,), (0,)), batch=none)
    yield case(p.dot_general, (3, 29, 32), (43, 3, 32), contract=((2,), (2,)), batch=((0,), (1,)))
    yield case(p.dot_general, (131, 67), (67,), contract=((1,), (0,)), batch=none)
    x, w, y = (2, 4, 7, 9), (6, 2, 3, 3), (2, 6, 7, 5)
    geometry = {"stride": (1, 2), "padding": ((1, 1), (1, 1)), "dilation": (1, 1), "groups": 2}
    yield case(p.conv, x, w, **geometry)
    yield case(p.conv_input, w, y, size=x[2:], **geometry)
    yield case(p.conv_weight, x, y, size=w[2:], **geometry)


def _products_with_codes() -> Iterator[Case]:
    """Of one row, and of some that fill no whole number of tiles."""
    for rows, bits in (1, 4), (13, 8):
        codes = sample((3, 2, bits, 16), slope.int32) * 0x3D5A9C17
        matrix = codes, sample((3, 2, 16), slope.int16, 1).sign() * 128 + 0x3F80
        x, y = (sample((rows, width), slope.float32) for width in (64, 48))
        yield applied(p.packed_dot, (x * 8).short(), *matrix, transposed=False, ulps=1)
        yield applied(p.packed_dot, y, *matrix, transposed=True, ulps=1)
        yield applied(p.quantized_linear, x, *matrix, ulps=4)._replace(scale=4096)


def scientific(dtype: slope.DType) -> Iterator[Case]:
    """Complex numbers, Fourier transforms, and the factorisations that have decompositions."""
    if dtype is not slope.float32:  # float64 has the same code, and some devices lack it
        return

    def spectrum(x: slope.Tensor) -> Any:
        z = slope.fft.fft(slope.fft.rfft(x), dim=0)
        return slope.fft.irfft(z.conj() / slope.complex(z.real, z.imag + 50)), z.view_as_real()

    def factors(a: slope.Tensor) -> Any:
        square = a @ a.T + slope.eye(len(a))
        return slope.linalg.cholesky(square), slope.linalg.solve(square, a), slope.linalg.qr(a)

    def spectra(a: slope.Tensor) -> Any:
        return slope.linalg.eigvalsh(a[:3]), slope.linalg.svdvals(a)

    for fn in spectrum, factors, spectra:
        x = sample((7, 3), dtype) + slope.eye(7, 3)
        yield _on_tensors(fn.__name__, fn, x)._replace(ulps=256)
    pairs = sample((3, 2), dtype)
    yield Case("from_pairs", lambda x: p.real(p.from_pairs(x)), [pairs])


def _on_tensors(name: str, fn: Callable[..., Any], *args: slope.Tensor) -> Case:
    def flat(*values: Value) -> list[Value]:
        return list(map(to_value, slope.tree_flatten(fn(*map(to_tensor, values)))[0]))

    return Case(name, flat, args, ulps=4, scale=1, zeros=False)


def control(dtype: slope.DType) -> Iterator[Case]:
    """Branches and loops, nested, with carries that swap and results that are operands."""
    xs, x, n = sample((5, 3), dtype), sample((3,), dtype), slope.tensor(3)

    def swap(carry: Any, row: Any) -> Any:
        return (carry[1], slope.maximum(carry[0], row)), (carry[0], row.flip(0))

    def count(n: Any, x: Any) -> Any:
        return slope.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1].roll(1)), (0, x))

    def choose(n: Any, x: Any, xs: Any) -> Any:
        return slope.cond(n > 2, lambda: (x, xs.flip(0)), lambda: (x.flip(0), xs))

    def nested(n: Any, x: Any, xs: Any) -> Any:
        def step(i: Any, row: Any) -> Any:
            return i + 1, slope.cond(i < n, lambda: count(i, row)[1], lambda: x)

        return slope.scan(step, 0, xs)

    yield _on_tensors("scan", lambda x, xs: slope.scan(swap, (x, xs[0]), xs), x, xs)
    yield _on_tensors(
        "reversed scan", lambda x, xs: slope.scan(swap, (x, x), xs, reverse=True), x, xs
    )
    yield _on_tensors("while", count, n + 1, x)
    yield _on_tensors("while that never starts", count, n * 0, x)
    yield _on_tensors("cond that holds", choose, n, x, xs)
    yield _on_tensors("cond that fails", choose, n - 1, x, xs)
    yield _on_tensors("while in cond in scan", nested, n, x, xs)


def edge_shapes(dtype: slope.DType) -> Iterator[Case]:
    """Operands that are 0-d, empty or of size 1."""
    none, at = ((), ()), slope.tensor([0, 0])
    for shape in [(), (0,), (1,), (3, 0), (1, 1)]:
        x, axes = sample(shape, dtype), tuple(range(len(shape)))
        yield applied(p.maximum, x, sample((), dtype, 1))
        yield applied(p.select, sample((), slope.bool), x, sample(shape, dtype, 1))
        yield applied(p.cast, x, dtype=slope.int16)
        yield applied(p.broadcast, x, shape=(*shape, 2), axes=axes)
        yield applied(p.reshape, x, shape=(1, *shape))
        if dtype.kind != "b":
            yield applied(p.reduce_sum, x, axes=axes[-1:], ulps=1)
            yield applied(p.reduce_prod, x, axes=axes, ulps=1)
            yield applied(p.dot_general, x, x, contract=(axes[-1:],) * 2, batch=none, ulps=1)
        if shape:
            yield applied(p.concatenate, x, sample((*shape[:-1], 2), dtype), axis=len(shape) - 1)
            yield applied(
                p.pad, x, starts=axes, shape=(3,) * len(shape), steps=(1,) * len(shape), fill=1
            )
            yield applied(p.argsort, x, count=shape[-1], descending=False)
            index = at if shape[0] else at[:0]
            yield applied(p.gather, x, index, axes=(0,))
            updates = sample((*index.shape, *shape[1:]), dtype, 1)
            yield applied(p.scatter, x, updates, index, axes=(0,), mode="set")


def long_sums(dtype: slope.DType) -> Iterator[Case]:
    """Sums that are several percent off if the terms are added one after another."""
    if dtype is slope.float32:
        tenths = slope.full((1_000_003, 2), 0.1)
        yield applied(p.reduce_sum, tenths, axes=(0,), ulps=512)
        yield applied(p.reduce_sum, tenths, axes=(0, 1), ulps=512)
        yield applied(p.cumsum, tenths[:100_003, 0], axis=0, ulps=512)

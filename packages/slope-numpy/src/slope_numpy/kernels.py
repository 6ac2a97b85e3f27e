"""The primitives that are more than one NumPy call. They take arrays and never write to them.

This module needs nothing from Slope, since generated source calls it by name.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# fmt: off
__all__ = [
    "argsort", "as_pairs", "bitcast", "broadcast", "cast", "check", "concatenate", "conv",
    "conv_input", "conv_weight", "cumprod", "cumsum", "divide", "dot_general", "erf", "fold",
    "from_pairs", "gather", "iota", "logaddexp", "make_complex", "packed_dot", "pad", "power",
    "random_bits", "reduce_max", "reduce_min", "reduce_prod", "reduce_sum", "relu", "scatter",
    "select", "sigmoid", "sign", "strided_slice", "unfold",
]
# fmt: on

Array = Any
Ints = Sequence[int]

_CHUNK = 1 << 14  # elements that a chain of NumPy calls works on at a time, to stay in cache


def _is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "ui"


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if _is_half(x.dtype) else x


def cast(x: Array, dtype: Any) -> Array:
    """Convert. A float made an integer saturates, and NaN gives 0."""
    dtype = np.dtype(dtype)
    if dtype.kind in "ui" and x.dtype.kind not in "bui":
        x, (low, high) = _wide(x), (np.iinfo(dtype).min, np.iinfo(dtype).max)
        inside = np.where((x > float(low)) & (x < float(high + 1)), x, 0).astype(dtype)
        inside = np.where(x <= float(low), dtype.type(low), inside)
        return np.where(x >= float(high + 1), dtype.type(high), inside)
    if x.dtype != np.float64 and (_is_half(dtype) or _is_half(x.dtype)):
        x = x.astype(np.float32)
    return x.astype(dtype)


def bitcast(x: Array, dtype: Any) -> Array:
    """The same bits as another dtype."""
    return x.view(dtype)


def make_complex(real: Array, imaginary: Array) -> Array:
    """Complex numbers from their parts."""
    out = np.empty(real.shape or imaginary.shape, np.promote_types(real.dtype, np.complex64))
    out.real, out.imag = real, imaginary
    return out


def as_pairs(x: Array) -> Array:
    """The real and the imaginary parts, along a new last axis."""
    return np.asarray(x)[..., None].view(x.real.dtype)


def from_pairs(x: Array) -> Array:
    """The inverse of `as_pairs`."""
    x = x if x.strides[-1] == x.itemsize else np.array(x, order="C")
    return x.view(np.promote_types(x.dtype, np.complex64))[..., 0]


def select(condition: Array, a: Array, b: Array) -> Array:
    """`np.where`, by arithmetic on the bits where that avoids mispredicted branches."""
    if not condition.ndim and a.shape == b.shape:
        return a if condition else b
    if condition.size < 1024 or a.dtype.itemsize > 8:
        return np.where(condition, a, b)
    bits = np.dtype(f"u{a.dtype.itemsize}")
    if b.ndim and not a.ndim:
        condition, a, b = ~condition, b, a
    if not b.ndim and not b.view(bits):
        out = np.empty_like(condition, bits) if 0 in a.strides else None  # to keep its layout
        return np.multiply(a.view(bits), condition, out=out).view(a.dtype)
    return ((a.view(bits) ^ b.view(bits)) * condition ^ b.view(bits)).view(a.dtype)


def relu(x: Array) -> Array:
    """`max(x, 0)`."""
    return np.maximum(x, x.dtype.type(0))


def sign(x: Array) -> Array:
    """-1, 0 or 1. Both zeros give 0.0, for bfloat16 too."""
    return np.sign(_wide(x)).astype(x.dtype, copy=False)


def divide(x: Array, y: Array) -> Array:
    """True division of floats; for integers, division that truncates and gives 0 for `x / 0`."""
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "ui" else x / y


def power(x: Array, y: Array) -> Array:
    """`x ** y`. For integers, a negative power truncates towards 0."""
    if x.dtype.kind != "i":
        # NumPy sometimes takes sqrt for an exponent of 0.5, which differs at -0 and -inf.
        half = x.dtype.kind != "c" and np.any(y == 0.5)
        out = np.power(x, y)
        return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), out) if half else out
    return np.power(x, np.where(y < 0, y & 1, y)) * ((y >= 0) | (np.abs(x) == 1))


def sigmoid(x: Array) -> Array:
    """The logistic function, without overflow."""
    wide = _wide(x)
    small = np.exp(-np.abs(wide))
    return (select(wide < 0, small, small.dtype.type(1)) / (small + 1)).astype(x.dtype, copy=False)


def logaddexp(x: Array, y: Array) -> Array:
    """`log(exp(x) + exp(y))`."""
    return np.logaddexp(_wide(x), _wide(y)).astype(x.dtype, copy=False)


_ERF_STEPS, _ERF_END = 256, 6


@functools.cache
def _erf_table() -> Array:
    """The first Taylor coefficients of erf at evenly spaced points, one row per order."""
    x = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    rows = [np.array([math.erf(point) for point in x]), 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    for n in range(5):  # from y'' = -2xy'
        rows.append(-2 * (x * (n + 1) * rows[-1] + n * rows[-2]) / ((n + 1) * (n + 2)))
    return np.array(rows)


def erf(x: Array) -> Array:
    """The error function, which NumPy lacks, from the series about the nearest tabulated point."""
    flat = _wide(x).ravel()
    table = _erf_table()[: 7 if x.dtype == np.float64 else 4].astype(flat.dtype)
    out = np.empty_like(flat)
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        size = np.minimum(np.abs(part), _ERF_END)
        nearest = np.rint(size * _ERF_STEPS)
        offset, at = size - nearest / _ERF_STEPS, nearest.astype(np.intp)
        total = table[-1].take(at, mode="clip")
        for row in table[-2::-1]:
            total = total * offset + row.take(at, mode="clip")
        np.copysign(total, part, out=out[start : start + _CHUNK])
    return out.reshape(x.shape).astype(x.dtype, copy=False)


def iota(size: int, dtype: Any) -> Array:
    """The integers below `size`."""
    return np.arange(size).astype(dtype, copy=False)


def broadcast(x: Array, shape: Ints, axes: Ints) -> Array:
    """A view of `x` repeated to `shape`, in which its own axes are `axes`."""
    x = np.asarray(x)
    if not x.flags.c_contiguous:
        return np.broadcast_to(
            x.reshape([n if i in axes else 1 for i, n in enumerate(shape)]), shape
        )
    strides = [0] * len(shape)
    for axis, stride in zip(axes, x.strides, strict=True):
        strides[axis] = stride
    return np.ndarray(shape, x.dtype, x, 0, strides)  # several times quicker than broadcast_to


def _window(starts: Ints, counts: Ints, steps: Ints) -> tuple[Any, ...]:
    rows = zip(starts, counts, steps, strict=True)
    return (*[slice(start, start + count * step, step) for start, count, step in rows], ...)


def strided_slice(x: Array, starts: Ints, shape: Ints, steps: Ints) -> Array:
    """A view of `shape` elements from `starts`."""
    return x[_window(starts, shape, steps)]


def pad(x: Array, starts: Ints, shape: Ints, steps: Ints, fill: Any) -> Array:
    """`x` placed in an array of `fill`."""
    out = np.full_like(x, fill, shape=shape)
    out[_window(starts, x.shape, steps)] = x
    return out


def concatenate(*parts: Array, axis: int) -> Array:
    """The parts, joined."""
    return np.concatenate(parts, axis)


def _reduce(ufunc: Any, x: Array, axes: tuple[int, ...], dtype: Any = None) -> Array:
    """`ufunc.reduce`, but a slice at a time where its inner loop would be over a few elements."""
    if x.size < 1 << 16 or not 1 < math.prod(extents := [x.shape[i] for i in axes]) <= 16:
        return ufunc.reduce(x, axes, dtype)
    first, *others = map(_front(x, axes).__getitem__, np.ndindex(*extents))
    out = first.astype(dtype or x.dtype)
    for part in others:
        ufunc(out, part, out=out)
    return out


def reduce_max(x: Array, axes: tuple[int, ...]) -> Array:
    """The largest."""
    return _reduce(np.maximum, x, axes)


def reduce_min(x: Array, axes: tuple[int, ...]) -> Array:
    """The smallest."""
    return _reduce(np.minimum, x, axes)


def _innermost(x: Array, axes: Ints) -> tuple[int, ...]:
    """Those of `axes` that together make up runs of contiguous memory."""
    run, stride = [], x.itemsize
    for axis in sorted(axes, key=x.strides.__getitem__):
        if x.strides[axis] == stride or x.shape[axis] == 1:
            run.append(axis)
            stride *= x.shape[axis]
    return tuple(run)


def reduce_sum(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum. NumPy adds pairwise only along contiguous memory, so other long sums get float64."""
    result = x.dtype
    dtype = np.dtype(np.float32) if _is_half(result) else result
    long = x.size > 4096 and math.prod(x.shape[axis] for axis in axes) > 4096
    if long and dtype in (np.float32, np.complex64):
        if dtype == result and math.prod(x.shape[i] for i in _innermost(x, axes)) >= 128:
            x = np.add.reduce(x, _innermost(x, axes), keepdims=True)
        dtype = np.promote_types(dtype, np.float64)
    return _reduce(np.add, x, axes, dtype).astype(result, copy=False)


def reduce_prod(x: Array, axes: tuple[int, ...]) -> Array:
    """The product."""
    wide = _wide(x)
    return np.multiply.reduce(wide, axes, wide.dtype).astype(x.dtype, copy=False)


def cumsum(x: Array, axis: int) -> Array:
    """Running sums. Floats accumulate in float64, since the additions happen in sequence."""
    dtype = (
        x.dtype if x.dtype.kind in "ui" else np.complex128 if x.dtype.kind == "c" else np.float64
    )
    return np.cumsum(x, axis, dtype).astype(x.dtype, copy=False)


def cumprod(x: Array, axis: int) -> Array:
    """Running products."""
    wide = _wide(x)
    return np.cumprod(wide, axis, wide.dtype).astype(x.dtype, copy=False)


def argsort(x: Array, count: int, descending: bool) -> Array:
    """The first `count` indices of a stable sort of the last axis. NaN is the largest."""
    keys = _wide(x)
    if keys.dtype.kind == "f":  # as integers, whose complement reverses the order of NaN too
        bits = keys.view(f"i{keys.dtype.itemsize}")
        highest = bits.dtype.type(np.iinfo(bits.dtype).max)
        keys = np.where(np.isnan(keys), highest, np.where(bits < 0, -(bits & highest), bits))
    keys = ~keys if descending else keys
    if not 0 < count <= x.shape[-1] // 8 or not x.size:
        return np.argsort(keys, kind="stable")[..., :count]
    # Sort only what lies below the cut, and the earliest of what lies on it.
    cut = np.partition(keys, count - 1)[..., count - 1 : count]
    below, level = keys < cut, keys == cut
    chosen = below | (level & (level.cumsum(-1) <= count - below.sum(-1, keepdims=True)))
    places = np.nonzero(chosen)[-1].reshape(*x.shape[:-1], count)
    order = np.argsort(np.take_along_axis(keys, places, -1), kind="stable")
    return np.take_along_axis(places, order, -1)


def _compact(x: Array) -> Array:
    """A broadcast view without its repetitions."""
    return x[(*[slice(None) if stride else slice(1) for stride in x.strides], ...)]


def _places(x: Array, indices: Sequence[Array], axes: Ints) -> tuple[Array, ...]:
    pairs = zip(map(np.asarray, indices), axes, strict=True)
    return tuple(np.minimum(np.maximum(_compact(at), 0), x.shape[axis] - 1) for at, axis in pairs)


def _front(x: Array, axes: Ints) -> Array:
    return x.transpose([*axes, *(axis for axis in range(x.ndim) if axis not in axes)])


def gather(x: Array, *indices: Array, axes: Ints) -> Array:
    """The elements at the indices, which are clamped."""
    shape = indices[0].shape + _front(x, axes).shape[len(axes) :]
    if 0 in shape:
        return np.empty(shape, x.dtype)
    # Indexing with arrays, 0-d ones too, copies: the result does not keep all of `x` alive.
    out = _front(x, axes)[tuple(map(np.asarray, _places(x, indices, axes)))]
    return out if out.shape == shape else np.broadcast_to(out, shape)


_COMBINE: dict[str, Any] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def scatter(x: Array, updates: Array, *indices: Array, axes: Ints, mode: str) -> Array:
    """`x` combined with the updates at the clamped indices."""
    if not updates.size:
        return x
    dtype = x.dtype
    if mode != "set":
        x, updates = _wide(x), _wide(updates)
    out = np.array(x, order="C")
    target, count = _front(out, axes), indices[0].size
    places = [np.broadcast_to(at, indices[0].shape).ravel() for at in _places(x, indices, axes)]
    rows = updates.reshape(count, *target.shape[len(axes) :])
    if count > 1 and (mode == "set" or rows.ndim > 1):
        # Merge the writes to each element first. NumPy does not promise an order for repeated
        # indices, and `ufunc.at` is slow on rows.
        flat = np.ravel_multi_index(places, target.shape[: len(axes)])
        order = np.argsort(flat, kind="stable")
        ends = np.flatnonzero(np.append(np.diff(flat[order]), 1))
        if len(ends) < count:
            starts = np.append(0, ends[:-1] + 1)
            merge = mode != "set"
            rows = (
                _COMBINE[mode].reduceat(rows[order], starts, 0, rows.dtype)
                if merge
                else rows[order[ends]]
            )
            places = [at[order[ends]] for at in places]
    elif count > 1:
        _COMBINE[mode].at(target, tuple(places), rows)
        return out.astype(dtype, copy=False)
    target[tuple(places)] = rows if mode == "set" else _COMBINE[mode](target[tuple(places)], rows)
    return out.astype(dtype, copy=False)


def dot_general(a: Array, b: Array, contract: Sequence[Ints], batch: Sequence[Ints]) -> Array:
    """One call of `matmul`, on views where the layout allows."""
    free_a = [i for i in range(a.ndim) if i not in contract[0] and i not in batch[0]]
    free_b = [i for i in range(b.ndim) if i not in contract[1] and i not in batch[1]]
    lead, rows = [a.shape[i] for i in batch[0]], [a.shape[i] for i in free_a]
    columns, depth = [b.shape[i] for i in free_b], math.prod([a.shape[i] for i in contract[0]])
    left = _wide(a).transpose(*batch[0], *free_a, *contract[0]) if a.ndim else _wide(a)
    right = _wide(b).transpose(*batch[1], *contract[1], *free_b) if b.ndim else _wide(b)
    left = _for_blas(left.reshape(*lead, math.prod(rows), depth))
    right = _for_blas(right.reshape(*lead, depth, math.prod(columns)))
    return _product(left, right).reshape([*lead, *rows, *columns]).astype(a.dtype, copy=False)


def _product(left: Array, right: Array) -> Array:
    return left * right if left.shape[-1] == 1 else left @ right


def packed_dot(x: Array, codes: Array, scales: Array, transposed: bool) -> Array:
    """A few panels at a time are made floats, which stay in cache for their product."""
    *stack, panels, blocks, bits, lanes = codes.shape
    fields, depth = np.arange(32 // bits, dtype=np.int32)[:, None], blocks * 32
    shifts, x = 32 - bits - fields % 2 * 16 - fields // 2 * bits, x.astype(np.float32, copy=False)
    out = np.zeros((*x.shape[:-1], depth if transposed else panels * lanes), np.float32)
    count = -(-16 * _CHUNK // max(depth * lanes, 1))
    for start in range(0, panels, count):
        some = (*[slice(None)] * len(stack), slice(start, start + count))
        words = np.moveaxis(codes[some], -4, -2)
        width = words.shape[-2] * lanes
        words = words.reshape(*stack, blocks, bits, 1, width) << shifts
        part = np.right_shift(words, 32 - bits, out=words).astype(np.float32)
        factors = np.moveaxis(scales[some], -3, -2).astype(np.int32) << 16
        part *= factors.view(np.float32).reshape(*stack, blocks, 1, 1, width)
        part, rows = part.reshape(*stack, depth, width), slice(start * lanes, start * lanes + width)
        if transposed:
            out += x[..., rows] @ np.swapaxes(part, -1, -2)
        else:
            out[..., rows] = x @ part
    return out


def _for_blas(x: Array) -> Array:
    """BLAS needs unit steps along one axis of a matrix, and rows that do not overlap."""
    (rows, columns), (down, across), size = x.shape[-2:], x.strides[-2:], x.itemsize
    fits = (across == size and down >= columns * size) or (down == size and across >= rows * size)
    return x if fits else np.ascontiguousarray(x)


def unfold(x: Array, axis: int, size: int, step: int, dilation: int) -> Array:
    """A view of the windows along `axis`, with each window's elements along a new first axis."""
    windows: Array = sliding_window_view(x, (size - 1) * dilation + 1, axis)
    return np.moveaxis(
        windows[(*[slice(None)] * axis, slice(None, None, step), ..., slice(None, None, dilation))],
        -1,
        0,
    )


def fold(x: Array, axis: int, length: int, step: int, dilation: int) -> Array:
    """The windows of `unfold`, added back into place."""
    wide, count = _wide(x), x.shape[axis + 1]
    out = np.zeros_like(wide[0], shape=(*x.shape[1 : axis + 1], length, *x.shape[axis + 2 :]))
    for k, tap in enumerate(wide):
        out[(*[slice(None)] * axis, slice(k * dilation, k * dilation + count * step, step))] += tap
    return out.astype(x.dtype, copy=False)


# A convolution is a matrix product of weights and windows. In memory, its arrays have the axes
# (block of rows, channel, row in the block, other spatial axes, image), where rows are along the
# first spatial axis. With the images innermost, every copy and every loop over a channel is long,
# and the ops that follow keep that order.

_LONG_ROW = 512  # elements in a row of all the images, from which it has a product of its own


def _blocks(shape: Ints) -> tuple[int, int]:
    """How many blocks of rows there are in a convolution's output, and how many rows in each."""
    images, _, rows, *others = shape
    return (rows, 1) if images * math.prod(others) >= _LONG_ROW else (1, rows)


def _as_matrices(y: Array, groups: int) -> Array:
    """An output's matrices of channels by places, one for each block and group."""
    (images, channels, _, *others), (blocks, rows) = y.shape, _blocks(y.shape)
    y = np.moveaxis(_wide(y), 0, -1).reshape(channels, blocks, rows, *others, images)
    places = rows * math.prod(others) * images
    return _for_blas(y.swapaxes(0, 1).reshape(blocks, groups, channels // groups, places))


def _from_matrices(matrices: Array, shape: Ints) -> Array:
    (images, channels, _, *others), (blocks, rows) = shape, _blocks(shape)
    y = matrices.reshape(blocks, channels, rows, *others, images).swapaxes(0, 1)
    return np.moveaxis(y.reshape(*shape[1:], images), -1, 0)


def _padding(sides: Ints, padding: Sequence[Ints]) -> tuple[list[int], Any, Any]:
    """The sides with their padding, where the original lies in them, and what cropping leaves."""
    rows = [(n, max(a, 0), max(b, 0), a, b) for n, (a, b) in zip(sides, padding, strict=True)]
    inner = [slice(before, before + n) for n, before, *_ in rows]
    kept = [slice(before - a, before + n + b) for n, before, _, a, b in rows]
    return [before + n + after for n, before, after, *_ in rows], (..., *inner), (..., *kept)


def _zeros(shape: Ints, dtype: Any) -> Array:
    return _from_matrices(np.zeros(shape, dtype), shape)


def _columns(
    x: Array, kernel: Ints, stride: Ints, padding: Sequence[Ints], dilation: Ints, groups: int
) -> tuple[Array, list[int]]:
    """The windows as matrices of channels and taps by places, and the shape of the places.

    Where each row is a block, the first taps come before the channels. Successive rows' matrices
    then overlap in memory, so that no element is copied once for each of those taps.
    """
    x, n = _wide(x), len(kernel)
    if any(map(any, padding)):
        sides, inner, kept = _padding(x.shape[2:], padding)
        padded = _zeros([*x.shape[:2], *sides], x.dtype)
        padded[inner] = x
        x = padded[kept]
    x = np.moveaxis(x, 0, -1).reshape(groups, x.shape[1] // groups, *x.shape[2:], len(x))
    for i in reversed(range(1, n)):
        x = unfold(x, x.ndim - 1 - n + i, kernel[i], stride[i], dilation[i])
    x = x.transpose(n - 1, n + 1, n, *range(n - 1), *range(n + 2, x.ndim))
    others, depth = x.shape[n + 2 :], x.shape[2] * math.prod(kernel)
    apart = math.prod(others) >= _LONG_ROW
    x = unfold(np.ascontiguousarray(x) if apart else x, 1, kernel[0], stride[0], dilation[0])
    places = [x.shape[2], *others]
    if apart:
        x = x.swapaxes(0, 2).reshape(places[0], groups, depth, math.prod(others))
    else:
        x = np.moveaxis(x, (0, 2), (2, n + 2)).reshape(1, groups, depth, math.prod(places))
    return _for_blas(x), places


def conv(x: Array, w: Array, groups: int, **geometry: Any) -> Array:
    """The convolution of images `(N, C, ...)` with weights `(O, C / groups, ...)`."""
    columns, places = _columns(x, w.shape[2:], groups=groups, **geometry)
    weights = w.swapaxes(1, 2) if math.prod(places[1:]) >= _LONG_ROW else w
    weights = _for_blas(_wide(weights).reshape(groups, len(w) // groups, columns.shape[2]))
    out = (weights @ columns).astype(x.dtype, copy=False)
    return _from_matrices(out, [len(x), len(w), *places[:-1]])


def conv_weight(x: Array, y: Array, size: Ints, groups: int, **geometry: Any) -> Array:
    """The gradient of a convolution's weights."""
    columns, places = _columns(x, size, groups=groups, **geometry)
    out, inputs = _as_matrices(y, groups) @ columns.mT, x.shape[1] // groups
    if math.prod(places[1:]) >= _LONG_ROW:
        out = reduce_sum(out, (0,)).reshape(y.shape[1], size[0], inputs, *size[1:]).swapaxes(1, 2)
    return np.ascontiguousarray(out, x.dtype).reshape(y.shape[1], inputs, *size)


def conv_input(
    w: Array,
    y: Array,
    size: Ints,
    stride: Ints,
    padding: Sequence[Ints],
    dilation: Ints,
    groups: int,
) -> Array:
    """The gradient of a convolution's input: block by block, that of its windows, added back."""
    channels, kernel, (blocks, rows) = groups * w.shape[1], w.shape[2:], _blocks(y.shape)
    if blocks > 1 and max(stride) == 1:  # a convolution with the weights turned round is quicker
        turned = np.flip(w, tuple(range(2, w.ndim))).reshape(groups, len(w) // groups, *w.shape[1:])
        turned = turned.swapaxes(1, 2).reshape(channels, len(w) // groups, *kernel)
        padding = (((np.array(kernel) - 1) * dilation)[:, None] - padding).tolist()
        return conv(y, turned, groups, stride=stride, padding=padding, dilation=dilation)
    weights = _for_blas(_wide(w).reshape(groups, len(w) // groups, math.prod(w.shape[1:]))).mT
    sides, inner, kept = _padding(size, padding)
    padded, places = _zeros([len(y), channels, *sides], weights.dtype), [rows, *y.shape[3:]]
    taps = [
        (tap, (..., *_window(np.multiply(tap, dilation).tolist(), places, stride)[:-1]))
        for tap in np.ndindex(kernel)
    ]
    for first, block in enumerate(_as_matrices(y, groups)):
        windows = _product(weights, block).reshape(channels, *kernel, *places, len(y))
        windows, target = np.moveaxis(windows, -1, 0), padded[kept][:, :, first * stride[0] :]
        for tap, where in taps:
            target[where] += windows[:, :, *tap]
    return padded[inner].astype(y.dtype, copy=False)


def random_bits(seed: Array, count: int) -> Array:
    """The first `count` terms of the SplitMix64 sequence of each seed."""
    gamma, seeds = 0x9E3779B97F4A7C15, np.asarray(seed)[..., None]
    out = np.empty((*seed.shape, count), np.uint64)
    steps = np.arange(1, min(count, _CHUNK) + 1, dtype=np.uint64) * np.uint64(gamma)
    for start in range(0, count, _CHUNK):
        z = out[..., start : start + _CHUNK]
        np.add(steps[: z.shape[-1]], seeds + np.uint64(start * gamma % 2**64), out=z)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            z ^= z >> np.uint64(shift)
            z *= np.uint64(factor)
        z ^= z >> np.uint64(31)
    return out


def check(bad: Array, detail: Array, error: type[Exception], message: str) -> None:
    """Raise if any element is bad, with the largest such detail in the message."""
    if bad.any():
        raise error(message.replace("{}", str(np.asarray(detail)[bad].max())))

"""Rewrites of primitives into the few forms that the kernels are good at."""

from __future__ import annotations

import math
from typing import Any, cast

import slope
from slope import primitives as p
from slope.backend import Params, Primitive, Value, Values
from slope_halide._partition.access import REDUCTIONS, SHORTEST_RUN

Ints = tuple[int, ...]

_COMBINE = {p.reduce_sum: p.add, p.reduce_prod: p.mul, p.reduce_max: p.maximum}
_COMBINE[p.reduce_min] = p.minimum
_LARGE = 1 << 16  # elements; a reduction of fewer is not worth sharing between threads
_LONGEST_ROW = 1 << 14  # terms that one set of vector accumulators adds accurately
_LONGEST_COLUMN = 512  # likewise for a single accumulator
_WIDE = 256  # columns of a product, which then takes several tasks to cover a row
_FEWEST_PRODUCTS = 1 << 11  # below this, packing the operands costs more than it saves


def _shape(x: Value) -> Ints:
    return cast(Ints, x.shape)


def _divisor_near(length: int, wanted: int) -> int:
    """A divisor of `length` within a factor of 2 of `wanted`, or else `wanted`."""
    divisors = [n for n in range(wanted // 2 + 1, 2 * wanted) if length % n == 0]
    return min(divisors, key=lambda n: (n % 8 > 0, abs(n - wanted)), default=wanted)


def in_stages(primitive: Primitive, args: Values, params: Params) -> Any:
    """Reduce long or leading axes to partial results first.

    That bounds the rounding error, gives threads separate rows to work on, and lets the first
    stage run along with whatever else walks those rows.
    """
    if primitive not in REDUCTIONS:
        return None
    (x,), axes = args, params["axes"]
    shape, size = _shape(x), math.prod(_shape(x))
    length = math.prod(shape[axis] for axis in axes)
    if length <= 32 or (length <= _LONGEST_COLUMN and size < _LARGE):
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes and shape[axis] > 1]
    last = max(axis for axis in axes if shape[axis] > 1)
    first = max((axis + 1 for axis in kept if axis < last), default=0)
    result = tuple(n for axis, n in enumerate(shape) if axis not in axes)
    run, inner = math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])
    rows = p.reshaped(x, (*shape[:first], run, inner))
    if run < length:  # the reduced axes are not all adjacent
        earlier = tuple(axis for axis in axes if axis < first)
        return p.reshaped(primitive(primitive(rows, axes=(first,)), axes=earlier), result)
    if inner == 1 and run > _LONGEST_ROW:
        chunk = _divisor_near(run, _LONGEST_ROW // 4)
    elif inner > 1 and (run > _LONGEST_COLUMN or (size == run * inner and run >= 256)):
        chunk = _divisor_near(run, min(max(32, run // 256, 4096 // inner), 256, run // 4))
    else:
        return None
    count, rest = divmod(run, chunk)
    blocks = p.reshaped(p.narrow(rows, first, 0, run - rest), (*shape[:first], count, chunk, inner))
    out = primitive(primitive(blocks, axes=(first + 1,)), axes=(first,))
    if rest:
        tail = primitive(p.narrow(rows, first, run - rest, rest), axes=(first,))
        out = _COMBINE[primitive](out, tail)
    return p.reshaped(out, result)


def thin_products(primitive: Primitive, args: Values, params: Params) -> Any:
    """A product that reuses no loads, such as matrix times vector, is a sum like any other."""
    if primitive is not p.dot_general:
        return None
    (a, b), contract, batch = args, params["contract"], params["batch"]
    free = [
        [axis for axis in range(x.ndim) if axis not in contract[i] + batch[i]]
        for i, x in enumerate(args)
    ]
    rows, columns = (math.prod(_shape(x)[i] for i in free[n]) for n, x in enumerate(args))
    depth = math.prod(_shape(a)[axis] for axis in contract[0])
    if min(rows, columns, depth) > 1 and rows * columns * depth >= _FEWEST_PRODUCTS:
        split = _split_depth(a, b, contract, batch, rows * columns)
        return split if split is not None or columns < _WIDE else _rows_first(a, b, free, params)
    # Name the axes, and order them as the larger operand has them, so that it is read in order.
    names: list[dict[int, tuple[str, int]]] = [
        {axis: (kind, i) for kind in params for i, axis in enumerate(params[kind][side])}
        | {axis: (f"free{side}", axis) for axis in free[side]}
        for side in (0, 1)
    ]
    larger = int(columns >= rows)
    own = [[names[side][axis] for axis in range(x.ndim)] for side, x in enumerate(args)]
    order = [name for name in own[1 - larger] if name not in own[larger]] + own[larger]
    sizes = dict(zip(own[0] + own[1], a.shape + b.shape, strict=True))
    left, right = (
        p.broadcast(
            p.permuted(x, [own[side].index(name) for name in order if name in own[side]]),
            shape=tuple(sizes[name] for name in order),
            axes=tuple(i for i, name in enumerate(order) if name in own[side]),
        )
        for side, x in enumerate(args)
    )
    summed = tuple(i for i, name in enumerate(order) if name[0] == "contract")
    kept = [name for name in order if name[0] != "contract"]
    return p.permuted(p.reduce_sum(left * right, axes=summed), list(map(kept.index, sorted(kept))))


def _rows_first(a: Value, b: Value, free: list[list[int]], params: Params) -> Value | None:
    """If neither operand is adjacent along its depth, transpose one once rather than per task."""
    if a.ndim - 1 not in free[0] or b.ndim - 1 not in free[1]:
        return None
    (contract, other), (batch, paired) = params["contract"], params["batch"]
    moved = p.permuted(a, (*batch, *free[0], *contract))
    (stored,) = p.barrier.bind([moved], {})
    last = _span(a.ndim - len(contract), len(contract))
    return p.dot_general(stored, b, contract=(last, other), batch=(_span(0, len(batch)), paired))


def _split_depth(a: Value, b: Value, contract: Any, batch: Any, outputs: int) -> Value | None:
    """Make a deep product with a small result a batch of shallower ones, for threads to share."""
    depth = math.prod(_shape(a)[axis] for axis in contract[0])
    if batch[0] or depth < 4096 or outputs > 64 * depth:
        return None
    first = [axes[0] for axes in contract]
    length = _shape(a)[first[0]]
    parts = max(n for n in range(1, min(16, depth // 1024) + 1) if length % n == 0)
    if parts == 1:
        return None
    operands = [
        p.reshaped(x, (*x.shape[:axis], parts, length // parts, *x.shape[axis + 1 :]))
        for x, axis in zip((a, b), first, strict=True)
    ]
    moved = tuple(tuple(i + (i >= axes[0]) for i in axes) for axes in contract)
    partial = p.dot_general(*operands, contract=moved, batch=((first[0],), (first[1],)))
    return p.reduce_sum(partial, axes=(0,))


def wide_running_sums(primitive: Primitive, args: Values, params: Params) -> Any:
    """Terms are added one after another, so a long float32 running sum is kept in float64."""
    if primitive not in (p.cumsum, p.cumprod):
        return None
    (x,), length = args, _shape(args[0])[params["axis"]]
    if length == 1:
        return x
    if primitive is p.cumsum and x.dtype is slope.float32 and length > 64:
        return p.to_dtype(p.cumsum(p.to_dtype(x, slope.float64), **params), x.dtype)
    return None


def _span(start: int, count: int) -> Ints:
    return tuple(range(start, start + count))


def _windows(x: Value, kernel: Ints, geometry: Params) -> Value:
    """The windows of an input as a view, with the axes (N, G, C, *kernel, *positions)."""
    n, x = len(kernel), _grouped(p.padded(x, geometry["padding"]), 1, geometry["groups"])
    for i in reversed(range(n)):
        step, dilation = geometry["stride"][i], geometry["dilation"][i]
        x = p.unfold(x, axis=x.ndim - n + i, size=kernel[i], step=step, dilation=dilation)
    return p.permuted(x, (*_span(n, 3), *range(n), *_span(n + 3, n)))


def _flat_windows(x: Value, kernel: Ints, geometry: Params) -> Value:
    """`_windows` for unit strides, with some spare positions past the end of each row.

    All of an image's positions are then adjacent in memory, however short its rows are.
    """
    n, groups, gaps = len(kernel), geometry["groups"], geometry["dilation"]
    (before, after), *others = geometry["padding"]
    x = p.padded(x, [(before, after + 1), *others])  # only spare positions read the extra row
    images, channels, first, *rest = _shape(x)
    positions = (first - 1 - (kernel[0] - 1) * gaps[0], *rest)
    x = p.reshaped(x, (images, groups, channels // groups, first * math.prod(rest)))
    for i in reversed(range(n)):
        gap = gaps[i] * math.prod(rest[i:])
        x = p.unfold(x, axis=x.ndim - 1, size=kernel[i], step=1, dilation=gap)
    x = p.narrow(x, x.ndim - 1, 0, math.prod(positions))
    x = p.permuted(x, (*_span(n, 3), *range(n), n + 3))
    return p.reshaped(x, (*x.shape[:-1], *positions))


def _grouped(x: Value, axis: int, groups: int) -> Value:
    return p.reshaped(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _conv(x: Value, w: Value, shape: Ints, geometry: Params) -> Value:
    n, grouped = x.ndim - 2, _grouped(w, 0, geometry["groups"])
    ragged = n > 1 and set(geometry["stride"]) == {1} and shape[-1] % SHORTEST_RUN
    windows = (_flat_windows if ragged else _windows)(x, _shape(w)[2:], geometry)
    weights = p.restore(grouped, (shape[0], *grouped.shape), (0,))
    contract = _span(3, n + 1), _span(2, n + 1)
    out = p.dot_general(weights, windows, contract=contract, batch=((0, 1), (0, 1)))
    out = p.reshaped(out, (*shape[:2], *out.shape[3:]))
    return p.strided_slice(out, starts=(0,) * out.ndim, shape=shape, steps=(1,) * out.ndim)


def _conv_weight(x: Value, y: Value, shape: Ints, geometry: Params) -> Value:
    n, groups = x.ndim - 2, geometry["groups"]
    windows, outputs = _windows(x, shape[2:], geometry), _grouped(y, 1, groups)
    contract = (0, *_span(n + 3, n)), (0, *_span(3, n))
    # One group is no batch, and so the product can be split over the images.
    batch = ((1,), (1,)) if groups > 1 else ((), ())
    out = p.dot_general(windows, outputs, contract=contract, batch=batch)
    out = p.reshaped(out, (groups, math.prod(shape[1:]), shape[0] // groups))
    return p.reshaped(p.permuted(out, (0, 2, 1)), shape)


def _conv_input(w: Value, y: Value, shape: Ints, geometry: Params) -> Value | None:
    if any(step > 1 for step in geometry["stride"]):
        return None  # core's product and fold multiply no zeros
    # With unit strides, it is a convolution with the weights reversed.
    n, groups, gaps = w.ndim - 2, geometry["groups"], geometry["dilation"]
    swapped = p.permuted(_grouped(w, 0, groups), (0, 2, 1, *_span(3, n)))
    weights = p.reshaped(swapped, (shape[1], w.shape[0] // groups, *w.shape[2:]))
    (stored,) = p.barrier.bind([p.flip(weights, axes=_span(2, n))], {})
    reaches = [(size - 1) * gap for size, gap in zip(w.shape[2:], gaps, strict=True)]
    pairs = zip(reaches, geometry["padding"], strict=True)
    padding = tuple((reach - before, reach - after) for reach, (before, after) in pairs)
    return p.conv(y, stored, padding=padding, stride=(1,) * n, dilation=gaps, groups=groups)


CONVOLUTIONS = {p.conv: _conv, p.conv_weight: _conv_weight, p.conv_input: _conv_input}


def convolutions(primitive: Primitive, args: Values, params: Params) -> Any:
    """A convolution is a product with its input's windows, which are a view and never stored."""
    for kind, rule in CONVOLUTIONS.items():
        if primitive is kind:
            return rule(args[0], args[1], primitive.infer(*args, **params)[0], params)
    return None

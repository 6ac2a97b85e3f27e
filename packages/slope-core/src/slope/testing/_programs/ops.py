"""The straight-line ops that programs are made of.

Each makes its choices from the types alone, in which a size may be a symbol, and only then hands
the builder a function of tensors. So that function means the same at every size.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import slope
from slope import Tensor
from slope._base.sizes import is_static
from slope.nn import functional as F
from slope.testing._programs.builder import Builder, Node, Unsuitable
from slope.testing._programs.recipes import ALL_DTYPES
from slope.testing._programs.scientific import complex_numbers, matrices, spectrum

Op = Callable[[Builder, Node], Node]
_MOST_WORK = 400  # multiplications in a product, for each element that an array may have


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _window(b: Builder) -> Any:
    plain = [slice(1, None), slice(None, -1), slice(None, None, -1), 0, -1]
    return b.rng.choice([*plain, slice(None, None, 2), slice(1, -2, 3), slice(-9, None), slice(4)])


def view(b: Builder, x: Node) -> Node:
    order, axis, window = b.rng.sample(range(x.ndim), x.ndim), b.axis(x), _window(b)
    shift, copies = b.rng.randint(-9, 9), b.rng.randint(2, 3)
    views: list[Callable[[Tensor], Tensor]] = [
        lambda x: x.permute(order),
        lambda x: x.permute(order).flatten(-2),
        lambda x: x.reshape(x.shape[::-1]),
        lambda x: x[along(axis, window)],
        lambda x: x[along(axis, window)],
        lambda x: x.roll(shift, axis),
        lambda x: x.expand(copies, *x.shape),
        lambda x: x.repeat_interleave(copies, axis),
        lambda x: x.tril(shift),
        lambda x: x.chunk(copies, axis)[-1],
        lambda x: x.narrow(axis, 0, slope.sym_min(x.shape[axis], 5 * copies)),
        lambda x: x.narrow(
            axis, x.shape[axis] % copies, x.shape[axis] // copies * copies
        ).unflatten(axis, (-1, copies)),
    ]
    return b.move(b.rng.choice(views), x)


def moving(b: Builder, x: Node) -> Node:
    """Slices whose start is computed."""
    axis, length, step = b.axis(x), b.rng.choice([1, 3, 8, 17]), b.rng.choice([1, 1, 2])
    at = b.indices((), x.shape[axis])

    def window(x: Tensor, at: Tensor, shift: int) -> Any:
        start = (at + shift) % slope.sym_max(x.shape[axis] - length + 1, 1)
        return along(axis, slice(start, start + length, step))

    def read(x: Tensor, at: Tensor) -> Tensor:
        x = x.narrow(axis, 0, max(x.shape[axis], length))  # eager ops would cut the slice short
        return x[window(x, at, 0)] - x[window(x, at, 2)]

    def write(x: Tensor, at: Tensor) -> Tensor:
        return x.at[window(x, at, 1)].add(read(x, at))

    return b.add(b.rng.choice([read, read, write]), x, at)


def pad(b: Builder, x: Node) -> Node:
    widths = [b.rng.choice([-1, 0, 1, 1, 2, 8]) for _ in range(b.rng.choice([2, 4]))]
    mode = b.rng.choice(["constant", "constant", "reflect", "circular", "replicate"])
    return b.move(lambda x: x.pad(widths, mode), x)


def _in_dtype_of(b: Builder, x: Node, y: Node) -> Node:
    return y if y.dtype is x.dtype else b.cast(y, x.dtype)


def join(b: Builder, x: Node) -> Node:
    axis, others = b.axis(x), [b.like(x, False) for _ in range(b.rng.choice([1, 1, 2, 5]))]
    parts = [_in_dtype_of(b, x, y) for y in others]
    how = b.rng.choice([slope.cat, slope.cat, slope.stack])
    return b.move(lambda *xs: how(xs, axis), x, *parts)


def cast(b: Builder, x: Node) -> Node:
    return b.cast(x, b.rng.choice(ALL_DTYPES))


def _partner(b: Builder, x: Node) -> Node:
    return _in_dtype_of(b, x, b.like(x))


def arithmetic(b: Builder, x: Node) -> Node:
    if b.rng.random() < 0.5:
        return b.add(b.rng.choice([operator.add, operator.sub]), x, _partner(b, x))
    axis = b.axis(x)

    def with_positions(x: Tensor, y: Tensor) -> Tensor:
        return (x.movedim(axis, -1) + (slope.arange(x.shape[axis]) % 3).to(x.dtype)).movedim(
            -1, axis
        ) * y

    return b.sum(b.rng.choice([operator.mul, with_positions]), x, _partner(b, x))


def kink(b: Builder, x: Node) -> Node:
    kinks: list[Callable[[Tensor, Tensor], Tensor]] = [
        lambda x, y: x.relu() + y,
        lambda x, y: x.abs() - y.sign(),
        lambda x, y: slope.where(x > y, x, y.clamp(0, 1)),
        lambda x, y: (x == y) | (x < 1),
        *(slope.maximum, slope.minimum),
        lambda x, y: x // (y * y % 3 + 1),
        lambda x, y: x % 3,
        lambda x, y: (x ^ (x >> 1)) & (y | 6),
        # A product that was fused into the subtraction would leave its rounding error.
        lambda x, y: (x * 1.7 - y * 1.7).sign().to(x.dtype),
    ]
    return b.jump(b.rng.choice(kinks), x, _partner(b, x))


def power(b: Builder, x: Node) -> Node:
    """Long chains whose links share their operands, of constants too."""
    links, base = b.rng.randint(8, 40), b.rng.choice([2, 3])

    def squarings(x: Tensor) -> Tensor:
        constant, y = x.flatten()[0].long(), x.long()
        for _ in range(links):
            constant, y = constant * constant + 1, y ^ (y * y)
        return constant + y

    return b.jump(b.rng.choice([squarings, lambda x: base ** x.long().abs()]), b.tame(x))


def special(b: Builder, x: Node) -> Node:
    first = b.rng.choice([slope.tanh, slope.sigmoid, slope.erf, slope.atan, slope.asinh, F.gelu])
    second = b.rng.choice([slope.sin, slope.cos, slope.exp, slope.expm1])
    third = b.rng.choice([slope.log, slope.sqrt, slope.rsqrt, slope.log1p])
    functions: list[Callable[[Tensor, Tensor], Tensor]] = [
        lambda x, y: first(x) - y,
        lambda x, y: second(x / 4) + y,
        lambda x, y: third(x * x + 1) * y.tanh(),
        lambda x, y: x / (y * y + 1),
        # So many uses that they are kept as functions.
        lambda x, y: sum((second(x * (k / 64)) / 8 for k in range(1, 11)), y),
        lambda x, y: sum(((x * (k / 64) + y).sin() * y.flatten()[-1] / 32 for k in range(9)), x),
        lambda x, y: reduce(lambda z, k: (z + y / k).cos(), range(2, 11), x),
        lambda x, y: (x.sigmoid() + 1) ** y.tanh() + x.tanh() ** 5 - (y.sigmoid() + 1) ** -4,
    ]
    return b.smooth(b.rng.choice(functions), x, _partner(b, x))


def reduction(b: Builder, x: Node) -> Node:
    axes, keeps = sorted({b.axis(x) for _ in range(b.rng.randint(1, 2))}), b.rng.random() < 0.5
    which: Any = b.rng.choice([slope.amax, slope.amin, slope.any, slope.argmax])
    if b.rng.random() < 0.5:
        total = b.sum(lambda x: x.sum(axes, keepdim=keeps), x)
    else:
        total = b.jump(lambda x: which(x, axes[0] if which is slope.argmax else axes, keeps), x)
    if b.rng.random() < 0.3:  # several that go through the same terms
        total = b.sum(lambda x, t: t + (x * x).sum(axes, keeps) - x.amin(axes, keeps), x, total)
    if keeps and total.dtype is x.dtype:  # kernels that walk the same rows
        return b.add(operator.sub, x, total)
    return total


def running(b: Builder, x: Node) -> Node:
    axis = b.axis(x)
    if b.rng.random() < 0.3:
        return b.jump(lambda x: slope.where(x > 0, 1, -1).to(x.dtype).cumprod(axis), x)
    return b.sum(lambda x: x.cumsum(axis), x)


def normalisation(b: Builder, x: Node) -> Node:
    axis = b.rng.choice([b.axis(x), x.ndim - 1])
    functions: list[Callable[[Tensor], Tensor]] = [
        lambda x: x.softmax(axis),
        lambda x: x.log_softmax(axis) / 4,
        lambda x: x - x.mean(axis, keepdim=True),
        lambda x: x * (x.var(axis, correction=0, keepdim=True) + 1).rsqrt(),
        lambda x: (1 + x / (x.shape[axis] + 4)).prod(axis),
    ]
    return b.smooth(b.rng.choice(functions), x)


def ordering(b: Builder, x: Node) -> Node:
    axis, descending, part = b.axis(x), b.rng.random() < 0.5, b.rng.randrange(2)
    if b.rng.random() < 0.5:
        return b.jump(lambda x: x.sort(axis, descending=descending)[part], x)
    count = b.rng.choice([1, 5, 33])
    return b.jump(lambda x: x.topk(count, axis)[part], x)


def gathers(b: Builder, x: Node) -> Node:
    """One lookup or a chain of them, through the table or through the indices."""
    axis, links = b.axis(x), b.rng.choice([1, 1, 2, 5, 20])
    length, through_indices = x.shape[axis], b.rng.random() < 0.5
    if b.rng.random() < 0.25:
        places = b.indices(x.shape, length)
        return b.move(lambda x, at: x.gather(axis, at % x.shape[axis]), x, places)
    others = x.shape[:axis] + x.shape[axis + 1 :]
    at = b.indices((length if links > 1 else b.extent(*others),), length)

    def chain(x: Tensor, at: Tensor) -> Tensor:
        at = first = at % x.shape[axis]
        for _ in range(links - 1):
            x, at = (x, first[at]) if through_indices else (x[along(axis, at)], at)
        return x[along(axis, at)]

    return b.move(chain, x, at)


def scatter(b: Builder, x: Node) -> Node:
    axis, mode = b.axis(x), b.rng.choice(["set", "set", "add", "add", "max", "min"])
    if b.rng.random() < 0.3:
        window = along(axis, _window(b))
        return b.sum(lambda x, y: x.at[window].add(y.expand(x.shape)[window]), x, _partner(b, x))
    shape = list(x.shape)
    shape[axis] = b.extent(
        *shape[:axis], *shape[axis + 1 :], most=min(8 * b.count(shape[axis]), 300)
    )
    at, updates = b.indices((shape[axis],), x.shape[axis]), b.input(tuple(shape), x.dtype)

    def update(x: Tensor, at: Tensor, updates: Tensor) -> Any:
        return getattr(x.at[along(axis, at % x.shape[axis])], mode)(updates)

    return (b.jump if mode in ("max", "min") else b.sum)(update, x, at, updates)


def _require_work(b: Builder, *shape: Any) -> None:
    if b.count(*shape) > _MOST_WORK * b.limit:
        raise Unsuitable


def _epilogue(b: Builder, x: Node) -> Node:
    """What follows a product: a bias, an activation, a residual."""
    if b.rng.random() < 0.6 and is_static(x.shape[-1:]):
        x = b.add(operator.add, x, b.input(x.shape[-1:], x.dtype))
    choice = b.rng.random()
    if choice < 0.4 and x.exact:
        return b.jump(slope.relu, x)
    if choice < 0.55 and not b.keeps_exact:
        return b.smooth(F.gelu, x)
    return x


def product(b: Builder, x: Node) -> Node:
    if not x.ndim:
        raise Unsuitable
    *rows, depth = x.shape
    choice, columns = b.rng.random(), min(b.extent(*rows), max(b.limit // b.count(depth), 1))
    if choice < 0.25 and x.ndim > 1:  # the form of a weight's gradient, or of attention's scores
        y, side = _in_dtype_of(b, x, b.like(x, False)), b.rng.randrange(2)
        _require_work(b, *x.shape, x.shape[-1 - side])
        return _epilogue(b, b.sum(lambda x, y: x @ y.mT if side else x.mT @ y, x, y))
    _require_work(b, *x.shape, columns)
    if choice < 0.35:
        return b.sum(operator.matmul, x, b.input((depth,), x.dtype))
    stack = x.shape[:-2] if choice < 0.5 else ()
    given = slope.lasting if choice > 0.8 else slope.Tensor.contiguous
    if b.rng.random() < 0.5:
        weights = b.input((*stack, columns, depth), x.dtype)
        return _epilogue(b, b.sum(lambda x, w: x @ given(w).mT, x, weights))
    weights = b.input((*stack, depth, columns), x.dtype)
    return _epilogue(b, b.sum(lambda x, w: x @ given(w), x, weights))


def narrow_product(b: Builder, x: Node) -> Node:
    """Of operands that are widened for it, or that `autocast` narrows, or of a few long rows."""
    if not x.ndim or not x.exact:
        raise Unsuitable
    *rows, depth = x.shape
    choice, columns = b.rng.random(), min(b.extent(*rows), max(b.limit // b.count(depth), 1))
    if choice < 0.2 and is_static(x.shape) and b.count(*x.shape) >= 16 * 16:
        depth = min(b.count(*x.shape) // 256, 12) * 16
        few = b.move(lambda x: x.flatten()[: 16 * depth].reshape(16, depth), x)
        weights = b.input((min(b.limit // max(depth, 16), 300), depth), x.dtype)
        return b.sum(lambda x, w: x @ slope.lasting(w).T, few, weights)
    _require_work(b, *x.shape, columns)
    if choice < 0.4:
        weights = b.input((columns, depth), b.floating(x).dtype)
        return b.sum(slope.autocast()(F.linear), b.floating(x), weights)
    dtypes = b.rng.choices([slope.int8, slope.uint8, slope.int16], k=2)
    narrow, other = [slope.bfloat16] * 2 if choice < 0.6 else dtypes
    wide = slope.float32 if narrow.is_floating_point else slope.int32
    x, weights = b.cast(x, narrow), b.input((depth, columns), other)
    return _epilogue(b, b.sum(lambda x, w: x.to(wide) @ w.to(wide), x, weights))


def quantized(b: Builder, x: Node) -> Node:
    """A layer or a table whose weights are codes. They are made from inputs, and so are stored."""
    if not x.ndim or not is_static(x.shape[-1:]) or not x.exact or b.keeps_exact:
        raise Unsuitable
    *rows, depth = x.shape
    blocks, bits = -(-depth // 32), b.rng.choice([4, 8])
    columns = min(b.extent(*rows), max(b.limit // (blocks * 32), 1))
    panels, is_table = -(-columns // 16), b.rng.random() < 0.25
    codes = b.input((panels, blocks, bits, 16), slope.int32)
    scales = b.input((panels, blocks, 16), slope.int16)

    def layer(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
        near_one = scales * 128 + 0x3F80 - (bits + 4) * 128  # the bits of powers of two
        weight = slope.nn.QuantizedWeight(
            codes * 0x3D5A9C17, near_one, (columns, depth), slope.float32
        )
        return (F.embedding if is_table else F.linear)(x, weight)

    given = b.indices(tuple(rows), columns) if is_table else b.cast(x, slope.float32)
    return b.apply(layer, [given, codes, scales], exact=False, small=False)


def layers(b: Builder, x: Node) -> Node:
    """Enough products in a row that a gradient's residuals wait long, and are computed again."""
    for _ in range(b.rng.randint(3, 5)):
        *rows, depth = x.shape or (None,)
        if depth is None:
            raise Unsuitable
        columns = max(1, min(b.limit // b.count(*rows), b.limit // b.count(depth), 320))
        columns = b.rng.randint(-(-columns // 2), columns)
        x = b.sum(operator.matmul, x, b.input((depth, columns), x.dtype))
        x = b.jump(slope.relu, x) if x.exact else x
    return x


def attention(b: Builder, x: Node) -> Node:
    if x.ndim < 2:
        raise Unsuitable
    *rows, depth = x.shape
    width, room = b.rng.choice([4, 24, 32]), max(b.limit // b.count(*rows), 1)
    keys = min(b.rng.randint(-(-room * 3 // 4), room), b.limit // width or 1, 4200)
    queries = b.sum(operator.matmul, b.floating(x), b.input((depth, width), b.floating(x).dtype))
    k, v = (b.input((keys, width), queries.dtype) for _ in "kv")
    if b.rng.random() < 0.4:  # in blocks, if there are enough queries
        causal = partial(F.scaled_dot_product_attention, is_causal=True, scale=1 / 8)
        return b.smooth(causal, queries, k, v)
    return b.smooth(lambda q, k, v: (q @ k.T / 8).softmax(-1) @ v, queries, k, v)


def _image(b: Builder, x: Node) -> Node:
    """Some of `x` as a batch of images. Dynamic axes become the batch, or the images' sides."""
    dynamic = [axis for axis in range(x.ndim) if not is_static(x.shape[axis : axis + 1])]
    if x.ndim in (3, 4) and 1 not in dynamic and b.count(x.shape[1]) <= 100:
        return x
    if dynamic and (dynamic != [0] or b.rng.random() < 0.4):
        sides = [x.shape[axis] for axis in dynamic]
        count = min(b.rng.choice([1, 4, 8, 17]), b.count(*x.shape) // b.count(*sides))

        def with_sides(x: Tensor) -> Tensor:
            x = x.movedim(dynamic, list(range(-len(dynamic), 0)))
            return x.reshape(1, -1, *x.shape[-len(dynamic) :])[:, :count]

        return b.move(with_sides, x)
    if not x.ndim:
        raise Unsuitable
    images = b.rng.choice([1, 2, 3, 8]) if is_static(x.shape) else None
    room = b.count(*x.shape) // images if images else b.count(*x.shape[1:])
    channels = min(b.rng.choice([1, 3, 4, 8, 12, 17, 32, 48]), room or 1)
    height = max(1, round((room // channels) ** b.rng.uniform(0.3, 0.7)))
    shape = [
        channels,
        *b.rng.choice([[room // channels], *[[height, room // channels // height]] * 4]),
    ]
    size = b.count(*shape)
    return b.move(lambda x: _rows(x, images)[:, :size].reshape(images or x.shape[0], *shape), x)


def _rows(x: Tensor, count: int | None) -> Tensor:
    if count is None:
        return x.flatten(1) if x.ndim > 1 else x[:, None]
    return x.flatten()[: x.numel() // count * count].reshape(count, -1)


def convolution(b: Builder, x: Node) -> Node:
    x, rng = _image(b, x), b.rng
    channels, spatial = int(x.shape[1]), x.shape[2:]
    groups = rng.choice([1, 1, 1, channels, channels, 2 - channels % 2])
    outputs = groups * max(1, rng.choice([1, 2, 4, 9, 16, 24, 40]) // groups)
    kernel = [rng.choice([1, 2, 3, 3, 3, 5]) for _ in spatial]
    stride, dilation = ([rng.choice(n) for _ in spatial] for n in ([1, 1, 2, 3], [1, 1, 1, 2]))
    options: Any = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = [rng.choice([0, size // 2, size // 2]) for size in kernel]
    _require_work(b, *x.shape, outputs // groups, *kernel)
    if rng.random() < 0.2:
        weights = b.input((channels, outputs // groups, *kernel), x.dtype)
        return b.sum(lambda x, w: slope.conv_transpose(x, w, **options), x, weights)
    weights = b.input((outputs, channels // groups, *kernel), x.dtype)
    margins = [rng.randint(0, 2) for _ in spatial * 2] if rng.random() < 0.3 else []
    if rng.random() < 0.3:  # a residual that has its channels last
        residual = b.input((x.shape[0], *spatial, channels), x.dtype)
        x = b.add(lambda x, y: x + y.movedim(-1, 1), x, residual)

    def convolved(x: Tensor, w: Tensor) -> Tensor:
        return slope.conv(x.pad(margins), w, **options)

    y = b.sum(convolved, x, weights)
    if rng.random() < 0.3 and x.dtype.is_floating_point:  # a gradient whose every bit is checked
        side = rng.randrange(2)
        return b.sum(lambda x, w, y: slope.vjp(convolved, x, w)[1](y)[side], x, weights, y)
    y = b.add(operator.add, y, b.input((outputs, *[1] * len(spatial)), y.dtype))
    return b.jump(slope.relu, y) if y.exact and rng.random() < 0.5 else y


def pooling(b: Builder, x: Node) -> Node:
    x, size, stride = _image(b, x), b.rng.randint(2, 3), b.rng.randint(1, 2)
    if b.rng.random() < 0.3:
        return b.smooth(lambda x: slope.avg_pool(x, size, stride), x)
    return b.jump(lambda x: slope.max_pool(x, size, stride, size // 2), x)


OPS: list[Op] = [
    *(view, view, view, pad, join, cast, arithmetic, arithmetic, kink, kink, power),
    *(special, reduction, reduction, running, normalisation, normalisation, ordering),
    *(moving, gathers, gathers, scatter, scatter, product, product, product, layers, attention),
    *(convolution, convolution, convolution, pooling, narrow_product, quantized),
    *(complex_numbers, spectrum, matrices),
]

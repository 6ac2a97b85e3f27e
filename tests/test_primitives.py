"""Each primitive's value against torch, derivatives against differences, and vmap against loops."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import slope
from slope import primitives as p
from slope.extend import Primitive, apply
from slope.testing import assert_close, check_grads


class Draw:
    """A description of an operand, so that a batch of different ones can be drawn."""

    def __init__(self, *shape, low=-2.0, high=2.0, kind="f"):
        self.shape, self.low, self.high, self.kind = shape, low, high, kind

    def __call__(self, rng):
        x = rng.uniform(self.low, self.high, self.shape)
        if self.kind == "c":
            return np.asarray(x + 1j * rng.uniform(size=self.shape))
        return np.asarray({"f": x, "i": np.floor(x).astype(np.int64), "b": x > 0}[self.kind])


X, SCALAR, CUBE = Draw(2, 3), Draw(), Draw(2, 3, 4)
POSITIVE, UNIT = Draw(2, 3, low=1.1, high=3), Draw(2, 3, low=-0.9, high=0.9)
INTS, COUNTS, COMPLEX = (
    Draw(2, 3, low=-9, high=9, kind="i"),
    Draw(2, 3, low=0, high=5, kind="i"),
    Draw(3, kind="c"),
)
ROWS, COLUMNS = Draw(7, low=0, high=2, kind="i"), Draw(7, low=0, high=4, kind="i")
START = Draw(low=0, high=2, kind="i")
GEOMETRY = {"stride": (2,), "padding": ((1, 1),), "dilation": (2,), "groups": 2}
TORCH_GEOMETRY = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
IMAGE, KERNEL, FEATURES = Draw(2, 4, 8), Draw(6, 2, 3), Draw(2, 6, 3)


def row(primitive, oracle, *draws, **params):
    return pytest.param(primitive, oracle, draws, params, id=f"{primitive}{params.get('mode', '')}")


def named(names, *draws):
    return [row(getattr(p, name), getattr(torch, name), *draws) for name in names.split()]


def padded(x):
    out = torch.full((3, 7), 5.0, dtype=x.dtype)
    out[1:, 1:6:2] = x
    return out


def folded(x):
    out = torch.zeros(3, 9, dtype=x.dtype)
    for k, i in itertools.product(range(2), range(4)):
        out[:, 2 * i + 2 * k] += x[k, :, i]
    return out


def added_at(x, update, start):
    out = x.clone()
    out[:, start : start + 2] += update
    return out


def scattered(combine):
    def oracle(x, updates, rows, columns):
        out = x.clone()
        for i, j, update in zip(rows, columns, updates, strict=True):
            out[i, :, j] = combine(out[i, :, j], update)
        return out

    return oracle


MODES = {
    "set": lambda _, b: b,
    "add": torch.add,
    "mul": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
}
TABLE = [
    *named(
        "neg sign floor ceil trunc relu exp expm1 sigmoid erf sin cos atan sinh cosh tanh asinh", X
    ),
    *named("sqrt log log1p log2 log10 acosh", POSITIVE),
    *named("asin acos atanh tan", UNIT),
    *named("add sub mul maximum minimum hypot atan2 logaddexp eq ne lt le", X, X),
    *named("add mul maximum", SCALAR, X),
    *named("div remainder", X, POSITIVE),
    *named("real imag", COMPLEX),
    row(p.conj, torch.conj_physical, COMPLEX),
    row(p.absolute, torch.abs, X),
    row(p.absolute, torch.abs, COMPLEX),
    row(p.sign, torch.sgn, COMPLEX),
    row(p.make_complex, torch.complex, X, X),
    row(p.as_pairs, torch.view_as_real, COMPLEX),
    row(p.from_pairs, torch.view_as_complex, Draw(3, 2)),
    row(p.round_even, torch.round, X),
    row(p.power, torch.pow, POSITIVE, X),
    row(p.floor_div, torch.floor_divide, X, POSITIVE),
    row(p.bit_and, torch.bitwise_and, INTS, INTS),
    row(p.bit_or, torch.bitwise_or, INTS, INTS),
    row(p.bit_xor, torch.bitwise_xor, INTS, INTS),
    row(p.bit_not, torch.bitwise_not, INTS),
    row(p.shift_left, torch.bitwise_left_shift, INTS, COUNTS),
    row(p.shift_right, torch.bitwise_right_shift, INTS, COUNTS),
    row(p.select, torch.where, Draw(2, 3, kind="b"), X, SCALAR),
    row(p.cast, lambda x: x.int(), X, dtype=slope.int32),
    row(p.cast, lambda x: x, X, dtype=slope.float64),
    row(p.bitcast, lambda x: x.view(torch.int64), Draw(3, low=2.0, high=2.0), dtype=slope.int64),
    row(p.broadcast, lambda x: x[:, None].expand(2, 4, 3), X, shape=(2, 4, 3), axes=(0, 2)),
    row(p.reshape, lambda x: x.reshape(4, 6), CUBE, shape=(4, 6)),
    row(p.transpose, lambda x: x.permute(2, 0, 1), CUBE, order=(2, 0, 1)),
    row(p.flip, lambda x: x.flip(0, 2), CUBE, axes=(0, 2)),
    row(
        p.strided_slice,
        lambda x: x[1:, :, 1::2],
        CUBE,
        starts=(1, 0, 1),
        shape=(1, 3, 2),
        steps=(1, 1, 2),
    ),
    row(p.pad, padded, X, starts=(1, 1), shape=(3, 7), steps=(1, 2), fill=5),
    row(p.concatenate, lambda *xs: torch.cat(xs, 1), X, Draw(2, 1), X, axis=1),
    row(p.iota, lambda: torch.arange(5), size=5, dtype=slope.int64),
    row(p.size_of, lambda: torch.tensor(5), size=5),
    row(p.reduce_sum, lambda x: x.sum((0, 2)), CUBE, axes=(0, 2)),
    row(p.reduce_prod, lambda x: x.prod(2).prod(0), CUBE, axes=(0, 2)),
    row(p.reduce_max, lambda x: x.amax((0, 2)), CUBE, axes=(0, 2)),
    row(p.reduce_min, lambda x: x.amin(1), CUBE, axes=(1,)),
    row(p.first_max, lambda x: x.amax((0, 2)), CUBE, axes=(0, 2)),
    row(p.argmax, lambda x: x.argmax(1), CUBE, axis=1),
    row(p.argmin, lambda x: x.argmin(0), CUBE, axis=0),
    row(p.argsort, lambda x: x.topk(3).indices, CUBE, count=3, descending=True),
    row(p.cumsum, lambda x: x.cumsum(1), CUBE, axis=1),
    row(p.cumprod, lambda x: x.cumprod(2), CUBE, axis=2),
    row(p.moving_slice, lambda x, i: x[:, i : i + 2], CUBE, START, axes=(1,), sizes=(2,)),
    row(p.moving_add, added_at, CUBE, Draw(2, 2, 4), START, axes=(1,)),
    row(p.gather, lambda x, i, j: x[i, :, j], CUBE, ROWS, COLUMNS, axes=(0, 2)),
    *(
        row(p.scatter, scattered(combine), CUBE, Draw(7, 3), ROWS, COLUMNS, axes=(0, 2), mode=mode)
        for mode, combine in MODES.items()
    ),
    row(
        p.dot_general,
        lambda a, b: torch.einsum("ibkl,ljbk->bij", a, b),
        *(Draw(2, 3, 4, 5), Draw(5, 6, 3, 4)),
        contract=((2, 3), (3, 0)),
        batch=((1,), (2,)),
    ),
    row(
        p.unfold,
        lambda x: x.unfold(2, 3, 2)[..., ::2].permute(3, 0, 1, 2),
        IMAGE,
        axis=2,
        size=2,
        step=2,
        dilation=2,
    ),
    row(p.fold, folded, CUBE, axis=1, length=9, step=2, dilation=2),
    row(p.conv, lambda x, w: F.conv1d(x, w, **TORCH_GEOMETRY), IMAGE, KERNEL, **GEOMETRY),
    row(
        p.conv_input,
        lambda w, y: torch.nn.grad.conv1d_input(IMAGE.shape, w, y, **TORCH_GEOMETRY),
        *(KERNEL, FEATURES),
        size=(8,),
        **GEOMETRY,
    ),
    row(
        p.conv_weight,
        lambda x, y: torch.nn.grad.conv1d_weight(x, KERNEL.shape, y, **TORCH_GEOMETRY),
        *(IMAGE, FEATURES),
        size=(3,),
        **GEOMETRY,
    ),
    row(p.mul_add, lambda x, y, z: x * y + z, X, SCALAR, X),
    row(p.barrier, lambda *xs: list(xs), X, SCALAR),
]


def test_the_table_has_every_primitive():
    public = {item for item in vars(p).values() if isinstance(item, Primitive)}
    # Other files check these against Python loops, distributions and NumPy.
    elsewhere = {p.apply_each, p.cond, p.scan, p.while_loop, p.check, p.random_bits}
    elsewhere |= {p.packed_dot, p.quantized_linear, p.row_order}
    elsewhere |= {primitive for primitive in public if primitive.traits.library}
    assert public - {case.values[0] for case in TABLE} == elsewhere


@pytest.mark.parametrize(("primitive", "oracle", "draws", "params"), TABLE)
def test_primitive(primitive, oracle, draws, params):
    def fn(*args):
        return apply(primitive, *args, **params)

    def expected(*args):
        return slope.tree_map(lambda t: t.numpy(), oracle(*map(torch.tensor, args)))

    rng = np.random.default_rng(0)
    examples = [[draw(rng) for draw in draws] for _ in range(3)]
    assert_close(fn(*examples[0]), expected(*examples[0]))
    if any(draw.kind in "fc" for draw in draws):
        check_grads(fn, examples[0], order=2)
    for dims in itertools.product([None, 0], repeat=len(draws)):
        if 0 in dims:
            rows = [
                [(e if d == 0 else examples[0])[i] for i, d in enumerate(dims)] for e in examples
            ]
            args = [
                np.stack(xs) if d == 0 else xs[0]
                for xs, d in zip(zip(*rows, strict=True), dims, strict=True)
            ]
            looped = slope.tree_map(lambda *ys: np.stack(ys), *(expected(*each) for each in rows))
            assert_close(slope.vmap(fn, dims)(*args), looped)


def test_products_have_right_second_derivatives_at_zeros():
    x, at = np.array([0.0, 2.0, 0.0, 3.0]), slope.tensor([0, 0, 0, 1])
    for zeros in (x, x + np.array([1.0, 0, 0, 0])):
        check_grads(lambda x: (x.prod(), x.cumprod(0)), [zeros])
        check_grads(lambda base, x: base.at[at].multiply(x), [np.array([1.5, 0.0]), zeros])

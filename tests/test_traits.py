"""What primitives' traits say is true, by NumPy's account."""

import functools
import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import slope
from slope import primitives as p
from slope.backend import Primitive, Size, limits
from slope.extend import apply

PUBLIC = [x for x in vars(p).values() if isinstance(x, Primitive)]


def having(trait):
    return {primitive for primitive in PUBLIC if getattr(primitive.traits, trait)}


def windows(x, axis, span, step, dilation):
    taps = np.moveaxis(sliding_window_view(x, span, axis)[..., ::dilation], -1, 0)
    return taps.take(range(0, taps.shape[axis + 1], step), axis + 1)


X = (3, 4, 9)
VIEWS = [
    (p.broadcast, (), {"shape": (2, 3), "axes": ()}, lambda x: np.broadcast_to(x, (2, 3))),
    (
        p.broadcast,
        X,
        {"shape": (2, 3, 5, 4, 9), "axes": (1, 3, 4)},
        lambda x: np.broadcast_to(x[:, None], (2, 3, 5, 4, 9)),
    ),
    (p.reshape, X, {"shape": (6, 1, 18)}, lambda x: x.reshape(6, 1, 18)),
    (p.reshape, (1, 1), {"shape": ()}, lambda x: x.reshape(())),
    *(
        (p.transpose, X, {"order": order}, functools.partial(np.transpose, axes=order))
        for order in itertools.permutations(range(3))
    ),
    (
        p.strided_slice,
        X,
        {"starts": (1, 0, 2), "shape": (2, 2, 3), "steps": (1, 3, 2)},
        lambda x: x[1:, ::3, 2:7:2],
    ),
    (p.strided_slice, (4,), {"starts": (4,), "shape": (0,), "steps": (1,)}, lambda x: x[4:]),
    (p.flip, X, {"axes": (0, 2)}, lambda x: x[::-1, :, ::-1]),
    (p.flip, X, {"axes": (1,)}, lambda x: x[:, ::-1]),
    (
        p.unfold,
        X,
        {"axis": 2, "size": 2, "step": 2, "dilation": 3},
        lambda x: windows(x, 2, 4, 2, 3),
    ),
    (
        p.unfold,
        X,
        {"axis": 1, "size": 3, "step": 1, "dilation": 1},
        lambda x: windows(x, 1, 3, 1, 1),
    ),
]


@pytest.mark.parametrize(
    ("primitive", "shape", "params", "oracle"), VIEWS, ids=[row[0].name for row in VIEWS]
)
def test_a_views_strides_say_where_each_element_is(primitive, shape, params, oracle):
    places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    wanted = oracle(places)
    offset, steps = primitive.traits.view(shape, wanted.shape, **params)
    indices = zip(np.indices(wanted.shape), steps, strict=True)
    np.testing.assert_array_equal(offset + sum(at * step for at, step in indices), wanted)
    assert apply(primitive, slope.tensor(places), **params).tolist() == wanted.tolist()


def test_strides_may_be_symbolic():
    n = Size.symbol("n")
    assert p.flip.traits.view((2, n), (2, n), axes=(0, 1)) == (2 * n - 1, (-1 * n, -1))
    assert p.transpose.traits.view((2, n), (n, 2), order=(1, 0)) == (0, (1, n))


UFUNCS = {p.add: np.add, p.mul: np.multiply, p.maximum: np.maximum, p.minimum: np.minimum}
REDUCTIONS = [p.reduce_sum, p.reduce_prod, p.reduce_max, p.reduce_min]
RUNNING = [p.cumsum, p.cumprod]
DTYPES = list(dict.fromkeys(x for x in vars(slope).values() if isinstance(x, slope.DType)))


def test_which_primitives_have_each_trait():
    assert having("view") == {row[0] for row in VIEWS}
    assert having("identity") == set(UFUNCS)
    assert having("combiner") == {*REDUCTIONS, *RUNNING}
    assert having("running") == set(RUNNING)
    assert having("widens") == {p.dot_general, p.conv, p.conv_input, p.conv_weight}


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, x) for op in UFUNCS for x in DTYPES if x.kind in op.kinds], ids=str
)
def test_an_identity_leaves_any_number_as_it_is(op, dtype):
    numbers = [0, 1, *((2 - 3j,) if dtype.kind == "c" else limits(dtype))]
    numbers += [-np.inf, -2.5, np.inf, np.nan] if dtype.kind == "f" else []
    x = slope.tensor(numbers, dtype).numpy()
    identity = np.array(op.traits.identity(dtype), x.dtype)
    with np.errstate(invalid="ignore"):
        for result in (UFUNCS[op](x, identity), UFUNCS[op](identity, x)):
            assert repr(result.tolist()) == repr(x.tolist())


@pytest.mark.parametrize("primitive", REDUCTIONS + RUNNING, ids=str)
def test_a_combiner_gives_the_primitives_result(primitive):
    x, ufunc = (
        np.random.default_rng(0).integers(-4, 5, (3, 4, 2)),
        UFUNCS[primitive.traits.combiner],
    )
    if primitive.traits.running:
        got, wanted = apply(primitive, x, axis=1), ufunc.accumulate(x, 1)
    else:
        got, wanted = apply(primitive, x, axes=(0, 2)), ufunc.reduce(x, (0, 2))
    assert got.tolist() == wanted.tolist()


@pytest.mark.parametrize("name", ["add", "mul", "min", "max"])
def test_scatter_combines_as_its_combiners_do(name):
    x, updates, at = np.array([3, -1, 2]), np.array([-2, 5, 4]), np.array([2, 0, 2])
    got = apply(p.scatter, x, updates, at, axes=(0,), mode=name)
    UFUNCS[p.scatter.combiners[name]].at(x, at, updates)
    assert got.tolist() == x.tolist()

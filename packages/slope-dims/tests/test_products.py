"""Multiply-then-sum becomes dots, and `i + constant` becomes slices."""

import re
import tracemalloc

import numpy as np
import pytest

import slope
from slope.errors import DTypeError, ShapeError
from slope_dims import dims

rng = np.random.default_rng(0)


def program(fn, *args):
    return slope.jit(fn).lower(*args).program


def dots(fn, *args):
    equations = program(fn, *args).equations
    return [e.outputs[0].shape for e in equations if e.primitive.name == "dot_general"]


def largest(fn, *args):
    return max(np.prod(out.shape) for e in program(fn, *args).equations for out in e.outputs)


def matmul(A, B, op="sum", **options):
    i, j, k = dims()
    return getattr(A[i, k] * B[k, j], op)(k, **options).order(i, j)


@pytest.mark.parametrize("dtype", ["float32", "int64", "int32", "bool"])
def test_an_eager_matmul_never_allocates_the_cube(dtype):
    n = 128
    a = rng.integers(0, 9, (n, n)).astype(dtype)
    A = slope.tensor(a)
    tracemalloc.start()
    out = matmul(A, A)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n**3 // 2
    np.testing.assert_array_equal(out.numpy(), (a[:, :, None] * a).sum(1), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint64", "bool"])
def test_a_matmul_is_one_dot(dtype):
    A, B = np.ones((3, 4), dtype), np.ones((4, 5), dtype)
    assert dots(matmul, A, B) == [(3, 5)] and largest(matmul, A, B) <= 20


@pytest.mark.parametrize("chained", [False, True])
def test_several_factors_are_contracted_in_a_good_order(chained):
    def f(A, B, v):
        i, j, k = dims()
        product = 2.0 * (A[i, j] * B[j, k]) * v[k]
        return (product.sum(k).sum(j) if chained else product.sum((j, k))).order(i)

    A, B, v = rng.normal(size=(20, 30)), rng.normal(size=(30, 40)), rng.normal(size=40)
    assert dots(f, A, B, v) == [(30,), (20,)]
    np.testing.assert_allclose(f(*map(slope.tensor, (A, B, v))).numpy(), 2 * A @ B @ v)


def test_sums_over_positional_dims_and_means_are_dots_too():
    def f(x, y):
        i, j = dims()
        return (x[i] * y[j]).mean(-1, keepdim=True).order(i, j), (x[i] * y[0]).sum().order(i)

    x, y = rng.normal(size=(3, 2, 4)), rng.normal(size=(5, 1, 4))
    assert len(dots(f, x, y)) == 2
    means, sums = f(slope.tensor(x), slope.tensor(y))
    expected = (x[:, None] * y).mean(-1, keepdims=True)
    np.testing.assert_allclose(means.numpy(), expected, strict=True)
    np.testing.assert_allclose(sums.numpy(), (x * y[0]).sum((1, 2)), strict=True)


def test_narrow_integers_wrap_as_they_do_without_dims(mode):
    pairs = [
        (np.full((2, 3), n, dtype), np.full((3, 2), n, dtype))
        for dtype, sizes in [("int8", (11, 12)), ("uint8", (15, 16)), ("int32", (46340, 46341))]
        for n in sizes
    ]
    run = mode(lambda pairs: [matmul(*map(slope.tensor, pair)) for pair in pairs])
    for (a, b), got in zip(pairs, run(pairs), strict=True):
        expected = (a[:, :, None] * b).sum(1, dtype="int64")
        np.testing.assert_array_equal(got.numpy(), expected, strict=True)


def test_dtypes_are_those_of_the_positional_form():
    names = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "complex64"]
    for left in names:
        for right in names:
            A, B = (slope.arange(4).reshape(2, 2).to(getattr(slope, x)) for x in (left, right))
            for options in ({}, {"dtype": slope.float64}, {"dtype": slope.int32}):
                if options and "complex64" in (left, right):
                    continue
                got, expected = matmul(A, B, **options), (A[:, :, None] * B).sum(1, **options)
                assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())


def test_numbers_promote_a_product_as_usual():
    i, j = dims()
    x = slope.tensor([100, 2], dtype=slope.int8)
    assert (x[i] * x[j] * 0.5).order(i, j).tolist() == (x[:, None] * x * 0.5).tolist()
    assert (x[i] * x[j] * 3).order(i, j).tolist() == (x[:, None] * x * 3).tolist()
    assert (np.array([1, 2]) * (x[i] * x[j])).shape == (2,)
    half = slope.ones(2, dtype=slope.float16)
    assert slope.jit(lambda s: (half[i] * half[j] * s).sum(j))(0.5).dtype is slope.float16


def test_a_mean_of_halves_does_not_overflow():
    x = slope.full((2, 100), 100.0, dtype=slope.float16)
    assert matmul(x, x.T, "mean").tolist() == [[10000.0] * 2] * 2


def test_an_empty_sum_is_zero_whatever_else_is_in_the_product():
    i, k = dims()
    assert (slope.tensor([np.inf])[i] * slope.zeros(0)[k]).sum(k).order(i).tolist() == [0.0]


def test_errors_are_not_put_off():
    i = dims()
    with pytest.raises(ShapeError, match=r"\(3,\) and \(4,\)"):
        slope.ones(2, 3)[i] * slope.ones(2, 4)[i]
    with pytest.raises(DTypeError, match="mean"):
        (i * slope.arange(2)[i]).mean(i)


def test_a_long_product_keeps_few_factors():
    i, j = dims()
    x, y = slope.tensor([1.0, 1.001]), slope.tensor([1.0, -1.0])
    product = x[i]
    for _ in range(300):
        product = product * x[i] * y[j]
    for _ in range(40):  # each of these doubles the factors
        product = product * (product > 0) * (product > 0).float().sign()
    np.testing.assert_allclose(product.sum(j).order(i).numpy(), [2, 2 * 1.001**301], 1e-4)
    ones = slope.ones(2)[i] * y[j]
    for _ in range(40):
        ones = ones * ones
    assert ones.sum((i, j)).item() == 4


def test_a_product_does_not_see_later_changes_to_its_factors():
    i = dims()
    x, w = slope.ones(2), slope.ones(3)
    product = x[i] * w
    x[0], w[0] = 5.0, 7.0
    assert product.order(i).tolist() == [[1.0] * 3] * 2
    y, w = slope.ones(2)[i] + 1, slope.ones(3)
    product = y * w
    slope.jit(lambda y, w: (y + 1, w + 1), donate_argnums=(0, 1))(y, w)
    assert product.order(i).tolist() == [[2.0] * 3] * 2


def test_a_product_forced_under_a_transform_leaks_no_tracer():
    i, j = dims()
    product, ramp = slope.arange(2.0)[i] * slope.arange(3.0)[j], i + 1
    slope.jit(lambda s: (product.exp() + ramp) * s)(1.0)
    slope.scan(lambda c, _: (c + product.tanh().sum((i, j)), None), 0.0, length=2)
    assert product.order(i, j).tolist() == [[0, 0, 0], [0, 1, 2]]
    assert ramp.order(i).tolist() == [1, 2]


def attention(q, k, v):
    b, s, t, h, f = dims(sizes=[None, None, None, 4, None])
    scores = (q[b, s, (h, f)] * k[b, t, (h, f)]).sum(f) * f.size**-0.5
    return (scores.softmax(t) * v[b, t, (h, f)]).sum(t).order(b, s, (h, f))


def positional_attention(*qkv):
    q, k, v = (x.unflatten(2, (4, -1)).transpose(1, 2) for x in qkv)
    return ((q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)


def test_attention_has_the_dots_of_the_positional_form():
    qkv = [slope.randn(2, 5, 12) for _ in range(3)]
    assert dots(attention, *qkv) == dots(positional_attention, *qkv) == [(2, 4, 5, 5), (2, 4, 5, 3)]
    grads = [
        slope.grad(lambda *xs, f=f: f(*xs).square().sum(), (0, 1, 2))
        for f in (attention, positional_attention)
    ]
    assert [len(dots(grad, *qkv)) for grad in grads] == [6, 6]
    for got, expected in zip(*(grad(*qkv) for grad in grads), strict=True):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.parametrize("text", ["i + 1", "2 + i", "i - 1", "2 * i + 1", "5 - i", "1 - i", "-i"])
def test_a_ramp_is_sliced_and_not_gathered(text):
    def f(x):
        i = dims(sizes=[4])
        return x[eval(text, {"i": i}), 1].order(i)

    x = slope.arange(16.0).reshape(8, 2)
    assert f(x).tolist() == x.numpy()[eval(text, {"i": np.arange(4)}), 1].tolist()
    both = str(program(slope.value_and_grad(lambda x: f(x).square().sum()), x))
    assert "slice" in both and not re.search("gather|scatter", both)


def test_a_write_through_a_ramp_is_not_scattered():
    def f(x):
        i = dims(sizes=[3])
        return x.at[i + 1].add(x[i + 0])

    assert f(slope.arange(5.0)).tolist() == [0, 1, 3, 5, 4]
    assert not re.search("gather|scatter", str(program(f, slope.arange(5.0))))

"""Idioms, each run as it is written on both libraries: values, and gradients for its floats."""

import functools
import types

import functorch.dim
import numpy as np
import pytest
import torch

import slope
import slope_dims


def library(base, module):
    names = ("dims", "dimlists", "stack")
    return types.SimpleNamespace(t=base, **{name: getattr(module, name) for name in names})


SLOPE, TORCH = library(slope, slope_dims), library(torch, functorch.dim)
IDIOMS = {}


def idiom(*inputs):
    """An input is a shape, for random floats, or a list of integers."""
    return lambda fn: IDIOMS.setdefault(fn.__name__, (fn, inputs))[0]


@idiom((3, 4), (4, 5))
def matmul(L, A, B):
    i, j, k = L.dims(3)
    return (A[i, k] * B[k, j]).sum(k).order(i, j)


@idiom((2, 3, 4), (2, 4, 5))
def matmul_batched_by_its_caller(L, A, B):
    b = L.dims(1)
    return matmul(L, A[b], B[b]).order(b)


@idiom((2, 3), (3, 4), (4, 2))
def chain(L, A, B, C):
    i, j, k, m = L.dims(4)
    return (A[i, j] * B[j, k] * C[k, m]).sum((j, k)).order(m, i)


@idiom((2, 3, 6), (2, 4, 6), (2, 4, 6))
def attention(L, q, k, v):
    b, s, t, h, f = L.dims(sizes=[None, None, None, 2, None])
    scores = (q[b, s, [h, f]] * k[b, t, [h, f]]).sum(f) * f.size**-0.5
    scores = L.t.where(t <= s + 1, scores, -1e9)
    return (scores.softmax(t) * v[b, t, [h, f]]).sum(t).order(b, s, [h, f])


@idiom((2, 8, 2, 3))
def pixel_shuffle(L, x):
    h2, w2, c, b, h, w = L.dims(sizes=[2, 2, None, None, None, None])
    return x[b, (c, h2, w2), h, w].order(b, c, (h, h2), (w, w2))


@idiom((5, 3), [[1, 0, 4], [3, 3, 2]])
def embedding_bag(L, W, ids):
    b, s, f = L.dims(3)
    return W[ids[b, s], f].sum(s).order(b, f)


@idiom((3, 2), (7, 2))
def relative_positions(L, q, table):
    i, j, f = L.dims(sizes=[None, 4, None])
    return (q[i, f] * table[j - i + 3, f]).sum(f).order(i, j)


@idiom((5, 6))
def stencil(L, x):
    i, j = L.dims(sizes=[3, 4])
    return (x[i + 0, j + 1] + x[i + 2, j + 1] + x[i + 1, j + 2] - 3 * x[i + 1, j + 1]).order(i, j)


@idiom((7,), (3,))
def convolution(L, x, w):
    i, r = L.dims(sizes=[5, None])
    return (w[r] * x[i + r]).sum(r).order(i)


@idiom((4, 3))
def shifts(L, x):
    i = L.dims(sizes=[4])
    return (x[i - 1] + 2 * x[3 - i]).order(i)


@idiom((3, 3))
def diagonal_and_triangle(L, A):
    i, j = L.dims(2)
    return (L.t.where(A[i, j] * 0 + i <= j, A[i, j], 0) + A[i, i] * (i == j)).order(i, j)


@idiom((2, 3, 4, 5))
def mixed_index(L, x):
    i = L.dims(1)
    return x[1, None, ..., i, 1:4].order(i)


@idiom((2, 3, 4), [3, 0])
def dim_next_to_an_array(L, x, at):
    i = L.dims(1)
    return x[i, :, at].order(i)


@idiom((2, 3, 4))
def dimlist_takes_the_rest(L, x):
    rest, last = L.dimlists(1), L.dims(1)
    return x[rest, last].softmax(last).order(last, rest)


@idiom((2, 3, 4))
def order_with_positions(L, x):
    i = L.dims(1)
    return x[:, i].order(1, (i, 0))


@idiom((3, 4), [2, 2, 0])
def index_method(L, x, at):
    i, j, k, a, b = L.dims(sizes=[None, None, None, 2, None])
    return x[i, j].index(i, at[k]).index(j, [a, b]).index(a, 1).order(b, k)


@idiom((3, 4))
def index_flattens(L, x):
    i, j, k = L.dims(3)
    return x[i, j].index([j, i], k).order(k)


@idiom((3,))
def expand(L, x):
    i, j = L.dims(sizes=[None, 2])
    return x[i].expand(j).order(j, i)


@idiom((3, 4), (3, 4))
def stack(L, x, y):
    i, j, n = L.dims(3)
    return L.stack([x[i, j], y[i, j]], n, j).order(i, n, j)


@idiom((2, 8))
def split(L, x):
    i, j, a, b, c = L.dims(sizes=[None, None, 3, None, None])
    p, q, r = x[i, j].split([a, b, c], dim=j)
    return (p * q + r).order(i, a, b, c)


@idiom((3, 4, 2))
def reductions(L, x):
    i, j = L.dims(2)
    y = x[i, j]
    return (y.mean(j) + y.amax(j) + y.std(j) + y.logsumexp(j) + y.prod(j) + y.sum((j, 0))).order(i)


@idiom((3, 4))
def scans_and_sorting(L, x):
    i, j = L.dims(2)
    y = x[i, j]
    return (y.cumsum(j) + y.cumprod(i) + y.sort(j)[0] + y.argmax(i)).order(i, j)


@idiom((2, 3, 4), (5, 4), (5,))
def layers_are_batched(L, x, w, bias):
    b, s = L.dims(2)
    F = L.t.nn.functional
    return F.relu(F.linear(x[b, s], w, bias)).order(s, b)


@idiom((2, 2, 5), (3, 4, 2, 3))
def ensemble_of_convolutions(L, x, w):
    e = L.dims(1)
    return L.t.nn.functional.conv1d(x, w[e]).order(e)


@idiom((3, 2), (4, 2))
def distances(L, x, y):
    i, j = L.dims(2)
    return ((x[i] - y[j]) ** 2).sum(-1).sqrt().order(i, j)


@idiom((3, 4), (4, 3))
def assignment(L, x, y):
    i, j = L.dims(2)
    out = L.t.zeros(3, 4, dtype=x.dtype)
    out[i, j] = x[i, j] * y[j, i] + 1
    return out


def arrays(name):
    rng = np.random.default_rng(0)
    return [rng.normal(size=x) if isinstance(x, tuple) else np.array(x) for x in IDIOMS[name][1]]


@functools.cache
def expected(name):
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays(name)]
    out = IDIOMS[name][0](TORCH, *inputs)
    grads = torch.autograd.grad(out.sin().sum(), [x for x in inputs if x.requires_grad])
    return [x.detach().numpy() for x in (out, *grads)]


def computed(name, inputs):
    def loss(*inputs):
        out = IDIOMS[name][0](SLOPE, *map(slope.tensor, inputs))
        return out.sin().sum(), out

    floats = tuple(n for n, x in enumerate(IDIOMS[name][1]) if isinstance(x, tuple))
    grads, out = slope.grad(loss, floats, has_aux=True)(*inputs)
    return [out, *grads]


@pytest.mark.parametrize("part", range(3))
@pytest.mark.filterwarnings("ignore:tensor. the gradient flows")
def test_idioms(mode, part):
    inputs = {name: arrays(name) for name in list(IDIOMS)[part::3]}
    results = mode(lambda given: {name: computed(name, x) for name, x in given.items()})(inputs)
    for name, outs in results.items():
        for got, wanted in zip(outs, expected(name), strict=True):
            np.testing.assert_allclose(got.numpy(), wanted, 1e-9, 1e-10, err_msg=name, strict=True)

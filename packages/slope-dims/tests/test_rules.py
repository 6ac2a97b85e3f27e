"""The three rules, the ops that arrange dims, and what goes wrong."""

import copy
import pickle

import numpy as np
import pytest

import slope
import slope_dims
from slope import nn
from slope.errors import MutationError, ShapeError, TracedValueError
from slope.extend import overridable
from slope_dims import (
    Dim,
    DimensionBindError,
    DimensionMismatchError,
    cat,
    dimlists,
    dims,
    order,
    split,
    stack,
)
from slope_dims._dispatch import _ELEMENTWISE

F = nn.functional
rng = np.random.default_rng(0)
a = rng.normal(size=(2, 3, 4))
A, M = slope.tensor(a), slope.tensor(a[0])


def same(got, expected):
    expected = expected.numpy() if isinstance(expected, slope.Tensor) else expected
    np.testing.assert_allclose(got.numpy(), expected, atol=1e-12, strict=True)


def check_batched(fn, x, y):
    """`fn` of `x` and `y`, each with a dim of its own for its first axis, against a loop."""
    i, j = dims()
    got = fn(x[i], y[j])
    for p in range(i.size):
        for q in range(j.size):
            expected = fn(x[p], y[q])
            pairs = zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
            for whole, point in pairs:
                same(whole.index(whole.dims, [{i: p, j: q}[d] for d in whole.dims]), point)


@pytest.mark.parametrize("name", _ELEMENTWISE.split())
def test_each_op_that_is_taken_to_broadcast_does(name):
    op, x, y = getattr(slope, name), A[:, :2, None].abs() / 4, M.abs()
    if name.startswith("bitwise"):
        x, y = (x * 20).long(), (y * 3).long()
    special = {
        "cast": lambda x, y: op(x, slope.int8),
        "clamp": lambda x, y: op(x, y) + op(x, max=y),
        "imag": lambda x, y: op(x * 1j),
        "masked_fill": lambda x, y: op(x, y > 0.5, 7.0),
        "where": lambda x, y: op(x > 0.2, x, y),
    }
    required = op.__wrapped__.__code__.co_argcount - len(op.__wrapped__.__defaults__ or ())
    check_batched(special.get(name, lambda x, y: op(*(x, y, x + 1)[:required])), x, y)


@overridable
def added_later(input, other, dim=-1):
    """An op that this package has never heard of."""
    assert type(input) is type(other) is slope.Tensor
    return (input * other).cumsum(dim)


COMPOSITES = [
    lambda x, y: x @ y,
    lambda x, y: slope.einsum("ab,b->ba", x, y),
    lambda x, y: slope.cat([x, y[None]]).T.reshape(2, -1),
    lambda x, y: slope.stack([x[0], y], 1).roll(1, 0).tril(),
    lambda x, y: (x + y).topk(2),
    lambda x, y: F.glu(x + y).argmax() + (x - y).sum(()) + x.var(True) + (x * y).roll(1),
    lambda x, y: (x + y).split(3, 1),
    lambda x, y: (x + y).sum() + (x * y).var(0, keepdim=True) + x.max(y),
    lambda x, y: x.gather(1, y.argsort().expand(3, -1)),
    lambda x, y: x[:, y.argmax()] + x[y.argmin() % 3, :3],
    lambda x, y: (x + 0 * y).at[x > y].set(0.0),
    lambda x, y: slope.zeros_like(x) + slope.full((2, 1, 1), y[0]) + x.to(y),
    lambda x, y: x + [1, 2, 3, 4] * y + np.ones((2, 1, 1)) * y,
    lambda x, y: F.pad(x, (1, 2)).narrow(1, 1, 4) * y,
    lambda x, y: F.cross_entropy(x, y[:3].argsort()),
    lambda x, y: F.scaled_dot_product_attention(x, x * y, x, is_causal=True),
    lambda x, y: F.max_pool1d(F.conv1d(x, y[:3].reshape(1, 3, 1)), 2),
    lambda x, y: added_later(x, other=y),
]


@pytest.mark.parametrize("fn", COMPOSITES)
def test_ops_are_batched_over_the_union_of_the_dims(fn):
    check_batched(fn, A, M)


KEEPS_THE_DIM = [
    lambda x, d: x.softmax(dim=d),
    lambda x, d: F.log_softmax(x, d, slope.float64),
    lambda x, d: x.cumsum(d, dtype=slope.float64),
    lambda x, d: x.sort(d, descending=True).values,
    lambda x, d: x.argsort(d),
    lambda x, d: x.flip(d, -1),
    lambda x, d: x.flip(dims=[d]),
    lambda x, d: x.roll(1, d),
    lambda x, d: x.squeeze(d),
    lambda x, d: F.normalize(x, 1, d),
    lambda x, d: x.gather(d, x.argsort(d)),
    lambda x, d: x.scatter(d, x.argsort(d), x * 2),
    lambda x, d: x.scatter_add(d, slope.zeros(2, 4).long(), M[:2]),
    lambda x, d: added_later(x, M[0], d),
]
LOSES_THE_DIM = [
    lambda x, d: x.sum((d, -1)),
    lambda x, d: x.var(d, correction=0),
    lambda x, d: x.norm(1, d),
    lambda x, d: x.argmin(d),
    lambda x, d: (x > 0).any(dim=[d]),
    lambda x, d: x.unbind(d)[1],
    lambda x, d: x.topk(3, d).indices,
    lambda x, d: x.narrow(d, 1, 2),
    lambda x, d: x.chunk(2, d)[0],
    lambda x, d: x.split(2, d)[1],
    lambda x, d: slope.cat([x, x], d),
    lambda x, d: x.index_select(d, slope.tensor([2, 2, 0])),
    lambda x, d: x.take(slope.tensor([[1], [0]]), d),
    lambda x, d: x.repeat_interleave(2, d),
    lambda x, d: x.transpose(d, -1),
    lambda x, d: x.permute(-1, d),
    lambda x, d: x.movedim(d, -1),
    lambda x, d: x.flatten(d),
    lambda x, d: x.unflatten(d, (1, 3)),
    lambda x, d: x.diagonal(0, d, -1),
    lambda x, d: slope.tensordot(x, M, ([d], [0])),
]


@pytest.mark.parametrize("fn", KEEPS_THE_DIM + LOSES_THE_DIM)
def test_a_dim_goes_where_an_int_does(fn):
    b, d = dims()
    out = fn(A.transpose(0, 1)[d, b], d)
    assert set(out.dims) == ({b, d} if fn in KEEPS_THE_DIM else {b})
    same(out.order(b, d) if d in out.dims else out.order(b), slope.stack([fn(x, 0) for x in A]))


@pytest.mark.parametrize("fn", KEEPS_THE_DIM + LOSES_THE_DIM)
@pytest.mark.parametrize("dim", [0, -2])
def test_an_int_counts_positional_dims_only(fn, dim):
    b = dims()
    same(fn(A[b], dim).order(b), slope.stack([fn(x, dim) for x in A]))


def test_a_slice_may_begin_at_a_dim():
    i, j = dims(sizes=[2, None])
    rows = slope.arange(12).reshape(3, 4)
    assert rows[i : i + 2, j].order(i, j).tolist() == [
        [[0, 4], [1, 5], [2, 6], [3, 7]],
        [[4, 8], [5, 9], [6, 10], [7, 11]],
    ]


def test_a_dim_as_a_value():
    i, j = dims(sizes=[2, 3])
    assert (i.dims, i.shape, i.ndim, i.dtype, j.order(j).tolist()) == (
        (i,), (), 0, slope.int64, [0, 1, 2],
    )  # fmt: skip
    assert (i * j + 0.5).order(i, j).tolist() == [[0.5] * 3, [0.5, 1.5, 2.5]]
    assert (i != j).order(i, j).tolist() == [[False, True, True], [True, False, True]]
    assert (j == j).order(j).tolist() == [True] * 3
    assert (0 * j + 2**62 * j).order(j).tolist() == [0, 2**62, -(2**63)]
    assert j.sum(j).item() == 3
    assert F.one_hot(j, 3).order(j).tolist() == np.eye(3).tolist()


def test_each_element_draws_its_own_random_numbers(mode):
    def draw():
        i, j = dims(sizes=[20, 30])
        noise = slope.rand_like(slope.zeros(()).expand(i, j)), slope.rand(j, 2, i)
        return [x.order(i, j) for x in noise]

    eager = draw()
    slope.manual_seed(0)
    for got, expected, shape in zip(mode(draw)(), eager, [(20, 30), (20, 30, 2)], strict=True):
        assert got.shape == shape and len(np.unique(got.numpy())) > 0.99 * got.numel()
        same(got, expected)


def test_what_a_dim_tensor_says_about_itself():
    i, j = dims()
    x = slope.tensor([[[1, 2]]])[i, j]
    assert (x.dims, x.shape, x.ndim, len(x), x.size(j), x.size(0)) == ((i, j), (2,), 1, 2, 1, 2)
    assert (x.dtype, x.device, x.numel()) == (slope.int64, "cpu", 2)
    assert repr(x) == "tensor([[[1, 2]]], dtype=int64)\nwith dims=(i=1, j=1) shape=(2,)"
    assert [row.order(i, j).item() for row in x] == [1, 2]
    assert slope.allclose(x, x * 1) and not slope.allclose(x, x + i + 1)
    assert copy.deepcopy(x).dims == (i, j)
    y, k = pickle.loads(pickle.dumps((x * x, j)))
    assert y.dims[1] is k and y.order(*y.dims).tolist() == [[[1, 4]]]


def test_dimlists_as_indices():
    rest, pair = dimlists(sizes=[None, [2, None]])
    x = A[rest, (pair,)]
    assert [d.size for d in x.dims] == [2, 3, 2, 2]
    same(x.order(pair, (rest,)), a.reshape(6, 2, 2).transpose(1, 2, 0))
    same(x.sum(rest).order([pair]), a.sum((0, 1)))
    same(A[rest].order(rest[::-1]), a.transpose(1, 0, 2).reshape(6, 4))
    nothing = dimlists()
    same(M[0, nothing, 1], a[0, 0, 1])
    assert len(nothing) == 0


def test_a_pack_may_use_a_size_that_the_same_index_binds():
    i, j = dims()
    same(
        slope.arange(12.0).reshape(6, 2)[(i, j), j].order(i, j).double(),
        np.arange(3.0)[:, None] * 4 + [0, 3],
    )


def test_index_and_order_take_plain_tensors_too():
    i, j = dims()
    same(order(A, 2, (0, 1)), a.reshape(6, 4).T)
    same(slope_dims.index(A, [2, 0], [i, 1]).order(i), a[1].T)
    same(A[j].index((j, 1), 5), a[1, :, 1])
    same(A[j].index([1, j], [slice(1, 3), 0]), a[0, :, 1:3])


def test_expand_stack_split_and_cat():
    i, n, p, q, r, whole = dims(sizes=[None, None, 1, None, None, None])
    same(M[0].expand(p, 2, -1).order(p), a[0, [[0, 0]]])
    same(slope.stack([M[i], M[0]], n).order(n, i), np.stack([a[0], a[0, [0, 0, 0]]]))
    assert stack([A[n], A[n]], Dim("s"), n).dims[1] is n
    pieces = split(M[i], [p, q, r])
    assert [x.dims for x in pieces] == [(i, p), (i, q), (i, r)] and (q.size, r.size) == (2, 1)
    same(cat(pieces, [p, q, r], whole).order(i, whole), a[0])
    same(M.split([p, q], 0)[1].order(q), a[0, 1:])


def test_assignment():
    i, j, b = dims()
    out = slope.zeros(4, 3, dtype=slope.float64)
    out[j, i] = M[i, j]
    same(out, a[0].T)
    out[j, 0] = j
    assert out[:, 0].tolist() == [0, 1, 2, 3]
    x = M[i] * 1
    before = x + 0
    x[1:3] = i
    x[x < 0] = 0.0
    expected = a[0].clip(min=0)
    expected[:, 1:3] = np.arange(3)[:, None]
    same(x.order(i), expected)
    same(before.order(i), a[0])
    same(M.at[i, i + 0].set(9.0)[:, :3].diagonal(), np.full(3, 9.0))
    same(M.at[i, M[0] > 0].multiply(i), a[0] * np.where(a[0, 0] > 0, np.arange(3)[:, None], 1))
    bins = slope.tensor([2, 0, 2, 2])[b]
    assert slope.zeros(3).at[bins].add(1).tolist() == [1, 0, 3]
    assert slope.zeros(3).at[bins].set(b).tolist() == [1, 0, 3]  # the last write wins
    assert slope.zeros(3).expand(b).at[bins].set(1).order(b).argmax(1).tolist() == [2, 0, 2, 2]


def test_assignment_changes_no_other_tensor():
    i = dims()
    source = slope.zeros(2, 2)
    x = source[i].clone()
    plain = x.order(i)
    plain[0, 0], source[1, 1] = 1.0, 2.0
    x[1] = 3.0
    assert x.order(i).tolist() == [[0, 3], [0, 3]] and plain.tolist() == [[1, 0], [0, 0]]
    with pytest.raises(MutationError, match="result of indexing"):
        source[i][0] = 1.0


def test_masks_and_empty_dims():
    i, e = dims()
    same(M[i, M[0] > 0].order(i), a[0][:, a[0, 0] > 0])
    assert F.linear(M[:0][e], M).order(e).shape == (0, 3)
    assert M[e + 1].order(e).shape == (0, 4)


BAD = {
    "A[i, i]": (DimensionBindError, "i has size 2.*size 3"),
    "A[three]": (DimensionBindError, "three has size 3.*size 2"),
    "A[:, :, (i, j)]": (DimensionBindError, "size 4.*i and j are unknown"),
    "A[i, :, (three, j)]": (DimensionBindError, r"size 4 evenly into \(three=3, j\)"),
    "A[..., i, ...]": (DimensionBindError, "more than one"),
    "A[rest, ...]": (DimensionBindError, "more than one"),
    "A[rest, three]": (DimensionBindError, "three has size 3.*size 4"),
    "M[i, j, three]": (IndexError, r"too long.*\(3, 4\)"),
    "M[three, 4]": (IndexError, r"4 is out of range for dim 0 of shape \(4,\)"),
    "M[three + 1]": (IndexError, "three=3.*from 1 to 3.*size of 3"),
    "M[three * three]": (IndexError, "4 is out of range"),
    "M[three * 0.5]": (IndexError, "float32"),
    "M[:three]": (TracedValueError, "static length"),
    "M[three : three + 2]": (IndexError, "do not fit in a size of 3"),
    "M[three][M[three] > 0]": (TracedValueError, "three=3"),
    "i + 1": (DimensionBindError, "i is unbound"),
    "slope.zeros(i)": (DimensionBindError, "i is unbound"),
    "M[three].order(j)": (DimensionMismatchError, r"order.*no dim j.*\(three=3,\)"),
    "M[three].order(three, three)": (DimensionBindError, "twice"),
    "M[three].order(1)": (IndexError, "1 positional"),
    "M[three].sum(j)": (DimensionMismatchError, "sum.*no dim j"),
    "M.sum(three)": (DimensionMismatchError, "no dim three=3"),
    "(M[three] * M).sum(j)": (DimensionMismatchError, "sum.*no dim j"),
    "M[three].sort(j)": (DimensionMismatchError, "sort.*no dim j"),
    "M[three].sum((three, three))": (DimensionBindError, "twice"),
    "M[three].sum((three, -2))": (IndexError, "1 positional"),
    "M[three].sum(three, keepdim=True)": (DimensionBindError, "keepdim.*three=3"),
    "(M[three] * M).mean(three, True)": (DimensionBindError, "keepdim.*three=3"),
    "M[three].expand(three)": (DimensionMismatchError, "three=3"),
    "M[three] + M[:, 0]": (ShapeError, r"\(4,\) and \(3,\)"),
    "M[three].index([three, 0], [1])": (DimensionBindError, "as many"),
    "stack([M, M], three)": (DimensionBindError, "three has size 3.*size 2"),
    "stack([M[three]] * 3, three)": (DimensionMismatchError, "already"),
    "M.split([three, three], 1)": (DimensionBindError, "three=3.*size 4"),
    "M.split([three, 1], 1)": (TypeError, "list of Dims"),
    "M.at[0].set(three)": (DimensionMismatchError, "three=3"),
    "M[0].at[M[three] > 0].set(0)": (DimensionMismatchError, "three=3"),
    "M.at[three, 0].set(M[0])": (ShapeError, "0 positional"),
    "M[three].numpy()": (DimensionMismatchError, r"three=3.*\.order"),
    "np.asarray(M[three])": (DimensionMismatchError, r"three=3.*\.order"),
    "bool(three > 1)": (DimensionMismatchError, "three=3"),
}


@pytest.mark.parametrize("text", BAD)
def test_errors_name_the_dims_and_bind_nothing(text):
    i, j, three = dims(sizes=[None, None, 3])
    rest = dimlists()
    with pytest.raises(BAD[text][0], match=BAD[text][1]):
        eval(text, {**globals(), "i": i, "j": j, "three": three, "rest": rest})
    assert not (i.is_bound or j.is_bound or rest.is_bound)

"""Dim tensors as the arguments, results and closures of transforms, and as parameters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slope
from slope import nn, optim
from slope.errors import MutationError, ShapeError
from slope_dims import Dim, DimensionMismatchError, DimTensor, dimlists, dims

a = np.arange(24.0).reshape(2, 3, 4) / 10
A, M = slope.tensor(a), slope.tensor(a[0])


def same(got, expected):
    np.testing.assert_allclose(got.numpy(), expected, atol=1e-12, strict=True)


def counted(fn, **options):
    """`jit(fn)`, and a list that grows with each trace that finishes."""
    traces = []

    def traced(*args):
        out = fn(*args)
        traces.append(None)
        return out

    return slope.jit(traced, **options), traces


def test_dims_go_through_every_transform_at_once(mode):
    i, j = dims()
    outer = A[i, j]

    def step(x, w):
        def loss(w):
            total, rows = slope.scan(lambda c, row: (c + row * w, c), 0.0, x)
            return (total + slope.vmap(lambda r, y: r * 0 + y)(rows, outer).sum()).sum((i, j))

        return slope.grad(loss)(w)

    grad = mode(step)(A[i, j], slope.tensor(a[:, :, 0].T)[j, i])
    assert grad.dims == (j, i)
    same(grad.order(i, j), a.sum(2))


def test_fresh_dims_of_the_same_sizes_do_not_recompile():
    f, traces = counted(lambda x, y, k: (x * y).sum(k))
    for _ in range(3):
        i, j, k = dims()
        same(f(M[i, k], M[j, k], k).order(i, j), a[0] @ a[0].T)
    assert len(traces) == 1
    same(f(M[i, k], M[i, k], k).order(i), (a[0] ** 2).sum(1))  # the same sizes in other roles
    p, q, r = dims()
    same(f(M[:2][p, r], M[q, r], r).order(p, q), a[0, :2] @ a[0].T)
    assert len(traces) == 3


def test_dims_read_from_an_argument_do_not_recompile():
    f, traces = counted(lambda x, rest: (x.sum(x.dims[0]), x.mean(rest)))
    for _ in range(2):
        i, rest = dims(1), dimlists(1)
        sums, means = f(A[i, rest], rest)
        same(sums.order(rest), a.sum(0))
        same(means.order(i), a.mean((1, 2)))
    assert len(traces) == 1


@pytest.mark.parametrize("shared_first", [False, True])
def test_a_dim_that_is_closed_over_is_told_from_a_fresh_one(shared_first):
    i, v = dims(1), slope.tensor(a[0, 0])
    w = v[i]
    inner, traces = counted(lambda x: x * w)
    outer = slope.jit(lambda x: inner(x))
    for f in (inner, outer):
        for shared in [shared_first, not shared_first] * 2:
            d = i if shared else Dim("i")
            out = f(v[d])
            assert set(out.dims) == {d, i}
            if shared:
                same(out.order(i), a[0, 0] ** 2)
            else:
                same(out.order(d, i), np.outer(a[0, 0], a[0, 0]))
    assert len(traces) == 2


def test_one_dim_may_be_closed_over_while_another_is_fresh():
    feature = dims()

    def guarded(x):
        try:
            return x.sum(feature)
        except Exception:
            return x

    f, traces = counted(guarded)
    for _ in range(3):
        batch = dims()
        same(f(M[batch, feature]).order(batch), a[0].sum(1))
    assert len(traces) == 1
    with pytest.raises(DimensionMismatchError, match="no dim feature"):
        slope.jit(lambda x: x.sum(feature))(M[batch, Dim("other")])


def test_a_closed_over_tensor_meets_a_dim_that_is_passed():
    i = dims()
    x = M[i]
    assert slope.jit(lambda d: x.size(d))(i) == 3
    same(slope.jit(lambda d: x.flip(d))(i).order(i), a[0, ::-1])


def test_jit_binds_the_dims_that_it_is_given_and_makes_new_ones_each_call():
    f, traces = counted(lambda x, d: x[d, dims(1)])
    first, second = dims()
    x, y = f(M, first), f(M, second)
    assert (first.size, second.size, len(traces)) == (3, 3, 1)
    assert x.dims[0] is first and y.dims[0] is second and x.dims[1] is not y.dims[1]
    rest = dimlists()
    same(slope.jit(lambda x, rest: x[rest] * 2)(M, rest).order(rest), a[0] * 2)


def test_a_jitted_function_may_call_itself_with_its_dims_swapped():
    @slope.jit
    def f(x, n):
        first, second = x.dims
        return f((x + first).order(second, first)[second, first], n - 1) if n else x

    i, j = dims()
    same(f(M[i, j], 3).order(i, j), a[0] + 2 * np.arange(3)[:, None] + np.arange(4))


def test_threads_share_a_jitted_function():
    f = slope.jit(lambda x, k: (x * x).sum(k), backend="numpy")

    def run(_):
        i, k = dims()
        return f(M[i, k], k).order(i)

    with ThreadPoolExecutor(4) as pool:
        for out in pool.map(run, range(100)):
            same(out, (a[0] ** 2).sum(1))


def test_a_dim_can_be_static():
    i, j = dims()
    f = slope.jit(lambda x, d: x.sum(d), static_argnames="d")
    same(f(M[i, j], i).order(j), a[0].sum(0))
    same(f(M[i, j], j).order(i), a[0].sum(1))


def test_dynamic_sizes():
    def f(x):
        b, h, w = dims(sizes=[None, 2, None])
        y = x[b, (h, w)]
        return (y * y).mean(b).order(w, h), y.softmax(b) + x[b + 0, 0]

    g = slope.jit(f, dynamic_dims={"x": {0: "n"}})
    for rows in (3, 2):
        (got, y), (expected, z) = g(M[:rows]), f(M[:rows])
        same(got, expected.numpy())
        assert [d.size for d in y.dims] == [rows, 2, 2]
        same(y.order(*y.dims), z.order(*z.dims).numpy())
    i = dims()
    g = slope.jit(lambda x: x.sum(0), dynamic_dims={"x": {0: "n"}})
    same(g(A[i]).order(i), a.sum(1))
    assert g.lower(A[i]).program.inputs[0].shape[0] == 2


def test_gradients_carry_the_dims_of_their_arguments():
    i, j = dims()
    dx, dw = slope.grad(lambda x, w: (x * w).sum((i, j)).sum(), (0, 1))(A[i, j], M[j])
    assert (dx.dims, dw.dims) == ((i, j), (j,))
    same(dx.order(i, j), np.broadcast_to(a[0], a.shape))
    same(dw.order(j), a.sum(0))


def test_tangents_may_have_their_dims_in_any_order_or_lack_some():
    i, j, k = dims()
    x, turned = M[i, j], M.T[j, i]
    same(slope.jvp(slope.square, (x,), (turned,))[1].order(i, j), 2 * a[0] ** 2)
    pullback = slope.vjp(slope.square, x)[1]
    same(pullback(M[0][j])[0].order(i, j), 2 * a[0] * a[0, 0])
    with pytest.raises(DimensionMismatchError, match=r"has the dims \(k=2"):
        pullback(A[k, i, j])


def test_a_loss_with_dims_is_refused():
    b = dims()
    with pytest.raises(DimensionMismatchError, match=r"loss must be a scalar.*b=3.*\.sum"):
        slope.grad(lambda w: (M[b] * w).sum())(M[0])


def test_jacobians():
    b = dims()
    for jacobian in (slope.jacfwd, slope.jacrev):
        out = jacobian(lambda w: (M[b] * w)[:2])(M[0])
        same(out.order(b), a[0][:, None] * np.eye(2, 4))
        with pytest.raises(DimensionMismatchError, match="b=3"):
            jacobian(slope.sin)(M[b])


def test_vmap_counts_positional_dims_only():
    i = dims()
    same(slope.vmap(lambda x: x.sum())(A[i]).order(i), a.sum(2))
    same(slope.vmap(lambda x: x, -1, 0)(A[i]).order(i), a.transpose(0, 2, 1))
    same(slope.vmap(lambda x: x[i], 1, 1)(A).order(i), a.transpose(0, 2, 1))
    same(slope.vmap(lambda x, y: x + y, (0, None))(M, A[i, 0]).order(i), a[0] + a[:, :1])
    with pytest.raises(ShapeError, match="0 dim"):
        slope.vmap(slope.sin)(A[i, 0, 0])


def test_scan_runs_over_the_first_positional_dim():
    i, j = dims()
    total, sums = slope.scan(lambda c, x: (x + c, x + c), M[0] * 0, A[i])
    same(total.order(i), a.sum(1))
    same(sums.order(i), a.cumsum(1))
    turned, _ = slope.scan(lambda c, _: (A[:, :, 0].T[j, i] + c, None), A[i, j, 1], length=2)
    same(turned.order(i, j), a[..., 1] + 2 * a[..., 0])
    with pytest.raises(ShapeError, match="no positional dim"):
        slope.scan(lambda c, x: (c, x), 0.0, A[i, j, 0])


def test_switch_fori_loop_and_associative_scan_gain_dims():
    def compose(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    i = dims()
    same(slope.switch(2, [lambda: M[0], lambda: M[i], lambda: M[1]]).order(i), a[0, [1, 1, 1]])
    same(slope.fori_loop(0, 3, lambda k, c: c + k * M[i], M[0]).order(i), a[0, 0] + 3 * a[0])
    expected = np.tile(a[1, 0], (3, 1))
    for t in range(1, 4):
        expected[:, t] += a[0, :, t] * expected[:, t - 1]
    same(slope.associative_scan(compose, (M[i], A[1, 0]))[1].order(i), expected)


def test_branches_and_loops_gain_the_dims_that_they_need():
    i = dims()
    for flag in (True, False):
        out = slope.cond(flag, lambda: M[0], lambda: M[i])
        same(out.order(i), a[0, [0, 0, 0]] if flag else a[0])
    _, total = slope.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + M[i]), (0, M[0]))
    same(total.order(i), a[0, 0] + 3 * a[0])


def test_checkpoint_and_custom_rules():
    i = dims()
    clipped = slope.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, ct: (ct.clamp(max=1.0),))
    f = slope.checkpoint(lambda x: clipped(x) * x.detach())
    same(slope.jit(slope.grad(lambda x: f(x).sum(i).sum()))(M[i]).order(i), a[0].clip(max=1))


def test_assigning_into_an_argument_or_a_closure_raises():
    i = dims()
    x, product = M[i] + 0, M[i] * M[i]

    def assign(x):
        x[0] = 1.0

    for attempt in (assign, lambda _: assign(x), lambda _: assign(product)):
        with pytest.raises(MutationError):
            slope.jit(attempt)(x)


class Scale(nn.Module):
    def __init__(self):
        self.feature = Dim("feature")
        self.weight = slope.ones(4, dtype=slope.float64)[self.feature]

    def forward(self, x):
        return (x[self.feature] * self.weight).sum(self.feature)


def test_parameters_with_dims_are_trained():
    traces = []

    @slope.jit
    def step(model, opt):
        traces.append(None)
        batch = dims()
        return opt(model, slope.grad(lambda m: m(M[batch]).mean(batch))(model))

    for _ in range(2):
        model = Scale()
        feature, opt = model.feature, optim.SGD(model, lr=0.5)
        for _ in range(2):
            model, opt = step(model, opt)
        assert model.feature is feature
        same(model.weight.order(feature), 1 - a[0].mean(0))
    assert len(traces) == 1
    assert [(name, p.dims) for name, p in model.named_parameters()] == [("weight", (feature,))]


def test_per_example_gradients_of_a_module():
    b, model, x = dims(sizes=[3]), nn.Linear(4, 2, dtype=slope.float64), M
    copies = slope.tree_map(lambda p: p.expand(b), model)
    grads = slope.grad(lambda m: m(x[b]).square().sum().sum(b))(copies)
    for n in range(3):
        one = slope.grad(lambda m, n=n: m(x[n]).square().sum())(model)
        same(grads.weight.index(b, n), one.weight.numpy())
    total = slope.tree_map(lambda g: g.sum(b), grads, is_leaf=lambda g: isinstance(g, DimTensor))
    same(total.bias, slope.grad(lambda m: m(x).square().sum())(model).bias.numpy())


def test_tree_map_lines_dims_up():
    i, j, k = dims(sizes=[None, None, 2])
    same(slope.tree_map(slope.add, M[i, j], M.T[j, i]).order(i, j), 2 * a[0])
    same(slope.tree_map(lambda x: x * k, M[i]).order(k, i), a[0] * np.arange(2)[:, None, None])
    with pytest.raises(DimensionMismatchError, match="is_leaf"):
        slope.tree_map(slope.sum, M[i])

"""Primitives that are defined outside Slope's packages."""

import numpy as np
import pytest
import torch

import slope
from slope import primitives as p
from slope.errors import BackendError, DTypeError, TransformError
from slope.extend import Bilinear, Elementwise, Linear, Primitive, apply
from slope.testing import assert_close, check_grads

# One with a lowering of its own for two backends, and a decomposition for any other.
softsign = Elementwise(
    "softsign",
    "f",
    lambda t, y, x: t / ((1 + abs(x)) * (1 + abs(x))),
    decompose=lambda x: x / (1 + abs(x)),
)
softsign.lowerings["numpy"] = lambda x: x / (1 + np.abs(x))

lesser = Elementwise("lesser", "f", decompose=p.minimum)
lesser.lowerings["iree"] = lambda x, y, result: f"stablehlo.minimum {x.name}, {y.name} : {result}"


class Difference(Linear):
    def infer(self, x, *, axis):
        return tuple(n - (i == axis) for i, n in enumerate(x.shape)), x.dtype

    def transpose(self, ct, x, *, axis):
        return -self(p.padded(ct, [(1, 1)] + [(0, 0)] * (ct.ndim - axis - 1)), axis=axis)

    def for_batch(self, size, *, axis):
        return {"axis": axis + 1}


def as_slices(x, axis):
    count = x.shape[axis] - 1
    return p.narrow(x, axis, 1, count) - p.narrow(x, axis, 0, count)


difference = Difference("difference", as_slices)
difference.lowerings["numpy"] = np.diff


class SameType(Primitive):
    def infer(self, x):
        return x.shape, x.dtype


def test_rules_and_lowerings(mode):
    def fn(x):
        return apply(difference, apply(softsign, x), axis=0)

    def plain(x):
        y = x / (1 + x.abs())
        return y[1:] - y[:-1]

    def everything(f, least, xs):
        return slope.vmap(f)(xs), slope.jacrev(f)(xs[0]), slope.jacfwd(f)(xs[0]), least(xs, -xs)

    xs = slope.tensor(np.random.default_rng(0).normal(size=(2, 5)))
    check_grads(fn, [xs[0]])
    actual = mode(lambda xs: everything(fn, lambda a, b: apply(lesser, a, b), xs))(xs)
    assert_close(actual, everything(plain, slope.minimum, xs))


@pytest.mark.skipif("iree" not in slope.backends(), reason="needs slope-iree")
def test_a_lowering_is_preferred_to_the_decomposition():
    assert (
        "stablehlo.minimum"
        in slope.jit(lambda x: apply(lesser, x, x + 1), "iree").lower(slope.ones(3)).code
    )


def test_a_decomposition_alone_gives_every_rule():
    cube = SameType("cube", lambda x: x * x * x)
    gradient = slope.jit(slope.vmap(slope.grad(lambda x: apply(cube, x))), "numpy")
    assert gradient(slope.tensor([1.0, 2.0])).tolist() == [3, 12]


def test_what_is_missing_or_wrong_is_named():
    bare, x = SameType("bare"), slope.ones(())
    for fn in (lambda x: apply(bare, x), slope.jit(lambda x: apply(bare, x))):
        with pytest.raises(BackendError, match=r"bare: .* no lowering"):
            fn(x)
    with pytest.raises(TransformError, match=r"bare: .* no reverse-mode rule"):
        slope.grad(lambda x: apply(bare, x))(x)
    bare.lowerings["numpy"] = lambda x: np.zeros(3)
    with pytest.raises(DTypeError, match=r"returned float64\[3\].*says float32\[\]"):
        apply(bare, x)
    with pytest.raises(ValueError, match="exists already"):
        SameType("add")


class OnlyLinear(Linear):
    pass


class OnlyBilinear(Bilinear):
    pass


DECOMPOSED = {
    Elementwise("only_elementwise", "f", decompose=lambda x: x * x): lambda x: x * x,
    Primitive("only_primitive", lambda x: p.reduce_sum(x * x, axes=(0,))): lambda x: x @ x,
    OnlyLinear("only_linear", lambda x: as_slices(x, 0)): lambda x: x[1:] - x[:-1],
    OnlyBilinear("only_bilinear", lambda x, y: p.flip(x, axes=(0,)) * y): lambda x: x.flip(0) * x,
}


def test_a_decomposition_serves_every_family(mode):
    def everything(lib, f, xs):
        return lib.vmap(f)(xs), lib.jacrev(f)(xs[0]), lib.jacfwd(f)(xs[0])

    def ours(primitive):
        return lambda x: apply(primitive, *[x] * (1 + isinstance(primitive, Bilinear)))

    xs = [[3.0, -1.0, 2.0], [0.5, 4.0, 1.0]]
    got = mode(lambda xs: [everything(slope, ours(k), xs) for k in DECOMPOSED])(slope.tensor(xs))
    expected = [everything(torch.func, f, torch.tensor(xs)) for f in DECOMPOSED.values()]
    assert_close(got, slope.tree_map(slope.from_dlpack, expected))


def test_a_partial_of_none_is_zero_whatever_the_decomposition():
    fenced = Elementwise("fenced", "f", None, decompose=lambda x: x * x)
    assert slope.grad(lambda x: apply(fenced, x) + x)(3.0) == 1


def test_a_missing_type_rule_or_transpose_is_named():
    class Untransposed(Linear):
        infer = SameType.infer

    with pytest.raises(NotImplementedError, match=r"untyped: .* Define `infer`"):
        apply(Primitive("untyped"), 1.0)
    linear = Untransposed("untransposed")
    linear.lowerings["numpy"] = np.negative
    with pytest.raises(TransformError, match="no transpose rule"):
        slope.grad(lambda x: apply(linear, x))(1.0)
    with pytest.raises(TransformError, match="no for_batch rule"):
        slope.vmap(lambda x: apply(linear, x))(slope.ones(2))

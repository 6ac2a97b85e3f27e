"""jvp, vjp, grad and their kin, against torch.func and finite differences."""

import numpy as np
import pytest
import torch
from transform_checks import assert_close, check_stacks, numpy_by_default, stacks  # noqa: F401

import slope
from slope import errors

X, W = np.float32([0.5, -1.0, 2.0]), np.float32([[1, 2, -1], [0.5, 0, 3]]) / 4


def smooth(x):
    return x.sin() * x.sum() + x.flip(0).tanh()


def test_every_pair_of_transforms():
    check_stacks(smooth, smooth, stacks(1) + stacks(2))


def test_every_triple_of_transforms():
    check_stacks(smooth, smooth, stacks(3, ["jvp", "grad", "linearize", "vmap", "jit"]))


def test_stacks_compile(backend):
    deep = [("grad", "vmap", "jvp", "jit"), ("jacrev", "checkpoint", "jacfwd"), ("linearize",)]
    check_stacks(smooth, smooth, stacks(2, ["jvp", "grad", "vmap"]) + deep, slope.jit)


def test_options_and_pytrees_match_torch(mode):
    def cases(lib, x, w):
        def loss(p, x, *, scale=1.0):
            return (p["w"] @ x + p["b"][0]).tanh().sum() * scale

        def with_aux(w, x):
            return (w @ x).exp().sum(), {"hidden": w @ x}

        def pair(w, x):
            return {"a": (w @ x).sin(), "b": x.prod()}

        p = {"w": w, "b": [x[:2]], "unused": x}
        out, pullback = lib.vjp(pair, w, x)
        return [
            lib.grad(loss)(p, x, scale=2.0),
            lib.grad(loss, argnums=(1, 0))(p, x),
            lib.grad(loss, argnums=-1)(p, x),
            lib.grad(with_aux, has_aux=True)(w, x),
            lib.jvp(with_aux, (w, x), (w, x), has_aux=True),
            lib.vjp(with_aux, w, x, has_aux=True)[2],
            pullback(out),
            pullback({"a": x[:2], "b": x[0]}),
            lib.jacfwd(pair, argnums=(0, 1))(w, x),
            lib.jacrev(pair, argnums=(0, 1))(w, x),
            lib.jacfwd(with_aux, has_aux=True)(w, x),
            lib.jacrev(with_aux, argnums=1, has_aux=True)(w, x),
            lib.hessian(lambda w, x: with_aux(w, x)[0], argnums=(0, 1))(w, x),
        ]

    got = mode(lambda x, w: cases(slope, x, w))(slope.tensor(X), slope.tensor(W))
    assert_close(got, cases(torch.func, torch.tensor(X), torch.tensor(W)), 1e-4)


def test_gradient_and_hessian_match_finite_differences():
    def f(x):
        return (smooth(x) ** 2).sum()

    x, steps = X.astype(np.float64), np.eye(3) * 1e-6
    for function, derivative in ((f, slope.grad(f)), (slope.grad(f), slope.hessian(f))):
        rows = [function(slope.tensor(x + h)) - function(slope.tensor(x - h)) for h in steps]
        assert_close(derivative(x), slope.stack(rows).numpy() / 2e-6, 1e-6)


def test_value_and_grad_with_aux():
    (value, aux), grad = slope.value_and_grad(lambda x: (x * x, (x + 1, "note")), has_aux=True)(3.0)
    assert (value.item(), aux[0].item(), aux[1], grad.item()) == (9, 4, "note", 6)


def test_aux_keeps_an_outer_derivative():
    inner = slope.grad(lambda x: (x * x, x**3), has_aux=True)
    assert slope.grad(lambda x: inner(x)[1])(2.0).item() == 12


def test_perturbations_are_not_confused():
    modes = slope.grad, lambda f: lambda x: slope.jvp(f, (x,), (1.0,))[1]
    for outer in modes:
        for inner in modes:
            assert outer(lambda x, d=inner: x * d(lambda y: x + y)(1.0))(1.0).item() == 1


def test_sixth_derivative():
    f = slope.sin
    for _ in range(6):
        f = slope.grad(f)
    assert_close(f(0.5), -np.sin(0.5))


def test_what_is_unused_or_stopped_gets_zeros_of_its_own_type():
    args = {"half": slope.ones(2, dtype=slope.float16), "count": slope.arange(2), "x": X}
    grads = slope.grad(lambda a: (a["x"].detach() * a["x"]).sum())(args)
    assert [g.dtype for g in grads.values()] == [slope.float16, slope.int64, slope.float32]
    assert_close(grads, {"half": [0, 0], "count": [0, 0], "x": X})


def test_python_control_flow_and_masks_work_under_grad():
    def f(x):
        kept = x[x > 0]
        return (kept**2).sum() if kept.sum() > 1 else x.sum()

    assert_close(slope.grad(f)(X), [1, 0, 4])
    assert_close(slope.jvp(f, (X,), (np.ones_like(X),))[1], 5)
    assert_close(slope.linearize(f, X)[1](np.ones_like(X)), 5)


def test_linearize_calls_the_function_once():
    calls = []
    out, push = slope.linearize(lambda x: calls.append(x) or x.sin(), X)
    assert_close([out, push(X), push(2 * X)], [np.sin(X), np.cos(X) * X, np.cos(X) * 2 * X])
    assert len(calls) == 1


def test_empty_jacobians():
    for jacobian in slope.jacfwd, slope.jacrev:
        assert jacobian(lambda x: x.sum() + slope.ones(2))(slope.ones(0)).shape == (2, 0)
        assert jacobian(lambda x: x[:0])(X).shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: slope.grad(slope.sin)(X), errors.TransformError, r"float32\[3\].*\.sum\(\)"),
        (lambda: slope.grad(lambda x: (x, x))(1.0), errors.TransformError, "has_aux"),
        (lambda: slope.grad(lambda x: x > 0)(1.0), errors.TransformError, "floating-point scalar"),
        (lambda: slope.grad(lambda x: None)(1.0), errors.TransformError, "returned None"),
        (lambda: slope.grad(slope.sin, has_aux=True)(1.0), errors.TransformError, "a pair"),
        (lambda: slope.grad(slope.sin)(1), errors.DTypeError, "int64.*3.0"),
        (lambda: slope.grad(slope.exp)(1j), errors.TransformError, r"complex64.*\.real"),
        (lambda: slope.jacfwd(slope.exp)(1j), errors.DTypeError, "view_as_real"),
        (lambda: slope.jacrev(lambda x: x * 1j)(1.0), errors.DTypeError, "view_as_real"),
        (lambda: slope.grad(slope.sin)("1"), errors.TransformError, "is a str"),
        (lambda: slope.grad(slope.sin, 1)(1.0), errors.TransformError, "argnums is 1"),
        (lambda: slope.grad(slope.add, (0, -2))(1.0, 2.0), errors.TransformError, "twice"),
        (lambda: slope.grad(3), TypeError, "takes a function"),
        (lambda: slope.grad(lambda x: float(x) * x)(1.0), errors.TracedValueError, "detach"),
        (lambda: slope.grad(lambda x: x.numpy())(1.0), errors.TracedValueError, "detach"),
        (lambda: slope.jvp(slope.sin, X, X), errors.TransformError, "tuples"),
        (lambda: slope.jvp(slope.sin, (X,), (X[:2],)), errors.ShapeError, r"\[2\].*\[3\]"),
        (lambda: slope.jvp(slope.sin, (X,), (np.ones(3),)), errors.DTypeError, "float64"),
        (lambda: slope.jvp(slope.sin, (X,), (X, X)), errors.TreeError, "structure"),
        (lambda: slope.vjp(slope.sin, X)[1](1.0), errors.ShapeError, "cotangent"),
        (lambda: slope.jacrev(lambda x: x > 0)(X), errors.DTypeError, "floats"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


WRAPPERS = {
    "grad": lambda f: slope.grad(lambda x: f(x).sum()),
    "jvp": lambda f: lambda x: slope.jvp(f, (x,), (x,)),
    "linearize": lambda f: lambda x: slope.linearize(f, x),
    "vmap": lambda f: lambda x: slope.vmap(f)(x[None]),
    "jit": slope.jit,
    "scan": lambda f: lambda x: slope.scan(lambda c, _: (f(c), None), x, length=1),
    "cond": lambda f: lambda x: slope.cond(True, f, f, x),
    "checkpoint": slope.checkpoint,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_leaked_tracer_raises_wherever_it_is_used(name):
    leaked = []
    WRAPPERS[name](lambda x: leaked.append(x * 2) or x)(slope.tensor(X))
    uses = [lambda: leaked[0] + 1, leaked[0].tolist, lambda: slope.jit(slope.sin)(leaked[0])]
    uses += [lambda w=w: w(lambda x: x * leaked[0])(slope.tensor(X)) for w in WRAPPERS.values()]
    for use in uses:
        with pytest.raises(errors.LeakedTracerError, match="Return it"):
            use()


@pytest.mark.parametrize("name", WRAPPERS)
def test_mismatched_shapes_raise_and_leave_no_trace_running(name):
    with pytest.raises(errors.ShapeError, match=r"add: the shapes \(3,\) and \(2,\)"):
        WRAPPERS[name](lambda x: x + slope.ones(2))(slope.tensor(X))
    assert (slope.ones(2) + 1).tolist() == [2, 2]


@pytest.mark.parametrize("name", WRAPPERS)
def test_only_a_functions_own_tensors_can_be_assigned_into(name):
    x, outside = slope.tensor(X), slope.zeros(3)

    def assigning(pick):
        def f(x):
            target = pick(x)
            target[0] = 5.0
            return target

        return WRAPPERS[name](f)

    for pick in lambda x: x, lambda _: outside:
        with pytest.raises(errors.MutationError, match=r"\.at\["):
            assigning(pick)(x)
    assigning(lambda x: x.clone())(x)
    assert_close([x, outside], [X, np.zeros(3)])


def test_assignment_is_differentiated():
    def f(x):
        y = x * x
        y[1] = x[0] * 3
        y += x
        return y.sum()

    assert_close(slope.grad(f)(X), [5, 1, 5])

"""custom_jvp, custom_vjp and checkpoint.

Each rule differs from the true derivative, so a transform that lost the rule gives a wrong number.
The oracle is a torch function that has the same value and whose true derivative is the rule.
"""

import functools

import numpy as np
import pytest
import torch
from transform_checks import assert_close, check_stacks, numpy_by_default, stacks  # noqa: F401

import slope
from slope import errors

X = np.float32([0.5, -1.0, 2.0])


def with_jvp(value, slope_of):
    """An elementwise function whose derivative is declared to be `slope_of`."""
    f = slope.custom_jvp(value)
    f.defjvp(lambda primals, tangents: (f(*primals), slope_of(*primals) * tangents[0]))
    return f


def with_vjp(value, slope_of):
    f = slope.custom_vjp(value)
    f.defvjp(lambda x: (f(x), x), lambda x, ct: (slope_of(x) * ct,))
    return f


def steep_sin(make, x):
    """sin, with twice its derivative."""
    if make is None:
        return 2 * x.sin() - x.sin().detach()
    return make(slope.sin, lambda x: 2 * x.cos())(x)


def plain(make, x):
    return steep_sin(make, x * x) * x


def closure(make, x):
    # Under jit and vmap `w` is a tracer, whose transform may be over by the time the rule runs.
    w = x.detach().cos()
    if make is None:
        return w * steep_sin(None, x) * x
    return make(lambda x: w * x.sin(), lambda x: 2 * w * x.cos())(x) * x


def in_control_flow(make, x):
    def step(h, row):
        if make is None:
            return closure(None, h) if row > 0 else h * row
        return slope.cond(row > 0, lambda: closure(make, h), lambda: h * row)

    if make is None:
        return functools.reduce(step, x, x)
    return slope.scan(lambda h, row: (step(h, row), None), x, x)[0]


def in_closure_only(make, x):
    # The rule says nothing about what the function closes over, so the body is differentiated.
    fixed = x.detach()
    return x.exp() * fixed if make is None else make(lambda y: x.exp() * y, lambda y: y)(fixed)


MAKERS = pytest.mark.parametrize("make", [with_jvp, with_vjp])


@MAKERS
@pytest.mark.parametrize("function", [plain, closure, in_control_flow, in_closure_only])
def test_every_pair_of_transforms(function, make):
    pairs = stacks(2, ["jvp", "grad", "linearize", "vmap", "jit", "checkpoint"])
    triples = [("grad", "jit", "grad"), ("grad", "jit", "vmap"), ("grad", "vmap", "vmap")]
    chosen = [(), *stacks(1), *pairs, *triples, ("jacfwd", "jacrev")]
    check_stacks(lambda x: function(make, x), lambda x: function(None, x), chosen)


@MAKERS
def test_compiled(make, backend):
    check_stacks(
        lambda x: in_control_flow(make, x),
        lambda x: in_control_flow(None, x),
        [("jvp",), ("grad", "vmap"), ("grad", "checkpoint", "grad")],
        slope.jit,
    )


@pytest.mark.parametrize("wrap", [lambda f: f, slope.jit])
def test_a_linear_function_may_be_its_own_rule(wrap):
    running = slope.custom_jvp(lambda x: x.detach().cumsum(0))
    f = wrap(running)
    running.defjvp(lambda primals, tangents: (f(*primals), f(*tangents)))
    chosen = stacks(1) + stacks(2, ["jvp", "grad", "vmap", "jit"])
    check_stacks(lambda x: f(x * x), lambda x: (x * x).cumsum(0), chosen)


def test_a_rule_lets_reverse_mode_pass_a_while_loop():
    def newton(a):
        return slope.while_loop(lambda r: abs(r * r - a) > 1e-6, lambda r: (r + a / r) / 2, a)

    for make in with_jvp, with_vjp:
        root = make(newton, lambda a: 0.5 / a.sqrt())
        check_stacks(
            lambda x, root=root: slope.vmap(root)(x + 1),
            lambda x: (x + 1).sqrt(),
            [("grad",), ("grad", "jit"), ("jit", "grad", "grad")],
        )


def orders(f):
    """The gradient of the sum of `f`, with each other transform inside and outside it."""

    def grad(f):
        return slope.grad(lambda *args: f(*args).sum())

    def mapped(f):
        return lambda x, *rest: slope.vmap(f, (0, *[None] * len(rest)))(x[None], *rest)[0]

    wrappers = slope.jit, slope.checkpoint, mapped
    return [grad(f), *(grad(w(f)) for w in wrappers), *(w(grad(f)) for w in wrappers)]


def test_fixed_arguments_may_be_traced_and_used_by_the_rule_alone():
    @functools.partial(slope.custom_vjp, nondiff_argnums=(1, 2))
    def clip_gradient(x, limit, op):
        return op(x)

    clip_gradient.defvjp(
        lambda x, limit, op: (op(x), None), lambda limit, op, _, ct: (ct.clamp(-limit, limit),)
    )
    for limit in 0.75, slope.tensor(0.75):
        for g in orders(lambda x, limit: clip_gradient(x, limit, slope.clone) * X):
            assert_close(g(slope.tensor(X), limit), [0.5, -0.75, 0.75])
    for g in orders(lambda x: clip_gradient(x, x[0] + 0.25, slope.clone) * X):
        assert_close(g(slope.tensor(X)), [0.5, -0.75, 0.75])


def test_python_floats_keywords_and_defaults():
    forward = slope.custom_jvp(lambda x, scale=2.0: x * scale)
    forward.defjvp(lambda p, t: (forward(*p), t[0] * p[1] * 10 + t[1] * p[0]))
    reverse = slope.custom_vjp(lambda x, scale=2.0: x * scale)
    reverse.defvjp(lambda x, s: (x * s, (x, s)), lambda r, ct: (ct * r[1] * 10, (ct * r[0]).sum()))
    for f in forward, reverse:
        for g in orders(lambda x, s, f=f: f(x, scale=s) + f(x)):
            assert_close(g(slope.tensor(X), 3.0), [50, 50, 50])


def test_pytrees_integers_and_shared_operands():
    @slope.custom_vjp
    def f(p, i):
        return {"y": p["x"][i] * p["w"], "i": i + 1, "unused": p["w"]}

    def backward(saved, ct):
        p, i = saved
        return {"x": None, "w": ct["y"] * p["x"][i] * 10 + ct["unused"]}, None

    f.defvjp(lambda p, i: (f(p, i), (p, i)), backward)

    def loss(p):
        return slope.vmap(lambda i: f(p, i)["y"])(slope.tensor([0, 2, 2])).sum()

    for g in slope.grad(loss), slope.jit(slope.grad(loss)), slope.grad(slope.jit(loss)):
        assert_close(g({"x": X, "w": 3.0}), {"x": [0, 0, 0], "w": 45})


def test_a_result_that_a_loop_does_not_use():
    pair = slope.custom_jvp(lambda x: (x.cos(), x.sin()))
    pair.defjvp(lambda p, t: (pair(*p), (t[0], 2 * p[0].cos() * t[0])))
    check_stacks(
        lambda x: slope.scan(lambda h, _: (h * pair(x)[1], None), x, length=2)[0],
        lambda x: x * steep_sin(None, x) ** 2,
        stacks(2, ["grad", "linearize"]),
    )


@MAKERS
def test_eager_rules_see_concrete_values(make):
    f = make(lambda x: x if x > 0 else -x, lambda x: 7.0 if x > 0 else 9.0)
    assert [slope.grad(f)(x).item() for x in (1.0, -1.0)] == [7, 9]


@MAKERS
def test_the_rule_of_an_untaken_branch_does_not_raise(make):
    table = slope.tensor(X)

    def one(x, i):
        f = make(lambda x: x * table[i], lambda x: 10 * table[i])
        return slope.cond(i < 3, f, lambda x: x, x)

    for g in orders(lambda x, i: slope.vmap(one)(x, i)):
        assert_close(g(slope.ones(3), slope.tensor([2, 5, 0])), [20, 1, 5])


@MAKERS
def test_differentiating_a_closure_along_with_an_argument_raises(make):
    for g in orders(lambda x: make(lambda y: x * y, lambda y: x)(x)):
        with pytest.raises(errors.TransformError, match="closes over"):
            g(slope.tensor(X))


def test_bad_rules():
    def grad_with(kind, *rules):
        f = kind(lambda x: x * 2)
        if rules:
            (f.defjvp if kind is slope.custom_jvp else f.defvjp)(*rules)
        return slope.jit(slope.grad(lambda x: f(x).sum()))

    keep = lambda x: (x * 2, None)
    for g, error, message in [
        (grad_with(slope.custom_jvp), errors.TransformError, r"\.defjvp"),
        (grad_with(slope.custom_vjp), errors.TransformError, r"\.defvjp"),
        (grad_with(slope.custom_jvp, lambda p, t: p[0]), errors.TransformError, "a pair"),
        (grad_with(slope.custom_jvp, lambda p, t: (p[0][0], 1.0)), errors.TransformError, r"\[3\]"),
        (grad_with(slope.custom_jvp, lambda p, t: (p[0], t[0][0])), errors.ShapeError, "tangent"),
        (grad_with(slope.custom_vjp, keep, lambda _, ct: ct), errors.TransformError, "tuple of 1"),
        (grad_with(slope.custom_vjp, keep, lambda _, ct: (ct[1:],)), errors.ShapeError, r"\[2\]"),
    ]:
        with pytest.raises(error, match=message):
            g(X)


def test_checkpoint_recomputes_and_the_compiler_does_not_undo_it():
    def count(wrap):
        f = slope.value_and_grad(lambda x: wrap(lambda y: y.tanh().tanh())(x).sum())
        program = slope.jit(f).lower(X).program
        return [equation.primitive.name for equation in program.walk()].count("tanh")

    assert (count(lambda f: f), count(slope.checkpoint)) == (2, 4)


def test_checkpoint_with_closures_keywords_and_static_arguments(mode):
    def loss(wrap, x, w):
        block = wrap(lambda h, times, *, shift: wrap(lambda: (h * w).sin() * times)() + shift)
        return block(block(x, 2, shift=w), 3, shift=1.0).sum()

    got = mode(slope.grad(lambda x, w: loss(slope.checkpoint, x, w), (0, 1)))(X, X / 2)
    oracle = torch.func.grad(lambda x, w: loss(lambda f: f, x, w), (0, 1))
    assert_close(got, oracle(torch.tensor(X), torch.tensor(X / 2)), 1e-4)


def test_forward_mode_of_a_backward_pass_that_loops_says_what_works(mode):
    def backward(_, ct):
        return (slope.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] * 3), (0, ct))[1],)

    f = slope.custom_vjp(lambda x: x * 9)
    f.defvjp(lambda x: (f(x), None), backward)
    with pytest.raises(slope.errors.TransformError, match=r"custom_vjp.*use grad or vjp there"):
        mode(lambda x: slope.jvp(f, (x,), (x,)))(slope.ones(()))
    assert mode(slope.grad(f))(slope.ones(())) == 9

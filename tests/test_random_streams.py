"""One seed gives one stream: eagerly, compiled, in loops and under vmap."""

import numpy as np
import pytest
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import errors


def noisy(x):
    return x * slope.rand(x.shape)


def everywhere(x):
    def step(carry):
        return carry[0] + 1, carry[1] + slope.rand(())

    return {
        "plain": [slope.rand(3), slope.randn(2), slope.randint(10**6, (2,))],
        "nested": slope.jit(noisy)(x),
        "grad": slope.grad(lambda x: slope.jit(noisy)(x).sum())(x),
        "cond": slope.cond(x[0] > 0, noisy, lambda x: noisy(noisy(x)), x),
        "scan": slope.scan(lambda c, row: (c + slope.rand(()), noisy(row)), 0.0, x),
        "while": slope.while_loop(lambda carry: carry[0] < 3, step, (0, 0.0))[1],
        "different": slope.vmap(slope.jit(noisy), randomness="different")(x),
        "same": slope.vmap(noisy, randomness="same")(x),
        "last": slope.rand(2),
    }


def seeded(f, *args, calls=2):
    slope.manual_seed(7)
    return slope.tree_map(lambda x: x.numpy(), [f(*args) for _ in range(calls)])


def test_compiled_code_draws_what_eager_code_draws(backend):
    x = slope.ones(4)
    with slope.use_backend("numpy"):
        expected, after = seeded(everywhere, x), slope.rand(2)
    got = seeded(slope.jit(everywhere), x)
    assert slope.rand(2).tolist() == after.tolist()
    assert_close(slope.tree_map(slope.tensor, got), expected)


def test_no_two_draws_repeat():
    x = slope.ones(3, 3, dtype=slope.float64)
    draw = lambda: slope.rand((), dtype=slope.float64)
    each = lambda f: slope.vmap(f, randomness="different")
    rows = lambda f: lambda x: slope.scan(lambda _, row: (None, f(row)), None, x)[1]
    leaf = lambda _: slope.stack([draw(), slope.cond(True, draw, draw)])

    def f(x):
        return [outer(inner(leaf))(x) for outer in (each, rows) for inner in (each, rows)]

    eager, compiled = (np.ravel(seeded(g, x)) for g in (f, slope.jit(f)))
    assert len(set(eager)) == eager.size == 2 * 4 * 9 * 2
    assert eager.tolist() == compiled.tolist()


def test_examples_share_a_draw_when_asked():
    (shared,) = seeded(slope.vmap(noisy, randomness="same"), slope.ones(3, 2), calls=1)
    assert shared.tolist() == [seeded(slope.rand, 2)[0].tolist()] * 3


def test_a_new_seed_needs_no_new_trace_and_lowering_draws_nothing():
    traces = []
    f = slope.jit(lambda: traces.append(1) or slope.rand(3))
    for seed in 0, 1, -1, 2**70:
        slope.manual_seed(seed)
        f.lower()
        got = f()
        slope.manual_seed(seed)
        assert got.tolist() == slope.rand(3).tolist()
    assert len(traces) == 1


def custom_noisy(x):
    def forward(x):
        mask = slope.rand(x.shape)
        return x * mask, mask

    f = slope.custom_vjp(noisy)
    f.defvjp(forward, lambda mask, ct: (mask * ct,))
    return f(x)


@pytest.mark.parametrize(
    "f",
    [
        slope.checkpoint(noisy),
        custom_noisy,
        lambda x: slope.cond(x[0] > 0, noisy, noisy, x),
        lambda x: slope.scan(slope.checkpoint(lambda c, _: (noisy(c), None)), x, length=3)[0],
    ],
)
def test_the_backward_pass_sees_the_forward_passs_draws(f):
    x = slope.ones(3)
    expected = seeded(f, x)  # f is linear, so at ones its gradient is its value
    total = lambda x: f(x).sum()
    for g in slope.grad(total), slope.jit(slope.grad(total)), slope.grad(slope.jit(total)):
        np.testing.assert_allclose(seeded(g, x), expected, 1e-6)


def test_draws_that_have_no_meaning_raise():
    for f in slope.vmap(noisy), slope.vmap(slope.jit(noisy)), slope.jit(slope.vmap(noisy)):
        with pytest.raises(errors.TransformError, match='randomness="different"'):
            f(slope.ones(2))
    with pytest.raises(errors.TransformError, match="in the body"):
        slope.while_loop(lambda x: noisy(x) > 1, slope.neg, 1.0)


def twice_the_same():
    slope.manual_seed(0)
    first = slope.rand(())
    slope.manual_seed(0)
    return first - slope.rand(())


def rewound():
    state, first = slope.get_rng_state(), slope.rand(2)
    slope.set_rng_state(state)
    return first, slope.rand(2)


def aside():
    before, state = slope.rand(2), slope.get_rng_state()
    slope.rand(2)
    slope.manual_seed(3)
    fixed = slope.rand(2)
    assert slope.get_rng_state() == (3, 1)
    slope.set_rng_state(state)
    return before, fixed


def reseeding_noisy(x):
    slope.manual_seed(5)
    return noisy(x)


def reseeding_with_a_rule(x):
    f = slope.custom_jvp(reseeding_noisy)
    f.defjvp(lambda primals, tangents: (f(*primals), reseeding_noisy(*tangents)))
    return f(x)


def test_seeding_inside_a_trace_does_what_it_does_eagerly(backend):
    def everything(traced):
        def run(x):
            found = [traced(f)() for f in (rewound, aside, rewound, twice_the_same, aside)]
            return found, slope.grad(lambda x: traced(reseeding_noisy)(x).sum())(x), slope.rand(2)

        return run

    def outcome(f):
        return seeded(f, slope.ones(2)), slope.get_rng_state()

    expected, state = outcome(everything(lambda f: f))
    assert expected[0][0][3] == 0
    for f in (
        slope.jit(everything(lambda f: f)),
        slope.jit(everything(slope.jit)),
        everything(slope.checkpoint),
    ):
        got, end = outcome(f)
        assert_close(slope.tree_map(slope.tensor, got), expected)
        assert end == state


@pytest.mark.parametrize("f", [rewound, aside, twice_the_same])
def test_each_call_leaves_the_stream_where_eager_code_does(f):
    def outcome(g):
        return np.ravel(seeded(g, calls=3)).tolist(), slope.get_rng_state()

    assert outcome(slope.jit(f)) == outcome(f)
    slope.manual_seed(1)
    slope.jit(f).lower()
    assert slope.get_rng_state() == (1, 0)


def test_seeding_in_a_custom_rule_and_in_a_known_branch():
    x = slope.ones(3)
    expected, state = seeded(reseeding_noisy, x), slope.get_rng_state()
    total = lambda x: reseeding_with_a_rule(x).sum()
    for f in (
        slope.jit(slope.grad(total)),
        slope.grad(slope.jit(total)),
        lambda x: slope.cond(True, reseeding_noisy, noisy, x),
        slope.jit(lambda x: slope.cond(x[0] > 0, reseeding_noisy, reseeding_noisy, x)),
    ):
        np.testing.assert_array_equal(seeded(f, x), expected)
        assert slope.get_rng_state() == state
    untaken = seeded(lambda x: slope.cond(False, reseeding_noisy, noisy, x), x)
    np.testing.assert_array_equal(untaken, seeded(noisy, x))


def restored_inside(x):
    state = slope.get_rng_state()
    return slope.checkpoint(lambda: slope.set_rng_state(state) or x)()


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: slope.cond(x[0] > 0, reseeding_noisy, noisy, x), "cond: a branch calls"),
        (lambda x: slope.scan(lambda c, _: (reseeding_noisy(c), None), x, x), "scan: the body"),
        (lambda x: slope.while_loop(lambda c: c[0] > 2, reseeding_noisy, x), "the body calls"),
        (lambda x: slope.while_loop(lambda c: reseeding_noisy(c)[0] > 2, abs, x), "the condition"),
        (slope.vmap(slope.jit(reseeding_noisy), randomness="different"), "before vmap"),
        (lambda x: x + slope.get_rng_state()[1], "differs from call to call"),
        (restored_inside, "holds only there"),
    ],
)
def test_seeding_that_a_trace_cannot_follow_raises(f, message):
    slope.manual_seed(1)
    with pytest.raises(errors.SlopeError, match=message):
        slope.jit(lambda x: f(x))(slope.ones(2))
    assert slope.get_rng_state() == (1, 0)

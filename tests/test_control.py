"""cond, while_loop and scan, against Python's own control flow in torch."""

import itertools
import types

import numpy as np
import pytest
import torch
from transform_checks import (  # noqa: F401
    REVERSE,
    assert_close,
    check_stacks,
    numpy_by_default,
    stacks,
)

import slope
from slope import errors


def python_while(keep_going, body, carry):
    while keep_going(carry):
        carry = body(carry)
    return carry


def python_scan(body, carry, xs, reverse=False):
    ys = []
    for x in xs.flip(0) if reverse else xs:
        carry, y = body(carry, x)
        ys.append(y)
    return carry, torch.stack(ys[::-1] if reverse else ys)


def python_fori(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(torch.tensor(i), carry)
    return carry


def python_running(combine, xs, reverse=False):
    rows = list(zip(*xs, strict=True))
    results = list(itertools.accumulate(rows[::-1] if reverse else rows, combine))
    return [torch.stack(ys) for ys in zip(*results[:: -1 if reverse else 1], strict=True)]


PYTHON = types.SimpleNamespace(
    cond=lambda pred, a, b, *operands: (a if pred else b)(*operands),
    while_loop=python_while,
    scan=python_scan,
    switch=lambda i, branches, *operands: branches[i.clamp(0, len(branches) - 1)](*operands),
    fori_loop=python_fori,
    associative_scan=python_running,
    jit=lambda f: f,
)


def branch(lib, x):
    # Each side closes over a value of its own, and the first has no derivative where it is untaken.
    s, c = x.sin(), x.cos()
    return lib.cond(x[0] > 0, lambda y: y[0].sqrt() * s, lambda y: y * y * c, x)


def branch_with_a_constant_side(lib, x):
    a, b = lib.cond(x[0] > 0, lambda: (x.exp(), x.detach()), lambda: (x.detach(), x))
    return a * b


def recurrence(lib, x):
    gain = x.cos()

    def body(carry, row):
        h, count = carry
        return ((h * gain.exp() + row).tanh(), count + 1), h.sum() * row * count

    (h, _), ys = lib.scan(body, (x, (x[0] > 9).long()), x * 2)
    return h + ys


def backwards(lib, x):
    # The derivative and the batch reach the last carry only at the third step.
    def body(carry, row):
        a, b, c = carry
        return (row.sin(), a * a, b + c), c * row

    one = (x[0] > 9) + 1.0
    carry, ys = lib.scan(body, (one, one, one), x, reverse=True)
    return ys * carry[2]


def branch_in_scan(lib, x):
    def body(h, row):
        return lib.cond(row > 0, lambda: (h * row).sin(), lambda: h + x * row), h[0]

    h, ys = lib.scan(body, x, x)
    return h * ys


def scan_in_branch(lib, x):
    return lib.cond(x[0] > 0, lambda: backwards(lib, x), lambda: x * x)


def scan_in_scan(lib, x):
    step = lib.jit(lambda c, a, b: (c * a + b).sin())

    def outer(h, a):
        total, ys = lib.scan(lambda c, b: (step(c, a, b), c * x[0]), a, h)
        return ys + h, total

    h, totals = lib.scan(outer, x, x, reverse=True)
    return h * totals


def growth(lib, x):
    # The examples of a batch take different numbers of steps.
    return lib.while_loop(lambda y: (y * y).sum() < 2, lambda y: y * 1.3 + x.sin() * 0.1, x)


def loops_in_while(lib, x):
    def body(carry):
        y, i = carry
        y = lib.cond(y[0] > 0, lambda: growth(lib, y) * 0.3, lambda: backwards(lib, y) * 0.1)
        return y + x, i + 1

    return lib.while_loop(lambda carry: carry[1] < 2, body, (x, 0))[0]


def while_in_scan(lib, x):
    return lib.scan(lambda h, row: (growth(lib, h * row + x) * 0.5, row), x, x)[0]


def compose(first, second):
    return first[0] * second[0], second[0] * first[1] + second[1]


def switch_in_fori(lib, x):
    sides = [lambda y: y.sin(), lambda y: y * x, lambda y: y + x[0].exp()]
    y = lib.fori_loop(-1, 3, lambda i, y: lib.switch(i + (x[0] > 0), sides, y), x)
    return sum(lib.associative_scan(compose, (x, y), reverse=True))


def counted_by_a_tensor(lib, x):
    return lib.fori_loop(1, (x[0] > 0) * 3, lambda i, y: (y * i + x).sin(), x)


REVERSIBLE = [
    switch_in_fori,
    branch,
    branch_with_a_constant_side,
    recurrence,
    backwards,
    branch_in_scan,
    scan_in_branch,
    scan_in_scan,
]
FORWARD_ONLY = [counted_by_a_tensor, growth, loops_in_while, while_in_scan]


def check(function, chosen, mode=lambda fn: fn):
    if function in FORWARD_ONLY:
        chosen = [stack for stack in chosen if REVERSE.isdisjoint(stack)]
    check_stacks(lambda x: function(slope, x), lambda x: function(PYTHON, x), chosen, mode)


@pytest.mark.parametrize("function", REVERSIBLE + FORWARD_ONLY)
def test_every_pair_of_transforms(function):
    pairs = stacks(2, ["jvp", "grad", "linearize", "vmap", "jit", "checkpoint"])
    triples = [("grad", "jit", "grad"), ("grad", "jit", "vmap"), ("jacfwd", "jacrev")]
    check(function, [(), *stacks(1), *pairs, *triples])


@pytest.mark.sweep
@pytest.mark.parametrize("function", REVERSIBLE + FORWARD_ONLY)
def test_every_triple_of_transforms(function):
    check(function, stacks(3, ["jvp", "grad", "vmap", "jit"]))


@pytest.mark.parametrize("function", REVERSIBLE + FORWARD_ONLY)
def test_compiled(function, backend):
    check(function, [(), ("jvp",), ("vmap",), ("grad", "vmap")], slope.jit)


@pytest.mark.sweep
@pytest.mark.parametrize("function", REVERSIBLE + FORWARD_ONLY)
def test_second_derivatives_compiled(function, backend):
    check(function, [("grad", "grad")], slope.jit)


def test_short_loops_and_python_numbers(mode):
    def cases(x):
        def product(init, xs):
            return slope.scan(lambda c, row: (c * row, c * x), init, xs)

        def countdown(n):
            return slope.while_loop(lambda c: c[0] > 0, lambda c: (c[0] - 1, c[1] + x[0]), (n, 0))

        return [
            product(x[0], x[:0]),
            product(x[0], x[1:2]),
            slope.grad(lambda c, xs: product(c, xs)[0], (0, 1))(x[0], x[:0]),
            slope.vmap(product, (0, None))(x, x[:0]),
            slope.scan(lambda c, _: (c * 2, c), 1, length=4, reverse=True),
            slope.scan(lambda _, r: (None, {"y": r["a"] * r["b"]}), None, {"a": x, "b": x})[1],
            slope.scan(lambda c, row: (c + row, None), 0, x)[0],
            slope.scan(lambda c, _: ((c[1], c[0]), None), (x[0], x[1]), length=3)[0],
            countdown(0),
            slope.vmap(countdown)(slope.tensor([2, 0, 3])),
            slope.vmap(countdown)(slope.arange(0)),
            slope.cond(x[0] > 5, lambda: 1, lambda: x[1]),
            slope.cond(False, lambda: {"a": x, "b": 1}, lambda: {"b": 2, "a": -x}),
            slope.cond(x[0], lambda n: x[:n], lambda n: x[-n:], 2),
        ]

    x = np.float32([2, 3, 5])
    expected = [
        (2, np.zeros((0, 3))),
        (6, [2 * x]),
        (1, np.zeros(0)),
        (x, np.zeros((3, 0, 3))),
        (16, [8, 4, 2, 1]),
        {"y": x * x},
        10,
        (3, 2),
        (0, 0),
        ([0, 0, 0], [4, 0, 6]),
        ([], []),
        3,
        {"a": -x, "b": 2},
        [2, 3],
    ]
    assert_close(mode(cases)(slope.tensor(x)), expected)


def test_loops_are_not_unrolled(backend):
    def loss(w, xs):
        return slope.scan(lambda h, x: ((h * w + x).tanh(), None), w, xs)[0].sum()

    f = slope.jit(slope.grad(loss))
    short, long = (f.lower(slope.ones(2), slope.ones(n, 2)) for n in (50, 5000))
    assert [eq.primitive.name for eq in long.program.walk()].count("scan") == 2
    assert len(long.code) < 2 * len(short.code)


def test_the_backward_pass_of_scan_does_not_stack_constants():
    def loss(w, h):
        return slope.scan(lambda h, _: ((w.exp() @ h).tanh(), None), h, length=7)[0].sum()

    program = slope.jit(slope.grad(loss)).lower(slope.ones(5, 5), slope.ones(5)).program
    assert "[7, 5]" in str(program)
    assert "[7, 5, 5]" not in str(program)


def test_reverse_mode_through_while_names_scan():
    def f(x):
        return growth(slope, x).sum()

    for g in slope.grad(f), slope.jit(slope.grad(f)), slope.grad(slope.jit(f)), slope.jacrev(f):
        with pytest.raises(errors.TransformError, match="Use scan"):
            g(slope.ones(3) / 4)


def test_reverse_mode_beside_while():
    def steps(x):
        return slope.while_loop(lambda c: c[0] < 8, lambda c: (c[0] * 2, c[1] + 1), (x, 0.0))[1]

    def f(x):
        return x * steps(x) + x * growth(slope, x.detach() + 1)

    for g in slope.grad(f), slope.jit(slope.grad(f)), slope.grad(slope.jit(f)):
        assert g(1.0).item() == 3 + 2


def ints(*values):
    return slope.tensor(list(values))


def test_an_index_out_of_range_raises_wherever_it_runs(mode):
    @mode
    def f(x, i, rows):
        x[i[0]]  # checked even though it is unused
        return [
            slope.cond(i[1] < 10, lambda: x[i[1]], lambda: x[0]),
            slope.scan(lambda c, j: (c + x[j], None), 0.0, rows)[0],
            # This loop would never end if the failure did not stop it.
            slope.while_loop(lambda j: x[j] != 3, lambda j: j + 1, i[2]),
            slope.grad(lambda x: x[i[3]])(x),
            x.at[i[4]].set(0.0),
        ]

    x = slope.tensor([1.0, 2.0, 3.0, 4.0])
    for i, rows, culprit in [
        (ints(4, 0, 0, 0, 0), ints(0, 1), "4"),
        (ints(0, 9, 0, 0, 0), ints(0, 1), "9"),
        (ints(0, 0, 0, 0, 0), ints(-7, 8), "-7"),
        (ints(0, 0, 3, 0, 0), ints(0, 1), "4"),
        (ints(0, 0, 0, 6, 0), ints(0, 1), "6"),
        (ints(0, 0, 0, 0, 2**40), ints(0, 1), str(2**40)),
        (ints(0, 5, 0, 6, 7), ints(8, 9), "5"),
    ]:
        with pytest.raises(IndexError, match=f"index {culprit} "):
            f(x, i, rows)
    got = f(x, ints(-4, 99, 0, -1, 1), ints(3, -4))
    assert_close(got, [1, 5, 2, [0, 0, 0, 1], [1, 0, 3, 4]])


def test_what_an_example_does_not_run_neither_raises_nor_hangs(mode):
    @mode
    def f(x, indices, limit):
        def lookup(x, i):
            def nested():
                total = slope.scan(lambda c, _: (c + slope.jit(lambda: x[i])(), None), 0.0, x)[0]
                return slope.cond(i >= 0, slope.checkpoint(lambda: x[i] + total), lambda: total)

            return slope.cond(i < limit, nested, lambda: -1.0)

        def to_zero(i):
            down = lambda: slope.while_loop(lambda j: j != 0, lambda j: j - 1, 2 - i)
            return slope.cond(i <= 2, down, lambda: i)

        def rest(i):
            step = lambda c: (c[0] + 1, c[1] + x[c[0]])
            return slope.while_loop(lambda c: c[0] < 3, step, (i, 0.0))[1]

        return [
            slope.vmap(lookup, (None, 0))(x, indices),
            slope.grad(lambda x: slope.vmap(lookup, (None, 0))(x, indices).sum())(x),
            slope.vmap(to_zero)(indices),
            slope.vmap(slope.vmap(rest))(indices[None]),
        ]

    x = slope.tensor([1.0, 2.0, 4.0])
    got = f(x, ints(0, 7, 2), slope.tensor(3))
    assert_close(got, [[4, -1, 16], [4, 0, 4], [0, 7, 0], [[7, 0, 4]]])
    with pytest.raises(IndexError, match="index 5 "):
        f(x, ints(0, 7, 5), slope.tensor(6))


X = np.float32([1, 2, 3])
same = lambda x: x


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: slope.cond(X > 0, same, same, X), errors.ShapeError, "slope.where"),
        (lambda: slope.cond(True, same, slope.sum, X), errors.TransformError, r"\[3\] and then"),
        (lambda: slope.cond(True, same, lambda x: x > 0, X), errors.TransformError, "bool"),
        (lambda: slope.cond(True, lambda x: (x, x), same, X), errors.TreeError, "structure"),
        (lambda: slope.cond(True, same, lambda x: (x, x), X), errors.TreeError, "structure"),
        (lambda: slope.cond(True, same, lambda x: None, X), errors.TreeError, "structure"),
        (lambda: slope.while_loop(same, same, X), errors.ShapeError, "scalar"),
        (lambda: slope.while_loop(slope.any, lambda x: x[1:], X), errors.TransformError, "carry"),
        (lambda: slope.while_loop(slope.any, lambda x: [x] * 2, X), errors.TreeError, "carry"),
        (lambda: slope.scan(slope.add, 0.0, X), errors.TransformError, "a pair"),
        (lambda: slope.scan(lambda c, x: ((c, c), x), 0.0, X), errors.TreeError, "carry"),
        (lambda: slope.scan(slope.add, 0.0, (X, X[1:])), errors.ShapeError, "one first dim"),
        (lambda: slope.scan(slope.add, 0.0, X, length=2), errors.ShapeError, "length is 2"),
        (lambda: slope.scan(slope.add, 0.0), errors.ShapeError, "give length"),
        (lambda: slope.scan(slope.add, 0.0, length=-1), errors.ShapeError, "-1"),
        (lambda: slope.scan(slope.add, 0.0, X[0]), errors.ShapeError, "first dim"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_keeps_the_order_at_every_length(reverse):
    for n in range(1, 12):
        xs = torch.randn(n, 2, 2, generator=torch.Generator().manual_seed(n))
        (expected,) = python_running(lambda a, b: (a[0] @ b[0],), [xs], reverse)
        got = slope.associative_scan(slope.matmul, slope.tensor(xs.numpy()), reverse=reverse)
        assert_close(got, expected, 1e-4)


def test_associative_scan_along_a_dim():
    x = np.array([[1, np.inf, 2, -1, 7], [-0.0, -3, 4, 2, 5]], np.float32)
    got = slope.associative_scan(slope.maximum, slope.tensor(x), dim=-1)
    assert got.numpy().tobytes() == np.maximum.accumulate(x, axis=-1).tobytes()
    assert slope.associative_scan(slope.add, slope.ones(2, 0), dim=1).shape == (2, 0)


def test_switch_clamps_and_gives_numbers_the_type_of_other_branches():
    sides = [lambda: 0, lambda: 1, lambda: slope.tensor(2.5).double(), lambda: 0.1, lambda: 4]
    got = slope.vmap(lambda i: slope.switch(i, sides))(slope.arange(-2, 7))
    assert got.dtype == slope.float64
    assert got.tolist() == [0, 0, 0, 1, 2.5, 0.1, 4, 4, 4]
    assert slope.switch(3, [slope.neg], slope.tensor(2)).item() == -2


def test_switch_assigns_the_fields_of_the_branch_that_runs():
    def step(index, norms):
        x = slope.tensor([[1.0], [3.0]])
        slope.switch(index, [lambda: norms[0](x), lambda: x, lambda: norms[1](x)])

    for index, expected in enumerate([[0.2, 0], [0, 0], [0, 0.2]]):
        norms = [slope.nn.BatchNorm1d(1), slope.nn.BatchNorm1d(1)]
        slope.jit(step)(slope.tensor(index), norms)
        assert [norm.running_mean.item() for norm in norms] == pytest.approx(expected)


def test_switch_seeds_as_the_branch_that_runs():
    def seeding(seed):
        return lambda: (slope.manual_seed(seed), 0)[1]

    for index in range(3):
        slope.switch(index, [seeding(seed) for seed in range(3)])
        got = slope.rand(2).tolist()
        slope.manual_seed(index)
        assert got == slope.rand(2).tolist()


def test_fori_loop_over_empty_and_dynamic_ranges():
    def total(x):
        return slope.fori_loop(1, x.shape[0], lambda i, c: c + x[i], 0.0)

    assert slope.fori_loop(5, 2, lambda i, c: c + i, 7).item() == 7
    gradient = slope.jit(slope.grad(total), dynamic_dims={"x": {0: "n"}})
    for n in (4, 1, 6):
        assert gradient(slope.ones(n)).tolist() == [0] + [1] * (n - 1)


@pytest.mark.parametrize("upper", [2, slope.tensor(2)])
def test_each_step_of_fori_loop_draws_afresh(upper):
    first, second = slope.fori_loop(0, upper, lambda i, c: (c[1], slope.rand(())), (0.0, 0.0))
    assert 0 < first.item() != second.item() > 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: slope.switch(0.5, [abs], x), errors.DTypeError, "index must be an integer"),
        (lambda x: slope.switch(x.long(), [abs], x), errors.ShapeError, "must be a scalar"),
        (lambda x: slope.switch(0, [], x), TypeError, "list of functions"),
        (lambda x: slope.switch(0, [abs, slope.sum, abs], x), errors.TransformError, "all branch"),
        (lambda x: slope.fori_loop(0, 2.0, max, x), errors.DTypeError, "upper bound must be an"),
        (lambda x: slope.fori_loop(0, 2, lambda i, c: c[1:], x), errors.TransformError, "fori_"),
        (lambda x: slope.associative_scan(compose, (x, x[1:])), errors.ShapeError, "agree on"),
        (lambda x: slope.associative_scan(slope.add, x[0]), errors.ShapeError, "agree on"),
        (lambda x: slope.associative_scan(slope.dot, x), errors.TransformError, "keep the types"),
    ],
)
def test_misuse_of_switch_fori_loop_and_associative_scan(call, error, message):
    with pytest.raises(error, match=message):
        call(slope.ones(3))

"""What jit traces, what it treats as static, and who owns which memory."""

import collections
import copy
import dataclasses
import enum

import numpy as np
import pytest
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import errors

X = np.float32([0.5, -1.0, 2.0])


def counted(fn, **options):
    """`jit(fn)`, and a list that grows each time it is traced."""
    traces = []

    def noted(*args, **kwargs):
        traces.append(args)
        return fn(*args, **kwargs)

    noted.__wrapped__ = fn
    return slope.jit(noted, **options), traces


def test_shapes_dtypes_and_structure_decide_the_trace():
    f, traces = counted(lambda x: slope.tree_map(lambda leaf: leaf * 2, x))
    distinct = [X, X[:2], X.astype(np.float64), (X,), [X], {"a": X}, {"b": X}]
    for x in distinct + distinct:
        assert_close(f(x), slope.tree_map(lambda leaf: leaf * 2, x))
    f(slope.tensor(X))
    assert len(traces) == len(distinct)


def test_python_floats_are_traced_and_behave_as_they_do_eagerly(backend):
    def step(half, single, double, count, rate):
        decay = 1 - rate / 3
        return half * rate, single * decay, double * decay, count * rate, -rate + single, rate > 0.2

    args = [slope.tensor(X, dtype=d) for d in (slope.float16, slope.float32, slope.float64)]
    args.append(slope.arange(3))
    f, traces = counted(step)
    for rate in 0.1, 0.3, -0.0, float("inf"), np.float64(0.7):
        got, expected = f(*args, rate), step(*args, rate)
        assert [x.dtype for x in got[:5]] == [x.dtype for x in expected[:5]]
        assert_close(got[:5], [x.numpy() for x in expected[:5]], 1e-6)
        assert_close(got[2], X.astype(np.float64) * (1 - rate / 3), 1e-15)
        assert got[5].item() == expected[5]
    assert len(traces) == 1


def test_a_python_float_stays_one_through_other_transforms():
    double, inner = slope.ones(2, dtype=slope.float64), slope.jit(lambda x, r: x * r)
    for f in [
        inner,
        slope.checkpoint(inner),
        slope.vmap(inner, (0, None)),
        slope.grad(lambda x, r: inner(x, r).sum()),
        lambda x, r: slope.cond(r > 0, inner, inner, x, r),
    ]:
        assert slope.jit(f)(double, 0.1).tolist() == [0.1, 0.1]
    assert inner(double, slope.jit(lambda r: r)(0.1)).tolist() == [0.1, 0.1]


def test_a_numpy_float_counts_as_a_python_float():
    half = slope.ones(2, dtype=slope.float16)
    for f in (
        slope.mul,
        slope.jit(slope.mul),
        lambda *xs: slope.cond(True, slope.mul, slope.add, *xs),
    ):
        assert {f(half, rate).dtype for rate in (np.float32(2), np.float64(2))} == {slope.float16}


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Config:
    scale: object


def test_ints_bools_strings_and_none_are_static():
    f, traces = counted(lambda x, option: x)
    options = [1, True, 0, False, "1", None, Colour.RED, slope.float32, (1, 2), (1, True), abs]
    for option in options + options:
        f(X, option)
    assert [repr(args[1]) for args in traces] == list(map(repr, options))


@pytest.mark.filterwarnings("ignore::slope.errors.RetraceWarning")
def test_static_values_are_keyed_by_type_and_bits_recursively():
    f, traces = counted(lambda x, option: x, static_argnames="option")
    leaves = [1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(0.0), np.float32(-0.0)]
    boxes = [lambda v: v, lambda v: (v,), lambda v: [[v]], lambda v: {"k": v}, Config]
    for _ in range(2):
        for box in boxes:
            for leaf in leaves:
                f(X, box(leaf))
    assert len(traces) == len(leaves) * len(boxes)


def test_a_static_value_that_is_mutated_is_traced_again():
    f, config = slope.jit(lambda x, c: x * c.scale, static_argnames="c"), Config(2)
    first = f(X, config)
    config.scale = 3
    assert_close([first, f(X, c=config)], [2 * X, 3 * X])


def test_what_is_closed_over_is_constant():
    scale = slope.tensor(X)
    f = slope.jit(lambda x: x * scale)
    f(X)
    scale[0] = 100.0
    with pytest.warns(errors.PortingWarning, match="closes over `scale`"):
        assert_close(f(X), X * X)


def test_a_closure_over_a_tracer_is_not_kept():
    box = []
    inner = slope.jit(lambda x: x * box[-1])
    g = slope.grad(lambda w: box.append(w * w) or inner(3.0))
    assert [g(1.0).item(), g(2.0).item()] == [6, 12]


def test_results_of_every_kind(backend):
    Pair = collections.namedtuple("Pair", "a b")
    constant = slope.tensor([7, 8])

    def f(x, unused, op):
        y = op(x)
        return Pair(y, y), {"x": x, "c": constant, "z": slope.zeros(())}, (None, 3, "s", 0.5, op)

    pair, tensors, plain = slope.jit(f)(X, X, slope.neg)
    assert type(pair) is Pair
    assert_close([pair, tensors], [[-X, -X], {"x": X, "c": [7, 8], "z": 0}])
    assert plain == (None, 3, "s", 0.5, slope.neg)
    assert slope.jit(lambda: None)() is None


def test_decorators_methods_and_registered_classes():
    class Scaler:
        def __init__(self, by, name):
            self.by, self.name = by, name

        @slope.jit(static_argnames="power")
        def apply(self, x, power=1.0):
            """Scale."""
            return x * self.by ** int(power), self.name

    slope.register_node(Scaler, lambda s: ([s.by], s.name), lambda name, by: Scaler(*by, name))
    for by, name in (2.0, "a"), (3.0, "a"), (3.0, "b"):
        y, returned = Scaler(by, name).apply(X, power=2.0)
        assert (y.tolist(), returned) == ((X * by**2).tolist(), name)
    assert (Scaler.apply.__name__, Scaler.apply.__doc__) == ("apply", "Scale.")


def test_lower_needs_only_types(backend):
    lowered = slope.jit(lambda x: x.tanh()).lower(slope.TensorSpec((17, 3), slope.float32))
    assert "v1: float32[17, 3] = tanh(v0)" in str(lowered.program)
    assert lowered.code == slope.jit(lambda x: x.tanh()).lower(slope.ones(17, 3)).code


def test_a_value_never_changes(backend):
    source = X.copy()
    same, double = slope.jit(lambda x: (x, x * 2))(source)
    source[:] = 9
    assert_close([same, double], [X, 2 * X])
    with pytest.raises(ValueError, match="read-only"):
        double.numpy()[0] = 1


def test_donation(backend):
    step = slope.jit(lambda s, x: {"a": s["b"] + x, "b": s["a"].flip(0) * 2}, donate_argnums=0)
    x = slope.tensor(X)

    def fresh():
        return {"a": slope.tensor(X), "b": slope.tensor(2 * X)}

    state, expected = fresh(), {"a": X, "b": 2 * X}
    for _ in range(4):
        old, state = state, step(state, x)
        expected = {"a": expected["b"] + X, "b": expected["a"][::-1] * 2}
        assert_close(state, expected)
    for use in old["a"].tolist, lambda: old["b"] + 1, lambda: step(old, x):
        with pytest.raises(errors.DonatedError, match="donate"):
            use()
    assert "donated" in repr(old["a"])

    # Whatever shares memory with a donated tensor keeps its contents.
    view, clone, row = state["a"].numpy(), state["b"].clone(), state["b"][:2]
    step(state, x)
    assert_close([slope.tensor(view), clone, row], [*expected.values(), expected["b"][:2]])

    twice = step(fresh(), x)["a"]
    assert_close(step({"a": twice, "b": twice}, twice), {"a": 6 * X, "b": 6 * X[::-1]})
    array = X.copy()
    step({"a": array, "b": array}, x)
    assert array.tolist() == x.tolist() == X.tolist()


def test_a_failed_call_loses_nothing(backend):
    step = slope.jit(lambda x, i: x * 2 + x[i], donate_argnums=0)
    x = step(slope.tensor(X), slope.tensor(0))
    gone = slope.arange(1).sum()
    slope.jit(lambda i: i, backend="numpy", donate_argnums=0)(gone)
    with pytest.raises(IndexError):
        step(x, slope.tensor(3))
    with pytest.raises(errors.DonatedError):
        step(x, gone)
    with pytest.raises(errors.TransformError):
        step(x, object())
    assert_close(x, 2 * X + X[0])


@pytest.mark.parametrize(
    "twins",
    [
        slope.jit(lambda x: (x + 1,) * 2),
        lambda x: (slope.jit(lambda x: x)(x), x),
        lambda x: slope.grad(lambda a, b: ((a + b) * x).sum(), (0, 1))(x, x),
        lambda x: (slope.cond(True, lambda: x, lambda: -x), x),
        lambda x: (slope.scan(lambda c, _: (c, None), x, length=2)[0], x),
        lambda x: (slope.while_loop(lambda _: False, slope.neg, x), x),
    ],
)
def test_donating_one_result_spares_an_equal_one(twins):
    first, second = twins(slope.tensor(X))
    expected = second.tolist()
    slope.jit(slope.neg, donate_argnums=0)(first)
    assert second.tolist() == expected


def test_nothing_is_donated_inside_another_transform():
    x, square = slope.tensor(X), slope.jit(lambda x: x * x, donate_argnums=0)
    assert_close([slope.grad(lambda x: square(x).sum())(x), x], [2 * X, X])


def test_masks(backend):
    def f(x):
        y = x.clone()
        y[x < 0] = 0.0
        return y

    assert_close(slope.jit(f)(X), np.maximum(X, 0))
    for shrink in lambda x: x[x > 0], slope.nonzero, slope.unique:
        with pytest.raises(errors.TracedValueError, match=r"inside jit.*(where|sort|mask)"):
            slope.jit(shrink)(X)


same = lambda x: x


class Opaque:
    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: slope.jit(lambda x: 1 if x else 0)(1.0), errors.TracedValueError, "slope.cond"),
        (lambda: slope.jit(lambda x: x.sum().item())(X), errors.TracedValueError, "Return it"),
        (lambda: slope.jit(np.asarray)(X), errors.TracedValueError, "NumPy"),
        (lambda: slope.jit(same, backend="abacus"), errors.BackendError, "'abacus'.*numpy"),
        (lambda: slope.set_backend("abacus"), errors.BackendError, "Installed"),
        (lambda: slope.jit(same)([Opaque(1)]), errors.TransformError, r"x\[0\] is a Opaque"),
        (lambda: slope.jit(lambda x: Opaque(x))(X), errors.TransformError, "register_node"),
        (lambda: slope.jit(lambda x: lambda: x)(X), errors.TransformError, "hide traced"),
        (lambda: slope.jit(same, static_argnames="y"), errors.TransformError, "are: x"),
        (lambda: slope.jit(same, static_argnames="x")(X), errors.TransformError, "hashable"),
        (lambda: slope.jit(same, donate_argnums=1)(X), errors.TransformError, "donate_argnums"),
        (lambda: slope.jit(same)(slope.TensorSpec((), "bool")), errors.TransformError, "lower"),
        (lambda: slope.jit("f"), TypeError, "takes a function"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_deep_copy_of_a_jitted_module_has_its_own_weights():
    model, x = slope.nn.Linear(2, 1, bias=False), slope.ones(2)
    slope.nn.init.ones_(model.weight)
    fn, plain = slope.jit(model), slope.jit(slope.neg)
    twin = copy.deepcopy(fn)
    slope.nn.init.zeros_(model.weight)
    assert (fn(x).item(), twin(x).item()) == (0, 2)
    assert copy.deepcopy(plain) is plain


def test_large_zeros_and_unread_arguments_stay_out_of_a_compiled_call(backend):
    @slope.jit(donate_argnums=1)
    def split(unread, x):
        return slope.zeros_like(unread), -slope.zeros_like(unread), x + 1

    zeros, negative, x = split(slope.ones(200, 100), slope.ones(3))
    assert (zeros.shape, zeros.numpy().strides, x.tolist()) == ((200, 100), (0, 0), [2, 2, 2])
    assert np.signbit(negative.numpy()).all() and not np.signbit(zeros.numpy()).any()
    rows = slope.arange(200.0)[:, None]
    added = slope.jit(lambda total, rows: total + rows, donate_argnums=0)(zeros, rows)
    np.testing.assert_array_equal(added.numpy(), rows.expand(200, 100).numpy())

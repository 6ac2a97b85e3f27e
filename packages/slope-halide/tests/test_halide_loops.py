"""Loops that run as one native function, what is updated in place in them, and the sort kernel."""

import numpy as np
import pytest

import slope
from slope import primitives as p
from slope._compiler.pipeline import prepare
from slope.backend import get_backend
from slope.testing import _cases, _conformance, assert_close
from slope_halide._plan import native


def jit(fn, **options):
    return slope.jit(fn, "halide", **options)


def steps_of(fn, *args):
    """The plan's instructions, as text."""
    return jit(fn).lower(*args).code.split("\n\n")[0].splitlines()[1:]


def in_a_loop(case):
    def fn(*values):
        def step(_, rows):
            out = case.fn(*rows)
            return [], out if isinstance(out, list) else [out]

        stacked = [p.reshaped(x, (1, *x.shape)) for x in values]
        results = p.scan_over(step, [], stacked, 1)[1]
        return [p.reshaped(y, y.shape[1:]) for y in results]

    return case._replace(fn=fn)


@pytest.mark.parametrize(
    "dtype",
    [
        x if x.name in ("float32", "int8", "bool") else pytest.param(x, marks=pytest.mark.sweep)
        for x in _cases.DTYPES
    ],
    ids=str,
)
def test_the_conformance_cases_as_native_code(dtype, monkeypatch):
    monkeypatch.setattr(native, "_MOST_POINTS", 4096)
    monkeypatch.setattr(native, "_MOST_WORK", 1 << 22)
    makers = _cases.elementwise, _cases.casts, _cases.shapes, _cases.reductions, _cases.indexing
    cases = [in_a_loop(case) for maker in (*makers, _cases.edge_shapes) for case in maker(dtype)]
    assert _conformance._problems(cases, "halide") == []


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dynamic", [{}, {"xs": {0: "n"}}], ids=["static", "dynamic"])
def test_a_long_scan_is_cut_into_calls(monkeypatch, reverse, dynamic):
    monkeypatch.setattr(native, "_WORK_OF_A_CALL", 200)

    def fn(xs):
        def step(carry, x):
            return (carry[1], (carry[0] * 0.5 + x).flip(0)), carry[0].sum()

        return slope.scan(step, (xs[0], xs[0] * 2), xs, reverse=reverse)

    run = jit(fn, dynamic_dims=dynamic)
    for n in (1, 41, 60) if dynamic else (41,):
        xs = slope.randn(n, 3)
        assert_close(run(xs), fn(xs))


def test_branches_and_scans_within_a_loop_are_part_of_its_function():
    def fn(x):
        def body(carry):
            inner, ys = slope.scan(lambda c, y: (c * 0.9 + y, c), carry[1].sum(), carry[1])
            return carry[0] + 1, slope.cond(inner > 3, lambda: ys * 0.25, lambda: ys.flip(0) + 1)

        return slope.while_loop(lambda carry: carry[0] < 9, body, (0, x))

    x = slope.randn(5)
    assert_close(jit(fn)(x), fn(x))
    head, call, back = steps_of(fn, x)[-3:]
    assert "unless" in head and call.endswith("while") and "go to" in back


@pytest.mark.parametrize("width", [1, 200], ids=["native", "kernels"])
def test_a_step_touches_only_its_own_rows_of_a_large_array(width):
    def write(out, at):
        def step(out, i):
            return slope.cond(i > 2, lambda a: a.at[i].add(a[i - 1]), lambda a: a, out), None

        return slope.scan(step, out, at)[0]

    def read(x, at):
        return slope.scan(lambda total, i: (total + x[i].square().sum(), None), 0.0, at)[0]

    x, at = slope.randn(5000, width), slope.tensor([3, 1, 4, 4, 4999, -2])
    for fn in write, slope.grad(read):
        assert_close(jit(fn)(x, at), fn(x, at))
        with slope.profile() as profile:
            jit(fn)(x, at)
        assert sum(kernel.bytes for kernel in profile.kernels) < 3 * x.numel() * 4


@pytest.mark.parametrize("dtype", [slope.float32, slope.float64, slope.int16])
def test_a_brief_branch_becomes_selects(dtype):
    def fn(out, at, xs):
        def step(carry, row):
            (i, x), sides = row, (lambda a, n: (a.at[i].set(x), n + x), lambda a, n: (a, n * 2))
            return slope.cond(x > 0, *sides, *carry), None

        return slope.scan(step, (out, xs[0]), (at, xs))[0]

    out, xs = slope.arange(500).to(dtype), slope.tensor([1, -1, 2, 3, 0]).to(dtype)
    at = slope.tensor([7, 900, -1, 7, 3])  # out of range only where nothing is written
    assert_close(jit(fn)(out, at, xs), fn(out, at, xs), 0, 0)
    assert "cond" not in str(
        prepare(jit(fn).lower(out, at, xs).program, get_backend("halide")).program
    )
    with pytest.raises(IndexError):
        jit(fn)(out, at, xs.abs())


def test_a_branch_spares_an_operand_that_is_still_needed():
    def fn(flag, x):
        y = x * 2
        a, b = slope.cond(flag, lambda y: (y.at[0].set(7.0), y), lambda y: (y, y.flip(0)), y)
        c = slope.cond(flag, lambda a: a.at[1].set(8.0), lambda a: a, a)
        return a + 1, b, c

    x = slope.randn(300)
    for flag in slope.tensor([True, False]):
        assert_close(jit(fn)(flag, x), fn(flag, x))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "uint64", "bool"])
def test_sorting_by_heap_and_by_digits(dtype):
    rng = np.random.default_rng(0)
    x = slope.tensor(rng.choice(_cases.special(getattr(slope, dtype)), (37, 300)), dtype)
    y = slope.tensor(rng.normal(size=(37, 300)) * 50).to(dtype)

    def fn(x):
        return (
            x.argsort(),
            x.topk(5).indices,
            x.topk(200).indices,
            x[:, :9].argsort(descending=True),
        )

    with get_backend("halide").under_test(3) as backend:
        run = slope.jit(fn, backend)
        for given in x, y:
            assert_close(run(given), fn(given))
    assert "from Python" not in jit(fn).lower(x).code


def test_sorting_at_a_dynamic_length():
    run = jit(lambda x: x[:, 1:].argsort(), dynamic_dims={"x": {0: "rows", 1: "n"}})
    for shape in (1, 1), (3, 20), (40, 500):
        x = slope.randn(shape)
        assert_close(run(x), x[:, 1:].argsort())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("beside_halves", [False, True], ids=["native", "by Halide"])
def test_a_few_angles_in_a_loop_go_to_the_c_library(dtype, beside_halves):
    def fn(xs):
        def step(_, x):
            extra = x.bfloat16().isnan().to(x.dtype) * 0 if beside_halves else 0
            return None, [x.sin() + extra, x.cos() + extra, x[0].tan()]

        return slope.scan(step, None, xs)[1]

    xs = np.array([[0.3, -2], [1e22, np.pi], [np.inf, np.nan], [1e-30, -7e5]], dtype)
    code = jit(fn).lower(xs).code
    assert ("hl.cos(" if beside_halves else "@llvm.cos") in code and "@llvm.tan" in code
    with np.errstate(invalid="ignore"):
        wanted = np.sin(xs), np.cos(xs), np.tan(xs[:, 0])
    for a, b in zip(jit(fn)(xs), wanted, strict=True):
        np.testing.assert_allclose(a, b, 4 * np.finfo(dtype).eps)


def test_many_angles_in_a_loop_stay_in_vectors():
    fn = jit(lambda x: slope.fori_loop(0, 9, lambda _, x: x.sin(), x))
    assert "llvm.sin" not in fn.lower(slope.ones(16)).code

"""`debug_print`, against the lines that Python's own loops and `print` would give."""

import numpy as np
import pytest

import slope
from slope import debug_print


def lines(capsys):
    return capsys.readouterr().out.splitlines()


def test_lines_come_in_order_out_of_branches_and_loops(mode, capsys):
    def fn(x):
        debug_print("start {} {name} {z}", x, name="a", z=x[1] * 1j)

        def step(total, row):
            debug_print("twice")
            debug_print("twice")
            slope.cond(row > 1, lambda: debug_print("big {:.2f}", row), lambda: None)
            return total + row, None

        def halve(n):
            debug_print("n={:d}", n)
            return n // 2

        total = slope.scan(step, x[0] * 0, x)[0]
        slope.while_loop(lambda n: n > 0, halve, total.long())
        return total

    x = slope.tensor([1.0, 2.5])
    for _ in range(2):
        assert mode(fn)(x).item() == 3.5
        wanted = [f"start {x!r} a 2.5j", *["twice"] * 4, "big 2.50", "n=3", "n=1"]
        assert lines(capsys) == wanted


def test_a_derivative_prints_once_and_vmap_prints_for_each_example_that_gets_there(mode, capsys):
    def positive(x):
        debug_print("positive {}", x)
        return x * x

    def fn(x):
        x = slope.checkpoint(lambda x: (debug_print("saw {}", x), 2 * x)[1])(x)
        return slope.cond(x > 0, positive, lambda x: -x, x)

    x = slope.tensor([1.0, -1.0, 3.0])
    np.testing.assert_allclose(mode(slope.vmap(slope.grad(fn)))(x), [8, -2, 24])
    assert lines(capsys) == ["saw 1.0", "saw -1.0", "saw 3.0", "positive 2.0", "positive 6.0"]
    both = mode(lambda x: slope.grad(fn)(x) + slope.jvp(fn, (x,), (x,))[1])
    assert both(x[0]).item() == 16
    assert lines(capsys) == ["saw 1.0", "positive 2.0"] * 2


def test_what_came_before_an_error_is_printed_and_nothing_after(mode, capsys):
    def fn(x, at):
        def step(total, i):
            debug_print("{}", i)
            return total + x[i], None

        return slope.scan(step, x[0], at)[0]

    with pytest.raises(IndexError):
        mode(fn)(slope.ones(3), slope.tensor([0, 7, 1]))
    assert lines(capsys) == ["0", "7"]


def test_a_function_that_is_called_twice_prints_twice(capsys):
    inner = slope.jit(lambda x: debug_print("{}", x), "numpy")
    slope.jit(lambda x: (inner(x), inner(x)), "numpy")(0.1)
    assert lines(capsys) == ["0.1", "0.1"]


def test_lines_that_do_not_fit_are_counted(capsys):
    def fn(x):
        return slope.fori_loop(0, 20, lambda i, x: (debug_print("{}", x), x + 1)[1], x)

    slope.jit(fn, "numpy")(slope.zeros(1 << 17, dtype=slope.int8))
    printed = lines(capsys)
    assert len(printed) == 17 and "15, 15" in printed[15] and "4 later line(s)" in printed[16]


def test_one_trace_prints_at_every_size(backend, capsys):
    def fn(x):
        return slope.scan(lambda c, row: (debug_print("{} of {}", row, x), None), None, x)[0]

    jitted = slope.jit(fn, backend, dynamic_dims={"x": {0: "n"}})
    for x in slope.arange(2), slope.arange(3):
        jitted(x)
        assert lines(capsys) == [f"{i} of {x!r}" for i in range(len(x))]


@pytest.mark.parametrize("args", [("{} {}", 1), ("{:.3f}", np.ones(2)), ("{name}",)])
def test_a_template_that_does_not_fit_is_refused_while_tracing(args):
    with pytest.raises(ValueError, match="does not fit its arguments"):
        slope.jit(lambda: debug_print(*args)).lower()
    with pytest.raises(TypeError, match="must be a str"):
        debug_print(slope.ones(1))


def test_an_export_leaves_printing_out_and_says_so(tmp_path, capsys):
    fn = slope.jit(lambda x: (debug_print("{}", x), x + 1)[1], "numpy")
    with pytest.warns(RuntimeWarning, match="left out"):
        fn.export(tmp_path / "quiet", slope.ones(2))
    assert lines(capsys) == []

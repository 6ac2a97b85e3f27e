"""The Program: its checker, its printer and the passes over it."""

import gc

import pytest

import slope
from slope import backend as b
from slope import primitives as p
from slope._program.staging import stage_closed
from slope.errors import ProgramError
from slope.extend import to_tensor, to_value

VECTOR = slope.TensorSpec((3,), slope.float32)
INDEX = slope.TensorSpec((), slope.int64)


def traced(fn, *specs):
    """The Program of a function that returns one tensor, before any pass."""
    return stage_closed(lambda *xs: [to_value(fn(*map(to_tensor, xs)))], specs or [VECTOR])


def names(program):
    b.check_program(program)
    return [equation.primitive.name for equation in program.walk()]


def test_the_printer_indents_sub_programs():
    program = traced(lambda x: slope.scan(lambda c, row: (c * row, None), 1.0, x.exp())[0])
    assert str(program).splitlines() == [
        "program(v0: float32[3]):",
        "  v1: float32[3] = exp(v0)",
        "  v2: float32[] = scan(1.0, v1, consts=0, carries=1, length=3, reverse=False)",
        "    body(v3: float32[], v4: float32[]):",
        "      v5: float32[] = mul(v3, v4)",
        "      return v5",
        "  return v2",
    ]


def test_text_in_a_graph_is_escaped():
    def fn(x):
        p.check.bind([x < 0, x], {"error": ValueError, "message": '"]; evil [label="\\'})
        return [x]

    dot = stage_closed(fn, [INDEX]).to_dot()
    (line,) = [line for line in dot.splitlines() if "evil" in line]
    assert line.replace("\\\\", "").replace('\\"', "").count('"') == 2


def test_the_checker_finds_each_kind_of_fault():
    x, y, stray = (b.Var(*VECTOR) for _ in range(3))
    wide, count = b.Var((4,), slope.float32), b.Var((3,), slope.int64)
    sine = b.Equation(p.sin, (x,), {}, (y,))
    b.check_program(b.Program([x], [sine], [y]))
    broken = b.Program([x], [], [stray])
    sides = {"if_true": broken, "if_false": broken}
    flag = b.Literal(True, slope.bool)
    for program, message in [
        (b.Program([x, x], [], []), "input list defines"),
        (b.Program([x], [sine, sine], [y]), r"equation 1 \(sin\) defines"),
        (b.Program([], [sine], [y]), "not defined"),
        (broken, "output list uses"),
        (b.Program([x], [sine._replace(outputs=(wide,))], []), r"declared to give float32\[4\]"),
        (b.Program([x, wide], [b.Equation(p.add, (x, wide), {}, (y,))], []), "ill typed"),
        (b.Program([x, count], [b.Equation(p.add, (x, count), {}, (y,))], []), "ill typed"),
        (b.Program([x], [b.Equation(p.cond, (flag, x), sides, (y,))], []), "output list uses"),
    ]:
        with pytest.raises(ProgramError, match=message):
            b.check_program(program)


def test_inlining():
    program = traced(slope.jit(lambda x: slope.checkpoint(slope.jit(slope.sin))(x).cos()))
    assert names(program) == ["call", "checkpoint", "call", "sin", "cos"]
    assert names(b.inline(program)) == ["sin", "cos"]


def test_a_constant_predicate_picks_its_side():
    assert names(b.inline(traced(lambda x: slope.cond(False, slope.sin, slope.cos, x)))) == ["cos"]


def test_dead_code_goes_from_loops_too():
    def f(x):
        x.cos()
        return slope.scan(lambda c, row: (c + row, (row.exp(), row.sin())), 0.0, x)[1][1]

    assert names(b.remove_dead_code(traced(f))) == ["scan", "add", "sin"]


def test_a_check_is_never_dead():
    def f(x, i):
        slope.cond(i > 0, lambda: x[i], lambda: 0.0)
        return x

    kept = names(b.remove_dead_code(traced(f, VECTOR, INDEX)))
    assert {"cond", "check"} <= set(kept)
    assert "gather" not in kept


def test_common_subexpressions():
    program = traced(lambda x: x.sin().exp() + x.sin().exp())
    assert names(b.merge_duplicates(program)) == ["sin", "exp", "add"]


def test_zeros_of_either_sign_are_not_merged():
    def f(x):
        return slope.cat([x * 0.0, x * -0.0, *(slope.pad(x, (1, 0), value=v) for v in (0.0, -0.0))])

    kept = names(b.merge_duplicates(traced(f)))
    assert (kept.count("mul"), kept.count("pad")) == (2, 2)


def test_simplification_is_exact():
    assert names(b.simplify(traced(lambda x: x.clone().detach()))) == []
    assert names(b.simplify(traced(lambda x: x * 0 + 0))) == ["mul", "add"]


def test_a_rewrite_reaches_sub_programs_and_its_own_results():
    def rule(primitive, args, params):
        if primitive is p.tan:
            return p.sin(*args) / p.cos(*args)
        return p.sin(args[0] + 1.57) if primitive is p.cos else None

    program = traced(lambda x: slope.cond(x.any(), slope.tan, slope.exp, x))
    assert names(b.rewrite(program, rule))[-6:] == ["cond", "sin", "add", "sin", "div", "exp"]


def test_a_pass_leaves_the_garbage_collector_as_it_was():
    with pytest.raises(ZeroDivisionError):
        b.rewrite(traced(slope.sin), lambda *_: 1 / 0)
    assert gc.isenabled()
    gc.disable()
    try:
        b.simplify(traced(slope.sin))
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_specialising_symbols():
    def f(x):
        return slope.scan(lambda c, row: (c + x.mean(), row), 0.0, slope.cat([x, x]))[1]

    program = traced(f, slope.TensorSpec((b.Size.symbol("n"),), slope.float32))
    assert program.symbols == {"n": (0, 0)}
    fixed = b.specialise(program, {"n": 4})
    b.check_program(fixed)
    assert (fixed.symbols, fixed.outputs[0].shape) == ({}, (8,))


def test_last_uses():
    program = traced(lambda x: x.sin().cos() * x)
    (x,), (sine, cosine, _) = program.inputs, [eq.outputs[0] for eq in program.equations]
    assert program.last_uses == ((), (sine,), (cosine, x))


def test_a_program_of_50_000_ops():
    def chain(x):
        for _ in range(25_000):
            x = x.sin() * 1.5
        return x.sum()

    program = slope.jit(slope.grad(chain)).lower(VECTOR).program
    assert names(program).count("cos") == 25_000
    assert len(str(program).splitlines()) == len(program.equations) + 2

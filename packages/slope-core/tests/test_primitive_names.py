"""Core's own primitives: their names, which must leave users' free, and their decompositions."""

import subprocess
import sys
import textwrap

from slope._base.values import PRIMITIVES
from slope._decompositions.table import TABLE
from slope._primitives.families import in_table
from slope._wiring import _decompose

# Those of the first release. Never add to them.
RELEASED = """
    abs acos acosh add and argmax argmin argsort asin asinh atan atan2 atanh barrier bitcast
    broadcast call cast ceil check checkpoint concatenate cond conj conv conv_input conv_weight copy
    cos cosh cumprod cumsum custom_jvp custom_vjp div dot_general eq erf exp expm1 first_max flip
    floor floor_div fold gather hypot imag iota irreversible le log log10 log1p log2 logaddexp lt
    max maximum min minimum mul ne neg not or pad pow prod random_bits real relu remainder reshape
    round scan scatter select shift_left shift_right sigmoid sign sin sinh size_of slice sqrt
    stop_gradient sub sum tan tanh transfer transpose trunc unfold while xor
"""


def run(script):
    """In a process of its own, where no test has defined a primitive."""
    return subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)


def test_each_name_was_released_or_begins_with_slope():
    names = run("""
        import importlib, pkgutil, slope
        from slope._base.values import PRIMITIVES

        for module in pkgutil.walk_packages(slope.__path__, "slope."):
            if ".runner." not in module.name:  # which is for copying into exports
                importlib.import_module(module.name)
        print(*PRIMITIVES)
    """).split()
    assert {name for name in names if not name.startswith("slope.")} == set(RELEASED.split())
    assert "slope.mul_add" in names


def test_a_user_may_take_the_name_of_a_later_primitive():
    printed = run("""
        import slope
        from slope.extend import Primitive, apply
        from slope.primitives import mul_add

        mine = Primitive("mul_add", decompose=lambda x: mul_add(x, x, x))
        spec = slope.TensorSpec((), slope.float32)
        for fn in (lambda x: apply(mine, x), slope.value_and_grad(lambda x: apply(mine, x))):
            print(slope.jit(fn).lower(spec).program.equations[0].primitive)
    """)
    assert printed.split() == ["mul_add", "slope.mul_add"]


def test_the_table_has_just_the_decompositions_that_are_looked_up_in_it():
    primitives = PRIMITIVES.values()
    assert {x for x in primitives if getattr(x.decompose, "func", None) is _decompose} == set(TABLE)
    assert [x for x in primitives if x.decompose is in_table] == []


def test_importing_slope_leaves_the_decompositions_for_later():
    assert run("import slope, sys; print('slope._decompositions' in sys.modules)") == "False\n"

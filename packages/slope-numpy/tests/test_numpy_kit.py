"""`slope.testing` covers every primitive, and finds the faults that are planted for it."""

import re
import threading

import pytest

import slope
from slope import primitives as p
from slope import testing
from slope.extend import Primitive
from slope.testing import _conformance
from slope.testing._cases import DTYPES
from slope.testing._programs.recipes import recipe_of
from slope_numpy import NumpyBackend, aligned_empty


class Faulty(NumpyBackend):
    def __init__(self, primitive, replacement):
        self.primitive, self.replacement = primitive, replacement

    def rewrite(self, primitive, args, params):
        return self.replacement(*args, **params) if primitive is self.primitive else None


def test_every_primitive_has_a_case():
    seen = set()
    for maker in _conformance._MAKERS.values():
        for dtype in (slope.float32, slope.uint64, slope.int16):
            for case in maker(dtype):
                traced = slope.jit(lambda *xs, case=case: _conformance._results(case, xs))
                seen |= traced.lower(*case.args)._entry.traced.program.primitives
    public = {item for item in vars(p).values() if isinstance(item, Primitive)}
    # The group "calls" has the first two. A backend need not have `eig`, and sees the last three
    # only where it leaves `solve` to core.
    assert public - seen == {p.size_of, p.apply_each, p.eig, p.lu, p.row_order, p.triangular_solve}


@pytest.mark.parametrize(
    ("group", "primitive", "replacement", "message"),
    [
        ("elementwise", p.maximum, lambda x, y: p.select(x > y, x, y), r"maximum.*expected nan"),
        ("elementwise", p.expm1, lambda x: p.exp(x) - 1, "expm1"),
        ("elementwise", p.neg, lambda x: 0 - x, r"neg.*got 0.0, expected -0.0"),
        ("reductions", p.argmin, lambda x, axis: p.argmax(x, axis=axis), "argmin"),
        ("shapes", p.flip, lambda x, axes: x, "flip"),
    ],
)
def test_conformance_finds_a_fault(group, primitive, replacement, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_conformance(Faulty(primitive, replacement), group, [slope.float32])


def test_random_programs_find_a_fault_and_shrink_it():
    with pytest.raises(AssertionError, match=r"seed \d+: result") as failure:
        testing.check_random_programs(Faulty(p.cumsum, lambda x, axis: x), range(30), largest=5000)
    shrunk = re.search(
        r"It shrinks to .*steps=\(\d+,\), transforms=\(\).*\n.*\n(.*)", str(failure.value)
    )
    assert shrunk[1].strip() == "running"


def test_random_programs_find_a_small_error_in_a_special_function():
    faulty = Faulty(p.erf, lambda x: p.tanh(x * 1.128 + x * x * x * 0.1))
    with pytest.raises(AssertionError, match="elements differ"):
        testing.check_random_programs(faulty, range(60), largest=400)


def test_random_programs_find_a_read_of_memory_that_was_never_written():
    unwritten = Primitive("unwritten", decompose=lambda x: x)
    unwritten.lowerings["numpy"] = lambda x: aligned_empty(x.shape, x.dtype) * 0
    faulty = Faulty(p.relu, lambda x: p.maximum(x, 0) + unwritten(x))
    with pytest.raises(AssertionError, match="got nan"):
        testing.check_random_programs(faulty, range(30), largest=400)


def test_random_programs_bound_the_time_of_a_compile():
    class Stuck(NumpyBackend):
        def emit(self, program, options):
            threading.Event().wait()

    with pytest.raises(AssertionError, match=r"seed 0: .*took more than 0\.1 s"):
        testing.check_random_programs(Stuck(), [0], seconds=0.1)


def test_a_third_of_the_random_programs_are_dynamic_and_all_dtypes_occur():
    recipes = [recipe_of(seed, 400_000) for seed in range(900)]
    assert sum(recipe.is_dynamic for recipe in recipes) == 300
    assert {recipe.dtype for recipe in recipes} == set(DTYPES)
    assert {recipe.threads for recipe in recipes} == set(range(1, 9))
    assert max(max(recipe.shape) for recipe in recipes) > 3000


def test_check_grads_finds_a_fault_of_the_second_order():
    @slope.custom_jvp
    def cube(x):
        return x**3

    cube.defjvp(lambda xs, ts: (cube(*xs), 3 * xs[0] * xs[0].detach() * ts[0]))
    x = slope.tensor([0.5, 2.0], slope.float64)
    testing.check_grads(cube, [x], order=1)
    with pytest.raises(AssertionError, match="forward over forward"):
        testing.check_grads(cube, [x])
    with pytest.raises(slope.errors.DTypeError, match="float64"):
        testing.check_grads(cube, [x.float()])

"""`slope.testing` covers every primitive, and finds the faults that are planted for it."""

import pytest

import slope
from slope import primitives as p
from slope import testing
from slope.extend import Primitive
from slope.testing import _conformance
from slope_numpy import NumpyBackend


class Faulty(NumpyBackend):
    def __init__(self, primitive, replacement):
        self.primitive, self.replacement = primitive, replacement

    def rewrite(self, primitive, args, params):
        return self.replacement(*args, **params) if primitive is self.primitive else None


def test_every_primitive_has_a_case():
    seen = set()
    for maker in _conformance._MAKERS.values():
        for dtype in (slope.float32, slope.uint64):
            for case in maker(dtype):
                traced = slope.jit(lambda *xs, case=case: _conformance._results(case, xs))
                seen |= traced.lower(*case.args)._entry.traced.program.primitives
    public = {item for item in vars(p).values() if isinstance(item, Primitive)}
    # The group "calls" has the first two; the others are for complex numbers, which are eager.
    assert public - seen == {p.check, p.size_of, p.real, p.imag, p.conj}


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


def test_random_programs_find_a_fault():
    with pytest.raises(AssertionError, match=r"seed \d+"):
        testing.check_random_programs(Faulty(p.tanh, lambda x: p.sin(x)), range(30))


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

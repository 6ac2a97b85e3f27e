"""The backend is found through its entry point, and passes the conformance kit."""

import pytest

import slope
from slope import testing

QUICK = [slope.bool, slope.int8, slope.bfloat16, slope.float32]


def test_it_is_installed_and_is_not_the_default():
    assert "c" in slope.backends()
    double = slope.jit(lambda x: x + x)
    assert "void run" not in double.lower(1.0).code
    with slope.use_backend("c"):
        assert "void run" in double.lower(1.0).code


@pytest.mark.parametrize("group", testing.GROUPS)
def test_conformance(group):
    testing.check_conformance("c", group, QUICK)


def test_random_programs():
    testing.check_random_programs("c", range(10), largest=2000)


@pytest.mark.sweep
def test_every_dtype_and_many_programs():
    testing.check_conformance("c")
    testing.check_random_programs("c", range(10, 100), largest=2000)

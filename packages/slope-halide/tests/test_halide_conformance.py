"""The conformance kit and the random programs."""

import pytest

from slope import testing


@pytest.mark.parametrize("group", testing.GROUPS)
def test_conformance(group):
    testing.check_conformance("halide", group)


def test_random_programs():
    testing.check_random_programs("halide", range(50))


@pytest.mark.sweep
@pytest.mark.parametrize("start", range(0, 2000, 100))
def test_two_thousand_random_programs(start):
    testing.check_random_programs("halide", range(start, start + 100))

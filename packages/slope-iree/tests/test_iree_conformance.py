"""The conformance kit on IREE."""

import pytest

import slope
from slope import testing

DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"
# Every group runs in float32, and in the dtypes that take a path of their own through it.
QUICK = {
    "elementwise": "bool uint8 int64 float64",
    "casts": "bool uint64 bfloat16 float64",
    "shapes": "uint64",
    "reductions": "uint8",
    "indexing": "bool",
    "products": "int8",
}


def cases():
    for group in testing.GROUPS:
        for name in DTYPES.split() if group != "calls" else ["float32"]:
            quick = name == "float32" or name in QUICK.get(group, "").split()
            yield pytest.param(group, name, marks=() if quick else pytest.mark.sweep)


@pytest.mark.parametrize(("group", "dtype"), list(cases()))
def test_conformance(group, dtype):
    testing.check_conformance("iree", group, [getattr(slope, dtype)])


@pytest.mark.sweep
@pytest.mark.usefixtures("iree_schedules")
@pytest.mark.parametrize("group", testing.GROUPS)
def test_conformance_of_what_dynamic_sizes_use(group):
    testing.check_conformance("iree", group, [slope.float32, slope.uint8])


def test_random_programs():
    testing.check_random_programs("iree", range(10), together=10)


@pytest.mark.sweep
@pytest.mark.usefixtures("iree_schedules")
def test_random_programs_that_met_faults_in_irees_own_fusion():
    seeds = [49, 103, 135, 167, 170, 218, 244, 253, 659, 1058, 1089]
    testing.check_random_programs("iree", seeds, together=11)


@pytest.mark.sweep
@pytest.mark.parametrize("start", range(0, 2000, 100))
def test_two_thousand_random_programs(start):
    testing.check_random_programs("iree", range(start, start + 100), together=10)

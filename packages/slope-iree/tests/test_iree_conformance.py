"""The conformance kit on IREE."""

import re

import pytest

import slope
from slope import testing
from slope_iree import _emit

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
def test_conformance_of_irees_own_schedules(group):
    testing.check_conformance("iree", group, [slope.float32, slope.uint8])


def mechanisms(source):
    text, tasks = source.text, map(int, re.findall(r"%tasks = arith.constant (\d+)", source.text))
    return {
        "a kernel that threads share": max(tasks, default=0) > 1,
        "a product": "@kernels::@product" in text,
        "a stage": "@kernels::@stage" in text,
        "an update in place": "@kernels::@update" in text,
        "a loop as one kernel": "@kernels::@loop" in text,
        "a branch in such a loop": bool(re.search(r"scf.if %\w+ \{", text)),
        "a loop or a branch of launches": "cf.cond_br" in text,
        "a donation in place": bool(source.in_place),
        "scratch memory": source.takes_scratch,
        "dynamic sizes": "tensor<?" in text,
        "dynamic sizes in a loop": "tensor<?" in text and "cf.cond_br" in text,
    }


def test_random_programs_reach_each_mechanism(monkeypatch):
    emit, reached = _emit.emit, {}

    def emitted(*args, **options):
        for name, found in mechanisms(source := emit(*args, **options)).items():
            reached[name] = reached.get(name) or found
        return source

    monkeypatch.setattr(_emit, "emit", emitted)
    testing.check_random_programs("iree", [*range(15), 166], together=1)
    assert [name for name, found in reached.items() if not found] == []


@pytest.mark.sweep
@pytest.mark.filterwarnings("default:.*so it is compiled for each:RuntimeWarning")
@pytest.mark.parametrize("start", range(0, 1000, 25))
def test_a_thousand_random_programs(start):
    testing.check_random_programs("iree", range(start, start + 25), together=1)

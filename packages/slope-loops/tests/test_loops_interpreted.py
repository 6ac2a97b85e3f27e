"""The conformance kit and the random programs on the reference interpreter."""

import pytest

import slope
from slope import primitives as p
from slope import testing
from slope_loops import interpreter
from slope_loops.interpreter import Interpreter
from slope_loops.policy import Policy
from slope_loops.stages import Control, Stage

USUAL = Policy(panel_width=lambda columns, itemsize: 16)
# Small programs reach under this one what only large ones do under the usual.
EAGER = Policy(
    in_lanes=lambda equation: True,
    most_arrays=6,
    most_nodes=40,
    in_cache_bytes=64,
    beyond_cache_bytes=256,
    flat_side=8,
    flat_ratio=1,
    recomputed_bytes=8,
    long_wait=0,
    longest_row=64,
    longest_column=64,
    part_depth=8,
    deepest_product=50,
    fewest_products=64,
    wide=16,
)


@pytest.mark.parametrize("group", ["shapes", "reductions", "indexing", "products"])
def test_conformance(group):
    testing.check_conformance(Interpreter(USUAL), group, [slope.float32, slope.uint8])


class Calling(Interpreter):
    """It lacks the sine and the cosine, so that they may come as long functions."""

    def supports(self, primitive):
        return primitive not in (p.sin, p.cos) and super().supports(primitive)


def mechanisms(fused):
    stages = [step for step in fused.walk() if isinstance(step, Stage)]
    nests = [nest for stage in stages for nest in stage.nests]
    return {
        "a stage": any(len(stage.nests) > 1 for stage in stages),
        "several reductions": any(len(nest.reductions) > 1 for nest in nests),
        "a product by rows": any(nest.period for nest in nests),
        "a placement in parts": any(not nest.whole and not nest.update for nest in nests),
        "a running total": any(nest.update and nest.update.running for nest in nests),
        "calls": any(nest.has_calls and len(nest.computes) > 9 for nest in nests),
        "a small loop": any(isinstance(step, Control) and step.small for step in fused.walk()),
    }


def test_random_programs_reach_each_mechanism(monkeypatch):
    partition, reached = interpreter.partition, {}

    def partitioned(*args):
        for name, found in mechanisms(fused := partition(*args)).items():
            reached[name] = reached.get(name) or found
        return fused

    monkeypatch.setattr(interpreter, "partition", partitioned)
    testing.check_random_programs(Interpreter(EAGER), range(60), largest=5000)
    testing.check_random_programs(Calling(EAGER), [106], largest=5000)
    assert [name for name, found in reached.items() if not found] == []


@pytest.mark.sweep
@pytest.mark.parametrize("start", range(0, 1000, 25))
def test_a_thousand_random_programs(start):
    policy, largest = (EAGER, 5000) if start % 50 else (USUAL, 50_000)
    backend = Interpreter(policy) if start % 100 != 25 else Calling(policy)
    testing.check_random_programs(backend, range(start, start + 25), largest=largest)

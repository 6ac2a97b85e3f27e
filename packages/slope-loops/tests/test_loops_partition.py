"""What shares a nest and a stage, and what the verifier refuses."""

import dataclasses

import pytest

import slope
from slope import primitives as p
from slope.backend import Elementwise, Equation
from slope.errors import ProgramError
from slope_loops.indices import Index, Loop
from slope_loops.nests import Load, loads_in
from slope_loops.partition import Group, elementwise_groups, partition
from slope_loops.policy import Policy
from slope_loops.stages import Stage
from slope_loops.verifier import verify


def traced(fn, *shapes, **options):
    specs = (slope.TensorSpec(shape, slope.float32) for shape in shapes)
    return slope.jit(fn, **options).lower(*specs).program


def fused(fn, *shapes, **policy):
    return partition(traced(fn, *shapes), Policy(verified=True, **policy))


def nests(fn, *shapes, **policy):
    return [len(stage.nests) for stage in fused(fn, *shapes, **policy).steps]


def softmax(x):
    return x.softmax(-1)


def moments(x):
    return x.sum(1), (x * x).sum(1), x.amax(1)


def test_the_policy_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Policy().cheap = 0


def test_a_product_takes_in_what_follows_it():
    assert nests(lambda x, w, b: slope.maximum(x @ w + b, 0), (64, 96), (96, 80), (80,)) == [1]


def test_nests_that_walk_the_same_rows_share_a_stage():
    assert nests(softmax, (512, 512)) == [4]
    assert nests(softmax, (512, 512), stages=False) == [1] * 4


def test_reductions_share_a_nest_if_they_share_terms():
    assert nests(moments, (16, 64)) == [1]
    assert nests(moments, (16, 64), most_reductions=1) == [1] * 3
    assert nests(lambda x: (x.sum(0), x.sum(1)), (64, 64)) == [1, 1]


def test_no_stage_has_more_arrays_than_the_policy_allows():
    steps = fused(lambda *xs: sum(x * x for x in xs), *[(300, 300)] * 40, most_arrays=7).steps
    assert max(len(stage.inputs + stage.outputs) for stage in steps) == 7


def test_what_the_policy_does_not_take_is_left_whole():
    steps = fused(
        lambda x: (x + 1).exp() * 2, (9,), takes=lambda eq: eq.primitive is not p.exp
    ).steps
    assert [type(step) for step in steps] == [Stage, Equation, Stage]


def test_a_loop_is_small_by_its_work_and_its_carry():
    def is_small(width, **policy):
        def fn(h, xs):
            return slope.scan(lambda h, x: (h * x, None), h, xs)[0]

        return fused(fn, (width,), (5, width), **policy).steps[0].small

    assert is_small(1000) and not is_small(1_000_000) and not is_small(1000, small_loop_carry=10)


def test_groups_compute_each_equation_once_at_any_size():
    def fn(x, y, scale):
        shared = x * (scale + 1)
        return shared.exp() + shared, y * scale, shared.sum()

    program = traced(fn, (5, 3), (5, 3), (), dynamic_dims={"x": {0: "n"}, "y": {0: "m"}})
    steps = elementwise_groups(program, Policy(lambda eq: isinstance(eq.primitive, Elementwise)))
    groups = [step for step in steps if isinstance(step, Group)]
    found = sorted([eq.primitive.name for eq in group.equations] for group in groups)
    assert found == [["add"], ["mul"], ["mul", "exp", "add"]]


def shift_a_load(steps):
    loads_in(steps[0].nests[0].nodes)[0].index += 1


def use_another_loop(steps):
    loads_in(steps[0].nests[0].nodes)[0].index = Index.of(Loop("j", 2))


def read_another_row(steps):
    nest, (made,) = steps[0].nests[1], steps[0].nests[0].results
    nest.loads[made] = [Index()]


def change_a_dtype(steps):
    nest = steps[0].nests[0]
    nest.results = {x: Load(slope.int32, Index(), x) for x in nest.results}


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (shift_a_load, "loads lie within"),
        (use_another_loop, "own loops"),
        (read_another_row, "only its own rows"),
        (change_a_dtype, "its array's dtype"),
        (lambda steps: steps[0].nests.reverse(), "only its own rows"),
        (lambda steps: steps[0].nests.pop(0), "complete before it is read"),
        (lambda steps: steps[0].nests.pop(), "each result is complete"),
        (lambda steps: steps.append(steps[0]), "stored once"),
    ],
)
def test_the_verifier_names_the_rule_that_is_broken(damage, rule):
    broken = fused(softmax, (512, 512))
    damage(broken.steps)
    with pytest.raises(ProgramError, match=rule):
        verify(broken)

"""The rewrites that keep channels last, which need no backend."""

import pytest

import slope
from slope import primitives as p
from slope.backend import (
    channels_at,
    channels_last,
    keep_channels_last,
    merge_duplicates,
    remove_dead_code,
    rewrite,
    simplify,
    specialise,
)

IMAGES = slope.TensorSpec((2, 3, 4, 5), slope.float32)


def like_a_convolution(primitive, args, params):
    """Computes `sin`, as `cos`, with channels last."""
    return channels_at(p.cos(channels_last(args[0], 1)), 1) if primitive is p.sin else None


def simplifying(*rules):
    def rule(primitive, args, params):
        results = (each(primitive, args, params) for each in rules)
        simpler = primitive.simplify(args, params)
        return simpler or next((result for result in results if result is not None), None)

    return rule


def steps(program):
    return [(eq.primitive.name, eq.params) for eq in remove_dead_code(program).equations]


def traced(fn):
    return slope.jit(fn).lower(IMAGES).program


CANCELLED = [
    ("transpose", {"order": (0, 2, 3, 1)}),
    ("cos", {}),
    ("flip", {"axes": (1,)}),
    ("cos", {}),
    ("transpose", {"order": (0, 3, 1, 2)}),
]


def test_transposes_cancel_and_those_that_stay_are_plain():
    rule = simplifying(like_a_convolution, keep_channels_last)
    found = steps(rewrite(traced(lambda x: x.sin().flip(2).sin()), rule))
    assert found == CANCELLED
    assert type(found[-1][1]["order"]) is tuple


@pytest.mark.parametrize("between", [simplify, merge_duplicates, lambda x: specialise(x, {})])
def test_the_layout_is_known_in_a_later_pass(between):
    first = rewrite(traced(lambda x: x.sin().flip(2).sin()), like_a_convolution)
    assert steps(rewrite(between(first), simplifying(keep_channels_last))) == CANCELLED


def test_a_transpose_that_the_user_wrote_is_left_alone():
    program = traced(lambda x: x.permute(0, 3, 1, 2).flip(2))
    assert steps(rewrite(program, simplifying(keep_channels_last))) == steps(program)

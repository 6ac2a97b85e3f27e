"""Convolutions and what follows them, against eager ops on whole numbers, where sums are exact."""

import gc
import random

import numpy as np
import pytest

import slope
from slope.nn import functional as F
from slope.testing import assert_close
from slope_numpy import host_pool


def whole(*shape):
    return slope.tensor(np.random.default_rng(shape).integers(-2, 3, shape).astype("float32"))


def check(fn, *args):
    def both(*args):
        out, pullback = slope.vjp(fn, *args)
        return out, pullback((out + 1).sign())

    assert_close(slope.jit(both, "halide")(*args), both(*args), 0, 0)


@pytest.mark.parametrize(
    ("shape", "weights", "settings"),
    [
        ((6, 8, 16, 16), (12, 8, 3, 3), {"padding": 1}),
        ((3, 6, 13, 11), (10, 3, 3, 2), {"padding": (2, 0), "dilation": 2, "groups": 2}),
        ((4, 5, 15, 14), (49, 5, 3, 3), {"padding": 1, "stride": 2}),
        ((2, 8, 9, 9), (8, 1, 3, 3), {"padding": 1, "groups": 8, "stride": (1, 2)}),
        ((2, 19, 6, 13), (19, 1, 3, 5), {"padding": (1, 2), "groups": 19}),
        ((1, 3, 16, 24), (20, 3, 8, 8), {"stride": 8}),
        ((2, 4, 5, 6, 7), (6, 4, 2, 3, 2), {"padding": 1}),
        ((8, 9, 4), (33, 9, 1), {"stride": 3}),
        ((2, 2, 9, 20), (3, 2, 2, 3), {"stride": (2, 1)}),
    ],
)
def test_convolutions_and_their_gradients(shape, weights, settings):
    conv = (F.conv1d, F.conv2d, F.conv3d)[len(shape) - 3]
    check(lambda x, w: conv(x, w, **settings), whole(*shape), whole(*weights))


@pytest.mark.parametrize(("margins", "fill"), [((0, 1, 2, 0), 0), ((1, -1, 0, 1), 0), ((1, 1), 2)])
def test_a_pad_before_a_convolution(margins, fill):
    def padded(x, w):
        return F.conv2d(F.pad(x, margins, value=fill), w, stride=2, padding=(1, 0))

    check(padded, whole(2, 3, 9, 12), whole(8, 3, 3, 3))


def test_a_permuted_residual_is_never_stored_in_planes():
    def block(x, y, w):
        image = F.pad(x.permute(0, 3, 1, 2) + y.permute(0, 3, 1, 2), (3, 3, 3, 3))
        return F.conv2d(image, w, groups=32).permute(0, 2, 3, 1)

    args = whole(1, 12, 14, 32), whole(1, 12, 14, 32) + 1, whole(32, 1, 7, 7)
    check(block, *args)
    plan = slope.jit(block, "halide").lower(*args).code.partition("packs them")[0]
    assert "transposed" not in plan and "float32[1, 32," not in plan and "rows=7" in plan


def test_lasting_weights_of_a_product_are_packed_once():
    x, weights = whole(24, 40), [whole(50, 40), whole(50, 40) + 1]
    run = slope.jit(lambda x, w: F.linear(x, slope.lasting(w)), "halide")

    def packs(w):
        with slope.profile(show=False) as profile:
            assert_close(run(x, w), x @ w.T, 0, 0)
        return any(kernel.name.startswith("packing") for kernel in profile.kernels)

    assert [packs(weights[i]) for i in (0, 0, 1, 1)] == [True, False, True, False]


AFTER = [
    lambda x: x.relu() + x.detach().amax((0, 1), keepdim=True),
    lambda x: F.max_pool2d(x, 3, 2, 1),
    lambda x: F.avg_pool2d(x, 2, divisor_override=1),
    lambda x: slope.cat([x, x.flip(1, -1)], 1)[:, 1:, ::2],
    lambda x: F.pad(x, (1, 0, 0, 2, 1, 1)),
    lambda x: x.flatten(2).sum(-1, keepdim=True)[..., None] + x,
    lambda x: x.flatten(1).flip(1).reshape(x.shape),
    lambda x: x.transpose(2, 3) * x.sum(1, keepdim=True).sign().transpose(2, 3),
]


def test_ops_between_convolutions():
    def fn(x, w):
        x = F.conv2d(x, w)
        return slope.cat([after(x).flatten() for after in AFTER])

    check(fn, whole(2, 4, 7, 6), whole(8, 4, 2, 1))


def test_no_transposes_are_left_between_layers():
    def fn(x, w):
        for _ in range(3):
            x = F.max_pool2d(F.conv2d(x, w, padding=1).relu() + x, 2)
        return x.mean((2, 3))

    plan = slope.jit(fn, "halide").lower(whole(2, 16, 32, 32), whole(16, 16, 3, 3)).code
    assert "[2, 8, 8, 16]" in plan and "[2, 16, 8, 8]" not in plan


def test_weights_are_packed_once_and_only_while_they_last():
    conv, x = slope.jit(F.conv2d, "halide"), whole(1, 64, 5, 5)
    weights = [whole(64, 64, 3, 3), whole(64, 64, 3, 3) + 1]

    def packs(w):
        with slope.profile(show=False) as profile:
            assert_close(conv(x, w), F.conv2d(x, w), 0, 0)
        return any(kernel.name.startswith("packing") for kernel in profile.kernels)

    assert [packs(weights[i]) for i in (0, 0, 1, 1, 0)] == [True, False, True, False, True]
    weights[0][3] = 7
    assert packs(weights[0])
    gc.collect()
    idle = host_pool.idle
    del weights[0]
    assert host_pool.idle - idle >= 64 * 64 * 9 * 4


def test_weights_that_another_call_overwrote_are_packed_again():
    conv, x = slope.jit(F.conv2d, "halide"), whole(1, 8, 5, 5)
    update, w = slope.jit(lambda w: w + 1, "halide", donate_argnums=0), whole(8, 8, 3, 3)
    for _ in range(3):
        w = update(w)
        assert_close(conv(x, w), F.conv2d(x, w), 0, 0)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(150))
def test_random_convolutions(seed):
    rng = random.Random(seed)

    def pair(*choices):
        return tuple(rng.choices(choices, k=2))

    groups = rng.choice([1, 1, 1, 2, 9])
    inputs, outputs = pair(1, 1, 2, 3, 8, 16, 25)
    kernel, dilation = pair(1, 2, 3, 3, 4), pair(1, 1, 2, 3)
    size = [(k - 1) * d + rng.randint(1, 14) for k, d in zip(kernel, dilation, strict=True)]
    settings = pair(1, 1, 2, 2, 3, 5), pair(0, 1, 1, 4), dilation, groups
    after = rng.choice(AFTER)
    check(
        lambda x, w: after(F.pad(F.conv2d(x, w, None, *settings), (0, 1, 0, 1))),
        whole(rng.choice([1, 2, 5, 18]), inputs * groups, *size),
        whole(outputs * groups, inputs, *kernel),
    )

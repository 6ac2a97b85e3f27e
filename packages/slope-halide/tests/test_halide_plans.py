"""What is fused, what is stored, and where."""

import re

import numpy as np
import pytest

import slope
from slope.nn import functional as F
from slope.testing import assert_close
from slope_halide._plan.memory import Arena


def spec(*shape):
    return slope.TensorSpec(shape, slope.float32)


class Listing:
    def __init__(self, fn, *specs, **options):
        self.code = slope.jit(fn, "halide", **options).lower(*specs).code
        self.plan = self.code.split("\n\n")[0]
        self.kernels, self.arena = map(int, re.findall(r"\d+", self.plan.splitlines()[0]))
        self.steps = len(re.findall(r"^ +\d+  ", self.plan, re.M))
        self.copies = self.plan.count("copy(")


def test_views_and_maps_make_one_kernel():
    def fn(x, y):
        z = F.pad(x.T[::2].reshape(50, 4, 64), (8, 8)).flip(0) + y
        return z.tanh() * z, z.exp()

    listing = Listing(fn, spec(256, 100), spec(80))
    assert (listing.kernels, listing.steps, listing.arena) == (1, 1, 0)


def test_bias_and_activation_join_a_product():
    listing = Listing(
        lambda x, w, b: F.linear(x, w, b).relu(), spec(64, 96), spec(80, 96), spec(80)
    )
    assert (listing.kernels, listing.steps, listing.arena) == (1, 1, 0)


def normalised(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()


@pytest.mark.parametrize("fn", [lambda x: x.softmax(-1), normalised])
def test_row_reductions_and_their_gradients_make_one_pass(fn):
    def both(x, ct):
        out, pullback = slope.vjp(fn, x)
        return out, pullback(ct)

    listing = Listing(both, spec(8192, 1000), spec(8192, 1000))
    assert listing.steps == 1
    assert listing.arena < 8192 * 1000 * 4 / 2


def test_attention_never_holds_all_of_its_scores():
    listing = Listing(F.scaled_dot_product_attention, *[spec(4096, 128, 32)] * 3)
    assert listing.arena < 4096 * 128 * 128 * 4 / 2


@pytest.mark.parametrize("length", [1024, 1021])
def test_the_memory_of_attention_grows_linearly(length):
    def arena(length):
        def fn(x):
            q, k, v = x.unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)

        return Listing(fn, spec(1, length, 192)).arena

    assert arena(length * 16 + 1) < 16 * 2 * arena(length)  # a last block may be twice as tall


def test_expensive_values_are_computed_once():
    def fn(x, y):
        shared = x.exp()
        return shared.sum(0), shared[:, None] * y, shared.T + 1

    assert Listing(fn, spec(50, 60), spec(7, 60)).code.count("at.exp(") == 1


def test_repeated_layers_share_kernels_and_memory():
    def layers(count):
        def fn(x, weights):
            for w in weights:
                x = normalised((x @ w).tanh())
            return x

        return Listing(fn, spec(64, 128), [spec(128, 128)] * count)

    few, many = layers(3), layers(30)
    assert (many.kernels, many.arena) == (few.kernels, few.arena)


def deep_loss(weights, x):
    for w in weights:
        x = F.gelu(normalised(x) @ w)
    return x.sum()


def test_cheap_values_do_not_wait_for_the_backward_pass():
    def listing(layers):
        return Listing(slope.grad(deep_loss), [spec(64, 64)] * layers, spec(4096, 64))

    few, many = listing(6), listing(16)
    assert (many.arena - few.arena) / 10 < 1.2 * 4096 * 64 * 4  # one array a layer, not four
    assert many.plan.count("[4096, 64] dot_general") <= 16 * 2  # and no product is done again


def test_recomputed_values_give_the_same_gradients():
    rng = np.random.default_rng(0)
    weights = [slope.tensor(rng.standard_normal((16, 16), np.float32) / 4) for _ in range(5)]
    args, gradient = (
        (weights, slope.tensor(rng.standard_normal((4096, 16), np.float32))),
        slope.grad(deep_loss),
    )
    assert_close(slope.jit(gradient, "halide")(*args), gradient(*args), 1e-3, 0.1)


def test_maps_of_any_size_share_a_kernel():
    listing = Listing(lambda *xs: [x.tanh() for x in xs], spec(300, 400), spec(777), spec(9, 9, 9))
    assert listing.kernels == 1


def test_an_unrolled_loop_over_rows_shares_its_kernels():
    def fn(xs, w):
        h = xs[0]
        for t in range(len(xs)):
            h = (h @ w + xs[t]).tanh()
        return h

    assert Listing(fn, spec(50, 16, 32), spec(32, 32)).kernels <= 2


@pytest.mark.parametrize(
    "update",
    [
        lambda w, x: w * 0.9 + 1,
        lambda w, x: w - 0.1 * (x @ x.T),
        lambda w, x: w.at[3].set(x[:, 0]).at[5].add(1.0),
    ],
)
def test_donation_needs_no_copy(update):
    listing = Listing(update, spec(512, 512), spec(512, 64), donate_argnums=0)
    assert listing.copies == 0
    assert listing.arena < 8192


def test_a_scan_fills_its_results_in_place():
    listing = Listing(lambda xs: slope.scan(lambda c, x: (c + x, c * x), xs[0], xs), spec(999, 64))
    assert listing.arena < 8192


def test_each_step_of_a_small_loop_is_one_launch():
    def fn(w, xs):
        return slope.scan(lambda h, x: ((w @ (w @ h).tanh() + x).tanh(), h.sum()), xs[0], xs)

    plan = Listing(fn, spec(16, 16), spec(999, 16)).plan
    step = plan[plan.index("scan for 999 steps") : plan.index("for the next step")]
    assert step.count("once:") == 1 and step.count("kernel") == 3


def test_reductions_of_the_same_terms_share_a_kernel():
    listing = Listing(lambda x: (x.sum(1), (x * x).sum(1), x.amax(1)), spec(64, 256))
    assert (listing.kernels, listing.steps) == (1, 1)


def test_the_arena_reuses_space_and_never_overlaps():
    rng, arena, live, peak = np.random.default_rng(0), Arena(), [], 0
    for _ in range(2000):
        if len(live) > rng.integers(12):
            arena.release(live.pop(rng.integers(len(live))))
        else:
            live.append(arena.allocate(int(rng.integers(1, 9000))))
        spans = sorted((block.offset, block.offset + block.size) for block in live)
        assert all(a[1] <= b[0] for a, b in zip(spans, [*spans[1:], (arena.size,)], strict=False))
        peak = max(peak, sum(block.size for block in live))
    assert arena.size < 2 * peak

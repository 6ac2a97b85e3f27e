"""Slope's own CPU kernels against eager ops, at sizes that take each of their paths."""

import math
import random
import re

import numpy as np
import pytest

import slope
from slope import nn
from slope.nn import functional as F
from slope.testing import assert_close
from slope_iree import IreeBackend
from slope_iree._compiler import compile_module
from slope_iree._cpu.values import step_of
from slope_iree._targets import HOST, Processor
from slope_loops.indices import Index, Loop, strided

sweep = pytest.mark.sweep


def sample(*shape, dtype=slope.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return slope.tensor(np.random.default_rng(shape).integers(-3, 4, shape)).to(dtype)


def check(fn, *args, tolerance=0, **options):
    expected = fn(*args)
    assert_close(slope.jit(fn, "iree", **options)(*args), expected, tolerance, tolerance)


def launches(fn, *args):
    return re.findall(r"flow\.dispatch @kernels::@(\w+)", slope.jit(fn, "iree").lower(*args).code)


def test_a_step_between_lanes_is_claimed_only_where_it_holds():
    rng, claimed = random.Random(0), 0

    def value(index, at):
        def of(atom):
            return at if atom == loop else value(atom.inner, at) // atom.divisor % atom.extent

        return index.offset + sum(k * of(atom) for atom, k in index.terms)

    for _ in range(2000):
        shape = [rng.choice([2, 3, 4, 8, 12]) for _ in range(3)]
        shift, window = rng.choice([0, 0, 1, 4]), rng.choice([0, 2, 4])
        loop, lanes = Loop("i", math.prod(shape) - shift), window or 3
        index = strided(Index.of(loop) + shift, shape, [rng.randint(-9, 9) for _ in shape])
        if (step := step_of(index, loop, window)) is not None:
            claimed += len(list(index.atoms())) > 1
            for first in range(0, loop.extent - lanes + 1, window or 1):
                places = [value(index, first + lane) for lane in range(lanes)]
                assert places == [places[0] + lane * step for lane in range(lanes)]
    assert claimed > 200


def scrambled(x, seed):
    """A few random views, pads, gathers and reductions."""
    rng = random.Random(seed)

    def sliced(x, axis):
        part = slice(rng.randrange(min(4, x.shape[axis])), None, rng.choice([1, 1, 2]))
        return x[(slice(None),) * axis + (part,)]

    steps = [
        sliced,
        lambda x, axis: x.movedim(axis, -1),
        lambda x, _: x.reshape(-1, rng.choice([n for n in range(1, 40) if x.numel() % n == 0])),
        lambda x, axis: slope.cat([x, x.flip(axis) + 1], axis),
        lambda x, _: F.pad(x, (1, 2), value=5),
        lambda x, axis: x - x.amax(axis, keepdim=True),
        lambda x, axis: x.sign().sum(axis, keepdim=True).to(x.dtype) + x,
        lambda x, axis: x.index_select(axis, slope.arange(19) * 7 % x.shape[axis]),
    ]
    for _ in range(5):
        x = rng.choice(steps)(x, rng.randrange(x.ndim))
    return x


@pytest.mark.parametrize(
    ("first", "dtype"),
    [
        (0, "float32"),
        *(
            pytest.param(10 * i, dtype, marks=sweep)
            for i, dtype in enumerate(["float64", "int8", "bfloat16", "int64", "float32"] * 4, 1)
        ),
    ],
)
def test_chains_of_views(first, dtype):
    x = sample(6, 35, 18, dtype=getattr(slope, dtype))
    check(lambda x: [scrambled(x, seed) for seed in range(first, first + 10)], x)


@pytest.mark.parametrize(
    "dtype",
    ["float32", *(pytest.param(n, marks=sweep) for n in ["float64", "bfloat16", "int32", "int64"])],
)
def test_large_maps_reductions_and_products_at_ragged_sizes(dtype):
    def compute(x, line, cube, a, b, deep):
        maps = line * 2, x.T + 1, x[:, :1000].T * 2, x[1:, :-1] - x[:-1, 1:]
        sums = x.sum(0), x.amin(1), line.sum(), cube.sum((0, 2)), cube.amax((0, 1)), x @ x[0]
        products = a.T @ b, x[:, :131] @ b[:131, :19], a[:7] @ x[:, :131].T, deep @ deep.T
        return maps, sums, products, x[0, :301] @ a

    shapes = (523, 1021), (600_011,), (37, 29, 211), (301, 131), (301, 149), (9, 5003)
    check(compute, *(sample(*shape, dtype=getattr(slope, dtype)) for shape in shapes))


@pytest.mark.parametrize(
    "processor", [Processor(64, 32), Processor(16, 32)], ids=["avx512", "neon"]
)
def test_the_schedules_for_other_processors(processor):
    def compute(x, a, b, image, w):
        products = (a.T @ b + 1).relu(), x[:, :149] @ b.T, a[:7] @ x[:, :131].T, x @ x[0]
        return products, x.T + 1, x.sum(0), x.amax(1), F.conv2d(image, w, padding=1)

    shapes = (123, 1021), (301, 131), (301, 149), (2, 9, 11, 14), (35, 9, 3, 3)
    args, backend = (
        [sample(*shape) for shape in shapes],
        IreeBackend(HOST._replace(processor=processor)),
    )
    assert_close(slope.jit(compute, backend)(*args), compute(*args), 0, 0)


def test_products_that_are_taken_by_rows():
    def attend(q, k, v):
        return (q @ k.mT).clamp(-2, 2) @ v

    args = sample(2, 613, 9), sample(2, 601, 9), sample(2, 601, 21)
    check(attend, *args)
    assert launches(attend, *args) == ["stage0"]


def test_iree_keeps_a_launch_that_a_checkpoint_repeats():
    def loss(x, w):
        return slope.checkpoint(lambda x: ((x @ w) @ w.T).square().sum())(x)

    code = slope.jit(slope.value_and_grad(loss), "iree").lower(sample(30, 70), sample(70, 50)).code
    flags = (*HOST.flags, "--compile-to=stream")
    scheduled = compile_module(code, HOST._replace(flags=flags)).decode()
    assert "%again" in code
    assert scheduled.count("stream.cmd.dispatch") == code.count("flow.dispatch")


def convolution_and_gradients(x, w, **geometry):
    def fn(x, w):
        return F.conv2d(x, w, **geometry)

    y, pullback = slope.vjp(fn, x, w)
    return y, pullback(y.sign())


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=sweep) for n in range(1, 20))])
def test_convolutions(seed):
    rng, cases = random.Random(seed), []
    for groups, inputs, outputs in (1, 5, 19), (rng.choice([2, 17]), *rng.choice([(1, 1), (3, 2)])):
        pairs = [(rng.randint(low, 3), rng.randint(low, 3)) for low in (1, 0, 1, 1)]
        geometry = dict(zip(["stride", "padding", "dilation"], pairs, strict=False), groups=groups)
        x, w = sample(3, groups * inputs, 11, 14), sample(groups * outputs, inputs, *pairs[3])
        cases.append((x, w, geometry))

    def compute(arrays):
        pairs = zip(arrays, cases, strict=True)
        return [convolution_and_gradients(*both, **case[2]) for both, case in pairs]

    check(compute, [case[:2] for case in cases])


def test_pools_and_norms_between_convolutions():
    def loss(x, w):
        x = F.max_pool2d(F.conv2d(x, w, padding=1).relu(), 3, 2, 1)
        x = F.avg_pool2d(x - x.mean((0, 2, 3), keepdim=True), 2)
        return x.square().sum(), x

    gradients = slope.value_and_grad(loss, (0, 1), has_aux=True)
    check(gradients, sample(2, 3, 15, 16), sample(9, 3, 1, 3), tolerance=1e-3)


def test_a_small_loop_is_one_launch():
    def compute(w, y, xs):
        def step(carry, x):
            a, b, counts = carry
            new = (w @ a + x).clamp(-9, 9)
            return (b, new, counts.at[x[0].long()].add(1)), (new, new, a.reshape(13, 1), 1.5)

        def collatz(state):
            return slope.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

        start = xs[0, 0].long() * 0 + 27, slope.tensor(0)
        scanned = slope.scan(step, (y, -y, slope.zeros(7)), xs)
        return scanned, slope.while_loop(lambda state: state[0] > 1, collatz, start)

    args = sample(13, 13), sample(13), sample(50, 13)
    check(compute, *args)
    assert "cf.br" not in slope.jit(compute, "iree").lower(*args).code


def test_branches_and_updates_of_a_large_carry_are_part_of_that_launch():
    def compute(x, at):
        def step(carry, i):
            a, b, c = carry
            a = slope.cond(i > 2, lambda a: a.at[i].add(a[i - 1]), lambda a: a, a)
            # These two change places, and one side still needs the old value of what it updates.
            sides = lambda b, c: (c.at[i % 5].set(b[0]), b), lambda b, c: (b.at[0].add(1), b)
            return (a, *slope.cond(i % 2 == 0, *sides, b, c)), (a[i], b)

        def total(x):
            return slope.scan(lambda total, i: (total + x[i] ** 2, None), x[0], at)[0]

        return slope.scan(step, (x, x[:5], x[5:10]), at), slope.grad(total)(x)

    args = sample(100_000), slope.tensor([3, 1, 4, 4, 99_999, -2, 7, 0])
    check(compute, *args)
    assert "cf.br" not in slope.jit(compute, "iree").lower(*args).code


def test_loops_that_write_into_large_carries():
    def compute(table, rows):
        def plain(table, row):
            return table.at[row].add(table.amax(0)), table[0]

        def shared(both, row):
            new = both[0].at[row].add(1.0)
            return (new, new), both[1].sum(0)

        def branching(table, row):
            new = table.at[row].add(1.0)
            return new, slope.cond(row > 0, lambda t: t.sum(0), lambda t: t.amax(0), new)

        loops = (plain, table), (shared, (table, table)), (branching, table)
        return [slope.scan(step, init, rows) for step, init in loops], table + 0.5

    check(compute, sample(20_000, 130), slope.tensor([0, 3, 0, 0, 1, 1, 0]))


def test_iree_adds_no_copies_to_a_training_step_or_to_each_step_of_a_loop():
    def train(w, velocity, x):
        dw, dx = slope.grad(lambda w, x: (x @ w).square().sum(), (0, 1))(w, x)
        velocity = 0.9 * velocity + dw
        return w - velocity, velocity, dx

    def fill(table, rows):
        return slope.scan(lambda t, row: (t.at[row % 9].add(1.0), t.sum(0)), table, rows)

    def scheduled(compiled, *args):
        flags = (*HOST.flags, "--compile-to=stream")
        return compile_module(compiled.lower(*args).code, HOST._replace(flags=flags)).decode()

    w, x = slope.ones(70, 50), slope.ones(30, 70)
    assert "stream.cmd.copy" not in scheduled(
        slope.jit(train, "iree", donate_argnums=(0, 1)), w, w, x
    )
    loop = scheduled(slope.jit(fill, "iree"), slope.ones(20_000, 100), slope.arange(300))
    each_step = re.search(r"\n *\^bb1\(.*?cf\.cond_br", loop, re.S)[0]
    copied = re.findall(r"stream\.cmd\.copy .*?\], .*?\], (%\w+)", each_step)
    assert "stream.cmd.dispatch" in each_step and set(copied) <= {"%c8", "%c400"}


def test_donations_whose_old_values_are_still_needed():
    def update(a, b, c, d, e, f, i):
        slow = (f @ f.T).amax(0), e.amax(0)
        new = a.T + 1, b + b.amax(), c + d, d - c, e.at[i].set(e[:2].flip(0)), f - 1
        return *new, (slow, e * 2)

    args = [*(sample(701, 701) + n for n in range(6)), slope.tensor([0, 1])]
    compiled, expected = slope.jit(update, "iree", donate_argnums=range(6)), [*args]
    args = [x.clone() + 0 for x in args]
    for _ in range(3):
        *expected[:6], expected_rest = update(*expected)
        *args[:6], rest = compiled(*args)
        assert_close((args, rest), (expected, expected_rest), 0, 0)


def test_scatters_into_the_second_result_of_a_launch_that_reads_nothing():
    def compute(at):
        x = first = slope.arange(33) % 4 - 1.0
        second = slope.arange(33) % 4 + 5.0
        for _ in range(3):
            x = second.at[at].add(x)
        return x + first

    check(compute, slope.arange(33) * 5 % 7)


def test_more_arrays_than_one_launch_can_take():
    check(lambda xs: (sum(xs), slope.cat(xs)), [sample(5) + n for n in range(70)])


def test_what_shares_a_kernel():
    x, conv = slope.ones(64, 256), nn.Conv2d(16, 16, 3, padding=1, bias=False)
    assert len(launches(lambda x: x[2:, 1:].T - x[:-2, :-1].T.flip(0), x)) == 1
    assert len(launches(lambda x: (x.exp(), x.exp().sum(1), (x * x).sum(1)), x)) == 1
    assert len(launches(lambda x, w: w.float() @ x[0], x, x.to(slope.bfloat16))) == 1
    assert len(launches(lambda x, w: (x @ w.T + w[:, 0]).relu(), x, x)) == 1
    assert len(launches(lambda x: x.softmax(-1), slope.ones(512, 512))) == 1
    # Each further layer adds a pad and a product, which are compiled once.
    few, many = (
        launches(nn.Sequential(*[conv, nn.ReLU()] * n), slope.ones(2, 16, 9, 9)) for n in (2, 7)
    )
    assert len(many) - len(few) == 10 and set(many) == set(few)

"""Sample a hierarchical model with the No-U-Turn Sampler. All the chains are one compiled call.

The data are the effects of coaching in eight schools, from Rubin (1981). The sampler is that of
Hoffman and Gelman (2014), with Betancourt's (2017) weighted choice of a point.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import cli
import numpy as np
from matplotlib.figure import Figure

import slope
from slope import Generator, Tensor
from slope.distributions import HalfCauchy, Normal

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
SCALE = 5.0  # of the priors of the schools' mean and spread
DEEPEST = 8  # doublings of a trajectory


def log_density(q: Tensor) -> Tensor:
    """`q` has the mean over SCALE, the spread's logarithm, and each school's standard score."""
    mean, spread, scores = SCALE * q[0], q[1].exp(), q[2:]
    unchecked = {"validate_args": False}  # a trajectory may diverge to NaN, and is then rejected
    standard = Normal(0.0, 1.0, **unchecked)
    prior = standard.log_prob(q[0]) + standard.log_prob(scores).sum()
    prior += HalfCauchy(SCALE, **unchecked).log_prob(spread) + q[1]
    return prior + Normal(mean + spread * scores, ERRORS, **unchecked).log_prob(EFFECTS).sum()


class Point(NamedTuple):
    """A position and a momentum, with the gradient of the log density there."""

    q: Tensor
    p: Tensor
    gradient: Tensor
    energy: Tensor


class Stretch(NamedTuple):
    """Part of a trajectory."""

    chosen: Tensor
    log_weight: Tensor
    momentum: Tensor  # summed over its points
    ended: Tensor  # by a U-turn or a divergence


def at(q: Tensor, p: Tensor, kick: Any = 0.0) -> Point:
    value, gradient = slope.value_and_grad(log_density)(q)
    p = p + kick * gradient
    return Point(q, p, gradient, p @ p / 2 - value)


def leapfrog(point: Point, step: Tensor) -> Point:
    p = point.p + step / 2 * point.gradient
    return at(point.q + step * p, p, step / 2)


def either(flag: Tensor, a: Any, b: Any) -> Any:
    return slope.tree_map(lambda x, y: slope.where(flag, x, y), a, b)


def turned(first: Tensor, last: Tensor, total: Tensor) -> Tensor:
    return ((first * total).sum(-1) <= 0) | ((last * total).sum(-1) <= 0)


def extend(edge: Point, count: Tensor, step: Tensor, energy: Tensor, rng: Generator) -> Any:
    """Take `count` steps, and look for a U-turn in each aligned run of 2, 4, 8 and so on."""
    runs = 2 ** slope.arange(1, DEEPEST + 1)

    def advance(state: Any) -> Any:
        i, point, new, firsts, befores, rng = state
        point, begins = leapfrog(point, step), (i % runs == 0)[:, None]
        firsts, befores = either(begins, (point.p, new.momentum), (firsts, befores))
        gain, total = (energy - point.energy).nan_to_num(-1e9), new.momentum + point.p
        weight = slope.logaddexp(new.log_weight, gain)
        chosen = either(slope.rand((), generator=rng).log() < gain - weight, point.q, new.chosen)
        turns = turned(firsts, point.p, total - befores) & ((i + 1) % runs == 0)
        new = Stretch(chosen, weight, total, turns.any() | (gain < -1000))
        return i + 1, point, new, firsts, befores, rng

    empty = Stretch(edge.q, slope.tensor(-np.inf), 0 * edge.p, slope.tensor(False))
    state = 0, edge, empty, *slope.zeros(2, DEEPEST, len(edge.q)), rng
    _, edge, new, _, _, rng = slope.while_loop(
        lambda s: (s[0] < count) & ~s[2].ended, advance, state
    )
    return edge, new, rng


def transition(q: Tensor, step: float, rng: Generator) -> tuple[Tensor, Generator]:
    start = at(q, slope.randn(len(q), generator=rng))

    def double(state: Any) -> Any:
        count, back, front, old, rng = state
        coin, luck = slope.rand(2, generator=rng)
        ahead = coin < 0.5
        edge, signed = either(ahead, front, back), slope.where(ahead, step, -step)
        edge, new, rng = extend(edge, count, signed, start.energy, rng)
        back, front = either(ahead, (back, edge), (edge, front))
        moves = ~new.ended & (luck.log() < new.log_weight - old.log_weight)
        total, weight = old.momentum + new.momentum, slope.logaddexp(old.log_weight, new.log_weight)
        ended = new.ended | turned(back.p, front.p, total)
        whole = Stretch(either(moves, new.chosen, old.chosen), weight, total, ended)
        return 2 * count, back, front, whole, rng

    state = 1, start, start, Stretch(q, slope.tensor(0.0), start.p, slope.tensor(False)), rng
    *_, whole, rng = slope.while_loop(lambda s: (s[0] < 2**DEEPEST) & ~s[3].ended, double, state)
    return whole.chosen, rng


def sample(chains: int, draws: int, step: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The schools' mean and spread, by chain and draw. A fifth as many draws first warm up."""

    def draw(state: Any, _: None) -> Any:
        q, rng = transition(state[0], step, state[1])
        return (q, rng), q

    def chain(rng: Generator) -> Tensor:
        start = slope.randn(2 + len(EFFECTS), generator=rng)
        return slope.scan(draw, (start, rng), None, draws + draws // 5)[1][draws // 5 :]

    q = slope.jit(slope.vmap(chain))(Generator().manual_seed(seed).split(chains)).numpy()
    return SCALE * q[..., 0], np.exp(q[..., 1])


def exact(spreads: np.ndarray) -> tuple[np.ndarray, float]:
    """The posterior of the spread on an even grid, and the mean's mean. The rest is Gaussian."""
    variances = ERRORS**2 + spreads[:, None] ** 2
    precision, pull = (1 / variances).sum(1) + SCALE**-2, (EFFECTS / variances).sum(1)
    squares = (EFFECTS**2 / variances).sum(1) - pull**2 / precision
    density = (
        np.exp(-squares / 2) / np.sqrt(variances.prod(1) * precision) / (SCALE**2 + spreads**2)
    )
    density /= np.trapezoid(density, spreads)
    return density, np.trapezoid(density * pull / precision, spreads)


def main(args: argparse.Namespace) -> None:
    slope.set_default_dtype(slope.float64)
    means, spreads = sample(args.chains, args.draws, 0.3, args.seed)
    line = np.linspace(0, 100, 4001)
    density, mean = exact(line)
    print(f"Mean {means.mean():.2f} (exactly {mean:.2f})")
    print(f"Spread {spreads.mean():.2f} (exactly {np.trapezoid(density * line, line):.2f})")

    figure = Figure(figsize=(7, 4), layout="tight")
    axes = figure.subplots()
    axes.hist(spreads.ravel(), np.arange(0, 100, 0.5), density=True, alpha=0.5, label="NUTS")
    axes.plot(line, density, label="exact")
    axes.set(xlabel="spread between schools", ylabel="posterior density", xlim=(0, 20))
    axes.legend()
    figure.savefig(args.plot)
    print(f"Drew {args.plot}")


if __name__ == "__main__":
    options = cli.parser(__doc__)
    options.add_argument("--chains", type=cli.positive, default=4)
    options.add_argument("--draws", type=cli.positive, default=5000, help="from each chain")
    options.add_argument("--plot", type=Path, default="nuts.png")
    cli.run(options, main)

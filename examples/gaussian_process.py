"""Fit a Gaussian process to noisy points, by the gradient of their marginal likelihood."""

from __future__ import annotations

import argparse
from pathlib import Path

import cli
import numpy as np
from matplotlib.figure import Figure
from scipy import optimize

import slope
from slope import Tensor, linalg
from slope.distributions import MultivariateNormal

NOISE = 0.2


def truth(x: Tensor) -> Tensor:
    return x.sin() + 0.3 * (2.3 * x).cos()


def observations(count: int) -> tuple[Tensor, Tensor]:
    x = 10 * slope.rand(count)
    return x, truth(x) + NOISE * slope.randn(count)


def kernel(logs: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`logs` are those of the signal's size, of its length scale and of the noise."""
    size, length, _ = logs.exp()
    return size**2 * (-0.5 * ((a[:, None] - b) / length) ** 2).exp()


def factor(logs: Tensor, x: Tensor) -> Tensor:
    return linalg.cholesky(kernel(logs, x, x) + logs[2].exp() ** 2 * slope.eye(len(x)))


def loss(logs: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -MultivariateNormal(slope.zeros_like(y), scale_tril=factor(logs, x)).log_prob(y)


@slope.jit
def predict(logs: Tensor, x: Tensor, y: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of the function, without the noise."""
    sides = slope.cat([y[:, None], kernel(logs, x, at)], 1)
    white = linalg.solve_triangular(factor(logs, x), sides, upper=False)
    variance = logs[0].exp() ** 2 - white[:, 1:].square().sum(0)
    return white[:, 0] @ white[:, 1:], variance.sqrt()


def fit(x: Tensor, y: Tensor) -> Tensor:
    loss_and_gradient = slope.jit(slope.value_and_grad(loss))

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss_and_gradient(logs, x, y)
        return float(value), np.array(gradient)

    # Within these bounds, the noise keeps the matrix positive definite.
    found = optimize.minimize(objective, [0, 0, -1], jac=True, bounds=[(-5, 3)] * 3, tol=1e-12)
    return slope.tensor(found.x)


def main(args: argparse.Namespace) -> None:
    slope.set_default_dtype(slope.float64)
    x, y = observations(args.points)
    logs, at = fit(x, y), slope.linspace(-1, 11, 300)
    size, length, noise = logs.exp().tolist()
    print(f"Size {size:.3f}, length scale {length:.3f}, noise {noise:.3f} (truly {NOISE})")

    mean, deviation = map(np.asarray, predict(logs, x, y, at))
    figure = Figure(figsize=(7, 4), layout="tight")
    axes, line = figure.subplots(), at.numpy()
    axes.fill_between(line, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="2 sigma")
    axes.plot(line, mean, label="posterior mean")
    axes.plot(line, truth(at).numpy(), "--", label="truth")
    axes.plot(x.numpy(), y.numpy(), "k.", markersize=3, label="observations")
    axes.set(xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig(args.plot)
    print(f"Drew {args.plot}")


if __name__ == "__main__":
    options = cli.parser(__doc__)
    options.add_argument("--points", type=cli.positive, default=200)
    options.add_argument("--plot", type=Path, default="gaussian_process.png")
    cli.run(options, main)

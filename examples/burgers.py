"""Solve Burgers' equation with FFTs, and recover its viscosity by the gradient through the solver.

The equation is u_t + u u_x = viscosity u_xx, on a circle. The observation is an exact solution.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

import cli
import numpy as np
from matplotlib.figure import Figure
from scipy import optimize

import slope
from slope import Tensor, fft

POINTS, STEPS, DURATION, FIRST_GUESS = 128, 200, 2.0, 0.3


def grid() -> Tensor:
    return slope.arange(POINTS) * (2 * math.pi / POINTS)


def exact(viscosity: float, time: float) -> Tensor:
    """The Cole-Hopf transform of a solution of the heat equation."""
    decay, x = math.exp(-viscosity * time), grid()
    return 2 * viscosity * decay * x.sin() / (1.1 + decay * x.cos())


@slope.jit
def solve(viscosity: Any, start: Tensor) -> Tensor:
    """Runge-Kutta steps of the spectrum. Diffusion is stiff, so it is integrated exactly."""
    k, dt = fft.rfftfreq(POINTS, 1 / POINTS), DURATION / STEPS
    half = (-viscosity * k * k * dt / 2).exp()

    def advection(z: Tensor) -> Tensor:
        return -0.5j * dt * k * fft.rfft(fft.irfft(z) ** 2)

    def step(_: Tensor, z: Tensor) -> Tensor:
        a = advection(z)
        b = advection(half * (z + a / 2))
        c = advection(half * z + b / 2)
        d = advection(half * (half * z + c))
        return half * (half * (z + a / 6) + (b + c) / 3) + d / 6

    return fft.irfft(slope.fori_loop(0, STEPS, step, fft.rfft(start)))


def fit(start: Tensor, observed: Tensor) -> float:
    @slope.jit
    @slope.value_and_grad
    def loss(log: Tensor) -> Tensor:
        return (solve(log.exp(), start) - observed).square().sum()

    def objective(log: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(log)
        return float(value), np.array(gradient)

    found = optimize.minimize(
        objective, math.log(FIRST_GUESS), jac=True, bounds=[(-4, 1)], tol=1e-14
    )
    return math.exp(found.x[0])


def main(args: argparse.Namespace) -> None:
    if not 0.02 <= args.viscosity <= 1:
        raise ValueError("--viscosity must be from 0.02 to 1, for this grid and this step.")
    slope.set_default_dtype(slope.float64)
    start, observed = exact(args.viscosity, 0), exact(args.viscosity, DURATION)
    fitted = fit(start, observed)
    error = float((solve(fitted, start) - observed).abs().max())
    print(f"Viscosity {fitted:.8f} (truly {args.viscosity}); the largest error is {error:.1e}")

    figure = Figure(figsize=(7, 4), layout="tight")
    axes, x = figure.subplots(), grid().numpy()
    axes.plot(x, start.numpy(), ":", color="gray", label="start")
    axes.plot(x, solve(FIRST_GUESS, start).numpy(), "--", label=f"guess, {FIRST_GUESS}")
    axes.plot(x, solve(fitted, start).numpy(), label=f"fitted, {fitted:.4f}")
    axes.plot(x[::3], observed.numpy()[::3], "k.", label="exact")
    axes.set(xlabel="x", ylabel="u")
    axes.legend()
    figure.savefig(args.plot)
    print(f"Drew {args.plot}")


if __name__ == "__main__":
    options = cli.parser(__doc__)
    options.add_argument("--viscosity", type=float, default=0.1)
    options.add_argument("--plot", type=Path, default="burgers.png")
    cli.run(options, main)

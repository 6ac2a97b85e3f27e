"""Loops and scientific programs, written once over the few things that differ between libraries."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Library(NamedTuple):
    """`xp` has the array functions, and `control` has `scan` and `cond`."""

    xp: Any
    control: Any
    grad: Callable[..., Any]
    vmap: Callable[..., Any]
    sort: Callable[..., Any]
    topk: Callable[..., Any]
    solve_lower: Callable[..., Any]
    cholesky: Callable[..., Any]


Program = tuple[Callable[..., Any], list[Any]]


def _normal(*shape: int, dtype: Any = np.float64) -> Any:
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def cond_write(lib: Library, steps: int) -> Program:
    def step(out: Any, row: Any) -> Any:
        i, x = row
        return lib.control.cond(x > 0, lambda a: a.at[i].set(x), lambda a: a, out), None

    def run(at: Any, xs: Any) -> Any:
        return lib.control.scan(step, lib.xp.zeros_like(xs), (at, xs))[0]

    return run, [np.arange(steps), _normal(steps)]


def indexed_read_grad(lib: Library, steps: int) -> Program:
    def loss(x: Any, at: Any) -> Any:
        return lib.control.scan(lambda total, i: (total * 0.999 + x[i] ** 2, None), x[0], at)[0]

    return lib.grad(loss), [_normal(steps), np.arange(steps)]


def garch_grad(lib: Library, steps: int) -> Program:
    def loss(theta: Any, returns: Any) -> Any:
        omega, alpha, beta = theta[0], theta[1], theta[2]

        def step(carry: Any, r: Any) -> Any:
            variance, total = carry
            total = total + lib.xp.log(variance) + r * r / variance
            return (omega + alpha * r * r + beta * variance, total), None

        return lib.control.scan(step, (omega * 10, omega * 0), returns)[0][1]

    return lib.grad(loss), [np.array([0.1, 0.1, 0.8]), _normal(steps)]


def rk4(lib: Library, steps: int) -> Program:
    def slope_at(u: Any) -> Any:  # of Lorenz's system, where it is not yet chaotic
        x, y, z = u[0], u[1], u[2]
        return lib.xp.stack([10 * (y - x), x * (14 - z) - y, x * y - 8 / 3 * z])

    def step(u: Any, _: Any) -> Any:
        a = slope_at(u)
        b = slope_at(u + 0.0005 * a)
        c = slope_at(u + 0.0005 * b)
        u = u + 0.001 / 6 * (a + 2 * b + 2 * c + slope_at(u + 0.001 * c))
        return u, u

    return lambda u: lib.control.scan(step, u, None, steps)[1], [np.ones(3)]


def pendulum(lib: Library, steps: int) -> Program:
    def step(state: Any, _: Any) -> Any:
        speed = state[1] - 0.01 * lib.xp.sin(state[0])
        return (state[0] + 0.01 * speed, speed), state[0]

    return lambda u: lib.control.scan(step, (u[0], u[1]), None, steps)[1], [np.array([2.0, 0.0])]


def sorts_in_scan(lib: Library, steps: int) -> Program:
    def run(xs: Any) -> Any:
        return lib.control.scan(lambda best, x: (lib.sort(best * 0.5 + x),) * 2, xs[0], xs)[1]

    return run, [_normal(steps, 16)]


def topk(lib: Library, rows: int) -> Program:
    return lambda x: tuple(lib.topk(x, 8)), [_normal(rows, 1000, dtype=np.float32)]


def powers(lib: Library, n: int) -> Program:
    return lambda x: x**-6 + x**12, [np.linspace(0.8, 1.3, n)]


def _gp(lib: Library, n: int, cholesky: Callable[..., Any]) -> Program:
    xp = lib.xp

    def loss(theta: Any, x: Any, y: Any) -> Any:
        size, reach, noise = xp.exp(theta[0]), xp.exp(theta[1]), xp.exp(theta[2])
        gaps = (x[:, None] - x[None, :]) / reach
        factor = cholesky(size * xp.exp(-0.5 * gaps * gaps) + noise * xp.eye(n, dtype=x.dtype))
        white = lib.solve_lower(factor, y[:, None])
        return 0.5 * (white * white).sum() + xp.log(xp.diagonal(factor)).sum()

    x = np.linspace(0, 10, n)
    return lib.grad(loss), [np.array([0.1, -0.2, -2.0]), x, np.sin(x) + 0.3 * _normal(n)]


def gp_grad(lib: Library, n: int) -> Program:
    return _gp(lib, n, lib.cholesky)


def gp_grad_by_scan(lib: Library, n: int) -> Program:
    xp = lib.xp

    def cholesky(a: Any) -> Any:
        def step(rest: Any, j: Any) -> Any:
            column = xp.where(xp.arange(n) >= j, rest[j] / xp.sqrt(rest[j, j]), 0)
            return rest - column[:, None] * column[None, :], column

        return lib.control.scan(step, a, xp.arange(n))[1].T

    return _gp(lib, n, cholesky)


def hmc(lib: Library, draws: int) -> Program:
    xp = lib.xp

    def run(x: Any, y: Any, momenta: Any, thresholds: Any) -> Any:
        def energy(w: Any) -> Any:
            z = x @ w
            return (xp.logaddexp(z, z * 0) - y * z).sum() + 0.5 * (w * w).sum()

        def leap(state: Any, _: Any) -> Any:
            w = state[0] + 0.01 * state[1]
            p = state[1] - 0.02 * lib.grad(energy)(w)
            return (w + 0.01 * p, p), None

        def step(w: Any, row: Any) -> Any:
            new, p = lib.control.scan(leap, (w, row[0]), None, 10)[0]
            gain = energy(w) - energy(new) + 0.5 * (row[0] * row[0] - p * p).sum()
            return (xp.where(row[1] < gain, new, w),) * 2

        return lib.control.scan(step, momenta[0] * 0, (momenta, thresholds))[1].mean(0)

    x, momenta = _normal(500, 10, dtype=np.float32), _normal(draws, 10, dtype=np.float32)
    return run, [x, np.float32(x[:, 0] + _normal(500) > 0), momenta, -1 - abs(momenta[:, 0])]


def kalman_grad(lib: Library, steps: int) -> Program:
    xp = lib.xp

    def loss(f: Any, h: Any, ys: Any) -> Any:
        identity = xp.eye(4, dtype=f.dtype)

        def step(carry: Any, y: Any) -> Any:
            mean, cov = f @ carry[0], f @ carry[1] @ f.T + 0.1 * identity
            miss, spread = y - h @ mean, h @ cov @ h.T + xp.eye(2, dtype=f.dtype)
            gain = xp.linalg.solve(spread, h @ cov).T
            term = miss @ xp.linalg.solve(spread, miss) + xp.log(xp.linalg.det(spread))
            return (mean + gain @ miss, cov - gain @ h @ cov), term

        return lib.control.scan(step, (f[0] * 0, identity), ys)[1].sum()

    return lib.grad(loss), [0.3 * _normal(4, 4), _normal(2, 4), _normal(steps, 2)]


def pinn_grad(lib: Library, points: int) -> Program:
    def loss(weights: Any, xs: Any) -> Any:
        def u(x: Any) -> Any:
            hidden = lib.xp.tanh(x * weights[0] + weights[1])
            return lib.xp.tanh(hidden @ weights[3:]) @ weights[2]

        return ((lib.vmap(lib.grad(lib.grad(u)))(xs) + lib.xp.sin(xs)) ** 2).mean()

    return lib.grad(loss), [
        0.2 * _normal(35, 32, dtype=np.float32),
        _normal(points, dtype=np.float32),
    ]


def n_body(lib: Library, n: int) -> Program:
    def energy(x: Any) -> Any:
        gaps = x[:, None] - x[None, :]
        return (1 / lib.xp.sqrt((gaps * gaps).sum(-1) + 0.01)).sum()

    return lib.grad(energy), [_normal(n, 3, dtype=np.float32)]


def _definite(n: int) -> Any:
    return _normal(n, n) @ _normal(n, n).T + n * np.eye(n)


def cholesky(lib: Library, n: int) -> Program:
    return lib.cholesky, [_definite(n)]


def solve(lib: Library, n: int) -> Program:
    return lib.xp.linalg.solve, [_normal(n, n), _normal(n)]


def eigh(lib: Library, n: int) -> Program:
    def run(a: Any) -> Any:
        w, v = lib.xp.linalg.eigh(a)
        return w, abs(v)  # the libraries choose signs differently

    return run, [_definite(n)]


def svd(lib: Library, n: int) -> Program:
    return lambda a: tuple(map(abs, lib.xp.linalg.svd(a))), [_normal(n, n)]


def small_solves(lib: Library, count: int) -> Program:
    return lib.vmap(lib.xp.linalg.solve), [_normal(count, 4, 4) + 5 * np.eye(4), _normal(count, 4)]


def spectral_solver(lib: Library, n: int) -> Program:
    """Twenty steps of the vorticity form of the Navier-Stokes equations."""
    fft = lib.xp.fft

    def run(vorticity: Any, kx: Any, ky: Any) -> Any:
        squares = kx * kx + ky * ky
        inverse, decay = 1 / lib.xp.where(squares == 0, 1, squares), lib.xp.exp(-1e-5 * squares)

        def step(w: Any, _: Any) -> Any:
            u, v = fft.irfft2(1j * ky * w * inverse), fft.irfft2(-1j * kx * w * inverse)
            carried = u * fft.irfft2(1j * kx * w) + v * fft.irfft2(1j * ky * w)
            return (w - 0.01 * fft.rfft2(carried)) * decay, None

        return fft.irfft2(lib.control.scan(step, fft.rfft2(vorticity), None, 20)[0])

    line = np.linspace(0, 2 * math.pi, n, endpoint=False)
    start = np.sin(line)[:, None] * np.cos(2 * line) + np.cos(3 * line)[:, None]
    return run, [start, np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n)]


SIZES = {
    cond_write: 10_000,
    indexed_read_grad: 20_000,
    garch_grad: 20_000,
    pendulum: 20_000,
    rk4: 20_000,
    sorts_in_scan: 2000,
    topk: 1000,
    powers: 1_000_000,
    gp_grad: 300,
    gp_grad_by_scan: 300,
    hmc: 1000,
    kalman_grad: 2000,
    pinn_grad: 2000,
    n_body: 1000,
    **dict.fromkeys([cholesky, solve, eigh, svd], 512),
    small_solves: 10_000,
    spectral_solver: 256,
}
# Those whose size is in steps.
GROWING = cond_write, indexed_read_grad, garch_grad, pendulum, rk4, sorts_in_scan

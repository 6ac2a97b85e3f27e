"""Ops on complex numbers, spectra and small matrices. Each takes and gives real tensors."""

from __future__ import annotations

from collections.abc import Callable

import slope
from slope import Tensor, fft, linalg
from slope._base.sizes import is_static
from slope.testing._programs.builder import Builder, Node, Unsuitable


def _wide(b: Builder, x: Node) -> Node:
    """`x` in a dtype that libraries take."""
    return x if x.dtype in (slope.float32, slope.float64) else b.cast(x, slope.float32)


def complex_numbers(b: Builder, x: Node) -> Node:
    x = _wide(b, x)
    y = b.cast(b.like(x, broadcasts=False), x.dtype)
    if b.rng.random() < 0.4:
        return b.sum(lambda x, y: ((z := slope.complex(x, y)) * z + z.conj() * 1j).imag, x, y)
    functions: list[Callable[[Tensor], Tensor]] = [
        lambda z: (z / 8).exp().real,
        lambda z: (z / (z * z.conj() + 1 + 1j)).imag,
        lambda z: (z / 8 + 9).log().abs(),
    ]
    chosen = b.rng.choice(functions)
    return b.smooth(lambda x, y: chosen(slope.complex(x, y)), x, y)


def spectrum(b: Builder, x: Node) -> Node:
    """A filter, by way of the real or the complex transform."""
    axis, is_real = b.axis(x, static=True), b.rng.random() < 0.5

    def filtered(x: Tensor) -> Tensor:
        x = x.movedim(axis, -1)
        z = fft.rfft(x) if is_real else fft.fft(x)
        z = z * slope.linspace(1, 0.5, z.shape[-1], dtype=x.dtype)
        return fft.irfft(z, x.shape[-1]) if is_real else fft.ifft(z).real

    return b.smooth(filtered, _wide(b, x))


def matrices(b: Builder, x: Node) -> Node:
    """Stacks of well-conditioned matrices, on both sides of the size that is fused."""
    n = b.rng.choice([2, 3, 4, 6, 7, 12])
    if not is_static(x.shape) or not (count := min(b.count(*x.shape) // (n * n), 40)):
        raise Unsuitable
    functions: list[Callable[[Tensor, Tensor], Tensor]] = [
        lambda a, m: linalg.solve(a + m / 4, m),
        lambda a, m: linalg.solve_triangular(linalg.cholesky(a), m, upper=False),
        lambda a, m: linalg.slogdet(a + m / 4)[1] / n,
        lambda a, m: linalg.qr(a)[1].square() / 4,
        lambda a, m: linalg.eigvalsh(a).log().mean(-1),
    ]
    chosen = b.rng.choice(functions)

    def fn(x: Tensor) -> Tensor:
        m = x.flatten()[: count * n * n].reshape(count, n, n).tanh() / n**0.5
        return chosen(m @ m.mT / 4 + 2 * slope.eye(n, dtype=x.dtype), m)

    return b.smooth(fn, _wide(b, x))

"""Derivatives against finite differences."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

import slope
from slope._operands.arguments import one_of
from slope.errors import DTypeError
from slope.testing._compare import assert_close


def _floats(pytree: Any) -> list[slope.Tensor]:
    leaves = map(slope.tensor, slope.tree_flatten(pytree)[0])
    return [leaf for leaf in leaves if leaf.dtype.is_inexact]


def _direction(like: Sequence[slope.Tensor], rng: random.Random) -> list[slope.Tensor]:
    def draw(x: slope.Tensor) -> complex:
        real = rng.uniform(-1, 1)
        return complex(real, rng.uniform(-1, 1)) if x.dtype.is_complex else real

    draws = ([draw(x) for _ in range(x.numel())] for x in like)
    return [slope.tensor(d, x.dtype).reshape(x.shape) for d, x in zip(draws, like, strict=True)]


def check_grads(
    fn: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("forward", "reverse"),
    step: float = 1e-6,
    tolerance: float = 1e-5,
) -> None:
    """Raise AssertionError unless the derivatives of `fn` at `args` match finite differences.

    Every sequence of `modes` up to `order` is checked, along fixed random directions. The floats
    in `args` must be float64 or complex128, since differences in less precision prove little.
    """
    for mode in modes:
        one_of("check_grads", "a mode", mode, ("forward", "reverse"))
    leaves, structure = slope.tree_flatten(tuple(args))
    leaves = [slope.tensor(x, slope.float64 if isinstance(x, float) else None) for x in leaves]
    if order < 1 or not modes or {x.real.dtype for x in _floats(leaves)} != {slope.float64}:
        raise DTypeError(
            "check_grads: needs an order of at least 1, a mode, and arguments whose floats are "
            "all float64. Cast them with .double()."
        )

    def flat(*floats: slope.Tensor) -> list[slope.Tensor]:
        given = iter(floats)
        merged = [next(given) if x.dtype.is_inexact else x for x in leaves]
        return _floats(fn(*slope.tree_unflatten(structure, merged)))

    def check(fn: Callable[..., Any], xs: list[slope.Tensor], path: tuple[str, ...]) -> None:
        dxs = _direction(xs, rng)
        ahead, behind = (
            fn(*(x + h * dx for x, dx in zip(xs, dxs, strict=True))) for h in (step, -step)
        )
        slopes = [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
        cts = _direction(slopes, rng)

        def forward(*xs: slope.Tensor) -> Any:
            return slope.jvp(fn, xs, dxs)[1]

        def reverse(*xs: slope.Tensor) -> Any:
            return list(slope.vjp(fn, *xs)[1](cts))

        def inner(a: Sequence[slope.Tensor], b: Sequence[slope.Tensor]) -> Any:
            terms = ((x.conj() * y).real.double().sum() for x, y in zip(a, b, strict=True))
            return sum(terms, slope.zeros((), dtype=slope.float64))

        for mode in modes:
            if mode == "forward":
                actual, expected = forward(*xs), slopes
            else:
                actual, expected = inner(reverse(*xs), dxs), inner(cts, slopes)
            try:
                assert_close(actual, expected, tolerance, tolerance)
            except AssertionError as error:
                raise AssertionError(f"{' over '.join((mode, *path))} mode: {error}") from None
            if len(path) + 1 < order:
                check(forward if mode == "forward" else reverse, xs, (mode, *path))

    rng = random.Random(0)
    check(flat, _floats(leaves), ())

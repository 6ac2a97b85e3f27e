"""The programs of science_programs.py, on JAX or on one of Slope's backends."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import science_programs
from science_programs import Library


def _with_jax() -> tuple[Library, Callable[..., Any], Callable[..., Any]]:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    solve_lower = functools.partial(jax.scipy.linalg.solve_triangular, lower=True)
    cholesky = functools.partial(jnp.linalg.cholesky, symmetrize_input=False)
    functions = jax.grad, jax.vmap, jnp.sort, jax.lax.top_k, solve_lower, cholesky
    return Library(jnp, jax.lax, *functions), jax.jit, jnp.array


def _with_slope(backend: str) -> tuple[Library, Callable[..., Any], Callable[..., Any]]:
    import slope

    solve_lower = functools.partial(slope.linalg.solve_triangular, upper=False)
    functions = slope.grad, slope.vmap, slope.msort, slope.topk, solve_lower, slope.linalg.cholesky
    return Library(slope, slope, *functions), lambda fn: slope.jit(fn, backend), slope.tensor


def forms(variant: str, kind: str, sizes: Any) -> Iterator[Callable[[], Any]]:
    library, jit, convert = _with_jax() if variant == "jax.jit" else _with_slope(variant)
    fn, arrays = getattr(science_programs, kind)(library, *sizes)
    compiled, args = jit(fn), list(map(convert, arrays))
    yield lambda: compiled(*args)


def finish(result: Any) -> None:
    for part in result if isinstance(result, tuple) else [result]:
        getattr(part, "block_until_ready", lambda: None)()

"""LAPACK and pocketfft, which a plan calls by their addresses, on its own threads."""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import Params, Primitive, Values
from slope_halide._libraries import fourier, lapack


def by_library(primitive: Primitive, args: Values, params: Params, threads: int) -> Any:
    """An application as calls of a library, or None where core's decomposition is better."""
    if primitive in (p.fft, p.rfft, p.irfft):
        return fourier.transformed(primitive, args[0], params, threads)
    rule = lapack.rule_for(primitive, args[0])
    return rule(*args, threads, **params) if rule else None

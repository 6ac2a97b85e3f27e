"""Special functions of real numbers. Each is computed in float64 by its decomposition."""

from __future__ import annotations

import math
from typing import NoReturn

from slope._base.values import Value
from slope._primitives.elementwise import Elementwise, Partial, eq, exp, select, sign
from slope._primitives.families import in_table
from slope.errors import TransformError

_ROOT_PI = math.sqrt(math.pi)


def _function(name: str, *partials: Partial) -> Elementwise:
    return Elementwise(f"slope.{name}", "f", *partials, decompose=in_table)


def _no_partial(*_: Value) -> NoReturn:
    raise TransformError("zeta: it has no derivative in its first argument. Detach that.")


def _i1e_partial(t: Value, y: Value, x: Value) -> Value:
    ratio = select(eq(x, 0), 0.5, y / select(eq(x, 0), 1, x))
    return t * (i0e(x) - y * sign(x) - ratio)


erfc = _function("erfc", lambda t, y, x: t * (exp(-(x * x)) * (-2 / _ROOT_PI)))
erfcx = _function("erfcx", lambda t, y, x: t * (x * y * 2 - 2 / _ROOT_PI))
erfinv = _function("erfinv", lambda t, y, x: t * (exp(y * y) * (_ROOT_PI / 2)))
ndtri = _function("ndtri", lambda t, y, x: t * (exp(y * y * 0.5) * math.sqrt(2 * math.pi)))
zeta: Elementwise = _function("zeta", _no_partial, lambda t, y, s, q: -(t * (s * zeta(s + 1, q))))
trigamma = _function("trigamma", lambda t, y, x: t * (zeta(3, x) * -2))
digamma = _function("digamma", lambda t, y, x: t * trigamma(x))
lgamma = _function("lgamma", lambda t, y, x: t * digamma(x))
i1e = _function("i1e", _i1e_partial)
i0e: Elementwise = _function("i0e", lambda t, y, x: t * (i1e(x) - y * sign(x)))

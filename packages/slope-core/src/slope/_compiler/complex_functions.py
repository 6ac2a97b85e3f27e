"""The elementwise functions of complex numbers, in terms of real ones.

The inverse functions follow Kahan's "Branch cuts for complex elementary functions", so that the
sign of a zero chooses the side of a cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from slope._base import dtypes
from slope._base.dispatch import Primitive
from slope._base.values import Literal, Value
from slope._primitives import elementwise as p
from slope._primitives.elementwise import eq, make_complex, select

_MOST_FACTORS = 100  # of a whole power that is multiplied out, as in NumPy


def _parts(z: Value) -> tuple[Value, Value]:
    return p.real(z), p.imag(z)


def _with_sign_of(size: Value, x: Value) -> Value:
    return select(p.bitcast(x, dtype=dtypes.of_kind("i", x.dtype.bits)) < 0, -size, size)


def _times_i(z: Value) -> Value:
    return make_complex(-p.imag(z), p.real(z))


def _over_i(z: Value) -> Value:
    return make_complex(p.imag(z), -p.real(z))


def _scaled(z: Value, factor: float) -> Value:
    return make_complex(p.real(z) * factor, p.imag(z) * factor)


def _times(size: Value, factor: Value) -> Value:
    """A product in which a factor of 0 prevails over an infinite size."""
    return select(eq(factor, 0) & eq(abs(size), math.inf), factor, size * factor)


def _mul(z: Value, w: Value) -> Value:
    (a, b), (c, d) = _parts(z), _parts(w)
    return make_complex(a * c - b * d, a * d + b * c)


def _div(z: Value, w: Value) -> Value:
    """Smith's method, in which no square can overflow."""
    (a, b), (c, d) = _parts(z), _parts(w)
    flat = abs(c) >= abs(d)
    large, small = select(flat, c, d), select(flat, d, c)
    ratio = select(eq(large, 0), 0, small / large)
    size = select(eq(large, 0), 0, large + small * ratio)
    top = select(flat, a + b * ratio, a * ratio + b), select(flat, b - a * ratio, b * ratio - a)
    return make_complex(top[0] / size, top[1] / size)


def _eq(z: Value, w: Value) -> Value:
    return eq(p.real(z), p.real(w)) & eq(p.imag(z), p.imag(w))


def _sign(z: Value) -> Value:
    size = select(eq(z, 0), 1, abs(z))
    parts = (select(eq(abs(x), math.inf), p.sign(x), x / size) for x in _parts(z))
    return make_complex(*parts)


def _sqrt(z: Value) -> Value:
    x, y = _parts(z)
    large = select(eq(abs(y), math.inf), math.inf, p.sqrt(abs(x) * 0.5 + p.hypot(x * 0.5, y * 0.5)))
    small = select(eq(large, 0) | eq(abs(y), math.inf), abs(y), abs(y) / large * 0.5)
    return make_complex(select(x < 0, small, large), _with_sign_of(select(x < 0, large, small), y))


def _exp(z: Value) -> Value:
    x, y = _parts(z)
    return make_complex(p.exp(x) * p.cos(y), _times(p.exp(x), p.sin(y)))


def _expm1(z: Value) -> Value:
    (x, y), half = _parts(z), p.sin(p.imag(z) * 0.5)
    return make_complex(p.expm1(x) * p.cos(y) - half * half * 2, _times(p.exp(x), p.sin(y)))


def _log(z: Value) -> Value:
    (x, y), size = _parts(z), abs(z)
    large, small = p.maximum(abs(x), abs(y)), p.minimum(abs(x), abs(y))
    near_one = p.log1p((large - 1) * (large + 1) + small * small) * 0.5
    return make_complex(select(abs(size - 1) < 0.3, near_one, p.log(size)), p.atan2(y, x))


def _log1p(z: Value) -> Value:
    x, y = _parts(z)
    small = p.log1p(x * (x + 2) + y * y) * 0.5
    return make_complex(select(abs(z) < 0.5, small, p.log(p.hypot(x + 1, y))), p.atan2(y, x + 1))


def _pow(z: Value, w: Value) -> Value:
    if isinstance(w, Literal) and w.number in range(-_MOST_FACTORS, _MOST_FACTORS + 1):
        n = int(w.number.real)
        if n < 0:
            return 1 / p.power(z, -n)
        if n == 1:
            return z
        if n > 1:
            root = p.power(z, n // 2)
            return root * root * z if n % 2 else root * root
    at_zero = select(p.real(w) > 0, Literal(0, z.dtype), Literal(math.nan * (1 + 1j), z.dtype))
    return select(eq(w, 0), 1, select(eq(z, 0), at_zero, p.exp(w * p.log(z))))


def _sinh(z: Value) -> Value:
    x, y = _parts(z)
    return make_complex(p.sinh(x) * p.cos(y), _times(p.cosh(x), p.sin(y)))


def _cosh(z: Value) -> Value:
    x, y = _parts(z)
    return make_complex(p.cosh(x) * p.cos(y), _times(p.sinh(x), p.sin(y)))


def _tanh(z: Value) -> Value:
    x, y = _parts(z)
    t, s, far = p.tan(y), p.sinh(x), abs(x) > 20
    scale = t * t + 1
    below = scale * s * s + 1
    return make_complex(
        select(far, p.sign(x), scale * p.sqrt(s * s + 1) * s / below),
        select(far, t / scale * p.exp(abs(x) * -2) * 4, t / below),
    )


def _roots(z: Value) -> tuple[Value, Value, Value, Value]:
    """The parts of the square roots of 1 - z and 1 + z."""
    x, y = _parts(z)
    return *_parts(p.sqrt(make_complex(1 - x, -y))), *_parts(p.sqrt(make_complex(1 + x, y)))


def _asin(z: Value) -> Value:
    a, b, c, d = _roots(z)
    return make_complex(p.atan2(p.real(z), a * c - b * d), p.asinh(a * d - b * c))


def _acos(z: Value) -> Value:
    a, b, c, d = _roots(z)
    return make_complex(p.atan2(a, c) * 2, p.asinh(b * c - a * d))


def _acosh(z: Value) -> Value:
    x, y = _parts(z)
    (a, b), (c, d) = (_parts(p.sqrt(make_complex(x + step, y))) for step in (-1, 1))
    return make_complex(p.asinh(a * c + b * d), p.atan2(b, c) * 2)


def _atanh(z: Value) -> Value:
    x, y = _parts(z)
    gap = p.hypot(1 - abs(x), y)
    size = p.log1p(abs(x) * 4 / gap / gap) * 0.25
    return make_complex(_with_sign_of(size, x), p.atan2(y * 2, (1 - x) * (1 + x) - y * y) * 0.5)


FUNCTIONS: dict[Primitive, Callable[..., Value]] = {
    p.mul: _mul,
    p.div: _div,
    p.eq: _eq,
    p.ne: lambda z, w: ~_eq(z, w),
    p.conj: lambda z: make_complex(p.real(z), -p.imag(z)),
    p.absolute: lambda z: p.hypot(*_parts(z)),
    p.sign: _sign,
    p.sqrt: _sqrt,
    p.exp: _exp,
    p.expm1: _expm1,
    p.log: _log,
    p.log1p: _log1p,
    p.log2: lambda z: _scaled(_log(z), 1 / math.log(2)),
    p.log10: lambda z: _scaled(_log(z), 1 / math.log(10)),
    p.power: _pow,
    p.sinh: _sinh,
    p.cosh: _cosh,
    p.tanh: _tanh,
    p.sin: lambda z: _over_i(_sinh(_times_i(z))),
    p.cos: lambda z: _cosh(_times_i(z)),
    p.tan: lambda z: _over_i(_tanh(_times_i(z))),
    p.asin: _asin,
    p.acos: _acos,
    p.atan: lambda z: _over_i(_atanh(_times_i(z))),
    p.asinh: lambda z: _times_i(_asin(_over_i(z))),
    p.acosh: _acosh,
    p.atanh: _atanh,
}

"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

from __future__ import annotations

import math
from fractions import Fraction

from slope._base.dispatch import Values
from slope._base.values import Value
from slope._control.loops import scan_over
from slope._decompositions.floats import fit, horner, in_float64, is_infinite, series
from slope._primitives import elementwise as p
from slope._primitives.elementwise import eq, select
from slope._primitives.shape import concatenate, expand_scalar, narrow, repeated, reshaped

_FAR = 10  # from here on, the asymptotic series are exact
_EULER = 0.5772156649015329


def _bernoulli(count: int) -> list[float]:
    """Bernoulli's numbers B2, B4 and so on."""
    found = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        found.append(
            -sum((math.comb(n + 1, k) * b for k, b in enumerate(found)), Fraction()) / (n + 1)
        )
    return [float(b) for b in found[2::2]]


_EVEN = dict(zip(range(2, 20, 2), _bernoulli(9), strict=True))


def _zeta_from_two(s: int) -> float:
    """Riemann's, less its first term."""
    far = 2 * _FAR
    tail = (b * math.comb(s + k - 2, k - 1) / k * far ** (1 - s - k) for k, b in _EVEN.items())
    return math.fsum(
        [*(n**-s for n in range(2, far)), far ** (1 - s) / (s - 1), far**-s / 2, *tail]
    )


# lgamma(2 + z) / z, and sin(pi r) / r in r^2
_NEAR_TWO = series(
    lambda n: Fraction((-1) ** (n + 1) * _zeta_from_two(n + 1) / (n + 1) if n else 1 - _EULER)
)
_SINE = series(
    lambda n: Fraction(math.pi) ** (2 * n + 1) * (-1) ** n / math.factorial(2 * n + 1), 14
)


def _sine_of_half_turns(r: Value) -> Value:
    """`sin(pi r)`, for sizes up to one half."""
    return r * horner(r * r, fit(_SINE, 0, 0.25, 9))


def _offset(x: Value) -> Value:
    return x - p.round_even(x)


@in_float64
def lgamma(x: Value) -> Value:
    size = abs(x)
    n, z, is_far = p.round_even(size), _offset(size), size >= _FAR
    # The factors that lie between the gamma functions of 2 + z and of the size.
    product = select(n < 2, select(n < 1, size * (size + 1), size), 1)
    for k in range(2, _FAR):
        product *= select(n > k, z + k, 1)
    log = p.log(select(is_far, size, product))
    near = z * horner(z, fit(_NEAR_TWO, -0.5, 0.5, 19)) + select(n < 2, -log, log)
    tail = horner(1 / (size * size), [b / (k * (k - 1)) for k, b in _EVEN.items()]) / size
    far = (size - 0.5) * (log - 1) + (math.log(2 * math.pi) / 2 - 0.5) + tail
    result = select(is_far, far, near)
    # A tiny size is the sine's only factor that matters, and the product would underflow.
    reflected = -p.log(abs(_sine_of_half_turns(z)) * size / math.pi) - result
    return select(is_infinite(x), math.inf, select(x < -1e-100, reflected, result))


def _shifted(x: Value, power: int) -> tuple[Value, Value]:
    """A positive `x` made large, and the sum of the reciprocal powers that lie on the way."""
    small = p.minimum(x, _FAR)
    top, bottom = small * 0, small * 0 + 1
    for k in range(1, _FAR):
        term = (small + k) * (small + k) if power == 2 else small + k
        top, bottom = top * term + bottom, bottom * term
    passed = top / bottom + 1 / (small * small if power == 2 else small)
    return select(x < _FAR, x + _FAR, x), select(x < _FAR, passed, 0)


@in_float64
def digamma(x: Value) -> Value:
    y, passed = _shifted(select(x < 0, 1 - x, x), 1)
    tail = horner(1 / (y * y), [0, *(b / k for k, b in _EVEN.items())])
    result, r = p.log(y) - 0.5 / y - tail - passed, _offset(x)
    cotangent = _sine_of_half_turns(0.5 - abs(r)) / _sine_of_half_turns(r)
    return select(x < 0, select(eq(r, 0), math.nan, result - cotangent * math.pi), result)


@in_float64
def trigamma(x: Value) -> Value:
    y, passed = _shifted(select(x < 0, 1 - x, x), 2)
    result = (horner(1 / (y * y), [1, *_EVEN.values()]) + 0.5 / y) / y + passed
    cosecant = math.pi / _sine_of_half_turns(_offset(x))
    return select(x < 0, cosecant * cosecant - result, result)


def _hurwitz(s: Value, q: Value) -> Value:
    """For a positive `q`, by the formula of Euler and Maclaurin."""

    def step(carry: list[Value], _: list[Value]) -> tuple[Values, Values]:
        a, total, last = carry
        return [a + 1, total + last, p.power(a, -s)], []

    zero = expand_scalar(s * 0, q.shape)
    a, total, power = scan_over(step, [q, zero, zero], [], _FAR + 3)[0]
    a -= 1
    total, term = total + power * (a / (s - 1) + 0.5), power * s / a
    for k, b in _EVEN.items():
        total += term * (b / math.factorial(k))
        term = term * ((s + (k - 1)) / a) * ((s + k) / a)
    return select(eq(q, math.inf), 0, total)


@in_float64
def zeta(s: Value, q: Value) -> Value:
    shape = s.shape or q.shape
    s, q = expand_scalar(s, shape), expand_scalar(q, shape)
    # For a negative `q`, the negative terms are the difference of two series of positive ones.
    rest = q - p.floor(q)
    starts = (select(q < 0, start, q) for start in (rest, 1 - rest, 1 - q))
    sums = _hurwitz(repeated(s, 3), concatenate(*(repeated(x, 1) for x in starts), axis=0))
    above, nearer, farther = (reshaped(narrow(sums, 0, i, 1), shape) for i in range(3))
    is_even = eq(p.floor(s * 0.5), s * 0.5)
    below = select(is_even, nearer - farther, farther - nearer)
    result = select(q < 0, select(eq(p.floor(s), s), above + below, math.nan), above)
    return select(s < 1, math.nan, select(eq(s, 1) | ((q <= 0) & eq(rest, 0)), math.inf, result))

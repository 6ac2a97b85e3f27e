"""Generates inputs, and condenses outputs into figures. Exporting and checking both use this.

`xp` is the namespace of the arrays, as the Array API standard has it.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

FILE, FORMAT, VERSION = "check.json", "slope-export-check", 1
_SUMS = 16
_CHUNK = 1 << 18  # elements at a time, so that a large array needs no large temporaries
_PRIME = 2**31 - 1


def uniform(xp: Any, label: str, count: int) -> Any:
    """Numbers in [0, 1) that depend on the label alone, and not on any library's version."""
    raw = hashlib.shake_128(label.encode()).digest(4 * count)
    return xp.astype(xp.asarray(memoryview(raw).cast("I")), xp.float64) / 2**32


def generated(xp: Any, position: int, dtype: str, recipe: Mapping[str, Any]) -> Any:
    """An input of the recipe's `shape`, from its `low` up to its `high`. A bool is 0 or 1."""
    low, high = recipe["low"], recipe["high"]
    flat = xp.empty(math.prod(recipe["shape"]), dtype=getattr(xp, dtype))
    for start in range(0, flat.size, _CHUNK):
        label, count = f"input {position} from {start}", min(_CHUNK, flat.size - start)
        values = low + (high - low) * uniform(xp, label, count)
        if dtype.startswith("complex"):
            values = values + 1j * (low + (high - low) * uniform(xp, f"imaginary {label}", count))
        elif not dtype.startswith("float"):
            values = xp.floor(values)
        flat[start : start + count] = xp.astype(values, flat.dtype)
    return xp.reshape(flat, tuple(recipe["shape"]))


def _real_chunks(xp: Any, x: Any) -> Iterator[Any]:
    flat = xp.reshape(x, (-1,))
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        complex_ = xp.isdtype(x.dtype, "complex floating")
        yield from (xp.real(chunk), xp.imag(chunk)) if complex_ else (chunk,)


def typical(xp: Any, x: Any) -> float | None:
    """The median size of the finite elements other than 0, or None if they are not floats."""
    if xp.isdtype(x.dtype, ("bool", "integral")):
        return None
    sizes = xp.abs(xp.reshape(x, (-1,))[:: x.size >> 16 | 1])
    sizes = xp.sort(sizes[xp.isfinite(sizes) & (sizes > 0)])
    limits = xp.finfo(sizes.dtype)
    least = float(limits.smallest_normal) / float(limits.eps)  # a GPU may flush subnormals
    return max(float(sizes[(sizes.size - 1) // 2]), least) if sizes.size else 1.0


def _levelled(xp: Any, x: Any, scale: float | None) -> Any:
    """Elements on a scale on which all errors count alike.

    A float's error is relative to the float itself or to `scale`, whichever is larger, so a few
    huge elements hide nothing. Integers are scrambled, so that any difference is a large one.
    """
    if scale is None:
        return xp.astype(xp.astype(x, xp.int64) % _PRIME * 1327217885 % _PRIME, xp.float64) / _PRIME
    x, most = xp.astype(x, xp.float64), min(scale * 1e100, 1e308)
    return xp.where(xp.isnan(x), 1000.0, xp.asinh(xp.clip(x, -most, most) / scale))


def sums(xp: Any, x: Any, scale: float | None) -> list[float]:
    """Sums with random weights, in which every element takes part once.

    The distance between two arrays' sums is close to the distance between the arrays.
    """
    totals = xp.zeros(_SUMS, dtype=xp.float64)
    for number, chunk in enumerate(_real_chunks(xp, x)):
        draws = 2 * uniform(xp, f"weights {number}", chunk.size) - 1
        terms = _levelled(xp, chunk, scale) * (draws + xp.copysign(0.5, draws))
        terms = xp.concat([terms, xp.zeros(-chunk.size % _SUMS, dtype=xp.float64)])
        totals += xp.sum(xp.reshape(terms, (-1, _SUMS)), axis=0)
    return [float(total) for total in totals[: x.size]]


def error(got: Sequence[float], wanted: Sequence[float], count: int) -> float:
    """The root mean square of the errors of `count` elements, as their sums show it."""
    return math.dist(got, wanted) / math.sqrt(count or 1)

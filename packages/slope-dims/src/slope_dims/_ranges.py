"""The third rule: a Dim as a value is its range of indices.

`2 * i + 1` remembers its form, so that indexing can take a slice for it.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

import slope
from slope import Tensor
from slope.errors import TracedValueError
from slope.extend import Axis, anywhere
from slope_dims._batching import Func, elementwise
from slope_dims._types import (
    Axes,
    Deferred,
    Dim,
    DimTensor,
    HasDims,
    attach,
    axes_of,
    axis_of,
    size_of,
)

_LIMIT = 2**31  # beyond this, plain int64 arithmetic takes over, which wraps round


class Ramp(Deferred):
    """`step * dim + start`, where the step is not 0."""

    __slots__ = ("start", "step")

    def __init__(self, step: int, start: int) -> None:
        super().__init__((), slope.int64)
        self.step, self.start = step, start

    def compute(self, axes: Axes) -> Tensor:
        line = anywhere(slope.arange(axes[0].size))
        line = line if self.step == 1 else line * self.step
        return line + self.start if self.start else line


def as_ramp(x: Any) -> tuple[Axis, int, int] | None:
    """The axis, step and start of a Dim or of a ramp over one."""
    if isinstance(x, Dim):
        return axis_of(x), 1, 0
    if isinstance(x, DimTensor) and isinstance(x._deferred, Ramp):
        return axes_of(x)[0], x._deferred.step, x._deferred.start
    return None


def as_slices(axis: Axis, step: int, start: int, size: Any) -> list[slice] | None:
    """A ramp's indices as a slice, or as two if they cross from negative to positive or back."""
    count = axis.size
    last = start + step * (count - 1)
    try:
        if count < 1:
            return [slice(0, 0)]
        low, high = (start, last) if step > 0 else (last, start)
        if low < -size or high >= size:
            raise IndexError(
                f"indexing: for the dim {axis}, the index runs from {start} to {last}, which is "
                f"out of range for a size of {size}. Give the dim a smaller size, or pad."
            )
        runs = [(start, last)]
        if low < 0 <= high:
            turn = start + step * ((-start - 1) // step + 1 if step > 0 else start // -step + 1)
            runs = [(start, turn - step), (turn, last)]
        runs = [(a + size, b + size) if a < 0 else (a, b) for a, b in runs]
        if step > 0:
            return [slice(a, b + 1, step) for a, b in runs]
        return [slice(a, b - 1 if b > 0 else None, step) for a, b in runs]
    except TracedValueError:  # dynamic sizes leave it open
        return None


def arithmetic(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`add`, `sub`, `neg` or `mul`. Of a ramp and an int, it is a ramp."""
    ramp = None if kwargs else ramp_of(func, args)
    return elementwise(func, args, kwargs) if ramp is None else ramp


def ramp_of(func: Func, args: tuple[Any, ...]) -> Any:
    """The result of `func` as a ramp, or None if it is not one."""
    if func is slope.neg:
        func, args = slope.mul, (*args, -1)
    if len(args) != 2:
        return None
    swapped = not isinstance(args[0], HasDims)
    x, number = args[::-1] if swapped else args
    if not (found := as_ramp(x)) or not isinstance(number, Integral) or isinstance(number, bool):
        return None
    (axis, step, start), n = found, int(number)
    if func is slope.mul:
        step, start = step * n, start * n
    elif func is slope.sub:
        step, start = (-step, n - start) if swapped else (step, start - n)
    else:
        start += n
    size_of(axis)
    if 0 < abs(step) < _LIMIT and abs(start) < _LIMIT:
        return attach(None, (axis,), Ramp(step, start))
    return None


class _Comparison(Deferred):
    """`i == j` or `i != j`. Its truth is about identity, so that `i in x.dims` works."""

    __slots__ = ("_equal", "_same")

    def __init__(self, equal: bool, same: bool) -> None:
        super().__init__((), slope.bool)
        self._equal, self._same = equal, same

    def compute(self, axes: Axes) -> Tensor:
        sizes = [size_of(axis) for axis in axes]
        equal = slope.ones(sizes, dtype=bool) if self._same else slope.eye(*sizes, dtype=bool)
        return anywhere(equal if self._equal else ~equal)

    def truth(self) -> bool:
        return self._same == self._equal


def comparison(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`eq` or `ne`."""
    if kwargs or len(args) != 2 or not all(isinstance(x, Dim) for x in args):
        return elementwise(func, args, kwargs)
    axes = tuple(dict.fromkeys(map(axis_of, args)))
    return attach(None, axes, _Comparison(func is slope.eq, len(axes) == 1))

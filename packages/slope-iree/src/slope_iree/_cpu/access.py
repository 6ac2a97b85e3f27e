"""Which element of a row-major array each step of a loop nest touches.

A nest counts through one or more groups, such as the kept and the reduced positions of a sum. An
`Access` writes each count in mixed radix and gives every digit a stride. Views only change those
digits, so they cost nothing when the program runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Params, Primitive

VIEWS = (p.broadcast, p.reshape, p.transpose, p.strided_slice, p.flip, p.unfold)


class Digit(NamedTuple):
    """Takes `extent` values, which lie `stride` elements apart."""

    extent: int
    stride: int


Digits = tuple[Digit, ...]  # the slowest first


class Access(NamedTuple):
    """The element at `offset` plus, for each group, each digit of its count times the stride."""

    offset: int
    groups: tuple[Digits, ...]

    def is_permutation(self, size: int) -> bool:
        """Whether it touches each of `size` elements exactly once."""
        digits = sorted((digit for group in self.groups for digit in group), key=lambda d: -d[1])
        return self.offset == 0 and merged(digits) == merged([(size, 1)])


class Axis(NamedTuple):
    """The part `count // place % extent` of a group's count."""

    group: int
    place: int
    extent: int


def size_of(x: Any) -> int:
    """The number of elements in a static shape."""
    return math.prod(x.shape)


def strides_of(shape: Sequence[Any]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def merged(digits: Iterable[tuple[Any, int]]) -> Digits:
    """The same digits, as few as possible."""
    result: list[Digit] = []
    for extent, stride in digits:
        if result and result[-1].stride == extent * stride:
            result[-1] = Digit(result[-1].extent * extent, stride)
        elif extent > 1:
            result.append(Digit(extent, stride))
    return tuple(result)


def along(shape: Sequence[Any], *groups: Iterable[int]) -> Access:
    """Counts through an array with one group for each list of axes."""
    strides = strides_of(shape)
    return Access(0, tuple(merged((shape[i], strides[i]) for i in axes) for axes in groups))


def strided(shape: Sequence[Any], strides: Sequence[int], offset: int = 0) -> Access:
    """Counts through `shape` as one group."""
    return Access(offset, (merged(zip(shape, strides, strict=True)),))


def in_order(x: Any) -> Access:
    return strided([size_of(x)], [1])


def window(whole: Sequence[Any], shape: Sequence[Any], starts: Any, steps: Any) -> Access:
    """Counts through a slice of an array."""
    strides = strides_of(whole)
    offset = sum(stride * start for stride, start in zip(strides, starts, strict=True))
    return strided(shape, [a * b for a, b in zip(strides, steps, strict=True)], offset)


def view_of(primitive: Primitive, params: Params, x: Any, out: Any) -> Access:
    """How one of the `VIEWS` reads its operand, as it counts through its result."""
    strides, offset = strides_of(x.shape), 0
    if primitive is p.reshape:
        return in_order(x)
    if primitive is p.strided_slice:
        return window(x.shape, out.shape, params["starts"], params["steps"])
    if primitive is p.transpose:
        return along(x.shape, params["order"])
    if primitive is p.broadcast:
        own = dict(zip(params["axes"], strides, strict=True))
        return strided(out.shape, [own.get(axis, 0) for axis in range(len(out.shape))])
    if primitive is p.flip:
        offset = sum((x.shape[axis] - 1) * strides[axis] for axis in params["axes"])
        signed = [-n if axis in params["axes"] else n for axis, n in enumerate(strides)]
        return strided(out.shape, signed, offset)
    tap = strides[params["axis"]] * params["dilation"]
    strides[params["axis"]] *= params["step"]
    return strided(out.shape, [tap, *strides])


def through(access: Access, view: Access) -> Access | None:
    """An access to a view's result as one to its operand, unless a digit would have to carry."""
    (targets,) = view.groups
    places = strides_of([target.extent for target in targets])
    low = [access.offset // place % t.extent for place, t in zip(places, targets, strict=True)]
    offset = view.offset + sum(at * t.stride for at, t in zip(low, targets, strict=True))
    high, groups = list(low), []
    for group in access.groups:
        digits = []
        for extent, stride in reversed(group):
            while stride and extent > 1:
                i = next(i for i, place in enumerate(places) if place <= abs(stride))
                (step, rest), count = divmod(stride, places[i]), extent
                if rest:
                    return None
                if abs(step) * (extent - 1) >= targets[i].extent:
                    count, rest = divmod(targets[i].extent, abs(step))
                    if rest or extent % count:
                        return None
                (high if step > 0 else low)[i] += step * (count - 1)
                digits.append((count, step * targets[i].stride))
                extent, stride = extent // count, stride * count
            digits.append((extent, 0))
        groups.append(merged(digit for digit in reversed(digits) if digit[0] > 1))
    fits = all(a >= 0 and b < t.extent for a, b, t in zip(low, high, targets, strict=True))
    return Access(offset, tuple(groups)) if fits else None


def common_axes(accesses: Iterable[Access], group: int, size: int) -> list[Axis]:
    """Splits a group so that each access has one stride along each axis, but perhaps the first."""
    cuts = {size}
    for access in accesses:
        cuts.update(strides_of([digit.extent for digit in access.groups[group]]))
    axes, place = list[Axis](), 1
    while place < size:
        common = math.gcd(*(cut for cut in cuts if cut > place))
        end = common if common > place else size
        axes.insert(0, Axis(group, place, end // place))
        place = end
    return axes


def digits_along(access: Access, *axes: Axis) -> Digits:
    """The digits with which an access follows a count through some `common_axes`."""
    digits = []
    for axis in axes:
        group = access.groups[axis.group]
        for digit, place in zip(group, strides_of([d.extent for d in group]), strict=True):
            low = max(place, axis.place)
            high = min(place * digit.extent, axis.place * axis.extent)
            if low < high:
                digits.append((high // low, digit.stride * (low // place)))
    return merged(digits)


def stride_along(access: Access, axis: Axis) -> int:
    """The stride of the fastest digit along an axis."""
    return last_stride(digits_along(access, axis))


def last_stride(digits: Digits) -> int:
    return digits[-1].stride if digits else 0

"""Resizing images, and sampling them at given points."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import and_, mul
from typing import Any

from slope._base import dtypes
from slope._base.sizes import Size, exact_quotient, pinned
from slope._operands.arguments import as_extent, as_int, one_of
from slope._operands.autocasting import in_float32, in_own_precision
from slope._operands.conversion import TensorLike, tensor_of, widened
from slope._operands.override import overridable
from slope._ops.arranging import meshgrid
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.products import einsum
from slope._ops.shape import stack
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError
from slope.nn._adaptive import adaptive_avg_pool
from slope.nn._module import Module

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_NEAREST = "nearest", "nearest-exact"


def _tent(distance: Tensor) -> Tensor:
    return (1 - distance.abs()).clamp(min=0)


def _cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys' kernel, whose slope at a distance of 1 is `a`."""
    d = distance.abs()
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return where(d <= 1, near, where(d < 2, far, 0))


def _taps(place: Tensor, cubic: bool) -> list[tuple[Tensor, Tensor]]:
    """The index and the weight of each element that the value at a place is made from."""
    floor = place.detach().floor()
    part, first = place - floor, floor.long()
    if cubic:
        return [(first + k, _cubic(part - k)) for k in (-1, 0, 1, 2)]
    return [(first, 1 - part), (first + 1, part)]


def _along(weights: Tensor, x: Tensor, axis: int) -> Tensor:
    """Weights, shaped to broadcast against the dims of `x` that follow an axis."""
    return weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))


def _nearest(x: Tensor, axis: int, size: Any, step: Any, exact: bool) -> Tensor:
    line = arange(size, dtype=dtypes.promote_types(x.dtype, dtypes.float32), device=x.device)
    places = ((line + 0.5 if exact else line) * step).float().long()
    return x.take(places, axis, mode="clip")


def _smooth(x: Tensor, axis: int, size: Any, step: Any, cubic: bool, corners: bool) -> Tensor:
    line = arange(size, dtype=x.dtype, device=x.device)
    place = line * step if corners else (line + 0.5) * step - 0.5
    taps = _taps(place if cubic else place.clamp(min=0), cubic)
    first, *rest = (x.take(at, axis, mode="clip") * _along(w, x, axis) for at, w in taps)
    return sum(rest, first)


def _filtered(x: Tensor, axis: int, size: Any, step: float, cubic: bool) -> Tensor:
    """When it shrinks, the kernel widens to cover every element."""
    width, length = max(step, 1.0), x.shape[axis]
    reach = width * (2 if cubic else 1)
    centres = (arange(size, dtype=x.dtype, device=x.device).unsqueeze(1) + 0.5) * step
    at = (centres - reach + 0.5).floor().long() + arange(2 * math.ceil(reach) + 1, device=x.device)
    distance = (at.to(x.dtype) - centres + 0.5) / width
    weights = where(
        (at >= 0) & (at < length), _cubic(distance, -0.5) if cubic else _tent(distance), 0
    )
    total = weights.sum(1, keepdim=True)
    weights = weights / where(total == 0, 1, total)
    return (x.take(at, axis, mode="clip") * _along(weights, x, axis)).sum(axis + 1)


def _targets(x: Tensor, size: Any, factor: Any) -> tuple[list[Any], list[Any]]:
    """The new size of each spatial dim, and its factor if it was given one."""
    given, count = size if factor is None else factor, x.ndim - 2
    if (size is None) == (factor is None):
        raise ValueError("interpolate: give either size or scale_factor.")
    if isinstance(given, Tensor):
        given = given._contents("interpolate", "Make the size or the factor static.").tolist()
    items = list(given) if isinstance(given, list | tuple) else [given] * count
    if len(items) != count:
        raise ShapeError(f"interpolate: {given} needs an entry for each spatial dim of {x.shape}.")
    if factor is None:
        sizes = [n if isinstance(n, Size) else as_int("interpolate", "size", n) for n in items]
        return sizes, [None] * count
    pairs = zip(x.shape[2:], map(float, items), strict=True)
    sizes = [n * int(f) if f.is_integer() else math.floor(pinned(n) * f) for n, f in pairs]
    return sizes, list(map(float, items))


@overridable
def interpolate(
    input: TensorLike,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dims after the first two, to a size or by a factor.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    With `align_corners`, the first and last elements keep their values.
    """
    op, x = "interpolate", tensor_of("interpolate", input)
    one_of(op, "mode", mode, (*_NEAREST, "area", *_RANKS))
    if x.ndim < 3 or _RANKS.get(mode, x.ndim - 2) != x.ndim - 2:
        raise ShapeError(
            f"{op}: the mode {mode!r} needs (batch, channels) and {_RANKS.get(mode, 'some')} more "
            f"dim(s), but the shape is {x.shape}."
        )
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"{op}: align_corners does not go with the mode {mode!r}. Leave it out.")
    if antialias and _RANKS.get(mode) != 2:
        raise ValueError(f"{op}: antialias goes only with 'bilinear' and 'bicubic', not {mode!r}.")
    sizes, factors = _targets(x, size, scale_factor)
    if not all(n >= 1 for n in (*sizes, *x.shape[2:])):
        raise ShapeError(f"{op}: cannot resize {x.shape} to {tuple(sizes)}. Use positive sizes.")
    if mode == "area":
        return adaptive_avg_pool(x, sizes)

    x, dtype = (x, x.dtype) if mode in _NEAREST else widened(op, x)
    for axis, (new, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        old, factor = x.shape[axis], None if recompute_scale_factor else factor
        if antialias:
            old, new = pinned(old), pinned(new)
        step = 1 / factor if factor else old / new
        if align_corners:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        times = exact_quotient(as_extent(op, new), as_extent(op, old))
        if mode in _NEAREST and isinstance(times, int) and factor in (None, times):
            x = x.repeat_interleave(times, axis)  # which fuses, and whose gradient is a sum
        elif mode in _NEAREST:
            x = _nearest(x, axis, new, step, mode == "nearest-exact")
        elif antialias:
            x = _filtered(x, axis, new, step, mode == "bicubic")
        else:
            x = _smooth(x, axis, new, step, mode == "bicubic", bool(align_corners))
    return x.to(dtype)


def _reflected(place: Tensor, low: float, span: Any) -> Tensor:
    gap = where(place < low, low - place, place - low)
    rest, odd = gap.fmod(span), (gap.detach() / span).floor() % 2 == 1
    return where(odd, span - rest, rest) + low


def _within(place: Tensor, length: Any, padding_mode: str, corners: bool) -> Tensor:
    """A place, brought inside if the padding does that. At an edge it has no gradient."""
    if padding_mode == "zeros":
        return place
    if padding_mode == "reflection" and length > 1:
        place = _reflected(place, 0, length - 1) if corners else _reflected(place, -0.5, length)
    return where(place <= 0, 0, where(place >= length - 1, length - 1, place))


@overridable
@in_float32
def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read an image or a volume at the points of a grid, whose last dim holds x, y and any z.

    Coordinates run from -1 to 1. `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode`
    "zeros", "border" or "reflection".
    """
    op, corners = "grid_sample", bool(align_corners)
    one_of(op, "mode", mode, ("bilinear", "nearest", "bicubic"))
    one_of(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    x, dtype = widened(op, input)
    points = tensor_of(op, grid, x.dtype)
    fits = x.ndim in (4, 5) and points.ndim == x.ndim and points.shape[-1] == x.ndim - 2
    if not fits or points.shape[0] != x.shape[0]:
        raise ShapeError(
            f"{op}: got the shapes {x.shape} and {points.shape}, but needs (batch, channels, "
            "height, width) and (batch, rows, columns, 2), or those of a volume."
        )

    def taps(coordinate: Tensor, length: Any) -> list[tuple[Tensor, Any]]:
        share = (coordinate + 1) / 2
        place = share * (length - 1) if corners else share * length - 0.5
        within = partial(_within, length=length, padding_mode=padding_mode, corners=corners)
        if mode == "bicubic":
            return [(within(i.to(x.dtype)).long(), w) for i, w in _taps(place, True)]
        if mode == "nearest":
            return [(within(place).round().long(), place.new_ones(()))]
        return _taps(within(place), False)

    lengths, pixels = x.shape[2:], x.movedim(1, -1)
    batch = arange(x.shape[0], device=x.device).reshape(x.shape[0], *[1] * len(lengths))
    out: Any = 0
    for corner in itertools.product(*map(taps, reversed(points.unbind(-1)), lengths)):
        at = [i.clamp(0, n - 1) for (i, _), n in zip(corner, lengths, strict=True)]
        inside = reduce(and_, [i == near for (i, _), near in zip(corner, at, strict=True)])
        weight = reduce(mul, [w for _, w in corner])
        out = out + where(inside.unsqueeze(-1), pixels[batch, *at] * weight.unsqueeze(-1), 0)
    result: Tensor = out.movedim(-1, 1).to(dtype)
    return result


@overridable
@in_own_precision
def affine_grid(
    theta: TensorLike, size: Sequence[int], align_corners: bool | None = None
) -> Tensor:
    """The grid with which `grid_sample` applies affine maps, for a result of shape `size`."""
    maps, dtype = widened("affine_grid", theta)
    count = len(size) - 2
    if count not in (2, 3) or maps.shape[1:] != (count, count + 1):
        raise ShapeError(f"affine_grid: maps of shape {maps.shape} do not go with the size {size}.")

    def line(n: int) -> Tensor:
        doubled: Tensor = arange(n, dtype=maps.dtype, device=maps.device) * 2 + 1 - n
        return doubled / (n - 1 if align_corners and n > 1 else n)

    grids = meshgrid(*map(line, size[2:]))
    points = stack([*reversed(grids), grids[0].ones_like()], -1)
    return einsum("...j,nij->n...i", points, maps).to(dtype)


class Upsample(Module):
    """`functional.interpolate` as a layer."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(input, self.size, self.scale_factor, *options)


class UpsamplingNearest2d(Upsample):
    """`Upsample` in the mode "nearest"."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the mode "bilinear", with aligned corners."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)

"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slope._base import dtypes
from slope._base.sizes import Extent, surely_at_most
from slope._base.values import Literal, Value
from slope._operands.arguments import as_extent, one_of, unpacked
from slope._operands.conversion import TensorLike, broadcast_to, scalar_of, value_of, wrap
from slope._operands.override import overridable
from slope._primitives.elementwise import select
from slope._primitives.shape import concatenate, flip, full, narrow, padded, replaced
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

Widths = Sequence[tuple[Extent, Extent]]


def _constant(op: str, x: Value, widths: Widths, value: TensorLike) -> Tensor:
    fill = scalar_of(op, "the value to pad with", value, x.dtype)
    if isinstance(fill, Literal):
        return wrap(padded(x, widths, fill.number))
    inside = padded(full(x.shape, True, dtypes.bool_), widths, False)
    return wrap(select(inside, padded(x, widths), fill))


def _from_edges(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    def cropped(x: Value) -> Value:
        return narrow(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))

    x = cropped(x) if mode == "circular" else x
    size, left, right = x.shape[axis], max(before, 0), max(after, 0)
    if left or right:
        reach = 1 if mode == "replicate" else max(left, right) + (mode == "reflect")
        if size < reach:
            raise ShapeError(
                f"pad: {mode} padding of ({before}, {after}) needs a size of at least {reach} in "
                f"dim {axis} of shape {x.shape}. Pad by less, or in several steps."
            )
        if mode == "circular":
            edges = narrow(x, axis, size - left, left), narrow(x, axis, 0, right)
        elif mode == "reflect":
            inner = narrow(x, axis, 1, left), narrow(x, axis, size - 1 - right, right)
            edges = flip(inner[0], axes=(axis,)), flip(inner[1], axes=(axis,))
        else:
            edges = (
                broadcast_to("pad", narrow(x, axis, 0, 1), replaced(x.shape, axis, left)),
                broadcast_to("pad", narrow(x, axis, size - 1, 1), replaced(x.shape, axis, right)),
            )
        x = concatenate(edges[0], x, edges[1], axis=axis)
    return x if mode == "circular" else cropped(x)


@overridable
def pad(
    input: TensorLike, pad: Sequence[int], mode: str = "constant", value: TensorLike = None
) -> Tensor:
    """Pad by `(before, after, ...)`, last dim first. A negative width crops.

    `mode` is "constant" (with `value`, 0 by default), "reflect", "replicate" or "circular".
    """
    x, flat = value_of("pad", input), [as_extent("pad", width) for width in unpacked([pad])]
    one_of("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    widths = list(zip(flat[::2], flat[1::2], strict=False))[::-1]
    first = x.ndim - len(widths)
    if len(flat) % 2 or first < 0:
        raise ShapeError(f"pad: {tuple(flat)} must hold a pair for each padded dim of {x.shape}.")
    if any(size + sum(pair) < 0 for size, pair in zip(x.shape[first:], widths, strict=True)):
        raise ShapeError(f"pad: {tuple(flat)} crops more than shape {x.shape} has.")
    if mode == "constant":
        return _constant("pad", x, widths, 0 if value is None else value)
    if value:
        raise ValueError(f"pad: a value goes with the mode 'constant' only, not with {mode!r}.")
    for axis, (before, after) in enumerate(widths, first):
        x = _from_edges(x, axis, before, after, mode)
    return wrap(x)


@overridable
def pad2d(input: TensorLike, padding: Any, value: TensorLike = 0) -> Tensor:
    """Pad the last two dims with a constant, by one width or by `(left, right, top, bottom)`."""
    widths = padding if isinstance(padding, list | tuple) else (padding,) * 4
    if len(widths) != 4:
        raise ShapeError(f"pad2d: needs one width or (left, right, top, bottom), not {padding}.")
    return pad(input, widths, value=value)


@overridable
def padslice(
    input: TensorLike, window: Sequence[tuple[int, int] | None], value: TensorLike = 0
) -> Tensor:
    """A `(start, stop)` per dim, or None for all of it. What lies outside the tensor is `value`."""
    x = value_of("padslice", input)
    if len(window) != x.ndim:
        raise ShapeError(f"padslice: the window {window} needs one entry per dim of {x.shape}.")
    widths = []
    for size, bounds in zip(x.shape, window, strict=True):
        start, stop = (0, size) if bounds is None else (as_extent("padslice", n) for n in bounds)
        if stop < start:
            raise ShapeError(f"padslice: the window {bounds} ends before it starts.")
        # A window that lies wholly outside moves up to the edge, so that distance costs nothing.
        if surely_at_most(size, start):
            start, stop = size, stop - start + size
        elif surely_at_most(stop, 0):
            start, stop = start - stop, 0
        widths.append((-start, stop - size))
    return _constant("padslice", x, widths, value)

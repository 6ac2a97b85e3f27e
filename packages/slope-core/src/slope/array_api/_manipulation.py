"""Functions that rearrange elements, or pick them by index."""

from __future__ import annotations

from collections.abc import Sequence

from slope._operands import conversion
from slope._operands.arguments import as_shape, unpacked
from slope._operands.conversion import common_shape, value_of, wrap
from slope._ops import arranging, lookup, searching
from slope._ops import shape as shapes
from slope.array_api._array import Array
from slope.array_api._axes import Axes, with_axes, with_axis
from slope.errors import ShapeError


def broadcast_to(x: Array, /, shape: tuple[int, ...]) -> Array:
    """`x` repeated to a shape."""
    op = "broadcast_to"
    return Array(wrap(conversion.broadcast_to(op, value_of(op, x), as_shape(op, shape))))


def broadcast_arrays(*arrays: Array) -> list[Array]:
    """Each array repeated to the shape that they have in common."""
    shape = common_shape(
        "broadcast_arrays", [value_of("broadcast_arrays", x).shape for x in arrays]
    )
    return [broadcast_to(x, shape) for x in arrays]


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an existing axis, or with None, join the flattened arrays."""
    if axis is None:
        return Array(shapes.cat([shapes.flatten(x) for x in arrays]))
    return Array(shapes.cat(arrays, axis))


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    return Array(shapes.stack(arrays, axis))


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, without that axis."""
    return tuple(map(Array, shapes.unbind(*with_axis("unstack", x, axis))))


def expand_dims(x: Array, /, axis: int = 0) -> Array:
    """Insert an axis of size 1."""
    return Array(shapes.unsqueeze(x, axis))


def squeeze(x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """Remove the named axes, which must be of size 1."""
    tensor, axes = with_axes("squeeze", x, axis)
    if any(tensor.shape[i] != 1 for i in axes):
        raise ShapeError(f"squeeze: shape {tensor.shape} must have size 1 at axis={axis}.")
    return Array(shapes.squeeze(tensor, axes))


def reshape(x: Array, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Array:
    """The same elements in another shape, in which one size may be -1.

    `copy` has no effect: assigning into either array never changes the other.
    """
    return Array(shapes.reshape(x, shape))


def permute_dims(x: Array, /, axes: tuple[int, ...]) -> Array:
    """Reorder all the axes."""
    return Array(shapes.permute(*with_axes("permute_dims", x, axes)))


def moveaxis(
    x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /
) -> Array:
    """Move axes to new places, keeping the order of the others."""
    return Array(shapes.movedim(*with_axes("moveaxis", x, source), destination))


def flip(x: Array, /, *, axis: Axes = None) -> Array:
    """Reverse the order along some axes, or along all."""
    return Array(shapes.flip(*with_axes("flip", x, axis)))


def roll(x: Array, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Array:
    """Shift elements round along axes, or in the flattened array. One shift may serve all axes."""
    if axis is not None and not isinstance(shift, tuple | list):
        shift = (shift,) * len(unpacked([axis]))
    return Array(shapes.roll(x, shift, axis))


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Repeat each slice along an axis, or each element. Under `jit`, `repeats` must be an int."""
    if axis is None:
        return Array(lookup.repeat_interleave(x, repeats))
    tensor, axis = with_axis("repeat", x, axis)
    return Array(lookup.repeat_interleave(tensor, repeats, axis))


def tile(x: Array, repetitions: tuple[int, ...], /) -> Array:
    """The whole array, so many times along each of the last axes."""
    return Array(arranging.tile(x, repetitions))


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices along an axis at the indices. A negative index counts from the end."""
    tensor, axis = with_axis("take", x, axis)
    return Array(lookup.take(tensor, indices, axis))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """For axis 1, `result[i, j] = x[i, indices[i, j]]`. The other axes broadcast."""
    tensor, axis = with_axis("take_along_axis", x, axis)
    return Array(searching.take_along_dim(tensor, indices, axis))

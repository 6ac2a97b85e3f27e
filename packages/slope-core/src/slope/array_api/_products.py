"""The linear algebra of the main namespace."""

from __future__ import annotations

from collections.abc import Sequence

from slope._operands.arguments import as_int
from slope._ops import products
from slope.array_api._array import Array
from slope.array_api._axes import with_axes, with_axis
from slope.errors import ShapeError


def matmul(x1: Array, x2: Array, /) -> Array:
    """`x1 @ x2`. A 1-d operand is a vector, and axes before the last two broadcast."""
    return Array(products.matmul(x1, x2))


def matrix_transpose(x: Array, /) -> Array:
    """The last two axes swapped."""
    return Array(x).mT


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """Contract the last `axes` axes of `x1` with the first of `x2`, or two lists of axes."""
    op = "tensordot"
    if not isinstance(axes, tuple | list):
        if (count := as_int(op, "axes", axes)) < 0:
            raise ShapeError(f"{op}: cannot contract {count} axes. Give a count from 0.")
        axes = range(-count, 0), range(count)
    left, right = axes
    (a, left), (b, right) = with_axes(op, x1, left), with_axes(op, x2, right)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ShapeError(
            f"{op}: the axes {left} of shape {a.shape} and {right} of shape {b.shape} must have "
            "equal sizes."
        )
    return Array(products.tensordot(a, b, (left, right)))


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The sum of `conj(x1) * x2` along an axis. The other axes broadcast."""
    (a, left), (b, right) = (with_axis("vecdot", x, axis) for x in (x1, x2))
    if a.shape[left] != b.shape[right]:
        raise ShapeError(
            f"vecdot: the shapes {a.shape} and {b.shape} must have one size at axis {axis}."
        )
    return Array(products.einsum("...i,...i", a.movedim(left, -1).conj(), b.movedim(right, -1)))

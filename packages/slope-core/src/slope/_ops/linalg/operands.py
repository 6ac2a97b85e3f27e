"""Checking and broadcasting the operands of linear algebra."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from slope._base import dtypes
from slope._base.sizes import numel, taken_as_equal
from slope._base.values import Value
from slope._operands.autocasting import in_float32
from slope._operands.conversion import TensorLike, broadcast_to, common_shape, promoted, written_as
from slope._operands.override import overridable
from slope._primitives.elementwise import to_dtype
from slope._primitives.families import inverse
from slope._primitives.markers import check
from slope._primitives.shape import permuted, reshaped
from slope.errors import DTypeError, LinAlgError, ShapeError

F = TypeVar("F", bound=Callable[..., Any])


def matrix_op(fn: F) -> F:
    """A decorator for an op that needs full precision."""
    return overridable(in_float32(fn))


def matrices(op: str, *xs: TensorLike, square: bool = False) -> list[Value]:
    """The operands in their common dtype. The first is a matrix, or a stack of them."""
    a, *others = promoted(op, *xs)
    if not a.dtype.is_inexact or a.dtype.bits == 16:
        raise DTypeError(
            f"{op}: takes float32, float64 or complex matrices, not {a.dtype}. Cast with .float()."
        )
    if a.ndim < 2 or (square and not taken_as_equal(*a.shape[-2:])):
        raise ShapeError(
            f"{op}: takes a {'square ' * square}matrix or a stack of them, not shape {a.shape}."
        )
    return [written_as(a, (*a.shape[:-1], a.shape[-2])) if square else a, *others]


def refuse(op: str, info: Value, fault: str) -> None:
    """Raise a LinAlgError if any of `info` is not 0, in compiled code too. That replaces `{}`."""
    detail = to_dtype(info, dtypes.int64)
    check.bind([detail > 0, detail], {"error": LinAlgError, "message": f"{op}: {fault}"})


def against(op: str, a: Value, b: Value, solver: Callable[[Value], Value]) -> Value:
    """`solver` of right-hand sides, whose stack broadcasts with that of `a`.

    Those that share a matrix become columns side by side, so that it is factored and read once.
    """
    if b.ndim < 2 or not taken_as_equal(a.shape[-2], b.shape[-2]):
        raise ShapeError(
            f"{op}: the right-hand side must have as many rows as the matrix, but the shapes are "
            f"{b.shape} and {a.shape}."
        )
    stack, n = common_shape(op, [a.shape[:-2], b.shape[:-2]]), a.shape[-2]
    b = broadcast_to(op, b, (*stack, n, b.shape[-1]))
    sizes = (1,) * (b.ndim - a.ndim) + a.shape[:-2]
    shared = [axis for axis, size in enumerate(sizes) if size == 1]
    own = [axis for axis in range(len(stack)) if axis not in shared]
    order = [*own, len(stack), *shared, len(stack) + 1]
    moved = permuted(b, order)
    x = solver(reshaped(moved, (*a.shape[:-1], numel(moved.shape[len(own) + 1 :]))))
    return permuted(reshaped(x, moved.shape), inverse(order))

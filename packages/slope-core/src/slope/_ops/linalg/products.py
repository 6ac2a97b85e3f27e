"""Powers, chains of products, and linear algebra on tensors of other ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from slope._linalg import functions
from slope._linalg.matrices import identity
from slope._operands.arguments import as_axes, as_int, as_shape
from slope._operands.conversion import TensorLike, promoted, tensor_of, wrap
from slope._operands.override import overridable
from slope._ops import matrices as fixed_rank
from slope._ops import shape as shapes
from slope._ops.linalg.operands import matrices, matrix_op
from slope._ops.linalg.solving import inverted, solve
from slope._ops.products import einsum
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


@overridable
def matrix_power(A: TensorLike, n: int) -> Tensor:
    """`A` to a whole power, by squaring. For a negative one, it must be invertible."""
    a, n = tensor_of("matrix_power", A), as_int("matrix_power", "n", n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"matrix_power: takes square matrices, not shape {a.shape}.")
    if n < 0:
        return matrix_power(inverted("matrix_power", a, checked=True).inverse, -n)
    if n < 2:
        return a.clone() if n else wrap(identity(a._value.shape, a.dtype)).to(a.device)
    root = matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@matrix_op
def matrix_exp(A: TensorLike) -> Tensor:
    """The exponential of a square matrix, by scaling and squaring."""
    return wrap(functions.exponential.bind(matrices("matrix_exp", A, square=True), {})[0])


@overridable
def multi_dot(tensors: Sequence[TensorLike]) -> Tensor:
    """The product of two or more matrices, in the cheapest order. Each end may be a vector."""
    parts = [tensor_of("multi_dot", x) for x in shapes.require_list("multi_dot", tensors)]
    ranks, last = [x.ndim for x in parts], len(parts) - 1
    if not last or set(ranks[1:-1]) - {2} or {ranks[0], ranks[-1]} - {1, 2}:
        raise ShapeError(
            f"multi_dot: takes two or more matrices, of which each end may be a vector, not the "
            f"shapes {[x.shape for x in parts]}."
        )
    labels = [[i, i + 1] for i in range(len(parts))]
    labels[0], labels[last] = labels[0][-ranks[0] :], labels[last][: ranks[last]]
    ends = [0] * (ranks[0] == 2) + [last + 1] * (ranks[last] == 2)
    return einsum(*(item for pair in zip(parts, labels, strict=True) for item in pair), ends)


@overridable
def vecdot(x: TensorLike, y: TensorLike, *, dim: int = -1) -> Tensor:
    """The sums along `dim` of `x.conj() * y`, which broadcast."""
    a, b = map(wrap, promoted("vecdot", x, y))
    return (a.conj() * b).sum(dim, dtype=a.dtype if a.dtype.kind != "b" else None)


def cross(input: TensorLike, other: TensorLike, *, dim: int = -1) -> Tensor:
    """The cross product, by default along the last dim."""
    return fixed_rank.cross(input, other, dim)


def diagonal(A: TensorLike, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A diagonal, by default of the last two dims."""
    return shapes.diagonal(A, offset, dim1, dim2)


@overridable
def vander(x: TensorLike, N: int | None = None) -> Tensor:
    """The first `N` powers of each element, along a new last dim. By default it is square."""
    row = tensor_of("vander", x)
    row = row.reshape(row.shape or (1,))
    (count,) = as_shape("vander", [row.shape[-1] if N is None else N])
    factors = row.unsqueeze(-1).expand(*row.shape, count)
    return shapes.cat([row.new_ones(*row.shape, 1), factors], -1)[..., :count].cumprod(-1)


def _as_square(op: str, a: Tensor, ind: int) -> Tensor:
    size = math.prod(a.shape[:ind])
    if size != math.prod(a.shape[ind:]):
        raise ShapeError(
            f"{op}: the first {ind} dims of shape {a.shape} must hold as many elements as the rest."
        )
    return a.reshape(size, size)


@matrix_op
def tensorinv(A: TensorLike, ind: int = 2) -> Tensor:
    """The inverse for `tensordot` over `ind` dims."""
    a, ind = tensor_of("tensorinv", A), as_int("tensorinv", "ind", ind)
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be at least 1, not {ind}.")
    inverse = inverted("tensorinv", _as_square("tensorinv", a, ind), checked=True).inverse
    return inverse.reshape(*a.shape[ind:], *a.shape[:ind])


@matrix_op
def tensorsolve(A: TensorLike, B: TensorLike, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` for which `tensordot(A, X, X.ndim)` is `B`, once `dims` of `A` are moved last."""
    a, b = tensor_of("tensorsolve", A), tensor_of("tensorsolve", B)
    moved = as_axes("tensorsolve", dims or (), a.ndim)
    a = a.permute([*(i for i in range(a.ndim) if i not in moved), *moved])
    return solve(_as_square("tensorsolve", a, b.ndim), b.flatten()).reshape(a.shape[b.ndim :])

"""Norms of vectors and of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slope._base import dtypes
from slope._operands.arguments import as_axes, one_of, unpacked
from slope._operands.conversion import TensorLike, tensor_of, wrap
from slope._operands.override import overridable
from slope._ops import reductions
from slope._ops.creation import chosen
from slope._ops.elementwise import where
from slope._ops.linalg.operands import matrices, matrix_op
from slope._ops.linalg.solving import inverted
from slope._ops.linalg.spectra import singular_values
from slope._primitives.families import check_kind
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

_ORDERS = "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf


def vector_norm(
    x: TensorLike, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm over `dim`, or of all elements."""
    return reductions.norm(x, ord, dim, keepdim, dtype=dtype)


@overridable
def matrix_norm(
    A: TensorLike,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    """The norm of the matrices in two dims.

    It is "fro"benius's, the "nuc"lear one, or the largest of the columns' sums (1), singular values
    (2) or rows' sums (inf). The negative of one of those numbers gives the smallest.
    """
    op = "matrix_norm"
    one_of(op, "ord", ord, _ORDERS)
    a = tensor_of(op, A, chosen(dtype))
    check_kind(op, a._value, "fc")
    if len(axes := as_axes(op, dim, a.ndim)) != 2:
        raise ShapeError(f"{op}: needs two dims of a tensor, but got {dim} for shape {a.shape}.")
    if ord == "fro":
        return reductions.norm(a, 2, axes, keepdim)
    moved = a.movedim(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = wrap(singular_values(op, *matrices(op, moved)))
    else:
        sizes = moved.abs().sum(-2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and sizes._value.shape[-1] == 0):
        out = sizes.sum(-1)
    else:
        out = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return out.reshape([1 if i in axes else n for i, n in enumerate(a.shape)]) if keepdim else out


@overridable
def norm(
    A: TensorLike,
    ord: float | str | None = None,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    """`vector_norm` over one dim, and `matrix_norm` over two. With no `ord`, any dims will do."""
    a = tensor_of("norm", A)
    dims = tuple(range(a.ndim) if dim is None else unpacked([dim]))
    if ord is None or (len(dims) == 1 and not isinstance(ord, str)):
        return vector_norm(a, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
    return matrix_norm(a, ord, dims, keepdim, dtype=dtype)


@matrix_op
def cond(A: TensorLike, p: float | str | None = None) -> Tensor:
    """The condition number in a norm of `matrix_norm`, by default 2; inf if it is singular."""
    one_of("cond", "p", p, (None, *_ORDERS))
    (a,) = matrices("cond", A)
    if 0 in a.shape[-2:]:
        return wrap(a).new_zeros(a.shape[:-2], dtype=dtypes.real_part(a.dtype))
    if p in (None, 2, -2):
        s = wrap(singular_values("cond", a))
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    assert p is not None
    inverse, info = inverted("cond", wrap(a), checked=False)
    inverse = where(info[..., None, None] > 0, 0, inverse)
    return where(info > 0, math.inf, matrix_norm(wrap(a), p) * matrix_norm(inverse, p))

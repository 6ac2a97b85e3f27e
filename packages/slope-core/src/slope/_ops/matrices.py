"""Products of fixed rank, diagonals and distances."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from slope._base import dtypes
from slope._base.sizes import taken_as_equal
from slope._operands.arguments import as_axes, as_axis, as_int, as_shape, one_of
from slope._operands.autocasting import in_float32, in_low_precision, in_own_precision
from slope._operands.conversion import TensorLike, broadcast_to, promoted, tensor_of, wrap
from slope._operands.override import overridable
from slope._ops.arithmetic import wide_operands
from slope._ops.arranging import broadcast_tensors
from slope._ops.creation import arange, chosen, tensor
from slope._ops.elementwise import add, where
from slope._ops.padding import pad
from slope._ops.products import dot, einsum, matmul, outer, tensordot
from slope._ops.shape import stack
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def _product(op: str, a: TensorLike, b: TensorLike, ranks: tuple[int, int]) -> Tensor:
    x, y = promoted(op, a, b)
    fits = (x.ndim, y.ndim) == ranks and (x.ndim < 3 or taken_as_equal(x.shape[0], y.shape[0]))
    if not fits:
        batch = ", and one size in dim 0" * (ranks[0] == 3)
        raise ShapeError(
            f"{op}: needs {ranks[0]} and {ranks[1]} dims{batch}, not the shapes {x.shape} and "
            f"{y.shape}. Use matmul, which broadcasts."
        )
    return matmul(wrap(x), wrap(y))


@overridable
def mm(input: TensorLike, mat2: TensorLike) -> Tensor:
    """The product of two matrices."""
    return _product("mm", input, mat2, (2, 2))


@overridable
def bmm(input: TensorLike, mat2: TensorLike) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return _product("bmm", input, mat2, (3, 3))


@overridable
@in_own_precision
def mv(input: TensorLike, vec: TensorLike) -> Tensor:
    """A matrix times a vector."""
    return _product("mv", input, vec, (2, 1))


def _added(op: str, input: TensorLike, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """`beta * input + alpha * product`. With a `beta` of 0, even NaN in `input` is ignored."""
    x, y = promoted(op, input, product)
    first, second = wrap(broadcast_to(op, x, y.shape)), wrap(y)

    def scaled(term: Tensor, factor: Any) -> Tensor:
        if isinstance(factor, int | float) and factor == 1:
            return term
        return term * (factor if term.dtype.kind in "fc" else tensor_of(op, factor, term.dtype))

    if isinstance(beta, int | float) and beta == 0:
        return scaled(second, alpha)
    first = first if isinstance(beta, int | float | complex) else where(beta == 0, 0, first)
    return add(scaled(first, beta), scaled(second, alpha))


@overridable
@in_low_precision
def addmm(
    input: TensorLike, mat1: TensorLike, mat2: TensorLike, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _added("addmm", input, _product("addmm", mat1, mat2, (2, 2)), beta, alpha)


@overridable
def addmv(
    input: TensorLike, mat: TensorLike, vec: TensorLike, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    return _added("addmv", input, _product("addmv", mat, vec, (2, 1)), beta, alpha)


@overridable
def addr(
    input: TensorLike, vec1: TensorLike, vec2: TensorLike, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return _added("addr", input, outer(vec1, vec2), beta, alpha)


@overridable
@in_low_precision
def baddbmm(
    input: TensorLike, batch1: TensorLike, batch2: TensorLike, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _added("baddbmm", input, _product("baddbmm", batch1, batch2, (3, 3)), beta, alpha)


@overridable
@in_low_precision
def addbmm(
    input: TensorLike, batch1: TensorLike, batch2: TensorLike, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    return _added("addbmm", input, einsum("bij,bjk->ik", batch1, batch2), beta, alpha)


@overridable
def inner(input: TensorLike, other: TensorLike) -> Tensor:
    """Contract the last dim of each. A scalar multiplies."""
    x, y = map(wrap, promoted("inner", input, other))
    if x.ndim and y.ndim and not taken_as_equal(x._value.shape[-1], y._value.shape[-1]):
        raise ShapeError(f"inner: the shapes {x.shape} and {y.shape} must end in one size.")
    return tensordot(x, y, ([-1], [-1])) if x.ndim and y.ndim else x * y


@overridable
def vdot(input: TensorLike, other: TensorLike) -> Tensor:
    """`dot`, with the conjugate of `input`."""
    return dot(tensor_of("vdot", input).conj(), other)


@overridable
def kron(input: TensorLike, other: TensorLike) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    x, y = map(wrap, promoted("kron", input, other))
    rank = max(x.ndim, y.ndim)
    outside, inside = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    x = x.reshape([n for size in outside for n in (size, 1)])
    y = y.reshape([n for size in inside for n in (1, size)])
    return (x * y).reshape([a * b for a, b in zip(outside, inside, strict=True)])


@overridable
def cross(input: TensorLike, other: TensorLike, dim: int | None = None) -> Tensor:
    """The cross product along `dim`, by default the first of size 3."""
    (x, y), dtype = wide_operands("cross", input, other, at_least="i")
    if dim is None:
        dim = next((i for i, n in enumerate(x._value.shape) if n == 3), -1)
    if not x.ndim == y.ndim > 0 or x.size(dim) != 3 or y.size(dim) != 3:
        raise ShapeError(
            f"cross: the shapes {x.shape} and {y.shape} need as many dims, and 3 in dim {dim}."
        )
    a, b = (each.unbind(dim) for each in broadcast_tensors(x, y))
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim).to(dtype)


@overridable
@in_float32
def trace(input: TensorLike) -> Tensor:
    """The sum of a matrix's diagonal."""
    x = tensor_of("trace", input)
    if x.ndim != 2:
        raise ShapeError(f"trace: takes a matrix, not shape {x.shape}. Use diagonal and sum.")
    return x.diagonal().sum()


@overridable
def diag_embed(input: TensorLike, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices in two dims of the result, which have the last dim of `input` as a diagonal."""
    x, offset = tensor_of("diag_embed", input), as_int("diag_embed", "offset", offset)
    if not x.shape:
        raise ShapeError("diag_embed: needs at least 1 dim, but the shape is ().")
    line = arange(x.shape[-1] + abs(offset), device=x.device)
    columns = pad(x, (max(offset, 0), max(-offset, 0))).unsqueeze(-2)
    out = where(line.unsqueeze(1) + offset == line, columns, columns.new_zeros(()))
    return out.movedim((-2, -1), as_axes("diag_embed", (dim1, dim2), out.ndim))


@overridable
def diag(input: TensorLike, diagonal: int = 0) -> Tensor:
    """The matrix that has a vector as a diagonal, or that diagonal of a matrix."""
    x = tensor_of("diag", input)
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: takes a vector or a matrix, not {x.shape}. Use diag_embed.")
    return diag_embed(x, diagonal) if x.ndim == 1 else x.diagonal(diagonal)


@overridable
def diagflat(input: TensorLike, offset: int = 0) -> Tensor:
    """`diag` of all the elements."""
    return diag_embed(tensor_of("diagflat", input).flatten(), offset)


def _coordinates(spans: list[range], dtype: Any, device: str | None) -> Tensor:
    rows = [row for row, span in enumerate(spans) for _ in span]
    return tensor([rows, [i for span in spans for i in span]], chosen(dtype, dtypes.int64), device)


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """The rows, and below them the columns, of the elements that `tril` keeps."""
    rows, columns = as_shape("tril_indices", (row, col))
    return _coordinates([range(min(i + offset + 1, columns)) for i in range(rows)], dtype, device)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """The rows, and below them the columns, of the elements that `triu` keeps."""
    rows, columns = as_shape("triu_indices", (row, col))
    return _coordinates([range(max(i + offset, 0), columns) for i in range(rows)], dtype, device)


@overridable
def dist(input: TensorLike, other: TensorLike, p: float = 2) -> Tensor:
    """The `p`-norm of the difference."""
    (x, y), dtype = wide_operands("dist", input, other)
    return (x - y).norm(p).to(dtypes.real_part(dtype))


_BY_PRODUCT = "use_mm_for_euclid_dist"
_MODES = f"{_BY_PRODUCT}_if_necessary", _BY_PRODUCT, f"donot_{_BY_PRODUCT}"


@overridable
@in_float32
def cdist(x1: TensorLike, x2: TensorLike, p: float = 2.0, compute_mode: str = _MODES[0]) -> Tensor:
    """The `p`-norm of the difference between each row of `x1` and each row of `x2`.

    For `p=2` and over 25 rows, it expands the square into a matrix product. That is quicker, and
    less exact for points that nearly coincide. `compute_mode` asks for that always, or never.
    """
    one_of("cdist", "compute_mode", compute_mode, _MODES)
    (a, b), dtype = wide_operands("cdist", x1, x2)
    if min(a.ndim, b.ndim) < 2 or not taken_as_equal(a._value.shape[-1], b._value.shape[-1]):
        raise ShapeError(f"cdist: the shapes {a.shape} and {b.shape} need rows of one length.")
    if isinstance(p, int | float) and p < 0:
        raise ValueError(f"cdist: p must be 0 or more, not {p}.")
    euclidean = isinstance(p, int | float) and p == 2 and compute_mode != _MODES[2]
    if euclidean and (compute_mode == _BY_PRODUCT or a.shape[-2] > 25 or b.shape[-2] > 25):
        own, theirs = (each.square().sum(-1, keepdim=True) for each in (a, b))
        squares = own + theirs.mT - 2 * (a @ b.mT)
        return where(squares <= 0, 0, where(squares <= 0, 1, squares).sqrt()).to(dtype)
    gaps = a.unsqueeze(-2) - b.unsqueeze(-3)
    empty = isinstance(p, float) and p == math.inf and gaps.shape[-1] == 0
    return (gaps.sum(-1) if empty else gaps.norm(p, -1)).to(dtype)


@overridable
def renorm(input: TensorLike, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose `p`-norm is above `maxnorm`."""
    (x,), dtype = wide_operands("renorm", input)
    axis = as_axis("renorm", dim, x.ndim)
    if x.ndim < 2:
        raise ShapeError(f"renorm: needs at least 2 dims, but the shape is {x.shape}.")
    norms = x.norm(p, [i for i in range(x.ndim) if i != axis], keepdim=True)
    return (x * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)).to(dtype)

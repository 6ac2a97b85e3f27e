"""The standard's `linalg` extension. Each function takes a matrix or a stack of them."""

from __future__ import annotations

from typing import Literal, NamedTuple

from slope._base.dtypes import DType
from slope._operands.arguments import one_of
from slope._ops.linalg import norms, products, solving, spectra
from slope.array_api import _statistics
from slope.array_api._array import Array, bare
from slope.array_api._axes import Axes, with_axes, with_axis
from slope.array_api._products import matmul, matrix_transpose, tensordot, vecdot
from slope.errors import ShapeError

# fmt: off
__all__ = [
    "cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve",
    "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]
# fmt: on


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The lower or upper Cholesky factor of a positive-definite matrix."""
    return Array(solving.cholesky(x, upper=upper))


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross product along an axis of size 3. The other axes broadcast."""
    (a, left), (b, right) = (with_axis("cross", x, axis) for x in (x1, x2))
    a, b = a.movedim(left, -1), b.movedim(right, -1)
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    return Array(products.cross(a, b).movedim(-1, axis))


def det(x: Array, /) -> Array:
    """The determinant."""
    return Array(solving.det(x))


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A diagonal of the last two axes. A positive `offset` is above the main one."""
    return Array(products.diagonal(x, offset=offset))


def eigh(x: Array, /) -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    return EighResult(*map(Array, spectra.eigh(x)))


def eigvalsh(x: Array, /) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return Array(spectra.eigvalsh(x))


def inv(x: Array, /) -> Array:
    """The inverse. It raises a LinAlgError if there is none."""
    return Array(solving.inv(x))


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """The norm of the last two axes: "fro", "nuc", or plus or minus 1, 2 or inf."""
    return Array(norms.matrix_norm(x, ord, keepdim=keepdims))


def matrix_power(x: Array, n: int, /) -> Array:
    """The product of `n` copies of `x`, or of its inverse."""
    return Array(products.matrix_power(x, n))


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """How many singular values exceed `rtol` times the largest."""
    return Array(spectra.matrix_rank(x, rtol=bare(rtol)))


def outer(x1: Array, x2: Array, /) -> Array:
    """The outer product of two vectors."""
    a, b = Array(x1), Array(x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"outer: needs two vectors, not {a.shape} and {b.shape}. Reshape them.")
    return a[:, None] * b[None, :]


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The pseudo-inverse. Singular values count as 0 as in `matrix_rank`."""
    return Array(spectra.pinv(x, rtol=bare(rtol)))


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns and an upper triangle, whose product is `x`."""
    one_of("qr", "mode", mode, ("reduced", "complete"))
    return QRResult(*map(Array, solving.qr(x, mode)))


def slogdet(x: Array, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its absolute value."""
    return SlogdetResult(*map(Array, solving.slogdet(x)))


def solve(x1: Array, x2: Array, /) -> Array:
    """The `x` for which `x1 @ x` is `x2`, which is one vector or a stack of matrices."""
    b = bare(Array(x2))
    # A tensor with one axis fewer than `x1` would be taken for a stack of vectors.
    is_ambiguous = 1 < b.ndim == Array(x1).ndim - 1
    return Array(solving.solve(x1, b[None] if is_ambiguous else b))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition, with the values in descending order."""
    return SVDResult(*map(Array, spectra.svd(x, full_matrices)))


def svdvals(x: Array, /) -> Array:
    """The singular values, in descending order."""
    return Array(spectra.svdvals(x))


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    """The sum of a diagonal, in the dtype that `sum` gives."""
    return _statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The norm over some axes, or of everything."""
    tensor, axes = with_axes("vector_norm", x, axis)
    if not axes:  # to a tensor, no dims would mean all of them
        return Array(norms.vector_norm(tensor.unsqueeze(0), ord, 0))
    return Array(norms.vector_norm(tensor, ord, axes, keepdims))

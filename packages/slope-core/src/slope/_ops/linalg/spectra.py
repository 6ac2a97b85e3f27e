"""Eigenvalues, singular values, and what is found from them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from slope._base import dtypes
from slope._base.dispatch import Primitive, Values
from slope._base.sizes import sym_max, taken_as_equal
from slope._base.values import Value
from slope._linalg import functions, spectral, triangular
from slope._linalg import matrices as m
from slope._operands.arguments import one_of
from slope._operands.conversion import TensorLike, broadcast_to, value_of, wrap
from slope._ops.linalg.operands import matrices, matrix_op, refuse
from slope._ops.products import matmul
from slope._primitives import elementwise as p
from slope._primitives.elementwise import conjugate, eq, ne, select, size_as, to_dtype
from slope._primitives.markers import stop_gradient
from slope._primitives.reductions import any_true
from slope._primitives.shape import concatenate, full, narrow, positions, reshaped
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

# Of the largest element of a vector, what the one that sets its sign must reach. It is no simple
# ratio, since rounding would decide a tie.
_LEADING = 0.37


class Eigen(NamedTuple):
    """Values, and in the columns of a matrix, their vectors."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class Svd(NamedTuple):
    """The matrix is `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    """What `lstsq` finds. A part that its `driver` does not give is empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _checked(op: str, primitive: Primitive, a: Value, *others: Value, **params: Any) -> Values:
    """Compiled code runs on after a failed check, and LAPACK may never return from an infinity."""
    finite = abs(a) < math.inf
    refuse(op, any_true(~finite), "the matrix has a NaN or an infinity.")
    results: Values = primitive.bind([select(finite, a, 0), *others], params)
    refuse(op, any_true(ne(results[0], results[0])), "it did not converge. Scale the matrix.")
    return results


def _phases(vectors: Value) -> Value:
    """For rows of vectors, the factors that make the first large element of each positive."""
    sizes = abs(stop_gradient(vectors))
    lead = m.first_place(sizes >= m.per_row(m.last_max(sizes) * _LEADING, sizes.shape))
    is_lead = eq(
        positions(sizes.shape, sizes.ndim - 1, lead.dtype), m.per_row(lead - 1, sizes.shape)
    )
    return conjugate(p.sign(m.last_sum(select(is_lead, vectors, 0))))


def _eigen(w: Value, v: Value) -> Eigen:
    return Eigen(wrap(w), wrap(v * m.per_column(_phases(m.transposed(v)), v.shape)))


def _lower(op: str, A: TensorLike, UPLO: str = "L") -> Value:
    one_of(op, "UPLO", UPLO, ("L", "U", "l", "u"))
    (a,) = matrices(op, A, square=True)
    return m.adjoint(a) if UPLO in "Uu" else a


@matrix_op
def eigh(A: TensorLike, UPLO: str = "L") -> Eigen:
    """The eigenvalues of a Hermitian matrix, in ascending order, and orthonormal vectors.

    It uses the "L"ower or the "U"pper triangle. The first large element of a vector is positive.
    """
    return _eigen(*_checked("eigh", spectral.eigh, _lower("eigh", A, UPLO), vectors=True))


@matrix_op
def eigvalsh(A: TensorLike, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return wrap(_checked("eigvalsh", spectral.eigh, _lower("eigvalsh", A, UPLO), vectors=False)[0])


@matrix_op
def eig(A: TensorLike) -> Eigen:
    """The complex eigenvalues of any square matrix, in no set order, and vectors of length 1."""
    return _eigen(*_checked("eig", spectral.eig, *matrices("eig", A, square=True), vectors=True))


@matrix_op
def eigvals(A: TensorLike) -> Tensor:
    """The eigenvalues of `eig`."""
    (a,) = matrices("eigvals", A, square=True)
    return wrap(_checked("eigvals", spectral.eig, a, vectors=False)[0])


@matrix_op
def svd(A: TensorLike, full_matrices: bool = True) -> Svd:
    """The singular values, in descending order, and their vectors.

    `U` and `Vh` are square if `full_matrices`. The first large element of a column of `U` is
    positive.
    """
    (a,) = matrices("svd", A)
    s, u, vh = _checked("svd", spectral.svd, a, full=bool(full_matrices), vectors=True)
    k, last, left = s.shape[-1], s.ndim - 1, _phases(m.transposed(u))
    right = conjugate(narrow(left, last, 0, k))
    if vh.shape[-2] != k:
        right = concatenate(right, _phases(narrow(vh, last, k, vh.shape[-2] - k)), axis=last)
    return Svd(
        wrap(u * m.per_column(left, u.shape)), wrap(s), wrap(vh * m.per_row(right, vh.shape))
    )


def singular_values(op: str, a: Value) -> Value:
    """`svdvals`, for any op."""
    return _checked(op, spectral.svd, a, full=False, vectors=False)[0]


@matrix_op
def svdvals(A: TensorLike) -> Tensor:
    """The singular values of `svd`."""
    return wrap(singular_values("svdvals", *matrices("svdvals", A)))


def _tolerances(op: str, a: Value, atol: TensorLike, rtol: TensorLike) -> list[Value]:
    dtype = dtypes.real_part(a.dtype)
    absolute = value_of(op, 0 if atol is None else atol, dtype)
    usual = select(absolute > 0, 0, size_as(sym_max(*a.shape[-2:]), dtype) * m.epsilon(dtype))
    both = absolute, usual if rtol is None else value_of(op, rtol, dtype)
    return [broadcast_to(op, stop_gradient(x), a.shape[:-2]) for x in both]


def _pseudo_inverse(op: str, a: Value, atol: Any, rtol: Any, hermitian: bool) -> Values:
    tolerances = _tolerances(op, a, atol, rtol)
    return _checked(op, functions.pseudo_inverse, a, *tolerances, hermitian=bool(hermitian))


@matrix_op
def pinv(
    A: TensorLike,
    rcond: TensorLike = None,
    hermitian: bool = False,
    *,
    atol: TensorLike = None,
    rtol: TensorLike = None,
) -> Tensor:
    """The pseudo-inverse. Singular values count as 0 as in `matrix_rank`; `rcond` is `rtol`."""
    (a,) = matrices("pinv", A, square=hermitian)
    return wrap(_pseudo_inverse("pinv", a, atol, rcond if rtol is None else rtol, hermitian)[0])


@matrix_op
def matrix_rank(
    A: TensorLike,
    tol: TensorLike = None,
    hermitian: bool = False,
    *,
    atol: TensorLike = None,
    rtol: TensorLike = None,
) -> Tensor:
    """How many singular values exceed both `atol` (or `tol`), and `rtol` times the largest.

    With neither, `rtol` is the dtype's `eps` times the longer side.
    """
    op = "matrix_rank"
    a = stop_gradient(*matrices(op, A, square=hermitian))
    s = _checked(op, spectral.eigh, a, vectors=False)[0] if hermitian else singular_values(op, a)
    kept = functions.above_cut(abs(s), *_tolerances(op, a, tol if atol is None else atol, rtol))
    return wrap(m.last_sum(to_dtype(kept, dtypes.int64)))


def _of_full_rank(a: Value) -> tuple[Value, Value]:
    """A triangle, and orthonormal columns, from the tall one of a matrix and its adjoint."""
    q, r = triangular.qr.bind([m.adjoint(a) if a.shape[-2] < a.shape[-1] else a], {"full": False})
    fault = 'the matrix lacks full rank, which the driver "gels" needs. Use the default driver.'
    refuse("lstsq", m.first_place(eq(m.diagonal(r), 0)), fault)
    return r, q


@matrix_op
def lstsq(
    A: TensorLike, B: TensorLike, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The shortest `X` that brings `A @ X` nearest to `B`.

    The driver "gels" uses QR, and needs full rank. The others use `pinv`, and give the rank;
    "gelsd" and "gelss" also give the singular values. All but the default, "gelsy", give the
    squared residuals of a tall matrix.
    """
    op, driver = "lstsq", driver or "gelsy"
    one_of(op, "driver", driver, ("gelsy", "gels", "gelsd", "gelss"))
    a, b = matrices(op, A, B)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    sides = wrap(reshaped(b, (*b.shape, 1)) if is_vector else b)
    if sides.ndim < 2 or not taken_as_equal(sides._value.shape[-2], a.shape[-2]):
        raise ShapeError(f"{op}: the shapes {a.shape} and {b.shape} must have as many rows.")
    residuals = s = wrap(full((0,), 0, dtypes.real_part(a.dtype)))
    if driver == "gels":
        (r, q), rank = _of_full_rank(a), full((0,), 0, dtypes.int64)
        inverse = triangular.left_divided(r, m.adjoint(q), lower=False)
        inverse = m.adjoint(inverse) if a.shape[-2] < a.shape[-1] else inverse
    else:
        inverse, rank = _pseudo_inverse(op, a, None, rcond, False)
    x = matmul(wrap(inverse), sides)
    if driver != "gelsy" and a.shape[-2] > a.shape[-1]:
        residuals = wrap(m.squared_size((matmul(wrap(a), x) - sides)._value)).sum(-2)
    if driver in ("gelsd", "gelss"):
        s = wrap(singular_values(op, a))
    return LeastSquares(x.squeeze(-1) if is_vector else x, residuals, wrap(rank), s)

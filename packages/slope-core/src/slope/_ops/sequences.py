"""Ops that run along one dim: running extremes, differences and integrals."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from slope._operands.arguments import as_axis, as_int
from slope._operands.conversion import TensorLike, floating, tensor_of, widened, wrap
from slope._operands.override import overridable
from slope._ops import elementwise as ops
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.indexing import at_dim
from slope._ops.reductions import Sorted
from slope._ops.shape import cat
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def _running(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """An associative op over each prefix of dim 0, in steps that each reach twice as far back."""
    gap = 1
    while gap < x.shape[0]:
        x, gap = cat([x[:gap], combine(x[:-gap], x[gap:])]), 2 * gap
    return x


def _first(op: str, x: Tensor, dim: int) -> Tensor:
    axis = as_axis(op, dim, x.ndim)
    return x.movedim(axis, 0) if x.shape else x.reshape(1)


def _back(out: Tensor, like: Tensor, dim: int) -> Tensor:
    return out.movedim(0, dim) if like.shape else out.reshape(())


def _running_extreme(
    op: str, extreme: Callable[..., Tensor], input: TensorLike, dim: int
) -> Sorted:
    x = tensor_of(op, input)
    rows = _first(op, x, dim)
    line = arange(rows.shape[0], device=x.device).reshape(rows.shape[0], *[1] * (rows.ndim - 1))
    sets_record = (rows == _running(extreme, rows.detach())) | rows.isnan()
    index = _running(ops.maximum, where(sets_record, line, 0))
    return Sorted(_back(rows.gather(0, index), x, dim), _back(index, x, dim))


@overridable
def cummax(input: TensorLike, dim: int) -> Sorted:
    """The greatest value so far along `dim`, and the index of its latest occurrence."""
    return _running_extreme("cummax", ops.maximum, input, dim)


@overridable
def cummin(input: TensorLike, dim: int) -> Sorted:
    """The least value so far along `dim`, and the index of its latest occurrence."""
    return _running_extreme("cummin", ops.minimum, input, dim)


@overridable
def logcumsumexp(input: TensorLike, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))`, without overflow or underflow."""
    x, dtype = widened("logcumsumexp", input)
    return _back(_running(ops.logaddexp, _first("logcumsumexp", x, dim)), x, dim).to(dtype)


def _neighbours(op: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last along `dim`, and all but the first."""
    if not x.shape:
        raise ShapeError(f"{op}: needs at least 1 dim, but the shape is ().")
    axis = as_axis(op, dim, x.ndim)
    return x[at_dim(axis, slice(-1))], x[at_dim(axis, slice(1, None))]


@overridable
def diff(
    input: TensorLike,
    n: int = 1,
    dim: int = -1,
    prepend: TensorLike = None,
    append: TensorLike = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, once the ends have been joined on."""
    if as_int("diff", "n", n) < 0:
        raise ValueError(f"diff: n must be 0 or more, not {n}.")
    x = tensor_of("diff", input)
    if x.shape and n:
        x = cat([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        before, after = _neighbours("diff", x, dim)
        x = after != before if x.dtype.kind == "b" else after - before
    return x


def _trapezoids(op: str, y: TensorLike, x: TensorLike, dx: TensorLike, dim: int) -> Tensor:
    heights = wrap(floating(op, y))
    left, right = _neighbours(op, heights, dim)
    if x is None:
        return (left + right) * (1 if dx is None else dx) / 2
    if dx is not None:
        raise TypeError(f"{op}: give either x or dx.")
    places, back = tensor_of(op, x), as_axis(op, dim, heights.ndim) - heights.ndim
    if places.ndim == 1:
        places = places.reshape(places.shape[0], *[1] * (-back - 1))
    return (left + right) * diff(places, dim=back) / 2


@overridable
def trapezoid(
    y: TensorLike, x: TensorLike = None, *, dx: TensorLike = None, dim: int = -1
) -> Tensor:
    """The integral along `dim` by the trapezoid rule, for points at `x`, or `dx` apart."""
    rank = tensor_of("trapezoid", y).ndim
    return _trapezoids("trapezoid", y, x, dx, dim).sum(as_axis("trapezoid", dim, rank) - rank)


@overridable
def cumulative_trapezoid(
    y: TensorLike, x: TensorLike = None, *, dx: TensorLike = None, dim: int = -1
) -> Tensor:
    """`trapezoid`, up to each point after the first."""
    op = "cumulative_trapezoid"
    rank = tensor_of(op, y).ndim
    return _trapezoids(op, y, x, dx, dim).cumsum(as_axis(op, dim, rank) - rank)

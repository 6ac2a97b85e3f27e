"""Order statistics, moments, and the reductions that pass over NaN."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from slope._base import dtypes
from slope._operands.arguments import Dims, as_axis, as_int, one_of
from slope._operands.autocasting import in_float32, in_own_precision
from slope._operands.conversion import TensorLike, floating, tensor_of, widened, wrap
from slope._operands.override import overridable
from slope._ops import reductions
from slope._ops.arithmetic import lerp
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._ops.lookup import refuse
from slope._ops.reductions import Sorted, require_elements
from slope._ops.searching import searchsorted
from slope._primitives.markers import with_derivative_of
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


class Range(NamedTuple):
    """The result of `aminmax`."""

    min: Tensor
    max: Tensor


@overridable
def aminmax(input: TensorLike, *, dim: int | None = None, keepdim: bool = False) -> Range:
    """`amin` and `amax`."""
    return Range(reductions.amin(input, dim, keepdim), reductions.amax(input, dim, keepdim))


@overridable
def var_mean(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    mean = reductions.mean(input, None if isinstance(dim, bool) else dim, keepdim)
    return reductions.var(input, dim, unbiased, keepdim, correction=correction), mean


@overridable
def std_mean(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    mean = reductions.mean(input, None if isinstance(dim, bool) else dim, keepdim)
    return reductions.std(input, dim, unbiased, keepdim, correction=correction), mean


@overridable
def nansum(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """`sum`, in which NaN counts as 0."""
    x = tensor_of("nansum", input)
    return x.masked_fill(x.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@overridable
def nanmean(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The mean of the elements that are not NaN."""
    x, result = widened("nanmean", tensor_of("nanmean", input, dtype and dtypes.as_dtype(dtype)))
    return (nansum(x, dim, keepdim) / (~x.isnan()).sum(dim, keepdim).to(x.dtype)).to(result)


def _rows(op: str, input: TensorLike, dim: int) -> Tensor:
    """The input with `dim` last, which must have elements."""
    x = tensor_of(op, input)
    axis = as_axis(op, dim, x.ndim)
    require_elements(op, x._value, (axis,) if x.shape else ())
    return x.movedim(axis, -1) if x.shape else x.reshape(1)


def _picked(input: TensorLike, rows: Tensor, index: Tensor, dim: int, keepdim: bool) -> Sorted:
    """The element of each row at an index, whose last dim has the size 1."""
    parts = rows.gather(-1, index), index
    keep = keepdim and tensor_of("keepdim", input).shape
    return Sorted(*(x.movedim(-1, dim) if keep else x.squeeze(-1) for x in parts))


@overridable
def kthvalue(input: TensorLike, k: int, dim: int = -1, keepdim: bool = False) -> Sorted:
    """The `k`th smallest along `dim`, counted from 1, and its index in the order of `sort`."""
    rows = _rows("kthvalue", input, dim)
    if not 1 <= as_int("kthvalue", "k", k) <= rows.shape[-1]:
        raise ShapeError(f"kthvalue: k is {k}, but must be from 1 to {rows.shape[-1]}.")
    return _picked(input, rows, rows.topk(k, largest=False).indices[..., -1:], dim, keepdim)


def _median(op: str, input: TensorLike, dim: int | None, keepdim: bool) -> Any:
    if dim is None:
        x = tensor_of(op, input).flatten()
        if x.dtype.kind == "f" and x.numel() == 0:
            return x.sum() * math.nan
        middle = _median(op, x.detach(), 0, False).values
        if x.dtype.kind != "f":
            return middle
        ties = (x == middle) | (x.isnan() & middle.isnan())
        return wrap(
            with_derivative_of(middle._value, (where(ties, x, 0) / ties.sum()).sum()._value)
        )
    rows = _rows(op, input, dim)
    numbers = (~rows.isnan()).sum(-1, keepdim=True)  # the sort puts NaN after those
    place = (numbers - 1).clamp(min=0) // 2
    place = where(numbers < rows.shape[-1], numbers, place) if op == "median" else place
    return _picked(input, rows, rows.argsort().gather(-1, place), dim, keepdim)


@overridable
def median(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of the two. Along a `dim`, also its index."""
    return _median("median", input, dim, keepdim)


@overridable
def nanmedian(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Any:
    """The `median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


@overridable
def mode(input: TensorLike, dim: int = -1, keepdim: bool = False) -> Sorted:
    """The least of the commonest values along `dim`, and the index of its last occurrence."""
    rows = _rows("mode", input, dim)
    values, order = rows.detach().sort()
    so_far = arange(rows.shape[-1], device=rows.device) - searchsorted(values, values)
    return _picked(input, rows, order.gather(-1, so_far.argmax(-1, keepdim=True)), dim, keepdim)


@overridable
def msort(input: TensorLike) -> Tensor:
    """The values, sorted along dim 0."""
    return reductions.sort(input, 0).values


def _quantile(
    op: str, input: TensorLike, q: TensorLike, dim: int | None, keepdim: bool, how: str
) -> Tensor:
    one_of(op, "interpolation", how, ("linear", "lower", "higher", "midpoint", "nearest"))
    x, dtype = widened(op, input)
    shares = tensor_of(op, q, x.dtype)
    if shares.ndim > 1:
        raise ShapeError(f"{op}: q must be a number or a vector, but has shape {shares.shape}.")
    bad, message = ~((shares >= 0) & (shares <= 1)), f"{op}: q must lie from 0 to 1."
    refuse(bad._value, message)

    rows = _rows(op, x.flatten() if dim is None else x, dim or 0).sort().values
    numbers = (~rows.isnan()).sum(-1, keepdim=True)  # the sort puts NaN after those
    ranks = shares.flatten() * (numbers - 1).clamp(min=0)
    if op == "quantile":
        ranks = where(numbers < rows.shape[-1], rows.shape[-1] - 1, ranks)
    first = {"higher": ranks.ceil, "nearest": ranks.round}.get(how, ranks.floor)()
    out = rows.gather(-1, first.long())
    if how in ("linear", "midpoint"):
        above = rows.gather(-1, ranks.ceil().long())
        out = lerp(out, above, ranks - first if how == "linear" else 0.5)

    gone = range(x.ndim) if dim is None else [as_axis(op, dim, x.ndim)]
    shape = [1 if i in gone else n for i, n in enumerate(x.shape) if keepdim or i not in gone]
    return out.movedim(-1, 0).reshape([*shares.shape, *shape]).to(dtype)


@overridable
@in_float32
def quantile(
    input: TensorLike,
    q: TensorLike,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value below which a share `q` of the elements lie. A vector of shares makes dim 0.

    Between two elements, `interpolation` is "linear", "lower", "higher", "midpoint" or "nearest".
    """
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@overridable
@in_float32
def nanquantile(
    input: TensorLike,
    q: TensorLike,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The `quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


@overridable
@in_own_precision
def cov(
    input: TensorLike,
    *,
    correction: int = 1,
    fweights: TensorLike = None,
    aweights: TensorLike = None,
) -> Tensor:
    """The covariance matrix of variables in rows, whose observations are the columns.

    `fweights` says how often each observation occurred, and `aweights` how much it counts.
    """
    x, dtype = widened("cov", wrap(floating("cov", input)))
    if x.ndim > 2:
        raise ShapeError(f"cov: takes at most 2 dims, but the shape is {x.shape}.")
    x = x if x.ndim == 2 else x.reshape(1, x.numel())
    ones = x.new_ones(x.shape[1])
    times, worth = (
        ones if w is None else tensor_of("cov", w, x.dtype) for w in (fweights, aweights)
    )
    if not times.shape == worth.shape == ones.shape:
        raise ShapeError(f"cov: the weights need one element for each of {x.shape[1]} columns.")
    weights = times * worth
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    freedom = total - correction * (1 if aweights is None else (weights * worth).sum() / total)
    return (centred @ (centred * weights).T / freedom.clamp(min=0)).squeeze().to(dtype)


@overridable
def corrcoef(input: TensorLike) -> Tensor:
    """The correlation matrix of variables in rows, whose observations are the columns."""
    x, dtype = widened("corrcoef", wrap(floating("corrcoef", input)))
    joint = cov(x)
    if not joint.shape:
        return (joint / joint).to(dtype)
    spread = joint.diagonal().sqrt()
    return (joint / spread.unsqueeze(1) / spread).clamp(-1, 1).to(dtype)

"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from slope._base import dtypes
from slope._base.dispatch import Primitive
from slope._base.placement import following
from slope._base.sizes import may_equal, numel
from slope._base.tree import Wrapper
from slope._base.values import Value
from slope._operands import handles
from slope._operands.arguments import Dims, as_axes, as_axis, as_extent
from slope._operands.autocasting import in_float32
from slope._operands.conversion import TensorLike, floating, grad_is_off, is_array, value_of, wrap
from slope._operands.origins import Extreme
from slope._operands.override import overridable
from slope._ops import elementwise as ops
from slope._ops.lookup import along, gather
from slope._primitives import elementwise as p
from slope._primitives import reductions as r
from slope._primitives.elementwise import select, size_as, to_dtype
from slope._primitives.families import Axes, check_kind, others
from slope._primitives.markers import refuse_equal, stop_gradient
from slope._primitives.shape import full, move_axis, reduce_sum, reshaped, restore
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


class Sorted(NamedTuple):
    """Some elements and where they were, as `sort` and `topk` give them."""

    values: Tensor
    indices: Tensor


def _axes(op: str, dim: Dims, x: Value) -> Axes:
    """As in PyTorch, an empty list of dims means all of them."""
    return tuple(sorted(as_axes(op, dim, x.ndim))) or tuple(range(x.ndim))


def _kept(op: str, out: Value, x: Value, axes: Axes, keepdim: bool) -> Tensor:
    if type(keepdim) is int:  # as in x.sum(0, 1)
        raise TypeError(f"{op}: keepdim must be a bool, not {keepdim}. Give dims as a tuple.")
    if keepdim:
        out = reshaped(out, [1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return wrap(out)


def _reduce(op: str, primitive: Primitive, x: Value, dim: Dims, keepdim: bool) -> Tensor:
    axes = _axes(op, dim, x)
    return _kept(op, primitive(x, axes=axes) if axes else x, x, axes, keepdim)


def _accumulated(op: str, input: TensorLike, dtype: Any) -> Value:
    x = value_of(op, input, None if dtype is None else dtypes.as_dtype(dtype))
    narrow = dtype is None and x.dtype.kind in "bui" and x.dtype is not dtypes.uint64
    return to_dtype(x, dtypes.int64) if narrow else x


def _wide(op: str, input: TensorLike, dtype: Any = None, kinds: str = "f") -> tuple[Value, Any]:
    """A float operand in at least 32 bits, and the dtype that it had."""
    x = value_of(op, input, None if dtype is None else dtypes.as_dtype(dtype))
    check_kind(op, x, kinds)
    return to_dtype(x, dtypes.promote_types(x.dtype, dtypes.float32)), x.dtype


def _count(x: Value, axes: Axes) -> Value:
    return size_as(numel(x.shape[axis] for axis in axes), x.dtype)


@overridable
def sum(input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or of everything. Bools and integers give int64."""
    return _reduce("sum", reduce_sum, _accumulated("sum", input, dtype), dim, keepdim)


@overridable
@in_float32
def prod(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The product over `dim`, or of everything. Bools and integers give int64."""
    return _reduce("prod", r.reduce_prod, _accumulated("prod", input, dtype), dim, keepdim)


@overridable
def mean(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The mean of floats over `dim`, or of everything."""
    x, result = _wide("mean", input, dtype, "fc")
    axes = _axes("mean", dim, x)
    return _kept(
        "mean", to_dtype(reduce_sum(x, axes=axes) / _count(x, axes), result), x, axes, keepdim
    )


def _squares(x: Value) -> Value:
    return p.real(x * p.conj(x)) if x.dtype.kind == "c" else x * x


def _root(total: Value, order: float = 2) -> Value:
    """A root whose gradient at 0 is 0."""
    safe = select(p.eq(total, 0), 1, total)
    return select(p.eq(total, 0), 0, p.sqrt(safe) if order == 2 else p.power(safe, 1 / order))


def _spread(
    op: str, input: TensorLike, dim: Any, unbiased: Any, keepdim: bool, correction: Any
) -> Tensor:
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise ValueError(f"{op}: give either correction or unbiased, not both.")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    x, result = _wide(op, input, kinds="fc")
    axes = _axes(op, dim, x)
    squares = _squares(x - restore(reduce_sum(x, axes=axes) / _count(x, axes), x.shape, axes))
    freedom = p.maximum(_count(squares, axes) - value_of(op, correction, squares.dtype), 0)
    out = reduce_sum(squares, axes=axes) / freedom
    out = _root(out) if op == "std" else out
    return _kept(op, to_dtype(out, dtypes.real_part(result)), x, axes, keepdim)


@overridable
def var(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance, dividing by the count less `correction`, which is 1 by default."""
    return _spread("var", input, dim, unbiased, keepdim, correction)


@overridable
def std(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _spread("std", input, dim, unbiased, keepdim, correction)


def require_elements(op: str, x: Value, axes: Axes) -> None:
    """Raise, at once or when the code runs, if one of the axes is empty."""
    for axis in axes:
        if may_equal(x.shape[axis], 0):
            message = (
                f"{op}: shape {x.shape} has no elements to choose from in dim {axis}. Handle the "
                "empty case before calling it."
            )
            refuse_equal(x.shape[axis], 0, ShapeError(message))


def _extreme(op: str, primitive: Primitive, input: TensorLike, dim: Dims, keepdim: bool) -> Tensor:
    x = value_of(op, input)
    check_kind(op, x, "buif")
    require_elements(op, x, _axes(op, dim, x))
    return _reduce(op, primitive, x, dim, keepdim)


@overridable
def amax(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The greatest value over `dim`, or of everything. Ties share the gradient equally."""
    return _extreme("amax", r.reduce_max, input, dim, keepdim)


@overridable
def amin(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The least value over `dim`, or of everything. Ties share the gradient equally."""
    return _extreme("amin", r.reduce_min, input, dim, keepdim)


def _is_operand(dim: Any) -> bool:
    return isinstance(dim, handles.Tensor | Wrapper | float) or (is_array(dim) and dim.ndim > 0)


def _with_indices(op: str, out: Tensor, input: TensorLike, dim: Any, keepdim: bool) -> Tensor:
    """A `max` or a `min`, which over one dim gets the two parts of PyTorch's result."""
    if dim is None or isinstance(dim, list | tuple | range):
        return out
    x, extremes = value_of(op, input), out._value
    find = argmax if op == "max" else argmin
    if extremes.trace is None:  # at once, so that the result does not keep the input's memory
        found = find(wrap(x), dim, keepdim)._value
        out._origin = Extreme(op, partial(wrap, extremes), partial(wrap, found))
        return out
    x = stop_gradient(x) if grad_is_off() else x

    def values() -> Tensor:  # the first of a tie gets all of the gradient
        return gather(wrap(x), dim, find(wrap(x), dim, True)).reshape(extremes.shape)

    out._origin = Extreme(op, values, lambda: find(wrap(x), dim, keepdim))
    return out


@overridable
def max(input: TensorLike, dim: Any = None, keepdim: bool = False) -> Tensor:
    """`amax`; or with a tensor as the second argument, `maximum`.

    Over one dim, the result is the values alone. It also has PyTorch's `.values` and `.indices`.
    """
    if _is_operand(dim):
        return ops.maximum(input, dim)
    return _with_indices(
        "max", _extreme("max", r.reduce_max, input, dim, keepdim), input, dim, keepdim
    )


@overridable
def min(input: TensorLike, dim: Any = None, keepdim: bool = False) -> Tensor:
    """`amin`; or with a tensor as the second argument, `minimum`.

    Over one dim, the result is the values alone. It also has PyTorch's `.values` and `.indices`.
    """
    if _is_operand(dim):
        return ops.minimum(input, dim)
    return _with_indices(
        "min", _extreme("min", r.reduce_min, input, dim, keepdim), input, dim, keepdim
    )


def _position(primitive: Primitive, input: TensorLike, dim: int | None, keepdim: bool) -> Tensor:
    op, x = primitive.name, value_of(primitive.name, input)
    axes = as_axes(op, None if dim is None else [dim], x.ndim)
    require_elements(op, x, axes)
    if len(axes) == 1:
        return _kept(op, primitive(x, axis=axes[0]), x, axes, keepdim)
    return _kept(op, primitive(reshaped(x, (numel(x.shape),)), axis=0), x, axes, keepdim)


@overridable
def argmax(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first greatest value along `dim`, or in the flattened tensor."""
    return _position(r.argmax, input, dim, keepdim)


@overridable
def argmin(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first least value along `dim`, or in the flattened tensor."""
    return _position(r.argmin, input, dim, keepdim)


def _truth(op: str, primitive: Primitive, input: TensorLike, dim: Dims, keepdim: bool) -> Tensor:
    x = value_of(op, input, dtypes.bool_)
    axes = tuple(sorted(as_axes(op, dim, x.ndim)))
    if 0 in x.shape:
        shape = tuple(x.shape[axis] for axis in others(axes, x.ndim))
        return _kept(op, following(full(shape, op == "all", x.dtype), x), x, axes, keepdim)
    filled = r.never_empty(x, axes, greatest=op == "any")
    return _kept(op, primitive(filled, axes=axes) if axes else x, x, axes, keepdim)


@overridable
def any(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _truth("any", r.reduce_max, input, dim, keepdim)


@overridable
def all(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _truth("all", r.reduce_min, input, dim, keepdim)


@overridable
def allclose(
    input: TensorLike,
    other: TensorLike,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(all(ops.isclose(input, other, rtol, atol, equal_nan)))


@overridable
def norm(
    input: TensorLike,
    p: float | str | None = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    """The vector `p`-norm over `dim`, or of everything. Its gradient at the origin is 0."""
    if isinstance(p, handles.Tensor):
        p._undifferentiated("norm: reading p")
        p = p._only_element("norm: p", "Name it in static_argnames, or pass an int.")
    order = 2 if p is None or p == "fro" else p
    if isinstance(order, str):
        raise ValueError(
            f"norm: p must be a number or 'fro', not {order!r}. linalg.matrix_norm has more."
        )
    x, result = _wide("norm", input, dtype, "fc")
    axes = _axes("norm", dim, x)
    return _kept(
        "norm", to_dtype(_norm(x, order, axes), dtypes.real_part(result)), x, axes, keepdim
    )


def _norm(x: Value, order: float, axes: Axes) -> Value:
    if order == 2:
        return _root(reduce_sum(_squares(x), axes=axes))
    size = abs(x)
    if math.isinf(order):
        require_elements("norm", x, axes)
        return (r.reduce_max if order > 0 else r.reduce_min)(size, axes=axes)
    if order in (0, 1):
        return reduce_sum(size if order else to_dtype(p.ne(size, 0), size.dtype), axes=axes)
    zero = p.eq(size, 0)
    powers = select(zero, 0 if order > 0 else math.inf, p.power(select(zero, 1, size), order))
    return _root(reduce_sum(powers, axes=axes), order)


def _peak(x: Value, axes: Axes) -> Value:
    """What to subtract so that `exp` cannot overflow. It cancels, so it needs no gradient."""
    return r.reduce_max(r.never_empty(stop_gradient(x), axes, greatest=True), axes=axes)


@overridable
def logsumexp(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    x, result = _wide("logsumexp", wrap(floating("logsumexp", input)))
    axes = _axes("logsumexp", dim, x)
    peak = _peak(x, axes)
    peak = select(abs(peak) < math.inf, peak, 0)
    out = p.log(reduce_sum(p.exp(x - restore(peak, x.shape, axes)), axes=axes)) + peak
    return _kept("logsumexp", to_dtype(out, result), x, axes, keepdim)


@overridable
def softmax(input: TensorLike, dim: int | tuple[int, ...], dtype: Any = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    x, result = _wide("softmax", input, dtype)
    axes = _axes("softmax", dim, x)
    weights = p.exp(x - restore(_peak(x, axes), x.shape, axes))
    scale = 1 / reduce_sum(weights, axes=axes)
    return wrap(to_dtype(weights * restore(scale, x.shape, axes), result))


@overridable
def log_softmax(input: TensorLike, dim: int | tuple[int, ...], dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    x, result = _wide("log_softmax", input, dtype)
    axes = _axes("log_softmax", dim, x)
    x = x - restore(_peak(x, axes), x.shape, axes)
    return wrap(
        to_dtype(x - restore(p.log(reduce_sum(p.exp(x), axes=axes)), x.shape, axes), result)
    )


def _running(primitive: Primitive, input: TensorLike, dim: int, dtype: Any) -> Tensor:
    x = _accumulated(primitive.name, input, dtype)
    axis = as_axis(primitive.name, dim, x.ndim)
    return wrap(primitive(x, axis=axis) if x.shape else x)


@overridable
def cumsum(input: TensorLike, dim: int, *, dtype: Any = None) -> Tensor:
    """Running sums along `dim`."""
    return _running(r.cumsum, input, dim, dtype)


@overridable
def cumprod(input: TensorLike, dim: int, *, dtype: Any = None) -> Tensor:
    """Running products along `dim`."""
    return _running(r.cumprod, input, dim, dtype)


def _order(op: str, x: Value, dim: int, descending: bool, count: Any = None) -> tuple[Value, int]:
    check_kind(op, x, "buif")
    axis = as_axis(op, dim, x.ndim)
    length = x.shape[axis] if x.shape else 1
    count = length if count is None else as_extent(op, count)
    if not 0 <= count <= length:
        raise ShapeError(f"{op}: k is {count}, but dim {dim} of shape {x.shape} has only {length}.")
    if not x.shape:
        return following(full((), 0, dtypes.int64), x), axis
    order = r.argsort(move_axis(x, axis, x.ndim - 1), count=count, descending=bool(descending))
    return move_axis(order, x.ndim - 1, axis), axis


def _sorted(op: str, input: TensorLike, dim: int, descending: bool, count: Any = None) -> Sorted:
    x = value_of(op, input)
    order, axis = _order(op, x, dim, descending, count)
    return Sorted(wrap(along(x, order, axis) if x.shape else x), wrap(order))


@overridable
def argsort(
    input: TensorLike, dim: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort along `dim`. The sort is always stable, and NaN is the largest."""
    return wrap(_order("argsort", value_of("argsort", input), dim, descending)[0])


@overridable
def sort(input: TensorLike, dim: int = -1, descending: bool = False, stable: bool = True) -> Sorted:
    """The sorted values along `dim`, and `argsort`."""
    return _sorted("sort", input, dim, descending)


@overridable
def topk(
    input: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Sorted:
    """The first `k` of `sort`, by default the largest. They are always in order."""
    return _sorted("topk", input, dim, largest, k)

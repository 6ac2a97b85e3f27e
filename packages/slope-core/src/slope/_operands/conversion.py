"""From what users pass to what primitives take: conversion, promotion and broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias

from slope._base import dtypes, hosts, porting
from slope._base.dispatch import Values, state, tick
from slope._base.dtypes import DEFAULTS, RANK, DType
from slope._base.sizes import Extent, Shape, Size, has_operations, is_static, taken_as_equal
from slope._base.tree import Wrapper
from slope._base.values import Literal, Value
from slope._operands import handles
from slope._primitives.elementwise import size_as, to_dtype
from slope._primitives.markers import refuse_outside, stop_gradient
from slope._primitives.shape import broadcast, concatenate, reshaped
from slope.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

# A tensor, a Python number, a NumPy array, nested lists, or a type that overrides ops.
TensorLike: TypeAlias = Any

_new = object.__new__
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "isclose", "searchsorted", "isin"})


def wrap(value: Value) -> Tensor:
    """A new handle on a value. Every op's result passes here, so this is where `no_grad` acts."""
    if state.no_grad and value.trace is not None and value.dtype.is_inexact and grad_is_off():
        value = stop_gradient(value)
    tensor: Tensor = _new(handles.Tensor)
    tensor._value, tensor._born = value, tick()
    tensor._origin = tensor._view = tensor._held_by = None
    return tensor


def grad_is_off() -> bool:
    """Whether a `no_grad` block is in force, and no transform has begun inside it."""
    return state.no_grad > (state.traces[-1].level if state.traces else 0)


def tensor_of(op: str, x: TensorLike, dtype: DType | None = None) -> Tensor:
    """`value_of`, as a tensor."""
    return wrap(value_of(op, x, dtype))


def widened(op: str, input: TensorLike) -> tuple[Tensor, DType]:
    """A floating-point input in at least float32, and the dtype that it had.

    Half-precision ops of several steps compute in float32 and round once, as PyTorch's do.
    """
    x = value_of(op, input)
    if x.dtype.kind != "f":
        raise DTypeError(f"{op}: the input must be floating point, not {x.dtype}. Use .float().")
    return wrap(to_dtype(x, dtypes.promote_types(x.dtype, dtypes.float32))), x.dtype


def is_array(x: object) -> bool:
    """Whether it is an array or a scalar of NumPy or of a library like it."""
    return hasattr(type(x), "__array__") and not isinstance(x, (handles.Tensor, Wrapper))


def weak(x: Any) -> tuple[Any, DType] | None:
    """For a scalar that adopts a tensor's dtype, the scalar and the dtype that it has alone."""
    kind = type(x)
    if kind in DEFAULTS:
        return x, DEFAULTS[kind]
    if isinstance(x, handles.Tensor):
        return None if x._exact is None else (x._exact, x._value.dtype)
    if isinstance(x, Wrapper):
        return None
    if isinstance(x, Size):
        return Size(x.terms), dtypes.int64
    if is_array(x) and not hasattr(kind, "__len__"):  # a NumPy scalar
        number = x.item() if getattr(getattr(x, "dtype", None), "kind", "O") not in "mMO" else None
        return (number, DEFAULTS[type(number)]) if type(number) in DEFAULTS else None
    return next(((base(x), dtype) for base, dtype in DEFAULTS.items() if isinstance(x, base)), None)


def is_operand(x: object) -> bool:
    """Whether a tensor's operators take it. They leave a `Wrapper` to answer with its own type."""
    plain = isinstance(x, handles.Tensor | list | tuple | range)
    return plain or hasattr(type(x), "__slope_function__") or is_array(x) or weak(x) is not None


def _scalar(op: str, x: Any, dtype: DType, wraps: bool = False) -> Value:
    if isinstance(x, Value):
        return to_dtype(x, dtype)
    if isinstance(x, Size):
        if dtype.kind in "ui" and not wraps:
            message = f"{op}: {{}} does not fit in {dtype}. Cast to a wider dtype first."
            least, most = dtypes.limits(dtype)
            refuse_outside(x, least, most, OverflowError(message))
        return size_as(x, dtype)
    if type(x) is complex and dtype.kind not in "cb":
        raise DTypeError(f"{op}: the complex number {x} cannot become {dtype}. Use its .real.")
    literal = Literal(x, dtype)
    if type(x) is int and dtype.kind in "ui" and literal.number != x and not wraps:
        raise OverflowError(f"{op}: {x} does not fit in {dtype}. Cast to a wider dtype first.")
    return literal


def _holds_tensor(data: Any) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, handles.Tensor | Size | Wrapper)
    return not DEFAULTS.keys() >= set(map(type, data)) and any(map(_holds_tensor, data))


def value_of(op: str, x: TensorLike, dtype: DType | None = None) -> Value:
    """The value of anything that can stand for a tensor, in `dtype` if one is given."""
    if type(x) is handles.Tensor:
        return x._value if dtype is None else to_dtype(x._value, dtype)
    if isinstance(x, Wrapper):
        return value_of(op, x._tensor, dtype)
    if not is_array(x) and (scalar := weak(x)):
        return _scalar(op, scalar[0], dtype or scalar[1])
    if isinstance(x, handles.Tensor):
        return to_dtype(x._value, dtype or x.dtype)
    if _holds_tensor(x):
        rows = promoted(op, *x) if dtype is None else [value_of(op, row, dtype) for row in x]
        if len(shapes := dict.fromkeys(row.shape for row in rows)) > 1:
            raise ShapeError(
                f"{op}: the rows have the shapes {' and '.join(map(str, shapes))}. Pad them."
            )
        return concatenate(*(reshaped(row, (1, *row.shape)) for row in rows), axis=0)
    if is_array(x) or isinstance(x, list | tuple | range):
        return hosts.get().from_data(x, dtype)
    raise DTypeError(
        f"{op}: expected a tensor, an array or a number, but got {type(x).__name__}. "
        "Convert it with slope.tensor if it holds numbers."
    )


def scalar_of(op: str, what: str, x: TensorLike, dtype: DType | None = None) -> Value:
    """`value_of` for an argument that must be 0-d."""
    value = value_of(op, x, dtype)
    if value.shape:
        raise ShapeError(f"{op}: {what} must be a scalar, but has shape {value.shape}.")
    return value


def floating(op: str, x: TensorLike) -> Value:
    """The value of `x`, with bools and integers made the default float."""
    value = x._value if type(x) is handles.Tensor else value_of(op, x)
    return value if value.dtype.kind in "fc" else to_dtype(value, DEFAULTS[float])


def _warn_if_a_scalar_widens(op: str, values: Values, dtype: DType) -> None:
    theirs = reduce(dtypes.promote_types, [x.dtype for x in values if x.shape])
    if theirs is not dtype and RANK[theirs.kind] == RANK[dtype.kind] and op not in _COMPARISONS:
        porting.warn_of_op(
            f"{op}: a 0-d tensor promotes like any other, so the result is {dtype}, where "
            f"PyTorch's would be {theirs}. Cast one operand to the dtype that you want."
        )


def promoted(op: str, *xs: TensorLike, at_least: str = "b", wraps: bool = False) -> list[Value]:
    """The operands in their common dtype, which is of the kind `at_least` or a higher one.

    With `wraps`, a Python int that is out of range wraps round instead of raising.
    """
    dtype: DType | None = None
    alone = (
        DEFAULTS[float] if at_least == "f" else dtypes.int64 if at_least == "i" else dtypes.bool_
    )
    items: list[tuple[Any, bool]] = []  # a value or a number, and whether it is weak
    for x in xs:
        scalar = None if type(x) is handles.Tensor else weak(x)
        if scalar is None:
            value = value_of(op, x)
            try:
                dtype = value.dtype if dtype is None else dtypes.promote_types(dtype, value.dtype)
            except DTypeError as error:
                raise DTypeError(f"{op}: {error}") from None
            items.append((value, False))
        else:
            alone = scalar[1] if RANK[scalar[1].kind] > RANK[alone.kind] else alone
            items.append((scalar[0], True))
    if dtype is None:
        dtype = alone
    elif RANK[alone.kind] > RANK[dtype.kind]:
        # A float gains an imaginary part of its own width, whatever the default is.
        dtype = dtypes.promote_types(dtype, dtypes.complex64 if dtype.kind == "f" else alone)
    values = []
    for x, (item, is_weak) in zip(xs, items, strict=True):
        if is_weak:
            item = _scalar(op, item, dtype, wraps)
        elif item.dtype is not dtype:
            if item.shape:
                _warn_if_a_scalar_widens(op, [v for v, is_weak in items if not is_weak], dtype)
            # A list is read again, so that its floats do not pass through float32.
            item = value_of(op, x, dtype) if isinstance(x, list | tuple) else to_dtype(item, dtype)
        values.append(item)
    return values


def simpler(a: Extent, b: Extent) -> Extent:
    """Of two expressions for one size, that to keep."""
    return min(a, b, key=lambda size: (has_operations(size), len(repr(size)), repr(size)))


def written_as(x: Value, shape: Shape) -> Value:
    """`x`, with each symbolic size in the form that `shape` has for it, if the two are equal."""
    pairs = zip(x.shape, shape, strict=True)
    return reshaped(x, [b if a != 1 and taken_as_equal(a, b) else a for a, b in pairs])


def reconciled(values: list[Value], but: int | None = None) -> list[Value]:
    """Values that should have one shape, but along an axis, with one form for each size."""
    if len({x.ndim for x in values}) > 1 or all(is_static(x.shape) for x in values):
        return values
    shape = [reduce(simpler, sizes) for sizes in zip(*(x.shape for x in values), strict=True)]
    return [
        written_as(x, tuple(x.shape[i] if i == but else n for i, n in enumerate(shape)))
        for x in values
    ]


def common_shape(op: str, shapes: Sequence[Shape]) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                if taken_as_equal(size, result[axis]):
                    result[axis] = simpler(size, result[axis])
                    continue
                raise ShapeError(
                    f"{op}: the shapes {' and '.join(map(str, shapes))} do not broadcast: in dim "
                    f"{axis - len(result)}, {result[axis]} meets {size}. Sizes must be equal or 1, "
                    "counted from the right; reshape or unsqueeze an operand."
                )
    return tuple(result)


def broadcast_to(op: str, x: Value, shape: Shape) -> Value:
    """`x` repeated to `shape`, by NumPy's rule."""
    if x.shape == shape:
        return x
    if not x.shape:
        return broadcast(x, shape=shape, axes=())
    extra = len(shape) - len(x.shape)
    if extra < 0 or any(size not in (1, shape[extra + i]) for i, size in enumerate(x.shape)):
        if extra >= 0 and (renamed := written_as(x, shape[extra:])) is not x:
            return broadcast_to(op, renamed, shape)
        raise ShapeError(
            f"{op}: shape {x.shape} does not broadcast to {shape}. Each of its sizes must be 1 or "
            "equal to the target's, counted from the right."
        )
    axes = tuple([extra + i for i, size in enumerate(x.shape) if size == shape[extra + i]])
    return broadcast(reshaped(x, [shape[axis] for axis in axes]), shape=shape, axes=axes)


def aligned(op: str, values: Values) -> Values:
    """Operands for an elementwise primitive: each has the common shape or is 0-d."""
    shapes = {x.shape for x in values if x.shape}
    if len(shapes) <= 1:
        return values
    shape = common_shape(op, [x.shape for x in values])
    return [broadcast_to(op, x, shape) if x.shape else x for x in values]


def paired(
    op: str, x: TensorLike, y: TensorLike, at_least: str = "b", wraps: bool = False
) -> Values:
    """Two operands, `promoted` and `aligned`. Floats that need neither take a short cut."""
    tensor = handles.Tensor
    if type(x) is tensor and (a := x._value).dtype.kind == "f":
        if type(y) is tensor:
            if (b := y._value).dtype is a.dtype and b.shape == a.shape:
                return a, b
        elif type(y) is float or type(y) is int:
            return a, Literal(y, a.dtype)
    elif type(y) is tensor and (type(x) is float or type(x) is int) and y._value.dtype.kind == "f":
        return Literal(x, y._value.dtype), y._value
    return aligned(op, promoted(op, x, y, at_least=at_least, wraps=wraps))

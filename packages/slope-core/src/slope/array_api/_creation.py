"""Functions that make arrays."""

from __future__ import annotations

import contextlib
from typing import Any, Literal, TypeAlias

from slope._base import hosts
from slope._base.dtypes import DType, as_dtype, default_float
from slope._files import dlpack
from slope._operands.arguments import as_int, as_shape, one_of
from slope._operands.conversion import is_operand, value_of, wrap
from slope._ops import arranging, creation
from slope._ops import elementwise as ops
from slope._ops import shape as shapes
from slope._tensor.tensor import Tensor
from slope.array_api._array import Array, Operand, bare
from slope.errors import ShapeError

Sizes: TypeAlias = int | tuple[int, ...]


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    copy: bool | None = None,
) -> Array:
    """An array from a tensor, numbers, nested lists, a NumPy array or a buffer.

    An Array is returned as it is, unless it has to change or `copy` is true. A Tensor shares its
    memory with the result. Anything else is copied, since its owner could change it.
    """
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Array | Tensor):
        out = ops.to(obj, dtype=wanted, device=device)
        same = (out.dtype, out.device) == (obj.dtype, obj.device)
        if copy is False and not same:
            raise ValueError(
                f"asarray: {obj.dtype} on {obj.device} cannot become {out.dtype} on {out.device} "
                "without a copy. Leave out copy=False."
            )
        return obj if same and not copy and isinstance(obj, Array) else Array(out.clone())
    if copy is False:
        raise ValueError(
            f"asarray: Slope has to copy a {type(obj).__name__}, whose owner could change it. "
            "Leave out copy=False."
        )
    if not is_operand(obj):
        with contextlib.suppress(TypeError):  # if it is no buffer either, the error comes below
            obj = memoryview(obj)
    if isinstance(obj, memoryview):
        obj = wrap(hosts.get().from_data(obj, wanted))
    return Array(creation.tensor(obj, wanted, device))


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """An array with a copy of the contents of another library's."""
    return Array(dlpack.from_dlpack(bare(x), device=device, copy=copy))


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    """From `start`, or 0, up to but not including `stop`; int64 if all three are ints."""
    return Array(creation.arange(*map(bare, (start, stop, step)), dtype=dtype, device=device))


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced values from `start`. Without `endpoint`, they end a step early."""
    (count,) = as_shape("linspace", [num])
    line = creation.linspace(start, stop, count + (not endpoint), dtype=dtype, device=device)
    return Array(line[:count])


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    """A matrix with ones on the diagonal that lies `k` above the main one."""
    shape = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    rows, columns = (creation.arange(n, device=device) for n in shape)
    chosen = columns - rows.unsqueeze(1) == as_int("eye", "k", k)
    return Array(chosen.cast(default_float() if dtype is None else dtype))


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> list[Array]:
    """A grid of coordinates for each vector. With "xy", the first two axes are swapped."""
    one_of("meshgrid", "indexing", indexing, ("xy", "ij"))
    if any(len(shape := value_of("meshgrid", x).shape) != 1 for x in arrays):
        raise ShapeError(f"meshgrid: takes vectors, not the shape {shape}.")
    return list(map(Array, arranging.meshgrid(arrays, indexing=indexing)))


def _diagonal(op: str, k: int) -> int:
    """Any diagonal beyond these limits lies outside every matrix too."""
    return max(-(2**62), min(as_int(op, "k", k), 2**62))


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Zero what lies above the `k`th diagonal of the last two axes."""
    return Array(shapes.tril(x, _diagonal("tril", k)))


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Zero what lies below the `k`th diagonal of the last two axes."""
    return Array(shapes.triu(x, _diagonal("triu", k)))


def full(
    shape: Sizes, fill_value: Operand, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    """One value, repeated."""
    return Array(creation.full(shape, fill_value, dtype=dtype, device=device))


def full_like(
    x: Array, /, fill_value: Operand, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    """One value, in the shape and dtype of `x` and on its device."""
    return Array(creation.full_like(x, fill_value, dtype=dtype, device=device))


def zeros(shape: Sizes, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """Zeros, by default float32."""
    return Array(creation.zeros(size=shape, dtype=dtype, device=device))


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """Zeros in the shape and dtype of `x` and on its device."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones(shape: Sizes, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """Ones, by default float32."""
    return Array(creation.ones(size=shape, dtype=dtype, device=device))


def ones_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """Ones in the shape and dtype of `x` and on its device."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty(shape: Sizes, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """`zeros`: Slope has no uninitialised arrays."""
    return zeros(shape, dtype=dtype, device=device)


def empty_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """`zeros_like`: Slope has no uninitialised arrays."""
    return zeros_like(x, dtype=dtype, device=device)

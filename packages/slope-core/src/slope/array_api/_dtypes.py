"""Questions about dtypes and devices, and casts."""

from __future__ import annotations

import functools
from typing import TypeAlias

from slope._base import dtypes
from slope._base.dtypes import DType, as_dtype, promote_types
from slope._operands.arguments import one_of
from slope._operands.conversion import weak
from slope._ops import elementwise as ops
from slope._ops import inspecting
from slope._ops.inspecting import dtype_of
from slope.array_api._array import Array, Operand

Kind: TypeAlias = DType | str | tuple[DType | str, ...]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _rank(dtype: DType) -> int:
    return dtypes.RANK[dtype.kind]


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: str | None = None) -> Array:
    """Convert to a dtype. Without `copy`, the result is `x` itself if nothing has to change."""
    out = ops.to(x, dtype=as_dtype(dtype), device=device)
    if not copy and type(x) is Array and (out.dtype, out.device) == (x.dtype, x.device):
        return x
    return Array(out.clone())


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether the standard's rules, which never make an integer a float, promote one to `to`."""
    source, target = dtype_of(from_), as_dtype(to)
    if (source.kind, target.kind) == ("u", "i"):
        return source.bits < target.bits
    related = source.kind == target.kind or (source.kind, target.kind) == ("f", "c")
    return related and promote_types(source, target) is target


def finfo(type: DType | Array, /) -> inspecting.FloatInfo:
    """The limits of a float dtype, or of each part of a complex one."""
    return inspecting.finfo(type)


def iinfo(type: DType | Array, /) -> inspecting.IntegerInfo:
    """The limits of an integer dtype."""
    return inspecting.iinfo(type)


def isdtype(dtype: DType, kind: Kind) -> bool:
    """Whether a dtype is the given one, is of a kind such as "integral", or is any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    one_of("isdtype", "kind", kind, list(_KINDS))
    return as_dtype(dtype).kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Operand | DType) -> DType:
    """The dtype in which an op on these arrays, dtypes and Python numbers computes."""
    if not arrays_and_dtypes:
        raise ValueError("result_type: give at least one array or dtype.")
    numbers = [scalar[1] for scalar in map(weak, arrays_and_dtypes) if scalar]
    fixed = [dtype_of(x) for x in arrays_and_dtypes if not weak(x)]
    # The highest kind goes first, since integers that meet a float need no common dtype.
    dtype = functools.reduce(promote_types, sorted(fixed, key=_rank, reverse=True), dtypes.bool_)
    alone = max(numbers, key=_rank, default=dtype)
    return promote_types(dtype, alone) if _rank(alone) > _rank(dtype) else dtype

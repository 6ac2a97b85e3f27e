"""Eager ops, and the conversion of data into and out of Slope."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import slope
from slope.backend import Buffer, Host, Params, Primitive, Value, Values, as_dtype
from slope.errors import DTypeError, ShapeError, SlopeError
from slope_numpy import _dlpack, kernels
from slope_numpy._foreign import array_at
from slope_numpy._memory import aligned_empty, as_array, numpy_dtype
from slope_numpy._pool import host_pool
from slope_numpy._table import FUNCTIONS, KERNELS, NAMESPACE


def _found(path: str) -> Callable[..., Any]:
    module, name = path.split(".")
    function: Callable[..., Any] = getattr(NAMESPACE[module], name)
    return function


_BY_POSITION = {primitive: _found(path) for primitive, path in FUNCTIONS.items()}
_BY_KEYWORD = {primitive: _found(path) for primitive, path in KERNELS.items()}
# NumPy keeps its error state in a context variable. Running in a copy of this context silences
# its warnings at a fraction of the cost of entering `np.errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
_LARGE = 1 << 12  # elements


def checked_result(primitive: Primitive, result: Any, spec: Any) -> Any:
    """The result of a user's kernel as a private array, having checked its type."""
    array = np.array(result)
    if (array.shape, array.dtype) != (spec[0], numpy_dtype(spec[1])):
        raise DTypeError(
            f"{primitive}: its numpy lowering returned {array.dtype}{list(array.shape)}, but its "
            f"type rule says {slope.TensorSpec(*spec)}. Make the two agree."
        )
    return array


def run_lowering(primitive: Primitive, params: Params, *arrays: Any) -> Any:
    """Call the kernel that a user gave their primitive, on arrays that it cannot write to."""
    views = [np.asarray(array).view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    specs = primitive.infer(*(Buffer(x.shape, as_dtype(x.dtype), x) for x in views), **params)
    result = primitive.lowerings["numpy"](*views, **params)
    if primitive.multiple:
        return [checked_result(primitive, *pair) for pair in zip(result, specs, strict=True)]
    return checked_result(primitive, result, specs)


def _of_uniform(function: Any, a: Any, b: Any) -> Any:
    """For arrays that each repeat one element. Zeros, like frozen weights' gradients, stay lazy."""
    if isinstance(function, np.ufunc) and (one := function(a.flat[0], b.flat[0])) == 0:
        return np.broadcast_to(one, a.shape)
    return function(a, b)


def _for_python(dtype: slope.DType) -> slope.DType:
    """The dtype for Python's numbers, of which NumPy made `dtype`."""
    if dtype.kind == "c":
        return slope.promote_types(slope.get_default_dtype(), slope.complex64)
    return slope.get_default_dtype() if dtype.kind == "f" else dtype


def _has_array(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, np.ndarray)


class NumpyHost(Host):
    """Runs each primitive at once, as a NumPy call."""

    name = "numpy"
    protocol = 1

    def run(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """The result as an array, or None if the primitive has no kernel."""
        quiet, function = _QUIET.copy(), _BY_POSITION.get(primitive)
        try:
            if function and len(args) == 2:  # the commonest cases, without unpacking
                a, b = as_array(args[0]), as_array(args[1])
                is_lazy = a.size > _LARGE and not any(a.strides + b.strides)
                result = (
                    quiet.run(_of_uniform, function, a, b) if is_lazy else quiet.run(function, a, b)
                )
            elif function and not params:
                result = quiet.run(function, as_array(args[0]))
            elif function:
                result = quiet.run(function, *map(as_array, args), *params.values())
            elif function := _BY_KEYWORD.get(primitive):
                if "dtype" in params:
                    params = {**params, "dtype": numpy_dtype(params["dtype"])}
                result = quiet.run(function, *map(as_array, args), **params)
            elif self.name in primitive.lowerings:
                with np.errstate(all="ignore"):
                    return run_lowering(primitive, params, *map(as_array, args))
            else:
                return None
        except MemoryError:
            if not host_pool.release():
                raise
            return self.run(primitive, args, params)
        return result if type(result) is np.ndarray or primitive.multiple else np.asarray(result)

    @np.errstate(all="ignore")
    def from_data(self, data: Any, dtype: slope.DType | None) -> Buffer:
        """An aligned copy, so that a compiled backend needs no second one."""
        python = isinstance(data, list | tuple | range) and not _has_array(data)
        if isinstance(data, np.ma.MaskedArray):
            raise DTypeError("tensor: a masked array would lose its mask. Pass its .filled(value).")
        try:
            source = np.asarray(data)
        except SlopeError:
            raise
        except ValueError as error:
            raise ShapeError(
                f"tensor: the rows have different lengths ({error}). Pad them."
            ) from None
        if python and source.dtype.kind in "ufO" and source.size:
            # NumPy turns ints beyond int64 into uint64, float64 or objects.
            items = np.asarray(data, object)
            if all(type(item) in (int, bool) for item in items.flat):
                dtype = dtype or slope.int64
                source = items.astype(numpy_dtype(dtype) if dtype.kind in "ui" else np.float64)
        try:
            own = as_dtype(source.dtype.name)
        except DTypeError:
            raise DTypeError(
                f"tensor: the data is of type {source.dtype}. Pass only bools, ints and floats."
            ) from None
        dtype = dtype or (_for_python(own) if python else own)
        if own.kind == "c" and dtype.kind not in "cb":
            raise DTypeError(f"tensor: {own} to {dtype} would drop a part. Use .real or abs().")
        out = aligned_empty(source.shape, numpy_dtype(dtype))
        out[...] = source if own is dtype else kernels.cast(source, out.dtype)
        if python and own.kind in "ui" and dtype.kind in "ui" and (out != source).any():
            raise OverflowError(f"tensor: {source[out != source][0]} does not fit in {dtype}.")
        return Buffer(out.shape, dtype, out, None)

    def to_array(self, value: Value) -> Any:
        """A read-only view."""
        view = as_array(value).view()
        view.flags.writeable = False
        return view

    def format(self, value: Value, prefix: str) -> str:
        """The elements as NumPy prints them."""
        return np.array2string(as_array(value), separator=", ", prefix=prefix)

    def true_positions(self, mask: Value) -> Buffer:
        """The flat positions of the true elements."""
        found = np.flatnonzero(as_array(mask)).astype(np.int64, copy=False)
        return Buffer(found.shape, slope.int64, found, mask.device)

    def from_bytes(self, spec: slope.TensorSpec, fill: Callable[[memoryview], None]) -> Buffer:
        """Aligned memory that is filled where it lies, so that nothing is copied afterwards."""
        out = aligned_empty(tuple(map(int, spec.shape)), numpy_dtype(spec.dtype))
        raw = out.reshape(-1).view(np.uint8)
        fill(raw.data)
        if spec.dtype is slope.bool:
            np.minimum(raw, 1, out=raw)  # compiled code takes a true byte to be exactly 1
        if sys.byteorder == "big":
            out.byteswap(inplace=True)
        return Buffer(out.shape, spec.dtype, out)

    def to_bytes(self, value: Value) -> memoryview:
        """The value's own memory, unless that is strided."""
        array = np.ascontiguousarray(as_array(value))
        array = array.byteswap() if sys.byteorder == "big" else array
        return array.reshape(-1).view(np.uint8).data.toreadonly()

    def from_dlpack(self, source: Any) -> Buffer:
        """An aligned copy."""
        copy = self.from_data(_dlpack.view(source), None)
        return Buffer(copy.shape, copy.dtype, copy.storage)

    def borrow(self, address: int, spec: slope.TensorSpec) -> Buffer:
        """A view of that memory."""
        shape, dtype = spec[0], numpy_dtype(spec[1])
        array = aligned_empty(shape, dtype) if 0 in shape else array_at(address, shape, dtype)
        return Buffer(shape, spec[1], array)

    def writable(self, value: Value, is_sole: bool) -> Any:
        """The storage's own memory, if it owns that. Otherwise a copy."""
        array, storage = as_array(value), value.storage
        if type(storage) is np.ndarray:
            owned = array.flags.owndata and array.flags.carray
        else:
            owned = getattr(storage, "owned", False)
        return array if is_sole and owned else np.array(array, order="C")

    def to_dlpack(self, array: Any, **options: Any) -> Any:
        """A capsule of a copy, or with `copy=False`, of the array itself."""
        return _dlpack.export(array, **options)

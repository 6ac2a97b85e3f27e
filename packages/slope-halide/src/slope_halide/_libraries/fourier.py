"""Fourier transforms by the pocketfft in NumPy, through the inner loops of its ufuncs."""

from __future__ import annotations

import ctypes
import functools
import importlib
import warnings

import slope
from slope import primitives as p
from slope.backend import Params, Primitive, Value, is_static, numel, typical_of
from slope_halide._libraries import foreign
from slope_halide._libraries.foreign import Function, Made, Read, Split
from slope_numpy import numpy_dtype


class _Ufunc(ctypes.Structure):
    """How NumPy's `PyUFuncObject` goes on after the head of any object."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_void_p)) for name in ("functions", "data")),
    )


@functools.cache
def _loop(name: str, source: slope.DType, target: slope.DType) -> tuple[Function, int] | None:
    """The loop of an input, a factor and an output, and its last argument."""
    dtypes = source, slope.finfo(source).dtype, target
    codes = "{}{}->{}".format(*(numpy_dtype(dtype).char for dtype in dtypes))
    try:
        ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)
        number = ufunc.types.index(codes)
    except (ImportError, AttributeError, ValueError) as error:
        warnings.warn(
            f"halide: this NumPy keeps its FFT elsewhere ({error}), so transforms are compiled as "
            "matrix products, which is slower. Upgrade slope-halide.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    return Function(name, fields.functions[number]), (fields.data and fields.data[number]) or 0


def transformed(primitive: Primitive, x: Value, params: Params, threads: int) -> Value | None:
    """`fft`, `rfft` or `irfft`."""
    (shape, dtype), axis = primitive.infer(x, **params), params["axis"]
    if 0 in shape:
        return p.full(shape, 0, dtype)
    sizes = x.shape[axis], shape[axis]
    if primitive is p.rfft:
        if not is_static([sizes[0] % 2]):  # core then takes half of a complex transform
            return None
        name = "rfft_n_odd" if sizes[0] % 2 else "rfft_n_even"
    else:
        name = "irfft" if primitive is p.irfft else "ifft" if params["inverse"] else "fft"
    if (found := _loop(name, x.dtype, dtype)) is None:
        return None
    # The items are the rows; or where the axis is not the last, the columns of each of a stack.
    after = numel(shape[axis + 1 :])
    lead, items, steps = (0, numel(shape[:axis]), sizes) if after == 1 else (axis, after, (1, 1))
    work = items * sizes[0] * 4 * typical_of(sizes[0]).bit_length()
    before, beyond = x.dtype.itemsize, dtype.itemsize
    strides = [steps[0] * before, 0, steps[1] * beyond, after * before, after * beyond]
    return foreign.call(
        *(found[0], Split(shape[:lead], work, items, sizes), threads),
        *(foreign.arguments_from(4), foreign.ITEMS, strides, foreign.at_address(found[1])),
        *(Read(x, steps[0]), foreign.one(dtype), Made(shape[lead:], dtype, steps[1])),
    )[0]

"""DLPack through NumPy, and for bfloat16, which NumPy can only carry relabelled as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

import slope
from slope_numpy._memory import numpy_dtype

_CPU = 1  # of DLDeviceType in dlpack.h
_UINT, _BFLOAT = 1, 4  # of DLDataTypeCode
_IS_COPIED = 1 << 1  # of the flags of a DLManagedTensorVersioned


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, which is also the start of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned, in major version 1."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _versioned(capsule: Any) -> _Versioned | None:
    """What a capsule holds, unless it is of the kind that has no version and no flags."""
    if _name_of(capsule) == b"dltensor":
        return None
    return _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the type code of a capsule of 16-bit elements from `old`; return whether it was."""
    managed = _versioned(capsule)
    if managed is None:
        tensor = _Tensor.from_address(_pointer_of(capsule, b"dltensor"))
    elif managed.version[0] == 1:
        tensor = managed.tensor
    else:
        return False
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True


def export(array: Any, copy: bool | None = None, **options: Any) -> Any:
    """A capsule of a read-only array.

    It holds a copy unless `copy` is False, because PyTorch ignores DLPack's read-only flag, and a
    write through its tensor would change a value that Slope promises never changes.
    """
    if copy is not False:
        array = np.array(array, order="C")
    elif any(stride < 0 for stride in array.strides):
        # PyTorch aborts the process when it meets a negative stride.
        raise BufferError("a flipped tensor cannot be shared by DLPack. Leave out copy=False.")
    if array.dtype != numpy_dtype(slope.bfloat16):
        capsule = array.__dlpack__(**options)
    else:
        capsule = array.view(np.uint16).__dlpack__(**options)
        _relabel(capsule, _UINT, _BFLOAT)
    if copy is not False and (managed := _versioned(capsule)) is not None:
        managed.flags |= _IS_COPIED
    return capsule


class _Producer:
    """Stands between a producer and NumPy."""

    def __init__(self, source: Any) -> None:
        self._source, self.relabelled = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        self.relabelled = _relabel(capsule, _BFLOAT, _UINT)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


def view(source: Any) -> Any:
    """An array that shares the memory of an object with `__dlpack__`."""
    if isinstance(source, np.ndarray):
        return source
    if source.__dlpack_device__()[0] != _CPU:
        raise BufferError("from_dlpack: the tensor is not on the CPU. Move it there first.")
    producer = _Producer(source)
    array = np.from_dlpack(producer)
    return array.view(numpy_dtype(slope.bfloat16)) if producer.relabelled else array

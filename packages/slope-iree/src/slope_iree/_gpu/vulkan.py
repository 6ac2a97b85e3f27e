"""Which dtypes each Vulkan device has. IREE's runtime enables them, but does not tell."""

from __future__ import annotations

import ctypes
import struct
import sys
from typing import Any

import slope
from slope.errors import DeviceError

_LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(
    sys.platform, "libvulkan.so.1"
)
# From vulkan_core.h: the types of some structures, and the positions of flags within them.
_APPLICATION, _INSTANCE, _FEATURES, _FEATURES_1_1, _FEATURES_1_2 = 0, 1, 1000059000, 49, 51
_VERSION_1_3 = 1 << 22 | 3 << 12
_NAME = slice(20, 276)  # the bytes of deviceName in VkPhysicalDeviceProperties
_FLOAT64, _INT64, _INT16 = (_FEATURES, 39), (_FEATURES, 40), (_FEATURES, 41)
_STORAGE16, _STORAGE8 = (_FEATURES_1_1, 0), (_FEATURES_1_2, 2)
_FLOAT16, _INT8 = (_FEATURES_1_2, 7), (_FEATURES_1_2, 8)
_NEEDS = {
    **dict.fromkeys([slope.float32, slope.int32, slope.uint32], ()),
    **dict.fromkeys([slope.bool, slope.int8, slope.uint8], (_INT8, _STORAGE8)),
    **dict.fromkeys([slope.int16, slope.uint16, slope.bfloat16], (_INT16, _STORAGE16)),
    **dict.fromkeys([slope.int64, slope.uint64], (_INT64,)),
    slope.float16: (_FLOAT16, _STORAGE16),
    slope.float64: (_FLOAT64,),
}


class _Features(ctypes.Structure):
    """Any of the structures that are a header and then flags."""

    _fields_ = (
        ("type", ctypes.c_int32),
        ("next", ctypes.c_void_p),
        ("flags", ctypes.c_uint32 * 64),
    )


def _describe(loader: Any, device: ctypes.c_void_p) -> tuple[str, frozenset[slope.DType]]:
    properties = ctypes.create_string_buffer(4096)
    loader.vkGetPhysicalDeviceProperties(device, properties)
    chain, last = {}, None
    for kind in (_FEATURES_1_2, _FEATURES_1_1, _FEATURES):
        chain[kind] = _Features(kind, last)
        last = ctypes.addressof(chain[kind])
    loader.vkGetPhysicalDeviceFeatures2(device, ctypes.c_void_p(last))
    dtypes = (d for d, needs in _NEEDS.items() if all(chain[kind].flags[i] for kind, i in needs))
    return properties.raw[_NAME].partition(b"\0")[0].decode(errors="replace"), frozenset(dtypes)


def dtypes_by_name() -> dict[str, frozenset[slope.DType]]:
    """The dtypes of each device, by the name that its driver gives it."""
    try:
        loader = ctypes.CDLL(_LOADER)
    except OSError as error:
        raise DeviceError(f"the Vulkan loader is not installed: {error}") from None
    application = ctypes.create_string_buffer(
        struct.pack("iPPIPII", _APPLICATION, 0, 0, 0, 0, 0, _VERSION_1_3)
    )
    request = struct.pack("iPIPIPIP", _INSTANCE, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
    instance = ctypes.c_void_p()
    if status := loader.vkCreateInstance(request, None, ctypes.byref(instance)):
        raise DeviceError(f"no Vulkan driver could be started (VkResult {status})")
    try:
        devices, count = (ctypes.c_void_p * 64)(), ctypes.c_uint32(64)
        if loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) < 0:
            return {}
        return dict(_describe(loader, ctypes.c_void_p(x)) for x in devices[: count.value])
    finally:
        loader.vkDestroyInstance(instance, None)

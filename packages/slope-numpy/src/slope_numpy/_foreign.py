"""Memory that a backend manages, as a NumPy array."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np


def array_at(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object = None
) -> Any:
    """The row-major memory at an address as an array. It and its views keep `owner` alive."""
    # The interface cannot spell bfloat16, so the elements pass as opaque bytes.
    element = f"|V{dtype.itemsize}"
    interface = {
        "data": (address, False),
        "shape": shape,
        "typestr": element,
        "descr": [("", element)],  # NumPy 2.1.0 crashes on opaque bytes without it
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)

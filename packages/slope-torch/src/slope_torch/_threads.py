"""PyTorch's OpenMP threads, which compiled parts run on so that no two pools compete."""

from __future__ import annotations

import ctypes
import os

import torch

from slope.extend import Team

_process = os.getpid()
_library = ctypes.CDLL(torch._C.__file__)  # a search of it covers what it is linked to
_addresses = [
    ctypes.cast(getattr(_library, name, 0), ctypes.c_void_p).value or 0
    for name in ("GOMP_parallel", "omp_get_thread_num")
]


def team() -> Team | None:
    """None without OpenMP, and after a fork, where it would wait for threads that are gone."""
    is_usable = all(_addresses) and os.getpid() == _process
    return Team(_addresses[0], _addresses[1], torch.get_num_threads()) if is_usable else None

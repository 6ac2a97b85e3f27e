"""Slope's eager kernels and host memory, and its compiler to NumPy source."""

from slope_numpy import kernels
from slope_numpy._backend import NumpyBackend
from slope_numpy._foreign import array_at
from slope_numpy._host import NumpyHost
from slope_numpy._memory import ALIGNMENT, aligned_empty, as_array, numpy_dtype, poisoned_memory
from slope_numpy._pool import Pool, host_pool
from slope_numpy._storage import Layout, PooledArray
from slope_numpy._threads import MOST_THREADS, chosen_threads, usable_threads

__all__ = [
    "ALIGNMENT",
    "Layout",
    "MOST_THREADS",
    "NumpyBackend",
    "NumpyHost",
    "Pool",
    "PooledArray",
    "aligned_empty",
    "array_at",
    "as_array",
    "chosen_threads",
    "host_pool",
    "kernels",
    "numpy_dtype",
    "poisoned_memory",
    "usable_threads",
]

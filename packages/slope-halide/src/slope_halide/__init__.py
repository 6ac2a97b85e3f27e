"""Slope's fastest CPU backend: a fusing compiler built on Halide."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slope_halide._backend import HalideBackend

__all__ = ["HalideBackend"]


def __getattr__(name: str) -> object:
    """Import late, so that the process that compiles kernels starts without Slope and NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from slope_halide._backend import HalideBackend

    return HalideBackend

"""Slope's fastest CPU backend: a fusing compiler built on Halide."""

from slope_halide._backend import HalideBackend

__all__ = ["HalideBackend"]

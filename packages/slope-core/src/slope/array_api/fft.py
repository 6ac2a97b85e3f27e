"""The standard's `fft` extension. `n`, `s` and `norm` are as in `slope.fft`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from slope._base.dtypes import DType
from slope._ops import fourier
from slope.array_api._array import Array
from slope.array_api._axes import Axes, with_axes

# fmt: off
__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfftn", "rfft", "rfftfreq", "rfftn",
]
# fmt: on

_Norm: TypeAlias = Literal["backward", "ortho", "forward"]
_Ints: TypeAlias = Sequence[int] | None


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The discrete Fourier transform along an axis."""
    return Array(fourier.fft(x, n, axis, norm))


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `fft`."""
    return Array(fourier.ifft(x, n, axis, norm))


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The non-negative frequencies of a real signal."""
    return Array(fourier.rfft(x, n, axis, norm))


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `rfft`, of length `n`."""
    return Array(fourier.irfft(x, n, axis, norm))


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The real spectrum of a Hermitian signal, given its first half."""
    return Array(fourier.hfft(x, n, axis, norm))


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `hfft`."""
    return Array(fourier.ihfft(x, n, axis, norm))


def fftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """`fft` along several axes, or all."""
    return Array(fourier.fftn(x, s, axes, norm))


def ifftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """The inverse of `fftn`."""
    return Array(fourier.ifftn(x, s, axes, norm))


def rfftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return Array(fourier.rfftn(x, s, axes, norm))


def irfftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """The inverse of `rfftn`."""
    return Array(fourier.irfftn(x, s, axes, norm))


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: str | None = None
) -> Array:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    return Array(fourier.fftfreq(n, d, dtype=dtype, device=device))


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: str | None = None
) -> Array:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    return Array(fourier.rfftfreq(n, d, dtype=dtype, device=device))


def fftshift(x: Array, /, *, axes: Axes = None) -> Array:
    """Move the frequency 0 to the middle of some axes, or of all."""
    tensor, chosen = with_axes("fftshift", x, axes)
    return Array(fourier.fftshift(tensor, chosen) if chosen else tensor)


def ifftshift(x: Array, /, *, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    tensor, chosen = with_axes("ifftshift", x, axes)
    return Array(fourier.ifftshift(tensor, chosen) if chosen else tensor)

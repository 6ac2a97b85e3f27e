"""The ops of `slope.fft`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from slope._base import dtypes
from slope._base.sizes import Extent, Shape, is_static, numel
from slope._base.values import Value
from slope._operands.arguments import Dims, as_axes, as_extent, as_shape, one_of, unpacked
from slope._operands.autocasting import in_float32
from slope._operands.conversion import TensorLike, floating, tensor_of, wrap
from slope._operands.override import overridable
from slope._ops.creation import arange, chosen
from slope._ops.elementwise import where
from slope._primitives import fourier
from slope._primitives.elementwise import (
    conjugate,
    imag,
    make_complex,
    real,
    size_as,
    sqrt,
    to_dtype,
)
from slope._primitives.families import check_kind
from slope._primitives.shape import padded
from slope.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

Sizes: TypeAlias = Sequence[int] | None
Norm: TypeAlias = str | None


class _Kind(NamedTuple):
    inverse: bool  # whether "backward" divides it
    takes_real: bool = False
    gives_real: bool = False


_FFT, _IFFT = _Kind(False), _Kind(True)
_RFFT, _IHFFT = _Kind(False, takes_real=True), _Kind(True, takes_real=True)
_HFFT, _IRFFT = _Kind(False, gives_real=True), _Kind(True, gives_real=True)


def _lengths(op: str, kind: _Kind, x: Value, s: Any, dim: Dims) -> dict[int, Extent]:
    """The signal's length along each axis."""
    sizes = None if s is None else [as_extent(op, n) for n in unpacked([s])]
    dims = range(-len(sizes), 0) if dim is None and sizes is not None else dim
    axes = as_axes(op, dims, x.ndim)
    sizes = [-1] * len(axes) if sizes is None else sizes
    if not axes or len(sizes) != len(axes):
        raise ShapeError(
            f"{op}: needs at least one dim, and as many sizes as dims, but got the sizes {s} and "
            f"the dims {dim} for shape {x.shape}."
        )
    own = {axis: x.shape[axis] for axis in axes}
    own[axes[-1]] = 2 * (own[axes[-1]] - 1) if kind.gives_real else own[axes[-1]]
    lengths = {axis: own[axis] if n == -1 else n for axis, n in zip(axes, sizes, strict=True)}
    if any(n < 1 for n in lengths.values()):
        raise ShapeError(f"{op}: each length must be at least 1, not {list(lengths.values())}.")
    return lengths


def _resized(x: Value, shape: Shape) -> Value:
    return padded(x, [(0, new - old) for old, new in zip(x.shape, shape, strict=True)])


def _transform(op: str, kind: _Kind, input: TensorLike, s: Any, dim: Dims, norm: Norm) -> Tensor:
    one_of(op, "norm", norm, (None, "backward", "forward", "ortho"))
    x = floating(op, input)
    if x.dtype.bits == 16:
        raise DTypeError(f"{op}: cannot work in {x.dtype}. Cast it with .float().")
    check_kind(op, x, "f" if kind.takes_real else "fc")
    lengths = _lengths(op, kind, x, s, dim)
    *axes, last = lengths
    stored = lengths | ({last: lengths[last] // 2 + 1} if kind.gives_real else {})
    x = _resized(x, tuple(stored.get(axis, n) for axis, n in enumerate(x.shape)))
    n = lengths[last]
    by_half = x.dtype.kind == "f" and not kind.gives_real and (kind.takes_real or is_static([n]))
    if by_half:
        x = fourier.rfft(x, axis=last)
        x = conjugate(x) if kind.inverse else x
        x = x if kind.takes_real else fourier.mirrored(x, last, n)
    else:
        x = to_dtype(x, dtypes.complex_of(x.dtype))
    for axis in axes if by_half or kind.gives_real else lengths:
        x = fourier.fft(x, axis=axis, inverse=kind.inverse)
    if kind.gives_real:
        x = fourier.irfft(x if kind.inverse else conjugate(x), axis=last, length=lengths[last])
    if norm != "ortho" and (norm == "forward") == kind.inverse:
        return wrap(x)
    count = size_as(numel(lengths.values()), dtypes.real_part(x.dtype))
    factor = 1 / (sqrt(count) if norm == "ortho" else count)
    return wrap(x * factor if kind.gives_real else make_complex(real(x) * factor, imag(x) * factor))


@overridable
@in_float32
def fft(input: TensorLike, n: int | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The discrete Fourier transform."""
    return _transform("fft", _FFT, input, n, dim, norm)


@overridable
@in_float32
def fft2(input: TensorLike, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None) -> Tensor:
    """`fft` over two dims."""
    return _transform("fft2", _FFT, input, s, dim, norm)


@overridable
@in_float32
def fftn(input: TensorLike, s: Sizes = None, dim: Dims = None, norm: Norm = None) -> Tensor:
    """`fft` over some dims, by default all."""
    return _transform("fftn", _FFT, input, s, dim, norm)


@overridable
@in_float32
def ifft(input: TensorLike, n: int | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The inverse of `fft`."""
    return _transform("ifft", _IFFT, input, n, dim, norm)


@overridable
@in_float32
def ifft2(input: TensorLike, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None) -> Tensor:
    """`ifft` over two dims."""
    return _transform("ifft2", _IFFT, input, s, dim, norm)


@overridable
@in_float32
def ifftn(input: TensorLike, s: Sizes = None, dim: Dims = None, norm: Norm = None) -> Tensor:
    """`ifft` over some dims, by default all."""
    return _transform("ifftn", _IFFT, input, s, dim, norm)


@overridable
@in_float32
def rfft(input: TensorLike, n: int | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The transform of real numbers, without the half that mirrors the rest."""
    return _transform("rfft", _RFFT, input, n, dim, norm)


@overridable
@in_float32
def rfft2(input: TensorLike, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None) -> Tensor:
    """`rfft` over two dims."""
    return _transform("rfft2", _RFFT, input, s, dim, norm)


@overridable
@in_float32
def rfftn(input: TensorLike, s: Sizes = None, dim: Dims = None, norm: Norm = None) -> Tensor:
    """`rfft` over some dims, by default all."""
    return _transform("rfftn", _RFFT, input, s, dim, norm)


@overridable
@in_float32
def irfft(input: TensorLike, n: int | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The inverse of `rfft`. An odd length must be given."""
    return _transform("irfft", _IRFFT, input, n, dim, norm)


@overridable
@in_float32
def irfft2(input: TensorLike, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None) -> Tensor:
    """`irfft` over two dims."""
    return _transform("irfft2", _IRFFT, input, s, dim, norm)


@overridable
@in_float32
def irfftn(input: TensorLike, s: Sizes = None, dim: Dims = None, norm: Norm = None) -> Tensor:
    """`irfft` over some dims, by default all."""
    return _transform("irfftn", _IRFFT, input, s, dim, norm)


@overridable
@in_float32
def hfft(input: TensorLike, n: int | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The real transform of a signal with Hermitian symmetry, given its first half."""
    return _transform("hfft", _HFFT, input, n, dim, norm)


@overridable
@in_float32
def hfft2(input: TensorLike, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None) -> Tensor:
    """`hfft` over two dims."""
    return _transform("hfft2", _HFFT, input, s, dim, norm)


@overridable
@in_float32
def hfftn(input: TensorLike, s: Sizes = None, dim: Dims = None, norm: Norm = None) -> Tensor:
    """`hfft` over some dims, by default all."""
    return _transform("hfftn", _HFFT, input, s, dim, norm)


@overridable
@in_float32
def ihfft(input: TensorLike, n: int | None = None, dim: int = -1, norm: Norm = None) -> Tensor:
    """The inverse of `hfft`."""
    return _transform("ihfft", _IHFFT, input, n, dim, norm)


@overridable
@in_float32
def ihfft2(input: TensorLike, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None) -> Tensor:
    """`ihfft` over two dims."""
    return _transform("ihfft2", _IHFFT, input, s, dim, norm)


@overridable
@in_float32
def ihfftn(input: TensorLike, s: Sizes = None, dim: Dims = None, norm: Norm = None) -> Tensor:
    """`ihfft` over some dims, by default all."""
    return _transform("ihfftn", _IHFFT, input, s, dim, norm)


def _frequencies(steps: Tensor, n: Extent, d: Any, dtype: Any) -> Tensor:
    exact: Tensor = steps.to(dtypes.float64) / (d * n)
    return exact.to(chosen(dtype, dtypes.default_float()))


@overridable
def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart."""
    steps = arange(*as_shape("fftfreq", [n]), device=device)
    return _frequencies(where(steps * 2 < n, steps, steps - n), n, d, dtype)


@overridable
def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each term of `rfft`."""
    return _frequencies(arange(as_shape("rfftfreq", [n])[0] // 2 + 1, device=device), n, d, dtype)


def _shifted(op: str, input: TensorLike, dim: Dims, direction: int) -> Tensor:
    x = tensor_of(op, input)
    axes = as_axes(op, dim, x.ndim)
    return x.roll([x.shape[axis] // 2 * direction for axis in axes], axes) if axes else x


@overridable
def fftshift(input: TensorLike, dim: Dims = None) -> Tensor:
    """A spectrum with the frequency 0 in the middle of each of some dims, by default all."""
    return _shifted("fftshift", input, dim, 1)


@overridable
def ifftshift(input: TensorLike, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)

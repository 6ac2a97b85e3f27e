"""The short-time Fourier transform, and its inverse."""

from __future__ import annotations

from typing import TYPE_CHECKING

from slope._operands.arguments import as_int
from slope._operands.autocasting import in_float32
from slope._operands.conversion import TensorLike, floating, tensor_of, wrap
from slope._operands.override import overridable
from slope._ops import fourier
from slope._ops.lookup import refuse
from slope._ops.padding import pad
from slope._primitives.families import check_kind
from slope._primitives.windows import fold
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def _framing(
    op: str, x: Tensor, n_fft: int, hop: int | None, length: int | None, window: TensorLike
) -> tuple[int, Tensor]:
    """The step between frames, and the window in the middle of a frame."""
    n_fft = as_int(op, "n_fft", n_fft)
    hop = n_fft // 4 if hop is None else as_int(op, "hop_length", hop)
    length = n_fft if length is None else as_int(op, "win_length", length)
    weights = x.real.new_ones(max(length, 0)) if window is None else tensor_of(op, window)
    if hop < 1 or not 0 < length <= n_fft or weights.shape != (length,):
        raise ShapeError(
            f"{op}: needs a hop of at least 1, and a window of win_length elements that fits in "
            f"n_fft, but those are {hop}, shape {weights.shape}, {length} and {n_fft}."
        )
    before = (n_fft - length) // 2
    return hop, pad(weights, (before, n_fft - length - before))


@overridable
@in_float32
def stft(
    input: TensorLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: TensorLike = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames along the last dim, as `(..., frequencies, frames)`.

    With `center`, the signal is padded so that frame `t` is centred on `t * hop_length`.
    `onesided`, the default for real signals, leaves out the mirrored frequencies. The result is
    complex, or with `return_complex=False`, pairs of reals.
    """
    x = wrap(floating("stft", input))
    hop, weights = _framing("stft", x, n_fft, hop_length, win_length, window)
    if center and x.ndim:
        x = pad(x.unsqueeze(-2), (n_fft // 2, n_fft // 2), pad_mode).squeeze(-2)
    if not x.ndim or x.shape[-1] < n_fft:
        raise ShapeError(f"stft: a signal of shape {x.shape} is shorter than n_fft, {n_fft}.")
    frames = x.unfold(-1, n_fft, hop) * weights
    is_half = not frames.dtype.is_complex if onesided is None else onesided
    check_kind("stft with onesided=True", frames._value, "f" if is_half else "fc")
    spectra = (fourier.rfft if is_half else fourier.fft)(
        frames, norm="ortho" if normalized else None
    )
    return spectra.mT.view_as_real() if return_complex is False else spectra.mT


@overridable
@in_float32
def istft(
    input: TensorLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: TensorLike = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to these spectra, trimmed or padded to any `length`.

    It raises a ValueError if the windows leave a gap.
    """
    x = tensor_of("istft", input)
    check_kind("istft", x._value, "c")
    hop, weights = _framing("istft", x, n_fft, hop_length, win_length, window)
    is_half = x.shape[-2:-1] != (n_fft,) if onesided is None else onesided
    if x.shape[-2:-1] != (n_fft // 2 + 1 if is_half else n_fft,) or x.shape[-1] == 0:
        raise ShapeError(
            f"istft: shape {x.shape} is not (..., frequencies, frames) for an n_fft of {n_fft}."
        )
    if return_complex and is_half:
        raise ValueError("istft: one side of a spectrum stands for a real signal. Pass both.")
    norm, count = "ortho" if normalized else None, x._value.shape[-1]
    if return_complex:
        frames = fourier.ifft(x, dim=-2, norm=norm)
    else:
        frames = fourier.irfft(x, n_fft, -2, norm)
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    kept = slice(
        start, total - start if length is None else start + as_int("istft", "length", length)
    )

    def added(frames: Tensor) -> Tensor:
        windows = frames.movedim(-2, 0)._value
        return wrap(fold(windows, axis=frames.ndim - 2, length=total, step=hop, dilation=1))[
            ..., kept
        ]

    envelope = added(weights.square()[:, None].expand(n_fft, count))
    message = "istft: the windows leave a gap. Use a shorter hop, a wider window, or center=True."
    refuse((envelope.abs() < 1e-11)._value, message)
    signal = added(frames * weights[:, None]) / envelope
    return signal if length is None else pad(signal, (0, length - signal.shape[-1]))

"""The windows of signal processing: `slope.signal.windows`, and their older spellings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from slope._base.dtypes import default_float, float64
from slope._operands.arguments import as_shape
from slope._ops.creation import arange, chosen, ones
from slope._ops.special import i0e

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor


def _window(
    op: str,
    length: int,
    sym: bool,
    form: Callable[[Tensor, int], Tensor],
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`form(offsets, span)`: of each point from the centre, and from the first to the last."""
    (length,), dtype = as_shape(op, [length]), chosen(dtype, default_float())
    if length <= 1:
        return ones(length, dtype=dtype, device=device)
    span = length - bool(sym)
    return form(arange(length, dtype=float64, device=device) - span / 2, span).to(dtype)


def _require_positive(op: str, name: str, value: float) -> None:
    if not value > 0:
        raise ValueError(f"{op}: {name} must be positive, not {value}.")


def general_cosine(M: int, *, a: Sequence[float], sym: bool = True, **options: Any) -> Tensor:
    """A sum of cosines about the centre, with the weights `a`."""
    _require_positive("general_cosine", "the number of weights", len(a))

    def form(x: Tensor, span: int) -> Tensor:
        terms = [weight * (x * (2 * math.pi * k) / span).cos() for k, weight in enumerate(a)]
        return sum(terms[1:], terms[0])

    return _window("general_cosine", M, sym, form, **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """A cosine that is raised by `alpha`, and whose peak is 1."""
    return general_cosine(M, a=[alpha, 1 - alpha], sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine from 0.08 to 1 and back."""
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine from 0 to 1 and back."""
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Three cosines."""
    return general_cosine(M, a=[0.42, 0.5, 0.08], sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The four cosines whose highest side lobe is lowest."""
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], sym=sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle from 0 to 1 and back."""
    return _window("bartlett", M, sym, lambda x, span: 1 - x.abs() * 2 / span, **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """One arch of a cosine, whose zeros lie half a step beyond the ends."""
    return _window("cosine", M, sym, lambda x, span: (x * math.pi / (span + 1)).cos(), **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell whose standard deviation is `std` steps."""
    _require_positive("gaussian", "std", std)
    return _window("gaussian", M, sym, lambda x, _: ((x / std).square() * -0.5).exp(), **options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any
) -> Tensor:
    """A decay by e in `tau` steps, each way from the middle or, unless `sym`, from `center`."""
    _require_positive("exponential", "tau", tau)
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window has no other center. Pass sym=False.")

    def form(x: Tensor, span: int) -> Tensor:
        return ((x if center is None else x + span / 2 - center).abs() / -tau).exp()

    return _window("exponential", M, sym, form, **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """A Bessel function, which a larger `beta` makes narrower."""
    if not beta >= 0:
        raise ValueError(f"kaiser: beta must be 0 or more, not {beta}.")

    def form(x: Tensor, span: int) -> Tensor:
        height = (1 - (x * 2 / span).square()).sqrt() * beta
        return i0e(height) / i0e(height.new_full((), beta)) * (height - beta).exp()

    return _window("kaiser", M, sym, form, **options)


def hann_window(
    window_length: int, periodic: bool = True, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """A raised cosine from 0 to 1 and back. If `periodic`, one longer, less its last point."""
    return hann(window_length, sym=not periodic, dtype=dtype, device=device)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Like `hann_window`, but `alpha - beta * cos`."""
    return general_cosine(
        window_length, a=[alpha, beta], sym=not periodic, dtype=dtype, device=device
    )


def blackman_window(
    window_length: int, periodic: bool = True, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Like `hann_window`, but of three cosines."""
    return blackman(window_length, sym=not periodic, dtype=dtype, device=device)


def bartlett_window(
    window_length: int, periodic: bool = True, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Like `hann_window`, but a triangle."""
    return bartlett(window_length, sym=not periodic, dtype=dtype, device=device)


def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Like `hann_window`, but a Bessel function, which a larger `beta` makes narrower."""
    return kaiser(window_length, beta=beta, sym=not periodic, dtype=dtype, device=device)

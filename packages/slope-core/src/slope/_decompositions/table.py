"""The decomposition of each primitive that is defined with `in_table`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from slope._base.dispatch import Primitive
from slope._base.values import Value
from slope._decompositions import (
    arithmetic,
    exponential,
    fourier,
    gamma,
    hyperbolic,
    ordering,
    products,
    spectral,
    tails,
    triangular,
    trigonometric,
)
from slope._decompositions.running import running
from slope._linalg.spectral import eigh, svd
from slope._linalg.triangular import cholesky, lu, qr, row_order, solve, triangular_solve
from slope._primitives import elementwise as p
from slope._primitives import reductions, special, windows
from slope._primitives.fourier import fft, irfft, rfft
from slope._primitives.products import Product, dot_general


def _or_widened(product: Product, plain: Callable[..., Value]) -> Callable[..., Value]:
    """A product's decomposition, which for an `accumulator` is to cast the operands."""

    def decompose(*args: Value, **params: Any) -> Value:
        return product.widened(args, params) if "accumulator" in params else plain(*args, **params)

    return decompose


TABLE: dict[Primitive, Callable[..., Any]] = {
    p.floor_div: arithmetic.floor_div,
    p.hypot: arithmetic.hypot,
    p.remainder: arithmetic.remainder,
    p.sign: arithmetic.sign,
    p.erf: exponential.erf,
    p.exp: exponential.exp,
    p.expm1: exponential.expm1,
    p.log: exponential.log,
    p.log10: exponential.log10,
    p.log1p: exponential.log1p,
    p.log2: exponential.log2,
    p.logaddexp: exponential.logaddexp,
    p.power: exponential.pow,
    p.sigmoid: exponential.sigmoid,
    p.acosh: hyperbolic.acosh,
    p.asinh: hyperbolic.asinh,
    p.atanh: hyperbolic.atanh,
    p.cosh: hyperbolic.cosh,
    p.sinh: hyperbolic.sinh,
    p.tanh: hyperbolic.tanh,
    p.acos: trigonometric.acos,
    p.asin: trigonometric.asin,
    p.atan: trigonometric.atan,
    p.atan2: trigonometric.atan2,
    p.cos: trigonometric.cos,
    p.sin: trigonometric.sin,
    p.tan: trigonometric.tan,
    reductions.argmax: ordering.argmax,
    reductions.argmin: ordering.argmin,
    reductions.argsort: ordering.argsort,
    reductions.cumprod: partial(running, op=p.mul),
    reductions.cumsum: partial(running, op=p.add),
    dot_general: _or_widened(dot_general, products.dot_general),
    windows.conv: _or_widened(windows.conv, products.conv),
    windows.conv_input: _or_widened(windows.conv_input, products.conv_input),
    windows.conv_weight: _or_widened(windows.conv_weight, products.conv_weight),
    windows.fold: products.fold,
    windows.unfold: products.unfold,
    special.digamma: gamma.digamma,
    special.lgamma: gamma.lgamma,
    special.trigamma: gamma.trigamma,
    special.zeta: gamma.zeta,
    special.erfc: tails.erfc,
    special.erfcx: tails.erfcx,
    special.erfinv: tails.erfinv,
    special.i0e: tails.i0e,
    special.i1e: tails.i1e,
    special.ndtri: tails.ndtri,
    fft: fourier.fft,
    irfft: fourier.irfft,
    rfft: fourier.rfft,
    cholesky: triangular.cholesky,
    lu: triangular.lu,
    qr: triangular.qr,
    row_order: triangular.row_order,
    solve: triangular.solve,
    triangular_solve: triangular.triangular_solve,
    eigh: spectral.eigh,
    svd: spectral.svd,
}

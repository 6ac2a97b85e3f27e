"""The primitives, for writing rules, rewrites and backends. They work on values, not tensors.

Each has a `name`, which is how a printed Program shows it, and a docstring on its class.
"""

from slope._control.branch import cond
from slope._control.loops import repeat_while, scan, scan_over, sections, while_loop
from slope._linalg.spectral import eig, eigh, svd
from slope._linalg.triangular import cholesky, lu, qr, row_order, solve, triangular_solve
from slope._primitives.elementwise import (
    absolute,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bit_and,
    bit_not,
    bit_or,
    bit_xor,
    bitcast,
    cast,
    ceil,
    conj,
    cos,
    cosh,
    div,
    eq,
    erf,
    exp,
    expm1,
    floor,
    floor_div,
    hypot,
    imag,
    le,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    lt,
    make_complex,
    maximum,
    minimum,
    mul,
    mul_add,
    ne,
    neg,
    power,
    real,
    relu,
    remainder,
    round_even,
    select,
    shift_left,
    shift_right,
    sigmoid,
    sign,
    sin,
    sinh,
    size_as,
    sqrt,
    sub,
    tan,
    tanh,
    to_dtype,
    trunc,
)
from slope._primitives.fourier import fft, irfft, rfft
from slope._primitives.indexing import gather, scatter
from slope._primitives.markers import barrier, check
from slope._primitives.moving import moving_add, moving_slice
from slope._primitives.outlined import apply_each
from slope._primitives.pairs import as_pairs, from_pairs
from slope._primitives.products import dot_general
from slope._primitives.quantized import packed_dot, quantized_linear
from slope._primitives.random import random_bits
from slope._primitives.reductions import (
    argmax,
    argmin,
    argsort,
    cumprod,
    cumsum,
    first_max,
    reduce_max,
    reduce_min,
    reduce_prod,
)
from slope._primitives.shape import (
    broadcast,
    concatenate,
    flip,
    full,
    iota,
    narrow,
    pad,
    padded,
    permuted,
    positions,
    reduce_sum,
    reshape,
    reshaped,
    restore,
    size_of,
    strided_slice,
    transpose,
)
from slope._primitives.windows import conv, conv_input, conv_weight, fold, unfold

# fmt: off
__all__ = [
    "absolute", "acos", "acosh", "add", "apply_each", "argmax", "argmin", "argsort", "as_pairs",
    "asin", "asinh", "atan", "atan2", "atanh", "barrier", "bit_and", "bit_not", "bit_or", "bit_xor",
    "bitcast", "broadcast", "cast", "ceil", "check", "cholesky", "concatenate", "cond", "conj",
    "conv", "conv_input", "conv_weight", "cos", "cosh", "cumprod", "cumsum", "div", "dot_general",
    "eig", "eigh", "eq", "erf", "exp", "expm1", "fft", "first_max", "flip", "floor", "floor_div",
    "fold", "from_pairs", "full", "gather", "hypot", "imag", "iota", "irfft", "le", "log", "log10",
    "log1p", "log2", "logaddexp", "lt", "lu", "make_complex", "maximum", "minimum", "moving_add",
    "moving_slice", "mul", "mul_add", "narrow", "ne", "neg", "packed_dot", "pad", "padded",
    "permuted", "positions", "power", "qr", "quantized_linear", "random_bits", "real", "reduce_max",
    "reduce_min", "reduce_prod", "reduce_sum", "relu", "remainder", "repeat_while", "reshape",
    "reshaped", "restore", "rfft", "round_even", "row_order", "scan", "scan_over", "scatter",
    "sections", "select", "shift_left", "shift_right", "sigmoid", "sign", "sin", "sinh", "size_as",
    "size_of", "solve", "sqrt", "strided_slice", "sub", "svd", "tan", "tanh", "to_dtype",
    "transpose", "triangular_solve", "trunc", "unfold", "while_loop",
]
# fmt: on

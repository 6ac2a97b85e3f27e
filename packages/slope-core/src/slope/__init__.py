"""Slope: PyTorch's tensors and JAX's transforms, compiled by the backend of your choice."""

import math as _math
import typing as _typing

from slope import _wiring, errors
from slope._backends.devices import devices
from slope._backends.registry import backends, set_backend, use_backend
from slope._base.dtypes import (
    DType,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
    uint16,
    uint32,
    uint64,
)
from slope._base.dtypes import bool_ as bool
from slope._base.sizes import sym_max, sym_min
from slope._base.tree import TreeDef, register_node, tree_flatten, tree_map, tree_unflatten
from slope._base.values import TensorSpec
from slope._files.checkpoints import load, load_metadata, save
from slope._files.dlpack import from_dlpack
from slope._ops.arithmetic import (
    addcdiv,
    addcmul,
    angle,
    clamp_max,
    clamp_min,
    deg2rad,
    float_power,
    fmax,
    fmin,
    frac,
    heaviside,
    isneginf,
    isposinf,
    isreal,
    ldexp,
    lerp,
    logaddexp2,
    logit,
    nextafter,
    polar,
    positive,
    rad2deg,
    rsub,
    sgn,
    sinc,
    view_as_complex,
    view_as_real,
    xlogy,
)
from slope._ops.arithmetic import complex as complex
from slope._ops.arranging import (
    adjoint,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    block_diag,
    broadcast_tensors,
    cartesian_prod,
    column_stack,
    combinations,
    dsplit,
    dstack,
    fliplr,
    flipud,
    hsplit,
    hstack,
    meshgrid,
    ravel,
    rot90,
    select,
    split_with_sizes,
    sum_to_size,
    swapaxes,
    t,
    tensor_split,
    tile,
    unfold,
    view,
    vsplit,
    vstack,
)
from slope._ops.creation import (
    arange,
    as_tensor,
    empty,
    empty_like,
    eye,
    from_numpy,
    full,
    full_like,
    linspace,
    logspace,
    ones,
    ones_like,
    scalar_tensor,
    tensor,
    zeros,
    zeros_like,
)
from slope._ops.elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_left_shift,
    bitwise_not,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    cast,
    ceil,
    clamp,
    clone,
    conj,
    copysign,
    cos,
    cosh,
    detach,
    div,
    eq,
    equal,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    floor_divide,
    fmod,
    ge,
    gt,
    hypot,
    imag,
    isclose,
    isfinite,
    isinf,
    isnan,
    le,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    lt,
    masked_fill,
    maximum,
    minimum,
    mul,
    nan_to_num,
    ne,
    neg,
    pow,
    real,
    reciprocal,
    relu,
    remainder,
    round,
    rsqrt,
    sigmoid,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    sub,
    tan,
    tanh,
    to,
    trunc,
    where,
)
from slope._ops.incomplete_gamma import igamma, igammac
from slope._ops.inspecting import (
    broadcast_shapes,
    finfo,
    get_default_dtype,
    iinfo,
    is_complex,
    is_floating_point,
    is_tensor,
    memory_format,
    numel,
    result_type,
    set_default_dtype,
)
from slope._ops.linalg.products import matrix_exp, matrix_power
from slope._ops.linalg.shorthands import inverse, logdet, pinverse
from slope._ops.linalg.solving import cholesky_inverse, cholesky_solve, det, lu_unpack, slogdet
from slope._ops.lookup import (
    gather,
    gather_nd,
    index_select,
    one_hot,
    repeat_interleave,
    scatter,
    scatter_add,
    scatter_nd,
    take,
)
from slope._ops.matrices import (
    addbmm,
    addmm,
    addmv,
    addr,
    baddbmm,
    bmm,
    cdist,
    cross,
    diag,
    diag_embed,
    diagflat,
    dist,
    inner,
    kron,
    mm,
    mv,
    renorm,
    trace,
    tril_indices,
    triu_indices,
    vdot,
)
from slope._ops.padding import pad, pad2d, padslice
from slope._ops.products import dot, einsum, matmul, outer, tensordot
from slope._ops.random import (
    bernoulli,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
)
from slope._ops.reductions import (
    all,
    allclose,
    amax,
    amin,
    any,
    argmax,
    argmin,
    argsort,
    cumprod,
    cumsum,
    log_softmax,
    logsumexp,
    max,
    mean,
    min,
    norm,
    prod,
    softmax,
    sort,
    std,
    sum,
    topk,
    var,
)
from slope._ops.sampling import binomial, poisson
from slope._ops.searching import (
    argwhere,
    bincount,
    bucketize,
    count_nonzero,
    histc,
    isin,
    nonzero_static,
    searchsorted,
    take_along_dim,
    unique_consecutive,
    unravel_index,
)
from slope._ops.selection import masked_select, nonzero, unique
from slope._ops.sequences import cummax, cummin, cumulative_trapezoid, diff, logcumsumexp, trapezoid
from slope._ops.shape import (
    cat,
    chunk,
    diagonal,
    expand,
    flatten,
    flip,
    movedim,
    narrow,
    permute,
    repeat,
    reshape,
    roll,
    slice,
    split,
    squeeze,
    stack,
    transpose,
    tril,
    triu,
    unbind,
    unflatten,
    unsqueeze,
)
from slope._ops.special import digamma, erfc, erfinv, i0, lgamma, mvlgamma, polygamma
from slope._ops.spectrograms import istft, stft
from slope._ops.statistics import (
    aminmax,
    corrcoef,
    cov,
    kthvalue,
    median,
    mode,
    msort,
    nanmean,
    nanmedian,
    nanquantile,
    nansum,
    quantile,
    std_mean,
    var_mean,
)
from slope._ops.tapers import (
    bartlett_window,
    blackman_window,
    hamming_window,
    hann_window,
    kaiser_window,
)
from slope._ops.updates import (
    diagonal_scatter,
    fill,
    index_add,
    index_copy,
    index_fill,
    index_put,
    index_reduce,
    masked_scatter,
    put,
    scatter_reduce,
    select_scatter,
    slice_scatter,
)
from slope._ops.windows import avg_pool, conv, conv_transpose, max_pool
from slope._profile.report import KernelStats, Profile, profile
from slope._program.ir import Program
from slope._tensor.spellings import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
    device,
)
from slope._tensor.tensor import Tensor
from slope._traces.stream import get_rng_state, manual_seed, set_rng_state
from slope._transforms.autocast import autocast, is_autocast_enabled
from slope._transforms.autodiff import grad, jvp, linearize, value_and_grad, vjp
from slope._transforms.control import (
    associative_scan,
    checkpoint,
    cond,
    fori_loop,
    scan,
    switch,
    while_loop,
)
from slope._transforms.custom import custom_jvp, custom_vjp
from slope._transforms.debug import debug_nans, debug_print
from slope._transforms.jacobians import hessian, jacfwd, jacrev
from slope._transforms.jit import jit, lasting
from slope._transforms.no_grad import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from slope._transforms.vmap import vmap

_wiring.connect()

if _typing.TYPE_CHECKING:
    from slope import autograd, distributions, fft, linalg, nn, optim, signal, special, utils
    from slope.nn._generator import Generator
    from slope.nn.functional import cosine_similarity
else:

    def __getattr__(name):
        """Import the submodules on first use, which makes `import slope` a quarter faster."""
        import importlib

        if name == "cosine_similarity":
            return importlib.import_module("slope.nn.functional").cosine_similarity
        if name == "Generator":
            return importlib.import_module("slope.nn._generator").Generator
        if name not in __all__:
            raise AttributeError(f"module 'slope' has no attribute {name!r}")
        return importlib.import_module(f"slope.{name}")


__version__ = "0.2.0"

# Other spellings of the same ops.
subtract = sub
multiply = mul
divide = div
true_divide = div
negative = neg
clip = clamp
not_equal = ne
less = lt
less_equal = le
greater = gt
greater_equal = ge
invert = bitwise_not
astype = cast
stop_gradient = detach
expand_dims = unsqueeze
broadcast_to = expand
arcsin = asin
arccos = acos
arctan = atan
arctan2 = atan2
arcsinh = asinh
arccosh = acosh
arctanh = atanh
concatenate = cat
iota = arange
random_uniform = rand
random_normal = randn
absolute = abs
concat = cat
moveaxis = movedim
swapdims = transpose
row_stack = vstack

# PyTorch's other names for types. `float`, `int` and `complex` are not in `__all__`, since
# `from slope import *` would then hide Python's.
dtype = DType
Size: type[tuple[int, ...]] = tuple
half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
cfloat, cdouble = complex64, complex128
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format

e, inf, nan, pi, newaxis = _math.e, _math.inf, _math.nan, _math.pi, None

# fmt: off
__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DType", "DoubleTensor",
    "FloatTensor", "Generator", "HalfTensor", "IntTensor", "KernelStats", "LongTensor", "Profile",
    "Program", "ShortTensor", "Size", "Tensor", "TensorSpec", "TreeDef", "abs", "absolute", "acos",
    "acosh", "add", "addbmm", "addcdiv", "addcmul", "addmm", "addmv", "addr", "adjoint", "all",
    "allclose", "amax", "amin", "aminmax", "angle", "any", "arange", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "argwhere",
    "as_tensor", "asin", "asinh", "associative_scan", "astype", "atan", "atan2", "atanh",
    "atleast_1d", "atleast_2d", "atleast_3d", "autocast", "autograd", "avg_pool", "backends",
    "baddbmm", "bartlett_window", "bernoulli", "bfloat16", "bincount", "binomial", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "blackman_window", "block_diag", "bmm", "bool", "broadcast_shapes", "broadcast_tensors",
    "broadcast_to", "bucketize", "cartesian_prod", "cast", "cat", "cdist", "cdouble", "ceil",
    "cfloat", "channels_last", "channels_last_3d", "checkpoint", "cholesky_inverse",
    "cholesky_solve", "chunk", "clamp", "clamp_max", "clamp_min", "clip", "clone", "column_stack",
    "combinations", "complex128", "complex64", "concat", "concatenate", "cond", "conj",
    "contiguous_format", "conv", "conv_transpose", "copysign", "corrcoef", "cos", "cosh",
    "cosine_similarity", "count_nonzero", "cov", "cross", "cummax", "cummin", "cumprod", "cumsum",
    "cumulative_trapezoid", "custom_jvp", "custom_vjp", "debug_nans", "debug_print", "deg2rad",
    "det", "detach", "device", "devices", "diag", "diag_embed", "diagflat", "diagonal",
    "diagonal_scatter", "diff", "digamma", "dist", "distributions", "div", "divide", "dot",
    "double", "dsplit", "dstack", "dtype", "e", "einsum", "empty", "empty_like", "enable_grad",
    "eq", "equal", "erf", "erfc", "erfinv", "errors", "exp", "exp2", "expand", "expand_dims",
    "expm1", "eye", "fft", "fill", "finfo", "flatten", "flip", "fliplr", "flipud", "float16",
    "float32", "float64", "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod",
    "fori_loop", "frac", "from_dlpack", "from_numpy", "full", "full_like", "gather", "gather_nd",
    "ge", "get_default_dtype", "get_rng_state", "grad", "greater", "greater_equal", "gt", "half",
    "hamming_window", "hann_window", "heaviside", "hessian", "histc", "hsplit", "hstack", "hypot",
    "i0", "igamma", "igammac", "iinfo", "imag", "index_add", "index_copy", "index_fill",
    "index_put", "index_reduce", "index_select", "inf", "inference_mode", "inner", "int16", "int32",
    "int64", "int8", "inverse", "invert", "iota", "is_autocast_enabled", "is_complex",
    "is_floating_point", "is_grad_enabled", "is_tensor", "isclose", "isfinite", "isin", "isinf",
    "isnan", "isneginf", "isposinf", "isreal", "istft", "jacfwd", "jacrev", "jit", "jvp",
    "kaiser_window", "kron", "kthvalue", "lasting", "ldexp", "le", "lerp", "less", "less_equal",
    "lgamma", "linalg", "linearize", "linspace", "load", "load_metadata", "log", "log10", "log1p",
    "log2", "log_softmax", "logaddexp", "logaddexp2", "logcumsumexp", "logdet", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logit", "logspace", "logsumexp", "long", "lt",
    "lu_unpack", "manual_seed", "masked_fill", "masked_scatter", "masked_select", "matmul",
    "matrix_exp", "matrix_power", "max", "max_pool", "maximum", "mean", "median", "memory_format",
    "meshgrid", "min", "minimum", "mm", "mode", "moveaxis", "movedim", "msort", "mul",
    "multinomial", "multiply", "mv", "mvlgamma", "nan", "nan_to_num", "nanmean", "nanmedian",
    "nanquantile", "nansum", "narrow", "ne", "neg", "negative", "newaxis", "nextafter", "nn",
    "no_grad", "nonzero", "nonzero_static", "norm", "normal", "not_equal", "numel", "one_hot",
    "ones", "ones_like", "optim", "outer", "pad", "pad2d", "padslice", "permute", "pi", "pinverse",
    "poisson", "polar", "polygamma", "positive", "pow", "preserve_format", "prod", "profile",
    "promote_types", "put", "quantile", "rad2deg", "rand", "rand_like", "randint", "randint_like",
    "randn", "randn_like", "random_normal", "random_uniform", "randperm", "ravel", "real",
    "reciprocal", "register_node", "relu", "remainder", "renorm", "repeat", "repeat_interleave",
    "reshape", "result_type", "roll", "rot90", "round", "row_stack", "rsqrt", "rsub", "save",
    "scalar_tensor", "scan", "scatter", "scatter_add", "scatter_nd", "scatter_reduce",
    "searchsorted", "select", "select_scatter", "set_backend", "set_default_dtype",
    "set_grad_enabled", "set_rng_state", "sgn", "short", "sigmoid", "sign", "signal", "signbit",
    "sin", "sinc", "sinh", "slice", "slice_scatter", "slogdet", "softmax", "sort", "special",
    "split", "split_with_sizes", "sqrt", "square", "squeeze", "stack", "std", "std_mean", "stft",
    "stop_gradient", "sub", "subtract", "sum", "sum_to_size", "swapaxes", "swapdims", "switch",
    "sym_max", "sym_min", "t", "take", "take_along_dim", "tan", "tanh", "tensor", "tensor_split",
    "tensordot", "tile", "to", "topk", "trace", "transpose", "trapezoid", "tree_flatten",
    "tree_map", "tree_unflatten", "tril", "tril_indices", "triu", "triu_indices", "true_divide",
    "trunc", "uint16", "uint32", "uint64", "uint8", "unbind", "unflatten", "unfold", "unique",
    "unique_consecutive", "unravel_index", "unsqueeze", "use_backend", "utils", "value_and_grad",
    "var", "var_mean", "vdot", "view", "view_as_complex", "view_as_real", "vjp", "vmap", "vsplit",
    "vstack", "where", "while_loop", "xlogy", "zeros", "zeros_like",
]
# fmt: on

"""Slope: PyTorch's tensors and JAX's transforms, compiled by the backend of your choice."""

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
from slope._ops.creation import (
    arange,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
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
from slope._ops.padding import pad, pad2d, padslice
from slope._ops.products import dot, einsum, matmul, outer, tensordot
from slope._ops.random import (
    bernoulli,
    multinomial,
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
from slope._ops.selection import masked_select, nonzero, unique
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
from slope._ops.windows import avg_pool, conv, conv_transpose, max_pool
from slope._profile.report import KernelStats, Profile, profile
from slope._program.ir import Program
from slope._tensor.tensor import Tensor
from slope._traces.stream import get_rng_state, manual_seed, set_rng_state
from slope._transforms.autodiff import grad, jvp, linearize, value_and_grad, vjp
from slope._transforms.control import checkpoint, cond, scan, while_loop
from slope._transforms.custom import custom_jvp, custom_vjp
from slope._transforms.debug import debug_nans
from slope._transforms.jacobians import hessian, jacfwd, jacrev
from slope._transforms.jit import jit
from slope._transforms.vmap import vmap

_wiring.connect()

if _typing.TYPE_CHECKING:
    from slope import nn, optim
else:

    def __getattr__(name):
        """Import `nn` and `optim` on first use, which makes `import slope` a quarter faster."""
        if name == "nn":
            import slope.nn as module
        elif name == "optim":
            import slope.optim as module
        else:
            raise AttributeError(f"module 'slope' has no attribute {name!r}")
        return module


__version__ = "0.2.0"

# Other spellings of the same ops.
subtract = sub
multiply = mul
divide = div
true_divide = div
negative = neg
clip = clamp
equal = eq
not_equal = ne
less = lt
less_equal = le
greater = gt
greater_equal = ge
invert = bitwise_not
astype = cast
stop_gradient = detach
view = reshape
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

# fmt: off
__all__ = [
    "DType", "KernelStats", "Profile", "Program", "Tensor", "TensorSpec", "TreeDef", "abs", "acos",
    "acosh", "add", "all", "allclose", "amax", "amin", "any", "arange", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "asin",
    "asinh", "astype", "atan", "atan2", "atanh", "avg_pool", "backends", "bernoulli", "bfloat16",
    "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "bool", "broadcast_to", "cast", "cat", "ceil", "checkpoint", "chunk", "clamp",
    "clip", "clone", "complex128", "complex64", "concatenate", "cond", "conj", "conv",
    "conv_transpose", "copysign", "cos", "cosh", "cumprod", "cumsum", "custom_jvp", "custom_vjp",
    "debug_nans", "detach", "devices", "diagonal", "div", "divide", "dot", "einsum", "eq", "equal",
    "erf", "errors", "exp", "exp2", "expand", "expand_dims", "expm1", "eye", "flatten", "flip",
    "float16", "float32", "float64", "floor", "floor_divide", "fmod", "from_dlpack", "full",
    "full_like", "gather", "gather_nd", "ge", "get_rng_state", "grad", "greater", "greater_equal",
    "gt", "hessian", "hypot", "imag", "index_select", "int16", "int32", "int64", "int8", "invert",
    "iota", "isclose", "isfinite", "isinf", "isnan", "jacfwd", "jacrev", "jit", "jvp", "le", "less",
    "less_equal", "linearize", "linspace", "load", "load_metadata", "log", "log10", "log1p", "log2",
    "log_softmax", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "logsumexp", "lt", "manual_seed", "masked_fill", "masked_select", "matmul", "max", "max_pool",
    "maximum", "mean", "min", "minimum", "movedim", "mul", "multinomial", "multiply", "nan_to_num",
    "narrow", "ne", "neg", "negative", "nn", "nonzero", "norm", "not_equal", "one_hot", "ones",
    "ones_like", "optim", "outer", "pad", "pad2d", "padslice", "permute", "pow", "prod", "profile",
    "promote_types", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "random_normal", "random_uniform", "randperm", "real", "reciprocal", "register_node", "relu",
    "remainder", "repeat", "repeat_interleave", "reshape", "roll", "round", "rsqrt", "save", "scan",
    "scatter", "scatter_add", "scatter_nd", "set_backend", "set_rng_state", "sigmoid", "sign",
    "signbit", "sin", "sinh", "slice", "softmax", "sort", "split", "sqrt", "square", "squeeze",
    "stack", "std", "stop_gradient", "sub", "subtract", "sum", "sym_max", "sym_min", "take", "tan",
    "tanh", "tensor", "tensordot", "to", "topk", "transpose", "tree_flatten", "tree_map",
    "tree_unflatten", "tril", "triu", "true_divide", "trunc", "uint16", "uint32", "uint64", "uint8",
    "unbind", "unflatten", "unique", "unsqueeze", "use_backend", "value_and_grad", "var", "view",
    "vjp", "vmap", "where", "while_loop", "zeros", "zeros_like",
]
# fmt: on

"""The methods and operators of a tensor. Each is the op of the same name."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from slope._base import dtypes, porting
from slope._operands.arguments import as_axis
from slope._operands.conversion import TensorLike, is_operand
from slope._ops import (
    arithmetic,
    arranging,
    creation,
    elementwise,
    incomplete_gamma,
    indexing,
    lookup,
    matrices,
    padding,
    products,
    random,
    reductions,
    searching,
    selection,
    sequences,
    special,
    spectrograms,
    statistics,
    updates,
    windows,
)
from slope._ops import shape as shapes
from slope._ops.linalg import shorthands, solving
from slope._ops.linalg.products import matrix_exp, matrix_power
from slope._tensor import foreign, spellings
from slope._tensor.in_place import InPlaceMethods
from slope.errors import ShapeError, TransformError

if TYPE_CHECKING:
    from slope._base.sizes import Shape
    from slope._tensor.tensor import Tensor


# Operands that cannot override an op. `slope._wiring` adds Tensor.
PLAIN: set[type] = {bool, int, float, complex}


def _operator(op: Callable[..., Tensor], swap: bool = False) -> Callable[[Any, Any], Tensor]:
    direct = getattr(op, "__wrapped__", op)

    def method(self: Any, other: Any) -> Any:
        if type(self) in PLAIN and type(other) in PLAIN:
            return direct(other, self) if swap else direct(self, other)
        if not is_operand(other):
            return NotImplemented
        if swap and (updated := foreign.in_place_update(other, self)) is not None:
            return updated
        return op(other, self) if swap else op(self, other)

    method.__doc__ = op.__doc__
    return method


class TensorMethods(InPlaceMethods):
    """Every method of Tensor that is an op.

    A type that defines `__slope_function__`, `shape` and `dtype` can inherit them all.
    """

    __slots__ = ()
    __array_priority__ = 1000  # makes `array + tensor` come here
    __array_function__ = foreign.array_function

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...

        @property
        def dtype(self) -> dtypes.DType: ...

        @property
        def device(self) -> str: ...

    __add__, __radd__ = _operator(elementwise.add), _operator(elementwise.add, True)
    __sub__, __rsub__ = _operator(elementwise.sub), _operator(elementwise.sub, True)
    __mul__, __rmul__ = _operator(elementwise.mul), _operator(elementwise.mul, True)
    __truediv__, __rtruediv__ = _operator(elementwise.div), _operator(elementwise.div, True)
    __floordiv__ = _operator(elementwise.floor_divide)
    __rfloordiv__ = _operator(elementwise.floor_divide, True)
    __mod__, __rmod__ = _operator(elementwise.remainder), _operator(elementwise.remainder, True)
    __pow__, __rpow__ = _operator(elementwise.pow), _operator(elementwise.pow, True)
    __matmul__, __rmatmul__ = _operator(products.matmul), _operator(products.matmul, True)
    __and__ = _operator(elementwise.bitwise_and)
    __rand__ = _operator(elementwise.bitwise_and, True)
    __or__ = _operator(elementwise.bitwise_or)
    __ror__ = _operator(elementwise.bitwise_or, True)
    __xor__ = _operator(elementwise.bitwise_xor)
    __rxor__ = _operator(elementwise.bitwise_xor, True)
    __lshift__ = _operator(elementwise.bitwise_left_shift)
    __rlshift__ = _operator(elementwise.bitwise_left_shift, True)
    __rshift__ = _operator(elementwise.bitwise_right_shift)
    __rrshift__ = _operator(elementwise.bitwise_right_shift, True)
    __lt__, __le__ = _operator(elementwise.lt), _operator(elementwise.le)
    __gt__, __ge__ = _operator(elementwise.gt), _operator(elementwise.ge)
    __eq__ = _operator(elementwise.eq)  # type: ignore[assignment]
    __ne__ = _operator(elementwise.ne)  # type: ignore[assignment]
    __hash__ = object.__hash__
    __neg__, __pos__ = elementwise.neg, elementwise.clone
    __abs__, __invert__ = elementwise.abs, elementwise.bitwise_not
    __getitem__ = indexing.indexed

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __len__(self) -> builtins.int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length. Use .item() for its value.")
        return self.shape[0].__index__()  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: TensorLike) -> builtins.bool:
        return builtins.bool(elementwise.eq(self, item).any())

    add = elementwise.add
    sub = subtract = elementwise.sub
    mul = multiply = elementwise.mul
    div = divide = true_divide = elementwise.div
    floor_divide = elementwise.floor_divide
    remainder = elementwise.remainder
    fmod = elementwise.fmod
    pow = elementwise.pow
    square = elementwise.square
    reciprocal = elementwise.reciprocal
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    neg = negative = elementwise.neg
    abs = absolute = elementwise.abs
    sign = elementwise.sign
    copysign = elementwise.copysign
    floor = elementwise.floor
    ceil = elementwise.ceil
    trunc = elementwise.trunc
    round = elementwise.round
    exp = elementwise.exp
    exp2 = elementwise.exp2
    expm1 = elementwise.expm1
    log = elementwise.log
    log1p = elementwise.log1p
    log2 = elementwise.log2
    log10 = elementwise.log10
    logaddexp = elementwise.logaddexp
    sigmoid = elementwise.sigmoid
    relu = elementwise.relu
    erf = elementwise.erf
    sin = elementwise.sin
    cos = elementwise.cos
    tan = elementwise.tan
    asin = arcsin = elementwise.asin
    acos = arccos = elementwise.acos
    atan = arctan = elementwise.atan
    atan2 = arctan2 = elementwise.atan2
    hypot = elementwise.hypot
    sinh = elementwise.sinh
    cosh = elementwise.cosh
    tanh = elementwise.tanh
    asinh = arcsinh = elementwise.asinh
    acosh = arccosh = elementwise.acosh
    atanh = arctanh = elementwise.atanh
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    clamp = clip = elementwise.clamp
    masked_fill = elementwise.masked_fill
    eq = elementwise.eq
    equal = elementwise.equal
    ne = not_equal = elementwise.ne
    lt = less = elementwise.lt
    le = less_equal = elementwise.le
    gt = greater = elementwise.gt
    ge = greater_equal = elementwise.ge
    isclose = elementwise.isclose
    isnan = elementwise.isnan
    isinf = elementwise.isinf
    isfinite = elementwise.isfinite
    signbit = elementwise.signbit
    nan_to_num = elementwise.nan_to_num
    logical_and = elementwise.logical_and
    logical_or = elementwise.logical_or
    logical_xor = elementwise.logical_xor
    logical_not = elementwise.logical_not
    bitwise_and = elementwise.bitwise_and
    bitwise_or = elementwise.bitwise_or
    bitwise_xor = elementwise.bitwise_xor
    bitwise_not = invert = elementwise.bitwise_not
    bitwise_left_shift = elementwise.bitwise_left_shift
    bitwise_right_shift = elementwise.bitwise_right_shift
    conj = elementwise.conj
    cast = astype = elementwise.cast
    to = elementwise.to
    clone = elementwise.clone
    detach = stop_gradient = elementwise.detach

    sum = reductions.sum
    prod = reductions.prod
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    max = reductions.max
    min = reductions.min
    amax = reductions.amax
    amin = reductions.amin
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    allclose = reductions.allclose
    norm = reductions.norm
    logsumexp = reductions.logsumexp
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    cumsum = reductions.cumsum
    cumprod = reductions.cumprod
    sort = reductions.sort
    argsort = reductions.argsort
    topk = reductions.topk

    reshape = shapes.reshape
    expand = broadcast_to = shapes.expand
    permute = shapes.permute
    transpose = swapdims = shapes.transpose
    movedim = moveaxis = shapes.movedim
    flatten = shapes.flatten
    unflatten = shapes.unflatten
    squeeze = shapes.squeeze
    unsqueeze = expand_dims = shapes.unsqueeze
    narrow = shapes.narrow
    split = shapes.split
    chunk = shapes.chunk
    unbind = shapes.unbind
    repeat = shapes.repeat
    flip = shapes.flip
    roll = shapes.roll
    triu = shapes.triu
    tril = shapes.tril
    diagonal = shapes.diagonal
    slice = shapes.slice

    pad = padding.pad
    pad2d = padding.pad2d
    padslice = padding.padslice

    gather = lookup.gather
    scatter = lookup.scatter
    scatter_add = lookup.scatter_add
    take = lookup.take
    index_select = lookup.index_select
    one_hot = lookup.one_hot
    gather_nd = lookup.gather_nd
    scatter_nd = lookup.scatter_nd
    repeat_interleave = lookup.repeat_interleave

    nonzero = selection.nonzero
    masked_select = selection.masked_select
    unique = selection.unique

    matmul = products.matmul
    dot = products.dot
    outer = products.outer
    tensordot = products.tensordot

    clamp_min = arithmetic.clamp_min
    clamp_max = arithmetic.clamp_max
    positive = arithmetic.positive
    rsub = arithmetic.rsub
    lerp = arithmetic.lerp
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv
    fmax = arithmetic.fmax
    fmin = arithmetic.fmin
    float_power = arithmetic.float_power
    frac = arithmetic.frac
    deg2rad = arithmetic.deg2rad
    rad2deg = arithmetic.rad2deg
    heaviside = arithmetic.heaviside
    ldexp = arithmetic.ldexp
    logaddexp2 = arithmetic.logaddexp2
    logit = arithmetic.logit
    xlogy = arithmetic.xlogy
    sinc = arithmetic.sinc
    nextafter = arithmetic.nextafter
    isposinf = arithmetic.isposinf
    isneginf = arithmetic.isneginf
    isreal = arithmetic.isreal
    sgn = arithmetic.sgn
    angle = arithmetic.angle
    view_as_complex = arithmetic.view_as_complex
    view_as_real = arithmetic.view_as_real

    digamma = special.digamma
    erfc = special.erfc
    erfinv = special.erfinv
    i0 = special.i0
    lgamma = special.lgamma
    mvlgamma = special.mvlgamma
    igamma = incomplete_gamma.igamma
    igammac = incomplete_gamma.igammac
    istft = spectrograms.istft
    stft = spectrograms.stft

    def polygamma(self, n: builtins.int) -> Tensor:
        """Derivative number `n` of `digamma`."""
        return special.polygamma(n, self)

    cholesky_inverse = solving.cholesky_inverse
    cholesky_solve = solving.cholesky_solve
    det = solving.det
    slogdet = solving.slogdet
    inverse = shorthands.inverse
    logdet = shorthands.logdet
    pinverse = shorthands.pinverse
    matrix_exp = matrix_exp
    matrix_power = matrix_power

    view = arranging.view
    t = arranging.t
    swapaxes = arranging.swapaxes
    adjoint = arranging.adjoint
    ravel = arranging.ravel
    select = arranging.select
    unfold = arranging.unfold
    tile = arranging.tile
    fliplr = arranging.fliplr
    flipud = arranging.flipud
    rot90 = arranging.rot90
    sum_to_size = arranging.sum_to_size
    tensor_split = arranging.tensor_split
    hsplit = arranging.hsplit
    vsplit = arranging.vsplit
    dsplit = arranging.dsplit
    split_with_sizes = arranging.split_with_sizes
    combinations = arranging.combinations

    mm = matrices.mm
    bmm = matrices.bmm
    mv = matrices.mv
    addmm = matrices.addmm
    addmv = matrices.addmv
    addr = matrices.addr
    baddbmm = matrices.baddbmm
    addbmm = matrices.addbmm
    inner = matrices.inner
    vdot = matrices.vdot
    kron = matrices.kron
    cross = matrices.cross
    trace = matrices.trace
    diag_embed = matrices.diag_embed
    diag = matrices.diag
    diagflat = matrices.diagflat
    dist = matrices.dist
    cdist = matrices.cdist
    renorm = matrices.renorm

    fill = updates.fill
    index_add = updates.index_add
    index_copy = updates.index_copy
    index_fill = updates.index_fill
    index_put = updates.index_put
    put = updates.put
    scatter_reduce = updates.scatter_reduce
    index_reduce = updates.index_reduce
    masked_scatter = updates.masked_scatter
    select_scatter = updates.select_scatter
    slice_scatter = updates.slice_scatter
    diagonal_scatter = updates.diagonal_scatter

    take_along_dim = searching.take_along_dim
    searchsorted = searching.searchsorted
    bucketize = searching.bucketize
    isin = searching.isin
    bincount = searching.bincount
    histc = searching.histc
    count_nonzero = searching.count_nonzero
    argwhere = searching.argwhere
    nonzero_static = searching.nonzero_static
    unravel_index = searching.unravel_index
    unique_consecutive = searching.unique_consecutive

    aminmax = statistics.aminmax
    var_mean = statistics.var_mean
    std_mean = statistics.std_mean
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    kthvalue = statistics.kthvalue
    median = statistics.median
    nanmedian = statistics.nanmedian
    mode = statistics.mode
    msort = statistics.msort
    quantile = statistics.quantile
    nanquantile = statistics.nanquantile
    cov = statistics.cov
    corrcoef = statistics.corrcoef

    cummax = sequences.cummax
    cummin = sequences.cummin
    logcumsumexp = sequences.logcumsumexp
    diff = sequences.diff
    trapezoid = sequences.trapezoid
    cumulative_trapezoid = sequences.cumulative_trapezoid

    conv = windows.conv
    conv_transpose = windows.conv_transpose
    max_pool = windows.max_pool
    avg_pool = windows.avg_pool

    full_like = creation.full_like
    zeros_like = creation.zeros_like
    ones_like = creation.ones_like
    empty_like = creation.empty_like

    rand_like = random.rand_like
    randn_like = random.randn_like
    randint_like = random.randint_like
    bernoulli = random.bernoulli
    multinomial = random.multinomial

    @property
    def at(self) -> indexing.At:
        """Indexed updates that return a new tensor, as in `x.at[0, 1].set(5.0)`."""
        return indexing.At(self)

    @property
    def T(self) -> Tensor:  # noqa: N802
        """All dims reversed."""
        return shapes.permute(self, tuple(range(len(self.shape)))[::-1])

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """The last two dims swapped."""
        if len(self.shape) < 2:
            raise ShapeError(f"mT: needs at least 2 dims, but the shape is {self.shape}.")
        return shapes.transpose(self, -2, -1)

    @property
    def H(self) -> Tensor:  # noqa: N802
        """The conjugate transpose of a matrix."""
        return arranging.t(self).conj()

    @property
    def mH(self) -> Tensor:  # noqa: N802
        """`adjoint`."""
        return arranging.adjoint(self)

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether it is on a CUDA device."""
        return self.device.startswith("cuda")

    @property
    def real(self) -> Tensor:
        """The real part."""
        return elementwise.real(self)

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return elementwise.imag(self)

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one dim."""
        if dim is not None and not self.shape:
            raise IndexError("size: a 0-d tensor has no dims. Use .numel().")
        return self.shape if dim is None else self.shape[as_axis("size", dim, len(self.shape))]

    def dim(self) -> builtins.int:
        """The number of dims."""
        return len(self.shape)

    def numel(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    def element_size(self) -> builtins.int:
        """The bytes of one element."""
        return self.dtype.itemsize

    def is_complex(self) -> builtins.bool:
        """Whether the dtype is complex."""
        return self.dtype.is_complex

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a real floating-point type."""
        return self.dtype.is_floating_point

    def where(self, condition: TensorLike, other: TensorLike) -> Tensor:
        """This tensor where the condition holds, and `other` elsewhere."""
        return elementwise.where(condition, self, other)

    def expand_as(self, other: Tensor) -> Tensor:
        """`expand` to the shape of `other`."""
        return shapes.expand(self, other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape` to the shape of `other`."""
        return shapes.reshape(self, other.shape)

    view_as = reshape_as

    def type_as(self, other: Tensor) -> Tensor:
        """`cast` to the dtype of `other`."""
        return elementwise.cast(self, other.dtype)

    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """`cast` to a dtype or a type such as `FloatTensor`; or with neither, that type's name."""
        if dtype is None:
            return spellings.type_name(self.dtype)
        return elementwise.cast(self, spellings.dtype_named(dtype))

    def contiguous(self, memory_format: Any = None) -> Tensor:
        """The same values; a tensor has no layout that users can see."""
        return shapes.reshape(self, self.shape)

    def is_contiguous(self, memory_format: Any = None) -> builtins.bool:
        """True, since `view` works on any tensor."""
        return True

    def backward(self, *args: Any, **kwargs: Any) -> NoReturn:
        """It raises: use `slope.grad`."""
        raise TransformError(porting.no_tape("a tensor has no backward()"))

    def _like(self, dtype: Any, device: str | None) -> dict[str, Any]:
        return {"dtype": dtype or self.dtype, "device": device or self.device}

    def new_tensor(
        self,
        data: TensorLike,
        *,
        dtype: Any = None,
        device: str | None = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """A detached copy of `data`, by default with the dtype and the device of this tensor."""
        return creation.as_tensor(data, **self._like(dtype, device)).detach().clone()

    def new_full(
        self,
        size: Any,
        fill_value: TensorLike,
        *,
        dtype: Any = None,
        device: str | None = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """`full`, by default with the dtype and the device of this tensor."""
        return creation.full(size, fill_value, **self._like(dtype, device))

    def new_zeros(
        self, *sizes: Any, dtype: Any = None, device: str | None = None, **options: Any
    ) -> Tensor:
        """`zeros`, by default with the dtype and the device of this tensor."""
        return creation.zeros(*sizes, **self._like(dtype, device), **options)

    def new_ones(
        self, *sizes: Any, dtype: Any = None, device: str | None = None, **options: Any
    ) -> Tensor:
        """`ones`, by default with the dtype and the device of this tensor."""
        return creation.ones(*sizes, **self._like(dtype, device), **options)

    def new_empty(
        self, *sizes: Any, dtype: Any = None, device: str | None = None, **options: Any
    ) -> Tensor:
        """`empty`, by default with the dtype and the device of this tensor."""
        return creation.empty(*sizes, **self._like(dtype, device), **options)

    def cpu(self) -> Tensor:
        """`to("cpu")`."""
        return elementwise.to(self, "cpu")

    def cuda(self, device: builtins.int = 0, non_blocking: builtins.bool = False) -> Tensor:
        """`to` the CUDA device of that number."""
        return elementwise.to(self, f"cuda:{device}")

    def half(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to float16."""
        return elementwise.cast(self, dtypes.float16)

    def bfloat16(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to bfloat16."""
        return elementwise.cast(self, dtypes.bfloat16)

    def float(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to float32."""
        return elementwise.cast(self, dtypes.float32)

    def double(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to float64."""
        return elementwise.cast(self, dtypes.float64)

    def cfloat(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to complex64."""
        return elementwise.cast(self, dtypes.complex64)

    def cdouble(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to complex128."""
        return elementwise.cast(self, dtypes.complex128)

    def byte(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to uint8."""
        return elementwise.cast(self, dtypes.uint8)

    def char(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to int8."""
        return elementwise.cast(self, dtypes.int8)

    def short(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to int16."""
        return elementwise.cast(self, dtypes.int16)

    def int(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to int32."""
        return elementwise.cast(self, dtypes.int32)

    def long(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to int64."""
        return elementwise.cast(self, dtypes.int64)

    def bool(self, *, memory_format: Any = None) -> Tensor:
        """`cast` to bool."""
        return elementwise.cast(self, dtypes.bool_)

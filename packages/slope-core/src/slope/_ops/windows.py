"""Convolution and pooling, in any number of spatial dims. Channels come before those dims."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slope._base import dtypes
from slope._base.sizes import numel, sym_max, sym_min
from slope._base.values import Value
from slope._operands.arguments import as_int, one_of, per_axis, unpacked
from slope._operands.autocasting import in_low_precision
from slope._operands.conversion import TensorLike, broadcast_to, promoted, value_of, wrap
from slope._operands.override import overridable
from slope._primitives import windows as p
from slope._primitives.elementwise import eq, ne, select, to_dtype
from slope._primitives.families import Axes, check_kind
from slope._primitives.reductions import first_max, reduce_min
from slope._primitives.shape import (
    broadcast,
    full,
    padded,
    positions,
    reduce_sum,
    reshaped,
    restore,
)
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

Widths = tuple[tuple[int, int], ...]


def _widths(op: str, padding: Any, count: int) -> Widths:
    """A (before, after) pair per dim, from an int or from an int or a pair for each dim."""
    items = list(unpacked([padding]))
    pairs = [
        per_axis(op, "padding", item, 2) for item in (items * count if len(items) == 1 else items)
    ]
    if len(pairs) != count or any(min(pair) < 0 for pair in pairs):
        raise ShapeError(
            f"{op}: padding must be an int, or an int or a (before, after) pair for each of "
            f"{count} dim(s), and not negative; it is {padding!r}."
        )
    return tuple((before, after) for before, after in pairs)


def _operands(op: str, input: TensorLike, weight: TensorLike, bias: TensorLike) -> list[Value]:
    x, w, *rest = promoted(op, input, weight, *([] if bias is None else [bias]))
    if w.ndim < 3 or x.ndim not in (w.ndim, w.ndim - 1):
        raise ShapeError(
            f"{op}: an input of shape {x.shape} does not go with weights of shape {w.shape}. The "
            "input is ([batch,] channels, *spatial), and the weights two dims and then the kernel."
        )
    check_kind(op, x, "uifc")
    return [x, w, *rest]


def _finished(op: str, out: Value, ndim: int, bias: list[Value]) -> Tensor:
    if bias:
        if bias[0].shape != out.shape[1:2]:
            raise ShapeError(f"{op}: the bias has shape {bias[0].shape}, not {out.shape[1:2]}.")
        out = out + broadcast(bias[0], shape=out.shape, axes=(1,))
    return wrap(reshaped(out, out.shape[-ndim:]))


@overridable
@in_low_precision
def conv(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: int | Sequence[int] = 1,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate `([batch,] in, *spatial)` with weights `(out, in / groups, *kernel)`.

    `padding` is "valid", "same", an int, or an int or a `(before, after)` pair for each dim.
    """
    x, w, *added = _operands("conv", input, weight, bias)
    n = w.ndim - 2
    stride = per_axis("conv", "stride", stride, n)
    dilation = per_axis("conv", "dilation", dilation, n)
    if isinstance(padding, str):
        one_of("conv", "a named padding", padding, ("valid", "same"))
    if padding == "same":
        if set(stride) != {1}:
            raise ValueError("conv: padding='same' needs a stride of 1. Give the widths instead.")
        spans = [(size - 1) * d for size, d in zip(w.shape[2:], dilation, strict=True)]
        padding = [(span // 2, span - span // 2) for span in spans]
    out = p.conv(
        x if x.ndim == w.ndim else reshaped(x, (1, *x.shape)),
        w,
        stride=stride,
        padding=_widths("conv", 0 if padding == "valid" else padding, n),
        dilation=dilation,
        groups=as_int("conv", "groups", groups),
    )
    return _finished("conv", out, x.ndim, added)


@overridable
@in_low_precision
def conv_transpose(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: int | Sequence[int] = 1,
    padding: Any = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
) -> Tensor:
    """The gradient of `conv` for its input, with weights `(in, out / groups, *kernel)`."""
    op = "conv_transpose"
    x, w, *added = _operands(op, input, weight, bias)
    n = w.ndim - 2
    stride, dilation = per_axis(op, "stride", stride, n), per_axis(op, "dilation", dilation, n)
    extra = per_axis(op, "output_padding", output_padding, n)
    if min(as_int(op, "groups", groups), *stride, *dilation) < 1 or w.shape[0] % groups:
        raise ShapeError(
            f"{op}: the stride {stride}, dilation {dilation} and groups {groups} must be positive, "
            f"and groups must divide the first dim of the weights {w.shape}."
        )
    if not all(0 <= e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise ValueError(f"{op}: output_padding {extra} must be below the stride or the dilation.")
    widths = tuple((lo, hi - e) for (lo, hi), e in zip(_widths(op, padding, n), extra, strict=True))
    rows = zip(x.shape[-n:], stride, w.shape[2:], dilation, widths, strict=True)
    size = tuple((length - 1) * s + (k - 1) * d + 1 - sum(pair) for length, s, k, d, pair in rows)
    if x.shape[-n - 1] != w.shape[0] or any(length < 1 for length in size):
        raise ShapeError(
            f"{op}: an input of shape {x.shape} and weights of shape {w.shape} give no result of "
            f"size {size}. The weights must be (in, out / groups, ...), and the padding smaller."
        )
    geometry = {"stride": stride, "padding": widths, "dilation": dilation, "size": size}
    batch = x if x.ndim == w.ndim else reshaped(x, (1, *x.shape))
    out = p.conv_input(w, batch, groups=as_int(op, "groups", groups), **geometry)
    return _finished(op, out, x.ndim, added)


class _Pooling:
    """The geometry of a pooling over the last dims of `x`."""

    def __init__(
        self, op: str, x: Value, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
    ) -> None:
        n = len(kernel) if isinstance(kernel, list | tuple) else x.ndim - 2
        if not 1 <= n <= x.ndim:
            raise ShapeError(
                f"{op}: a kernel of {kernel} does not fit shape {x.shape}. Give a size for each "
                "pooled dim, or an input of shape (batch, channels, *spatial)."
            )
        self.kernel = per_axis(op, "kernel_size", kernel, n)
        self.dilation = per_axis(op, "dilation", dilation, n)
        self.stride = self.kernel if stride in (None, (), []) else per_axis(op, "stride", stride, n)
        self.axes: Axes = tuple(range(n))
        self.widths = _widths(op, padding, n)
        self.overhang = []  # what ceil_mode adds at the end
        rows = zip(x.shape[-n:], self.kernel, self.stride, self.dilation, self.widths, strict=True)
        for length, size, step, gap, (before, after) in rows:
            span, total = (size - 1) * gap + 1, length + before + after
            if max(before, after) >= max(span, 1):
                raise ValueError(
                    f"{op}: padding {padding} must be smaller than the kernel {kernel}."
                )
            count = p.window_count(op, total + (step - 1) * ceil, size, step, gap)
            if ceil:  # no window starts in the padding
                count = sym_max(sym_min(count, (length + before + step - 1) // step), count - 1)
            self.overhang.append((0, sym_max((count - 1) * step + span - total, 0) if ceil else 0))

    def windows(self, x: Value, fill: Any, beyond: Any) -> Value:
        """Each window's elements along new first axes."""
        x = padded(padded(x, self.widths, fill), self.overhang, beyond)
        for i in reversed(self.axes):
            window = {"size": self.kernel[i], "step": self.stride[i], "dilation": self.dilation[i]}
            x = p.unfold(x, axis=x.ndim - len(self.axes) + i, **window)
        return x


@overridable
def max_pool(
    input: TensorLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest of each window. Of equal elements, the first gets the gradient.

    A sequence of sizes pools that many last dims; an int pools all dims after the first two.
    `return_indices` adds each winner's position in the flattened pooled dims.
    """
    x = value_of("max_pool", input)
    check_kind("max_pool", x, "buif")
    pooling = _Pooling("max_pool", x, kernel_size, stride, padding, dilation, ceil_mode)
    lowest = dtypes.limits(x.dtype)[0]
    windows = pooling.windows(x, lowest, lowest)
    out = first_max(windows, axes=pooling.axes)
    if not return_indices:
        return wrap(out)
    pooled, nowhere = x.shape[-len(pooling.axes) :], dtypes.limits(dtypes.int64)[1]
    places = broadcast_to("max_pool", reshaped(positions((numel(pooled),), 0), pooled), x.shape)
    wins = eq(windows, restore(out, windows.shape, pooling.axes)) | ne(windows, windows)
    candidates = select(wins, pooling.windows(places, nowhere, nowhere), nowhere)
    return wrap(out), wrap(reduce_min(candidates, axes=pooling.axes))


@overridable
def avg_pool(
    input: TensorLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, over the same dims as `max_pool`."""
    x = value_of("avg_pool", input)
    check_kind("avg_pool", x, "f")
    if divisor_override == 0:
        raise ValueError("avg_pool: divisor_override cannot be 0.")
    pooling = _Pooling("avg_pool", x, kernel_size, stride, padding, 1, ceil_mode)
    wide = to_dtype(x, dtypes.promote_types(x.dtype, dtypes.float32))
    sums = reduce_sum(pooling.windows(wide, 0, 0), axes=pooling.axes)
    if divisor_override or (count_include_pad and not ceil_mode):
        return wrap(to_dtype(sums / (divisor_override or numel(pooling.kernel)), x.dtype))
    ones = full(x.shape[-len(pooling.axes) :], 1, wide.dtype)
    counts = reduce_sum(pooling.windows(ones, int(count_include_pad), 0), axes=pooling.axes)
    return wrap(to_dtype(sums / broadcast_to("avg_pool", counts, sums.shape), x.dtype))

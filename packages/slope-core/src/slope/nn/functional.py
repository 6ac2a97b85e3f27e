"""The functions behind the layers, with the spellings of `torch.nn.functional`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from slope._ops import windows
from slope._ops.creation import ones
from slope._ops.elementwise import logaddexp, relu, sigmoid, tanh, where
from slope._ops.lookup import as_index, checked, one_hot
from slope._ops.padding import pad
from slope._ops.reductions import log_softmax, softmax
from slope._primitives.elementwise import eq, select
from slope._primitives.products import dot_general
from slope._primitives.shape import positions, restore
from slope._tensor.arguments import one_of, per_axis
from slope._tensor.operands import TensorLike, promoted, value_of, wrap
from slope._tensor.override import overridable
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "one_hot",
    "pad",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
    "tanh",
]


@overridable
def linear(input: TensorLike, weight: TensorLike, bias: TensorLike = None) -> Tensor:
    """`input @ weight.T + bias`."""
    x, w = promoted("linear", input, weight)
    if not x.shape or w.ndim not in (1, 2) or x.shape[-1] != w.shape[-1]:
        raise ShapeError(
            f"linear: an input of shape {x.shape} does not fit weights of shape {w.shape}. Its "
            "last dim must equal in_features; flatten it, or change the layer."
        )
    out = wrap(dot_general(x, w, contract=((x.ndim - 1,), (w.ndim - 1,)), batch=((), ())))
    return out if bias is None else out + bias


@overridable
def logsigmoid(input: TensorLike) -> Tensor:
    """`log(sigmoid(input))`, without underflow."""
    return -logaddexp(0, -wrap(value_of("logsigmoid", input)))


@overridable
def cross_entropy(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The loss of logits `(batch, classes, ...)` or `(classes,)` against class indices."""
    one_of("cross_entropy", "reduction", reduction, ("mean", "sum", "none"))
    logits, labels = value_of("cross_entropy", input), as_index("cross_entropy", target)
    shape, axis = logits.shape, min(logits.ndim - 1, 1)
    if not shape or labels.shape != shape[:axis] + shape[axis + 1 :]:
        raise ShapeError(
            f"cross_entropy: logits of shape {shape} do not go with targets of shape "
            f"{labels.shape}. Use (batch, classes, ...) with (batch, ...)."
        )
    # Selecting, unlike gathering, fuses with the softmax in both passes.
    hot = eq(
        restore(checked("cross_entropy", labels, shape[axis]), shape, (axis,)),
        positions(shape, axis),
    )
    losses = -wrap(select(hot, log_softmax(wrap(logits), axis)._value, 0)).sum(axis)
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


@overridable
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attention over the last two dims. A row that may see no key gives zeros.

    A bool mask says which keys may be seen; a float mask is added to the scores.
    """
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        scores = where(ones(scores.shape[-2:], dtype=bool).tril(), scores, -math.inf)
    if attn_mask is not None:
        scores = (
            where(attn_mask, scores, -math.inf)
            if attn_mask.dtype.kind == "b"
            else scores + attn_mask
        )
    blind = (scores == -math.inf).all(-1, keepdim=True)
    return where(blind, 0, softmax(where(blind, 0, scores), -1)) @ value


def _spatial(op: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    name = f"{op.__name__}{count}d"

    def fixed(input: TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        key = "weight" if name.startswith("conv") else "kernel_size"
        if not args and key not in kwargs:
            raise TypeError(f"{name}: the argument {key} is missing.")
        x, second = value_of(name, input), args[0] if args else kwargs.pop(key)
        if x.ndim not in (count + 1, count + 2):
            raise ShapeError(
                f"{name}: the input must be ([batch,] channels) and {count} more dim(s), not {x.shape}."
            )
        if key == "kernel_size":
            second = per_axis(name, key, second, count)
        elif (second := wrap(value_of(name, second))).ndim != count + 2:
            raise ShapeError(
                f"{name}: the weights need {count + 2} dims, but have shape {second.shape}."
            )
        return op(wrap(x), second, *args[1:], **kwargs)

    fixed.__name__ = fixed.__qualname__ = name
    fixed.__doc__ = f"`slope.{op.__name__}` over {count} spatial dim(s), with the same arguments."
    return overridable(fixed)


conv1d, conv2d, conv3d = (_spatial(windows.conv, n) for n in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _spatial(windows.conv_transpose, n) for n in (1, 2, 3)
)
max_pool1d, max_pool2d, max_pool3d = (_spatial(windows.max_pool, n) for n in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (_spatial(windows.avg_pool, n) for n in (1, 2, 3))

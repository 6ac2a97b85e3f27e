"""Pooling to a given size, and undoing a pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from slope._base import dtypes
from slope._base.sizes import numel
from slope._operands.arguments import as_int, per_axis
from slope._operands.conversion import TensorLike, tensor_of, widened, wrap
from slope._operands.override import overridable
from slope._ops.creation import arange
from slope._ops.elementwise import where
from slope._primitives.reductions import first_max
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError


def _windows(op: str, x: Tensor, axis: int, size: Any) -> tuple[Tensor, Tensor | None, Tensor]:
    """An axis as two, of windows and of their elements.

    Also which of those count, unless all do, and where each window starts.
    """
    length, count = x.shape[axis], max(as_int(op, "output_size", size), 1)
    if size < 0 or length == 0:
        raise ShapeError(f"{op}: cannot pool dim {axis} of {x.shape} to {size}.")
    line, trailing = arange(size, device=x.device), [1] * (x.ndim - 1 - axis)
    starts, ends = line * length // count, -(-(line + 1) * length // count)
    if size and length % size == 0:
        return x.unflatten(axis, (size, length // size)), None, starts.reshape(size, *trailing)
    at = starts.unsqueeze(1) + arange(length // count + 2, device=x.device)
    counted = (at < ends.unsqueeze(1)).reshape(*at.shape, *trailing)
    return x.take(at, axis, mode="clip"), counted, starts.reshape(size, *trailing)


def adaptive_avg_pool(input: TensorLike, output_size: Sequence[int | None]) -> Tensor:
    """Average the last dims down to these sizes; None keeps a dim. Windows may overlap by one."""
    x, dtype = widened("adaptive_avg_pool", input)
    first = x.ndim - len(output_size)
    if all(size == 1 for size in output_size):
        return x.mean(tuple(range(first, x.ndim)), keepdim=True).to(dtype)
    for axis, size in enumerate(output_size, first):
        if size is not None:
            windows, counted, _ = _windows("adaptive_avg_pool", x, axis, size)
            if counted is None:
                x = windows.mean(axis + 1)
            else:
                x = where(counted, windows, 0).sum(axis + 1) / counted.sum(1)
    return x.to(dtype)


def adaptive_max_pool(
    input: TensorLike, output_size: Sequence[int | None], return_indices: bool = False
) -> Any:
    """The greatest of each window of `adaptive_avg_pool`. The first of a tie gets the gradient.

    `return_indices` adds each winner's position in the flattened pooled dims.
    """
    x = tensor_of("adaptive_max_pool", input)
    first = x.ndim - len(output_size)
    pooled = x.shape[first:]
    places = arange(numel(pooled), device=x.device).reshape(pooled).expand(x.shape)
    for axis, size in reversed(list(enumerate(output_size, first))):
        if size is not None:
            windows, counted, starts = _windows("adaptive_max_pool", x, axis, size)
            if counted is not None:
                windows = where(counted, windows, dtypes.limits(x.dtype)[0])
            x = wrap(first_max(windows._value, axes=(axis + 1,)))
            if return_indices:
                places = places.gather(axis, starts + windows.argmax(axis + 1))
    return (x, places) if return_indices else x


def max_unpool(count: int) -> Callable[..., Tensor]:
    """The function that undoes a `max_pool` of so many dims."""
    op = f"max_unpool{count}d"

    def unpool(
        input: TensorLike,
        indices: TensorLike,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, but for each maximum at the index that the pooling returned for it."""
        x, at = tensor_of(op, input), tensor_of(op, indices)
        if x.ndim not in (count + 1, count + 2) or at.shape != x.shape:
            raise ShapeError(f"{op}: {x.shape} and {at.shape} must be a pooling's two results.")
        given = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding}
        geometry = (per_axis(op, what, sizes, count) for what, sizes in given.items())
        rows = zip(x.shape[-count:], *geometry, strict=True)
        sizes = [(n - 1) * step + kernel - 2 * width for n, kernel, step, width in rows]
        sizes = sizes if output_size is None else list(output_size)[-count:]
        out = x.new_zeros(*x.shape[:-count], numel(sizes))
        return out.scatter(-1, at.flatten(-count), x.flatten(-count)).unflatten(-1, sizes)

    unpool.__name__ = unpool.__qualname__ = op
    return overridable(unpool)

"""Ops that make tensors, and those that move elements about."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

import slope
from slope import Tensor, extend
from slope import primitives as p
from slope.backend import Size
from slope_torch._layouts import inverse, is_dense, storage_order
from slope_torch._rules.table import Result, cast, direct, rule


@rule("view _unsafe_view unsqueeze squeeze.|dim|dims alias lift_fresh")
def _reshaped(result: Result, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(result.shape)


@rule("expand")
def _expanded(result: Result, x: Tensor, *_: Any) -> Tensor:
    return x.expand(result.shape)


@rule("prims::broadcast_in_dim")
def _broadcast(result: Result, x: Tensor, _: Any, dims: list[int]) -> Tensor:
    sizes = dict(zip(dims, x.shape, strict=True))
    return x.reshape([sizes.get(dim, 1) for dim in range(len(result.shape))]).expand(result.shape)


@rule("copy")
def _copy(result: Result, _: Tensor, source: Tensor, *options: Any) -> Tensor:
    kept = source.shape[max(source.ndim - len(result.shape), 0) :]
    return cast(source, result.dtype).reshape(kept).expand(result.shape)


@rule("view.dtype")
def _bitcast(result: Result, x: Tensor, _: Any) -> Tensor:
    return x.view(result.dtype)


@rule("slice.Tensor")
def _slice(result: Result, x: Tensor, dim: int, start: Any, _: Any, step: Any) -> Tensor:
    count, start = result.shape[dim], start or 0
    if count == 0:
        return x.narrow(dim, 0, 0)
    start = slope.sym_max(start + x.shape[dim], 0) if start < 0 else start
    window: Any = (Size(n.terms) if isinstance(n, Size) else n for n in (start, count, step))
    return extend.to_tensor(p.narrow(extend.to_value(x), dim % x.ndim, *window))


@rule("split.Tensor split_with_sizes")
def _split(result: Result, x: Tensor, _: Any, dim: int) -> list[Tensor]:
    sizes = [shape[dim] for shape in result.shapes]
    return [x.narrow(dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


@rule("cat")
def _cat(result: Result, parts: Sequence[Tensor], dim: int) -> Tensor:
    # A tensor of the shape (0,) may be joined to one of any shape.
    kept = [cast(x, result.dtype) for x in parts if x.shape != (0,)]
    return slope.cat(kept, dim) if kept else slope.zeros(result.shape)


@rule("constant_pad_nd")
def _pad(_: Result, x: Tensor, widths: Sequence[Any], value: Any) -> Tensor:
    if not isinstance(value, int | float):
        inside = slope.pad(slope.ones_like(x, dtype=slope.bool), widths)
        return slope.where(inside, slope.pad(x, widths), cast(value, x.dtype))
    return slope.pad(x, widths, value=value)


@rule("resize")
def _resized(result: Result, x: Tensor, *_: Any) -> Tensor:
    size = math.prod(result.shape)
    return slope.pad(x.flatten(), (0, size - x.numel())).reshape(result.shape)


def _assigned(op: Any, x: Tensor, new: Tensor, *place: Any) -> Any:
    return op(x, cast(new, x.dtype), *place)


direct("detach", slope.detach)
direct("permute", slope.permute)
direct("transpose.int", slope.transpose)
direct("t", slope.t)
direct("select.int", slope.select)
direct("unbind.int", slope.unbind)
direct("diagonal", slope.diagonal)
direct("unfold", slope.unfold)
direct("flip prims::rev", slope.flip)
direct("repeat", slope.repeat)
direct("tril", slope.tril)
direct("triu", slope.triu)
for _name in "slice_scatter", "select_scatter", "diagonal_scatter":
    direct(_name, partial(_assigned, getattr(slope, _name)))


def _stays_inside(x: torch.Tensor, size: Any, strides: Any, offset: Any) -> bool:
    """Whether a window on a tensor's storage has only elements of that tensor."""
    first = 0 if offset is None else offset - x.storage_offset()
    last = first + sum((n - 1) * step for n, step in zip(size, strides, strict=True))
    inside = statically_known_true(first >= 0) and statically_known_true(last < x.numel())
    return inside and is_dense(x.shape, x.stride(), storage_order(x))


def _window(result: Result, size: Any, strides: Any, offset: Any) -> tuple[list[int], Tensor]:
    """The order of the first argument's dims in memory, and a window's positions there."""
    example = result.node.all_input_nodes[0].meta["val"]
    first = 0 if offset is None else offset - result.sizes.value(example.storage_offset())
    places = cast(first, slope.int64)
    for count, step in zip(size, strides, strict=True):
        places = places.unsqueeze(-1) + slope.arange(count) * step
    return storage_order(example), places


@rule("as_strided", _stays_inside)
def _as_strided(result: Result, x: Tensor, *window: Any) -> Tensor:
    order, places = _window(result, *window)
    return x.permute(order).flatten().take(places, mode="clip")


@rule("as_strided_scatter", lambda x, _, *window: _stays_inside(x, *window))
def _as_strided_scatter(result: Result, x: Tensor, new: Tensor, *window: Any) -> Tensor:
    order, places = _window(result, *window)
    stored = x.permute(order)
    changed = stored.flatten().index_put([places], cast(new, x.dtype))
    return changed.reshape(stored.shape).permute(inverse(order))


def _filled(names: str, value: Any = None, position: int = 0) -> None:
    """An op that repeats a value, or else its argument at a position."""

    @rule(names)
    def compute(result: Result, *args: Any) -> Tensor:
        return cast(args[position] if value is None else value, result.dtype).expand(result.shape)


_filled("empty.memory_format empty_strided empty_permuted empty_like new_empty", 0)
_filled("new_empty_strided zeros zeros_like new_zeros zero _efficientzerotensor", 0)
_filled("ones ones_like new_ones", 1)
_filled("scalar_tensor", position=0)
_filled("full full_like fill.Scalar|Tensor", position=1)
_filled("new_full", position=2)


def _progression(result: Result, start: Any, step: Any) -> Tensor:
    counts = slope.arange(result.shape[0])
    if start == 0 and step == 1:
        return counts
    dtype = slope.float64 if result.dtype.kind == "f" else slope.int64
    return cast(start, dtype) + counts.to(dtype) * cast(step, dtype)


rule("arange")(lambda result, *_: _progression(result, 0, 1))
rule("arange.start")(lambda result, start, *_: _progression(result, start, 1))
rule("arange.start_step")(lambda result, start, _, step, *more: _progression(result, start, step))
rule("prims::iota")(lambda result, _, start, step, *more: _progression(result, start, step))

"""The first rule: an op is batched over the dims of its inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import slope
from slope import DType, Tensor
from slope.errors import ShapeError
from slope.extend import map_axes
from slope_dims._types import Axes, DimList, HasDims, Parts, arranged, attach, parts, union

Func: TypeAlias = Callable[..., Any]

NO_SHAPE = frozenset({int, float, bool, complex, str, type(None), DType})
_NO_DIMS = NO_SHAPE | {Tensor}


def mapped(fn: Callable[[Any], Any], x: Any) -> Any:
    """`x` with `fn` applied to each Dim and DimTensor, wherever the hook looks for them."""
    if type(x) in _NO_DIMS:
        return x
    if isinstance(x, HasDims):
        return fn(x)
    if isinstance(x, list):
        return [mapped(fn, item) for item in x]
    if isinstance(x, (tuple, DimList)):
        return tuple([mapped(fn, item) for item in x])
    if isinstance(x, slice):
        return slice(*mapped(fn, (x.start, x.stop, x.step)))
    return x


def batched(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any], extra: Axes = ()) -> Any:
    """Any op, for each point of the dims of its arguments and of `extra`."""
    operands: list[Parts] = []
    given = (*args, *kwargs.values())
    mapped(lambda x: operands.append(parts(x)), given)
    axes = union([own for _, own in operands] + ([extra] if extra or not operands else []))

    def for_one_point(*tensors: Tensor) -> Any:
        source = iter(tensors)
        plain, n = mapped(lambda _: next(source), given), len(args)
        return func(*plain[:n], **dict(zip(kwargs, plain[n:], strict=True)) if kwargs else kwargs)

    return attach_all(map_axes(for_one_point, axes, operands), axes)


def attach_all(out: Any, axes: Axes) -> Any:
    """An op's result, in which the first axes of each tensor become dims."""
    if isinstance(out, Tensor):
        return attach(out, axes)
    return slope.tree_map(lambda x: attach(x, axes) if isinstance(x, Tensor) else x, out)


def elementwise(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`batched` for an op that broadcasts, which needs only its operands lined up."""
    if kwargs and not NO_SHAPE.issuperset(map(type, kwargs.values())):
        return batched(func, args, kwargs)
    found: dict[int, Parts] = {}
    rank = 0
    for position, x in enumerate(args):
        if isinstance(x, HasDims):
            data, own = found[position] = parts(x)
            rank = max(rank, data.ndim - len(own))
        elif isinstance(x, Tensor):
            rank = max(rank, x.ndim)
        elif type(x) not in NO_SHAPE:
            return batched(func, args, kwargs)
    axes, operands = union([own for _, own in found.values()]), list(args)
    for position, (data, own) in found.items():
        operands[position] = arranged(data, own, axes, rank)
    try:
        out = func(*operands, **kwargs)
    except ShapeError:
        out = None  # `batched` fails too, but speaks of the positional shapes
    return attach(out, axes) if isinstance(out, Tensor) else batched(func, args, kwargs)


def trailing(needed: Callable[..., int | None]) -> Callable[..., Any]:
    """`batched` for an op that takes any leading dims of its first operand as a batch.

    `needed` says, from the other arguments, how many dims the op works on, or None if it is unsure.
    """

    def handler(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        others: list[Any] = []
        mapped(others.append, args[1:])
        count = None if others or kwargs else needed(*args[1:])
        if count is not None and isinstance(args[0], HasDims) and count <= args[0].ndim:
            data, axes = parts(args[0])
            try:
                return attach(func(data, *args[1:]), axes)
            except ShapeError:
                pass  # `batched` fails too, but speaks of the positional shapes
        return batched(func, args, kwargs)

    return handler

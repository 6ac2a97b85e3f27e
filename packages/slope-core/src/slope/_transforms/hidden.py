"""Tensors that hide their first axes: how they pass through pytrees, and how ops map over them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from slope._base import tree
from slope._base.axes import Axis, use_axes
from slope._base.values import Value
from slope._operands.arguments import as_extent
from slope._operands.conversion import is_array, value_of, weak, wrap
from slope._primitives.shape import broadcast, permuted, repeated
from slope._tensor.tensor import Tensor
from slope._traces.batching import Batched, Batching
from slope.errors import TreeError

T = TypeVar("T")
Axes = tuple[Axis, ...]


def _arranged(x: Value, own: Axes, wanted: Axes) -> Value:
    """`x`, whose first axes are `own`, reordered and repeated so that they are `wanted`."""
    if own == wanted:
        return x
    n, rest = len(wanted), x.shape[len(own) :]
    x = permuted(x, [*(own.index(a) for a in wanted if a in own), *range(len(own), x.ndim)])
    if len(own) == n:
        return x
    shape = (*(as_extent("broadcast", axis.size) for axis in wanted), *rest)
    kept = (*(i for i, axis in enumerate(wanted) if axis in own), *range(n, len(shape)))
    return broadcast(x, shape=shape, axes=kept)


def register_axes_node(
    cls: type[T],
    flatten: Callable[[T], tuple[Sequence[Any], Axes]],
    unflatten: Callable[[Axes, list[Any]], T],
    error: type[Exception] = TreeError,
) -> None:
    """Like `register_node`, for a type that holds one tensor, or none, and hides its first axes.

    `flatten(obj)` returns `(children, axes)`. `vmap` and `scan` count dims from after the hidden
    axes. Where two trees must match, the axes may come in any order, and a tensor that lacks one
    is repeated along it. `jit` traces once for all axes of the same sizes. A transform raises
    `error` for axes that it cannot take.
    """

    def split(obj: T) -> tuple[Iterable[Any], Hashable]:
        children, axes = flatten(obj)
        use_axes(axes)
        return children, axes

    def conform(other: Any, axes: Axes, what: str) -> Any:
        own: Axes = ()
        if type(other) is cls:
            (other,), own = flatten(other)
            use_axes(own)
        if not set(own) <= set(axes):
            raise error(
                f"{what} has the dims {own}, but may have only {axes}. Reduce over the others."
            )
        if own == axes or not (isinstance(other, Tensor) or is_array(other) or weak(other)):
            return other
        return wrap(_arranged(value_of(what, other), own, axes))

    tree.declare(cls, tree.Node(split, unflatten, lambda _: [""]))
    tree.HIDING[cls] = tree.Hiding(conform, error)


def map_axes(fn: Callable[..., Any], axes: Axes, operands: Sequence[tuple[Tensor, Axes]]) -> Any:
    """`fn` of the operands for every point of `axes`, as one batched computation.

    Each operand comes with those of `axes` that are its first ones. Each tensor in the result has
    all of `axes` first. Random draws differ from point to point.
    """
    values = [
        x._value if own == axes else _arranged(x._value, own, tuple(filter(own.__contains__, axes)))
        for x, own in operands
    ]

    def over(level: int, values: list[Value]) -> tuple[list[Any], tree.Structure]:
        if level == len(axes):
            out = fn(*map(wrap, values))
            if type(out) is Tensor:
                return [out._value], None
            leaves: list[Any] = []
            structure = tree.flatten(out, leaves)
            return [x._value if isinstance(x, Tensor) else x for x in leaves], structure
        axis = axes[level]
        size = axis.size if type(axis.size) is int else as_extent("map_axes", axis.size)
        with Batching(size, "different") as trace:
            trace.name = f"an op over the dim {axis}"
            pairs = zip(values, operands, strict=True)
            leaves, structure = over(
                level + 1, [Batched(trace, x) if axis in own else x for x, (_, own) in pairs]
            )
        return [_whole(x, trace) for x in leaves], structure

    leaves, structure = over(0, values)
    return tree.build(structure, map(_handle, leaves))


def _handle(x: Any) -> Any:
    return wrap(x) if isinstance(x, Value) else x


def _whole(x: Any, trace: Batching) -> Any:
    if isinstance(x, Batched) and x.trace is trace:
        return x.whole
    return repeated(x, trace.size) if isinstance(x, Value) else x

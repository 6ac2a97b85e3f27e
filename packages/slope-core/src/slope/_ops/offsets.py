"""Slices whose start is traced, and whose length is static."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from slope._base import dtypes, hosts
from slope._base.dispatch import Primitive, peek
from slope._base.sizes import Extent, Size, at_sizes
from slope._base.tree import Wrapper
from slope._base.values import Literal, Tracer, Value
from slope._operands import handles
from slope._operands.conversion import value_of
from slope._primitives import elementwise as p
from slope._primitives.families import check_kind
from slope._primitives.markers import check
from slope._primitives.shape import broadcast, reshaped, size_of
from slope._program.staging import Staged
from slope._traces.batching import Batched
from slope.errors import ShapeError, TracedValueError

_MOST_STEPS = 64  # of arithmetic between a start and its stop
_ARITHMETIC: dict[Primitive, Callable[..., Extent]] = {
    p.add: operator.add,
    p.sub: operator.sub,
    p.mul: operator.mul,
    p.neg: operator.neg,
    p.cast: lambda x: x,
    broadcast: lambda x: x,
}


def is_traced(bound: Any) -> bool:
    """Whether it is a tensor that has no single value."""
    is_tensor = isinstance(bound, handles.Tensor | Wrapper)
    return is_tensor and peek(value_of("indexing", bound)) is None


def as_offset(op: str, bound: Any) -> Value:
    """A start or a stop as a 0-d int64."""
    x = value_of(op, bound)
    check_kind(op, x, "ui")
    if any(size != 1 for size in x.shape):
        raise ShapeError(f"{op}: a slice's bound must be a scalar, but has shape {x.shape}.")
    return p.to_dtype(reshaped(x, ()), dtypes.int64)


def _innermost(x: Value) -> Value:
    while inner := x.whole if isinstance(x, Batched) else isinstance(x, Tracer) and x.underlying():
        x = inner
    return x


def _constant(x: Value) -> Extent | None:
    """An integer's value, if its traced terms cancel. It is a guess, for a check to confirm."""
    if (x := _innermost(x)).trace is None:
        found = hosts.get().to_array(x).reshape(-1)
        return int(found[0]) if found.size and (found == found[0]).all() else None
    unknown: dict[str, Value] = {}

    def named(x: Value) -> Extent:
        if isinstance(x := _innermost(x), Literal):
            return int(x.number)
        unknown[name := f"#{id(x)}"] = x
        return Size.symbol(name)

    total = named(x)
    for _ in range(_MOST_STEPS):
        left = total.symbols & unknown.keys() if isinstance(total, Size) else set()
        if not left:
            return total
        # The latest is undone first, so that the two sides meet where they parted.
        known = [
            ((x.trace.level, x.number), name, x.origin)
            for name in left
            if isinstance(x := unknown[name], Staged)
            and x.origin
            and (x.origin[0] in _ARITHMETIC or x.origin[0] is size_of)
        ]
        if not known:
            break
        _, name, (primitive, args, params) = max(known)
        is_size = primitive is size_of
        total = at_sizes(
            total, {name: params["size"] if is_size else _ARITHMETIC[primitive](*map(named, args))}
        )
    return None


def _refuse(op: str, bad: Value, start: Value, length: Extent, size: Extent) -> None:
    message = f"{op}: {length} elements from the start {{}} do not fit in a size of {size}."
    check.bind([bad, start], {"error": IndexError, "message": message})


def _first(start: Value, size: Extent) -> Value:
    return p.select(start < 0, start + p.size_as(size, dtypes.int64), start)


def _is_outside(first: Value, length: Extent, size: Extent) -> Value:
    return (first < 0) | (first > p.size_as(size - length, dtypes.int64))


def traced_start(op: str, start: Any, length: Extent, size: Extent) -> Value:
    """Where `length` elements begin, counted from 0. Compiled code checks that they fit."""
    given = as_offset(op, start)
    first = _first(given, size)
    _refuse(op, _is_outside(first, length, size), given, length, size)
    return first


def traced_slice(index: slice, size: Extent) -> tuple[Value, Extent]:
    """The first place and the length of a slice that has a traced bound."""
    length = None
    if index.start is not None and index.stop is not None:
        start, stop = as_offset("indexing", index.start), as_offset("indexing", index.stop)
        length = _constant(stop - start)
    if length is None or length < 0 or (index.step or 1) < 0:
        raise TracedValueError(
            "indexing: a slice with a traced bound must go forwards and have a static length, as "
            "x[i : i + 3] has. Write it so, or use x.narrow(dim, start, length)."
        )
    if length > size:
        raise IndexError(f"indexing: {length} elements do not fit in a size of {size}.")
    # Python would cut such a slice short, which no static shape can do.
    first = _first(start, size)
    short = p.ne(_first(stop, size) - first, p.size_as(length, dtypes.int64))
    _refuse("indexing", _is_outside(first, length, size) | short, start, length, size)
    return first, length

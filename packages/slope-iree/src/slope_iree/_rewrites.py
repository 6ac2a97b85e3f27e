"""Brings primitives into the few forms that the emitter writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import slope
from slope import primitives as p
from slope.backend import (
    Literal,
    Params,
    Primitive,
    Value,
    Values,
    halves_in_float32,
    numel,
    sums_in_stages,
    without_empty_arrays,
)
from slope_iree._launches import may_lack_rows
from slope_loops.policy import Policy
from slope_loops.rewrites import for_nests

_MOST_PARTS = 8  # of a concatenation, each of which is an array and a nest in its kernel
_NARROWING = slope.float32, slope.bfloat16


def _signed_extreme(primitive: Primitive, args: Values, params: Params) -> Any:
    """StableHLO's `maximum` on signless integers is signed, so flip unsigned ones' top bit."""
    (x,), dtype = args, args[0].dtype
    if dtype.kind != "u":
        return None
    top, signed = 1 << (dtype.bits - 1), getattr(slope, f"int{dtype.bits}")
    return p.bitcast(primitive(p.bitcast(x ^ top, dtype=signed), **params), dtype=dtype) ^ top


def _scatter_of_rows(primitive: Primitive, args: Values, params: Params) -> Any:
    """A scatter into a vector or the rows of a matrix, at a vector of indices. No data moves."""
    (x, updates, *indices), axes = args, params["axes"]
    if x.ndim <= 2 and (axes, indices[0].ndim) == ((0,), 1):
        return None
    leading, n = x.shape[: axes[-1] + 1], indices[0].ndim
    between = [axis for axis in range(len(leading)) if axis not in axes]
    shape = updates.shape[: n + len(between)]
    row: Value = Literal(0, slope.int64)
    for axis, size in enumerate(leading):
        length = p.size_as(size, slope.int64)
        if axis in axes:
            at = p.minimum(p.maximum(indices[axes.index(axis)], 0), length - 1)
            at = p.restore(at, shape, range(n, len(shape)))
        else:
            at = p.positions(shape, n + between.index(axis))
        row = row * length + at if axis else at
    width, count = numel(x.shape[len(leading) :]), numel(shape)
    rest = () if width == 1 else (width,)  # a new axis of size 1 would be a broadcast, and a copy
    operands = p.reshaped(x, (numel(leading), *rest)), p.reshaped(updates, (count, *rest))
    return p.reshaped(
        p.scatter(*operands, p.reshaped(row, (count,)), axes=(0,), mode=params["mode"]), x.shape
    )


def _merged(x: Value, roles: list[tuple[int, ...]]) -> tuple[Value, list[int]]:
    """`x` with one axis for each group of axes, and where each of those axes is."""
    order = sorted(range(len(roles)), key=lambda role: roles[role][:1])
    if [axis for role in order for axis in roles[role]] != list(range(x.ndim)):
        order = list(range(len(roles)))
    moved = p.permuted(x, [axis for role in order for axis in roles[role]])
    shape = [numel(x.shape[axis] for axis in roles[role]) for role in order]
    return p.reshaped(moved, shape), [order.index(role) for role in range(len(roles))]


def _to_bfloat16(primitive: Primitive, args: Values, params: Params) -> Any:
    """Round by integer arithmetic. IREE merges the cast with its neighbours, and so skips it."""
    if primitive is not p.cast or (args[0].dtype, params["dtype"]) != _NARROWING:
        return None
    bits = p.bitcast(args[0], dtype=slope.uint32)
    rounded = p.select(p.ne(args[0], args[0]), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
    return p.bitcast(p.cast(rounded >> 16, dtype=slope.uint16), dtype=slope.bfloat16)


def _wide_products(primitive: Primitive, args: Values, params: Params) -> Any:
    """Products of narrow integers compile very slowly, and wide ones wrap to the same result."""
    if primitive is not p.dot_general or args[0].dtype.bits >= 32:
        return None
    wide = (p.cast(x, dtype=slope.int32) for x in args)
    return p.cast(primitive(*wide, **params), dtype=args[0].dtype)


def _matrix_product(primitive: Primitive, args: Values, params: Params) -> Any:
    """A product of matrices, or of batches of them, whose axes may be in any order."""
    contract, batch = params["contract"], params["batch"]
    roles = []
    for side, x in enumerate(args):
        free = tuple(i for i in range(x.ndim) if i not in contract[side] + batch[side])
        roles.append([batch[side], free, contract[side]][0 if batch[0] else 1 :])
        if 1 in (numel(x.shape[i] for i in axes) for axes in (free, contract[side])):
            # With a vector, nothing is read twice, so packing would only add a pass over memory.
            assert primitive.decompose is not None
            return primitive.decompose(*args, **params)
    if all(len(axes) == 1 for side in roles for axes in side):
        return None
    (a, left), (b, right) = map(_merged, args, roles)
    pairs = ((left[0],), (right[0],)) if batch[0] else ((), ())
    out = primitive(a, b, contract=((left[-1],), (right[-1],)), batch=pairs)
    return p.reshaped(out, primitive.infer(*args, **params)[0])


def _exact_windows(primitive: Primitive, args: Values, params: Params) -> Any:
    """IREE infers an operand's size from how it is read, so the windows must reach its end."""
    (x,), axis, size = args, params["axis"], params["size"]
    shape = primitive.infer(x, **params)[0]
    count, step, dilation = shape[axis + 1], params["step"], params["dilation"]
    if size == 1:
        return p.reshaped(p.narrow(x, axis, 0, count, step), shape)
    if count == 1:
        taps = p.reshaped(
            p.narrow(x, axis, 0, size, dilation), (*shape[1 : axis + 1], size, *shape[axis + 1 :])
        )
        return p.permuted(taps, [axis, *range(axis), *range(axis + 1, taps.ndim)])
    span = (count - 1) * step + (size - 1) * dilation + 1
    return None if span == x.shape[axis] else primitive(p.narrow(x, axis, 0, span), **params)


_PORTABLE: dict[Primitive, Callable[[Primitive, Values, Params], Any]] = {
    p.unfold: _exact_windows,
    p.reduce_max: _signed_extreme,
    p.reduce_min: _signed_extreme,
    p.reduce_sum: sums_in_stages,
    p.scatter: _scatter_of_rows,
    p.dot_general: _matrix_product,
}


def is_for_kernels(primitive: Primitive, args: Values, params: Params) -> bool:
    """Whether on a CPU it goes to Slope's own kernels."""
    return not (primitive.multiple or may_lack_rows(primitive, args, params))


def rewrite(primitive: Primitive, args: Values, params: Params, policy: Policy | None) -> Any:
    """The replacement for one application, or None. A GPU has no `policy`."""
    for rule in without_empty_arrays, halves_in_float32, _to_bfloat16, _wide_products:
        if (result := rule(primitive, args, params)) is not None:
            return result
    if policy and (primitive is p.cond or is_for_kernels(primitive, args, params)):
        if primitive is p.concatenate and len(args) > _MOST_PARTS:
            some = (args[i : i + _MOST_PARTS] for i in range(0, len(args), _MOST_PARTS))
            return primitive(*(primitive(*parts, **params) for parts in some), **params)
        return for_nests(primitive, args, params, policy)
    return _PORTABLE[primitive](primitive, args, params) if primitive in _PORTABLE else None

"""Sums of products, and the general matrix product."""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Flags, Params, Values
from slope._base.dtypes import DType
from slope._base.sizes import Shape
from slope._base.traits import Traits
from slope._base.values import TensorSpec, Value
from slope._primitives.elementwise import to_dtype
from slope._primitives.families import (
    Axes,
    Bilinear,
    check_kind,
    check_same_dtype,
    in_table,
    inverse,
    others,
    shifted,
)
from slope._primitives.shape import move_axis, permuted, transpose
from slope._program.staging import made_by
from slope.errors import DTypeError, ShapeError

Pairs = tuple[Axes, Axes]


class Product(Bilinear):
    """Sums of products of the elements of two operands that have one dtype.

    With the parameter `accumulator`, a wider dtype of their kind, it gives what it would if both
    were first cast to that. A backend may then use an instruction that widens as it multiplies.
    """

    traits = Traits(widens=True)

    def result_shape(self, *args: Any, **params: Any) -> Shape:
        """From `(a, b, **params)`, with no `accumulator`."""
        raise NotImplementedError

    def adjoint(self, side: int, ct: Value, other: Value, x: TensorSpec, params: Params) -> Value:
        """`transpose`, with no `accumulator`."""
        raise NotImplementedError

    def infer(self, a: Value, b: Value, **params: Any) -> Any:
        check_kind(self, a, "uifc")
        check_same_dtype(self, a, b)
        dtype = params.pop("accumulator", a.dtype)
        if dtype is not a.dtype and not _is_wider(dtype, a.dtype):
            raise DTypeError(
                f"{self}: cannot accumulate {a.dtype} in {dtype!r}. Choose a wider dtype of the "
                "same kind, or leave out `accumulator`."
            )
        return self.result_shape(a, b, **params), dtype

    def widened(self, args: Values, params: Params) -> Value:
        """The result by way of casts, for parameters that have an `accumulator`."""
        return self(*(to_dtype(x, params["accumulator"]) for x in args), **_plain(params))

    def run(self, args: Values, params: Params) -> Any:
        if "accumulator" not in params:
            return super().run(args, params)
        self.infer(*args, **params)
        return self.widened(args, params)

    def simplify(self, args: Values, params: Params) -> Any:
        redundant = params.get("accumulator") is args[0].dtype
        return self.bind(args, _plain(params)) if redundant else None

    def transpose(self, side: int, ct: Value, other: Value, x: TensorSpec, params: Params) -> Value:
        wide = self.adjoint(side, ct, to_dtype(other, ct.dtype), x, _plain(params))
        return to_dtype(wide, x.dtype)


def _is_wider(wide: object, narrow: DType) -> bool:
    kinds = "ui" if narrow.kind == "u" else narrow.kind
    return isinstance(wide, DType) and wide.kind in kinds and wide.bits > narrow.bits


def _plain(params: Params) -> Params:
    return {name: value for name, value in params.items() if name != "accumulator"}


class DotGeneral(Product):
    """Multiplies `a` and `b` and sums over the `contract` axes, for each of the `batch` axes.

    Each parameter pairs axes of `a` with axes of `b`. The result has the batch axes, then the
    remaining ones of `a`, then those of `b`. Halves accumulate in float32.
    """

    def result_shape(self, a: Value, b: Value, *, contract: Pairs, batch: Pairs) -> Shape:
        left, right = batch[0] + contract[0], batch[1] + contract[1]
        free_a, free_b = others(left, len(a.shape)), others(right, len(b.shape))
        if (
            len(left) + len(free_a) != len(a.shape)
            or len(right) + len(free_b) != len(b.shape)
            or len(batch[0]) != len(batch[1])
            or [a.shape[i] for i in left] != [b.shape[i] for i in right]
        ):
            raise ShapeError(
                f"dot_general: the axes {left} of shape {a.shape} do not pair with the axes "
                f"{right} of shape {b.shape}."
            )
        return (*[a.shape[i] for i in batch[0] + free_a], *[b.shape[i] for i in free_b])

    def adjoint(self, side: int, ct: Value, other: Value, x: TensorSpec, params: Params) -> Value:
        contract, batch = params["contract"], params["batch"]
        free = others(batch[side] + contract[side], len(x.shape))
        other_free = others(batch[1 - side] + contract[1 - side], other.ndim)
        first = len(batch[0]) + (0 if side else len(free))
        summed = (tuple(range(first, first + len(other_free))), other_free)
        paired = (tuple(range(len(batch[0]))), batch[1 - side])
        restored = tuple(i for _, i in sorted(zip(contract[1 - side], contract[side], strict=True)))
        # Of the two orders of the operands, take one that needs no transpose afterwards.
        if batch[side] + restored + free == tuple(range(len(x.shape))):
            return self(other, ct, contract=summed[::-1], batch=paired[::-1])
        grad = self(ct, other, contract=summed, batch=paired)
        return permuted(grad, inverse(batch[side] + free + restored))

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        contract, batch = (
            tuple(shifted(axes) if has else axes for axes, has in zip(pairs, batched, strict=True))
            for pairs in (params["contract"], params["batch"])
        )
        if all(batched):
            batch = (0, *batch[0]), (0, *batch[1])
            return self.bind(args, {**params, "contract": contract, "batch": batch})
        position = len(batch[0]) if batched[0] else args[0].ndim - len(contract[0])
        return move_axis(
            self.bind(args, {**params, "contract": contract, "batch": batch}), position, 0
        )

    def simplify(self, args: Values, params: Params) -> Any:
        # A transposed operand only renames axes, provided that its free axes keep their order.
        for side in (0, 1):
            if inner := made_by(args[side], transpose):
                order = inner[1]["order"]
                used = params["batch"][side] + params["contract"][side]
                free = [order[axis] for axis in others(used, len(order))]
                if free == sorted(free):
                    operands, renamed = list(args), dict(params)
                    operands[side] = inner[0][0]
                    for name in ("contract", "batch"):
                        pairs = params[name]
                        mine = tuple(order[axis] for axis in pairs[side])
                        renamed[name] = (pairs[0], mine) if side else (mine, pairs[1])
                    return self.bind(operands, renamed)
        return super().simplify(args, params)


dot_general = DotGeneral("dot_general", in_table)

"""The general matrix product."""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Flags, Params, Values
from slope._base.values import TensorSpec, Value
from slope._primitives.families import (
    Axes,
    Bilinear,
    check_kind,
    check_same_dtype,
    inverse,
    others,
    recipe,
    shifted,
)
from slope._primitives.shape import move_axis, permuted, transpose
from slope._program.staging import made_by
from slope.errors import ShapeError

Pairs = tuple[Axes, Axes]


class DotGeneral(Bilinear):
    """Multiplies `a` and `b` and sums over the `contract` axes, for each of the `batch` axes.

    Each parameter pairs axes of `a` with axes of `b`. The result has the batch axes, then the
    remaining ones of `a`, then those of `b`. Halves accumulate in float32.
    """

    def infer(self, a: Value, b: Value, *, contract: Pairs, batch: Pairs) -> Any:
        check_kind(self, a, "uifc")
        check_same_dtype(self, a, b)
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
        return (*[a.shape[i] for i in batch[0] + free_a], *[b.shape[i] for i in free_b]), a.dtype

    def transpose(self, side: int, ct: Value, other: Value, x: TensorSpec, params: Params) -> Value:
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
            return self(*args, contract=contract, batch=((0, *batch[0]), (0, *batch[1])))
        position = len(batch[0]) if batched[0] else args[0].ndim - len(contract[0])
        return move_axis(self(*args, contract=contract, batch=batch), position, 0)

    def simplify(self, args: Values, params: Params) -> Any:
        # A transposed operand only renames axes, provided that its free axes keep their order.
        for side in (0, 1):
            if inner := made_by(args[side], transpose):
                order = inner[1]["order"]
                used = params["batch"][side] + params["contract"][side]
                free = [order[axis] for axis in others(used, len(order))]
                if free == sorted(free):
                    operands, renamed = list(args), {}
                    operands[side] = inner[0][0]
                    for name, pairs in params.items():
                        mine = tuple(order[axis] for axis in pairs[side])
                        renamed[name] = (pairs[0], mine) if side else (mine, pairs[1])
                    return self.bind(operands, renamed)
        return None


dot_general = DotGeneral("dot_general", recipe("products", "dot_general"))

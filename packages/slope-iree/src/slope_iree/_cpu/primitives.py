"""The primitives that exist only between the CPU's rewrites and its kernels."""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import Equation, Primitive, Value, Var


class _Partials(Primitive):
    """`parts` results of the reduction `op`, each of a share of the terms, along a new axis."""

    def infer(self, x: Value, *, op: Primitive, axes: tuple[int, ...], parts: int) -> Any:
        return (parts, *op.infer(x, axes=axes)[0]), x.dtype


class _Tiles(Primitive):
    """`parts` batches of matrix products, each over a share of the depth.

    `right` is in panels, as (batch, panel, depth, width). If the width does not divide `columns`,
    the last panel overlaps the one before. `left` is in panels too, or is (batch, rows, depth).
    """

    def infer(self, left: Value, right: Value, *, rows: int, columns: int, parts: int) -> Any:
        return (parts, left.shape[0], rows, columns), left.dtype


partials = _Partials("iree_partials")
tiles = _Tiles("iree_tiles")
# One launch of the parameter `kernel`. Only `fusion` makes these, after the last type check.
dispatch = Primitive("iree_dispatch")
dispatch.multiple = True


def standard(equation: Equation) -> Equation:
    """An equation of core's that does the same arithmetic, for counting it."""
    primitive, inputs, params, outputs, source = equation
    if primitive is partials:
        return equation._replace(primitive=params["op"], params={"axes": params["axes"]})
    if primitive is not tiles:
        return equation
    (_, batch, rows, columns), dtype = outputs[0].shape, outputs[0].dtype
    left, right = (Var((batch, n, inputs[1].shape[2]), dtype) for n in (rows, columns))
    params = {"contract": ((2,), (2,)), "batch": ((0,), (0,))}
    result = Var((rows, columns) if batch == 1 else (batch, rows, columns), dtype)
    return Equation(p.dot_general, (left, right), params, (result,), source)

"""Running sums and products."""

from __future__ import annotations

from slope._base.dispatch import Primitive, Values
from slope._base.dtypes import float64
from slope._base.values import Value
from slope._control.loops import scan_over
from slope._decompositions.floats import widened
from slope._primitives.elementwise import to_dtype
from slope._primitives.shape import full, move_axis, narrow, place


@widened
def running(x: Value, *, axis: int, op: Primitive) -> Value:
    """The totals so far along an axis, of terms that `op` combines."""
    assert op.traits.identity is not None
    identity = op.traits.identity(x.dtype)
    length = x.shape[axis]
    if isinstance(length, int):
        # Each round doubles the span that an element covers, so rounding errors grow slowly.
        for level in range(max(length - 1, 0).bit_length()):
            earlier = narrow(x, axis, 0, length - 2**level)
            x = op(x, place(earlier, axis, 2**level, length, fill=identity))
        return x

    def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        result = [op(carry[0], rows[0])]
        return result, result

    # Terms are taken one after another here, so a float total needs more precision than they have.
    rows = to_dtype(move_axis(x, axis, 0), float64 if x.dtype.kind == "f" else x.dtype)
    (stacked,) = scan_over(step, [full(rows.shape[1:], identity, rows.dtype)], [rows], length)[1]
    return to_dtype(move_axis(stacked, 0, axis), x.dtype)

"""The C library's sine, cosine and tangent, for a few numbers in a loop.

Core's forms never branch, so they reduce every angle as if it were huge. That suits long vectors,
but a step that waits for one sine takes over twice as long.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Atom, Elementwise, Params, Primitive, Values, is_static, numel, rewrite

_MOST_ELEMENTS = 4
_REPLACEMENTS: dict[Primitive, Elementwise] = {
    op: Elementwise(f"slope.c_{op}", "f") for op in (p.sin, p.cos, p.tan)
}
for _replacement in _REPLACEMENTS.values():
    _replacement.traits = p.log.traits  # which costs about as much
C_NAMES: dict[Primitive, str] = {new: op.name for op, new in _REPLACEMENTS.items()}


def _suits(primitive: Primitive, args: Values | Sequence[Atom]) -> bool:
    if primitive not in _REPLACEMENTS or "halide" in primitive.lowerings:
        return False
    shape, dtype = args[0].spec
    is_few = is_static(shape) and numel(shape) <= _MOST_ELEMENTS
    return is_few and dtype in (slope.float32, slope.float64)


def _replaced(primitive: Primitive, args: Values, params: Params) -> Any:
    return _REPLACEMENTS[primitive](*args) if _suits(primitive, args) else None


def with_c_angles(loop: Primitive, args: Values, params: Params) -> Any:
    """A loop whose body uses them, or None if it has no need."""
    if not any(_suits(eq.primitive, eq.inputs) for eq in params["body"].walk()):
        return None
    return loop.bind(args, {**params, "body": rewrite(params["body"], _replaced)})

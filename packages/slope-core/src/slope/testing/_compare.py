"""Comparison of results."""

from __future__ import annotations

from typing import Any

import slope
from slope._base import dtypes, tree


def epsilon(dtype: slope.DType) -> float:
    """The gap between 1 and the next float."""
    return 2.0 ** -dtypes.fraction_bits(dtypes.real_part(dtype))


def mismatch(
    actual: slope.Tensor, expected: slope.Tensor, rtol: float, atol: float, zeros: bool = False
) -> tuple[str, int | None] | None:
    """What differs and the flat position of the first difference, or None if nothing does.

    With `zeros`, 0.0 and -0.0 differ.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"got {actual._value.spec}, expected {expected._value.spec}", None
    a, b = actual.flatten(), expected.flatten()
    if a.dtype.kind in "fc":
        a, b = (x.to(dtypes.promote_types(x.dtype, slope.float64)) for x in (a, b))
        wrong = ~slope.isclose(a, b, rtol, atol, equal_nan=True)
        if zeros:
            wrong |= (a == 0) & (b == 0) & (a.signbit() != b.signbit())
    else:
        wrong = a != b
    if not wrong.any():
        return None
    at = int(wrong.argmax())
    where = f"{int(wrong.sum())} of {a.numel()} elements differ; at flat position {at}"
    return f"{where}, got {a[at].item()!r}, expected {b[at].item()!r}", at


def assert_close(
    actual: Any, expected: Any, rtol: float | None = None, atol: float | None = None
) -> None:
    """Raise AssertionError unless two pytrees have the same shapes, dtypes and, nearly, values.

    NaN equals NaN. Both tolerances default to the dtype's precision to the power 3/4.
    """
    leaves: list[Any] = []
    structure = tree.flatten(expected, leaves)
    found = tree.leaves_like(structure, actual, "assert_close: the actual value")
    for path, a, b in zip(tree.paths(structure, "result"), found, leaves, strict=True):
        a, b = slope.tensor(a), slope.tensor(b)
        usual = epsilon(b.dtype) ** 0.75 if b.dtype.kind in "fc" else 0
        problem = mismatch(a, b, usual if rtol is None else rtol, usual if atol is None else atol)
        if problem:
            raise AssertionError(f"{path}: {problem[0]}")

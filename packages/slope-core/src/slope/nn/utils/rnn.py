"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable

from slope._operands.arguments import one_of
from slope._ops.shape import require_list, stack
from slope._tensor.tensor import Tensor

__all__ = ["pad_sequence"]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pad dim 0 of each to the longest, and stack them along dim 1, or with `batch_first`, 0."""
    one_of("pad_sequence", "padding_side", padding_side, ("left", "right"))
    rows = require_list("pad_sequence", list(sequences))
    longest = max(row.shape[0] for row in rows)

    def padded(row: Tensor) -> Tensor:
        missing = longest - row.shape[0]
        widths = (missing, 0) if padding_side == "left" else (0, missing)
        return row.pad((0, 0) * (row.ndim - 1) + widths, value=padding_value)

    return stack(list(map(padded, rows)), 0 if batch_first else 1)

"""Which of a processor's dot-product instructions a product of narrow numbers uses."""

from __future__ import annotations

from typing import NamedTuple

import slope
from slope_halide._machine import Machine
from slope_loops.nests import Nest


class Dot(NamedTuple):
    """One instruction adds `group` products to each lane. Its factors have the dtypes named here.

    If they differ, the columns are moved by 128 to fit theirs, and the sums are corrected.
    """

    group: int
    rows: str
    columns: str
    features: str  # as `Machine` has them


def dots_of(machine: Machine) -> dict[slope.DType, Dot]:
    """The best for each dtype of operands that has one. Any other is widened as it is packed."""
    found: dict[slope.DType, tuple[int, str, str]] = {}
    if "bfloat16" in machine.dots:
        found[slope.bfloat16] = 2, "bfloat16", "bfloat16"
    if "int16" in machine.dots:
        found |= dict.fromkeys((slope.int8, slope.uint8, slope.int16), (2, "int16", "int16"))
    if "alike" in machine.dots:
        found |= {slope.int8: (4, "int8", "int8"), slope.uint8: (4, "uint8", "uint8")}
    if "mixed" in machine.dots:
        found |= {slope.int8: (4, "int8", "uint8"), slope.uint8: (4, "uint8", "int8")}
    return {dtype: Dot(*form, machine.features) for dtype, form in found.items()}


def dot_for(nest: Nest, machine: Machine) -> Dot | None:
    """That of a nest's product, if its operands are narrower than its sums."""
    assert nest.product is not None
    dtype = nest.product.args[0].dtype
    return None if dtype is nest.product.dtype else dots_of(machine)[dtype]

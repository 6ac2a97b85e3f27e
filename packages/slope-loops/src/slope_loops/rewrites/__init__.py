"""Rewrites of primitives into the few forms that nests are good at.

Each takes one application and a policy, and returns the result, or None where it does not apply.
"""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import (
    Params,
    Primitive,
    Values,
    halves_in_float32,
    keep_channels_last,
    without_empty_arrays,
)
from slope_loops.policy import Policy
from slope_loops.rewrites.branches import as_selects
from slope_loops.rewrites.convolutions import convolutions
from slope_loops.rewrites.narrowing import narrow_products
from slope_loops.rewrites.packing import lasting_weights, packed
from slope_loops.rewrites.products import rows_first, split_depth, thin_products, widened_rows
from slope_loops.rewrites.reductions import in_stages, wide_running_sums
from slope_loops.rewrites.slices import as_view

BARRIERS = frozenset({p.barrier, packed})
_RULES = (
    *(as_view, convolutions, thin_products, narrow_products, lasting_weights, split_depth),
    *(rows_first, widened_rows, in_stages, wide_running_sums, as_selects),
)


def for_nests(primitive: Primitive, args: Values, params: Params, policy: Policy) -> Any:
    """The first rewrite that applies, of all that suit a CPU."""
    for general in without_empty_arrays, halves_in_float32, keep_channels_last:
        if (result := general(primitive, args, params)) is not None:
            return result
    results = (rule(primitive, args, params, policy) for rule in _RULES)
    return next((result for result in results if result is not None), None)

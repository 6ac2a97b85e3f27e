"""Sums of gradients over several batches."""

from __future__ import annotations

from typing import Any

from slope._base import tree
from slope._operands.conversion import wrap
from slope._tensor.tensor import Tensor
from slope.optim._optimizer import parameters


def accumulate(total: Any, grads: Any, weight: Any = 1) -> Any:
    """`total + weight * grads`, where `total` may be None to begin with.

    The gradients of frozen parameters are passed over, so they take neither memory nor time.
    """
    structure, leaves, chosen = parameters(grads)
    before = (
        leaves if total is None else tree.leaves_like(structure, total, "accumulate: the total")
    )
    sums = [wrap(x._value) if type(x) is Tensor else x for x in before]
    for i in chosen:
        term = leaves[i] * weight
        sums[i] = term if total is None else before[i] + term
    return tree.build(structure, iter(sums))

"""All that a higher layer hands to a lower one. Imports point only downwards.

A tensor's methods are ops, and yet ops make tensors. Decompositions are written in primitives and
loops, and yet belong to primitives.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from slope._base.dispatch import Primitive
from slope._base.values import PRIMITIVES, Value
from slope._compiler.complex_functions import FUNCTIONS
from slope._operands import handles, override
from slope._primitives.families import in_table
from slope._tensor import methods
from slope._tensor.tensor import PythonFloat, Tensor


def connect() -> None:
    """`import slope` calls this once, when every op and primitive has been defined."""
    handles.Tensor, handles.PythonFloat = Tensor, PythonFloat
    override.KNOWN.update((Tensor, PythonFloat))
    methods.PLAIN.add(Tensor)
    for primitive in PRIMITIVES.values():
        if primitive.decompose is in_table:
            primitive.decompose = partial(_decompose, primitive)


def _decompose(primitive: Primitive, /, *args: Value, **params: Any) -> Any:
    from slope._decompositions.table import TABLE  # slow to import, so not at the top

    if primitive in FUNCTIONS and args[0].dtype.is_complex:
        return FUNCTIONS[primitive](*args)
    return TABLE[primitive](*args, **params)

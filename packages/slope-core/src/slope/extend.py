"""What it takes to add a primitive, or a type that takes part in Slope's ops."""

from typing import Any

from slope._base.dispatch import Primitive
from slope._base.values import Literal, Value
from slope._ops.indexing import assigned, indexed
from slope._primitives.elementwise import Elementwise
from slope._primitives.families import Bilinear, Linear
from slope._tensor.methods import TensorMethods
from slope._tensor.operands import TensorLike, value_of, wrap
from slope._tensor.override import overridable
from slope._tensor.tensor import Tensor

__all__ = [
    "Bilinear",
    "Elementwise",
    "Linear",
    "Literal",
    "Primitive",
    "TensorMethods",
    "Value",
    "apply",
    "assigned",
    "indexed",
    "overridable",
    "to_tensor",
    "to_value",
]


def to_value(tensor: TensorLike) -> Value:
    """The value behind a tensor, for passing to primitives."""
    return value_of("to_value", tensor)


def to_tensor(value: Value) -> Tensor:
    """A tensor with this value."""
    return wrap(value)


@overridable
def apply(primitive: Primitive, *tensors: TensorLike, **params: Any) -> Any:
    """Apply a primitive to tensors as they are, with no promotion or broadcasting."""
    out = primitive.bind([value_of(primitive.name, x) for x in tensors], params)
    return list(map(wrap, out)) if primitive.multiple else wrap(out)

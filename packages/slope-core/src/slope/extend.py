"""What it takes to add a primitive, or a type that takes part in Slope's ops."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from slope._backends.teams import Team, lend_team
from slope._base.axes import Axis, use_axes
from slope._base.dispatch import Primitive, state
from slope._base.traits import Routine, Traits
from slope._base.values import Literal, Value
from slope._files.lending import borrow, surrender
from slope._operands.conversion import TensorLike, value_of, wrap
from slope._operands.override import overridable
from slope._ops.indexing import assigned, indexed
from slope._primitives import markers
from slope._primitives.elementwise import Elementwise
from slope._primitives.families import Bilinear, Linear
from slope._primitives.transfer import unplaced
from slope._tensor.methods import TensorMethods
from slope._tensor.tensor import PythonFloat, Tensor
from slope._traces import stream
from slope._transforms.hidden import map_axes, register_axes_node
from slope.nn._attention import causal_blocks

__all__ = [
    "Axis",
    "Bilinear",
    "Elementwise",
    "Linear",
    "Literal",
    "Primitive",
    "PythonFloat",
    "Routine",
    "Team",
    "TensorMethods",
    "Traits",
    "Value",
    "alias",
    "anywhere",
    "apply",
    "assigned",
    "borrow",
    "causal_blocks",
    "current_trace",
    "indexed",
    "lend_team",
    "map_axes",
    "overridable",
    "register_axes_node",
    "seeded",
    "surrender",
    "to_tensor",
    "to_value",
    "use_axes",
]


def to_value(tensor: TensorLike) -> Value:
    """The value behind a tensor, for passing to primitives."""
    return value_of("to_value", tensor)


def to_tensor(value: Value) -> Tensor:
    """A tensor with this value."""
    return wrap(value)


def alias(tensor: Tensor) -> Tensor:
    """A handle on the same elements that outlives an assignment into `tensor`, or its donation."""
    return wrap(markers.alias(tensor._value))


def anywhere(constant: TensorLike) -> Tensor:
    """A constant as a tensor that may be used with tensors on any device."""
    return wrap(unplaced(value_of("anywhere", constant)))


def current_trace() -> object:
    """A token for the innermost running transform, or None. Compare tokens with `is`.

    An object that computes a tensor late may keep it only if this is the token that it was made
    under. Otherwise the tensor may be traced, and would outlive its transform.
    """
    return state.traces[-1] if state.traces else None


def seeded(seed: Tensor | None) -> AbstractContextManager[None]:
    """In a `with` block under `jit`, draws follow from a uint64 tensor, which may be traced.

    The global stream is neither read nor moved. None changes nothing.
    """
    return nullcontext() if seed is None else stream.seeded(seed._value)


@overridable
def apply(primitive: Primitive, *tensors: TensorLike, **params: Any) -> Any:
    """Apply a primitive to tensors as they are, with no promotion or broadcasting."""
    out = primitive.bind([value_of(primitive.name, x) for x in tensors], params)
    return list(map(wrap, out)) if primitive.multiple else wrap(out)

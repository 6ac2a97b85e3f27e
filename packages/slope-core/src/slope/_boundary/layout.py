"""Where pytrees of tensors become lists of values, and the reverse."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from slope._base import placement, tree
from slope._base.dispatch import Tangents
from slope._base.values import TensorSpec, Value
from slope._operands.conversion import is_array, value_of, weak, wrap
from slope._operands.handles import ARGUMENT
from slope._operands.origins import Mark
from slope._primitives.markers import alias
from slope._primitives.shape import or_zeros
from slope._tensor.tensor import PythonFloat, Tensor
from slope.errors import DTypeError, ShapeError, TransformError

F = TypeVar("F", bound=Callable[..., Any])

tree.NODES[TensorSpec] = None  # a leaf, although it is a named tuple

# What a leaf is rebuilt as. Any other entry of a layout is a 1-tuple that holds the leaf itself.
TENSOR, FLOAT = "tensor", "float"


def argument(value: Value) -> Tensor:
    """A handle for a transformed function's argument, which may not be assigned into."""
    tensor = wrap(value)
    tensor._born = ARGUMENT
    return tensor


class Layout(NamedTuple):
    """A pytree without its values."""

    structure: tree.Structure
    slots: tuple[Any, ...]

    def build(self, values: Iterable[Value], handle: Callable[[Value], Tensor] = wrap) -> Any:
        """The pytree with these values."""
        source = iter(values)
        if self.structure is None and self.slots[0] is TENSOR:  # the commonest result of a call
            return handle(next(source))
        leaves = [
            handle(next(source))
            if slot is TENSOR
            else PythonFloat(next(source))
            if slot is FLOAT
            else slot[0]
            for slot in self.slots
        ]
        return tree.build(self.structure, iter(leaves))

    def results(self, values: Iterable[Value]) -> Any:
        """`build`, such that donating one leaf spares any other tensor that has the same value."""
        return self.build(map(alias, values))

    def paths(self, root: str) -> list[str]:
        """A name for each value, for messages."""
        pairs = zip(tree.paths(self.structure, root), self.slots, strict=True)
        return [path for path, slot in pairs if isinstance(slot, str)]

    def first_dims(self) -> list[int]:
        """For each value, the axis that is its dim 0: the first one that is not hidden."""
        pairs = zip(tree.first_dims(self.structure), self.slots, strict=True)
        return [first for first, slot in pairs if isinstance(slot, str)]

    def leaves_of(self, other: Any, what: str) -> list[Any]:
        """The leaves of a pytree of the same structure that stand where this has values."""
        pairs = zip(tree.leaves_like(self.structure, other, what), self.slots, strict=True)
        return [leaf for leaf, slot in pairs if isinstance(slot, str)]


def is_float(leaf: Any) -> bool:
    """Whether it is a float of Python's or a scalar one of NumPy's, which ops treat alike."""
    return isinstance(leaf, float) or bool((scalar := weak(leaf)) and type(scalar[0]) is float)


def split(pytree: Any) -> tuple[list[Value], Layout]:
    """The values of the tensors and arrays in a pytree. Other leaves stay in the layout."""
    leaves: list[Any] = []
    slots: list[Any] = []
    structure, values = tree.flatten(pytree, leaves), []
    for leaf in leaves:
        if isinstance(leaf, Tensor):
            values.append(leaf._exact or leaf._value)
            slots.append(TENSOR if leaf._exact is None else FLOAT)
        elif is_float(leaf):
            slots.append((float(leaf),))
        elif is_array(leaf) and not weak(leaf):
            values.append(value_of("a transform", leaf))
            slots.append(TENSOR)
        else:
            slots.append((leaf,))
    return values, Layout(structure, tuple(slots))


def numeric_leaves(what: str, pytree: Any) -> tuple[list[Any], Layout]:
    """The leaves of a pytree that may hold only tensors, arrays and numbers."""
    leaves: list[Any] = []
    structure = tree.flatten(pytree, leaves)
    for position, leaf in enumerate(leaves):
        if not (isinstance(leaf, Tensor) or is_array(leaf) or weak(leaf)):
            raise TransformError(
                f"{tree.paths(structure, what)[position]} is a {type(leaf).__name__}, but must be "
                "a tensor or a number. If it is a container of tensors, declare it with "
                "slope.register_node."
            )
    return leaves, Layout(structure, (TENSOR,) * len(leaves))


def tensors(what: str, pytree: Any) -> tuple[list[Value], Layout]:
    """Like `split`, but numbers become tensors too and anything else raises."""
    leaves, layout = numeric_leaves(what, pytree)
    return [value_of(what, leaf) for leaf in leaves], layout


def matching(what: str, given: Any, layout: Layout, like: Iterable[Any]) -> list[Value | None]:
    """The tangents or cotangents in `given`, checked against the values that they belong to.

    The entry is None for a value that is not a float tensor, and for a leaf that is None.
    """
    found: list[Value | None] = []
    slots = [slot for slot in layout.slots if isinstance(slot, str)]
    for position, (leaf, x) in enumerate(zip(layout.leaves_of(given, what), like, strict=True)):
        if leaf is None or x.dtype.kind not in "fc" or slots[position] is FLOAT:
            found.append(None)
            continue
        value = value_of(what, leaf, x.dtype if weak(leaf) else None)
        if value.spec != x.spec:
            error = ShapeError if value.shape != x.shape else DTypeError
            raise error(
                f"{layout.paths(what)[position]} is {value.spec}, but must be {x.spec} like the "
                "value that it belongs to. Reshape or cast it."
            )
        found.append(value)
    return found


def densely(tangents: Tangents, like: Iterable[Any], layout: Layout) -> Any:
    """A pytree of tangents, with zeros for those that are symbolic."""
    unused = (t is None for t in tangents)

    def handle(value: Value) -> Tensor:
        tensor = wrap(alias(value))
        tensor._origin = Mark.UNUSED if next(unused) else None
        return tensor

    pairs = zip(tangents, like, strict=False)
    return layout.build((placement.following(or_zeros(t, x), x) for t, x in pairs), handle)


def named_like(wrapper: F, fn: Callable[..., Any]) -> F:
    """Give a transformed function the name, docstring and signature of the original."""
    if not callable(fn):
        raise TypeError(f"a transform takes a function, but got {type(fn).__name__}.")
    functools.update_wrapper(wrapper, fn, updated=())
    return wrapper


def name_of(fn: Callable[..., Any]) -> str:
    """A function's name, for messages."""
    return str(getattr(fn, "__name__", type(fn).__name__))


def positions_of(what: str, numbers: Any, count: int) -> tuple[int, ...]:
    """Distinct positions among `count` positional arguments, from an int or a sequence."""
    chosen = (numbers,) if isinstance(numbers, int) else tuple(numbers)
    if not all(isinstance(n, int) and -count <= n < count for n in chosen):
        raise TransformError(
            f"{what} is {numbers}, but the call has {count} positional argument(s). Pass those "
            "arguments by position."
        )
    positions = tuple([n % count for n in chosen])
    if len(set(positions)) < len(positions):
        raise TransformError(f"{what} is {numbers}, which names an argument twice.")
    return positions

"""A pytree's leaves as NumPy arrays, and those as the parts of one message."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import slope
from slope.backend import Buffer, as_dtype
from slope.errors import DTypeError
from slope.extend import Literal, PythonFloat, to_tensor
from slope_numpy import ALIGNMENT, aligned_empty

Array = Any
Layout = tuple[tuple[int, ...], np.dtype[Any]]

slope_dtype = functools.cache(as_dtype)  # NumPy is slow to name a dtype


@functools.lru_cache(maxsize=64)
def _described(treedef: slope.TreeDef, layouts: tuple[tuple[Any, Any], ...]) -> list[str]:
    structure = repr(treedef).removeprefix("TreeDef(").removesuffix(")")
    keys = re.findall(r"(?:([^\s(]+)=)?\*(?=[,)]|$)", structure)
    keys = keys if len(keys) == len(layouts) else [""] * len(layouts)
    return [f"the structure {structure}"] + [
        f"{dtype}[{', '.join(map(str, shape))}] as leaf {i}" + (f" ({key})" if key else "")
        for i, ((shape, dtype), key) in enumerate(zip(layouts, keys, strict=True))
    ]


class Leaves:
    """The leaves of a pytree: `given` as they are, and `arrays` as NumPy sees them."""

    def __init__(self, name: str, tree: Any) -> None:
        self.given, self._treedef = slope.tree_flatten(tree)
        self.arrays = [_as_array(name, leaf) for leaf in self.given]

    def facts(self, any_length: bool = False) -> list[str]:
        """What must be the same on every rank, in words."""
        layouts = (
            (("*", *x.shape[1:]) if any_length and x.ndim else x.shape, x.dtype)
            for x in self.arrays
        )
        return _described(self._treedef, tuple(layouts))

    def rebuilt(self, arrays: Iterable[Array]) -> Any:
        """The tree with other contents, which nothing else may write to afterwards."""
        return slope.tree_unflatten(self._treedef, list(map(_like, self.given, arrays)))


def _as_array(name: str, leaf: Any) -> Array:
    if isinstance(leaf, PythonFloat):  # such as an optimiser's rate after a jitted step
        return np.asarray(float(leaf))
    if isinstance(leaf, slope.Tensor):
        return leaf.numpy()
    try:
        array = np.asarray(leaf)
        as_dtype(array.dtype.name)
    except DTypeError:
        raise DTypeError(
            f"{name}: cannot send the leaf {leaf!r:.60}. Pass tensors, NumPy arrays of numbers, "
            "and Python numbers of up to 64 bits."
        ) from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _like(leaf: Any, array: Array) -> Any:
    """The array as the kind of thing that the leaf is. Gathered numbers make a tensor."""
    if isinstance(leaf, np.ndarray | np.generic):
        return array if isinstance(leaf, np.ndarray) else array[()]
    if isinstance(leaf, PythonFloat) and not array.ndim:
        return PythonFloat(Literal(array.item(), slope.float64))
    if not isinstance(leaf, slope.Tensor) and not array.ndim:
        return array.item()
    tensor = to_tensor(Buffer(array.shape, slope_dtype(array.dtype), array))
    device = getattr(leaf, "device", tensor.device)
    return tensor if device == tensor.device else tensor.to(device)


def _spans(layouts: Sequence[Layout]) -> list[tuple[int, int]]:
    """Where each array's bytes lie in a message. Backends use aligned ones without a copy."""
    spans, start = [], 0
    for shape, dtype in layouts:
        spans.append((start, stop := start + math.prod(shape) * dtype.itemsize))
        start = stop + -stop % ALIGNMENT
    return spans


def size_of(layouts: Sequence[Layout]) -> int:
    """The bytes in a message of such arrays."""
    return _spans(layouts)[-1][1] if layouts else 0


def parts(message: Array, layouts: Sequence[Layout]) -> list[Array]:
    """The arrays in a message, as views."""
    pairs = zip(_spans(layouts), layouts, strict=True)
    return [message[slice(*span)].view(dtype).reshape(shape) for span, (shape, dtype) in pairs]


def new_message(layouts: Sequence[Layout], size: int = 0) -> tuple[Array, list[Array]]:
    """At least `size` bytes that are zero between their parts, and the parts, yet to be filled."""
    message = aligned_empty((max(size, size_of(layouts)),), np.dtype(np.uint8))
    spans = _spans(layouts)
    for (_, stop), (start, _) in zip(spans, [*spans[1:], (message.size, 0)], strict=False):
        message[stop:start] = 0
    return message, parts(message, layouts)

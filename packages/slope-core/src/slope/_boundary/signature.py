"""What about a jitted function's arguments decides which trace serves a call."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from slope._base import dtypes, placement, tree
from slope._base.sizes import Extent, Size, at_sizes
from slope._base.static import Static
from slope._base.values import CPU, Literal, TensorSpec
from slope._boundary.layout import FLOAT, TENSOR, Layout, is_float
from slope._operands.arguments import as_shape
from slope._operands.conversion import is_array, value_of, weak
from slope._primitives.transfer import traced_device
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError, TransformError

STATIC_TYPES = (int, complex, str, bytes, range, slice, enum.Enum, dtypes.DType, Size, type(...))
_FLOAT_SPEC = TensorSpec((), dtypes.float64)


class Signature(NamedTuple):
    """The structure of the arguments, the keywords among them, and an entry for each leaf.

    An entry is `(shape, dtype)` for a tensor, FLOAT for a Python float, or else a `Static`.
    """

    structure: tree.Structure
    keywords: tuple[str, ...]
    entries: tuple[Any, ...]
    device: str | None = None  # if it is not the CPU

    @property
    def layout(self) -> Layout:
        """Rebuilds the positional and then the keyword arguments, as one tuple."""
        slots = (
            TENSOR if type(e) is tuple else e if e is FLOAT else (e.value,) for e in self.entries
        )
        return Layout(self.structure, tuple(slots))

    @property
    def specs(self) -> list[TensorSpec]:
        """The types of the traced leaves."""
        traced = (entry for entry in self.entries if not isinstance(entry, Static))
        return [_FLOAT_SPEC if entry is FLOAT else TensorSpec(*entry) for entry in traced]

    @property
    def parts(self) -> list[tuple[tree.Structure, range]]:
        """Each argument's structure, and where its leaves are among the entries."""
        assert self.structure is not None
        counts = list(map(tree.count, self.structure[2]))
        starts = accumulate(counts, initial=0)
        return [
            (part, range(a, a + n))
            for part, a, n in zip(self.structure[2], starts, counts, strict=False)
        ]

    def names(self, parameters: Parameters) -> list[str]:
        """The name of each argument."""
        return parameters.names(len(self.parts) - len(self.keywords), self.keywords)


class Parameters:
    """The names of a function's parameters, found only when they are needed."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._found: tuple[list[str], set[str] | None] | None = None

    def _inspect(self) -> tuple[list[str], set[str] | None]:
        import inspect  # slow to import, so not at the top

        if self._found is None:
            try:
                found = inspect.signature(self._fn).parameters.values()
            except ValueError:  # some built-in functions have no signature
                self._found = [], None
            else:
                known = (
                    None if any(p.kind is p.VAR_KEYWORD for p in found) else {p.name for p in found}
                )
                self._found = [p.name for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD], known
        return self._found

    def names(self, count: int, keywords: Sequence[str]) -> list[str]:
        """The names of `count` positional arguments, and then the keywords."""
        positional = self._inspect()[0]
        extra = [f"args[{i}]" for i in range(len(positional), count)]
        return [*positional[:count], *extra, *keywords]

    def require(self, what: str, names: Sequence[str]) -> None:
        """Raise unless the function has parameters of these names."""
        known = self._inspect()[1] if names else None
        for name in names:
            if known is not None and name not in known:
                raise TransformError(
                    f"jit: {what} names {name!r}, but the parameters are: "
                    f"{', '.join(sorted(known))}."
                )


def traced_leaf(leaf: Any) -> tuple[Any, Any]:
    """A leaf's entry, and its value if it is traced. Both are None for what cannot be passed."""
    if isinstance(leaf, Tensor):
        value = leaf._value
        return (FLOAT, leaf._exact) if leaf._exact else ((value.shape, value.dtype), value)
    if is_float(leaf):
        return FLOAT, Literal(leaf, dtypes.float64)
    if is_array(leaf) and not weak(leaf):
        value = value_of("jit", leaf)
        return (value.shape, value.dtype), value
    if isinstance(leaf, TensorSpec):
        spec = TensorSpec(as_shape("jit", leaf.shape), dtypes.as_dtype(leaf.dtype))
        return tuple(spec), spec
    if isinstance(leaf, Static):
        return leaf, None
    is_static = isinstance(leaf, STATIC_TYPES) or callable(leaf) or weak(leaf)
    return Static(leaf) if is_static else None, None


def read(
    args: tuple[Any, ...], keywords: tuple[str, ...], parameters: Parameters
) -> tuple[Signature, list[Any], list[Any]]:
    """The signature of the arguments, their traced leaves, and the value of each of those."""
    leaves: list[Any] = []
    entries, traced, values = list[Any](), list[Any](), list[Any]()
    structure = tree.flatten(args, leaves)
    for leaf in leaves:
        entry, value = traced_leaf(leaf)
        if entry is None:
            path = paths(Signature(structure, keywords, ()), parameters)[len(entries)]
            raise TransformError(
                f"jit: {path} is a {type(leaf).__name__}, which jit cannot trace. If it holds "
                "tensors, declare its class with slope.register_node; if not, list the argument "
                "in static_argnames."
            )
        entries.append(entry)
        if value is not None:
            traced.append(leaf)
            values.append(value)
    return Signature(structure, keywords, tuple(entries)), traced, values


def paths(signature: Signature, parameters: Parameters) -> list[str]:
    """An expression for each leaf."""
    pairs = zip(signature.parts, signature.names(parameters), strict=True)
    return [path for (part, _), name in pairs for path in tree.paths(part, name)]


def placed(signature: Signature, values: Sequence[Any], parameters: Parameters) -> Signature:
    """The signature with the device that the call runs on. Raises if the arguments mix devices."""

    def name(position: int) -> str:
        pairs = zip(paths(signature, parameters), signature.entries, strict=True)
        return [path for path, entry in pairs if not isinstance(entry, Static)][position]

    device = placement.common("jit", values, name)
    return signature._replace(device=traced_device() if device in (None, CPU) else device)


def generalised(
    signature: Signature, dynamic: Mapping[str, Mapping[int, str]], parameters: Parameters
) -> tuple[Signature, dict[str, int]]:
    """The signature with symbols for the dynamic dims, and their values. A size of 0 stays."""
    entries, sizes = list(signature.entries), dict[str, tuple[int, str]]()
    firsts = tree.first_dims(signature.structure)
    for name, (_, leaves) in zip(signature.names(parameters), signature.parts, strict=True):
        for i in (i for i in leaves if name in dynamic and type(entries[i]) is tuple):
            whole = signature.entries[i][0]
            hidden, shape = whole[: firsts[i]], list(whole[firsts[i] :])
            for dim, symbol in dynamic[name].items():
                if not -len(shape) <= dim < len(shape):
                    raise ShapeError(
                        f"jit: dynamic_dims names dim {dim} of {name}, which is "
                        f"{TensorSpec(*entries[i])}."
                    )
                size = whole[firsts[i] :][dim]
                first, owner = sizes.setdefault(symbol, (size, name))
                if size != first:
                    raise ShapeError(
                        f"jit: the dynamic size {symbol!r} is {first} in {owner} but {size} in "
                        f"{name}. Give dims that may differ different names."
                    )
                shape[dim] = Size.symbol(symbol) if size else 0
            entries[i] = (*hidden, *shape), entries[i][1]
    values = {symbol: size for symbol, (size, _) in sizes.items() if size}
    return signature._replace(entries=tuple(entries)), values


def with_sizes(signature: Signature, sizes: Mapping[str, Extent]) -> Signature:
    """The signature with other sizes in the place of its symbols."""
    entries = (
        (tuple([at_sizes(n, sizes) for n in entry[0]]), entry[1]) if type(entry) is tuple else entry
        for entry in signature.entries
    )
    return signature._replace(entries=tuple(entries))


def without_shapes(signature: Signature) -> Hashable:
    """All of it but the sizes of its tensors."""
    entries = ((len(e[0]), e[1]) if type(e) is tuple else e for e in signature.entries)
    return signature._replace(entries=tuple(entries))

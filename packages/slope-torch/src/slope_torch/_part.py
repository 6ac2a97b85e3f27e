"""A run of a graph's nodes as one jitted function of PyTorch's tensors."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

import torch
from torch.fx import Node

import slope
from slope import extend
from slope.errors import ShapeError, TracedValueError
from slope_torch._errors import FallbackWarning
from slope_torch._interpreter import Interpreter
from slope_torch._layouts import inverse, repeated_dims, storage_order
from slope_torch._nodes import example, is_random
from slope_torch._sizes import Expr, Sizes, expression, factors
from slope_torch._tensors import borrowed, to_torch

_LARGEST_CARRIER = 1 << 16  # bytes
_contiguous, _address = torch.Tensor.contiguous, torch.Tensor.data_ptr


class Input:
    """A tensor as a part takes it: its memory, seen as a row-major array.

    `like` has the strides to expect. A tensor with others is copied.
    """

    def __init__(self, node: Node, like: torch.Tensor) -> None:
        self.node, self._order, self._repeated = node, storage_order(like), repeated_dims(like)
        self._shape = shape = list(map(expression, example(node).shape))
        self._stored = [expression(1) if d in self._repeated else shape[d] for d in self._order]
        self.is_plain = self._order == sorted(self._order) and not self._repeated
        self.size = math.prod(self._stored, start=expression(1))
        # A dynamic dim of `jit` is a bare symbol, so a symbolic array goes in with a dim for each
        # factor of its size. A size that is no product of atoms is a symbol of its own.
        self._is_flat = factors(self.size) is None
        self.dims, self.rest = factors(self.size) or ([self.size], 1)
        self.static_shape = None if self.dims else tuple(map(int, self._stored))

    def stored(self, x: torch.Tensor) -> torch.Tensor:
        """The view that is contiguous, if `x` has the strides that were expected."""
        for dim in self._repeated if x.numel() else ():
            x = x.narrow(dim, 0, 1) if x.stride(dim) == 0 else _unexpected(x, dim)
        return x.permute(self._order)

    def restored(self, x: slope.Tensor, sizes: Sizes) -> slope.Tensor:
        """The inverse of `stored`, in Slope."""
        if self._is_flat:
            x = x.flatten().narrow(0, 0, sizes.value(self.size))
        x = x.reshape([sizes.value(size) for size in self._stored])
        if self.is_plain:
            return x
        return x.permute(inverse(self._order)).expand([sizes.value(n) for n in self._shape])


def _unexpected(x: torch.Tensor, dim: int) -> torch.Tensor:
    raise RuntimeError(
        f"slope: a tensor of shape {tuple(x.shape)} was expanded along dim {dim} when its graph "
        "was compiled, and now is not. Call .contiguous() on it, and report this."
    )


class Boundary(NamedTuple):
    """What passes in and out of a part."""

    inputs: Sequence[Input]
    frozen: Mapping[int, Input]  # by their places among a graph's frozen tensors
    atoms: Sequence[Expr]  # that its sizes and numbers are made of
    outputs: Mapping[Node, Sequence[int]]  # with the order of each one's dims in memory


class Frozen(NamedTuple):
    """A graph's frozen tensors in one call, and for each part, one that is closed over them."""

    tensors: Sequence[torch.Tensor]
    parts: dict[Part, Part]


@functools.lru_cache(maxsize=256)
def _carrier(size: int) -> slope.Tensor:
    """It brings a number into `jit` as a dynamic size. IREE sees only those that have elements."""
    return slope.zeros(size, int(size <= _LARGEST_CARRIER), dtype=slope.uint8)


class Part:
    """Call it with a `Frozen`, the values of the atoms, and the tensors of the inputs."""

    def __init__(self, nodes: Sequence[Node], boundary: Boundary, backend: Any) -> None:
        self.__name__ = "compiled_part"  # for the source that FX writes
        self._nodes, self._boundary, self._backend = nodes, boundary, backend
        self._draws = any(map(is_random, nodes))
        inputs, atoms = boundary.inputs, boundary.atoms
        self._rearranged = [i for i, x in enumerate(inputs) if not x.is_plain]
        self._static = [not x.dims for x in inputs]
        self._shapes = [x.static_shape or () for x in inputs if not x.dims]
        self._latest: tuple[list[int], list[Any]] = [-1] * len(self._shapes), self._shapes
        # Inputs with the same symbols share a keyword, which `dynamic_dims` can name.
        self._groups: dict[str, list[int]] = {}
        symbols, keywords = dict(zip(atoms, count())), dict[tuple[Expr, ...], str]()
        for i, x in enumerate(inputs):
            if x.dims:
                keyword = keywords.setdefault(tuple(x.dims), f"inputs{len(keywords)}")
                self._groups.setdefault(keyword, []).append(i)
                symbols.update({dim: len(symbols) for dim in x.dims if dim not in symbols})
        self._places = {key: [symbols[dim] for dim in dims] for dims, key in keywords.items()}
        given = {place for places in self._places.values() for place in places}
        self._floats = [i for i, atom in enumerate(atoms) if _is_float(atom)]
        self._carried = [i for i in range(len(atoms)) if i not in (*given, *self._floats)]
        self._dims = {**self._places, **{f"size{i}": [i] for i in self._carried}}
        self._general: dict[tuple[int, ...], Any] = {}
        self._ties: tuple[int, ...] | None = None
        self._exact = slope.jit(self._traced, backend, static_argnames="exact" if atoms else ())
        self._is_general = True
        self._constants: list[slope.Tensor] = []
        self._copies: list[torch.Tensor] = []  # whose memory some of those borrow

    def __call__(self, frozen: Frozen | None, numbers: Sequence[Any], *given: Any) -> list[Any]:
        if frozen and self._boundary.frozen:
            if self not in frozen.parts:
                frozen.parts[self] = self._closed_over(frozen.tensors)
            return frozen.parts[self](None, numbers, *given)
        tensors = list(given)
        for i in self._rearranged:
            tensors[i] = self._boundary.inputs[i].stored(tensors[i])
        tensors = list(map(_contiguous, tensors))
        # PyTorch's generator decides the random numbers, and moves on.
        seed = int(torch.empty((), dtype=torch.int64).random_()) if self._draws else None
        fixed = (
            self._borrowed(list(compress(tensors, self._static)) if self._groups else tensors),
            None if seed is None else slope.tensor(seed, slope.uint64),
        )
        if not self._boundary.atoms:
            return list(map(to_torch, self._exact(*fixed)))
        return list(map(to_torch, self._for_any_size(fixed, numbers, tensors)))

    def _borrowed(self, tensors: list[torch.Tensor]) -> list[slope.Tensor]:
        """Each is a new value, since its memory may have been written to by any route."""
        addresses, (known, values) = list(map(_address, tensors)), self._latest
        if addresses != known:
            values = values[:]
            for i in compress(count(), map(ne, addresses, known)):
                values[i] = borrowed(tensors[i], self._shapes[i])
            self._latest = addresses, values
        return list(map(extend.alias, values))

    def _closed_over(self, tensors: Sequence[torch.Tensor]) -> Part:
        """Its calls need not look at these, and a backend keeps what it has packed of them."""
        part = Part(self._nodes, self._boundary, self._backend)
        for place, x in self._boundary.frozen.items():
            stored = x.stored(tensors[place])
            if not stored.is_contiguous():
                part._copies.append(stored := stored.contiguous())
            part._constants.append(borrowed(stored, stored.shape))
        return part

    def _for_any_size(self, fixed: tuple[Any, ...], numbers: Any, tensors: list[Any]) -> Any:
        groups: dict[str, Any] = {}
        for key, members in self._groups.items():
            places, inputs = self._places[key], self._boundary.inputs
            own = places[0] >= len(numbers)
            dims = [tensors[members[0]].numel()] if own else [numbers[i] for i in places]
            groups[key] = [borrowed(tensors[i], (*dims, inputs[i].rest)) for i in members]
        if not self._is_general:
            return self._exact(*fixed, exact=tuple(numbers), **groups)
        sizes = {f"size{i}": _carrier(abs(int(numbers[i]))) for i in self._carried}
        signs = [numbers[i] < 0 for i in self._carried]
        floats = [slope.tensor(numbers[i], slope.float64) for i in self._floats]
        try:
            return self._jitted(numbers)(*fixed, signs, floats, **sizes, **groups)
        except (TracedValueError, ShapeError) as error:  # PyTorch has checked the shapes themselves
            if self._ties is None:
                self._ties = (0,) * len(numbers)
            else:
                self._is_general = False
                warnings.warn(
                    "slope: this graph cannot be compiled for every size at once, so it is "
                    f"compiled for each. The results are the same.\n{error}",
                    FallbackWarning,
                    stacklevel=1,
                )
        return self._for_any_size(fixed, numbers, tensors)

    def _jitted(self, numbers: Sequence[Any]) -> Any:
        """The function for every size.

        PyTorch may give two symbols to sizes that have to be equal, such as the lengths of keys
        and of values. If a trace shows that, atoms share a symbol until a call tells them apart.
        """
        ties: tuple[int, ...] = ()
        if self._ties:
            firsts: dict[tuple[int, Any], int] = {}
            pairs = enumerate(zip(self._ties, numbers, strict=True))
            ties = self._ties = tuple(firsts.setdefault(pair, i) for i, pair in pairs)
        if ties not in self._general:
            names = {
                key: {dim: f"s{ties[i] if i < len(ties) else i}" for dim, i in enumerate(places)}
                for key, places in self._dims.items()
            }
            self._general[ties] = slope.jit(self._traced, self._backend, dynamic_dims=names)
        return self._general[ties]

    def _traced(
        self,
        static: list[slope.Tensor],
        seed: slope.Tensor | None,
        signs: Sequence[bool] = (),
        floats: Sequence[slope.Tensor] = (),
        exact: Sequence[Any] = (),
        **dynamic: Any,
    ) -> list[slope.Tensor]:
        (inputs, constants, atoms, outputs), sizes = self._boundary, Sizes()
        arrays = dict(zip(compress(inputs, self._static), static, strict=True))
        arrays.update(zip(constants.values(), slope.lasting(self._constants), strict=True))
        numbers: dict[int, Any] = dict(zip(self._floats, floats, strict=False))
        for key, members in self._groups.items():
            arrays.update(zip((inputs[i] for i in members), dynamic[key], strict=True))
            numbers.update(zip(self._places[key], dynamic[key][0].shape, strict=False))
        for i, is_negative in zip(self._carried, signs, strict=False):
            numbers[i] = dynamic[f"size{i}"].shape[0] * (-1 if is_negative else 1)
        sizes.known.update({atom: (exact or numbers)[i] for i, atom in enumerate(atoms)})
        interpreter = Interpreter({x.node: x.restored(a, sizes) for x, a in arrays.items()}, sizes)
        with extend.seeded(seed):
            for node in self._nodes:
                interpreter.run(node)
        return [interpreter.value(node).permute(order) for node, order in outputs.items()]


def _is_float(atom: Expr) -> bool:
    return not getattr(atom, "is_integer", True)

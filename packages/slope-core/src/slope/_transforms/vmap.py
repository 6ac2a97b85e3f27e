"""`vmap`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from slope._base import tree
from slope._base.sizes import Extent
from slope._base.values import Value
from slope._boundary.layout import argument, named_like, split, tensors
from slope._boundary.state import Assignments
from slope._operands.arguments import as_int, one_of
from slope._operands.conversion import is_array, value_of, wrap
from slope._primitives.shape import move_axis, repeated
from slope._tensor.tensor import Tensor
from slope._traces.batching import Batched, Batching
from slope.errors import MutationError, ShapeError, TransformError


def _axis(what: str, dim: Any, x: Value, first: int, name: Callable[[], str]) -> int:
    """The axis of `x` that is `dim`, where those before `first` are hidden."""
    axis, ndim = as_int("vmap", what, dim), x.ndim - first
    if not -ndim <= axis < ndim:
        raise ShapeError(
            f"vmap: {what} is {axis} for {name()}, which has {ndim} dim(s). Use None for what is "
            "not mapped."
        )
    return first + axis % ndim


def _assigned(made: Assignments, trace: Batching, places: Mapping[Any, int]) -> list[Value]:
    """What modules' fields were assigned, with the examples along the axis that each had them."""
    found, new = [], iter(zip(*trace.split(made.values), strict=True))
    fields = made.writes.layout.build(made.values)
    for (_, name), old, field in zip(made.writes.fields, made.replaced, fields, strict=True):
        axis = next((places[x] for x in split(old)[0] if x in places), None)
        for x, batched in islice(new, len(split(field)[0])):
            if axis is None and batched:
                raise MutationError(
                    f"vmap: each example assigned its own tensor to a module's {name}, but that "
                    "field is not mapped, so there is one for all. Map over the module too, or "
                    "call .eval() on it to stop its statistics updating."
                )
            x = x if batched or axis is None else repeated(x, trace.size)
            found.append(x if axis is None else move_axis(x, 0, min(axis, x.ndim - 1)))
    return found


def _copy_or_original(copy: Any, original: Any) -> Any:
    """A dataclass or a mapping with no tensor in it is passed as it is, as any other object is."""
    node = tree.NODES[type(original)]
    leaves = tree.leaves_in(copy) if node and node.implicit else None
    return copy if leaves is None or any(isinstance(x, Tensor) for x in leaves) else original


def vmap(
    fn: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error"
) -> Callable[..., Any]:
    """Map `fn` over a dim of its positional arguments, as one batched computation.

    `in_dims` and `out_dims` are an int, None for what is not mapped, or a pytree of those that
    matches the top of the arguments or the result. Keyword arguments are not mapped. `randomness`
    says what a random draw does: "error", "different" for each example, or the "same" for all.
    """
    one_of("vmap", "randomness", randomness, ("error", "different", "same"))

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        structure = tree.flatten(args, leaves)
        wholes, axes, sizes = {}, {}, dict[Extent, int]()

        def name(position: int) -> str:
            return tree.paths(structure, "args")[position]

        dims, firsts = tree.spread(in_dims, structure, "vmap: in_dims"), tree.first_dims(structure)
        for i, (leaf, dim) in enumerate(zip(leaves, dims, strict=True)):
            if dim is not None:
                if not (isinstance(leaf, Tensor) or is_array(leaf)):
                    raise ShapeError(
                        f"vmap: {name(i)} is a {type(leaf).__name__}, which has no dim to map "
                        "over. Give it None in in_dims."
                    )
                value = value_of("vmap", leaf)
                axes[i] = _axis("in_dims", dim, value, firsts[i], partial(name, i))
                wholes[i] = move_axis(value, axes[i], 0)
                sizes.setdefault(wholes[i].shape[0], i)
        if not sizes:
            raise ShapeError(
                "vmap: nothing is mapped. Give some positional tensor an int in in_dims."
            )
        if len(sizes) > 1:
            found = ", ".join(f"{size} for {name(i)}" for size, i in sizes.items())
            raise ShapeError(
                f"vmap: the mapped dims must have one size, but have {found}. Check in_dims."
            )

        (size,) = sizes
        with Batching(size, randomness) as trace:
            tracers = {i: Batched(trace, whole) for i, whole in wholes.items()}
            examples = (argument(tracers[i]) if i in wholes else x for i, x in enumerate(leaves))
            copies = list(map(_copy_or_original, tree.build(structure, examples), args))
            with Assignments(copies) as made:
                values, layout = tensors("vmap: the result", fn(*copies, **kwargs))
        if made.writes.fields:
            places = {tracers[i]: axes[i] for i in wholes}
            made.writes.apply(args, _assigned(made, trace, places))
        results = []
        dims = tree.spread(out_dims, layout.structure, "vmap: out_dims")
        firsts = tree.first_dims(layout.structure)
        for x, batched, dim, first in zip(*trace.split(values), dims, firsts, strict=True):
            if dim is not None:
                x = x if batched else repeated(x, size)
                x = move_axis(x, 0, _axis("out_dims", dim, x, first, lambda: "a result"))
            elif batched:
                raise TransformError(
                    "vmap: out_dims is None for a result that differs between examples."
                )
            results.append(x)
        return layout.build(results, wrap)

    return named_like(mapped, fn)

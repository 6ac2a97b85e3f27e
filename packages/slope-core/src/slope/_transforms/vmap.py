"""`vmap`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from slope._base import tree
from slope._base.sizes import Extent
from slope._base.values import Value
from slope._primitives.shape import move_axis, repeated
from slope._tensor.arguments import as_int, one_of
from slope._tensor.operands import is_array, value_of, wrap
from slope._tensor.tensor import Tensor
from slope._traces.batching import Batched, Batching
from slope._transforms.boundary import argument, named_like, tensors
from slope.errors import ShapeError, TransformError


def _axis(what: str, dim: Any, x: Value, first: int, name: Callable[[], str]) -> int:
    """The axis of `x` that is `dim`, where those before `first` are hidden."""
    axis, ndim = as_int("vmap", what, dim), x.ndim - first
    if not -ndim <= axis < ndim:
        raise ShapeError(
            f"vmap: {what} is {axis} for {name()}, which has {ndim} dim(s). Use None for what is "
            "not mapped."
        )
    return first + axis % ndim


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
        wholes, sizes = {}, dict[Extent, int]()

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
                axis = _axis("in_dims", dim, value, firsts[i], partial(name, i))
                wholes[i] = move_axis(value, axis, 0)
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
            examples = (
                argument(Batched(trace, wholes[i])) if i in wholes else x
                for i, x in enumerate(leaves)
            )
            values, layout = tensors(
                "vmap: the result", fn(*tree.build(structure, examples), **kwargs)
            )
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
